"""Writes what some CPUs have one instruction for in ops that all of them have.

Loops that were lowered for one CPU so run on any other.
"""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import arith
from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects import native, scalar
from ...dialects.literals import dtype_of
from ...dialects.loop_types import HALVES, element_of, lanes_of
from ...dialects.scalar import Buffer, Scalar
from ..maths.exponential import scale
from .code import Code
from .expressions import Expressions
from .scopes import Lanes, Scopes
from .sizes import Sizes


def _computed(code: Code, formula: Callable[..., Scalar], *xs: SSAValue) -> SSAValue:
    """`formula` on each lane, with no special instruction."""
    scopes, lane, width = Scopes(code), scalar.axis("lane"), lanes_of(xs[0])
    nodes = [scalar.load(Buffer(f"x{n}", dtype_of(element_of(x))), lane) for n, x in enumerate(xs)]
    scopes.current.lanes = Lanes(lane, width) if width else None
    scopes.current.pinned.update(zip(nodes, xs))
    return Expressions(Sizes(scopes), 1, frozenset()).value(formula(*nodes), width)


def _dot(code: Code, kind: str, a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
    wide, group = element_of(total), lanes_of(a) // lanes_of(total)
    if kind == "bf16":
        a, b = (_computed(code, lambda x: x.to(dtype_of(wide)), y) for y in (a, b))
    else:
        a = code.convert("zext" if kind in ("u8_i8", "pairs") else "sext", a, wide)
        b = code.convert("sext", b, wide)
    letter = "f" if kind == "bf16" else "i"
    products = code.op(f"mul{letter}", a, b)
    for first in range(group):
        picks = range(first, lanes_of(a), group)
        total = code.op(f"add{letter}", total, code.shuffle(products, products, picks))
    return total


def half_in(op: Operation) -> Attribute | None:
    """The 16-bit type that `op` converts to or from another float, if it does."""
    is_native = isinstance(op, native.Convert) and op.props.kind in ("fpext", "fptrunc")
    if not is_native and not isinstance(op, arith.ExtFOp | arith.TruncFOp):
        return None
    elements = map(element_of, (*op.operands, *op.results))
    return next((x for x in elements if x in HALVES), None)


def portable_form(code: Code, op: Operation) -> SSAValue:
    """The result of a `native.dot`, a `native.scale` or a conversion of halves."""
    if isinstance(op, native.Dot):
        return _dot(code, op.props.kind, *op.operands)
    if isinstance(op, native.Scale):
        return _computed(code, scale, *op.operands)
    return _computed(code, lambda x: x.to(dtype_of(element_of(op.results[0]))), *op.operands)
