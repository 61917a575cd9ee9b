"""Lines of MLIR, with names, scopes, constants and the arithmetic of sizes."""

from __future__ import annotations

import functools
import json
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...dialects.literals import literal_text
from ...dialects.loop_types import element_type
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr, Shape

_DYNAMIC = DimExpr.symbol("size")
"""Stands for a size of which only its `?` in a type matters."""


def tensor_type(shape: Shape, element: Any) -> str:
    dims = "".join(f"{dim}x" if isinstance(dim, int) else "?x" for dim in shape)
    return f"tensor<{dims}{element}>"


class Value(NamedTuple):
    """A tensor. Its integers are signless."""

    name: str
    shape: Shape
    dtype: DType

    @property
    def type(self) -> str:
        return tensor_type(self.shape, element_type(self.dtype))


def typed(values: Sequence[Value]) -> str:
    return f"{', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}"


def _number(value: Any, dtype: DType) -> str:
    if dtype is DType.bool:
        return "true" if value else "false"
    if dtype.is_integer:
        return f"{DType[f'i{dtype.bits}'].convert(value)} : i{dtype.bits}"
    if math.isfinite(value):
        return f"{np.format_float_scientific(value, trim='0')} : {dtype}"
    return f"0x{int(np.array(value, dtype.numpy).view(f'u{dtype.size}')):X} : {dtype}"


class Writer:
    """`known` has what is in scope: sizes, expressions, and instructions by their text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Any, Any] = ChainMap()
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self.known.maps) + text)

    def op(self, text: str) -> str:
        """An op without effects or regions, which is written once in a scope."""
        if text not in self.known:
            self.known[text] = self.results(1, text)[0]
        return self.known[text]

    def results(self, count: int, text: str) -> list[str]:
        names = [self.fresh() for _ in range(count)]
        self.line(f"{', '.join(names)} = {text}" if names else text)
        return names

    @contextmanager
    def region(self, end: str = "}") -> Iterator[None]:
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line(end)

    def branch(
        self, condition: str, types: Sequence[str], *arms: Callable[[], Sequence[str]]
    ) -> list[str]:
        listed = ", ".join(types)
        names = self.results(len(types), f"scf.if {condition} -> ({listed}) {{")
        for arm, end in zip(arms, ("} else {", "}"), strict=True):
            with self.region(end):
                self.yields(arm(), types)
        return names

    def yields(self, names: Sequence[str], types: Sequence[str]) -> None:
        self.line(f"scf.yield {', '.join(names)} : {', '.join(types)}" if names else "scf.yield")

    def loop(
        self, axis: DimExpr, start: Dim, stop: Dim, first: Sequence[str], types: Sequence[str],
        body: Callable[[list[str]], Sequence[str]],
    ) -> list[str]:  # fmt: skip
        counter, carried = self.fresh(), [self.fresh() for _ in first]
        head = f"scf.for {counter} = {self.size(start)} to {self.size(stop)} step {self.size(1)}"
        pairs = ", ".join(map("{} = {}".format, carried, first))
        names = self.results(len(first), f"{head} iter_args({pairs}) -> ({', '.join(types)}) {{")
        with self.region():
            self.known[axis] = counter
            self.yields(body(carried), types)
        return names

    def repeat(
        self, enters: str, first: Sequence[str], types: Sequence[str],
        body: Callable[[list[str]], Sequence[str]],
    ) -> list[str]:  # fmt: skip
        """`body` gives the next condition, and then the next values.

        The condition is carried last, since IREE needs the others to keep their places without it.
        """
        types = [*types, "i1"]
        tested, carried = ([self.fresh() for _ in types] for _ in range(2))
        pairs, listed = ", ".join(map("{} = {}".format, tested, [*first, enters])), ", ".join(types)
        results = self.results(len(types), f"scf.while ({pairs}) : ({listed}) -> ({listed}) {{")
        with self.region("} do {"):
            self.line(f"scf.condition({tested[-1]}) {', '.join(tested)} : {listed}")
        self.line(f"^body({', '.join(map('{}: {}'.format, carried, types))}):")
        with self.region():
            again, *following = body(carried[:-1])
            self.yields([*following, again], types)
        return results[:-1]

    def tensor_loop(
        self, axis: DimExpr, start: Dim, stop: Dim, first: Sequence[str], types: Sequence[str],
        body: Callable[[list[str]], Sequence[str]],
    ) -> list[str]:  # fmt: skip
        """Like `loop`. IREE follows dynamic sizes through an `scf.while`, but not an `scf.for`."""

        def step(carried: list[str]) -> list[str]:
            self.known[axis] = carried[0]
            following = [self.size(axis + 1), *body(carried[1:])]
            return [self.compare("slt", axis + 1, stop), *following]

        enters = self.compare("slt", start, stop)
        return self.repeat(enters, [self.size(start), *first], ["index", *types], step)[1:]

    def check(self, holds: str, message: str) -> None:
        self.line(f"cf.assert {holds}, {literal_text(message)}")

    def number(self, value: Any, dtype: DType) -> str:
        return self.op(f"arith.constant {_number(value, dtype)}")

    def dense(self, array: np.ndarray[Any, Any]) -> Value:
        made = Value("", array.shape, DType.of(array.dtype))
        data = json.dumps(array.tolist()) if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
        text = f"arith.constant dense<{data if array.size else ''}> : {made.type}"
        return made._replace(name=self.results(1, text)[0])

    def dynamic_sizes(self, shape: Shape) -> str:
        return ", ".join(self.size(dim) for dim in shape if not isinstance(dim, int))

    def mixed(self, dims: Shape) -> str:
        """A list in which numbers stand for themselves."""
        return f"[{', '.join(str(x) if isinstance(x, int) else self.size(x) for x in dims)}]"

    def empty(self, shape: Shape, dtype: DType) -> Value:
        kind = Value("", shape, dtype)
        return kind._replace(
            name=self.op(f"tensor.empty({self.dynamic_sizes(shape)}) : {kind.type}")
        )

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        if not shape:
            one = self.cast(x, (1,) * len(x.shape))
            result = x._replace(shape=())
            return result._replace(
                name=self.op(f"tensor.collapse_shape {one.name} [] : {one.type} into {result.type}")
            )
        if len(shape) == 1 and x.shape:
            is_fixed = all(isinstance(dim, int) for dim in x.shape)
            flat = x._replace(shape=(dx.product(x.shape) if is_fixed else _DYNAMIC,))
            text = f"tensor.collapse_shape {x.name} {[list(range(len(x.shape)))]}"
            if len(x.shape) > 1:
                flat = flat._replace(name=self.op(f"{text} : {x.type} into {flat.type}"))
            return self.cast(flat, shape)
        sizes, result = tensor_type((len(shape),), "index"), x._replace(shape=shape)
        listed = self.op(f"tensor.from_elements {', '.join(map(self.size, shape))} : {sizes}")
        text = f"tensor.reshape {x.name}({listed}) : ({x.type}, {sizes}) -> {result.type}"
        return result._replace(name=self.op(text))

    def cast(self, x: Value, shape: Shape) -> Value:
        """`x`, with the type that `shape` has."""
        if (result := x._replace(shape=shape)).type == x.type:
            return result
        return result._replace(name=self.op(f"tensor.cast {x.name} : {x.type} to {result.type}"))

    def dim(self, name: str, kind: str, axis: int) -> str:
        return self.op(f"tensor.dim {name}, {self.size(axis)} : {kind}")

    def on_sizes(self, name: str, *xs: str) -> str:
        return functools.reduce(lambda a, b: self.op(f"arith.{name} {a}, {b} : index"), xs)

    def compare(self, predicate: str, a: Dim, b: Dim) -> str:
        return self.op(f"arith.cmpi {predicate}, {self.size(a)}, {self.size(b)} : index")

    def size(self, dim: Dim) -> str:
        """Nothing is remembered but by its text, since a loop axis may be bound again."""
        if isinstance(dim, int):
            return self.op(f"arith.constant {dim} : index")
        if dim.kind == "symbol":
            if dim not in self.known:
                raise ModelError(f"the size {dim} is used where it has no value")
            return self.known[dim]
        if dim.kind == "polynomial":
            products = (
                self.on_sizes("muli", *map(self.size, atoms if n == 1 and atoms else (*atoms, n)))
                for atoms, n in dim.terms.items()
            )
            return self.on_sizes("addi", *products)
        if dim.kind == "broadcast":
            return self.size(dx.maximum(*dim.args) * dx.minimum(*dim.args, 1))
        if dim.kind in ("min", "max"):
            return self.on_sizes(f"{dim.kind}si", *map(self.size, dim.args))
        a, b = map(self.size, dim.args)
        if dx.bounds(dim.args[1])[0] == 0:  # Nothing reads a quotient by 0, but it must not trap.
            b = self.on_sizes("maxsi", b, self.size(1))
        if all(dx.bounds(arg)[0] >= 0 for arg in dim.args):
            return self.on_sizes("remsi" if dim.kind == "mod" else "divsi", a, b)
        quotient = self.on_sizes("floordivsi", a, b)
        if dim.kind == "floordiv":
            return quotient
        return self.on_sizes("subi", a, self.on_sizes("muli", quotient, b))
