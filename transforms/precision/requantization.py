"""Folds the division of a quantisation into the scales and the bias that come before it.

Every runtime for quantised models does so. It may move a value that lies within a rounding error
of the middle between two codes.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import cinn
from ...dialects.graph import Graph, Tensor
from ...dialects.scalar import Opcode
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ..constants import Constants
from ..rewriting import blocks_of, replace
from .affine import operands_of
from .views import Compact

_LINEAR = (Opcode.ADD, Opcode.MAXIMUM, Opcode.MINIMUM)
"""A positive factor can be moved from their results to their operands."""


def _is_integer(value: SSAValue) -> bool:
    """Whether it is a cast of integers, with or without a zero point."""
    value, *_ = operands_of(value, Opcode.SUBTRACT) or (value,)
    return isinstance(op := value.owner, cinn.Cast) and type_of(op.operands[0]).dtype.is_integer


class _Scaler:
    """Divides an expression by a number, if its leaves are constants and scaled integers."""

    def __init__(self, graph: Graph, constants: Constants, divisor: float) -> None:
        self.graph, self.constants, self.divisor = graph, constants, divisor

    def _constant(self, value: SSAValue) -> Tensor | None:
        values, blocks = Compact.of(self.graph, value)
        if set(blocks) - {1} or (values.value and values.value not in self.constants):
            return None
        return (values / self.divisor).broadcast(type_of(value).shape)

    def divided(self, value: SSAValue) -> Tensor | None:
        op = value.owner
        if (found := self._constant(value)) is not None:
            return found
        if (xs := operands_of(value, Opcode.MULTIPLY)) and _is_integer(xs[0]):
            scale = self._constant(xs[1])
            return None if scale is None else self.graph.wrap(xs[0]) * scale
        is_linear = isinstance(op, cinn.Elementwise) and op.opcode in _LINEAR
        is_moved = is_linear or isinstance(op, cinn.Transpose | cinn.Reshape)
        if not isinstance(op, cinn.Primitive) or not is_moved or not value.has_one_use():
            return None
        parts = [x for x in map(self.divided, op.operands) if x is not None]
        if len(parts) < len(op.operands):
            return None
        return self.graph.emit(type(op), *parts, proved=True, **op.attrs)


def _is_bare(value: SSAValue) -> bool:
    """Whether it only dequantises bytes. Their ties are common, so that division stays exact."""
    while isinstance(op := value.owner, cinn.Transpose | cinn.Reshape):
        value = op.operands[0]
    value, *_ = operands_of(value, Opcode.MULTIPLY) or (value,)
    value, *_ = operands_of(value, Opcode.SUBTRACT) or (value,)
    return isinstance(op := value.owner, cinn.Cast) and type_of(op.operands[0]).dtype.size <= 2


def fold_requantization(module: ModuleOp, constants: Constants) -> None:
    for op in [
        x for block in blocks_of(module) for x in block.ops if isinstance(x, cinn.Elementwise)
    ]:
        xs = operands_of(op.operands[0], Opcode.DIVIDE) if op.opcode is Opcode.ROUND else None
        if not xs or op.type.dtype is not DType.f32 or not isinstance(xs[1].owner, cinn.Fill):
            continue
        divisor = xs[1].owner.props.value
        if isinstance(divisor, float) and 1e-20 < divisor < 1e20 and not _is_bare(xs[0]):
            graph = Graph.before_op(op)
            if (found := _Scaler(graph, constants, divisor).divided(xs[0])) is not None:
                replace(op, [graph.value(found.apply("round"))])
