"""Keeps one of several equal layers, so that later passes do their work once.

It runs once layouts are settled and weights are packed, since those look across a layer's edge.
The edge is put where fusion would end a kernel anyway, so the kernels are those of the flat graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.base import label_of
from ...dialects.cinn import Role
from ...dialects.cinn.repeats import repeats_in
from ...dialects.interfaces import role_of
from ...dialects.literals import literal, to_attribute
from ...dialects.xdsl_internals import ops_in
from ..canonicalize import hoist_requirements
from ..rewriting import checked_functions, erase, remove_dead
from .edges import ends_kernel, first_edge, is_edge, users_of
from .matching import Layers, Turn, match_layers, signature
from .periods import MIN_TURNS, Run, best_run

MAX_MULTIPLE = 8
"""Layers that differ only in the mask that they read repeat with a multiple of their period."""
MAX_SEARCHES = 32


def _starts_well(found: Layers, earlier: set[Operation]) -> bool:
    """An earlier layer must read what all share, so that work on that stays out of the repeat."""
    computed = (x for x in found.shared if role_of(x.owner) not in (Role.SOURCE, Role.MEMORY))
    is_shared = all(not earlier.isdisjoint(users_of(x)) for x in computed)
    return is_shared and is_edge(found.carried, earlier)


def _ends_well(found: Layers) -> bool:
    last = found.turns[-1]
    values, earlier = [last.values[x] for x in found.carried.values()], set(last.ops.values())
    return is_edge(values, earlier) and not any(earlier.issuperset(users_of(x)) for x in values)


def _results(found: Layers) -> list[SSAValue] | None:
    """What leaves the turns, carried values first. None if one might have been fused instead."""
    results = list(found.carried.values())
    inside = {op for turn in found.turns for op in turn.ops.values()}
    for x in [x for op in found.layer for x in op.results if x not in results]:
        own = (turn.values[x] for turn in found.turns)
        leaving = [y for y in own if any(use.operation not in inside for use in y.uses)]
        if not all(map(ends_kernel, leaving)):
            return None
        if leaving:
            results.append(x)
    return results


def _labels(turns: list[Turn]) -> tuple[tuple[str, ...], ...]:
    rows: dict[str, tuple[str, ...]] = {}
    for op in turns[0].ops:
        if label_of(op) not in rows:
            rows[label_of(op)] = tuple(label_of(turn.ops[op]) for turn in turns)
        if isinstance(op, cinn.Assert):
            rows[op.props.message] = tuple(
                literal(turn.ops[op].properties, "message") for turn in turns
            )
    return tuple(row for row in rows.values() if len(set(row)) > 1)


def _name_later_weights(op: Operation, parameters: Sequence[Operation | Block]) -> None:
    first, *later = (x.props.name for x in parameters if isinstance(x, cinn.Parameter))
    if set(later) != {first}:
        op.properties["later"] = to_attribute(tuple(later))


def _outline(found: Layers, results: list[SSAValue]) -> None:
    layer, turns, block = found.layer, found.turns, found.layer[0].parent
    assert block is not None
    stand_ins = [*found.carried, *found.inputs]
    operands = [*found.carried, *(turn.values[x] for x in found.inputs for turn in turns)]
    attrs = {"count": len(turns), "carried": len(found.carried), "labels": _labels(turns)}
    start = cinn.Repeat.make(operands, [x.type for x in stand_ins], attrs, layer[0].location)
    block.insert_op_before(start, layer[0])
    renamed: dict[SSAValue, SSAValue] = dict(zip(stand_ins, start.results))
    for x in found.weights:
        assert isinstance(x.owner, Operation)
        block.insert_op_before(weight := x.owner.clone(renamed), layer[0])
        _name_later_weights(weight, [turn.values[x].owner for turn in turns])
    for op in turns[0].ops:
        if isinstance(op, cinn.Parameter):
            _name_later_weights(op, [turn.ops[op] for turn in turns])
        elif not renamed.keys().isdisjoint(op.operands):
            op.operands = [renamed.get(x, x) for x in op.operands]
    leaving = [turn.values[x] for turn in turns for x in results]
    end = cinn.EndRepeat.make(results, [x.type for x in leaving], {}, layer[-1].location)
    block.insert_op_after(end, layer[-1])
    for old, new in zip(leaving, end.results):
        old.replace_uses_with_if(
            new, lambda use: use.operation is not end and use.operation not in turns[0].ops
        )
    for turn in reversed(turns[1:]):
        for op in reversed(layer):
            erase(turn.ops[op])


class _Search:
    """Over the ops of a function's body but for its parameters, which may stand anywhere."""

    def __init__(self, block: Block, min_ops: int) -> None:
        self.ops = [x for x in ops_in(block)[:-1] if not isinstance(x, cinn.Parameter)]
        self.min_ops = min_ops
        numbers: dict[object, int] = {}
        self.tokens = [numbers.setdefault(signature(x), len(numbers)) for x in self.ops]

    def _layers(self, start: int, stop: int, period: int) -> tuple[Layers, list[SSAValue]] | None:
        """The first turn starts at an edge in one of the first three periods."""
        if (edge := first_edge(self.ops[start:stop], period)) is None:
            return None
        for first in range(start + edge, start + 3 * period, period):
            found = match_layers(self.ops[first:stop], period)
            if found is None or not _starts_well(found, set(self.ops[:first])):
                continue
            if not _ends_well(found):
                found.turns.pop()
            if len(found.turns) >= MIN_TURNS and (results := _results(found)):
                return found, results
        return None

    def _outline_run(self, run: Run) -> tuple[int, int]:
        """Gives the range of ops that is dealt with."""
        best, most = None, 0
        for period in range(run.period, MAX_MULTIPLE * run.period + 1, run.period):
            if MIN_TURNS * period > run.stop - run.start or 2 * most > run.repeated:
                break
            found = self._layers(run.start, run.stop, period)
            if found and (saved := (len(found[0].turns) - 1) * period) > most:
                best, most = found, saved
        if best is None or most < self.min_ops:
            return run.start, run.stop
        first = self.ops.index(best[0].layer[0])
        _outline(*best)
        return first, first + most + len(best[0].layer)

    def run(self) -> bool:
        """Whether it has outlined anything."""
        waiting = [(0, len(self.ops))]
        for low, high in itertools.islice(waiting, MAX_SEARCHES):
            run = best_run(self.tokens[low:high])
            if run is not None and run.repeated >= self.min_ops:
                start, stop = self._outline_run(Run(low + run.start, low + run.stop, run.period))
                waiting += [(low, start), (stop, high)]
        return any(op.parent is None for op in self.ops)


@dataclass(frozen=True)
class OutlineLayersPass(ModulePass):
    """Makes equal layers that follow each other a `cinn_op.repeat`, if that saves `min_ops` ops."""

    name = "cinn-outline-layers"

    min_ops: int = 64

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hoist_requirements(op)
        for function in checked_functions(op):
            block = function.body.block
            if not any(repeats_in(block)) and _Search(block, self.min_ops).run():
                remove_dead(block)
