"""`sin`, `cos`, `tan` and `atan`."""

import math
from collections.abc import Callable
from fractions import Fraction

from ...dialects.scalar import Opcode, Scalar, apply, const, lazy_select, select
from ...runtime.dtypes import DType
from .coefficients import INVERSE_PI_DIGITS
from .floats import (
    FORMATS,
    at_least,
    at_most,
    bits,
    copysign,
    fma,
    parts,
    polynomial,
    power_of_two,
)

_DIGIT = 24
"""The bits in a digit of 1/pi: few enough that a product with half of an f64 is exact."""
_WINDOW = 8
"""The digits that matter to one argument. Earlier ones give whole turns; later ones, too little."""
_PI = Fraction(1) / sum(
    Fraction(d, 2 ** (_DIGIT * n)) for n, d in enumerate(INVERSE_PI_DIGITS[:10], 1)
)
_HUGE = {DType.f32: 2.0**16, DType.f64: 2.0**40}


def _reduce(x: Scalar, per_pi: int, phase: float) -> tuple[Scalar, Scalar]:
    """The small `r` with `x = (n - phase) * pi / per_pi + r`, and a word that ends in `n`."""
    rounder, step = FORMATS[x.dtype].rounder, _PI / per_pi
    if phase:
        rounded = fma(x, float(1 / step), phase) + rounder
        n = (rounded - rounder) - phase
    else:
        rounded = fma(x, float(1 / step), rounder)
        n = rounded - rounder
    for part in parts(step, x.dtype, 3):
        x = fma(n, -part, x)
    return x, bits(rounded)


def _window(x: Scalar) -> tuple[list[Scalar], list[Scalar]]:
    """Short f64 pieces of `x`, and digits of 1/pi, whose products sum to `x / pi` modulo 2."""
    digits: list[Scalar] = [const(digit, DType.f64) for digit in INVERSE_PI_DIGITS]
    if x.dtype is DType.f32:
        return [x.to(DType.f64)], digits[:_WINDOW]
    form = FORMATS[x.dtype]
    exponent = (bits(x) >> form.fraction).to(DType.i32) - (form.bias + form.fraction + 1)
    skipped = apply(Opcode.QUOTIENT, at_least(0, exponent), _DIGIT).to(DType.i64)
    for stride in (32, 16, 8, 4, 2, 1):
        moved, kept = (skipped & stride).ne(0), digits[: _WINDOW + stride - 1]
        digits = [select(moved, b, a) for a, b in zip(kept, digits[stride:])] + kept[
            len(digits) - stride :
        ]
    x = x * power_of_two(form.bias - skipped * _DIGIT, x.dtype)
    high = (bits(x) & -(1 << 26)).bits_as(x.dtype)
    return [high, x - high], digits


def _reduce_huge(x: Scalar, per_pi: int, phase: float) -> tuple[Scalar, Scalar]:
    """As `_reduce`, by Payne and Hanek's method: exact products, each taken modulo 2."""
    pieces, digits = _window(x)
    n = lost = const(0, DType.f64)
    fraction = const(phase, DType.f64)
    for place, digit in enumerate(digits, 1):
        for piece in pieces:
            half = piece * (per_pi * 2.0 ** (-_DIGIT * place - 1)) * digit
            term = half - apply(Opcode.ROUND, half)
            total = fma(term, 2, fraction)
            if x.dtype is DType.f64:
                taken = total - fraction
                lost += (fraction - (total - taken)) + fma(term, 2, -taken)
            whole = apply(Opcode.ROUND, total)
            n, fraction = n + whole, total - whole
    high, low = parts(_PI / per_pi, DType.f64, 2)
    r = fma(fraction, high, fma(fraction, low, lost * high))
    return r.to(x.dtype), bits(n.to(x.dtype) + FORMATS[x.dtype].rounder)


def _periodic(
    size: Scalar, per_pi: int, phase: float, finish: Callable[[Scalar, Scalar], Scalar]
) -> Scalar:
    slow, fast = (finish(*way(size, per_pi, phase)) for way in (_reduce_huge, _reduce))
    return lazy_select(size > _HUGE[size.dtype], slow, fast)


def _odd_series(name: str, r: Scalar) -> Scalar:
    square = r * r
    return fma(r * square, polynomial(name, square), r)


def _flip(x: Scalar, word: Scalar) -> Scalar:
    """`x`, negated where `word` is negative."""
    return (bits(x) ^ (word & word.dtype.lowest)).bits_as(x.dtype)


def _sine(r: Scalar, n: Scalar) -> Scalar:
    wave = at_most(1, at_least(-1, _odd_series("sin", r)))  # Rounding can overshoot.
    return (bits(wave) ^ (n << (n.dtype.bits - 1))).bits_as(r.dtype)


def _tangent(r: Scalar, n: Scalar) -> Scalar:
    near_zero = _odd_series("tan", r)
    return select((n & 1).eq(0), near_zero, -1 / near_zero)


def sin(x: Scalar) -> Scalar:
    return _flip(_periodic(abs(x), 1, 0, _sine), bits(x))


def cos(x: Scalar) -> Scalar:
    return _periodic(abs(x), 1, 0.5, _sine)


def tan(x: Scalar) -> Scalar:
    return _flip(_periodic(abs(x), 2, 0, _tangent), bits(x))


def atan(x: Scalar) -> Scalar:
    size = abs(x)
    angle = _odd_series("atan", select(size > 1, 1 / size, size))
    return copysign(select(size > 1, math.pi / 2 - angle, angle), x)
