"""Translates a Paddle program to `pd_op`s, which have Paddle's own operands and attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from ...dialects import pd
from ...dialects.base import flatten
from ...dialects.pd.operands import Ints
from ...errors import RULE_FAILURES, ModelError, UnsupportedError, malformed_or_bug
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..builder import Builder, Value
from ..stated_shapes import Shapes
from .files import Array, Body, Node
from .gradients import NO_GRADIENT
from .writes import written_by

_WITHOUT_EFFECT = frozenset(
    {"struct_name", "stop_gradient", "persistable", "place", "op_callstack", "op_role"}
    | {"op_namescope", "seed", "fix_seed", "infer_flags", "sparse", "input_size", "hidden_size"}
)
"""Attributes that label an op, steer training, or repeat what the operands' shapes say."""
_RENAMED = {"lambda": "threshold"}

Handler: TypeAlias = Callable[["Importer", Node], list[Any]]


@dataclass(frozen=True)
class Complex:
    """A tensor of complex numbers, as two real ones."""

    real: Value
    imaginary: Value


class Restart(Exception):
    """More is known about the items of an array than when it was created."""


@cache
def _signature(name: str) -> tuple[list[bool], dict[str, Any]]:
    """Which operands of a `pd_op` are lists of integers, and the default of each attribute."""
    found = list(inspect.signature(pd.OPS[name].decompose).parameters.values())[1:]
    lists = [p.annotation in (Ints, Ints | None) for p in found if p.kind is not p.KEYWORD_ONLY]
    return lists, {p.name: p.default for p in found if p.kind is p.KEYWORD_ONLY}


class Importer:
    """`values` holds what each number stands for now: a value, a list of them, or an array."""

    def __init__(
        self,
        source: str,
        weights: dict[str, Array],
        handlers: Mapping[str, Handler],
        item_shapes: dict[int, list[Dim | None]],
        aliases: Mapping[int, int],
        shapes: Shapes,
    ) -> None:
        self.b, self.aliases, self.shapes = Builder(declared=True), aliases, shapes
        self.source, self.weights, self.handlers = source, weights, handlers
        self.item_shapes = item_shapes
        """For each array, the sizes that all its items share. It outlasts a `Restart`."""
        self.values: dict[int, Any] = {0: None}
        self.buffers: Mapping[str, int] = {}
        """The parameters that the program changes."""
        self.used: Collection[int] = ()
        """The values that some op reads."""
        self.stops: Collection[int] = ()
        """The values through which no gradient flows."""
        self.makers: dict[int, Node] = {}
        self.outputs: list[tuple[int, Value]] = []

    def root(self, number: int) -> int:
        return self.aliases.get(number, number)

    def value(self, number: int) -> Any:
        if (number := self.root(number)) in self.values:
            return self.values[number]
        if maker := self.makers.get(number):
            position = maker.results.index(number)
            raise UnsupportedError(f"result {position} of {maker.kind} is not supported")
        raise ModelError(f"the value %{number} is used before it is defined")

    def operands(self, node: Node) -> list[Any]:
        return list(map(self.value, node.operands))

    @contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        layer = str(node.attrs.get("struct_name", "")).rstrip("/")
        place = f"{self.source}, {node.kind}" + (f" %{node.results[0]}" if node.results else "")
        with self.b.at(f'{place} in "{layer}"' if layer else place):
            try:
                yield
            except RULE_FAILURES as error:
                raise malformed_or_bug("the op", error) from error

    def handler_for(self, node: Node) -> Handler:
        """An op with a complex operand has the handler `complex <name>`."""
        operands = flatten([self.values.get(self.root(n)) for n in node.operands])
        if not any(isinstance(x, Complex) for x in operands) or node.kind.startswith("builtin."):
            return self.handlers.get(node.kind, Importer.generic)
        if (handler := self.handlers.get(f"complex {node.kind}")) is None:
            raise UnsupportedError(
                "complex numbers are not supported here\n  help: paddle.as_real gives their parts"
            )
        return handler

    def block(self, body: Body) -> list[Any]:
        """Translates `body`, and gives what it yields."""
        for node in body.nodes:
            with self._at(node):
                if node.kind == "cf.yield":
                    return self.operands(node)
                found = zip(node.results, self.handler_for(node)(self, node))
                results = [self._stopped(x) if n in self.stops else x for n, x in found]
                if (written := written_by(node)) is not None:
                    self.makers.pop(self.root(written), None)
                self.values.update(zip(map(self.root, node.results), results))
                self.makers.update(dict.fromkeys(node.results, node))
        return []

    def _stopped(self, x: Any) -> Any:
        is_float = isinstance(x, Value) and DType.of(x.dtype).is_float
        return self.b.op("stop_gradient", x) if is_float else x

    def emit(self, node: Node, operands: list[Any], **changed: Any) -> Any:
        """The `pd_op` that is named like `node`. An attribute of `None` is left at its default."""
        name = node.kind.removesuffix("_")
        defaults, attrs = _signature(name)[1], {}
        for key, value in (node.attrs | changed).items():
            key = _RENAMED.get(key, key)
            if key not in defaults and key not in _WITHOUT_EFFECT and value is not None:
                raise UnsupportedError(f"the attribute {key} is not supported")
            if key in defaults and value is not None and value != defaults[key]:
                attrs[key] = value
        operands = [
            self._stopped(x) if NO_GRADIENT.get(name) == n else x for n, x in enumerate(operands)
        ]
        while operands and operands[-1] is None:
            operands = operands[:-1]
        return self.b.op(name, *operands, **attrs)

    def generic(self, node: Node, **changed: Any) -> list[Any]:
        operands = self.operands(node)
        for n, is_list in enumerate(_signature(node.kind.removesuffix("_"))[0][: len(operands)]):
            if is_list and isinstance(operands[n], Value):
                operands[n] = self._pieces(node.operands[n])
        found = self.emit(node, operands, **changed)
        return found if isinstance(found, list) and node.types[0]["#"] != "0.t_vec" else [found]

    def _pieces(self, number: int) -> Any:
        """A vector of integers that is not wholly known, as the parts that it was joined from."""
        maker, value = self.makers.get(number), self.value(number)
        if value.data is None and maker and maker.kind in ("stack", "concat") and value.rank == 1:
            return self.value(maker.operands[0])
        return value
