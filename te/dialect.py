"""The `te` dialect. An op's region holds its stages, which `body.py` describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.ir import Block, Dialect
from xdsl.irdl import irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ..dialects import cinn, scalar
from ..dialects.base import Op
from ..dialects.cinn import Role
from ..dialects.constraints import TENSOR, opt_value_def, value_def
from ..dialects.effects import PureUnlessBinding
from ..dialects.graph import Graph
from ..dialects.graph.gradient import pull_back
from ..dialects.graph.tensor import Tensor as Value
from ..dialects.interfaces import CompositeInterface, FusionRole, PrimitiveInterface
from ..dialects.kernel import ops as kernel_ops
from ..dialects.scalar import Body, Operand, Stored, When, above
from ..dialects.sym import TensorType
from ..errors import ShapeError
from ..reference import Interpreter
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import Requirement
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from . import expr, views
from .body import ReadOp, StageOp, YieldOp
from .encoding import decode
from .expansion import Expansion
from .loops import LoopBuilder
from .placement import Placement
from .schedule import Stage
from .tensor import Tensor


def sizes_in(inputs: Sequence[Tensor], stages: Sequence[Stage]) -> list[str]:
    """The names of the sizes that a kernel uses."""
    dims = [dim for x in (*inputs, *(stage.tensor for stage in stages)) for dim in x.shape]
    for body in (stage.definition.body for stage in stages):
        dims += [axis.extent for axis in expr.axes_of(body).values()]
        dims += [x.value for x in expr.walk(body) if isinstance(x, expr.Index)]
    return sorted(frozenset().union(*map(dx.symbols, dims)) - scalar.axes_in(dims))


class Instance:
    """What an op holds, at the sizes of its graph."""

    def __init__(self, op: Op, operands: Sequence[Any]) -> None:
        self.inputs, self.stages = decode(op)
        sizes = op.props.sizes
        self.result = self.stages[-1].tensor
        self.sizes: dict[DimExpr, Dim] = {DimExpr.symbol(name): dim for name, dim in sizes}
        if missing := set(sizes_in(self.inputs, self.stages)) - set(map(str, self.sizes)):
            raise ShapeError(f"no value is given for the size {min(missing)}")
        if len(operands) != len(self.inputs):
            raise ShapeError(f"expected {len(self.inputs)} operands, found {len(operands)}")

    def shape(self, tensor: Tensor) -> Shape:
        return tuple(dx.substitute(dim, self.sizes) for dim in tensor.shape)

    def requirements(self) -> Iterator[Requirement]:
        for x in (stage.definition for stage in self.stages):
            axes = [*x.axes, *expr.axes_of(x.body).values()]
            needs = [
                Requirement(axis.extent, ">=", 0, f"the extent of {axis} must not be negative")
                for axis in axes
            ]
            for need in needs + x.bounds.requirements:
                lhs, rhs = (dx.substitute(dim, self.sizes) for dim in (need.lhs, need.rhs))
                yield Requirement(lhs, need.relation, rhs, need.reason)

    def expand(self, graph: Graph, operands: Sequence[Value]) -> Value:
        values = dict(zip(self.inputs, operands))
        for stage in self.stages:
            values[stage.tensor] = Expansion(graph, stage.definition, values, self.sizes).result()
        return values[self.result]


class _StagesOp(Op):
    """`inputs` has a [name, dtype, shape] for each operand, in the function's own sizes.

    `sizes` pairs the name of each of those with the graph's size that it stands for. `schedule`
    has the steps that were taken, each as [tensor, step, arguments...].
    """

    values = var_operand_def(TENSOR)
    sizes = value_def(tuple[tuple[str, Dim], ...])
    inputs = value_def(tuple[tuple[str, DType, tuple[str, ...]], ...])
    schedule = opt_value_def(tuple[tuple[str | int, ...], ...])
    result = result_def(TENSOR)
    body = kernel_ops.body_def()
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def check(self) -> None:
        Instance(self, self.operands)


@irdl_op_definition
class Compute(_StagesOp, CompositeInterface):
    """One tensor of a `te` function. Without a schedule it is primitives, else a `te.kernel`."""

    name = "te.compute"
    traits = traits_def(PureUnlessBinding())

    def decompose(self, graph: Graph, /, *operands: Value, **_: Any) -> Value:
        found, xs = Instance(self, operands), []
        for x, wanted in zip(operands, found.inputs):
            reason = f"{x} must fit {wanted}"
            if x.dtype is not wanted.type or x.rank != len(wanted.shape):
                raise ShapeError(reason)
            xs.append(x.conform(found.shape(wanted), reason))
        for need in found.requirements():
            graph.admit(need)
        if not self.attrs.get("schedule"):
            return found.expand(graph, xs)
        kernel = Kernel.create(properties=self.properties, regions=[self.body.clone()])
        return graph.emit_like(kernel, *xs, proved=True)


@irdl_op_definition
class Kernel(_StagesOp, PrimitiveInterface):
    """Stages that run as one kernel, in the loops that their schedule gives."""

    name = "te.kernel"
    traits = traits_def(FusionRole(Role.OPAQUE))

    @property
    def in_memory(self) -> tuple[int, ...]:
        return tuple(range(len(self.operands)))

    def infer(self, *types: TensorType, **_: Any) -> TensorType:
        found = Instance(self, types)
        for x, wanted in zip(types, found.inputs):
            if x.data != (found.shape(wanted), wanted.type):
                raise ShapeError(f"{x.describe()} must fit {wanted}")
        return TensorType.of(found.shape(found.result), found.result.type)

    def requirements(self, *types: TensorType, **_: Any) -> Iterator[Requirement]:
        return Instance(self, types).requirements()

    def compute(self, out: Stored, /, *operands: Operand, **_: Any) -> Body:
        found = Instance(self, operands)
        places = dict(zip(found.inputs, operands)) | {found.result: out}
        body = LoopBuilder(Placement(found.stages, found.sizes), places).build()
        # A read is hoisted out of the loops that it does not depend on, even if they are empty.
        has_elements = above(dx.minimum(1, *out.shape), 0)
        return body if has_elements.always_holds else (When(has_elements, body),)

    def gradient(self, grad: Value, result: Value, /, *operands: Value, **_: Any) -> list[Value]:
        """That of the definitions, without the schedule."""
        found = Instance(self, operands)
        return pull_back(lambda *xs: found.expand(grad.graph, xs), operands, grad)

    def reference(self, *arrays: Any, **_: Any) -> Any:
        """The definitions, without the schedule."""
        found = Instance(self, arrays)
        block = Block(arg_types=[TensorType.of(found.shape(x), x.type) for x in found.inputs])
        graph = Graph(block=block)
        graph.effect(cinn.Yield, found.expand(graph, list(map(graph.wrap, block.args))))
        return Interpreter({}).block(block, arrays)[0]


def dialect() -> Dialect:
    ops = [Compute, Kernel, StageOp, ReadOp, YieldOp, views.Index, views.View, views.PaddedView]
    return Dialect("te", ops, [])
