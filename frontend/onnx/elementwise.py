"""Ops that work element by element."""

import functools
from typing import Any

import numpy as np

from ...runtime.dtypes import DType
from ..builder import Value
from .call import Call, choice, known, rule, type_of
from .files import NIBBLES, dtype_of
from .nibbles import Nibbles, unwrapped

_SAME_NAME = """
Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor HardSwish IsNaN
Log1p Mish Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh Where
"""
_RENAMED = {
    "Sub": "subtract", "Mul": "multiply", "Neg": "negative",
    "Less": "less_than", "LessOrEqual": "less_equal", "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal", "PRelu": "prelu",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
}  # fmt: skip
_LARGEST_F32 = float(np.finfo(np.float32).max)


def _function(name: str, kind: str) -> None:
    rule(name)(lambda c, *xs: c.op(kind, *xs))


def _variadic(name: str, kind: str) -> None:
    rule(name)(lambda c, *xs: functools.reduce(functools.partial(c.op, kind), xs))


for _name, _kind in ({name: name.lower() for name in _SAME_NAME.split()} | _RENAMED).items():
    _function(_name, _kind)
_variadic("Max", "maximum")
_variadic("Min", "minimum")


@rule("Identity", "OptionalGetElement")
def identity(c: Call, x: Any) -> Any:
    return x


@rule("Sum")
def sum_(c: Call, *xs: Value) -> Value:
    return c.op("add_n", list(xs))


@rule("Mean")
def mean(c: Call, *xs: Value) -> Value:
    return c.cast(c.apply("divide", sum_(c, *map(c.wide, xs)), len(xs)), type_of(xs[0]))


@rule("Log")
def log(c: Call, x: Value) -> Value:
    """A log-softmax in pieces is as exact as one op: small terms are not lost beside the 1."""
    shifted = c.source(x, "sum", "exp")
    if shifted and (kept := c.source(shifted, "subtract")):
        top, axes = c.importer.makers[shifted][1][1], c.importer.makers[x][1][1]
        if c.importer.makers.get(top) == ("max", (kept, axes)) and x.rank == top.rank == kept.rank:
            return c.op("log_sum_of_shifted", shifted, axes)
    return c.op("log", x)


@rule("Erf")
def erf(c: Call, x: Value) -> Value:
    return c.cast(c.op("erf", x), type_of(x))


@rule("Pow")
def pow_(c: Call, x: Value, y: Value) -> Value:
    """The exponent may have any type."""
    dtype = type_of(x)
    if len(known(y) or ()) == 1:
        return c.op("elementwise_pow", x, y)
    common = dtype.working if dtype.is_float else DType.f64 if type_of(y).is_float else DType.i64
    return c.cast(c.apply("elementwise_pow", c.cast(x, common), y), dtype)


def _divided(c: Call, kind: str, x: Value, y: Value) -> Value:
    result = c.op(kind, x, y)
    if type_of(y).is_integer and 0 in (known(y) or [0]):
        c.op("check_divisor", y)
    return result


@rule("Div")
def div(c: Call, x: Value, y: Value) -> Value:
    return _divided(c, "divide_sizes", x, y)


@rule("Mod")
def mod(c: Call, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return _divided(c, "fmod" if fmod else "remainder", x, y)


@rule("BitShift")
def bit_shift(c: Call, x: Value, y: Value, *, direction: str) -> Value:
    side = choice("direction", direction, {"LEFT": "left", "RIGHT": "right"})
    return c.op(f"bitwise_{side}_shift", x, y)


@rule("Cast")
def cast(
    c: Call, x: Value | Nibbles, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value | Nibbles:
    """`saturate` and `round_mode` concern 8-bit floats alone."""
    if to not in NIBBLES:
        return c.cast(unwrapped(x), dtype_of(to))
    half = 8 if NIBBLES[to].is_signed else 0
    x = c.cast(c.cast(unwrapped(x), DType.i64), NIBBLES[to])
    return Nibbles(c.apply("subtract", c.apply("bitwise_and", c.apply("add", x, half), 15), half))


@rule("CastLike")
def cast_like(c: Call, x: Value, y: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return c.cast(x, type_of(y))


@rule("BitCast")
def bit_cast(c: Call, x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    x = c.cast(x, DType.u8) if type_of(x) is DType.bool else x
    return c.cast(c.op("view_dtype", x, dtype=DType.u8 if dtype is DType.bool else dtype), dtype)


@rule("Clip")
def clip(
    c: Call, x: Value, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    """Before opset 11, the bounds are attributes, by default the extremes of f32."""
    if c.opset < 11:
        min, max = -_LARGEST_F32 if min is None else min, _LARGEST_F32 if max is None else max
    bounds = (min if low is None else low), (max if high is None else high)
    return c.op("clip", x, *(n if n is None else c.cast(n, type_of(x)) for n in bounds))


@rule("IsInf")
def is_inf(c: Call, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    x = x if detect_negative else c.apply("maximum", x, 0)
    return c.op("isinf", x if detect_positive else c.apply("minimum", x, 0))


@rule("LeakyRelu")
def leaky_relu(c: Call, x: Value, *, alpha: float = 0.01) -> Value:
    return c.op("leaky_relu", x, negative_slope=alpha)


@rule("Elu")
def elu(c: Call, x: Value, *, alpha: float = 1.0) -> Value:
    return c.op("elu", x, alpha=alpha)


@rule("Selu")
def selu(c: Call, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return c.op("selu", x, alpha=alpha, scale=gamma)


@rule("HardSigmoid")
def hard_sigmoid(c: Call, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return c.op("hardsigmoid", x, slope=alpha, offset=beta)


@rule("Gelu")
def gelu(c: Call, x: Value, *, approximate: str = "none") -> Value:
    tanh = choice("approximation", approximate, {"none": False, "tanh": True})
    return c.op("gelu", x, approximate=tanh)


rule("Mish")(lambda c, x: c.op("mish", x))
