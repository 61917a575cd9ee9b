"""Proves that runs of ops are turns of one layer. Whatever it does not prove stays flat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn
from ...dialects.base import own_key
from ...dialects.cinn.repeats import MAX_COUNT
from ...dialects.cinn.structure import outer_operands
from ...dialects.xdsl_internals import ops_in


def signature(op: Operation) -> object:
    """Equal for ops that differ at most in their operands, their regions and what a turn names."""
    if isinstance(op, cinn.Parameter | cinn.Assert):
        return op.name, op.result_types
    return own_key(op)


@dataclass
class Turn:
    """What stands for each op and each value of the first turn in another."""

    ops: dict[Operation, Operation] = field(default_factory=dict)
    values: dict[SSAValue, SSAValue] = field(default_factory=dict)

    def pair(self, first: Operation, op: Operation) -> bool:
        """Whether `op` does what `first` does, given that their signatures are equal."""
        if len(first.operands) != len(op.operands):
            return False
        for x, y in zip(first.operands, op.operands):
            if self.values.setdefault(x, y) is not y or x.type != y.type:
                return False
        self.ops[first] = op
        self.values.update(zip(first.results, op.results))
        return all(self._pair_blocks(a.block, b.block) for a, b in zip(first.regions, op.regions))

    def _pair_blocks(self, first: Block, block: Block) -> bool:
        these, those = ops_in(first), ops_in(block)
        if first.arg_types != block.arg_types or len(these) != len(those):
            return False
        self.values.update(zip(first.args, block.args))
        return all(signature(a) == signature(b) and self.pair(a, b) for a, b in zip(these, those))


class Layers(NamedTuple):
    """The `turns` of `layer`, of which it is the first, and what its outer values are to them."""

    layer: Sequence[Operation]
    turns: list[Turn]
    carried: dict[SSAValue, SSAValue]
    """For each, the value of the layer that takes its place in the next turn."""
    inputs: list[SSAValue]
    """Arguments of the function, of which each turn has its own."""
    weights: list[SSAValue]
    shared: list[SSAValue]

    def continues_with(self, turn: Turn) -> bool:
        own, before = turn.values, self.turns[-1].values
        return (
            all(own[x] is before[source] for x, source in self.carried.items())
            and all(isinstance(own[x].owner, Block) for x in self.inputs)
            and all(isinstance(own[x].owner, cinn.Parameter) for x in self.weights)
            and all(own[x] is x for x in self.shared)
        )


def _turn(layer: Sequence[Operation], ops: Sequence[Operation]) -> Turn | None:
    turn = Turn()
    return turn if all(map(turn.pair, layer, ops)) else None


def match_layers(ops: Sequence[Operation], period: int) -> Layers | None:
    """As many turns as `ops` start with. Their signatures must repeat with `period`."""
    layer, count = ops[:period], min(len(ops) // period, MAX_COUNT)
    turns = (_turn(layer, ops[n * period : (n + 1) * period]) for n in range(count))
    first, second = next(turns, None), next(turns, None)
    if first is None or second is None:
        return None
    found, inside = Layers(layer, [first], {}, [], [], []), set(layer)
    for x in dict.fromkeys(x for op in layer for x in outer_operands(op) if x.owner not in inside):
        if (later := second.values[x]) is x:
            found.shared.append(x)
        elif later.owner in inside:
            found.carried[x] = later
        elif isinstance(x.owner, cinn.Parameter):
            found.weights.append(x)
        elif isinstance(x.owner, Block):
            found.inputs.append(x)
        else:
            return None
    turn = second
    while turn is not None and found.continues_with(turn):
        found.turns.append(turn)
        turn = next(turns, None)
    return found
