"""Dot products of packed words, for a target that has no instruction for them."""

from ...dialects.scalar import DOTS, Apply, Opcode, Scalar
from ...runtime.dtypes import DType


def _element(word: Scalar, dtype: DType, position: int) -> Scalar:
    bits = (word >> (position * dtype.bits)).to(DType[f"u{dtype.bits}"])
    return bits if bits.dtype is dtype else bits.bits_as(dtype)


def _sum(node: Apply, opcode: Opcode, positions: range) -> Scalar:
    dot, (a, b) = DOTS[opcode], node.args
    first, *rest = (
        _element(a, dot.a, n).to(dot.result) * _element(b, dot.b, n).to(dot.result)
        for n in positions
    )
    return sum(rest, first)


def expand_dot(node: Apply) -> Scalar:
    if node.opcode is Opcode.DOT_PAIRS:
        low, high = (_sum(node, Opcode.DOT_U8_I8, range(n, n + 2)) for n in (0, 2))
        return (low.to(DType.u32) & 0xFFFF) | (high.to(DType.u32) << 16)
    return _sum(node, node.opcode, range(DOTS[node.opcode].group))
