"""Exact remainders of floats, and the floor division that goes with them, as NumPy has them."""

import math

from ...dialects.scalar import Opcode, Scalar, apply, const, lazy_select, select
from .floats import FORMATS, at_least, bits, copysign, decompose, fma


def _take_out(a: Scalar, b: Scalar) -> Scalar:
    """`a` less a multiple of `b`, inside `(-b, b)`. Exact if the quotient fits the fraction."""
    return fma(-apply(Opcode.TRUNC, a / b), b, a)


def _shorten(a: Scalar, b: Scalar) -> Scalar:
    """`a` less a multiple of `b`, so that the quotient fits: long division over every exponent."""
    form = FORMATS[a.dtype]
    stride = form.fraction - 1
    unit = decompose(b, 1)[0] * 2.0**-stride
    for _ in range((2 * form.bias + form.fraction) // stride):
        leading = (bits(a) & bits(const(math.inf, a.dtype))).bits_as(a.dtype)
        a = _take_out(a, at_least(b, leading * unit))
    return a


def fmod(a: Scalar, b: Scalar) -> Scalar:
    size, step = abs(a), abs(b)
    long = size / step >= 2.0 ** FORMATS[a.dtype].fraction
    rest = lazy_select(long, _take_out(_shorten(size, step), step), _take_out(size, step))
    return select(size < step, a, copysign(select(rest < 0, rest + step, rest), a))


def _overshoots(rest: Scalar, b: Scalar) -> Scalar:
    """Whether the division that left `rest` rounded up."""
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = apply(Opcode.FMOD, a, b)
    return copysign(select(_overshoots(rest, b), rest - -b, rest), b)


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    rest = apply(Opcode.FMOD, a, b)
    near = (a - rest) / b
    near = select(_overshoots(rest, b), near - 1, near)
    whole = apply(Opcode.FLOOR, near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(b.eq(0), a / b, copysign(whole, a / b))
