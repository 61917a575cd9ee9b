"""Lowers dot products of packed words to `native.dot`, on vectors of their true elements."""

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from ...dialects import native
from ...dialects.loop_types import bits_of, element_of, element_type, lanes_of, shaped
from ...dialects.scalar import DOTS, Opcode
from .code import Code


def _reinterpreted(code: Code, x: SSAValue, element: Attribute) -> SSAValue:
    if element_of(x) == element:
        return x
    assert isinstance(element, builtin.FixedBitwidthType)
    lanes = lanes_of(x) * bits_of(x) // element.bitwidth
    return code.native(native.Convert, (x,), shaped(element, lanes), kind="bitcast")


def add_dot(code: Code, opcode: Opcode, a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
    """`total` plus the dot product. For `DOT_PAIRS`, that is a sum of pairs."""
    if opcode is Opcode.DOT_I16_I8:
        b = code.convert("sext", _reinterpreted(code, b, builtin.i8), builtin.i16)
        opcode = Opcode.DOT_I16_I16
    elif opcode is Opcode.DOT_U8_I7:
        a = add_dot(code, Opcode.DOT_PAIRS, a, b, code.like(0, total))
        b, opcode = code.like(0x10001, total), Opcode.DOT_I16_I16
    kind = opcode.removeprefix("dot_")
    narrow, wide = native.DOT_TYPES[kind]
    a, b = (_reinterpreted(code, x, narrow) for x in (a, b))
    total = _reinterpreted(code, total, wide)
    result = code.native(native.Dot, (a, b, total), total.type, kind=kind)
    return _reinterpreted(
        code, result, element_type(DOTS[opcode].result) if opcode in DOTS else builtin.i32
    )
