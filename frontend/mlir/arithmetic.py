"""`arith` and `math`, on scalars and on tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation

from ...dialects import cinn
from ...dialects.graph import Tensor
from ...dialects.native import FLOAT_PREDICATES, INTEGER_PREDICATES
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .nests import Part
from .reader import attribute, composite, filled_with, option, result_dtype
from .values import UpstreamReader


def signed(x: Tensor) -> Tensor:
    """As a signed number, a true `i1` is -1."""
    return -x.cast(DType.i8) if x.dtype is DType.bool else x


def unsigned(x: Tensor) -> Tensor:
    return x.cast(DType[f"u{x.dtype.bits}"])


def _narrowed(x: Tensor, dtype: DType) -> Tensor:
    return (x & 1).ne(0) if dtype is DType.bool and x.dtype.is_integer else x.cast(dtype)


def _primitive(kind: str) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(kind, *others)


def ordered_extreme(kind: str, a: Tensor, b: Tensor) -> Tensor:
    """IEEE's `maximum` or `minimum`, for which -0 is less than 0."""
    y, known = a.apply(kind, b), [n for x in (a, b) if (n := filled_with(x)) is not None]
    if not y.dtype.is_float or any(n != 0 for n in known):
        return y
    if kind == "maximum" and any(math.copysign(1, n) > 0 for n in known):
        return y + 0.0
    mean = (a + b if kind == "maximum" else -(-a - b)) * 0.5
    return a.graph.where(a.eq(0) & b.eq(0), mean, y)


def round_away(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = x.apply("trunc")
    return x.graph.where(abs(x - whole) >= 0.5, whole + composite("sign", x), whole)


def cube_root(x: Tensor) -> Tensor:
    return composite("copysign", abs(x).apply("pow", 1 / 3), x)


def bit_count(x: Tensor) -> Tensor:
    bits = unsigned(x)
    for step in range(x.dtype.bits.bit_length() - 1):
        width = 1 << step
        mask = ((1 << x.dtype.bits) - 1) // ((1 << width) + 1)
        bits = (bits & mask) + (bits.apply("shift_right", width) & mask)
    return bits.cast(x.dtype)


def leading_zeros(x: Tensor) -> Tensor:
    bits = unsigned(x)
    for step in range(x.dtype.bits.bit_length() - 1):
        bits = bits | bits.apply("shift_right", 1 << step)
    return bit_count(~bits).cast(x.dtype)


def _ceil_divide(a: Tensor, b: Tensor) -> Tensor:
    return a // b + (a % b).ne(0).cast(a.dtype)


_SAME_NAME = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "atan", "tanh", "erf", "sqrt")
_COMPOSITES = ("asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "atan2", "rsqrt", "log2")
OPERATIONS: dict[str, Any] = {
    **{x: _primitive(x) for x in (*_SAME_NAME, "floor", "ceil", "trunc")},
    **{x: partial(composite, x) for x in (*_COMPOSITES, "log10", "copysign", "erfc")},
    **{x: partial(composite, x) for x in ("isnan", "isinf", "isfinite")},
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": operator.truediv,
    "negf": operator.neg,
    "absf": abs,
    "remf": _primitive("fmod"),
    "powf": _primitive("pow"),
    "maximumf": partial(ordered_extreme, "maximum"),
    "minimumf": partial(ordered_extreme, "minimum"),
    "maxnumf": partial(composite, "fmax"),
    "minnumf": partial(composite, "fmin"),
    "roundeven": _primitive("round"),
    "round": round_away,
    "cbrt": cube_root,
    "exp2": lambda x: x.graph.apply("pow", 2.0, x),
    "fma": lambda *xs: xs[0].graph.emit(cinn.Fma, *xs[0].graph.align(*xs)),
    "fpowi": lambda x, n: x.cast(DType.f64).apply("pow", n.cast(DType.f64)).cast(x.dtype),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "select": lambda condition, a, b: a.graph.where(condition, a, b),
}
"""By the name that an op has in its dialect."""
_SIGNED: dict[str, Any] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "absi": abs,
    "divsi": _primitive("trunc_divide"),
    "remsi": _primitive("fmod"),
    "floordivsi": operator.floordiv,
    "ceildivsi": _ceil_divide,
    "maxsi": _primitive("maximum"),
    "minsi": _primitive("minimum"),
    "shli": _primitive("shift_left"),
    "shrsi": _primitive("shift_right"),
    "ipowi": partial(composite, "elementwise_pow"),
    "ctpop": bit_count,
    "ctlz": leading_zeros,
    "cttz": lambda x: bit_count(~x & (x - 1)),
}


def _on_integers(rule: Callable[..., Tensor], read: Callable[[Tensor], Tensor]) -> Any:
    return lambda *xs: _narrowed(rule(*map(read, xs)), xs[0].dtype)


def _on_unsigned(rule: Callable[..., Tensor]) -> Any:
    return _on_integers(rule, unsigned)


OPERATIONS |= {name: _on_integers(rule, signed) for name, rule in _SIGNED.items()}
OPERATIONS |= {f"{x}ui": _on_unsigned(_SIGNED[f"{x}si"]) for x in ("div", "rem", "ceildiv", "shr")}
for _extreme in ("max", "min"):
    _rule = _primitive(f"{_extreme}imum")
    OPERATIONS[f"{_extreme}ui"] = lambda a, b, rule=_rule: (
        rule(a, b) if a.dtype is DType.bool else _on_unsigned(rule)(a, b)
    )

_ON_SIZES: dict[str, Any] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "maxsi": dx.maximum,
    "minsi": dx.minimum,
}
_DIVISIONS: dict[str, Any] = {
    **dict.fromkeys(("divsi", "divui", "floordivsi"), operator.floordiv),
    **dict.fromkeys(("remsi", "remui"), operator.mod),
    **dict.fromkeys(("ceildivsi", "ceildivui"), dx.ceildiv),
}


def _formula(r: UpstreamReader, name: str, a: Dim, b: Dim) -> Dim | None:
    """An operation on sizes, if it means there what it does on integers."""
    if isinstance(a, int) and isinstance(b, int):
        return None  # These may overflow, which a tensor follows.
    if name in _ON_SIZES:
        return _ON_SIZES[name](a, b)
    at_least = r.graph.env.prover.at_least
    if name in _DIVISIONS and b != 0 and at_least(b, 0):
        is_exact = name in ("floordivsi", "ceildivsi") or at_least(a, 0)
        return _DIVISIONS[name](a, b) if is_exact else None
    return None


@UpstreamReader.reads(*(f"{dialect}.{x}" for x in OPERATIONS for dialect in ("arith", "math")))
def elementwise(r: UpstreamReader, op: Operation) -> Any:
    name, sizes = op.name.partition(".")[2], list(map(r.known, op.operands))
    match sizes:
        case [None, 0] if name == "maxsi" and r.nest is None and str(op.result_types[0]) == "index":
            return r.tensor(op.operands[0]).as_size()
        case [a, b] if a is not None and b is not None:
            if (found := _formula(r, name, a, b)) is not None:
                return r.graph.env.simplify(found) if r.nest is None else found
        case _:
            pass
    return OPERATIONS[name](*r.tensors(op.operands))


_ORDERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "eq": Tensor.eq,
    "ne": Tensor.ne,
    **{x: getattr(operator, x) for x in ("lt", "le", "gt", "ge")},
}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def compare_floats(predicate: str, a: Tensor, b: Tensor) -> Tensor:
    match predicate:
        case "oeq" | "une" | "olt" | "ole" | "ogt" | "oge":
            return _ORDERS[predicate[1:]](a, b)
        case "ult" | "ule" | "ugt" | "uge":
            return ~_ORDERS[_OPPOSITES[predicate[1:]]](a, b)
        case "one" | "ueq":
            holds = (a < b) | (a > b)
        case "ord" | "uno":
            holds = a.eq(a) & b.eq(b)
        case _:
            holds = a.eq(b) | True
    return holds if predicate in ("one", "ord", "true") else ~holds


@UpstreamReader.reads("arith.cmpi", "arith.cmpf")
def compare(r: UpstreamReader, op: Operation) -> Tensor:
    a, b = r.tensors(op.operands)
    if op.name == "arith.cmpf":
        return compare_floats(FLOAT_PREDICATES[option(op, "predicate")], a, b)
    predicate = INTEGER_PREDICATES[option(op, "predicate")]
    read = {"s": signed, "u": unsigned}.get(predicate[0], lambda x: x)
    return _ORDERS[predicate[-2:]](read(a), read(b))


_CASTS: dict[str, Callable[[Tensor, DType], Tensor]] = {
    **dict.fromkeys(("extf", "truncf"), Tensor.cast),
    **dict.fromkeys(
        ("extsi", "sitofp", "trunci", "index_cast"), lambda x, to: _narrowed(signed(x), to)
    ),
    **dict.fromkeys(
        ("extui", "uitofp", "index_castui"),
        lambda x, to: _narrowed(x if x.dtype is DType.bool else unsigned(x), to),
    ),
    "fptosi": lambda x, to: _narrowed(x.cast(DType[f"i{to.bits}"]), to),
    "fptoui": lambda x, to: _narrowed(x.cast(DType[f"u{to.bits}"]), to),
    "bitcast": lambda x, to: x.graph.emit(cinn.Bitcast, x, dtype=to),
}


@UpstreamReader.reads("tensor.bitcast", *(f"arith.{x}" for x in _CASTS))
def convert(r: UpstreamReader, op: Operation) -> Any:
    rule, to, x = _CASTS[op.name.partition(".")[2]], result_dtype(op), r.values[op.operands[0]]
    if isinstance(x, Part):
        return x._replace(tensor=rule(x.tensor, to))
    if not isinstance(x, Tensor) and to is DType.i64:
        return x
    return rule(r.tensor(op.operands[0]), to)


@UpstreamReader.reads("arith.constant")
def constant(r: UpstreamReader, op: Operation) -> Any:
    value = attribute(op, "value")
    if not isinstance(value, IntegerAttr | FloatAttr):
        return r.constant(value)
    return r.graph.fill([], value.value.data, result_dtype(op))
