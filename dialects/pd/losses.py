"""Paddle's losses, which exports hold when they score what they predict."""

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ..graph import Graph, Tensor
from .normalization import log_softmax
from .registry import op


def _reduced(x: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "sum", "mean", "batchmean"):
        raise UnsupportedError(f"the reduction {reduction!r} is not supported")
    if reduction == "none":
        return x
    total = x.reduce("sum")
    return (
        total
        if reduction == "sum"
        else total / (x.size if reduction == "mean" or not x.rank else x.shape[0])
    )


def _at_labels(g: Graph, x: Tensor, labels: Tensor, axis: int, ignored: int) -> Tensor:
    """The element of `x` that each label names along `axis`, or 0 for one that is ignored."""
    labels = labels.cast(DType.i64)
    places = g.position(g.where(labels.eq(ignored), 0, labels), x.shape[axis], wrap=False)
    picked = g.gather(x, [places if n == axis else n for n in range(x.rank)])
    return g.where(labels.eq(ignored), 0, picked)


@op
def cross_entropy_with_softmax(
    g: Graph, x: Tensor, label: Tensor, *, soft_label: bool = False, use_softmax: bool = True,
    numeric_stable_mode: bool = True, ignore_index: int = -100, axis: int = -1,
) -> list[Tensor]:  # fmt: skip
    """The probabilities, and the loss, which keeps `axis`."""
    axis, wide = x.axis(axis), x.widened()
    logs = log_softmax(g, wide, axis=axis) if use_softmax else wide.apply("log")
    if soft_label:
        loss = -(label.cast(wide.dtype) * logs).reduce("sum", axis, keepdim=True)
    else:
        label = label.reshape([1 if n == axis else dim for n, dim in enumerate(x.shape)])
        loss = -_at_labels(g, logs, label, axis, ignore_index)
    return [logs.apply("exp").cast(x.dtype) if use_softmax else x, loss.cast(x.dtype)]


@op
def nll_loss(
    g: Graph, x: Tensor, label: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """For logarithms with their classes on axis 1. A mean is over the weights."""
    each = g.fill([], 1, x.dtype) if weight is None else weight.unsqueeze(range(1, x.rank - 1))
    picked, weights = (
        _at_labels(g, y.widened(), label.unsqueeze(1), 1, ignore_index).squeeze(1)
        for y in (x, each.broadcast(x.shape))
    )
    if reduction == "mean":
        return (-(picked * weights).reduce("sum") / weights.reduce("sum")).cast(x.dtype)
    return _reduced(-picked * weights, reduction).cast(x.dtype)


@op
def bce_loss(g: Graph, x: Tensor, label: Tensor) -> Tensor:
    """Each logarithm is at least -100."""
    g.check((x >= 0) & (x <= 1), "a probability must be from 0 to 1")
    y = (label - 1) * (-x).apply("log1p").maximum(-100) - label * x.apply("log").maximum(-100)

    def gradient(grad: Tensor, y: Tensor, x: Tensor, label: Tensor) -> list[Tensor]:
        """As in Paddle and PyTorch, it stays steep where the logarithm is cut off."""
        slope = (x - label).widened() / (x * (1 - x)).widened().maximum(1e-12)
        return [grad * slope.cast(x.dtype), grad * ((-x).apply("log1p") - x.apply("log"))]

    return g.with_gradient(y, [z.broadcast(y.shape) for z in (x, label)], gradient)


@op
def log_loss(g: Graph, x: Tensor, label: Tensor, *, epsilon: float) -> Tensor:
    return -label * (x + epsilon).apply("log") - (1 - label) * (1 - x + epsilon).apply("log")


@op
def huber_loss(g: Graph, x: Tensor, label: Tensor, *, delta: float) -> Tensor:
    gap = abs(label - x)
    return g.where(gap <= delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))


@op
def kldiv_loss(
    g: Graph, x: Tensor, label: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    if log_target:
        return _reduced(label.apply("exp") * (label - x), reduction)
    return _reduced(g.where(label <= 0, 0, label * (label.apply("log") - x)), reduction)


@op
def label_smooth(
    g: Graph, label: Tensor, prior_dist: Tensor | None = None, *, epsilon: float = 0.0
) -> Tensor:
    prior = (
        1 / g.fill([], label.shape[-1], label.dtype)
        if prior_dist is None
        else prior_dist.reshape(label.shape[-1:])
    )
    return (1 - epsilon) * label + epsilon * prior
