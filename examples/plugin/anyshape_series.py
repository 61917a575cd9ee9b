"""A plug-in with an op of each kind, and a pass for each stage.

| Name | Shows |
|---|---|
| `series.difference`, `series-cancel` | a `cinn.Primitive`, and a pass over primitives |
| `series.reverse`, `series-raise` | an IRDL op with a fold, and a pattern that raises it |
| `series-reciprocals` | a pass over kernels |
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from anyshape import ShapeError
from anyshape.dialects import cinn, kernel, pd, scalar
from anyshape.dialects.interfaces import FusionRole, PrimitiveInterface, Role
from anyshape.dialects.sym import TensorType
from anyshape.shape_infer.constraints import Requirement
from anyshape.transforms.rewriting import graph_before, remove_dead, replace
from xdsl.dialects.builtin import I64, IntegerAttr, i64
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter
from xdsl.universe import Universe


class Difference(cinn.Primitive):
    """Each element less the one before it along `axis`, which gets shorter by one."""

    name = "series.difference"
    role = cinn.Role.ELEMENTWISE

    @staticmethod
    def infer(x, *, axis):
        if axis not in range(x.rank):
            raise ShapeError(f"axis {axis} is out of range for {x.describe()}")
        return TensorType.of([n - 1 if a == axis else n for a, n in enumerate(x.shape)], x.dtype)

    @staticmethod
    def requirements(x, *, axis):
        yield Requirement(x.shape[axis], ">=", 1, "a series must not be empty")

    @staticmethod
    def compute(index, x, *, axis):
        return x[[i + 1 if a == axis else i for a, i in enumerate(index)]] - x[index]

    @staticmethod
    def reference(x, *, axis):
        return np.diff(x, axis=axis)


@dataclass(frozen=True)
class CancelPass(ModulePass):
    """Replaces the differences of a running sum of integers by the integers."""

    name = "series-cancel"

    def apply(self, ctx, op):
        for x in [x for x in op.walk() if isinstance(x, Difference)]:
            scan, axis = x.operands[0].owner, x.props.axis
            summed = isinstance(scan, cinn.Scan) and scan.attrs == {"kind": "sum", "axis": axis}
            if summed and x.type.dtype.is_integer:  # Floats would round differently.
                graph = graph_before(x)
                rest = graph.wrap(scan.operands[0]).narrow(axis, 1, x.type.shape[axis])
                replace(x, [graph.value(rest)])
        remove_dead(op.body.block)


@irdl_op_definition
class ReverseOp(IRDLOperation, PrimitiveInterface, HasFolderInterface):
    """Its operand, backwards along `axis`."""

    name = "series.reverse"
    x = operand_def(TensorType)
    axis = prop_def(IntegerAttr[I64])
    result = result_def(TensorType)
    traits = traits_def(FusionRole(Role.VIEW))
    assembly_format = "$x `along` $axis attr-dict `:` type($x) `->` type($result)"

    def infer(self, x):
        if self.axis.value.data not in range(x.rank):
            raise ShapeError(f"axis {self.axis.value.data} is out of range for {x.describe()}")
        return x

    def compute(self, index, x):
        axis, source = self.axis.value.data, list(index)
        source[axis] = x.shape[axis] - 1 - index[axis]
        return x[source]

    def reference(self, x):
        return np.flip(x, self.axis.value.data)

    def fold(self):
        inner = self.x.owner
        return [inner.x] if isinstance(inner, ReverseOp) and inner.axis == self.axis else None


class RaiseFlip(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: pd.Flip, rewriter):
        axes, rank = op.props.axis, op.x.type.rank
        if len(axes) == 1 and rank:
            new = ReverseOp(
                operands=[op.x],
                result_types=[op.result.type],
                properties={"axis": IntegerAttr(axes[0] % rank, i64)},
            )
            new.location = op.location
            rewriter.replace(op, new)


@dataclass(frozen=True)
class RaisePass(ModulePass):
    """Replaces each `pd_op.flip` of one axis by a `series.reverse`."""

    name = "series-raise"

    def apply(self, ctx, op):
        PatternRewriteWalker(RaiseFlip()).rewrite_module(op)


def _multiplied(node):
    """A division by a power of two as a product, which gives the same bits."""
    if node.opcode is scalar.Opcode.DIVIDE and isinstance(divisor := node.args[1], scalar.Const):
        fraction, exponent = math.frexp(divisor.value)
        if fraction == 0.5 and abs(exponent) < 100:
            return node.args[0] * (1 / divisor.value)
    return node


@dataclass(frozen=True)
class ReciprocalsPass(ModulePass):
    """Replaces divisions by powers of two in kernels."""

    name = "series-reciprocals"

    def apply(self, ctx, op):
        for function in [x for x in op.ops if isinstance(x, kernel.Func)]:
            old = function.read()
            body = scalar.map_values(old.body, lambda root: scalar.rewrite(root, _multiplied))
            Rewriter.replace_op(function, kernel.Func.of(dataclasses.replace(old, body=body)))


UNIVERSE = Universe(
    all_dialects={"series": lambda: Dialect("series", [Difference, ReverseOp])},
    all_passes={x.name: lambda x=x: x for x in (CancelPass, RaisePass, ReciprocalsPass)},
)
