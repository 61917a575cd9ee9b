"""The `te` dialect. `encoding.py` describes `inputs`, `stages` and `schedule`; `sizes` pairs each
name of a size in them with the graph's size that it stands for.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.ir import Block, Dialect

from ..dialects import cinn, scalar
from ..dialects.cinn import Primitive, Role
from ..dialects.graph import Graph
from ..dialects.graph.tensor import Tensor as Value
from ..dialects.pd import Composite
from ..dialects.scalar import Body, Operand, Stored, When
from ..dialects.sym import TensorType
from ..errors import ShapeError
from ..reference import Interpreter
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import Requirement
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from . import expr, views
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
        dims += [x.info for x in expr.walk(body) if x.kind == "index"]
    return sorted(frozenset().union(*map(dx.symbols, dims)) - scalar.axes_in(dims))


class Instance:
    """The attributes of an op, read."""

    def __init__(self, operands: Sequence[Any], sizes: Any, **attrs: Any) -> None:
        self.inputs, self.stages = decode(**attrs)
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


class Compute(Composite):
    """One tensor of a `te` function. Without a schedule it is primitives, else a `te.kernel`."""

    name = "te.compute"

    @staticmethod
    def decompose(
        graph: Graph, *operands: Value, sizes: Any, inputs: Any, stages: Any, schedule: Any = ()
    ) -> Value:
        attrs = {"sizes": sizes, "inputs": inputs, "stages": stages, "schedule": schedule}
        found, xs = Instance(operands, **attrs), []
        for x, wanted in zip(operands, found.inputs):
            reason = f"{x} must fit {wanted}"
            if x.dtype is not wanted.type:
                raise ShapeError(reason)
            xs.append(x.conform(found.shape(wanted), reason))
        for need in found.requirements():
            graph.admit(need)
        return (
            graph.emit(Kernel, *xs, proved=True, **attrs) if schedule else found.expand(graph, xs)
        )


class Kernel(Primitive):
    """Stages that run as one kernel, in the loops that their schedule gives."""

    name = "te.kernel"
    role = Role.OPAQUE

    @property
    def in_memory(self) -> tuple[int, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return tuple(range(len(self.operands)))

    @staticmethod
    def infer(*xs: TensorType, sizes: Any, inputs: Any, stages: Any, schedule: Any) -> TensorType:
        found = Instance(xs, sizes, inputs=inputs, stages=stages, schedule=schedule)
        for x, wanted in zip(xs, found.inputs):
            if x.data != (found.shape(wanted), wanted.type):
                raise ShapeError(f"{x.describe()} must fit {wanted}")
        return TensorType.of(found.shape(found.result), found.result.type)

    @staticmethod
    def requirements(*xs: TensorType, **attrs: Any) -> Iterator[Requirement]:
        return Instance(xs, **attrs).requirements()

    @staticmethod
    def compute(out: Stored, *xs: Operand, **attrs: Any) -> Body:
        found = Instance(xs, **attrs)
        places = dict(zip(found.inputs, xs)) | {found.result: out}
        body = LoopBuilder(Placement(found.stages, found.sizes), places).build()
        # A read is computed outside the loops that it does not depend on, even if they are empty.
        some = dx.minimum(1, *out.shape) - 1
        return body if some == 0 else (When(some, body),)

    @staticmethod
    def reference(*arrays: Any, **attrs: Any) -> Any:
        """The definitions, without the schedule."""
        found = Instance(arrays, **attrs)
        block = Block(arg_types=[TensorType.of(found.shape(x), x.type) for x in found.inputs])
        graph = Graph(block=block)
        graph.effect(cinn.Yield, found.expand(graph, list(map(graph.wrap, block.args))))
        return Interpreter({}).block(block, arrays)[0]


def dialect() -> Dialect:
    return Dialect("te", [Compute, Kernel, views.Index, views.View, views.PaddedView], [])
