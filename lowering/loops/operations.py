"""The basic elementwise operations, on scalars or vectors. `maths` makes all others from them."""

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects import native
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from .code import Code, element_type, lanes_of

# The op for floats, for signed integers, and for unsigned ones and bool.
_DIRECT = {
    "add": ("addf", "addi", "addi"),
    "subtract": ("subf", "subi", "subi"),
    "multiply": ("mulf", "muli", "muli"),
    "divide": ("divf", None, None),
    "quotient": (None, "divsi", "divui"),
    "rest": (None, "remsi", "remui"),
    "negate": ("negf", None, None),
    "abs": ("absf", None, None),
    "round": ("roundeven", None, None),
    **{x: (x, None, None) for x in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")},
    **{x: (None, f"{x}i", f"{x}i") for x in ("and", "or", "xor", "shl")},
    "shr": (None, "shrsi", "shrui"),
    **dict.fromkeys(("maximum", "larger"), (None, "maxsi", "maxui")),
    **dict.fromkeys(("minimum", "smaller"), (None, "minsi", "minui")),
}
_PREDICATES = {
    "equal": ("oeq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne"),
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
}


def operate(code: Code, kind: str, dtype: DType, *xs: SSAValue) -> SSAValue:
    """`kind` on operands of `dtype`."""
    column, x = 0 if dtype.is_float else 1 if dtype.is_signed else 2, xs[0]
    if kind in _DIRECT and (name := _DIRECT[kind][column]):
        return code.op(name, *xs)
    if kind in _PREDICATES:
        return code.compare(_PREDICATES[kind][column], *xs)
    match kind:
        case "larger" | "smaller":
            return code.select(code.compare("ogt" if kind == "larger" else "olt", *xs), *xs)
        case "maximum" | "minimum":
            best = operate(code, "larger" if kind == "maximum" else "smaller", dtype, *xs)
            return code.select(code.compare("uno", x, x), x, best)
        case "negate":
            return code.op("subi", code.like(0, x), x)
        case "abs":
            return code.op("maxsi", x, operate(code, "negate", dtype, x)) if dtype.is_signed else x
        case "not":
            return code.op("xori", x, code.like(-1, x))
        case "select":
            return code.select(*xs)
        case "scale":
            return code.add(native.Scale, xs, x.type)
        case "zip":
            raise UnsupportedError("zip needs a vector loop")
        case _:
            raise UnsupportedError(f"there is no operation {kind} on {dtype}")


def interleave(code: Code, a: SSAValue, b: SSAValue, high: bool) -> SSAValue:
    count = lanes_of(a)
    return code.shuffle(a, b, [(n + high * count) // 2 + n % 2 * count for n in range(count)])


def convert(code: Code, kind: str, x: SSAValue, source: DType, to: DType) -> SSAValue:
    """`kind` is `cast`, `bitcast` or `truncate`."""
    wanted = element_type(to)
    if kind == "bitcast":
        return x if element_type(source) == wanted else code.convert("bitcast", x, wanted)
    halves = {DType.f16: builtin.f16, DType.bf16: builtin.bf16}
    if source in halves:
        return code.convert("fpext", code.convert("bitcast", x, halves[source]), wanted)
    if to in halves:
        return code.convert("bitcast", code.convert("fptrunc", x, halves[to]), wanted)
    if to is DType.bool:
        return operate(code, "not_equal", source, x, code.like(0, x))
    if source.is_float and to.is_float:
        name = "fpext" if to.bits > source.bits else "fptrunc"
    elif source.is_float:
        name = ("fptosi" if to.is_signed else "fptoui") + ".sat" * (kind == "cast")
    elif to.is_float:
        name = "sitofp" if source.is_signed else "uitofp"
    elif source.bits == to.bits and source is not DType.bool:
        return x
    else:
        name = "trunc" if to.bits < source.bits else "sext" if source.is_signed else "zext"
    return code.convert(name, x, wanted)
