"""Lets a loop append to what it carries. Copying that in each iteration would be quadratic."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.graph import Graph
from ..dialects.sym import type_of
from .canonicalize import hoist_requirements
from .rewriting import blocks_of, replace


def _appends(op: Operation, body: Block) -> bool:
    """Whether `op` joins rows to a carried tensor, whose elements then stay where they are."""
    if not isinstance(op, cinn.Concat) or not isinstance(x := op.operands[0], BlockArgument):
        return False
    return x.block is body and set(op.type.shape[: op.props.axis]) <= {1} and not op.type.is_static


def _rewrite(op: cinn.Concat, body: Block) -> None:
    (carried, *rows), axis = op.operands, op.props.axis
    first: Operation = op
    while first.prev_op and not isinstance(
        first.prev_op, cinn.Bind | cinn.If | cinn.While | cinn.Require
    ):
        first = first.prev_op
    # Fusion may move a read within this run of ops, so all of them read the grown tensor.
    later, reader = set(), first
    while reader is not None:
        later |= set(reader.walk())
        reader = reader.next_op
    uses = [use for use in carried.uses if use.operation in later]
    graph, start = Graph.before_op(first), type_of(carried).shape[axis]
    x = graph.emit(cinn.Grow, graph.wrap(carried), shape=op.type.shape, proved=True)
    old = graph.value(x.narrow(axis, 0, start, proved=True))
    for use in uses:
        use.operation.operands[use.index] = old
    graph = Graph.before_op(op)
    x = graph.wrap(graph.value(x))
    for part in map(graph.wrap, rows):
        x = graph.emit(cinn.Update, x, part, axis=axis, start=start, proved=True)
        start += part.shape[axis]
    replace(op, [graph.value(x)])


@dataclass(frozen=True)
class AppendInLoopsPass(ModulePass):
    """Makes a concatenation onto a loop's own tensor into growth and an update in place."""

    name = "cinn-append-in-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hoist_requirements(op)  # As fusion will, which makes the runs of ops longer.
        for body in [x for x in blocks_of(op) if isinstance(x.parent_op(), cinn.While)]:
            for x in list(body.ops):
                if isinstance(x, cinn.Concat) and _appends(x, body):
                    _rewrite(x, body)
