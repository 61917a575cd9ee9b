"""Ops whose indices come from data."""

from typing import Any

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..builder import Value
from .call import Call, rule
from .movement import select

_REDUCTIONS = {"sum": "add", "prod": "mul"}


def _ranked(c: Call, x: Value) -> Value:
    """PyTorch lets a scalar stand for a vector of one element."""
    return x if x.rank else c.reshape(x, [1])


def _from_start(c: Call, index: Value) -> Value:
    """Only Python-style indexing counts a negative index from the end."""
    c.check(c.apply("greater_equal", index, 0), "an index is out of range, as it is negative")
    return _ranked(c, index)


@rule("embedding")
def embedding(
    c: Call, weight: Value, index: Value, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Value:
    rows = c.op("embedding", index, weight)
    if padding_idx < 0 and not scale_grad_by_freq:
        return rows
    size = weight.shape[0] if scale_grad_by_freq else 0
    return c.op("row_gradients", rows, index, frozen=c.fixed(padding_idx), table_size=size)


@rule("index_select")
def index_select(c: Call, x: Value, axis: int, index: Value) -> Value:
    found = c.op("index_select", _ranked(c, x), _from_start(c, index), axis=axis)
    return found if x.rank else c.reshape(found, [])


@rule("gather")
def gather(c: Call, x: Value, axis: int, index: Value) -> Value:
    found = c.op("take_along_axis", _ranked(c, x), _from_start(c, index), axis=axis)
    return c.reshape(found, index.shape)


@rule("scatter")
def scatter(
    c: Call,
    x: Value,
    axis: int,
    index: Value,
    values: Any,
    reduce: str = "assign",
    include_self: bool = True,
) -> Value:
    operands = _ranked(c, x), _from_start(c, index), _ranked(c, c.tensor(values))
    reduce = _REDUCTIONS.get(reduce, reduce)
    found = c.op("put_along_axis", *operands, axis=axis, reduce=reduce, include_self=include_self)
    return c.reshape(found, x.shape)


rule("scatter_reduce.two")(scatter)


@rule("scatter_add")
def scatter_add(c: Call, x: Value, axis: int, index: Value, values: Value) -> Value:
    return scatter(c, x, axis, index, values, "add")


def _is_mask(index: Value) -> bool:
    return DType.of(index.dtype) in (DType.bool, DType.u8)


def _by_axis(c: Call, indices: list[Value | None]) -> dict[int, Value]:
    """The integer indices of each axis that has some."""
    found: list[Value | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            rows = c.op("nonzero", index)
            found += [select(c, rows, 1, n) for n in range(index.rank)]
        else:
            found.append(index)
    return {axis: index for axis, index in enumerate(found) if index is not None}


@rule("index.Tensor", "_unsafe_index")
def index(c: Call, x: Value, indices: list[Value | None]) -> Value:
    picks = _by_axis(c, indices)
    return c.op("index_get", x, list(picks.values()), axes=list(picks))


@rule("index_put", "_unsafe_index_put")
def index_put(
    c: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool
) -> Value:
    values, (mask, *others) = c.tensor(values), indices
    if mask is not None and not others and _is_mask(mask):
        return c.op("index_put", x, [c.tensor(mask, DType.bool)], values, accumulate=accumulate)
    picks = _by_axis(c, indices)
    return c.op(
        "index_put", x, list(picks.values()), values, axes=list(picks), accumulate=accumulate
    )


@rule("nonzero")
def nonzero(c: Call, x: Value) -> Value:
    return c.op("nonzero", x)


@rule("masked_select")
def masked_select(c: Call, x: Value, mask: Value) -> Value:
    return c.op("masked_select", x, mask)


@rule("masked_scatter")
def masked_scatter(c: Call, x: Value, mask: Value, source: Value) -> Value:
    if DType.of(mask.dtype) is not DType.bool:
        raise UnsupportedError("the mask must be bool")
    return c.op("masked_scatter", x, mask, source)


@rule("repeat_interleave.Tensor")
def repeat_interleave(c: Call, counts: Value, output_size: Any) -> Value:
    return c.op("repeated_positions", counts)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    c: Call, weight: Value, index: Value, offsets: Value, scale_grad_by_freq: bool, mode: int,
    sparse: bool, factors: Value | None, include_last_offset: bool, padding_idx: int,
) -> list[Any]:  # fmt: skip
    found = c.op(
        "embedding_bag", weight, index, offsets, factors, mode=("sum", "mean", "max")[mode],
        include_last_offset=include_last_offset, padding_idx=padding_idx,
    )  # fmt: skip
    return [found, *[c.for_gradients] * 3]


@rule("histc.default")
def histc(c: Call, x: Value, bins: Any, low: Any, high: Any) -> Value:
    """Elements outside the range, and NaN, go to a last bin that is then dropped."""
    bins, low, high = c.fixed((bins, low, high))
    if not low < high or not DType.of(x.dtype).is_float:
        raise UnsupportedError("it needs floats, and a min that is below its max")
    x = c.reshape(x, [dx.product(x.shape)])
    scaled = c.apply("divide", c.apply("multiply", c.apply("subtract", x, low), bins), high - low)
    places = c.apply("minimum", c.tensor(scaled, DType.i64), bins - 1)
    counted = c.op("logical_and", c.apply("greater_equal", x, low), c.apply("less_equal", x, high))
    places = c.op("where", counted, places, c.tensor(bins, DType.i64))
    zeros, ones = c.full([bins + 1], 0, DType.i64), c.full(x.shape, 1, DType.i64)
    counts = c.op("put_along_axis", zeros, places, ones, axis=0, reduce="add")
    return c.op("index_select", counts, c.iota(bins), axis=0)


@rule("_grouped_mm.default", "transformers::grouped_mm_fallback")
def grouped_mm(
    c: Call, x: Value, weights: Value, ends: Value | None, bias: Any = None, out_dtype: Any = None
) -> Value:
    """Each row takes the matrix of the group that it lies in. Rows past the last group give 0."""
    if (x.rank, weights.rank) != (2, 3) or ends is None or bias is not None:
        raise UnsupportedError("it needs a matrix, a batch of matrices, offsets and no bias")
    (rows, depth), (experts, _, columns) = x.shape, weights.shape
    is_past = c.apply("greater_equal", c.reshape(c.iota(rows), [rows, 1]), ends)
    groups = c.op("sum", c.tensor(is_past, DType.i64), c.integers([1]))
    matrices = c.op("index_select", weights, c.apply("minimum", groups, experts - 1), axis=0)
    y = c.reshape(c.op("matmul", c.reshape(x, [rows, 1, depth]), matrices), [rows, columns])
    is_grouped = c.reshape(c.apply("less_than", groups, experts), [rows, 1])
    return c.op("where", is_grouped, y, c.tensor(0, DType.of(y.dtype)))
