"""Scans as whole-tensor steps, which other compilers run in parallel as they do not a loop."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ...dialects import cinn, scalar
from ...dialects.graph import Tensor
from ...runtime.dtypes import DType
from ...transforms import rewriting


def _by_doubling(x: Tensor, kind: str, axis: int) -> Tensor:
    graph = x.graph

    def double(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        gap, totals = carried
        places = graph.iota(x.shape, axis) - gap
        before = graph.gather(totals, [places if n == axis else n for n in range(x.rank)])
        longer = graph.where(places >= 0, before.apply(scalar.COMBINERS[kind], totals), totals)
        return 2 * gap < x.shape[axis], [2 * gap, longer]

    one = graph.fill([], 1, DType.i64)
    return graph.loop(one < x.shape[axis], [one, x], double)[1]


def expand_scans(module: ModuleOp) -> None:
    for op in [x for block in rewriting.blocks_of(module) for x in block.ops]:
        if isinstance(op, cinn.Scan):
            graph = rewriting.graph_before(op)
            found = _by_doubling(graph.wrap(op.operands[0]), op.props.kind, op.props.axis)
            rewriting.replace(op, [graph.value(found)])
