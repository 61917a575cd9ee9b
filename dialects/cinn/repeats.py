"""Two markers around the ops of a layer that runs several times in a row.

They are no region, so that the layer shares masks, constants and views with the rest of its block.
"""

from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, var_operand_def, var_result_def

from ...errors import ModelError
from ..base import Op, blaming, expect, label_of
from ..constraints import TENSOR, opt_value_def, value_def
from ..xdsl_internals import ops_in
from .sources import Parameter

MAX_COUNT = 4096


@irdl_op_definition
class Repeat(Op):
    """The ops up to the next `cinn_op.end_repeat` run `count` times.

    The first `carried` operands start the results that each turn hands to the next. Every other
    result has `count` operands, one for each turn. A parameter names the weights of `later` turns.
    Each row of `labels` has a location or a message of the first turn, then those of the others.
    """

    name = "cinn_op.repeat"
    inputs = var_operand_def(TENSOR)
    count = value_def(int)
    carried = value_def(int)
    labels = opt_value_def(tuple[tuple[str, ...], ...])
    outputs = var_result_def(TENSOR)

    def check(self) -> None:
        count, carried, types = self.props.count, self.props.carried, self.result_types
        expect(1 <= count <= MAX_COUNT, f"count must be from 1 to {MAX_COUNT}")
        wanted = [*types[:carried], *(x for x in types[carried:] for _ in range(count))]
        fits = 0 <= carried <= len(types) and list(self.operand_types) == wanted
        expect(fits, "it needs an operand for each carried result, and count for each other")
        rows = self.attrs.get("labels", ())
        expect(all(len(row) == count for row in rows), "each row of labels needs count entries")


@irdl_op_definition
class EndRepeat(Op):
    """Its first operands are carried. Its results are all its operands, turn after turn."""

    name = "cinn_op.end_repeat"
    values = var_operand_def(TENSOR)
    outputs = var_result_def(TENSOR)


def is_input(x: SSAValue) -> bool:
    """Whether `x` is an argument of its block, or stands for another one in each turn."""
    if isinstance(op := x.owner, Repeat):
        return x in op.results[op.props.carried :]
    return isinstance(op, Block)


def repeats_in(block: Block) -> Iterator[tuple[Repeat, list[Operation], EndRepeat]]:
    """Each pair of markers, with the ops between them."""
    start, layer = None, []
    for op in ops_in(block):
        if not isinstance(op, Repeat | EndRepeat):
            layer.append(op)
            continue
        with blaming(label_of(op)):
            is_paired = isinstance(op, Repeat) == (start is None)
            expect(is_paired, "the markers of repeats must come in pairs")
        if start is not None and isinstance(op, EndRepeat):
            yield start, layer, op
        start, layer = op if isinstance(op, Repeat) else None, []
    if start is not None:
        with blaming(label_of(start)):
            raise ModelError(f"it has no {EndRepeat.name}")


def verify_repeats(block: Block) -> None:
    """`block` is the body of a function."""
    placed: set[Operation] = set()
    for start, layer, end in repeats_in(block):
        count, carried = start.props.count, start.props.carried
        with blaming(label_of(end)):
            fits = end.operand_types[:carried] == start.result_types[:carried]
            expect(fits, "its first operands must have the types of the carried values")
            expect(end.result_types == end.operand_types * count, "it needs results for each turn")
        inner = [x for op in layer for x in op.walk() if isinstance(x, Parameter)]
        placed.update([start, end], (x for x in inner if len(x.names) == count))
    for op in (x for x in block.walk() if x not in placed):
        if isinstance(op, Repeat | EndRepeat) or (isinstance(op, Parameter) and op.varies):
            with blaming(label_of(op)):
                expect(isinstance(op, Parameter), "it must stand directly in a function")
                raise ModelError("later needs a name for each later turn of a repeat")
