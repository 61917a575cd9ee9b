"""Softmax and the norms. Fusion makes one kernel of each, as it does when they come in pieces."""

import math
from collections.abc import Sequence

from ...errors import UnsupportedError
from ...shape_infer.dim_expr import Dim
from ..graph import Graph
from ..graph.tensor import AxisList, Tensor
from .operands import Ints, constants_of
from .registry import op, register
from .windows import is_channels_first


def _shifted(x: Tensor, axis: int) -> Tensor:
    x = x.widened()
    return x - x.reduce("max", axis if x.rank else None, keepdim=True)


def _softmax(x: Tensor, axes: AxisList, zeroes_empty: bool) -> Tensor:
    top = x.reduce("max", axes, keepdim=True)
    powers = (x - top).apply("exp")

    def gradient(grad: Tensor, y: Tensor, _: Tensor) -> list[Tensor]:
        return [y * (grad - (grad * y).reduce("sum", axes, keepdim=True))]

    y = powers * (1 / powers.reduce("sum", axes, keepdim=True))
    y = x.graph.where(top.eq(-math.inf), 0, y) if zeroes_empty else y
    return x.graph.with_gradient(y, [x], gradient)


@op
def softmax(g: Graph, x: Tensor, *, axis: int = -1) -> Tensor:
    return _softmax(x.widened(), axis if x.rank else None, zeroes_empty=False).cast(x.dtype)


def softmax_or_zeros(x: Tensor) -> Tensor:
    """Along the last axis. A row of `-inf` alone gives zeros."""
    return _softmax(x, -1, zeroes_empty=True)


@op
def safe_softmax(g: Graph, x: Tensor, *, axis: int = -1) -> Tensor:
    """A row of `-inf` alone gives zeros."""
    return _softmax(x.widened(), axis if x.rank else None, zeroes_empty=True).cast(x.dtype)


def _log_total(g: Graph, shifted: Tensor, axes: AxisList) -> Tensor:
    """The terms that are 1 are counted apart, so that the others are not lost beside them."""
    top = shifted.eq(0)
    rest = g.where(top, 0, shifted.apply("exp")).reduce("sum", axes, keepdim=True)
    y = (rest + (top.cast(rest.dtype).reduce("sum", axes, keepdim=True) - 1)).apply("log1p")
    return g.with_gradient(y, [shifted], lambda grad, y, x: [grad * (x - y).apply("exp")])


@op
def log_sum_of_shifted(g: Graph, x: Tensor, axes: Ints) -> Tensor:
    """`log(sum(exp(x)))` where the maximum over `axes`, which stay, is 0. No axes means all."""
    return _log_total(g, x.widened(), constants_of(axes, "the axes") or None).cast(x.dtype)


@op
def log_softmax(g: Graph, x: Tensor, *, axis: int = -1) -> Tensor:
    axes, wide = axis if x.rank else None, x.widened()
    shifted = _shifted(wide, axis)

    def gradient(grad: Tensor, y: Tensor, _: Tensor) -> list[Tensor]:
        return [grad - y.apply("exp") * grad.reduce("sum", axes, keepdim=True)]

    return g.with_gradient(shifted - _log_total(g, shifted, axes), [wide], gradient).cast(x.dtype)


@op
def centre(g: Graph, x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """`x` less its mean over `axes`. A second pass takes out what rounding that mean left."""
    centred = x.widened() - x.widened().mean(axes, keepdim=True)
    return (centred - centred.mean(axes, keepdim=True)).cast(x.dtype)


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """Mean 0 and variance 1 over `axes`, in the working type, without cancellation."""
    wide = x.widened()
    centred = wide - wide.mean(axes, keepdim=True)
    factor = 1 / ((centred * centred).mean(axes, keepdim=True) + epsilon).apply("sqrt")

    def gradient(grad: Tensor, y: Tensor, _: Tensor, factor: Tensor) -> list[Tensor | None]:
        level, slope = (z.mean(axes, keepdim=True) for z in (grad, grad * y))
        return [(grad - level - y * slope) * factor, None]

    return x.graph.with_gradient(centred * factor, [wide, factor], gradient)


def affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, axes: range) -> Tensor:
    """`x * scale + bias`, where those two span `axes` of `x`, flat or not."""
    shape = [dim if axis in axes else 1 for axis, dim in enumerate(x.shape)][axes.start :]
    x = x if scale is None else x * scale.cast(x.dtype).reshape(shape)
    return x if bias is None else x + bias.cast(x.dtype).reshape(shape)


@op
def layer_norm(
    g: Graph,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> Tensor:
    axes = range(x.axis(begin_norm_axis), x.rank)
    return affine(standardize(x, axes, epsilon), scale, bias, axes).cast(x.dtype)


@op
def rms_norm(
    g: Graph,
    x: Tensor,
    scale: Tensor | None = None,
    *,
    epsilon: float = 1e-6,
    begin_norm_axis: int = -1,
) -> Tensor:
    axes, wide = range(x.axis(begin_norm_axis), x.rank), x.widened()
    factor = 1 / ((wide * wide).mean(axes, keepdim=True) + epsilon).apply("sqrt")

    def gradient(grad: Tensor, y: Tensor, _: Tensor, factor: Tensor) -> list[Tensor | None]:
        return [(grad - y * (grad * y).mean(axes, keepdim=True)) * factor, None]

    y = g.with_gradient(wide * factor, [wide, factor], gradient)
    return affine(y, scale, None, axes).cast(x.dtype)


@op
def batch_norm(
    g: Graph,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = True,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    momentum: float = 0.9,
) -> Tensor:
    """With stored statistics. `momentum` only matters in training."""
    if not (use_global_stats or (is_test and not trainable_statistics)):
        raise UnsupportedError("batch norm is in training mode; call eval() before exporting")
    wide, axis = x.widened(), 1 if is_channels_first(data_format) else x.rank - 1
    channels = range(axis, axis + 1)
    factor = 1 / (variance.cast(wide.dtype) + epsilon).apply("sqrt")
    factor = factor if scale is None else factor * scale.cast(wide.dtype)
    centred = affine(wide, None, -mean.cast(wide.dtype), channels)
    return affine(centred, factor, bias, channels).cast(x.dtype)


register("sync_batch_norm", batch_norm)


@op
def group_norm(
    g: Graph,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: Dim,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    axis = 1 if is_channels_first(data_format) else x.rank - 1
    channels = x.shape[axis]
    if groups == channels:
        split, axes = x, [n for n in range(1, x.rank) if n != axis]
    else:
        g.require(channels % groups, "==", 0, f"the channels must divide into {groups} groups")
        split = x.reshape([*x.shape[:axis], groups, channels // groups, *x.shape[axis + 1 :]])
        axes = [n for n in range(1, split.rank) if n != axis]
    y = standardize(split, axes, epsilon).reshape(x.shape)
    return affine(y, scale, bias, range(axis, axis + 1)).cast(x.dtype)


@op
def instance_norm(
    g: Graph,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    return group_norm(g, x, scale, bias, groups=x.shape[x.axis(1)], epsilon=epsilon)
