"""Integer division and shifts that are defined for every operand."""

from typing import TypeGuard

from ...dialects.scalar import Apply, Const, Opcode, Scalar, apply, lazy_select, select
from ...runtime.dtypes import DType


def _is_plain(b: Scalar) -> bool:
    """Whether `b` is a constant that any number can be divided by."""
    return isinstance(b, Const) and b.value not in (0, -1)


def _is_power_of_two(b: Scalar) -> TypeGuard[Const]:
    return isinstance(b, Const) and b.value > 0 and int(b.value).bit_count() == 1


def _safe(b: Scalar) -> Scalar:
    """`b`, with 1 for the divisors that can trap."""
    if _is_plain(b):
        return b
    return select(b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0), 1, b)


def _quotient(a: Scalar, b: Scalar) -> Scalar:
    """By a safe `b`. Vectors have no integer division, but that of f64 is exact for 32 bits."""
    exact = apply(Opcode.QUOTIENT, a, b)
    if isinstance(b, Const) or a.dtype not in (DType.i32, DType.i64):
        return exact
    x, y = (z.to(DType.i32).to(DType.f64) for z in (a, b))
    quick = Apply(Opcode.TRUNCATE, DType.i32, [x / y]).to(a.dtype)
    if a.dtype is DType.i32:
        return quick
    is_wide = (((a + (1 << 31)) | (b + (1 << 31))).to(DType.u64) >> 32).ne(0)
    return lazy_select(is_wide, exact, quick)


def trunc_divide(a: Scalar, b: Scalar) -> Scalar:
    quotient = _quotient(a, _safe(b))
    return quotient if _is_plain(b) else select(_safe(b).eq(b), quotient, a * b)


def fmod(a: Scalar, b: Scalar) -> Scalar:
    return a - _quotient(a, _safe(b)) * _safe(b)


def _overshoots(a: Scalar, b: Scalar) -> Scalar:
    """Whether division towards zero rounds up."""
    rest = fmod(a, b)
    if isinstance(b, Const) and _is_plain(b):
        return rest < 0 if b.value > 0 else rest > 0
    return rest.ne(0) & ((rest ^ b) < 0)


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if _is_power_of_two(b):
        return a >> (int(b.value).bit_length() - 1)
    quotient = trunc_divide(a, b)
    return select(_overshoots(a, b), quotient - 1, quotient) if a.dtype.is_signed else quotient


def remainder(a: Scalar, b: Scalar) -> Scalar:
    if _is_power_of_two(b):
        return a & (b.value - 1)
    rest = fmod(a, b)
    return select(_overshoots(a, b), rest + b, rest) if a.dtype.is_signed else rest


def _fits(count: Scalar) -> Scalar:
    width = count.dtype.bits
    return (count.to(DType[f"u{width}"])) < width


def shift_left(x: Scalar, count: Scalar) -> Scalar:
    return select(_fits(count), x << (count & (x.dtype.bits - 1)), 0)


def shift_right(x: Scalar, count: Scalar) -> Scalar:
    last = x.dtype.bits - 1
    if x.dtype.is_signed:
        return x >> select(_fits(count), count, last)
    return select(_fits(count), x >> (count & last), 0)
