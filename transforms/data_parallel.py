"""Sorting, compaction and scans as data-parallel steps, for targets on which one thread is slow."""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.graph import Graph, Tensor
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim
from . import rewriting

_MOST_SELECTED = 8
"""Up to this many, one reduction for each result costs less than a sort."""
_INDEX_BITS = 32


def _bitonic(g: Graph, keys: list[Tensor]) -> list[Tensor]:
    """Sorts along the last axis. Every exchange is upward, so any length works unpadded."""
    shape, last = keys[0].shape, keys[0].rank - 1

    def exchange(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        run, gap, *mine = carried
        here = g.iota(shape, last)
        partner = here ^ g.where(gap.eq(run), 2 * run - 1, gap)
        partner = g.where(partner < shape[last], partner, here)
        theirs = [g.gather(key, [*range(last), partner]) for key in mine]
        below = theirs[0] < mine[0]
        if len(mine) > 1:
            below = below | (theirs[0].eq(mine[0]) & (theirs[1] < mine[1]))
        swap = below ^ (partner < here)
        run = g.where(gap.eq(1), 2 * run, run)
        gap = g.where(gap.eq(1), run, gap.apply("shift_right", 1))
        return run < shape[last], [run, gap, *(g.where(swap, *two) for two in zip(theirs, mine))]

    one = g.fill([], 1, DType.i64)
    return g.loop(one < shape[last], [one, one, *keys], exchange)[2:]


def _smallest(g: Graph, key: Tensor, count: int) -> Tensor:
    found = [key.reduce("min", -1, keepdim=True)]
    while len(found) < count:
        rest = g.where(key > found[-1], key, DType.i64.highest)
        found.append(rest.reduce("min", -1, keepdim=True))
    return g.concat(found, -1)


def _arg_sort(g: Graph, keys: Tensor, count: Dim) -> Tensor:
    """A key of 32 bits shares an i64 with its position, so that no two are equal."""
    positions = g.iota(keys.shape, keys.rank - 1)
    if keys.dtype is DType.i64:
        return _bitonic(g, [keys, positions])[1].narrow(-1, 0, count, proved=True)
    joined = keys.cast(DType.i64) * 2**_INDEX_BITS + positions
    if isinstance(count, int) and 0 < count <= _MOST_SELECTED:
        first = _smallest(g, joined, count)
    else:
        first = _bitonic(g, [joined])[0].narrow(-1, 0, count, proved=True)
    return first & (2**_INDEX_BITS - 1)


def _scan(g: Graph, x: Tensor, *, accumulator: DType, **attrs: Any) -> Tensor:
    return g.emit(cinn.Scan, x.cast(accumulator), **attrs)


def _true_positions(g: Graph, mask: Tensor, count: Dim) -> Tensor:
    """The other positions all land in one spare place at the end."""
    places = g.where(mask, _scan(g, mask, kind="sum", axis=0, accumulator=DType.i64) - 1, count)
    room = g.fill([count + 1], 0, DType.i64)
    return g.scatter(room, [places], g.iota(mask.shape), proved=True).narrow(
        0, 0, count, proved=True
    )


_EXPANSIONS = {cinn.ArgSort: _arg_sort, cinn.TruePositions: _true_positions}


@dataclass(frozen=True)
class DataParallelPass(ModulePass):
    """Replaces a sort by a bitonic network, and a compaction by a scan and a scatter."""

    name = "cinn-data-parallel"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for x in [x for block in rewriting.blocks_of(op) for x in block.ops]:
            if isinstance(x, cinn.Scan) and x.attrs.get("accumulator"):
                graph = Graph.before_op(x)
                found = _scan(graph, graph.wrap(x.operands[0]), **x.attrs).cast(x.type.dtype)
                rewriting.replace(x, [graph.value(found)])
            elif isinstance(x, cinn.ArgSort | cinn.TruePositions):
                graph = rewriting.graph_before(x)
                found = _EXPANSIONS[type(x)](graph, graph.wrap(x.operands[0]), x.props.count)
                rewriting.replace(x, [graph.value(found)])
