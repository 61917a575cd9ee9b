"""Casts to and from f16 and bf16. Each rounds once, to nearest even."""

from ...dialects.scalar import Scalar, select
from ...runtime.dtypes import DType

_HALVES = (DType.f16, DType.bf16)
_REBIAS = (127 - 15) << 23
"""What turns an f16 exponent, in an f32's place, into an f32 exponent."""


def cast(node: Scalar, features: frozenset[str]) -> Scalar:
    (x,), dtype = node.args, node.dtype
    if x.dtype in _HALVES:
        if dtype is not DType.f32:
            return x.to(DType.f32).to(dtype)
        word = x.bits_as(DType.u16).to(DType.u32)
        if x.dtype is DType.bf16:
            return (word << 16).bits_as(dtype)
        return node if "f16" in features else _from_f16(word)
    if dtype not in _HALVES:
        return node
    if x.dtype is not DType.f32:
        return _to_odd_f32(x).to(dtype)
    if dtype.name in features:
        return node
    return (_to_f16(x) if dtype is DType.f16 else _to_bf16(x)).to(DType.u16).bits_as(dtype)


def _to_odd_f32(x: Scalar) -> Scalar:
    """The f32 next to `x` that is odd, unless `x` is exact, so that a second rounding is right."""
    if x.dtype.size <= 2:
        return x.to(DType.f32)
    if x.dtype in (DType.i64, DType.u64):
        odd = select((x & 0x7FF).eq(0), x, (x & ~0x7FF) | 0x800)
        x = select(abs(x.to(DType.f64)) < 2.0**53, x, odd)
    x = x.to(DType.f64)
    nearest = x.to(DType.f32)
    word, back = nearest.bits_as(DType.u32), nearest.to(DType.f64)
    word = select(abs(back) > abs(x), word - 1, word)
    return select(back.eq(x), word, word | 1).bits_as(DType.f32)


def _round_off(word: Scalar, count: int) -> Scalar:
    """`word` without its last `count` bits."""
    return (word + ((1 << (count - 1)) - 1) + ((word >> count) & 1)) >> count


def _to_bf16(x: Scalar) -> Scalar:
    word = x.bits_as(DType.u32)
    return select(x.eq(x), _round_off(word, 16), (word >> 16) | 0x40)


def _to_f16(x: Scalar) -> Scalar:
    size = abs(x)
    normal = _round_off(size.bits_as(DType.u32) - _REBIAS, 13)
    denormal = (size + 0.5).bits_as(DType.u32) & 0x7FF  # Floats near 0.5 are 2**-24 apart.
    word = select(size < 2.0**-14, denormal, select(size < 2.0**16, normal, 0x7C00))
    return select(x.eq(x), word, 0x7E00) | ((x.bits_as(DType.u32) >> 16) & 0x8000)


def _from_f16(word: Scalar) -> Scalar:
    size = word & 0x7FFF
    normal = (size << 13) + _REBIAS
    denormal = (size.to(DType.i32).to(DType.f32) * 2.0**-24).bits_as(DType.u32)
    wide = select(size < 0x400, denormal, select(size < 0x7C00, normal, normal + _REBIAS))
    return (wide | ((word & 0x8000) << 16)).bits_as(DType.f32)
