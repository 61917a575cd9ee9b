"""Less common elementwise functions, and comparisons within a tolerance."""

import math

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from .. import cinn
from ..cinn.derivatives import chain
from ..graph import Graph, Tensor
from .arithmetic import floating
from .registry import op


@op
def rint(g: Graph, x: Tensor) -> Tensor:
    return floating(x).apply("round")


@op
def trunc_divide(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    return (x / y).apply("trunc") if x.dtype.is_float else x.apply("trunc_divide", y)


@op
def fmax(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """A NaN loses, and of equal values the second."""
    return g.where((x >= y) | y.ne(y), x, y)


@op
def fmin(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """A NaN loses, and of equal values the second."""
    return g.where((x <= y) | y.ne(y), x, y)


@op
def copysign(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    is_negative = y < 0
    if y.dtype.is_float:
        is_negative = g.emit(cinn.Bitcast, y, dtype=DType[f"i{y.dtype.bits}"]) < 0
    return g.where(is_negative, -abs(x), abs(x))


@op
def heaviside(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """`y` where `x` is 0."""
    return g.where(x.eq(0), y, (x > 0).cast(x.dtype))


@op
def logit(g: Graph, x: Tensor, *, eps: float = 1e-6) -> Tensor:
    """`x` is first kept `eps` away from 0 and 1."""
    p = x.widened().clip(eps, 1 - eps) if eps else x.widened()
    return (p / (1 - p)).apply("log").cast(x.dtype)


@op
def erfc(g: Graph, x: Tensor) -> Tensor:
    """`1 - erf(x)` in f64, and Laplace's continued fraction where that would cancel."""
    wide, dtype = x.cast(DType.f64), floating(x).dtype
    seam, terms = (2.0, 64) if dtype is DType.f64 else (4.0, 8)
    fraction = far = wide.maximum(seam)
    for n in range(terms, 0, -1):
        fraction = far + (n / 2) / fraction
    tail = (-(far * far)).apply("exp") / (fraction * math.sqrt(math.pi))
    return g.where(wide > seam, tail, 1 - wide.apply("erf")).cast(dtype)


@op
def hypot(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """`sqrt(x*x + y*y)`, without overflow."""
    a, b = g.align(abs(x.widened()), abs(y.widened()))
    large, small = g.where(a < b, b, a), g.where(a < b, a, b)
    ratio = small / g.where(large.eq(0), 1, large)
    length = g.where(
        large.eq(math.inf) | small.eq(math.inf), math.inf, large * (1 + ratio * ratio).apply("sqrt")
    )
    return length.cast(x.dtype)


@op
def erfinv(g: Graph, x: Tensor) -> Tensor:
    """Winitzki's approximation, refined by Newton's method in f64."""
    wide, shape = abs(x.cast(DType.f64)), 0.147
    logarithm = ((1 - wide) * (1 + wide)).apply("log")
    middle = logarithm * 0.5 + 2 / (math.pi * shape)
    y = ((middle * middle - logarithm / shape).apply("sqrt") - middle).maximum(0).apply("sqrt")
    for _ in range(4):
        y = y - (y.apply("erf") - wide) * (y * y).apply("exp") * (math.sqrt(math.pi) / 2)
    y = g.where(wide.eq(1), math.inf, y)
    y = g.where(x < 0, -y, y).cast(floating(x).dtype)

    def gradient(grad: Tensor, y: Tensor, _: Tensor) -> list[Tensor]:
        return [chain(grad, (y * y).apply("exp") * (math.sqrt(math.pi) / 2))]

    return g.with_gradient(y, [x], gradient)


@op
def isclose(
    g: Graph, x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool = False
) -> Tensor:
    x, y, rtol, atol = (z.cast(DType.f64) for z in (x, y, rtol.reshape([]), atol.reshape([])))
    is_close = x.eq(y) | ((abs(x - y) <= atol + rtol * abs(y)) & (abs(x - y) < math.inf))
    return is_close | (x.ne(x) & y.ne(y)) if equal_nan else is_close


@op
def allclose(
    g: Graph, x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool = False
) -> Tensor:
    return isclose(g, x, y, rtol, atol, equal_nan=equal_nan).reduce("min")


@op
def equal_all(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """Whether the shapes and all elements are equal."""
    if x.rank != y.rank:
        return g.fill([], False, DType.bool)
    same_shape = g.constant(x.shape, DType.i64).eq(g.constant(y.shape, DType.i64)).reduce("min")
    for axis, sizes in enumerate(zip(x.shape, y.shape)):
        x, y = (z.narrow(axis, 0, dx.minimum(*sizes), proved=True) for z in (x, y))
    return same_shape & x.eq(y).reduce("min")


@op
def xlogy(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, but 0 where `x` is, unless `y` is NaN."""
    left, right = x.widened(), y.widened()
    product = g.where(left.eq(0) & right.eq(right), 0, left * right.apply("log"))
    is_limit = left.eq(0) & (right <= 0)
    return g.differentiated_as(
        product, lambda: left * g.where(is_limit, 1, right).apply("log")
    ).cast(x.dtype)
