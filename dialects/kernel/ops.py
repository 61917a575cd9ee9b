"""The ops inside a `kernel.func`, one for each class of node and of statement in `scalar/`."""

from __future__ import annotations

from functools import cache
from typing import Any, ClassVar

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import (
    AnyAttr,
    RangeOf,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .. import scalar
from ..base import Op, expect
from ..constraints import Symbol, opt_value_def, value_def
from ..literals import value_of
from ..scalar import LoopKind, MemorySpace, Opcode, ReduceKind
from .signatures import check_types


class ScalarType(Data[DType], TypeAttribute):
    name = "kernel.scalar"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> DType:
        with parser.in_angle_brackets():
            if (name := parser.parse_identifier()) not in DType.__members__:
                parser.raise_error(f"element type {name} is not supported")
            return DType[name]

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


scalar_type = cache(ScalarType)
_I64 = scalar_type(DType.i64)


def element_type_of(value: SSAValue) -> DType:
    assert isinstance(value.type, ScalarType)
    return value.type.data


def body_def() -> Any:
    return region_def("single_block", entry_args=RangeOf(AnyAttr()).of_length(0))


class Expression(Op):
    """An op for a `Scalar`."""

    T: ClassVar = VarConstraint("T", base(ScalarType))
    result = result_def(T)

    @property
    def dtype(self) -> DType:
        return element_type_of(self.result)


@irdl_op_definition
class ConstOp(Expression):
    name = "kernel.const"
    value = value_def(float)

    def check(self) -> None:
        value = self.props.value
        if self.dtype.is_float:
            is_held = isinstance(value, float) or value.bit_length() <= 64
        else:
            is_held = self.dtype.convert(value) == value
        expect(is_held, f"{value} is not a value of {self.dtype}")


@irdl_op_definition
class IndexOp(Expression):
    name = "kernel.index"
    value = value_def(Dim)

    def check(self) -> None:
        expect(self.dtype is DType.i64, "an index is an i64")


@irdl_op_definition
class ApplyOp(Expression):
    name = "kernel.apply"
    args = var_operand_def(ScalarType)
    kind = value_def(Opcode)

    def check(self) -> None:
        check_types(Opcode(self.props.kind), list(map(element_type_of, self.args)), self.dtype)


@irdl_op_definition
class LoadOp(Expression):
    name = "kernel.load"
    dynamic = opt_operand_def(_I64)
    buffer = value_def(str)
    offset = value_def(Dim)


@irdl_op_definition
class LoadWordOp(Expression):
    name = "kernel.load_word"
    buffer = value_def(str)
    offset = value_def(Dim)

    def check(self) -> None:
        expect(self.dtype in (DType.u16, DType.u32), "a word is a u16 or a u32")


@irdl_op_definition
class StoreThroughOp(Expression):
    name = "kernel.keep"
    value = operand_def(Expression.T)
    buffer = value_def(str)
    offset = value_def(Dim)


@irdl_op_definition
class PrefetchOp(Expression):
    name = "kernel.prefetch"
    value = operand_def(Expression.T)
    buffer = value_def(str)
    offset = value_def(Dim)


@irdl_op_definition
class ReduceOp(Expression):
    name = "kernel.reduce"
    body = operand_def(Expression.T)
    kind = value_def(ReduceKind)
    axes = value_def(tuple[tuple[Symbol, Dim], ...])
    lanes = value_def(int)

    def check(self) -> None:
        attrs = self.attrs
        symbols, lanes = [symbol for symbol, _ in attrs["axes"]], attrs["lanes"]
        expect(symbols and len(set(symbols)) == len(symbols), "expected axes that all differ")
        for position, (symbol, extent) in enumerate(attrs["axes"]):
            check_axis(symbol)
            is_ordered = not any(x.symbols <= dx.symbols(extent) for x in symbols[position:])
            expect(is_ordered, f"the extent of {symbol} may depend only on the axes before it")
        is_width = 1 <= lanes <= MAX_WIDTH and lanes.bit_count() == 1
        expect(is_width, f"lanes must be a power of two up to {MAX_WIDTH}")
        check_types(scalar.COMBINERS[attrs["kind"]], [self.dtype] * 2, self.dtype)


@irdl_op_definition
class ChooseOp(Expression):
    """The condition is `guard >= 0`."""

    name = "kernel.choose"
    inside = operand_def(Expression.T)
    outside = operand_def(Expression.T)
    guard = value_def(Dim)


@irdl_op_definition
class InterleaveOp(Expression):
    name = "kernel.zip"
    lhs = operand_def(Expression.T)
    rhs = operand_def(Expression.T)
    high = value_def(bool)


@irdl_op_definition
class StoreOp(Op):
    name = "kernel.store"
    value = operand_def(ScalarType)
    dynamic = opt_operand_def(_I64)
    buffer = value_def(str)
    offset = value_def(Dim)
    streaming = opt_value_def(bool)


@irdl_op_definition
class LetOp(Op):
    name = "kernel.let"
    value = operand_def(ScalarType)


MAX_WIDTH = 1024
"""Of a vector, and of an unrolled loop."""


def check_axis(symbol: DimExpr) -> None:
    sigil = scalar.AXIS_SIGIL
    expect(scalar.axes_in([symbol]), f"{symbol} names a size; an axis starts with {sigil}")


@irdl_op_definition
class LoopOp(Op):
    name = "kernel.loop"
    axis = value_def(Symbol)
    extent = value_def(Dim)
    kind = value_def(LoopKind)
    width = opt_value_def(Dim)
    start = opt_value_def(Dim)
    body = body_def()
    traits = traits_def(NoTerminator())

    def check(self) -> None:
        attrs = self.attrs
        kind, extent, width = attrs["kind"], attrs["extent"], attrs.get("width", 1)
        check_axis(attrs["axis"])
        if kind in (LoopKind.VECTOR, LoopKind.BLOCK):
            least = 0 if kind == LoopKind.VECTOR else 1
            fits = isinstance(width, int) and least <= width <= MAX_WIDTH
            expect(fits, f"the width of a {kind} loop must be from {least} to {MAX_WIDTH}")
        if kind in (LoopKind.UNROLL, LoopKind.JAM) and isinstance(extent, int):
            expect(extent <= MAX_WIDTH, f"at most {MAX_WIDTH} iterations can be unrolled")


@irdl_op_definition
class BindOp(Op):
    name = "kernel.bind"
    value = operand_def(_I64)
    axis = value_def(Symbol)
    body = body_def()
    traits = traits_def(NoTerminator())

    def check(self) -> None:
        check_axis(value_of(self.axis))


@irdl_op_definition
class WhenOp(Op):
    """The condition is `guard >= 0`."""

    name = "kernel.when"
    guard = value_def(Dim)
    body = body_def()
    otherwise = body_def()
    traits = traits_def(NoTerminator())


@irdl_op_definition
class ScratchOp(Op):
    name = "kernel.scratch"
    buffer = value_def(tuple[str, DType])
    size = value_def(Dim)
    space = opt_value_def(MemorySpace)
    body = body_def()
    traits = traits_def(NoTerminator())


@irdl_op_definition
class BarrierOp(Op):
    name = "kernel.barrier"
    buffer = value_def(str)


@irdl_op_definition
class CallOp(Op):
    """`pointers` lists [buffer, offset] pairs. The routine writes through the first."""

    name = "kernel.call"
    routine = value_def(str)
    pointers = value_def(tuple[tuple[str, Dim], ...])
    sizes = value_def(tuple[Dim, ...])

    def check(self) -> None:
        expect(self.props.pointers, "expected a pointer for the routine to write through")


EXPRESSIONS = (
    ConstOp, IndexOp, ApplyOp, LoadOp, LoadWordOp, StoreThroughOp, PrefetchOp, ReduceOp, ChooseOp,
    InterleaveOp,
)  # fmt: skip
STATEMENTS = (StoreOp, LetOp, LoopOp, BindOp, WhenOp, ScratchOp, BarrierOp, CallOp)
