"""The builtin types of the loop level, and the constraints on them."""

from functools import cache
from typing import Any

from xdsl.dialects import builtin
from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType, MemRefType, VectorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import AttrConstraint, EqAttrConstraint, base

from ..runtime.dtypes import DType
from .literals import BUILTIN_TYPES

INDEX = IndexType()
BOOL = builtin.i1
HALVES = (builtin.f16, builtin.bf16)
"""They are stored, selected and converted. Arithmetic is done in f32."""


@cache
def element_type(dtype: DType) -> Attribute:
    """The type of a value in a register. Integers are signless."""
    return IntegerType(dtype.bits) if dtype.is_integer else BUILTIN_TYPES[dtype]


@cache
def memory_type(dtype: DType) -> MemRefType[Any]:
    """A bool takes a byte."""
    stored = DType.i8 if dtype is DType.bool else dtype
    return MemRefType(element_type(stored), [builtin.DYNAMIC_INDEX])


WORDS = MemRefType(INDEX, [builtin.DYNAMIC_INDEX])
BYTES = memory_type(DType.i8)
FRAME: AttrConstraint = MemRefType.constr(
    element_type=base(IndexType) | EqAttrConstraint(builtin.i64)
)
"""The words of a call, which `runtime/frame.py` describes."""


@cache
def shaped(element: Attribute, lanes: int) -> Attribute:
    """A vector of `element`, or with no lanes `element` itself."""
    return VectorType(element, [lanes]) if lanes else element


def lanes_of(x: SSAValue) -> int:
    return x.type.shape.data[0].data if isinstance(x.type, VectorType) else 0


def element_of(x: SSAValue) -> Attribute:
    return x.type.element_type if isinstance(x.type, VectorType | MemRefType) else x.type


def is_integer(x: SSAValue) -> bool:
    """Whether `x` is an integer or an index, or a vector of them."""
    return not isinstance(x.type, MemRefType) and isinstance(element_of(x), IntegerType | IndexType)


def is_float(x: SSAValue) -> bool:
    return not isinstance(x.type, MemRefType) and isinstance(element_of(x), AnyFloat)


def bits_of(x: SSAValue) -> int:
    """The width of one lane of an integer or a float."""
    element = element_of(x)
    return element.bitwidth if isinstance(element, IntegerType | AnyFloat) else 64
