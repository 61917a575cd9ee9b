"""Reading and overwriting slices. Bounds count from the end if negative, and are clamped."""

from typing import Any

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.rules import slice_range
from ..graph import Graph, Tensor
from .operands import Ints, entries, number_in
from .registry import op

Axes = tuple[int, ...]
Span = tuple[Dim, Dim, Dim]
"""The first index, the count and the step."""


def _single(g: Graph, size: Dim, index: Tensor) -> Span:
    if index.data is None:
        return g.bind(g.position(index, size)), 1, 1
    (at,) = index.dims()
    at = g.env.simplify(at + size * dx.minimum(dx.maximum(-at, 0), 1))
    g.require(at, ">=", 0, f"the index {index.data.item()} must be in range")
    g.require(size, ">=", at + 1, f"the index {index.data.item()} must be in range")
    return at, 1, 1


def _span(g: Graph, size: Dim, start: Tensor, end: Tensor, step: Tensor) -> Span:
    stride = number_in(step)
    if stride is not None and start.data is not None and end.data is not None:
        bounds = start.data.item(), end.data.item()
        start_at, length = slice_range(g.env.prover, size, *bounds, int(stride))
        return start_at, g.shorten(length), int(stride)
    g.check(step.ne(0), "the step of a slice must not be 0")
    low = g.where(step < 0, -1, 0, DType.i64)
    first, last = (g.where(n < 0, n + size, n).clip(low, low + size) for n in (start, end))
    count = last - first if stride == 1 else -((first - last) // step)
    return first.as_size(), count.as_size(), step.dims()[0]


def _spans(
    g: Graph, x: Tensor, starts: Ints, ends: Ints, steps: Ints | None, axes: Axes, dropped: Axes
) -> dict[int, Span]:
    firsts, lasts = entries(starts), entries(ends)
    strides = [g.fill([], 1, DType.i64)] * len(firsts) if steps is None else entries(steps)
    if not len(axes) == len(firsts) == len(lasts) == len(strides):
        raise ShapeError(f"expected a start, an end and a step for each of the axes {list(axes)}")
    return {
        axis: _single(g, x.shape[axis], start)
        if axis in x.axes(dropped)
        else _span(g, x.shape[axis], start, end, step)
        for axis, start, end, step in zip(x.axes(axes), firsts, lasts, strides)
    }


def _read(x: Tensor, spans: dict[int, Span]) -> Tensor:
    for axis, span in spans.items():
        x = x.narrow(axis, *span, proved=True)
    return x


@op
def slice_(
    g: Graph, x: Tensor, starts: Ints, ends: Ints, *, axes: Axes, decrease_axis: Axes = ()
) -> Tensor:
    """An axis in `decrease_axis` is indexed by its start, and dropped."""
    return _read(x, _spans(g, x, starts, ends, None, axes, decrease_axis)).squeeze(decrease_axis)


@op
def strided_slice(
    g: Graph, x: Tensor, starts: Ints, ends: Ints, strides: Ints, *, axes: Axes
) -> Tensor:
    return _read(x, _spans(g, x, starts, ends, strides, axes, ()))


def overwrite(g: Graph, x: Tensor, part: Tensor, spans: dict[int, Span]) -> Tensor:
    """`x` with the slice that `spans` describes replaced by `part`, which has its shape."""
    if not spans:
        return part
    (axis, (first, count, step)), *others = spans.items()
    part = overwrite(g, x.narrow(axis, first, count, step, proved=True), part, dict(others))
    if step != 1:
        places = (g.iota([count]) * step + first).broadcast(part.shape, [axis])
        picks = [places if n == axis else n for n in range(x.rank)]
        return g.scatter(x, picks, part, proved=True)
    ends = (0, first), (first + count, x.shape[axis] - first - count)
    before, after = (x.narrow(axis, *end, proved=True) for end in ends)
    return g.concat([before, part, after], axis)


@op
def set_value_with_tensor(
    g: Graph,
    x: Tensor,
    values: Tensor,
    starts: Ints,
    ends: Ints,
    steps: Ints | None = None,
    *,
    axes: Axes,
    decrease_axes: Axes = (),
    none_axes: Axes = (),
) -> Tensor:
    """`x` after `x[slices] = values`. `none_axes` are the places of `None` among the indices."""
    spans = _spans(g, x, starts, ends, steps, axes, decrease_axes)
    shape = _read(x, spans).shape
    seen = [None if axis in decrease_axes else dim for axis, dim in enumerate(shape)]
    for axis in none_axes:
        seen.insert(axis, 1)
    target = [dim for dim in seen if dim is not None]
    values = values.squeeze(range(values.rank - len(target))).cast(x.dtype)
    return overwrite(g, x, values.broadcast(target).reshape(shape), spans)


@op
def set_value(
    g: Graph,
    x: Tensor,
    starts: Ints,
    ends: Ints,
    steps: Ints | None = None,
    *,
    axes: Axes,
    values: tuple[Any, ...],
    shape: tuple[int, ...] | None = None,
    decrease_axes: Axes = (),
    none_axes: Axes = (),
) -> Tensor:
    """`set_value_with_tensor` with literal values."""
    literal = g.constant(values, x.dtype, shape)
    return set_value_with_tensor(
        g, x, literal, starts, ends, steps,
        axes=axes, decrease_axes=decrease_axes, none_axes=none_axes,
    )  # fmt: skip
