"""`exp`, and the functions that saturate as it does."""

import math
from fractions import Fraction

from ...dialects.scalar import Opcode, Scalar, apply, select
from ...runtime.dtypes import DType
from .coefficients import LN2_DIGITS
from .floats import FORMATS, at_least, at_most, bits, copysign, fma, parts, polynomial, power_of_two

LN2 = Fraction(LN2_DIGITS)
_LOG2_E = float(1 / LN2)


def _reduce(x: Scalar, offset: int, log2_e: float = _LOG2_E) -> tuple[Scalar, Scalar, Scalar]:
    """`n` and a small `r` with `x = n * ln(2) + r`, and a word that ends in `n + offset`."""
    rounder = FORMATS[x.dtype].rounder + offset
    rounded = fma(x, log2_e, rounder)
    n = rounded - rounder
    high, low = parts(LN2, x.dtype, 2)
    return n, fma(n, -low, fma(n, -high, x)), bits(rounded)


def exp_limit(dtype: DType) -> float:
    """A size at which `exp` is Inf, or so far below the denormals that it is quick to compute."""
    return 1.3 * FORMATS[dtype].bias


def exp_of_sum(x: Scalar, tail: Scalar | None) -> Scalar:
    """`exp(x + tail)`, where `tail` is about the rounding error of `x`."""
    limit = exp_limit(x.dtype)
    _, r, word = _reduce(at_most(limit, at_least(-limit, x)), 2 * FORMATS[x.dtype].bias)
    near_one = polynomial("exp", r if tail is None else r + tail)
    half = word >> 1  # Two factors reach the denormals and Inf, which one exponent cannot.
    return near_one * power_of_two(half, x.dtype) * power_of_two(word - half, x.dtype)


def exp_up_to_one(x: Scalar) -> Scalar:
    """`exp(x)` for `x <= 0`, with 0 in place of the denormals."""
    bias = FORMATS[x.dtype].bias
    _, r, word = _reduce(at_least(-bias * math.log(2), x), bias)
    return polynomial("exp", r) * power_of_two(word, x.dtype)


def exp(x: Scalar, has_scale: bool) -> Scalar:
    if not has_scale or x.dtype is not DType.f32:
        return exp_of_sum(x, None)
    # No upper clamp: with log2(e) a little short, a huge `x` leaves `r`, and so the polynomial,
    # positive. Once `n` is Inf, `r` is NaN, and `vscalefps` defines NaN * 2**Inf as Inf.
    n, r, _ = _reduce(at_least(-exp_limit(x.dtype), x), 0, _LOG2_E * (1 - 2.0**-22))
    return apply(Opcode.SCALE, polynomial("exp", r), n)


def scale(x: Scalar, exponent: Scalar) -> Scalar:
    """`x * 2**floor(exponent)` in f32, as `vscalefps` gives it. It rounds once."""
    wide, limit = DType.f64, 3 * FORMATS[x.dtype].bias
    n = apply(Opcode.FLOOR, at_most(limit, at_least(-limit, exponent))).to(wide)
    word = bits(n + (FORMATS[wide].rounder + FORMATS[wide].bias))
    y = select(n.eq(n), x.to(wide) * power_of_two(word, wide), n).to(x.dtype)
    is_decided = x.ne(x) & abs(exponent).eq(math.inf)
    return select(is_decided, at_least(0, exponent), y)


def expm1(x: Scalar) -> Scalar:
    form = FORMATS[x.dtype]
    clamped = at_most((form.bias + 1.25) * math.log(2), at_least(-form.fraction, x))
    _, r, word = _reduce(clamped, form.bias - 1)
    half = power_of_two(word, x.dtype)  # 2**n itself overflows before the result does.
    small = fma(r * r, polynomial("expm1", r), r)
    return select(abs(x) < 2.0 ** -(form.fraction + 2), x, fma(half, small, half - 0.5) * 2)


def tanh(x: Scalar) -> Scalar:
    """`h / (h + 1)`, where `h = expm1(2 * x) / 2`."""
    form = FORMATS[x.dtype]
    limit = (form.fraction + 5) * math.log(2) / 2
    x = at_most(limit, at_least(-limit, x))
    rounded = fma(x, 2 * _LOG2_E, form.rounder + form.bias)
    r = fma(rounded - (form.rounder + form.bias), -math.log(2) / 2, x)
    scale = power_of_two(bits(rounded), x.dtype)
    h = fma(r * scale, polynomial("tanh", r), -fma(scale, -0.5, 0.5))  # Negated to keep -0.
    return h / (h + 1)


def erf(x: Scalar) -> Scalar:
    if x.dtype is DType.f64:
        tail = apply(Opcode.EXP, polynomial("log_erfc", at_most(6, abs(x)) - 2))
        return select(abs(x) < 1, fma(x, polynomial("erf", x * x), x), copysign(1 - tail, x))
    # The eighth root of erfc is nearly a polynomial: `erf = 1 - (1 - u/8)**8`. Each step squares
    # the bracket without forming it, which keeps small results accurate and none above 1.
    size = at_most(4, abs(x))
    u = fma(size, polynomial("erf", size), size)
    for factor in (-1 / 16, -1 / 8, -1 / 4):
        u = fma(u * factor, u, u)
    return copysign(u, x)
