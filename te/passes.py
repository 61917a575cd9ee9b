"""The pass that sets hand-written schedules aside, for a target whose loops are of other kinds."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.graph import Graph
from ..transforms.fusion.groups import dissolve
from ..transforms.rewriting import blocks_of, replace
from .dialect import Instance, Kernel


@dataclass(frozen=True)
class UnschedulePass(ModulePass):
    """Replaces each hand-scheduled kernel by primitives, which get the automatic schedule."""

    name = "te-unschedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        blocks = blocks_of(op, groups=True)
        for x in [x for block in blocks for x in block.ops if isinstance(x, Kernel)]:
            graph, group = Graph.before_op(x), x.parent_op()
            operands = list(map(graph.wrap, x.operands))
            replace(x, [graph.value(Instance(x, operands).expand(graph, operands))])
            if isinstance(group, cinn.Group):
                dissolve(group)
