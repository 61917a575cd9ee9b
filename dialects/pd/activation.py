"""Activation functions. f16 and bf16 are widened once, and rounded at the end."""

import math

from ...errors import UnsupportedError
from ..graph import Graph, Tensor
from .arithmetic import floating
from .kinks import clip_open, extreme
from .registry import op, register
from .windows import is_channels_first

_MISH_IS_LINEAR = 20.0


@op
def relu(g: Graph, x: Tensor) -> Tensor:
    return g.with_gradient(x.maximum(0), [x], lambda grad, y, _: [g.where(y > 0, grad, 0)])


@op
def relu6(g: Graph, x: Tensor) -> Tensor:
    return clip_open(x, 0, 6)


@op
def hardtanh(g: Graph, x: Tensor, *, t_min: float = -1.0, t_max: float = 1.0) -> Tensor:
    return clip_open(x, t_min, t_max)


@op
def leaky_relu(g: Graph, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
    return g.where(x < 0, (x.widened() * negative_slope).cast(x.dtype), x)


@op
def prelu(
    g: Graph, x: Tensor, alpha: Tensor, *, data_format: str = "NCHW", mode: str = "element"
) -> Tensor:
    """`alpha` is one number (`all`), one for each `channel`, or broadcasts (`element`)."""
    if mode not in ("all", "channel", "element"):
        raise UnsupportedError(f"the mode {mode!r} is not supported")
    if mode == "channel":
        axis = 1 if data_format == "NC" or is_channels_first(data_format) else x.rank - 1
        alpha = alpha.reshape([x.shape[axis], *[1] * (x.rank - axis - 1)])
    return g.where(x > 0, x, x * (alpha.reshape([]) if mode == "all" else alpha))


@op
def elu(g: Graph, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.where(x > 0, x, (x.widened().apply("expm1") * alpha).cast(x.dtype))


@op
def selu(
    g: Graph, x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Tensor:
    return (elu(g, x.widened(), alpha=alpha) * scale).cast(x.dtype)


@op
def gelu(g: Graph, x: Tensor, *, approximate: bool = False) -> Tensor:
    y = x.widened()
    if approximate:
        step = (math.sqrt(2 / math.pi) * (y + 0.044715 * (y * y * y))).apply("tanh")
    else:
        step = (y * math.sqrt(0.5)).apply("erf")
    return (0.5 * y * (1 + step)).cast(x.dtype)


@op
def sigmoid(g: Graph, x: Tensor) -> Tensor:
    x = floating(x)
    wide = x.widened()
    y = 1 / (1 + (-wide).apply("exp"))
    return g.with_gradient(y, [wide], lambda grad, y, _: [grad * y * (1 - y)]).cast(x.dtype)


@op
def silu(g: Graph, x: Tensor) -> Tensor:
    y = x.widened()

    def gradient(grad: Tensor, result: Tensor, x: Tensor) -> list[Tensor]:
        step = sigmoid(g, x)
        return [grad * (step + result * (1 - step))]

    return g.with_gradient(y / (1 + (-y).apply("exp")), [y], gradient).cast(x.dtype)


register("swish", silu)


@op
def swiglu(g: Graph, x: Tensor, y: Tensor | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, they are the halves of the last axis."""
    if y is None:
        g.require(x.shape[-1] % 2, "==", 0, "the last axis must split into halves")
        half = x.shape[-1] // 2
        x, y = (x.narrow(-1, start, half, proved=True) for start in (0, half))
    return (silu(g, x.widened()) * y.widened()).cast(x.dtype)


@op
def softplus(g: Graph, x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    y = x.widened()
    scaled = y if beta == 1 else y * beta
    soft = scaled.maximum(0) + (-abs(scaled)).apply("exp").apply("log1p")
    soft = g.with_gradient(soft, [scaled], lambda grad, _, x: [grad * sigmoid(g, x)])
    return g.where(scaled > threshold, y, soft if beta == 1 else soft / beta).cast(x.dtype)


@op
def mish(g: Graph, x: Tensor, *, threshold: float = 20.0) -> Tensor:
    y = x.widened()
    if threshold < _MISH_IS_LINEAR:
        return (y * softplus(g, y, threshold=threshold).apply("tanh")).cast(x.dtype)
    power = y.minimum(_MISH_IS_LINEAR).apply("exp")
    rise = power * (power + 2)  # The hyperbolic tangent of `log(1 + power)`, as a fraction.
    return (y * (rise / (rise + 2))).cast(x.dtype)


@op
def hardsigmoid(g: Graph, x: Tensor, *, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clip_open(x.widened() * slope + offset, 0, 1).cast(x.dtype)


@op
def hardswish(g: Graph, x: Tensor) -> Tensor:
    y = x.widened()
    return (y * clip_open(y + 3, 0, 6) * (1 / 6)).cast(x.dtype)


@op
def celu(g: Graph, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.where(x > 0, x, ((x.widened() / alpha).apply("expm1") * alpha).cast(x.dtype))


@op
def logsigmoid(g: Graph, x: Tensor) -> Tensor:
    return -softplus(g, -x, threshold=math.inf)


@op
def softsign(g: Graph, x: Tensor) -> Tensor:
    return (x.widened() / (1 + abs(x.widened()))).cast(x.dtype)


@op
def tanh_shrink(g: Graph, x: Tensor) -> Tensor:
    return (x.widened() - x.widened().apply("tanh")).cast(x.dtype)


@op
def hardshrink(g: Graph, x: Tensor, *, threshold: float = 0.5) -> Tensor:
    y = g.where(abs(x) <= threshold, 0, x)
    return g.differentiated_as(y, lambda: g.where(abs(x) < threshold, y, x))


@op
def softshrink(g: Graph, x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return g.where(abs(x) <= threshold, 0, x - x.clip(-threshold, threshold))


@op
def thresholded_relu(g: Graph, x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return g.where(x <= threshold, value, x)


@op
def stanh(g: Graph, x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return ((x.widened() * scale_a).apply("tanh") * scale_b).cast(x.dtype)


@op
def maxout(g: Graph, x: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    """The maximum of each `groups` neighbouring channels."""
    axis = x.axis(axis)
    split = [*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :]]
    return extreme(x.reshape(split), "max", axis + 1, "first")
