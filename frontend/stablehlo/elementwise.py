"""Elementwise ops, and the integer divisions that JAX spells with several of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from xdsl.ir import Operation

from ...dialects import cinn
from ...dialects.graph import Tensor
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..mlir.arithmetic import OPERATIONS, bit_count, leading_zeros, unsigned
from ..mlir.reader import attribute, composite, option, result_dtype
from .reader import StableHloReader, reads, short_name, text_of

_MANTISSA_BITS = {DType.bf16: 7, DType.f16: 10, DType.f32: 23, DType.f64: 52}


def _is_positive(x: Tensor) -> bool:
    at_least = x.graph.env.prover.at_least
    return x.data is not None and all(at_least(n, 1) for n in x.data.flat)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """As in XLA, an integer divided by 0 has all bits set."""
    if a.dtype.is_float:
        return a / b
    quotient = a.apply("trunc_divide", b)
    return quotient if _is_positive(b) else a.graph.where(b.eq(0), -1, quotient)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = a.apply("fmod", b)
    return rest if a.dtype.is_float or _is_positive(b) else a.graph.where(b.eq(0), a, rest)


def _shift_right(a: Tensor, b: Tensor, kind: str) -> Tensor:
    dtype = DType[f"{kind}{a.dtype.bits}"]
    return a.cast(dtype).apply("shift_right", b.cast(dtype)).cast(a.dtype)


def _sign(x: Tensor) -> Tensor:
    if x.dtype.is_float:
        return x.graph.where(abs(x) > 0, composite("sign", x), x)
    return x.clip(-1, 1) if x.dtype.is_signed else x.minimum(1)


_RENAMED = {
    "sine": "sin", "cosine": "cos", "exponential": "exp", "exponential_minus_one": "expm1",
    "log_plus_one": "log1p", "round_nearest_even": "roundeven", "round_nearest_afz": "round",
    "is_finite": "isfinite", "and": "andi", "or": "ori", "xor": "xori",
}  # fmt: skip
_SHARED = ("log", "tan", "tanh", "sqrt", "rsqrt", "cbrt", "floor", "ceil", "atan2")
_RULES: dict[str, Any] = {
    **{name: OPERATIONS[_RENAMED.get(name, name)] for name in (*_SHARED, *_RENAMED)},
    "add": lambda a, b: a | b if a.dtype is DType.bool else a + b,
    "multiply": lambda a, b: a & b if a.dtype is DType.bool else a * b,
    "subtract": operator.sub,
    "negate": operator.neg,
    "not": operator.invert,
    "abs": abs,
    "divide": _divide,
    "remainder": _remainder,
    "maximum": OPERATIONS["maximumf"],
    "minimum": OPERATIONS["minimumf"],
    "clamp": lambda low, x, high: x.clip(low, high),
    "power": partial(composite, "elementwise_pow"),
    "logistic": partial(composite, "sigmoid"),
    "sign": _sign,
    "shift_left": lambda a, b: unsigned(a).apply("shift_left", unsigned(b)).cast(a.dtype),
    "shift_right_logical": partial(_shift_right, kind="u"),
    "shift_right_arithmetic": partial(_shift_right, kind="i"),
    "popcnt": bit_count,
    "count_leading_zeros": leading_zeros,
}
CHLO: dict[str, Callable[..., Tensor]] = {
    **{x: OPERATIONS[x] for x in ("erf", "asin", "acos", "atan", "sinh", "cosh", "tan")},
    **{x: OPERATIONS[x] for x in ("asinh", "acosh", "atanh", "erfc")},
    "erf_inv": partial(composite, "erfinv"),
    "square": lambda x: x * x,
}
"""They come as ops of `chlo`, as composites, or as custom calls."""


def _alike(xs: tuple[Tensor, ...]) -> list[Tensor]:
    """Nothing broadcasts but a scalar."""
    shape = max((x.shape for x in xs), key=len)
    return [x.conform(shape, "the operands must have one shape") if x.rank else x for x in xs]


@reads(*_RULES, *(f"chlo.{x}" for x in CHLO))
def elementwise(r: StableHloReader, op: Operation, *xs: Tensor) -> Tensor:
    return (_RULES | CHLO)[short_name(op)](*_alike(xs))


def total_order(x: Tensor) -> Tensor:
    """Integers in the order of floats, from -NaN through -0 and 0 to NaN."""
    bits = x.graph.emit(cinn.Bitcast, x, dtype=DType[f"i{x.dtype.bits}"])
    return x.graph.where(bits < 0, bits ^ bits.dtype.highest, bits)


def is_total(op: Operation) -> bool:
    return "TOTALORDER" in text_of(op, "compare_type")


@reads("compare")
def compare(r: StableHloReader, op: Operation, *xs: Tensor) -> Tensor:
    a, b = (total_order(x) if is_total(op) else x for x in _alike(xs))
    return getattr(operator, short_name(op).lower())(a, b)


_QUOTIENT, _REST = ("divide", "a", "b"), ("remainder", "a", "b")
_FLOOR_DIVIDE = (
    ("and", ("NE", ("sign", "a"), ("sign", "b")), ("NE", _REST, 0)),
    ("subtract", _QUOTIENT, 1),
    _QUOTIENT,
)
_MODULO = (
    ("and", ("NE", ("LT", _REST, 0), ("LT", "b", 0)), ("NE", _REST, 0)),
    ("add", _REST, "b"),
    _REST,
)
_ON_SIZES: list[tuple[Any, Any]] = [(_FLOOR_DIVIDE, operator.floordiv), (_MODULO, operator.mod)]


@reads("select")
def select(r: StableHloReader, op: Operation, *xs: Tensor) -> Tensor:
    """Sizes stay symbolic through the selects that end JAX's floor division and its modulo."""
    for patterns, rule in _ON_SIZES:
        found: dict[str, Tensor] = {}
        if xs[1].dtype.is_integer and all(map(r.match, xs, patterns, [found] * 3)):
            a, b = found["a"], found["b"]
            if a.data is not None and _is_positive(b):
                sizes = [rule(*pair) for pair in zip(a.dims(), b.dims(), strict=True)]
                return r.graph.constant(sizes, a.dtype, list(map(dx.fixed, a.shape)))
    condition, a, b = _alike(xs)
    return r.graph.where(condition, a, b)


@reads("convert")
def convert(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    return x.cast(result_dtype(op))


@reads("bitcast_convert")
def bitcast(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    if (to := result_dtype(op)).size != x.dtype.size:
        raise UnsupportedError("a bitcast must keep the width of the elements")
    return x if to is x.dtype else r.graph.emit(cinn.Bitcast, x, dtype=to)


@reads("reduce_precision")
def reduce_precision(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    """Rounds to a float of fewer bits, halves to even. What would be denormal there is 0."""
    graph, own = r.graph, _MANTISSA_BITS[x.dtype]
    exponent, mantissa, y = option(op, "exponent_bits"), option(op, "mantissa_bits"), x
    if (dropped := own - mantissa) > 0:
        bits = graph.emit(cinn.Bitcast, x, dtype=DType[f"i{x.dtype.bits}"])
        bits = bits + ((1 << dropped - 1) - 1) + (bits.apply("shift_right", dropped) & 1)
        y = graph.emit(cinn.Bitcast, bits & -(1 << dropped), dtype=x.dtype)
    if exponent < x.dtype.bits - 1 - own:
        bias = (1 << exponent - 1) - 1
        y = graph.where(abs(y) >= 2.0 ** (bias + 1), y * math.inf, y)
        y = graph.where(abs(y) < 2.0 ** (1 - bias), y * 0, y)
    return x if y is x else graph.where(x.ne(x), x, y)


@reads("constant")
def constant(r: StableHloReader, op: Operation) -> Tensor:
    return r.constant(attribute(op, "value"))
