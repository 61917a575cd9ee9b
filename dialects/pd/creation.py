"""Ops that make tensors from numbers and sizes."""

from typing import Any

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, Shape
from ..graph import Graph, Tensor
from .operands import Ints, number_in, size_of, sizes_of
from .registry import op


@op
def assign(g: Graph, x: Tensor) -> Tensor:
    return x


@op
def assign_value(
    g: Graph, x: Tensor | None = None, *, values: tuple[Any, ...], shape: Any, dtype: DType
) -> Tensor:
    """A literal. `x` is the tensor that it overwrites."""
    return g.constant(values, dtype, shape)


@op
def cast(g: Graph, x: Tensor, *, dtype: DType) -> Tensor:
    """Floats become integers by truncation, saturating, with NaN as 0."""
    return x.cast(dtype)


@op
def shape(g: Graph, x: Tensor) -> Tensor:
    return g.constant(x.shape, DType.i32)


@op
def shape64(g: Graph, x: Tensor) -> Tensor:
    return g.constant(x.shape, DType.i64)


@op
def numel(g: Graph, x: Tensor) -> Tensor:
    return g.fill([], x.size, DType.i64)


@op
def full(g: Graph, *, shape: Shape, value: Dim | float, dtype: DType = DType.f32) -> Tensor:
    return g.fill(g.sizes(shape), value, dtype)


@op
def full_int_array(g: Graph, *, value: Shape, dtype: DType = DType.i64) -> Tensor:
    return g.constant(value, dtype)


@op
def full_like(g: Graph, x: Tensor, value: Tensor, *, dtype: DType | None = None) -> Tensor:
    return value.reshape([]).cast(dtype or x.dtype).broadcast(x.shape)


@op
def full_batch_size_like(
    g: Graph,
    x: Tensor,
    *,
    shape: Shape,
    value: float,
    dtype: DType = DType.f32,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    """`shape`, with one size, and any that is -1, taken from `x`."""
    dims = [x.shape[n] if dim == -1 else dim for n, dim in enumerate(shape)]
    dims[output_dim_idx] = x.shape[input_dim_idx]
    return g.fill(g.sizes(dims), value, dtype)


@op
def full_with_tensor(g: Graph, value: Tensor, shape: Ints, *, dtype: DType | None = None) -> Tensor:
    return value.reshape([]).cast(dtype or value.dtype).broadcast(sizes_of(shape))


def _is_whole(x: Tensor) -> bool:
    value = number_in(x)
    return not x.dtype.is_float or (value is not None and float(value).is_integer())


def _range_length(g: Graph, start: Tensor, end: Tensor, step: Tensor) -> Dim:
    if (stride := number_in(step)) == 0:
        raise ShapeError("the step must not be 0")
    g.check(step.ne(0), "the step must not be 0")
    if not all(map(_is_whole, (start, end, step))):
        start, end, step = (x.cast(end.dtype.working) if end.dtype.is_float else x.cast(DType.f64)
                            for x in (start, end, step))  # fmt: skip
        return ((end - start) / step).apply("ceil").as_size()
    span = end.cast(DType.i64) - start.cast(DType.i64)
    if stride is not None and span.data is not None:
        length = dx.ceildiv(span.dims()[0] * (1 if stride > 0 else -1), int(abs(stride)))
        return g.env.simplify(dx.maximum(length, 0))
    return (-(-span // step.cast(DType.i64))).as_size()


@op
def arange(
    g: Graph, start: Tensor, end: Tensor, step: Tensor | None = None, *, dtype: DType | None = None
) -> Tensor:
    """`start + i*step`, up to but without `end`."""
    step = g.fill([], 1, start.dtype) if step is None else step
    start, end, step = (x.reshape([]) for x in (start, end, step))
    exact = DType.i64 if _is_whole(start) and _is_whole(step) else DType.f64
    y = g.iota([_range_length(g, start, end, step)], dtype=exact)
    y = y if number_in(step) == 1 else y * step.cast(exact)
    return (y if number_in(start) == 0 else y + start.cast(exact)).cast(dtype or start.dtype)


@op
def linspace(
    g: Graph, start: Tensor, stop: Tensor, size: Tensor, *, dtype: DType = DType.f32
) -> Tensor:
    """Each half is counted from its own end, so both ends are exact."""
    count = size_of(size)
    start, stop = (x.reshape([]).cast(dtype).cast(DType.f64) for x in (start, stop))
    step, at = (stop - start) / dx.maximum(count - 1, 1), g.iota([count], dtype=DType.f64)
    early = at < dx.maximum(count // 2, 1)
    return g.where(early, start + step * at, stop - step * (count - 1 - at)).cast(dtype)


@op
def eye(
    g: Graph, rows: Tensor, columns: Tensor | None = None, *, dtype: DType = DType.f32
) -> Tensor:
    height = size_of(rows)
    sides = [height, height if columns is None or number_in(columns) == -1 else size_of(columns)]
    return g.iota(sides, 0).eq(g.iota(sides, 1)).cast(dtype)


@op
def one_hot(g: Graph, x: Tensor, size: Tensor) -> Tensor:
    """f32, with a new last axis of `size` classes."""
    classes = size_of(size)
    return g.position(x, classes, wrap=False).unsqueeze(-1).eq(g.iota([classes])).cast(DType.f32)


def _above_diagonal(g: Graph, x: Tensor) -> Tensor:
    if x.rank < 2:
        raise ShapeError(f"expected matrices, found {x}")
    return g.iota(x.shape, x.rank - 1) - g.iota(x.shape, x.rank - 2)


@op
def tril(g: Graph, x: Tensor, *, diagonal: Dim = 0) -> Tensor:
    return g.where(_above_diagonal(g, x) <= diagonal, x, 0)


@op
def triu(g: Graph, x: Tensor, *, diagonal: Dim = 0) -> Tensor:
    return g.where(_above_diagonal(g, x) >= diagonal, x, 0)


@op
def meshgrid(g: Graph, inputs: list[Tensor]) -> list[Tensor]:
    sides = [x.size for x in inputs]
    return [x.reshape([x.size]).broadcast(sides, [axis]) for axis, x in enumerate(inputs)]


@op
def empty(g: Graph, shape: Ints, *, dtype: DType = DType.f32) -> Tensor:
    """Zeros."""
    return g.fill(sizes_of(shape), 0, dtype)


@op
def empty_like(g: Graph, x: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Zeros."""
    return g.fill(x.shape, 0, dtype or x.dtype)


@op
def fill(g: Graph, x: Tensor, value: Tensor) -> Tensor:
    return full_like(g, x, value)


@op
def is_empty(g: Graph, x: Tensor) -> Tensor:
    return g.fill([], x.size, DType.i64).eq(0)


@op
def logspace(
    g: Graph, start: Tensor, stop: Tensor, size: Tensor, base: Tensor, *, dtype: DType = DType.f32
) -> Tensor:
    powers = linspace(g, start, stop, size, dtype=DType.f64)
    return base.reshape([]).cast(DType.f64).apply("pow", powers).cast(dtype)
