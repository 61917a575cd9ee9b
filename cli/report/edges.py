"""Why a group did not fuse with one particular user. The planner keeps one reason for them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import cinn
from ...dialects.cinn.structure import outer_operands
from ...dialects.interfaces import Role, role_of
from ...transforms.host.memory import home_of


def _readers(x: SSAValue, group: Operation) -> Iterator[tuple[Operation, int]]:
    """The ops of `group` that read `x` or a view of it, with the operand's position."""
    for use in x.uses:
        if use.operation.parent_op() is group:
            if role_of(use.operation) is Role.VIEW:
                yield from _readers(use.operation.results[0], group)
            else:
                yield use.operation, use.index


def _own_reason(producer: Operation, user: Operation) -> str | None:
    values = [x for x in outer_operands(user) if home_of(x).owner is producer]
    for op, position in (found for x in values for found in _readers(x, user)):
        if role_of(op) is Role.CONTRACTION:
            return "a matrix product reads its operands from memory"
        if isinstance(op, cinn.Gather) and not position:
            return "it is indexed by data"
    if producer.parent is not user.parent:
        return "they lie on different sides of a branch or a loop"
    return None


def edge_reasons(
    reads: Sequence[Sequence[int]], groups: Mapping[int, Operation], planned: Mapping[int, str]
) -> dict[tuple[int, int], str]:
    """By (producer, user). `reads` has the sources of each step, of which some are `groups`."""
    before, after = [0] * len(reads), [0] * len(reads)  # Sets of steps, as bits.
    users: list[list[int]] = [[] for _ in reads]
    for n, sources in enumerate(reads):
        for source in sources:
            before[n] |= before[source] | 1 << source
            users[source].append(n)
    for n in reversed(range(len(reads))):
        for user in users[n]:
            after[n] |= after[user] | 1 << user
    found = {}
    for producer, user in ((x, n) for n in groups for x in reads[n] if x in groups):
        between = (after[producer] & before[user]).bit_count()
        if reason := _own_reason(groups[producer], groups[user]):
            found[producer, user] = reason
        elif between:
            steps = "1 step that needs" if between == 1 else f"{between} steps that need"
            found[producer, user] = f"the user waits for {steps} the producer's result"
        elif len(users[producer]) > 1:
            found[producer, user] = f"{len(users[producer])} steps read it, so it is stored"
        else:
            found[producer, user] = planned[producer]
    return found
