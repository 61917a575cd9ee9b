"""Recognises `(codes - zero) * scale`, which every importer's dequantisation decomposes into."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import cinn
from ...dialects.cinn import Role
from ...dialects.graph import Graph
from ...dialects.interfaces import role_of
from ...dialects.scalar import Opcode
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from .views import Compact, Views

BYTES = (DType.i8, DType.u8)


def operands_of(value: SSAValue, opcode: Opcode) -> tuple[SSAValue, ...] | None:
    op = value.owner
    return tuple(op.operands) if isinstance(op, cinn.Elementwise) and op.opcode is opcode else None


def _whole_number(value: SSAValue) -> int | None:
    number = value.owner.props.value if isinstance(value.owner, cinn.Fill) else None
    is_whole = isinstance(number, int) or (isinstance(number, float) and number.is_integer())
    return int(number) if is_whole and number is not None else None


def integer_range(value: SSAValue) -> range | None:
    """What the elements can be, if they are all whole numbers."""
    op, dtype = value.owner, type_of(value).dtype
    whole = range(int(dtype.lowest), int(dtype.highest) + 1) if dtype.is_integer else None
    found = None
    if (number := _whole_number(value)) is not None:
        found = range(number, number + 1)
    elif isinstance(op, cinn.Constant) and all(float(x).is_integer() for x in op.props.values):
        found = range(int(min(op.props.values)), int(max(op.props.values)) + 1)
    elif isinstance(op, cinn.Primitive) and (role_of(op) is Role.VIEW or isinstance(op, cinn.Cast)):
        found = integer_range(op.operands[0])
    elif (xs := operands_of(value, Opcode.AND)) and (mask := _whole_number(xs[1])) and mask > 0:
        found = range(mask + 1)
    elif (xs := operands_of(value, Opcode.SUBTRACT)) and (by := _whole_number(xs[1])) is not None:
        found = integer_range(xs[0])
        found = found and range(found.start - by, found.stop - by)
    elif (xs := operands_of(value, Opcode.MINIMUM)) and (most := _whole_number(xs[1])) is not None:
        found = integer_range(xs[0])
        found = found and range(min(found.start, most), min(found.stop, most + 1))
    elif (xs := operands_of(value, Opcode.MAXIMUM)) and (least := _whole_number(xs[1])) is not None:
        found = integer_range(xs[0])
        found = found and range(max(found.start, least), max(found.stop, least + 1))
    fits = found and (not whole or (found[0] in whole and found[-1] in whole))
    return found if fits else whole


class Affine(NamedTuple):
    """`codes` are bytes. `zero` and `scale` have their shape, and may be missing."""

    codes: SSAValue
    zero: SSAValue | None
    scale: SSAValue | None

    @staticmethod
    def of(value: SSAValue) -> Affine | None:
        op, dtype = value.owner, type_of(value).dtype
        if dtype in BYTES:
            return Affine(value, None, None)
        if isinstance(op, cinn.Cast) and type_of(op.operands[0]).dtype is DType.f32:
            value = op.operands[0] if dtype.is_float else value  # Halves may keep f32 precision.
        scale = zero = None
        if dtype.is_float and (xs := operands_of(value, Opcode.MULTIPLY)):
            value, scale = xs
        if xs := operands_of(value, Opcode.SUBTRACT):
            value, zero = xs
        op = value.owner
        if not isinstance(op, cinn.Cast) or op.type.dtype not in (DType.i32, DType.f32):
            return None
        if type_of(op.operands[0]).dtype not in BYTES:
            return None
        return Affine(op.operands[0], zero, scale)

    @property
    def has_byte_zero(self) -> bool:
        """Whether the zero is a value of the type of the codes."""
        if self.zero is None:
            return True
        found, dtype = integer_range(self.zero), type_of(self.codes).dtype
        return found is not None and dtype.lowest <= found[0] and found[-1] <= dtype.highest


class Quantized(NamedTuple):
    """An operand of a product: `views` of `source`. `zero` and `scale` have been through them."""

    source: Affine
    views: Views
    zero: Compact
    scale: Compact

    @staticmethod
    def of(graph: Graph, value: SSAValue) -> Quantized | None:
        views = Views.behind(value)
        if (source := Affine.of(views.source)) is None:
            return None
        ones = (1,) * type_of(views.source).rank
        zero, scale = (
            Compact.of(graph, x) if x else Compact(graph.fill(ones, default, DType.f32), ones)
            for x, default in ((source.zero, 0), (source.scale, 1))
        )
        zero, scale = zero.after(views), scale.after(views)
        return Quantized(source, views, zero, scale) if zero and scale else None
