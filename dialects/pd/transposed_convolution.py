"""Transposed convolution, as one ordinary convolution that gives every phase of the stride."""

from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ..graph import Graph
from ..tensor import Tensor
from .convolution import convolve, is_channels_first, window_padding
from .operands import Ints, sizes_of
from .registry import op, register


def _phases(weight: Tensor, groups: int, strides: tuple[int, ...], gaps: tuple[int, ...]) -> Tensor:
    """Filters of `[groups * phases * outputs, inputs, *taps]`, from `[channels, outputs, *window]`.

    Along each axis, `y[q*stride + r]` is the sum over `t` of `x[q - t] * w[t*stride + r]`.
    """
    channels, outputs, count = *weight.shape[:2], len(strides)
    w = weight.reshape([groups, channels // groups, *weight.shape[1:]])
    for n, (stride, gap) in enumerate(zip(strides, gaps, strict=True)):
        axis = 3 + 2 * n
        outer, size, inner = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
        if gap > 1:
            w = w.unsqueeze(axis + 1).pad_axis(axis + 1, 0, gap - 1)
            w = w.reshape([*outer, size * gap, *inner]).narrow(axis, 0, (size - 1) * gap + 1)
        w = w.pad_axis(axis, 0, -w.shape[axis] % stride)
        w = w.reshape([*outer, w.shape[axis] // stride, stride, *inner]).flip(axis)
    w = w.transpose([0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)])
    return w.reshape([groups * dx.product(strides) * outputs, *w.shape[count + 2 :]])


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
    if given := sizes_of(output_size or []):
        for size, least, stride in zip(given, wanted, strides, strict=True):
            g.require(size, ">=", least, "output_size must not crop the result")
            g.require(least + stride - 1, ">=", size, "output_size must be within one stride")
        wanted, slack = given, [stride - 1 for stride in strides]
    else:
        wanted = g.sizes([n + more for n, more in zip(wanted, slack, strict=True)])
    filters = _phases(weight, groups, strides, gaps)
    before = [n - 1 for n in filters.shape[2:]]
    after = [dx.maximum((k - b + n - 1) // s, 0) for k, b, n, s in zip(spans, high, slack, strides)]
    y = convolve(g, x, filters, before, after, [1] * count, [1] * count, groups)
    batch, *places, _ = y.shape
    y = y.reshape([batch, *places, groups, *strides, weight.shape[1]])
    pairs = [axis for n in range(1, count + 1) for axis in (n, count + 1 + n)]
    y = y.transpose([0, *pairs, count + 1, y.rank - 1])
    y = y.reshape([batch, *(n * s for n, s in zip(places, strides)), groups * weight.shape[1]])
    for axis, (start, size) in enumerate(zip(low, wanted), 1):
        g.require(start, ">=", 0, "padding must not be negative")
        y = y.narrow(axis, start, size, proved=True)
    return y.move_axis(-1, 1) if first else y


register("conv3d_transpose", conv2d_transpose)
register("depthwise_conv2d_transpose", conv2d_transpose)
