"""The `device` dialect: what GPU kernels need beside the loop dialects and xDSL's `gpu`."""

from typing import ClassVar, Literal

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType
from xdsl.ir import Dialect
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    result_def,
    var_operand_def,
)

from ..runtime.dtypes import DType
from .base import Op, expect
from .constraints import value_def
from .loop_types import FRAME, bits_of, element_of, is_float, shaped

KERNEL = "device.reads"
"""Marks a function as a GPU kernel, and lists the arguments that it only reads."""
MOST_THREADS = "device.threads"
"""The most threads that a block of that kernel has."""
ALIGN = "align"
"""On a `vector.load` or `vector.store` of such a kernel: its alignment in bytes."""
_SHUFFLED = (*map(IntegerType, (1, 8, 16, 32, 64)), builtin.f32, builtin.f64)


@irdl_op_definition
class Shuffle(Op):
    """The value in the lane of this warp whose number is this lane's xor `mask`."""

    name = "device.shuffle"
    T: ClassVar = VarConstraint("T", AnyAttr())
    value = operand_def(T)
    mask = value_def(int)
    result = result_def(T)

    def check(self) -> None:
        expect(self.value.type in _SHUFFLED, "expected an integer, an f32 or an f64")
        expect(self.props.mask in range(32), "the mask must be from 0 to 31")


@irdl_op_definition
class Shared(Op):
    """`size` elements that the threads of a block share."""

    name = "device.shared"
    size = value_def(int)
    result = result_def(MemRefType)

    def check(self) -> None:
        expect(self.props.size in range(1 << 16), "the size must be from 0 to 65,535")


@irdl_op_definition
class Atomic(Op):
    """Combines `value` with an element of memory, by the LLVM operation `kind`."""

    name = "device.atomic"
    value = operand_def()
    base = operand_def(MemRefType)
    offset = operand_def(IndexType)
    kind = value_def(Literal["add", "fadd", "max", "min", "umax", "umin"])

    def check(self) -> None:
        held, kind = element_of(self.base), self.props.kind
        expect(self.value.type == held, f"the memory holds {held}, not {self.value.type}")
        fits = is_float(self.value) == (kind == "fadd") and bits_of(self.value) >= 32
        expect(fits, f"there is no atomic {kind} of {held}")


@irdl_op_definition
class Approximate(Op):
    """The hardware's f32 `kind`, to within two ulps."""

    name = "device.approximate"
    T: ClassVar = VarConstraint("T", AnyAttr())
    value = operand_def(T)
    kind = value_def(Literal["exp2", "flushed_exp2", "reciprocal"])
    result = result_def(T)

    def check(self) -> None:
        expect(is_float(self.value) and bits_of(self.value) == 32, "expected f32")


@irdl_op_definition
class Fragments(Op):
    """The lanes' offsets in shared memory name the rows of four 8 x 8 tiles of halves.

    Each lane gets a pair from each tile, which is transposed first if `flipped`.
    """

    name = "device.fragments"
    base = operand_def(MemRefType)
    offset = operand_def(IndexType)
    flipped = value_def(bool)
    result = result_def(shaped(builtin.i32, 4))


@irdl_op_definition
class Mma(Op):
    """A warp's 16 x 8 x 16 product of `dtype`: takes a lane's 4 and 2 pairs, and its 4 totals."""

    name = "device.mma"
    args = var_operand_def()
    dtype = value_def(DType)
    result = result_def(shaped(builtin.f32, 4))

    def check(self) -> None:
        expect(self.props.dtype in (DType.f16, DType.bf16), "the dtype is f16 or bf16")
        is_typed = list(self.args.types) == [builtin.i32] * 6 + [builtin.f32] * 4
        expect(is_typed, "expected six i32 and four f32")


@irdl_op_definition
class Launch(Op):
    """Runs the function `kernel` in `blocks` blocks of `width` by `height` threads."""

    name = "device.launch"
    frame = operand_def(FRAME)
    blocks = operand_def(IndexType)
    width = operand_def(IndexType)
    height = operand_def(IndexType)
    args = var_operand_def()
    kernel = value_def(str)


def dialect() -> Dialect:
    return Dialect("device", [Shuffle, Shared, Atomic, Approximate, Fragments, Mma, Launch], [])
