"""Functions with kinks, where the frameworks differentiate one side and our primitives both."""

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ..graph.tensor import AxisList, Like, Tensor


def clip_open(x: Tensor, low: Like, high: Like) -> Tensor:
    """At a bound, the gradient is 0."""
    g, y = x.graph, x.clip(low, high)
    return g.differentiated_as(y, lambda: g.where((x > low) & (x < high), x, g.stop_gradient(y)))


def bounded(x: Tensor, kind: str, bound: Like) -> Tensor:
    """The `maximum` or `minimum`. At the bound, `x` gets the whole gradient."""
    g, y = x.graph, x.apply(kind, bound)
    return g.differentiated_as(y, lambda: g.where(y.eq(x), x, bound))


def extreme(x: Tensor, kind: str, axes: AxisList, ties: str, keepdim: bool = False) -> Tensor:
    """The `max` or `min`. Equal ones `share` its gradient, or the `first` or `each` gets it."""
    if ties not in ("share", "first", "each"):
        raise UnsupportedError(f"the rule {ties!r} for ties is not supported")
    g, y, reduced = x.graph, x.reduce(kind, axes, keepdim), sorted(x.axes(axes))

    def gradient(grad: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        grad, y = (grad, y) if keepdim else (grad.unsqueeze(reduced), y.unsqueeze(reduced))
        wins = x.eq(y) | x.ne(x)
        if ties == "first":
            place = g.fill([], 0, DType.i64)
            for axis in reduced:
                place = place * x.shape[axis] + g.iota(x.shape, axis)
            wins = place.eq(g.where(wins, place, DType.i64.highest).reduce("min", reduced, True))
        return [g.where(wins, grad, 0)]

    return y if ties == "share" or not reduced else g.with_gradient(y, [x], gradient)
