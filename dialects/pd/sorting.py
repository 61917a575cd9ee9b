"""Stable sorting. NaN sorts above every number, and equal values keep their order."""

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .. import cinn
from ..graph import Graph, Tensor
from .arithmetic import floating
from .operands import size_of
from .registry import op

Axes = tuple[int, ...]


def _keys(g: Graph, x: Tensor, descending: bool) -> Tensor:
    """i32 or i64, whose rising order is the wanted one."""
    key, signed = x.widened(), DType.i64 if x.dtype.bits == 64 else DType.i32
    if key.dtype.is_float:
        bits = g.emit(cinn.Bitcast, key, dtype=signed)
        key = g.where(
            key.ne(key), signed.highest, g.where(bits < 0, -(bits & signed.highest), bits)
        )
    elif key.dtype in (DType.u32, DType.u64):
        key = key ^ (1 << key.dtype.bits - 1)
    return ~key.cast(signed) if descending else key.cast(signed)


def order_of(g: Graph, rows: Tensor, count: Dim | None = None, descending: bool = False) -> Tensor:
    """Where the first `count` values of each row are, in sorted order."""
    count = rows.shape[-1] if count is None else count
    return g.emit(cinn.ArgSort, _keys(g, rows, descending), count=count)


def best_eligible(g: Graph, scores: Tensor, eligible: Tensor, count: Dim) -> Tensor:
    """Like `order_of` for falling scores, with those that are not `eligible` last.

    Their keys rise along the row, since many equal keys would all have to be sorted.
    """
    keys = _keys(g, scores, descending=True)
    spare = 2**23 - 1  # So many keys lie above that of -inf.
    last = g.iota(keys.shape, keys.rank - 1, keys.dtype).minimum(spare) + (
        keys.dtype.highest - spare
    )
    return g.emit(cinn.ArgSort, g.where(eligible, keys, last), count=count)


def from_rows(g: Graph, rows: Tensor, places: Tensor) -> Tensor:
    """The elements at `places` of each row, which are known to exist."""
    return g.gather(rows, [*range(rows.rank - 1), places], proved=True)


def _leading(g: Graph, x: Tensor, axis: int, count: Dim | None, descending: bool) -> list[Tensor]:
    """The first `count` values in sorted order, and where they were."""
    if not x.rank:
        return [x, g.fill([], 0, DType.i64)]
    rows = x.move_axis(axis, -1)
    count = rows.shape[-1] if count is None else count
    g.require(rows.shape[-1], ">=", count, f"axis {axis} of {x} must have at least k elements")
    order = order_of(g, rows, count, descending)
    return [y.move_axis(-1, axis) for y in (from_rows(g, rows, order), order)]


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


@op
def kthvalue(
    g: Graph, x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> list[Tensor]:
    """The `k`-th smallest value, and its index."""
    if k < 1:
        raise ShapeError(f"k must be positive, not {k}")
    found = _leading(g, x, axis, k, descending=False)
    found = [y.narrow(axis, k - 1, 1) for y in found] if x.rank else found
    return found if keepdim or not x.rank else [y.squeeze(axis) for y in found]


def _median(
    g: Graph, x: Tensor, axis: Axes, keepdim: bool, mode: str, skips_nan: bool
) -> list[Tensor]:
    if mode not in ("avg", "min"):
        raise UnsupportedError(f"the mode {mode!r} is not supported")
    axes = sorted(x.axes(axis or None))
    others = [n for n in range(x.rank) if n not in axes]
    length = dx.product(x.shape[n] for n in axes)
    g.require(length, ">=", 1, "an empty axis has no median")
    rows = x.transpose(others + axes).reshape([*(x.shape[n] for n in others), length])
    order = order_of(g, rows)
    numbers = rows.eq(rows).cast(DType.i64).reduce("sum", -1, keepdim=True)
    middle = [(numbers - 1).maximum(0).apply("shift_right", 1), numbers.apply("shift_right", 1)]
    if not skips_nan:  # The first NaN stands for both.
        middle = [g.where(numbers < length, numbers, at) for at in middle]
    places = [from_rows(g, order, at) for at in middle]
    low, high = (from_rows(g, rows, at) for at in places)
    if mode == "avg":
        low = ((floating(low).widened() + floating(high).widened()) * 0.5).cast(floating(x).dtype)
    value, place = (y.squeeze(-1).unsqueeze(axes if keepdim else []) for y in (low, places[0]))
    return [value, place]


@op
def median(
    g: Graph, x: Tensor, *, axis: Axes = (), keepdim: bool = True, mode: str = "avg"
) -> list[Tensor]:
    """The mean of the two middle values, or with `min` the lower; and the index of the lower."""
    return _median(g, x, axis, keepdim, mode, skips_nan=False)


@op
def nanmedian(
    g: Graph, x: Tensor, *, axis: Axes = (), keepdim: bool = True, mode: str = "avg"
) -> list[Tensor]:
    """`median` of the values that are not NaN."""
    return _median(g, x, axis, keepdim, mode, skips_nan=True)


@op
def searchsorted(
    g: Graph, sequence: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many elements of a rising row are below each value, or with `right` not above it."""
    if sequence.rank != 1:
        values = values.conform([*sequence.shape[:-1], values.shape[-1]], "each row needs values")
    length, padded = sequence.shape[-1], sequence.pad_axis(-1, 0, 1)

    def halve(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        span, before = carried
        step = span - span.apply("shift_right", 1)
        probe = from_rows(g, padded, before + step - 1)
        is_before = ~(probe > values if right else probe >= values)
        is_before = is_before & (before + step <= length)
        return span > 1, [span - step, g.where(is_before, before + step, before)]

    first = [g.fill([], length, DType.i64), g.fill(values.shape, 0, DType.i64)]
    return g.loop(first[0] > 0, first, halve)[1].cast(DType.i32 if out_int32 else DType.i64)
