"""The basic elementwise operations, on scalars or vectors. `maths` makes all others from them."""

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects import native
from ...dialects.loop_types import element_type, lanes_of, shaped
from ...dialects.scalar import Opcode
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from .code import Code

# The op for floats, for signed integers, and for unsigned ones and bool.
DIRECT = {
    Opcode.ADD: ("addf", "addi", "addi"),
    Opcode.SUBTRACT: ("subf", "subi", "subi"),
    Opcode.MULTIPLY: ("mulf", "muli", "muli"),
    Opcode.DIVIDE: ("divf", None, None),
    Opcode.QUOTIENT: (None, "divsi", "divui"),
    Opcode.REST: (None, "remsi", "remui"),
    Opcode.NEGATE: ("negf", None, None),
    Opcode.ABS: ("absf", None, None),
    Opcode.ROUND: ("roundeven", None, None),
    **{Opcode(x): (x, None, None) for x in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")},
    **{Opcode(x): (None, f"{x}i", f"{x}i") for x in ("and", "or", "xor", "shl")},
    Opcode.SHR: (None, "shrsi", "shrui"),
    **dict.fromkeys((Opcode.MAXIMUM, Opcode.LARGER), (None, "maxsi", "maxui")),
    **dict.fromkeys((Opcode.MINIMUM, Opcode.SMALLER), (None, "minsi", "minui")),
}
PREDICATES = {
    Opcode.EQUAL: ("oeq", "eq", "eq"),
    Opcode.NOT_EQUAL: ("une", "ne", "ne"),
    Opcode.LESS: ("olt", "slt", "ult"),
    Opcode.LESS_EQUAL: ("ole", "sle", "ule"),
}


def operate(code: Code, kind: Opcode, dtype: DType, *xs: SSAValue) -> SSAValue:
    """`kind` on operands of `dtype`."""
    column, x = 0 if dtype.is_float else 1 if dtype.is_signed else 2, xs[0]
    if kind in DIRECT and (name := DIRECT[kind][column]):
        return code.op(name, *xs)
    if kind in PREDICATES:
        return code.compare(PREDICATES[kind][column], *xs)
    match kind:
        case Opcode.LARGER | Opcode.SMALLER:
            return code.select(code.compare("ogt" if kind is Opcode.LARGER else "olt", *xs), *xs)
        case Opcode.MAXIMUM | Opcode.MINIMUM:
            best = operate(
                code, Opcode.LARGER if kind is Opcode.MAXIMUM else Opcode.SMALLER, dtype, *xs
            )
            return code.select(code.compare("uno", x, x), x, best)
        case Opcode.NEGATE:
            return code.op("subi", code.like(0, x), x)
        case Opcode.ABS:
            return (
                code.op("maxsi", x, operate(code, Opcode.NEGATE, dtype, x))
                if dtype.is_signed
                else x
            )
        case Opcode.NOT:
            return code.op("xori", x, code.like(-1, x))
        case Opcode.SELECT:
            return code.select(*xs)
        case Opcode.ADD_PAIRS:
            halves = shaped(builtin.i16, 2 * max(lanes_of(x), 1))
            pairs = [code.native(native.Convert, (y,), halves, kind="bitcast") for y in xs]
            return code.native(native.Convert, (code.op("addi", *pairs),), x.type, kind="bitcast")
        case Opcode.SCALE:
            return code.add(native.Scale, xs, x.type)
        case _:
            raise UnsupportedError(f"there is no operation {kind} on {dtype}")


def interleave(code: Code, a: SSAValue, b: SSAValue, high: bool) -> SSAValue:
    count = lanes_of(a)
    return code.shuffle(a, b, [(n + high * count) // 2 + n % 2 * count for n in range(count)])


def convert(code: Code, kind: Opcode, x: SSAValue, source: DType, to: DType) -> SSAValue:
    """`kind` is `CAST`, `BITCAST` or `TRUNCATE`."""
    wanted = element_type(to)
    if kind is Opcode.BITCAST:
        return x if element_type(source) == wanted else code.convert("bitcast", x, wanted)
    if to is DType.bool:
        return operate(code, Opcode.NOT_EQUAL, source, x, code.like(0, x))
    if source.is_float and to.is_float:
        name = "fpext" if to.bits > source.bits else "fptrunc"
    elif source.is_float:
        name = "fptosi" if to.is_signed else "fptoui"
        name = f"{name}.sat" if kind is Opcode.CAST else name
    elif to.is_float:
        name = "sitofp" if source.is_signed else "uitofp"
    elif source.bits == to.bits and source is not DType.bool:
        return x
    else:
        name = "trunc" if to.bits < source.bits else "sext" if source.is_signed else "zext"
    return code.convert(name, x, wanted)
