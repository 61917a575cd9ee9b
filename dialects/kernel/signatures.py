"""The operand and result types of each opcode."""

from collections.abc import Sequence

from ...errors import ModelError
from ...runtime.dtypes import DType
from ..scalar import ACROSS, ATOMICS, COMPARISONS, DOTS, Opcode

_FLOATS = frozenset([DType.f32, DType.f64])
_INTEGERS = frozenset(x for x in DType if x.is_integer)
_NUMBERS = _FLOATS | _INTEGERS
_BITS = _INTEGERS | {DType.bool}
_ORDERED = _NUMBERS | {DType.bool}
_F32, _U32 = DType.f32, DType.u32


def _each(
    arity: int, domain: frozenset[DType], *opcodes: Opcode
) -> dict[Opcode, tuple[int, frozenset[DType]]]:
    return dict.fromkeys(opcodes, (arity, domain))


_UNIFORM = {
    **_each(1, _NUMBERS, Opcode.NEGATE, Opcode.ABS),
    **_each(
        1,
        _FLOATS,
        Opcode.SQRT,
        Opcode.FLOOR,
        Opcode.CEIL,
        Opcode.ROUND,
        Opcode.TRUNC,
        Opcode.EXP,
        Opcode.EXPM1,
        Opcode.LOG,
    ),
    **_each(
        1,
        _FLOATS,
        Opcode.LOG1P,
        Opcode.SIN,
        Opcode.COS,
        Opcode.TAN,
        Opcode.ATAN,
        Opcode.TANH,
        Opcode.ERF,
    ),
    **_each(1, _BITS, Opcode.NOT),
    **_each(1, _NUMBERS, *ATOMICS),
    **_each(1, frozenset([_F32]), Opcode.FLUSHED_EXP2),
    **_each(
        2,
        _NUMBERS,
        Opcode.ADD,
        Opcode.SUBTRACT,
        Opcode.MULTIPLY,
        Opcode.FLOOR_DIVIDE,
        Opcode.REMAINDER,
        Opcode.FMOD,
    ),
    **_each(2, _FLOATS, Opcode.DIVIDE, Opcode.POW, Opcode.COPYSIGN),
    **_each(2, _INTEGERS, Opcode.TRUNC_DIVIDE, Opcode.SHIFT_LEFT, Opcode.SHIFT_RIGHT),
    **_each(2, _INTEGERS, Opcode.QUOTIENT, Opcode.REST, Opcode.SHL, Opcode.SHR),
    **_each(2, _BITS, Opcode.AND, Opcode.OR, Opcode.XOR),
    **_each(
        2, _ORDERED, Opcode.MAXIMUM, Opcode.MINIMUM, Opcode.LARGER, Opcode.SMALLER, *COMPARISONS
    ),
    **_each(2, frozenset([_F32]), Opcode.SCALE),
    **_each(2, frozenset([_U32]), Opcode.DOT_PAIRS, Opcode.ADD_PAIRS),
    **_each(1, frozenset([DType.i8]), Opcode.SEVEN_BITS, Opcode.SMALL_SUMS),
    **_each(3, _FLOATS, Opcode.FMA),
}
"""How many operands an opcode takes, and of which types. They all have the same one."""


def _signature(opcode: Opcode, first: DType, result: DType) -> tuple[list[DType], DType] | None:
    """The types that `opcode` takes and gives, going by its first operand and its result."""
    if opcode in _UNIFORM:
        arity, domain = _UNIFORM[opcode]
        gives = DType.bool if opcode in COMPARISONS else first
        return ([first] * arity, gives) if first.working in domain else None
    if opcode in ACROSS:
        return _signature(ACROSS[opcode], first, result) and ([first, DType.i64], first)
    if opcode in DOTS:
        return list(DOTS[opcode].words), DOTS[opcode].result
    match opcode:
        case Opcode.SELECT | Opcode.LAZY_SELECT:
            return [DType.bool, result, result], result
        case Opcode.KEY_RANGE:
            return [result, DType.i32, DType.i32], result
        case Opcode.PANEL:
            return [result, DType.i64], result
        case Opcode.CODE:
            return [_U32, DType.i64, DType.i64], DType.i32
        case Opcode.SCORED:
            return [_F32, _F32, _F32, DType.i64], _F32
        case Opcode.ONLY_IF:
            return [DType.bool, result], result
        case Opcode.CAST:
            return ([first], result) if first is not result else None
        case Opcode.BITCAST:
            fits = first.size == result.size and DType.bool not in (first, result)
            return ([first], result) if fits else None
        case Opcode.TRUNCATE:
            return ([first], result) if first in _FLOATS and result.is_integer else None
        case Opcode.MMA_F16 | Opcode.MMA_BF16:
            return [_U32] * 6 + [_F32] * 4, _F32
        case Opcode.PACK_F16 | Opcode.PACK_BF16:
            return [_F32, _F32], _U32
        case Opcode.FRAGMENTS | Opcode.FLIPPED_FRAGMENTS:
            return ([first], _U32) if first.working is not first else None
        case _:
            assert opcode is Opcode.ELEMENT
            return [first, DType.i64], first


def check_types(opcode: Opcode, operands: Sequence[DType], result: DType) -> None:
    found = f"({', '.join(map(str, operands))}) -> {result}"
    if not operands or (wanted := _signature(opcode, operands[0], result)) is None:
        raise ModelError(f"there is no {opcode} of type {found}")
    if wanted != (list(operands), result):
        takes, gives = wanted
        raise ModelError(f"{opcode} is ({', '.join(map(str, takes))}) -> {gives}, not {found}")


def is_arithmetic(opcode: Opcode) -> bool:
    """Whether it computes with its operands, unlike a cast or a select."""
    return opcode in _UNIFORM or opcode in ACROSS
