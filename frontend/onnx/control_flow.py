"""`If`, `Loop` and `Scan`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...errors import ModelError, RefutedError, ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ..builder import Value
from .call import Call, Ints, Subgraph, known, rule
from .sequences import Growing, Layout, layout_of


class RanksDiffer(UnsupportedError):
    """The branches of an `If` give different ranks. The sizes `symbols` decide between them."""

    symbols: frozenset[str] = frozenset()


@rule("If")
def if_(c: Call, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    if (answer := known(condition)) is not None:
        return tuple((then_branch if answer[0] else else_branch).translate())

    ranks: set[tuple[int, ...]] = set()

    def tensors(branch: Subgraph) -> list[Value]:
        try:
            results = branch.translate()
        except ShapeError as error:
            refuted = RefutedError(*error.args)  # Only a call that takes the branch fails.
            vars(refuted).update(vars(error))
            raise refuted from None
        if not all(isinstance(x, Value) for x in results):
            raise UnsupportedError("a branch that the run chooses must give tensors")
        ranks.add(tuple(x.rank for x in results))
        if len(ranks) > 1:
            error = RanksDiffer(
                f"the branches give ranks {' and '.join(str(list(x)) for x in sorted(ranks))}, but "
                "a rank must be fixed\n  help: if an input's size decides, fix it when loading"
            )
            error.symbols = c.symbols_behind(condition)
            raise error
        return results

    return tuple(c.cond(condition, lambda: tensors(then_branch), lambda: tensors(else_branch)))


class _Learnt(Exception):
    """The body has shown that what was assumed of it does not hold."""


@dataclass
class _Loop:
    """`step(number, states)` gives the next condition, the next states and the items to collect.

    What it collects is only known once it is translated, so that is repeated until nothing is new.
    """

    c: Call
    most: Value | None
    step: Callable[[Value, list[Any]], list[Any]]
    layouts: dict[int, Layout] = field(default_factory=dict)
    """Of the sequences that change and of the collected items, by their place in the results."""
    stops_early: bool = False

    def run(self, start: Value, first: Sequence[Any], count: int) -> list[Any]:
        """The last states, then `count` tensors with the items along their first axis."""
        outer = self.c.importer.b.symbols
        self.stops_early = self.most is None
        while True:
            with suppress(_Learnt):
                return self._attempt(start, [*first, *([] for _ in range(count))], count, outer)

    def _learn(self, place: int, layout: Layout, outer: frozenset[str]) -> bool:
        old = self.layouts.get(place)
        self.layouts[place] = layout.over(outer).join(old or layout)
        return self.layouts[place] != old

    def _room(self, items: Any, place: int, collected: bool, total: Value | None) -> Any:
        """Where the number and shape of the items are known, they are written in place."""
        if (layout := self.layouts.get(place)) is None:
            return items
        if not collected or self.stops_early or layout.ragged:
            return Growing.of(self.c, items, layout)
        return self.c.full([total, self.c.integers(layout.shape)], 0, layout.dtype)  # pyright: ignore

    def _attempt(self, start: Value, first: list[Any], count: int, outer: Any) -> list[Any]:
        c, most, states = self.c, self.most, len(first) - count
        total = most and c.op("where", start, c.apply("maximum", most, 0), c.integer(0))
        first = [self._room(x, n, n >= states, total) for n, x in enumerate(first)]

        def unpacked(flat: Sequence[Value]) -> list[Any]:
            rest = iter(flat)
            return [
                Growing(next(rest), next(rest), self.layouts[n])
                if n in self.layouts and isinstance(x, Growing)
                else next(rest)
                if isinstance(x, Value)
                else x
                for n, x in enumerate(first)
            ]

        def packed(values: Sequence[Any]) -> list[Value]:
            flat = []
            for n, x in enumerate(values):
                grows = n in self.layouts and isinstance(first[n], Growing)
                x = Growing.of(c, x, self.layouts[n]) if grows else x
                flat += [x.items, x.sizes] if grows else [x] * isinstance(first[n], Value)
            return flat

        def body(number: Value, *carried: Value) -> list[Value]:
            with c.importer.region():
                old = unpacked(carried)
                again, *new = self.step(number, old[:states])
                if len(new) != len(old):
                    raise ModelError(f"the body must give {len(old)} values, not {len(new)}")
                self._review(again, old, new, states, outer)
                new[states:] = [
                    x.appended(c, item)
                    if isinstance(x, Growing)
                    else c.op("with_item", x, number, item)
                    for x, item in zip(old[states:], new[states:])
                ]
                following = c.apply("add", number, 1)
                return [self._continues(again, following), following, *packed(new)]

        zero = c.integer(0)
        flat = c.importer.b.while_loop(self._continues(start, zero), [zero, *packed(first)], body)
        last = unpacked(flat[1:])
        stacks = (x.joined(c, 0, True) if isinstance(x, Growing) else x for x in last[states:])
        return [*last[:states], *stacks]

    def _review(
        self, again: Value, old: list[Any], new: list[Any], states: int, outer: Any
    ) -> None:
        learnt = not self.stops_early and known(again) != [True] and len(old) > states
        self.stops_early |= learnt
        for n, (before, after) in enumerate(zip(old, new)):
            if n >= states:
                learnt |= self._learn(n, Layout.of(after), outer)
            elif not isinstance(before, Value) and after != before:
                for items in filter(None, (before, after)):
                    learnt |= self._learn(n, layout_of(items), outer)
        if learnt:
            raise _Learnt

    def _continues(self, condition: Value, number: Value) -> Value:
        c, condition = self.c, self.c.reshape(condition, [])
        if self.most is None:
            return condition
        below = c.op("less_than", number, self.most)
        return below if known(condition) == [True] else c.op("logical_and", condition, below)


@rule("Loop")
def loop(c: Call, most: Any = None, start: Any = None, *first: Any, body: Subgraph) -> Any:
    """As in ONNX Runtime, the body's condition counts even if the node has none."""
    true, ranks = (
        c.cast(True, DType.bool),
        [len(x.type.tensor_type.shape.dim) for x in body.proto.input],
    )

    def step(number: Value, states: list[Any]) -> list[Any]:
        scalars = (c.reshape(x, [1] * rank) for x, rank in zip((number, true), ranks))
        return body.translate(*scalars, *states)

    count = len(body.proto.output) - 1 - len(first)
    most, start = (x and c.reshape(x, []) for x in (most, start or true))
    return tuple(_Loop(c, most, step).run(start, first, count))


@rule("Scan")
def scan(
    c: Call, *operands: Value, body: Subgraph, num_scan_inputs: int, scan_input_axes: Ints = (),
    scan_input_directions: Ints = (), scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Value, ...]:  # fmt: skip
    if c.opset < 9:
        raise UnsupportedError("the op is not supported before opset 9")
    true, states = c.cast(True, DType.bool), len(operands) - num_scan_inputs

    def turned(xs: Sequence[Value], directions: Ints) -> list[Value]:
        pairs = zip(xs, directions or [0] * len(xs), strict=True)
        return [c.op("flip", x, axis=(0,)) if backward else x for x, backward in pairs]

    axes = scan_input_axes or [0] * num_scan_inputs
    inputs = [c.move(x, axis, 0) for x, axis in zip(operands[states:], axes, strict=True)]
    length = inputs[0].shape[0]
    inputs = [c.op("ensure_shape", x, shape=(length, *x.shape[1:])) for x in inputs]
    inputs = turned(inputs, scan_input_directions)

    def step(number: Value, states: list[Value]) -> list[Value]:
        return [true, *body.translate(*states, *(c.op("item", x, number) for x in inputs))]

    count = len(body.proto.output) - states
    results = _Loop(c, c.integer(length), step).run(true, operands[:states], count)
    stacks = zip(turned(results[states:], scan_output_directions), scan_output_axes or [0] * count)
    return *results[:states], *(c.move(x, 0, axis) for x, axis in stacks)
