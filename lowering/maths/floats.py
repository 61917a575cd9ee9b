"""The layout of f32 and f64, and the steps that the maths functions share.

A product is fused into a sum only where `fma` says so.
"""

from fractions import Fraction
from typing import NamedTuple

from ...dialects.scalar import Opcode, Operandish, Scalar, apply, const, select
from ...runtime.dtypes import DType
from .coefficients import POLYNOMIALS


class Format(NamedTuple):
    integer: DType
    """The signed type of the same width."""
    fraction: int
    """The number of bits below the exponent."""
    bias: int

    @property
    def rounder(self) -> float:
        """Added to a small number, this rounds it to an integer and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


FORMATS = {DType.f32: Format(DType.i32, 23, 127), DType.f64: Format(DType.i64, 52, 1023)}


def bits(x: Scalar) -> Scalar:
    return x.bits_as(FORMATS[x.dtype].integer)


def fma(a: Operandish, b: Operandish, c: Operandish) -> Scalar:
    return apply(Opcode.FMA, a, b, c)


def copysign(size: Operandish, sign: Scalar) -> Scalar:
    return apply(Opcode.COPYSIGN, size, sign)


def at_least(low: Operandish, x: Scalar) -> Scalar:
    """NaN passes."""
    return apply(Opcode.LARGER, low, x)


def at_most(high: Operandish, x: Scalar) -> Scalar:
    """NaN passes."""
    return apply(Opcode.SMALLER, high, x)


def power_of_two(biased: Scalar, dtype: DType) -> Scalar:
    """The float whose exponent field, and sign above it, are the low bits of an integer."""
    return (biased << FORMATS[dtype].fraction).bits_as(dtype)


def polynomial(name: str, x: Scalar) -> Scalar:
    *lower, top = POLYNOMIALS[name, x.dtype.name]
    total = const(top, x.dtype)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def parts(value: Fraction, dtype: DType, count: int) -> list[float]:
    """`value` as a sum of floats, largest first."""
    found: list[float] = []
    for _ in range(count):
        found.append(dtype.convert(value - sum(map(Fraction, found))))
    return found


def decompose(x: Scalar, lowest: float) -> tuple[Scalar, Scalar]:
    """`m` in `[lowest, 2 * lowest)` and the float `e` with `x = m * 2**e`, for finite `x > 0`."""
    form = FORMATS[x.dtype]
    denormal = x < form.smallest_normal
    word = bits(select(denormal, x * 2.0**form.fraction, x))
    exponent = (word - bits(const(lowest, x.dtype))) >> form.fraction
    e = exponent.to(DType.i32).to(x.dtype)
    m = (word - (exponent << form.fraction)).bits_as(x.dtype)
    return m, select(denormal, e - form.fraction, e)
