"""What counted loops and size arithmetic need."""

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .arithmetic import divide
from .registry import op


@op
def item(g: Graph, x: Tensor, number: Tensor) -> Tensor:
    """`x[number]`, for the number of a loop's step. It is clamped to the axis, and not checked."""
    return g.gather(x, [number.broadcast(x.shape[1:]), *range(x.rank - 1)])


@op
def with_item(g: Graph, x: Tensor, number: Tensor, value: Tensor) -> Tensor:
    """`x` with `value` in the place that `item` reads."""
    value = value.conform(x.shape[1:], "every step must give one shape")
    return g.scatter(x, [number, *range(value.rank)], value)


@op
def divide_sizes(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """`divide`. Where both are sizes, the divisor must not be 0, and the quotient is a size too."""
    if x.data is None or y.data is None or x.dtype not in (DType.i32, DType.i64):
        return divide(g, x, y)
    x, y = g.align(x, y)
    if x.data is None or any(n == 0 or dx.bounds(n)[0] < 0 for n in y.dims()):
        return divide(g, x, y)
    quotients = []
    for a, b in zip(x.dims(), y.dims()):
        g.require(b, ">=", 1, "a size must not be divided by 0")
        above, below = (g.env.simplify(dx.maximum(n, 0)) for n in (a, -a))
        quotients.append(above // b - below // b)
    return g.constant(quotients, x.dtype, x.data.shape)
