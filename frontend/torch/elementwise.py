"""Ops that work element by element. PyTorch has already decided the type of each result."""

from typing import Any

import torch

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import DimExpr
from ..builder import Value
from .call import Call, rule
from .tensors import dtype_of

_SAME_NAME = """
abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos
cosh erf erfc erfinv exp expm1 floor fmax fmin hardsigmoid hardswish hypot log log10 log1p log2
maximum minimum mish reciprocal relu rsqrt sigmoid silu sin sinh sqrt tan tanh trunc
"""
_RENAMED = {
    "mul": "multiply", "neg": "negative",
    "bitwise_left_shift": "bitwise_left_shift", "__lshift__": "bitwise_left_shift",
    "bitwise_right_shift": "bitwise_right_shift", "__rshift__": "bitwise_right_shift",
}  # fmt: skip
_TESTS = {
    "eq": "equal", "ne": "not_equal", "lt": "less_than", "le": "less_equal", "gt": "greater_than",
    "ge": "greater_equal",
    **{name: name for name in ("isnan", "isinf")},
    **{f"logical_{name}": f"logical_{name}" for name in ("not", "and", "or", "xor")},
}  # fmt: skip


def _promoted(c: Call, *xs: Any) -> list[Value]:
    """Beside f16 and bf16 tensors, a scalar keeps the precision of f32."""
    if all(isinstance(x, Value) and x.rank for x in xs):
        return list(map(c.tensor, xs))
    return [c.wide(c.tensor(x) if isinstance(x, Value) and x.rank else x) for x in xs]


def _function(name: str, kind: str) -> None:
    rule(name)(lambda c, *xs: c.op(kind, *_promoted(c, *xs)))


def _test(name: str, kind: str) -> None:
    @rule(name)
    def translate(c: Call, *xs: Any) -> Value:
        dtype = dtype_of(torch.result_type(c.traced(0), c.traced(len(xs) - 1)))
        return c.op(kind, *(c.tensor(x, dtype) for x in xs))


for _name, _kind in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items():
    _function(_name, _kind)
for _name, _kind in _TESTS.items():
    _test(_name, _kind)


def times(c: Call, x: Value, factor: Any) -> Value:
    return x if factor == 1 else c.apply("multiply", c.wide(x), factor)


def _sum(name: str, kind: str) -> None:
    def translate(c: Call, x: Any, y: Any, alpha: Any) -> Value:
        x, y = _promoted(c, x, y)
        return c.op(kind, x, y) if alpha == 1 else c.op(kind, c.wide(x), times(c, y, alpha))

    rule(f"{name}.Tensor", f"{name}.Scalar")(translate)


_sum("add", "add")
_sum("sub", "subtract")


def _divided(c: Call, kind: str, x: Any, y: Any) -> Value:
    """An integer must not be divided by zero, unless there is nothing to divide."""
    x, y = _promoted(c, x, y)
    quotient = c.op(kind, x, y)
    if not c.dtype.is_float:
        is_empty = c.apply("equal", c.op("numel", quotient), 0)
        c.check(c.op("logical_or", c.apply("not_equal", y, 0), is_empty), "ZeroDivisionError")
    return quotient


def _division(kind: str) -> None:
    rule(kind)(lambda c, x, y: _divided(c, kind, x, y))


for _kind in ("floor_divide", "fmod", "remainder"):
    _division(_kind)


@rule("div", "true_divide")
def div(c: Call, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    quotient = _divided(c, "floor_divide" if rounding_mode == "floor" else "divide", x, y)
    return c.op("trunc", quotient) if rounding_mode == "trunc" else quotient


@rule("pow")
def pow_(c: Call, x: Any, y: Any) -> Value:
    if isinstance(y, Value | DimExpr):
        return c.op("elementwise_pow", *_promoted(c, x, y))
    return c.op("pow", c.tensor(x), y=y)


@rule("xlogy")
def xlogy(c: Call, x: Any, y: Any) -> Value:
    return c.op("xlogy", *_promoted(c, x, y))


@rule("exp2")
def exp2(c: Call, x: Value) -> Value:
    return pow_(c, 2, x)


@rule("round")
def round_(c: Call, x: Value, decimals: int = 0) -> Value:
    return c.op("round", x, decimals=decimals)


@rule("sign")
def sign(c: Call, x: Value) -> Value:
    """The sign of NaN is 0."""
    if c.dtype is DType.bool:
        return x
    above, below = (c.tensor(c.apply(kind, x, 0)) for kind in ("greater_than", "less_than"))
    return c.op("subtract", above, below)


@rule("signbit")
def signbit(c: Call, x: Value) -> Value:
    if (dtype := DType.of(x.dtype)).is_float:
        x = c.op("view_dtype", x, dtype=DType[f"i{dtype.bits}"])
    return c.apply("less_than", x, 0)


@rule("copysign")
def copysign(c: Call, x: Value, y: Any) -> Value:
    size = c.op("abs", c.tensor(x))
    return c.op("where", signbit(c, c.tensor(y)), c.op("negative", size), size)


@rule("clamp", "clamp_min")
def clamp(c: Call, x: Value, low: Any, high: Any = None) -> Value:
    """`clip` takes a bound of one element as a scalar, whatever its rank."""
    x = c.reshape(c.tensor(x), [*[1] * (c.result.ndim - x.rank), *x.shape])
    return c.op("clip", x, *(None if y is None else c.tensor(y) for y in (low, high)))


@rule("clamp_max")
def clamp_max(c: Call, x: Value, high: Any) -> Value:
    return clamp(c, x, None, high)


@rule("hardtanh")
def hardtanh(c: Call, x: Value, low: Any, high: Any) -> Value:
    if c.dtype.is_float and all(isinstance(y, int | float) for y in (low, high)):
        return c.op("hardtanh", x, t_min=low, t_max=high)
    return clamp(c, x, low, high)


@rule("where.self")
def where(c: Call, condition: Value, x: Any, y: Any) -> Value:
    return c.op("where", c.tensor(condition, DType.bool), c.tensor(x), c.tensor(y))


@rule("masked_fill")
def masked_fill(c: Call, x: Value, mask: Value, value: Any) -> Value:
    return where(c, mask, value, x)


@rule("gelu")
def gelu(c: Call, x: Value, approximate: str) -> Value:
    return c.op("gelu", x, approximate=approximate == "tanh")


@rule("leaky_relu")
def leaky_relu(c: Call, x: Value, slope: Any) -> Value:
    """At 0, the gradient is that of `prelu`."""
    return c.op("prelu", c.wide(x), c.wide(slope))


@rule("elu")
def elu(c: Call, x: Value, alpha: Any, scale: Any, input_scale: Any) -> Value:
    if input_scale == 1:
        return times(c, c.op("elu", x, alpha=c.fixed(alpha)), scale)
    below = times(c, c.op("expm1", times(c, x, input_scale)), alpha)
    return times(c, c.op("where", c.apply("greater_than", x, 0), c.wide(x), below), scale)


@rule("softplus")
def softplus(c: Call, x: Value, beta: Any, threshold: Any) -> Value:
    return c.op("softplus", x, beta=c.fixed(beta), threshold=c.fixed(threshold))


@rule("alias", "clone", "detach", "lift_fresh_copy", "_to_copy", "prims::convert_element_type")
def same(c: Call, x: Any, *target: Any) -> Value:
    return c.tensor(x)
