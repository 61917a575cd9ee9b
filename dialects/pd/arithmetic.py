"""Elementwise arithmetic, with NumPy's broadcasting."""

import functools
import math
import operator

from ...runtime.dtypes import DType
from ..graph import Graph, Tensor
from .kinks import bounded
from .operands import number_in
from .registry import op, register

_LARGEST_UNROLLED_POWER = 4


def floating(x: Tensor) -> Tensor:
    """Integers as f32, as functions of real numbers take them."""
    return x if x.dtype.is_float else x.cast(DType.f32)


def _function(name: str) -> None:
    def rule(g: Graph, x: Tensor) -> Tensor:
        return floating(x).apply(name)

    register(name, rule)


def _rounding(name: str) -> None:
    def rule(g: Graph, x: Tensor) -> Tensor:
        return x.apply(name) if x.dtype.is_float else x

    register(name, rule)


def _binary(name: str, on_bool: str | None = None) -> None:
    def rule(g: Graph, x: Tensor, y: Tensor) -> Tensor:
        return x.apply(on_bool if on_bool and x.dtype is DType.bool else name, y)

    register(name, rule)


for _name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "atan", "tanh", "erf"):
    _function(_name)
for _name in ("floor", "ceil", "trunc"):
    _rounding(_name)
for _name in ("subtract", "floor_divide", "remainder", "maximum", "minimum"):
    _binary(_name)
_binary("add", "or")
_binary("multiply", "and")


@op
def divide(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """Integers are rounded towards zero."""
    return x.apply("divide" if x.dtype.is_float else "trunc_divide", y)


@op
def negative(g: Graph, x: Tensor) -> Tensor:
    return -x


@op
def abs_(g: Graph, x: Tensor) -> Tensor:
    return abs(x)


@op
def add_n(g: Graph, inputs: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, (x.widened() for x in inputs)).cast(inputs[0].dtype)


@op
def scale(
    g: Graph, x: Tensor, factor: Tensor, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    """`x*factor + bias`, or `(x + bias)*factor`. Both are converted to the type of `x` first."""
    y = x.cast(DType.i64) if x.dtype is DType.bool else x.widened()
    factor = factor.reshape([]).cast(y.dtype)
    y = y + bias if bias and not bias_after_scale else y
    y = y if number_in(factor) == 1 else y * factor
    return (y + bias if bias and bias_after_scale else y).cast(x.dtype)


@op
def increment(g: Graph, x: Tensor, *, value: float = 1.0) -> Tensor:
    return x + value


def _repeated(x: Tensor, count: int) -> Tensor:
    if count == 1:
        return x
    half = _repeated(x, count // 2)
    return half * half * x if count % 2 else half * half


def _integer_power(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """By squaring. From 64 on, only an exponent's parity matters to a result that fits."""
    odd = y & 1
    bits = g.where(y < 0, odd, g.where(y >= 64, odd | 64, y))
    result, square = g.where(odd.ne(0), x, 1), x
    for bit in range(1, 7):
        square = square * square
        result = g.where((bits & (1 << bit)).ne(0), result * square, result)
    return g.where((y < 0) & abs(x).ne(1), 0, result)


@op
def pow_(g: Graph, x: Tensor, *, y: float = 1.0) -> Tensor:
    """`x` to a constant power."""
    wide, size = x.widened(), abs(y)
    if y == 0:
        return g.fill(x.shape, 1, x.dtype)
    if not x.dtype.is_float:
        if y > 0 and y == int(y):
            return _repeated(x, int(y))
        if y == int(y):
            return _integer_power(g, x, g.fill([], y, x.dtype))
        return x.cast(DType.f64).apply("pow", y).cast(x.dtype)
    if size == 0.5 or size in range(1, _LARGEST_UNROLLED_POWER + 1):
        power = wide.apply("sqrt") if size == 0.5 else _repeated(wide, int(size))
        return (power if y > 0 else 1 / power).cast(x.dtype)
    return wide.apply("pow", y).cast(x.dtype)


@op
def elementwise_pow(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    if (power := number_in(y)) is not None:
        return pow_(g, x, y=power).broadcast(g.broadcast_shape(x.shape, y.shape))
    return x.apply("pow", y) if x.dtype.is_float else _integer_power(g, x, y)


@op
def clip(g: Graph, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    for kind, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = bounded(x, kind, (bound.reshape([]) if bound.size == 1 else bound).cast(x.dtype))
    return x


@op
def sign(g: Graph, x: Tensor) -> Tensor:
    """NaN stays NaN."""
    y = g.where(x > 0, 1, g.where(x < 0, -1, x))
    return g.with_gradient(y, [x], lambda grad, y, x: [None])


@op
def square(g: Graph, x: Tensor) -> Tensor:
    return x * x


@op
def rsqrt(g: Graph, x: Tensor) -> Tensor:
    x = floating(x)
    return (1 / x.widened().apply("sqrt")).cast(x.dtype)


@op
def reciprocal(g: Graph, x: Tensor) -> Tensor:
    return 1 / floating(x)


def _logarithm(name: str, base: int) -> None:
    def rule(g: Graph, x: Tensor) -> Tensor:
        # In f64, so that a power of the base gives a whole number.
        return (x.cast(DType.f64).apply("log") / math.log(base)).cast(floating(x).dtype)

    register(name, rule)


_logarithm("log2", 2)
_logarithm("log10", 10)


@op
def round_(g: Graph, x: Tensor, *, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if decimals == 0 or not x.dtype.is_float:
        return x.apply("round") if x.dtype.is_float else x
    wide, unit = x.widened(), 10.0 ** abs(decimals)
    if decimals > 0:
        return ((wide * unit).apply("round") / unit).cast(x.dtype)
    return ((wide / unit).apply("round") * unit).cast(x.dtype)


@op
def lerp(g: Graph, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return (x.widened() + weight.widened() * (y.widened() - x.widened())).cast(x.dtype)
