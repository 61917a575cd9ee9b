"""The region that many calls run together."""

from xdsl.irdl import irdl_op_definition, region_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import IsolatedFromAbove

from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..base import expect
from ..constraints import TENSOR, Symbol, value_def
from ..sym import TensorType, type_of
from .structure import RegionOp, yielded


def row_bytes(merged: TensorType) -> int:
    return dx.fixed(dx.product(merged.shape[1:])) * merged.dtype.size


@irdl_op_definition
class Merged(RegionOp):
    """Runs its region once for all calls. In each call, every operand and result has `rows` rows.

    The region takes and yields them as `[total, ...]`, with the rows of one call after those of
    another, and knows no other size. Whoever adds one must see to it that its ops keep rows apart.
    """

    name = "cinn_op.merged"
    inputs = var_operand_def(TENSOR)
    rows = value_def(Dim)
    total = value_def(Symbol)
    outputs = var_result_def(TENSOR)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    def check(self) -> None:
        self.check_yields(len(self.results))
        args, rows, total = self.body.block.args, self.props.rows, self.props.total
        expect(len(args) == len(self.inputs), "operands and block arguments must pair up")
        pairs = zip([*self.inputs, *self.results], [*args, *yielded(self.body)])
        for own, merged in (map(type_of, pair) for pair in pairs):
            row = merged.shape[1:]
            has_rows = merged.shape[:1] == (total,) and all(isinstance(n, int) for n in row)
            expect(has_rows, f"{merged.describe()} must be {total} rows of a fixed shape")
            fits = own.dtype is merged.dtype and own.size == rows * dx.product(row)
            expect(fits, f"{own.describe()} is not {rows} rows of {merged.describe()}")
