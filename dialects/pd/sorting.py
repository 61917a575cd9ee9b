"""Stable sorting. NaN sorts above every number, and equal values keep their order."""

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from .. import cinn
from ..graph import Graph, Tensor
from .operands import size_of
from .registry import op

_MOST_SELECTED = 8
"""Up to this many, one reduction for each result costs less than a sort."""
_INDEX_BITS = 32


def _keys(g: Graph, x: Tensor, descending: bool) -> list[Tensor]:
    """i64 tensors whose rising order, compared in turn, is the wanted one. None are equal."""
    key = x.widened()
    if key.dtype.is_float:
        signed = DType.i64 if key.dtype is DType.f64 else DType.i32
        bits = g.emit(cinn.Bitcast, key, dtype=signed)
        key = g.where(
            key.ne(key), signed.highest, g.where(bits < 0, -(bits & signed.highest), bits)
        )
    elif key.dtype in (DType.u32, DType.u64):
        key = (key ^ (1 << key.dtype.bits - 1)).cast(DType[f"i{key.dtype.bits}"])
    key, index = key.cast(DType.i64), g.iota(x.shape, x.rank - 1)
    key = ~key if descending else key
    if x.dtype.bits > _INDEX_BITS:
        return [key, index]
    g.require(2**_INDEX_BITS, ">=", x.shape[-1], "a sorted axis must not be too long")
    return [key * 2**_INDEX_BITS + index]


def _bitonic(g: Graph, keys: list[Tensor]) -> list[Tensor]:
    """Sorts along the last axis. Every exchange is upward, so any length works unpadded."""
    shape, last = keys[0].shape, keys[0].rank - 1

    def exchange(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        run, gap, *mine = carried
        here = g.iota(shape, last)
        partner = here ^ g.where(gap.eq(run), 2 * run - 1, gap)
        partner = g.where(partner < shape[last], partner, here)
        theirs = [g.gather(key, [*range(last), partner]) for key in mine]
        below = theirs[0] < mine[0]
        if len(mine) > 1:
            below = below | (theirs[0].eq(mine[0]) & (theirs[1] < mine[1]))
        swap = below ^ (partner < here)
        run = g.where(gap.eq(1), 2 * run, run)
        gap = g.where(gap.eq(1), run, gap.apply("shift_right", 1))
        return run < shape[last], [run, gap, *(g.where(swap, *two) for two in zip(theirs, mine))]

    one = g.fill([], 1, DType.i64)
    return g.loop(one < shape[last], [one, one, *keys], exchange)[2:]


def _smallest(g: Graph, key: Tensor, count: int) -> Tensor:
    found = [key.reduce("min", -1, keepdim=True)]
    while len(found) < count:
        rest = g.where(key > found[-1], key, DType.i64.highest)
        found.append(rest.reduce("min", -1, keepdim=True))
    return g.concat(found, -1)


def _leading(g: Graph, x: Tensor, axis: int, count: Dim | None, descending: bool) -> list[Tensor]:
    """The first `count` values in sorted order, and where they were."""
    if not x.rank:
        return [x, g.fill([], 0, DType.i64)]
    rows = x.move_axis(axis, -1)
    count = rows.shape[-1] if count is None else count
    g.require(rows.shape[-1], ">=", count, f"axis {axis} of {x} must have at least k elements")
    keys = _keys(g, rows, descending)
    if len(keys) == 1 and isinstance(count, int) and 0 < count <= _MOST_SELECTED:
        order = _smallest(g, keys[0], count)
    else:
        order = _bitonic(g, keys)[-1].narrow(-1, 0, count, proved=True)
    order = order & (2**_INDEX_BITS - 1) if len(keys) == 1 else order
    values = g.gather(rows, [*range(x.rank - 1), order], proved=True)
    return [y.move_axis(-1, axis) for y in (values, order)]


@op
def topk(
    g: Graph, x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    """Values and indices. They are in order even if `sorted` is false."""
    return _leading(g, x, axis, size_of(k), largest)


@op
def argsort(
    g: Graph, x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> list[Tensor]:
    """Values and indices. The sort is stable even if `stable` is false."""
    return _leading(g, x, axis, None, descending)
