"""Stores the weights of matrix products in the order in which the CPU's GEMM reads them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ....dialects import cinn
from ....dialects.cinn.reduction import parse_spec
from ....dialects.graph import Graph
from ....shape_infer import dim_expr as dx
from ....transforms.constants import Constants
from ....transforms.rewriting import blocks_of, checked_functions, remove_dead


@dataclass(frozen=True)
class PackWeightsPass(ModulePass):
    """Makes a constant right operand a view of panels: [columns / width, depth, width].

    `bytes` is the width of a panel's row, for f32 arithmetic the width of the GEMM's tile.
    """

    name = "cinn-pack-weights"

    bytes: int = 256

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        constants = Constants(op)
        for block in blocks_of(op):
            for x in list(block.ops):
                if isinstance(x, cinn.Contract) and x.operands[1] in constants:
                    self._pack(x, constants)
        for function in checked_functions(op):
            remove_dead(function.body.block)

    def _pack(self, op: cinn.Contract, constants: Constants) -> None:
        left, right, out = parse_spec(op.attrs["spec"])
        graph = Graph.before_op(op)
        weight = graph.wrap(op.operands[1])
        summed = [label for label in right if label not in out]
        column = next((k for k in reversed(out) if k in right and k not in left), None)
        if column is None or weight.shape[right.index(column)] == 1 or not weight.dtype.is_float:
            # No GEMM will read it, but its views are better applied once than in every run.
            if not isinstance(op.operands[1].owner, cinn.Parameter):
                op.operands[1] = constants.as_weight(op.operands[1], op)
            return
        order = [k for k in right if k not in (*summed, column)] + summed + [column]
        x = weight.transpose([right.index(label) for label in order])
        *outer, columns = x.shape
        lead, width = x.rank - 1 - len(summed), self.bytes // x.dtype.working.size
        panels = dx.ceildiv(columns, width)
        x = x.pad([0] * x.rank, [0] * len(outer) + [panels * width - columns])
        x = x.reshape([*outer, panels, width]).move_axis(-2, lead)
        packed = graph.wrap(constants.as_weight(graph.value(x), op))
        x = packed.move_axis(lead, -2).reshape([*outer, panels * width]).narrow(-1, 0, columns)
        op.operands[1] = graph.value(x.transpose([order.index(label) for label in right]))
