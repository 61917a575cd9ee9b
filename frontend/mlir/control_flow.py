"""`scf`, `cf.assert` and `func.call` on tensors and scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn
from ...dialects.graph import Tensor
from ...dialects.graph.tracer import BranchFailed
from ...dialects.native import INTEGER_PREDICATES
from ...errors import UnsupportedError
from ...shape_infer.constraints import Requirement
from .reader import in_sequence, option
from .values import UpstreamReader

reads = UpstreamReader.reads


def _results(r: UpstreamReader, block: Block, args: Sequence[Any] = ()) -> list[Tensor]:
    return r.tensors(r.block(block, args))


@reads("func.call")
def call(r: UpstreamReader, op: Operation) -> list[Any]:
    return r.call(op, option(op, "callee"), [r.values[x] for x in op.operands])


def _requirement(r: UpstreamReader, holds: SSAValue, message: str) -> Requirement | None:
    """What `holds` says, if it compares two sizes."""
    if not isinstance(op := holds.owner, Operation) or op.name != "arith.cmpi":
        return None
    a, b = map(r.known, op.operands)
    if a is None or b is None:
        return None
    sides = {"eq": (a, b), "sge": (a, b), "sgt": (a, b + 1), "sle": (b, a), "slt": (b, a + 1)}
    if (predicate := INTEGER_PREDICATES[option(op, "predicate")]) not in sides:
        return None
    lhs, rhs = sides[predicate]
    return Requirement(lhs, "==" if predicate == "eq" else ">=", rhs, message)


@reads("cf.assert")
def assertion(r: UpstreamReader, op: Operation) -> None:
    if r.guard is not None:
        raise UnsupportedError("an assertion cannot stand in a branch inside a linalg op")
    message = option(op, "msg")
    if r.nest:
        r.graph.check(r.tensor(op.operands[0]).broadcast(r.nest.shape), message)
    elif need := _requirement(r, op.operands[0], message):
        r.graph.admit(need, message)
    elif (holds := r.tensor(op.operands[0])).data is None or not holds.data.item():
        r.graph.effect(cinn.Assert, holds, message=message)


@reads("scf.if")
def branch(r: UpstreamReader, op: Operation) -> list[Tensor]:
    condition = r.tensor(op.operands[0])
    then, otherwise = (lambda x=x: _results(r, x.block) if x.blocks else [] for x in op.regions)
    if r.nest:
        with r.inside(r.nest, condition):
            taken = then()
        with r.inside(r.nest, ~condition):
            return [r.graph.where(condition, a, b) for a, b in zip(taken, otherwise())]
    try:
        return r.graph.cond(condition, then, otherwise)
    except BranchFailed as failed:
        r.graph.check(~condition if failed.taken_if else condition, str(failed))
        return otherwise() if failed.taken_if else then()


def _whole(r: UpstreamReader, xs: Sequence[Tensor]) -> list[Tensor]:
    """Inside a nest, what a loop carries may come to vary along every axis."""
    return [x.broadcast(r.nest.shape) for x in xs] if r.nest else list(xs)


@reads("scf.for")
def counted_loop(r: UpstreamReader, op: Operation) -> list[Tensor]:
    """Inside a nest, where the bounds may vary, it runs as often as the longest needs."""
    graph, (start, stop, step, *first) = r.graph, r.tensors(op.operands)
    counts = (stop - start + step - 1) // step
    offset, stride = r.known(op.operands[0]), r.known(op.operands[2])

    def iteration(number: Tensor, carried: list[Tensor]) -> list[Tensor]:
        if offset is None or stride is None:
            counter = start + number * step
        else:
            counter = offset + graph.bind(number) * stride
        with r.inside(r.nest, number < counts if counts.rank else None):
            following = _whole(r, _results(r, op.regions[0].block, [counter, *carried]))
        if not counts.rank:
            return following
        return [graph.where(number < counts, *pair) for pair in zip(following, carried)]

    return in_sequence(graph, counts.reduce("max"), _whole(r, first), iteration)


@reads("scf.while")
def loop(r: UpstreamReader, op: Operation) -> list[Tensor]:
    """The test is traced twice: before the loop, and at the end of its body."""
    if r.nest:
        raise UnsupportedError("scf.while cannot stand inside a linalg op")
    test, body = (region.block for region in op.regions)

    def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        again, *following = _results(r, test, _results(r, body, carried))
        return again, following

    enters, *first = _results(r, test, r.tensors(op.operands))
    return r.graph.loop(enters, first, step)
