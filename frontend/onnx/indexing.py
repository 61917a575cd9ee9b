"""Ops whose indices come from data."""

from typing import Any

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.rules import normalize_axes, normalize_axis
from ..builder import Value
from .call import Call, choice, is_given, rule, type_of

_REDUCTIONS = {
    "none": "assign", "add": "add", "mul": "mul", "max": "amax", "min": "amin", "mean": "mean"
}  # fmt: skip


@rule("Gather")
def gather(c: Call, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c.op("index_select", x, indices, axis=axis)


@rule("GatherElements")
def gather_elements(c: Call, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c.op("take_along_axis", x, indices, axis=axis)


@rule("GatherND")
def gather_nd(c: Call, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not batch_dims:
        return c.op("gather_nd", x, indices)
    batch = x.shape[:batch_dims]
    indices = c.op("ensure_shape", indices, shape=(*batch, *indices.shape[batch_dims:]))
    places = [c.along(c.iota(dim), n, indices.rank - 1) for n, dim in enumerate(batch)]
    places += c.op("unstack", indices, axis=-1)
    return c.op("index_get", x, places, axes=tuple(range(len(places))))


@rule("ScatterElements", "Scatter")
def scatter_elements(
    c: Call, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    kind = choice("reduction", reduction, _REDUCTIONS)
    if kind != "mean":
        return c.op("put_along_axis", x, indices, updates, axis=axis, reduce=kind)
    y = c.op("put_along_axis", _summable(c, x), indices, updates, axis=axis, reduce=kind)
    return c.cast(y, type_of(x))


def _summable(c: Call, x: Value) -> Value:
    """`x` in a type where a sum does not overflow if the mean does not."""
    dtype = type_of(x)
    return c.cast(x, DType.f64 if dtype.is_float else DType.i64 if dtype.bits < 64 else dtype)


@rule("ScatterND")
def scatter_nd(
    c: Call, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    kind = choice("reduction", reduction, _REDUCTIONS)
    if indices.shape[-1] == 0:
        first = c.full((*indices.shape[:-1], 1), 0, DType.i64)
        y = scatter_nd(c, c.reshape(x, [1, *x.shape]), first, updates, reduction=reduction)
        return c.reshape(y, x.shape)
    if kind != "mean":
        return c.op("scatter_nd_add", x, indices, updates, reduce=kind)
    total = c.op("scatter_nd_add", _summable(c, x), indices, _summable(c, updates))
    start, ones = (c.full(y.shape, 1, type_of(total)) for y in (x, updates))
    counts = c.op("scatter_nd_add", start, indices, ones)
    mean = c.op("divide" if type_of(x).is_float else "floor_divide", total, counts)
    return c.cast(mean, type_of(x))


@rule("TensorScatter")
def tensor_scatter(
    c: Call,
    cache: Value,
    update: Value,
    starts: Any = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = normalize_axis(axis, cache.rank)
    places = c.along(c.iota(update.shape[axis]), axis, cache.rank)
    if starts is not None:
        c.check(c.apply("greater_equal", starts, 0), "a write index must not be negative")
        places = c.op("add", places, c.along(starts, 0, cache.rank))
    if choice("mode", mode, {"linear": False, "circular": True}):
        places = c.apply("remainder", places, cache.shape[axis])
    return c.op("put_along_axis", cache, c.op("expand_as", places, update), update, axis=axis)


@rule("ReverseSequence")
def reverse_sequence(
    c: Call, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    batch_axis, time_axis = normalize_axes([batch_axis, time_axis], x.rank)
    now = c.along(c.iota(x.shape[time_axis]), time_axis, x.rank)
    back = c.op("subtract", c.along(c.apply("subtract", lengths, 1), batch_axis, x.rank), now)
    places = c.op("where", c.apply("less_than", back, 0), now, back)
    return c.op("take_along_axis", x, c.op("expand_as", places, x), axis=time_axis)


@rule("OneHot")
def one_hot(c: Call, x: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """An index that is out of range gives no hot place."""
    (count,) = c.sizes(c.integer(depth))
    axis, (off, on) = normalize_axis(axis, x.rank + 1), c.entries(values)
    x = c.op("unsqueeze", c.integer(x), c.integer(axis))
    x = c.op("where", c.apply("less_than", x, 0), c.apply("add", x, count), x)
    return c.op("where", c.op("equal", x, c.along(c.iota(count), axis, x.rank)), on, off)


@rule("NonZero")
def non_zero(c: Call, x: Value) -> Value:
    return c.move(c.op("nonzero", x), 0, 1)


@rule("Compress")
def compress(c: Call, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = c.op("flatten", x) if axis is None else x
    places = c.op("masked_select", c.iota(condition.shape[0]), condition)
    return c.op("index_select", x, places, axis=axis or 0)


@rule("TopK")
def top_k(
    c: Call, x: Value, count: Any = None, *, axis: int = -1, largest: int = 1, sorted: int = 1,
    k: int = 0,
) -> tuple[Value, ...]:  # fmt: skip
    """Before opset 10, `k` is an attribute."""
    return tuple(c.op("topk", x, count or c.integer(k), axis=axis, largest=bool(largest)))


@rule("Unique")
def unique(c: Call, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    x = c.op("flatten", x) if axis is None else x
    return tuple(c.op("unique_slices", x, axis=axis or 0, rising=bool(sorted)))


@rule("NonMaxSuppression")
def non_max_suppression(
    c: Call, boxes: Value, scores: Value, most: Any = None, overlap: Any = None, least: Any = None,
    *, center_point_box: int = 0,
) -> Value:  # fmt: skip
    most = most if is_given(most) else c.integer(0)
    overlap = overlap if is_given(overlap) else c.cast(0, type_of(boxes))
    least = least if is_given(least) else None
    return c.op("select_boxes", boxes, scores, most, overlap, least, centred=bool(center_point_box))


@rule("MaxUnpool")
def max_unpool(
    c: Call, x: Value, indices: Value, shape: Value | None = None, *, kernel_shape: Any,
    pads: Any = None, strides: Any = None,
) -> Value:  # fmt: skip
    if (count := len(kernel_shape)) != x.rank - 2:
        raise ShapeError(f"the window {list(kernel_shape)} does not fit {x}")
    pads, strides = pads or [0] * 2 * count, strides or [1] * count
    sides = zip(x.shape[2:], strides, kernel_shape, pads[:count], pads[count:], strict=True)
    grown = [(n - 1) * step + window - low - high for n, step, window, low, high in sides]
    dims = c.sizes(shape) if shape else [*x.shape[:2], *grown]
    empty = c.full((dx.product(dims),), 0, type_of(x))
    return c.reshape(c.op("index_put", empty, [indices], x), dims)
