"""`cinn_op.merged` on buffers."""

from xdsl.irdl import irdl_op_definition, traits_def, var_operand_def, var_result_def
from xdsl.traits import IsolatedFromAbove

from ...shape_infer.dim_expr import Dim
from ..base import Op, expect
from ..constraints import Symbol, value_def
from .ops import BufferType, body_def


@irdl_op_definition
class Merged(Op):
    """Runs its region on the `rows` rows of every call, which are `total` in all.

    `reads` and `writes` have the bytes of one row of each operand and result.
    """

    name = "host.merged"
    buffers = var_operand_def(BufferType)
    rows = value_def(Dim)
    total = value_def(Symbol)
    reads = value_def(tuple[int, ...])
    writes = value_def(tuple[int, ...])
    outputs = var_result_def(BufferType)
    body = body_def()
    traits = traits_def(IsolatedFromAbove())

    def check(self) -> None:
        counts = {len(self.buffers), len(self.body.block.args), len(self.props.reads)}
        expect(len(counts) == 1, "operands, block arguments and reads must pair up")
        expect(len(self.outputs) == len(self.props.writes), "results and writes must pair up")
        parent = self.parent_op()
        expect(parent and parent.name == "host.func", "it must stand directly in a host.func")
