"""Ops that choose among the rows of their operands, so that the data decides how many are left."""

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .indexing import compact, true_positions
from .registry import op
from .sorting import argsort


def _differs(a: Tensor, b: Tensor) -> Tensor:
    """All NaNs count as one value."""
    return a.ne(b) & (a.eq(a) | b.eq(b)) if a.dtype.is_float else a.ne(b)


def _row_order(g: Graph, rows: Tensor) -> Tensor:
    """The stable order of the rows of a matrix: one sort for each column, from the last."""
    count, width = rows.shape
    if width == 1:
        return argsort(g, rows.squeeze(1))[1]

    def by_column(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        column, order = carried
        moves = argsort(g, g.gather(rows, [order, column], proved=True))[1]
        return column > 0, [column - 1, g.gather(order, [moves], proved=True)]

    last = g.fill([], width - 1, DType.i64)
    return g.loop(last >= 0, [last, g.iota([count])], by_column)[1]


@op
def unique_slices(g: Graph, x: Tensor, *, axis: int = 0, rising: bool = True) -> list[Tensor]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts.

    They are sorted if `rising`, and else in the order in which they first occur.
    """
    moved = x.move_axis(axis, 0)
    rows = moved.reshape([size := moved.shape[0], dx.product(moved.shape[1:])])
    order, at = _row_order(g, rows), g.iota([size])
    new = _starts_run(g, g.gather(rows, [order.broadcast(rows.shape, [0]), 1], proved=True))
    first = compact(g, order, new)
    kinds = g.scatter(at, [order], new.cast(DType.i64).scan("sum", 0) - 1, proved=True)
    if not rising:
        first, moves = argsort(g, first)
        places = g.scatter(moves, [moves], g.iota(moves.shape), proved=True)
        kinds = g.gather(places, [kinds], proved=True)
    zeros, ones = g.fill(first.shape, 0, DType.i64), g.fill([size], 1, DType.i64)
    return [g.take(x, first, axis), first, kinds, g.scatter(zeros, [kinds], ones, "sum", True)]


def _starts_run(g: Graph, rows: Tensor) -> Tensor:
    """Whether each row of a matrix differs from the one before it."""
    at = g.iota(rows.shape, 0)
    return _differs(rows, g.gather(rows, [at - 1, 1], proved=True)).reduce("max", 1) | g.iota(
        rows.shape[:1]
    ).eq(0)


@op
def unique(
    g: Graph, x: Tensor, *, axis: tuple[int, ...] = (), dtype: DType = DType.i64,
    return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    is_sorted: bool = False,
) -> list[Tensor]:  # fmt: skip
    """`unique_slices`, of the elements if there is no axis. It always sorts, and gives all four."""
    values, *others = unique_slices(
        g, x if axis else x.reshape([x.size]), axis=axis[0] if axis else 0
    )
    return [values, *(y.cast(dtype) for y in others)]


@op
def unique_consecutive(
    g: Graph, x: Tensor, *, axis: tuple[int, ...] = (), dtype: DType = DType.i64,
    return_inverse: bool = False, return_counts: bool = False,
) -> list[Tensor]:  # fmt: skip
    """The first slice of each run of equal ones, the run of each slice, and the runs' lengths."""
    x, along = (x, axis[0]) if axis else (x.reshape([x.size]), 0)
    moved = x.move_axis(along, 0)
    starts = _starts_run(g, moved.reshape([size := moved.shape[0], dx.product(moved.shape[1:])]))
    first = true_positions(g, starts)
    ends = g.concat([first, g.fill([1], size, DType.i64)], 0).narrow(0, 1, first.size, proved=True)
    runs = starts.cast(DType.i64).scan("sum", 0) - 1
    return [g.take(x, first, along), runs.cast(dtype), (ends - first).cast(dtype)]
