"""The ops that hold a tensor expression: a region of stages, whose elements are `kernel` ops.

Sizes in the region are the function's own, and the axis `i` is `_i`.
"""

from xdsl.irdl import irdl_op_definition, operand_def, traits_def, var_operand_def
from xdsl.traits import IsTerminator

from ..dialects.base import Op, expect
from ..dialects.constraints import Symbol, value_def
from ..dialects.kernel import ops as kernel_ops
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim


@irdl_op_definition
class ReadOp(kernel_ops.Expression):
    """The element of an input or of an earlier stage."""

    name = "te.read"
    index = var_operand_def(kernel_ops.scalar_type(DType.i64))
    tensor = value_def(str)


@irdl_op_definition
class YieldOp(Op):
    name = "te.yield"
    value = operand_def(kernel_ops.ScalarType)
    traits = traits_def(IsTerminator())


@irdl_op_definition
class StageOp(Op):
    """The tensor `name`. At each value of `axes` it holds what its region yields, as `dtype`."""

    name = "te.stage"
    stage_name = value_def(str, "name")
    dtype = value_def(DType)
    axes = value_def(tuple[tuple[Symbol, Dim], ...])
    body = kernel_ops.body_def()

    def check(self) -> None:
        expect(isinstance(self.body.block.last_op, YieldOp), "a stage must end in a te.yield")
