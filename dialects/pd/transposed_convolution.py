"""Transposed convolution, as ordinary convolutions that each give some phases of the stride.

Phase `r` of an axis is the results at `q*stride + r`. Phases that have equally many taps share a
convolution. Filling up the others with zeros would save a few kernels, but `0 * inf` is NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .operands import Ints, sizes_of
from .registry import op, register
from .windows import convolve, is_channels_first, window_padding


class _Phases(NamedTuple):
    """`length` neighbouring phases of one axis.

    The `p`-th sums `x[q - shift - t*gap] * w[first + p + t*step]` over `t` below `taps`.
    """

    length: Dim
    taps: Dim
    first: Dim
    step: int
    shift: int
    gap: int

    @property
    def reach(self) -> Dim:
        """How far before `q` it reads."""
        return self.shift + (dx.maximum(self.taps, 1) - 1) * self.gap


def _phases_of(window: Dim, stride: int, dilation: int) -> list[_Phases]:
    if dilation == 1:
        taps, longer = window // stride, window % stride
        both = (
            _Phases(longer, taps + 1, 0, stride, 0, 1),
            _Phases(stride - longer, taps, longer, stride, 0, 1),
        )
        return [x for x in both if x.length != 0]
    common, found = math.gcd(stride, dilation), []
    for phase in range(stride):
        step = stride // common
        first = next((n for n in range(step) if n * dilation % stride == phase), None)
        taps = 0 if first is None else dx.maximum(dx.ceildiv(window - first, step), 0)
        shift = (first or 0) * dilation // stride
        found.append(_Phases(1, taps, first or 0, step, shift, dilation // common))
    return found


def _filters(weight: Tensor, groups: int, phases: Sequence[_Phases]) -> Tensor:
    """`[groups * phases * outputs, inputs, *taps]`, from `[channels, outputs, *window]`."""
    channels, outputs = weight.shape[:2]
    w = weight.reshape([groups, channels // groups, *weight.shape[1:]])
    for n, x in enumerate(phases):
        axis, taps = 3 + 2 * n, dx.maximum(x.taps, 1)
        w = w.pad_axis(axis, 0, dx.maximum(x.first + taps * x.step - w.shape[axis], 0))
        w = w.narrow(axis, x.first, taps * x.step, proved=True)
        w = w.reshape([*w.shape[:axis], taps, x.step, *w.shape[axis + 1 :]])
        w = w.narrow(axis + 1, 0, x.length, proved=True).flip(axis)
    w = w.transpose([0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)])
    count = groups * dx.product(x.length for x in phases) * outputs
    return w.reshape([count, *w.shape[len(phases) + 2 :]])


def _all_phases(
    g: Graph, x: Tensor, weight: Tensor, groups: int, axes: list[list[_Phases]], after: list[Dim]
) -> Tensor:
    """`[batch, *places, groups, *strides, outputs]`, with `after` more places than `x` has."""
    count, places = len(axes), [size + more for size, more in zip(x.shape[1:-1], after)]
    before = [dx.maximum(*(phases.reach for phases in axis)) for axis in axes]
    x = x.conform([*x.shape[:-1], weight.shape[0]], f"the channels must fit the filters {weight}")
    padded = x.pad([0, *before, 0], [0, *after, 0])

    def convolved(chosen: list[_Phases]) -> Tensor:
        if (axis := len(chosen)) < count:
            return g.concat([convolved([*chosen, more]) for more in axes[axis]], count + 2 + axis)
        shape = [x.shape[0], *places, groups, *(one.length for one in chosen), weight.shape[1]]
        if (taps := dx.minimum(*(one.taps for one in chosen))) == 0:
            return g.fill(shape, 0, x.dtype)
        part, none = padded, [0] * count
        for n, one in enumerate(chosen):
            length = places[n] + one.reach - one.shift
            part = part.narrow(n + 1, before[n] - one.reach, length, proved=True)
        filters, gaps = _filters(weight, groups, chosen), [one.gap for one in chosen]
        y = convolve(g, part, filters, none, none, [1] * count, gaps, groups).reshape(shape)
        return g.where(g.fill([], taps, DType.i64) > 0, y, 0)

    return convolved([])


def transposed(
    g: Graph, x: Tensor, weight: Tensor, low: Sequence[Dim], high: Sequence[Dim],
    wanted: Sequence[Dim], slack: Sequence[int], strides: Sequence[int], gaps: Sequence[int],
    groups: int,
) -> Tensor:  # fmt: skip
    """Channels-last. The `wanted` sizes may exceed what the windows cover by up to `slack`."""
    count, spans = x.rank - 2, [gap * (n - 1) + 1 for gap, n in zip(gaps, weight.shape[2:])]
    phases = list(map(_phases_of, weight.shape[2:], strides, gaps))
    before, after = ([span - 1 - n for span, n in zip(spans, side)] for side in (low, high))
    is_plain = set(strides) == {1} and not any(slack)
    if is_plain and all(dx.bounds(n)[0] >= 0 for n in (*low, *before, *after)):
        filters = _filters(weight, groups, [only for only, *_ in phases])
        return convolve(g, x, filters, before, after, strides, gaps, groups).viewed_as(
            [x.shape[0], *wanted, filters.shape[0]]
        )
    after = [dx.maximum((k - b + n - 1) // s, 0) for k, b, n, s in zip(spans, high, slack, strides)]
    y = _all_phases(g, x, weight, groups, phases, after)
    batch, *places = y.shape[: count + 1]
    pairs = [axis for n in range(1, count + 1) for axis in (n, count + 1 + n)]
    y = y.transpose([0, *pairs, count + 1, y.rank - 1])
    y = y.reshape([batch, *(n * s for n, s in zip(places, strides)), groups * weight.shape[1]])
    for axis, (start, size) in enumerate(zip(low, wanted), 1):
        g.require(start, ">=", 0, "padding must not be negative")
        y = y.narrow(axis, start, size, proved=True)
    return y


@op
def conv2d_transpose(
    g: Graph,
    x: Tensor,
    weight: Tensor,
    output_size: Ints | None = None,
    *,
    strides: tuple[int, ...] | None = None,
    paddings: tuple[int, ...] | None = None,
    output_padding: tuple[int, ...] | None = None,
    padding_algorithm: str = "EXPLICIT",
    dilations: tuple[int, ...] | None = None,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Over one to three spatial axes. `weight` is `[channels, filters / groups, *window]`."""
    first, count = is_channels_first(data_format), x.rank - 2
    if x.rank != weight.rank or groups < 1:
        raise ShapeError(f"{x} and the filters {weight} must have one rank, and groups be positive")
    x = x.move_axis(1, -1) if first else x
    sizes, strides, gaps = x.shape[1:-1], strides or (1,) * count, dilations or (1,) * count
    spans = [gap * (n - 1) + 1 for gap, n in zip(gaps, weight.shape[2:], strict=True)]
    low, high = window_padding(sizes, spans, strides, paddings or [0] * count, padding_algorithm)
    wanted = [(n - 1) * s + k - a - b for n, s, k, a, b in zip(sizes, strides, spans, low, high)]
    slack = output_padding or [0] * count
    if given := sizes_of([] if output_size is None else output_size):
        for size, least, stride in zip(given, wanted, strides, strict=True):
            g.require(size, ">=", least, "output_size must not crop the result")
            g.require(least + stride - 1, ">=", size, "output_size must be within one stride")
        wanted, slack = given, [stride - 1 for stride in strides]
    else:
        wanted = g.sizes([n + more for n, more in zip(wanted, slack, strict=True)])
    y = transposed(g, x, weight, low, high, wanted, slack, strides, gaps, groups)
    return y.move_axis(-1, 1) if first else y


register("conv3d_transpose", conv2d_transpose)
register("depthwise_conv2d_transpose", conv2d_transpose)
