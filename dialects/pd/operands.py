"""Reads the operands that stand for axes, sizes and bounds."""

from typing import TypeAlias

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..graph import Tensor

Ints: TypeAlias = Tensor | list[Tensor]
"""A vector of integers, or its pieces. Pieces keep the known entries known when others are not."""


def first_given(*choices: Ints | None) -> Ints | None:
    """The first operand that is neither omitted nor an empty list."""
    return next((x for x in choices if isinstance(x, Tensor) or x), None)


def entries(ints: Ints) -> list[Tensor]:
    """Each entry, as an i64 scalar."""
    found = []
    for piece in ints if isinstance(ints, list) else [ints]:
        if not isinstance(piece.size, int):
            raise ShapeError(f"a list of sizes must have a fixed length, unlike {piece}")
        flat = piece.reshape([piece.size]).cast(DType.i64)
        flat = flat if flat.data is None else flat.graph.constant(flat.dims(), DType.i64)
        found += [flat.pick(0, n) for n in range(piece.size)]
    return found


def dims_of(ints: Ints) -> list[Dim]:
    """The entries. Those that only the run knows get new symbols."""
    return [dim for piece in (ints if isinstance(ints, list) else [ints]) for dim in piece.dims()]


def size_of(x: Tensor) -> Dim:
    """The one element of `x`, which is required not to be negative."""
    if x.data is not None:
        return x.graph.sizes(x.reshape([]).dims())[0]
    x.graph.check(x >= 0, "a size must not be negative")
    return x.as_size()


def sizes_of(ints: Ints) -> list[Dim]:
    return list(map(size_of, entries(ints)))


def constants_of(ints: Ints | None, what: str) -> list[int]:
    pieces = [] if ints is None else ints if isinstance(ints, list) else [ints]
    return [int(n) for piece in pieces for n in piece.numbers(what)]


def axis_of(axis: Tensor | None, default: int = 0) -> int:
    return default if axis is None else int(axis.reshape([]).numbers("the axis")[0])


def number_in(x: Tensor) -> float | None:
    """The value of `x`, if it is one known number."""
    value = x.data.item() if x.data is not None and x.data.size == 1 else None
    return value if isinstance(value, int | float) else None
