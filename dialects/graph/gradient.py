"""Reverse-mode differentiation of a block of primitives.

The block is copied to where the graph stands, and then swept backwards through each op's
`gradient`. A branch or the body of a loop is computed again where its gradient is. For that, a loop
keeps from each iteration those of its carried values that the gradient reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from ...errors import ModelError, ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from .. import cinn
from ..base import label_of
from ..cinn.structure import graph_ops, outer_operands, yielded
from ..interfaces import Accumulate, PrimitiveInterface
from ..sym import type_of
from .graph import Graph
from .tensor import Tensor

Gradients: TypeAlias = dict[SSAValue, Tensor]
Rules: TypeAlias = Sequence[Callable[..., Any]]
Pullback: TypeAlias = Callable[[cinn.WithPullback, Tensor, list[Tensor]], list[Tensor] | None]
"""From the op, its gradient and the function's inputs, to theirs. `None` if nobody knows them."""


def _dependents(block: Block, found: set[SSAValue]) -> set[SSAValue]:
    """Adds to `found` what is computed from it, other than through a comparison."""

    def follow(sources: Sequence[SSAValue], targets: Sequence[SSAValue]) -> None:
        found.update(y for x, y in zip(sources, targets) if x in found)

    for op in block.ops:
        if isinstance(op, cinn.While):
            body, count = op.body.block, -1
            follow(op.first, body.args)
            while count < (count := len(found)):
                _dependents(body, found)
                follow(yielded(body)[1:], body.args)
            follow(body.args, op.results)
        elif isinstance(op, cinn.If | cinn.Group):
            for region in op.regions:
                _dependents(region.block, found)
                follow(yielded(region), op.results)
        elif not found.isdisjoint(op.operands):
            found.update(x for x in op.results if type_of(x).dtype is not DType.bool)
    return found


def _needed_by(block: Block) -> set[SSAValue]:
    """The values that the ops of `block` use, but for primitives whose results nothing needs."""
    needed: set[SSAValue] = set()
    for op in reversed(list(graph_ops(block))):
        if not isinstance(op, PrimitiveInterface) or op.results[0] in needed:
            needed.update(op.operands)
    return needed


def _append_copy(
    graph: Graph, op: Operation, copies: dict[SSAValue, SSAValue], checks: bool
) -> None:
    """The copy lacks the marks of own rules, and without `checks` the assertions."""
    for x in reversed(list(graph.insert(op.clone(copies)).walk())):
        if isinstance(x, cinn.WithGradient):
            x.results[0].replace_all_uses_with(x.operands[0])
            if isinstance(op, cinn.WithGradient):
                copies[op.results[0]] = x.operands[0]
        elif checks or not isinstance(x, cinn.Assert):
            continue
        x.detach()
        x.erase()


@dataclass
class Sweep:
    """One copy of a block, and its gradients.

    `copies` maps the values that the block uses from outside, and `active` has those that depend on
    the variables. `rules` are those that its `with_gradient` ops refer to.
    """

    graph: Graph
    block: Block
    copies: dict[SSAValue, SSAValue]
    active: Set[SSAValue]
    rules: Rules
    gradients: Gradients = field(default_factory=dict)
    pullback: Pullback | None = None

    @classmethod
    def over(
        cls,
        graph: Graph,
        block: Block,
        args: Sequence[SSAValue],
        wrt: Sequence[SSAValue],
        rules: Rules,
    ) -> Sweep:
        return cls(graph, block, dict(zip(block.args, args)), _dependents(block, set(wrt)), rules)

    def tensor(self, value: SSAValue) -> Tensor:
        return self.graph.wrap(self.copies.get(value, value))

    def gradient(self, value: SSAValue) -> Tensor:
        if value not in self.gradients:
            return self.graph.fill(type_of(value).shape, 0, type_of(value).dtype)
        return self.gradients[value]

    def wants(self, value: SSAValue) -> bool:
        return value in self.active and type_of(value).dtype.is_float

    def add(self, value: SSAValue, share: Tensor | Accumulate | None) -> None:
        if share is None or not self.wants(value):
            return
        if isinstance(share, Accumulate):
            self.gradients[value] = share.add_to(self.gradient(value))
            return
        wanted = type_of(value)
        if (share.rank, share.dtype) != (wanted.rank, wanted.dtype):
            raise ShapeError(f"the gradient of {wanted.describe()} cannot be {share}")
        share = share.viewed_as(wanted.shape)
        self.gradients[value] = self.gradients[value] + share if value in self.gradients else share

    def forward(self, checks: bool = False) -> None:
        for op in list(self.block.ops)[:-1]:
            if not isinstance(op, cinn.Stage):
                _append_copy(self.graph, op, self.copies, checks)

    def backward(self, seeds: Sequence[Tensor | None]) -> None:
        """`seeds` has the gradient of each value that the block yields."""
        with _trusting(self.graph):
            for value, seed in zip(yielded(self.block), seeds):
                self.add(value, seed)
            for op in reversed(list(self.block.ops)):
                if any(x in self.gradients for x in op.results):
                    with self.graph.at(label_of(op)):
                        self._op(op)

    def _op(self, op: Operation) -> None:
        if isinstance(op, cinn.While):
            _LoopGradient(self, op).run()
        elif isinstance(op, cinn.If | cinn.Group):
            self._regions(op)
        elif not isinstance(op, PrimitiveInterface):
            raise UnsupportedError(f"{op.name} has no gradient")
        elif op.operands:
            grad = self.gradients[op.results[0]]
            y, *xs = map(self.tensor, (*op.results, *op.operands))
            if isinstance(op, cinn.WithGradient):
                shares = [None, *self.rules[op.props.rule](grad, y, *xs[1:])]
            elif found := self._pulled_back(op, grad, xs[1:]):
                shares = [None, *found]
            else:
                shares = op.gradient(grad, y, *xs, **op.attrs)
            if len(shares) != len(op.operands):
                raise ModelError(f"the gradient of {op.name} must give a share for each operand")
            for value, share in zip(op.operands, shares):
                self.add(value, share)

    def _pulled_back(self, op: Operation, grad: Tensor, xs: list[Tensor]) -> list[Tensor] | None:
        is_foreign = isinstance(op, cinn.WithPullback)
        return self.pullback(op, grad, xs) if is_foreign and self.pullback else None

    def captured(self, op: Operation) -> list[SSAValue]:
        """The values from outside that need a gradient from the regions of `op`."""
        used = {x for region in op.regions for inner in region.walk() for x in inner.operands}
        return [x for x in outer_operands(op) if x in used and self.wants(x)]

    def nested(self, block: Block, args: Sequence[SSAValue], totals: Gradients) -> Sweep:
        """The sweep of a region, which has run forward. It adds to `totals`."""
        copies = self.copies | dict(zip(block.args, args))
        inner = replace(self, block=block, copies=copies, gradients=dict(totals))
        inner.forward()
        return inner

    def _regions(self, op: cinn.If | cinn.Group) -> None:
        captured = self.captured(op)
        totals = {x: self.gradients[x] for x in captured if x in self.gradients}

        def branch(number: int) -> Callable[[], list[Tensor]]:
            def trace() -> list[Tensor]:
                inner = self.nested(op.regions[number].block, (), totals)
                inner.backward(list(map(self.gradients.get, op.results)))
                return list(map(inner.gradient, captured))

            return trace

        if isinstance(op, cinn.If):
            found = self.graph.cond(self.tensor(op.condition), branch(0), branch(1))
        else:
            found = branch(0)()
        self.gradients.update(zip(captured, found))


class _LoopGradient:
    """Runs a loop once more, pushing values onto flat stacks, and then its body in reverse."""

    def __init__(self, outer: Sweep, op: cinn.While) -> None:
        self.outer, self.op, self.graph, self.body = outer, op, outer.graph, op.body.block
        self.captured = outer.captured(op)
        self.moving = [x for x in self.body.args if outer.wants(x)]
        changing = (
            dim
            for x, result in zip(self.body.args, op.results)
            for dim, last in zip(type_of(x).shape, type_of(result).shape)
            if dim != last
        )
        self.symbols = list(dict.fromkeys(changing))
        """The sizes that the body's arguments bind."""

    def _step_back(self, args: Sequence[SSAValue], state: Sequence[Tensor]) -> list[Tensor]:
        """`state` has the gradients of the carried values, and then those of the captured ones."""
        totals = dict(zip(self.captured, state[len(self.moving) :]))
        inner, seeds = self.outer.nested(self.body, args, totals), dict(zip(self.moving, state))
        inner.backward([None, *map(seeds.get, self.body.args)])
        return list(map(inner.gradient, (*self.moving, *self.captured)))

    def _read_arguments(self, state: Sequence[Tensor]) -> list[int]:
        """The positions of the carried values that a step back reads, from a trial."""
        trial = Block(arg_types=[*self.body.arg_types, *(x.type for x in state)])
        count = len(self.body.args)
        with self.graph.inside(trial):
            found = self._step_back(
                trial.args[:count], list(map(self.graph.wrap, trial.args[count:]))
            )
            self.graph.effect(cinn.Yield, *found)
        needed = _needed_by(trial)
        trial.erase(safe_erase=False)
        return [n for n in range(count) if trial.args[n] in needed]

    def _record(self, kept: list[int]) -> list[Tensor]:
        """The number of iterations, a stack of their sizes, and one for each of `kept`."""
        graph, count = self.graph, len(self.body.args)

        def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            given, (steps, *stacks) = carried[:count], carried[count:]
            sizes = {
                dim: size
                for x, y in zip(self.body.args, given)
                for dim, size in zip(type_of(x).shape, y.shape)
            }
            values = graph.constant([sizes[x] for x in self.symbols], DType.i64)
            self._bind(values)
            args = [x.viewed_as(t.shape) for x, t in zip(given, map(type_of, self.body.args))]
            inner = self.outer.nested(self.body, list(map(graph.value, args)), {})
            again, *following = map(inner.tensor, yielded(self.body))
            pushed = [values, *(args[n].viewed_as([args[n].size]) for n in kept)]
            return again, [
                *following,
                steps + 1,
                *(graph.concat(x, 0) for x in zip(stacks, pushed)),
            ]

        condition, *first = map(self.outer.tensor, self.op.operands)
        empty = [
            graph.fill([0], 0, dtype) for dtype in (DType.i64, *(first[n].dtype for n in kept))
        ]
        return graph.loop(condition, [*first, graph.fill([], 0, DType.i64), *empty], step)[count:]

    def _bind(self, values: Tensor) -> None:
        for n, symbol in enumerate(self.symbols):
            self.graph.effect(cinn.Bind, values.pick(0, n), symbol=symbol)

    def run(self) -> None:
        graph, outer = self.graph, self.outer
        results = [self.op.results[x.index] for x in self.moving]
        state = list(map(outer.gradient, (*results, *self.captured)))
        kept = self._read_arguments(state)
        steps, *stacks = self._record(kept)
        sizes = [len(self.symbols), *(type_of(self.body.args[n]).size for n in kept)]

        def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            left, ends, state = (
                carried[0] - 1,
                carried[1 : 1 + len(stacks)],
                carried[1 + len(stacks) :],
            )
            starts, popped = [], []
            for stack, end, size in zip(stacks, ends, sizes):
                starts.append(end - size if size != 0 else end)
                popped.append(stack.narrow(0, graph.bind(starts[-1]) if size != 0 else 0, size))
                if len(popped) == 1:
                    self._bind(popped[0])
            read = dict(zip(kept, popped[1:]))
            args = [
                read[n].viewed_as(t.shape) if n in read else graph.fill(t.shape, 0, t.dtype)
                for n, t in enumerate(map(type_of, self.body.args))
            ]
            earlier = self._step_back(list(map(graph.value, args)), state)
            return left > 0, [left, *starts, *earlier]

        ends = [graph.fill([], x.shape[0], DType.i64) for x in stacks]
        state = graph.loop(steps > 0, [steps, *ends, *state], step)[1 + len(stacks) :]
        outer.gradients.update(zip(self.captured, state[len(self.moving) :]))
        for x, share in zip(self.moving, state):
            outer.add(self.op.first[x.index], share)


@contextmanager
def _trusting(graph: Graph) -> Iterator[None]:
    """What the forward ops have checked holds for their gradients."""
    before, graph.trusting = graph.trusting, True
    try:
        yield
    finally:
        graph.trusting = before


def pull_back(function: Callable[..., Tensor], xs: Sequence[Tensor], grad: Tensor) -> list[Tensor]:
    """The gradient of each of `xs`, from that of `function(*xs)`, which is computed anew."""
    graph, block = grad.graph, Block(arg_types=[x.type for x in xs])
    if graph.block is None:
        return [Tensor(graph, x.type) for x in xs]
    outer_rules, rules = graph.gradient_rules, []
    graph.gradient_rules = rules
    try:
        with graph.inside(block, conditional=False):
            graph.effect(cinn.Yield, y := function(*map(graph.wrap, block.args)))
    finally:
        graph.gradient_rules = outer_rules
    wrt = [x for x in block.args if type_of(x).dtype.is_float]
    sweep = Sweep.over(graph, block, list(map(graph.value, xs)), wrt, rules)
    sweep.forward()
    sweep.backward([grad.conform(y.shape, "a gradient must have the shape of its tensor")])
    found = list(map(sweep.gradient, block.args))
    block.erase(safe_erase=False)
    return found
