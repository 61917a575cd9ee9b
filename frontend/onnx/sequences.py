"""Sequences and optional values, which may stand inside a model but not at its ends.

A sequence is a Python list while its length is fixed, and a `Growing` once the run decides it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.rules import normalize_axis
from ..builder import Value
from .call import Call, Subgraph, known, rule, type_of


@dataclass(frozen=True)
class Layout:
    """What some tensors have in common. A size is `None` where they may differ."""

    shape: tuple[Dim | None, ...]
    dtype: DType

    @staticmethod
    def of(x: Value) -> Layout:
        return Layout(x.shape, type_of(x))

    def join(self, other: Layout) -> Layout:
        if (len(self.shape), self.dtype) != (len(other.shape), other.dtype):
            raise UnsupportedError("items that a loop collects must have one rank and type")
        pairs = zip(self.shape, other.shape)
        return Layout(tuple(a if a == b else None for a, b in pairs), self.dtype)

    def over(self, symbols: frozenset[str]) -> Layout:
        """Without the sizes that depend on anything but `symbols`."""
        shape = (n if n is not None and dx.symbols(n) <= symbols else None for n in self.shape)
        return Layout(tuple(shape), self.dtype)

    @property
    def ragged(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.shape) if dim is None]


@dataclass(frozen=True)
class Growing:
    """The operands of the array ops."""

    items: Value
    sizes: Value
    layout: Layout

    @staticmethod
    def of(c: Call, items: list[Value] | Growing, layout: Layout) -> Growing:
        if isinstance(items, Growing):
            return Growing(items.items, items.sizes, layout)
        empty = c.op(
            "create_array", shape=[0 if n is None else n for n in layout.shape], dtype=layout.dtype
        )
        sizes = c.op("create_array", shape=[len(layout.shape)], dtype=DType.i64)
        found = Growing(empty, sizes, layout)
        for x in items:
            found = found.appended(c, x)
        return found

    def appended(self, c: Call, x: Value) -> Growing:
        items, sizes = (
            c.op("array_write", array, item, c.op("array_length", array))
            for array, item in ((self.items, x), (self.sizes, c.op("shape64", x)))
        )
        return Growing(items, sizes, self.layout.join(Layout.of(x)))

    def joined(self, c: Call, axis: int, stack: bool) -> Value:
        attrs = {"axis": axis, "use_stack": stack, "ragged": self.layout.ragged}
        return c.op("array_to_tensor", self.items, self.sizes, **attrs)


Items: TypeAlias = list[Value] | Growing


def layout_of(items: Items) -> Layout:
    if isinstance(items, Growing):
        return items.layout
    return functools.reduce(Layout.join, map(Layout.of, items))


def _fixed(items: Items) -> list[Value]:
    if not isinstance(items, list):
        raise UnsupportedError("the sequence must have a fixed length")
    return items


def _position(at: Value, length: int, end: int) -> int:
    if (numbers := known(at)) is None:
        raise UnsupportedError("the position must be a constant")
    if not -length <= numbers[0] < end:
        raise ShapeError(f"the position {numbers[0]} is out of range for {length} items")
    return numbers[0] + length * (numbers[0] < 0)


@rule("SequenceEmpty")
def empty(c: Call, *, dtype: int = 0) -> Items:
    return []


@rule("SequenceConstruct")
def construct(c: Call, *xs: Value) -> Items:
    return list(xs)


@rule("SequenceLength")
def length(c: Call, items: Items) -> Value:
    return c.integer(len(items) if isinstance(items, list) else items.items.shape[0])


@rule("SequenceAt")
def item(c: Call, items: Items, at: Value) -> Value:
    if isinstance(items, list):
        if known(at) is not None or not items:
            return items[_position(at, len(items), len(items))]
        items = Growing.of(c, items, layout_of(items))
    return c.op("array_read", items.items, at, items.sizes, ragged=items.layout.ragged)


@rule("SequenceInsert")
def insert(c: Call, items: Items, x: Value, at: Value | None = None) -> Items:
    if isinstance(items, Growing) and at is None:
        return items.appended(c, x)
    items = _fixed(items)
    place = len(items) if at is None else _position(at, len(items), len(items) + 1)
    return [*items[:place], x, *items[place:]]


@rule("SequenceErase")
def erase(c: Call, items: Items, at: Value | None = None) -> Items:
    items = _fixed(items)
    place = _position(at or c.integer(-1), len(items), len(items))
    return items[:place] + items[place + 1 :]


@rule("SequenceMap")
def map_(c: Call, items: Items, *others: Any, body: Subgraph) -> tuple[Items, ...]:
    count = len(_fixed(items))
    columns = [[x] * count if isinstance(x, Value) else _fixed(x) for x in (items, *others)]
    results = [body.translate(*row) for row in zip(*columns, strict=True)]
    return tuple([row[n] for row in results] for n in range(len(c.outputs)))


@rule("SplitToSequence")
def split(c: Call, x: Value, sizes: Any = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    axis = normalize_axis(axis, x.rank)
    if sizes is not None and sizes.rank:
        return c.op("split", x, c.pieces(sizes), c.integer(axis))
    total, (each,) = x.shape[axis], c.sizes(sizes) if sizes else [1]
    if not isinstance(total, int) or not isinstance(each, int):
        if sizes is not None:
            raise UnsupportedError("the number of parts must be fixed")
        rows = c.move(x, axis, 0)
        rows = c.op("unsqueeze", rows, c.integer(axis + 1)) if keepdims else rows
        shapes = c.op("expand", c.integers(rows.shape[1:]), c.integers([total, rows.rank - 1]))
        return Growing(rows, shapes, Layout(rows.shape[1:], type_of(x)))
    if sizes is None and not keepdims:
        return c.op("unstack", x, axis=axis)
    parts = [min(each, total - start) for start in range(0, total, each)]
    return c.op("split", x, c.integers(parts), c.integer(axis))


@rule("ConcatFromSequence")
def concat(c: Call, items: Items, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(items, Growing):
        return items.joined(c, axis, bool(new_axis))
    return c.op("stack", items, axis=axis) if new_axis else c.op("concat", items, c.integer(axis))


@rule("Optional")
def optional(c: Call, x: Any = None, *, type: Any = None) -> Any:
    return x


@rule("OptionalHasElement")
def has_element(c: Call, x: Any = None) -> Value:
    return c.cast(x is not None, DType.bool)
