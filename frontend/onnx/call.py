"""The table of rules, and what a rule is given to translate one node with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import onnx

from ...dialects.base import flatten
from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.rules import normalize_axes
from ..builder import Value
from ..call import BaseCall

if TYPE_CHECKING:
    from .importer import Importer

Rule = TypeVar("Rule", bound=Callable[..., Any])
Ints = tuple[int, ...]

RULES: dict[str, Callable[..., Any]] = {}
"""A rule takes a `Call`, the node's inputs (`None` if omitted), and its attributes by keyword.

It gives one result or a tuple. An attribute that it does not name is refused.
"""
MAX_BRANCHES = 64
"""Axes that only the run knows cost a branch for each set of axes that they may be."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def choice(what: str, value: Any, meanings: Mapping[Any, Any]) -> Any:
    if value not in meanings:
        raise UnsupportedError(f"the {what} {value!r} is not supported")
    return meanings[value]


def type_of(x: Value) -> DType:
    return DType.of(x.dtype)


def known(x: Value) -> list[Any] | None:
    """The contents, if they are all numbers."""
    data = x.data
    return data if data is not None and all(isinstance(n, int | float) for n in data) else None


def is_given(x: Value | None) -> bool:
    """Old exporters write an omitted input as an empty tensor."""
    return x is not None and 0 not in x.shape


@dataclass(frozen=True)
class Subgraph:
    proto: onnx.GraphProto
    translate: Callable[..., list[Any]]
    """Gives the outputs for these inputs."""


@dataclass(frozen=True)
class Call(BaseCall):
    importer: Importer
    opset: int
    outputs: list[str]
    feeds_product: bool
    """Whether a matrix product or a convolution depends on the node."""

    def wants(self, position: int) -> bool:
        return any(self.outputs[position : position + 1])

    def op(self, kind: str, /, *operands: Any, **attrs: Any) -> Any:
        return self.importer.op(kind, *operands, **attrs)

    def cast(self, x: Any, dtype: DType) -> Value:
        if not isinstance(x, Value):
            return self.op("constant", values=(x,), shape=(), dtype=dtype)
        return x if x.dtype == dtype.numpy else self.op("cast", x, dtype=dtype)

    def wide(self, x: Value) -> Value:
        return self.cast(x, type_of(x).working)

    def times(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.apply("multiply", x, factor)

    def integers(self, values: Sequence[Dim]) -> Value:
        return self.op("constant", values=tuple(values), shape=(len(values),), dtype=DType.i64)

    def source(self, x: Value | None, *kinds: str) -> Any:
        """The first operand of the op that gives `x`, and so on back, if those are `kinds`."""
        for kind in kinds:
            maker = self.importer.makers.get(x) if x else None
            x = maker[1][0] if maker and maker[0] == kind else None
        return x

    def symbols_behind(self, x: Value) -> frozenset[str]:
        """The sizes that `x` is computed from, if it is computed from sizes alone."""
        found: set[str] = set()
        stack, seen = [x], {x}
        while stack:
            if (data := (x := stack.pop()).data) is not None:
                found.update(name for n in data for name in dx.symbols(n))
            elif x not in self.importer.makers:
                return frozenset()
            else:
                stack += (more := set(flatten(self.importer.makers[x][1])) - seen)
                seen |= more
        return frozenset(found)

    def unshaped(self, x: Value) -> Value:
        """What `x` is a reshape of, or `x` itself."""
        while source := self.source(x, "reshape"):
            x = source
        return x

    def pieces(self, x: Value | Sequence[Dim]) -> list[Value]:
        """A list of sizes, as the parts that it was joined from. The known ones stay known."""
        if not isinstance(x, Value):
            return [self.integers(x)]
        parts = self.source(x, "concat") if x.data is None and x.rank == 1 else None
        return [piece for part in parts for piece in self.pieces(part)] if parts else [x]

    def entries(self, x: Value | Sequence[Dim]) -> list[Value]:
        """Each element of a vector, as a scalar."""
        found = []
        for part in self.pieces(x):
            if part.data is None:
                found += self.op("unstack", self.op("flatten", part))
            else:
                found += [self.cast(n, type_of(part)) for n in part.data]
        return found

    def sizes(self, x: Value) -> list[Dim]:
        """The elements, which must not be negative, as sizes."""
        return list(self.full(self.pieces(x), False, DType.bool).shape)

    def full(self, shape: Any, value: Any, dtype: DType) -> Value:
        shape = self.integers(shape) if isinstance(shape, tuple) else shape
        return self.op("full_with_tensor", self.cast(value, dtype), shape)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        if x.shape == tuple(shape):
            return x
        return self.op("reshape", x, self.integers(shape), zeros="keep")

    def narrow(self, x: Value, axis: int, count: Dim, start: Dim = 0) -> Value:
        if (start, count) == (0, x.shape[axis]):
            return x
        ends = (self.integers([n]) for n in (start, start + count))
        return self.op("slice", x, *ends, axes=(axis % x.rank,))

    def along(self, x: Value, axis: int, rank: int) -> Value:
        """`x`, whose first axis is to broadcast against `axis` of a tensor of `rank`."""
        return self.reshape(x, [*x.shape, *[1] * (rank - axis - x.rank)])

    def move(self, x: Value, source: int, target: int) -> Value:
        order = list(range(x.rank))
        source, target = (normalize_axes([n], x.rank)[0] for n in (source, target))
        order.insert(target, order.pop(source))
        return self.transpose(x, order)

    def check(self, holds: Value, message: str) -> None:
        if known(holds) == [False]:
            raise UnsupportedError(message)
        super().check(holds, message)

    def cond(self, condition: Value, *branches: Callable[[], Any]) -> list[Value]:
        def enclosed(branch: Callable[[], Any]) -> Any:
            with self.importer.region():
                return branch()

        then, otherwise = branches
        return self.importer.b.cond(condition, lambda: enclosed(then), lambda: enclosed(otherwise))

    def with_axes(
        self,
        axes: Value | Sequence[int],
        rank: int,
        translate: Callable[[Ints], Value],
        among: Sequence[int] | None = None,
    ) -> Value:
        """`translate` for the rising `axes`, which may be any of `among` if the run decides."""
        numbers = known(axes) if isinstance(axes, Value) else axes
        if numbers is not None:
            return translate(tuple(sorted(normalize_axes(numbers, rank))))
        assert isinstance(axes, Value)
        count, among = math.prod(axes.shape), range(rank) if among is None else among
        if not isinstance(count, int) or math.comb(len(among), count) > MAX_BRANCHES:
            raise UnsupportedError(f"the axes must be constant, or one of {MAX_BRANCHES} sets")
        if not (sets := list(itertools.combinations(among, count))):
            raise ShapeError(f"there are not {count} axes that the op can apply to")
        # The axes are distinct if and only if the sum of their bits has `count` bits.
        keys = [sum(1 << axis for axis in chosen) for chosen in sets]
        bits = self.op("index_select", self.integers([1 << n for n in range(rank)]), axes)
        key = self.op("sum", bits)
        valid = self.op("any", self.op("equal", self.integers(keys), key))
        self.check(valid, "the axes must be distinct ones that the op can apply to")
        ordered = [chosen for _, chosen in sorted(zip(keys, sets))]
        return self._search(key, sorted(keys), ordered, translate)

    def _search(
        self, key: Value, keys: list[int], sets: list[Ints], translate: Callable[[Ints], Value]
    ) -> Value:
        if not (half := len(keys) // 2):
            return translate(sets[0])
        return self.cond(
            self.apply("less_than", key, keys[half]),
            lambda: self._search(key, keys[:half], sets[:half], translate),
            lambda: self._search(key, keys[half:], sets[half:], translate),
        )[0]

    def per_axis(self, values: Any, axes: Value | None, rank: int, default: int) -> Any:
        """An entry for every axis, from scalar `values` for `axes` and `default` for the rest."""
        numbers = range(len(values)) if axes is None else known(axes)
        if numbers is not None:
            given = dict(zip(normalize_axes(numbers, rank), values, strict=True))
            return [given.get(axis) or self.integer(default) for axis in range(rank)]
        listed = self.op("stack", list(map(self.integer, values)))
        return self.op("put_along_axis", self.integers([default] * rank), axes, listed, axis=0)
