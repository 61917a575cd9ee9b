"""Reductions along rows, and what is computed from them, such as softmax and the norms.

Neighbouring threads read neighbouring vectors of a row. The sizes of a call pick a bucket:

- held: the row stays in its threads' registers, so memory is read once;
- streamed: the threads of a row loop over it, once for each reduction;
- split: rows are few and long, so several blocks share each, and meet between launches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ...dialects import scalar
from ...dialects.scalar import (
    Axes,
    Body,
    Buffer,
    Let,
    Loop,
    LoopKind,
    Reduce,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    When,
    above,
    all_of,
    at_most,
    below,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..schedule import costs
from ..schedule.steps import Nest, define, unflatten
from .centring import Centring, find_centring
from .plan import (
    BLOCK,
    FULL_GRID,
    LANE,
    MAX_THREADS,
    THREADS,
    Plan,
    X,
    Y,
    across,
    either,
    launch,
    size_of,
    thread_width,
    updates_in_place,
)
from .vectors import in_vectors

VECTORS = 4
"""How many vectors of a row one thread has at a time. Single elements come twice as many."""
SHORT_ROWS_BLOCK = 128
FEW_ROWS = 256

Known = Mapping[Scalar, Scalar]
"""The value of each statistic so far, by its mark."""
Span = tuple[Dim, Dim]
"""The first chunk of a row that a block has, and at most how many."""


@dataclass(frozen=True)
class Statistic:
    """The reduction of the one value of `nest`. In later values it is `mark`."""

    kind: ReduceKind
    nest: Nest
    partials: Buffer

    @property
    def mark(self) -> Scalar:
        return scalar.load(self.partials, 0)


def combine(kind: ReduceKind, values: Sequence[Scalar]) -> Scalar:
    return functools.reduce(functools.partial(scalar.apply, scalar.COMBINERS[kind]), values)


def only_below(limit: Dim, at: Dim, kind: ReduceKind, x: Scalar) -> Scalar:
    """`x`, which repeats an earlier term unless `at < limit`, as a term of a reduction."""
    if kind in (ReduceKind.MAX, ReduceKind.MIN):
        return x
    inside = scalar.index_value(at) < scalar.index_value(limit)
    return scalar.select(inside, x, scalar.identity(kind, x.dtype))


def _dense_last(x: Reduce) -> Axes:
    nodes, axes = list(costs.surface(x.args)), x.loops
    return tuple(
        sorted(
            axes, key=lambda p: any(costs.is_dense(y, p[0]) for y in costs.loads_along(nodes, p[0]))
        )
    )


def schedule_rows(plan: Plan, nest: Nest, found: Sequence[Reduce]) -> Body:
    """`found` are reductions, those that others use first. Gives nothing if they share no rows."""
    outer = tuple(pair for pair in nest.axes if pair[0].symbols <= found[0].axes)
    inner = tuple(pair for pair in nest.axes if pair not in outer)
    lengths = {dx.product(x.dims) for x in found} | ({size_of(inner)} if inner else set())
    if len(lengths) > 1 or len({x.axes for x in found}) > 1 or updates_in_place(nest.body):
        return ()
    statistics, marks = [], {}
    for x in found:
        terms = Nest(_dense_last(x), (Let(scalar.replace_nodes(x.body, marks)),))
        statistics.append(Statistic(x.kind, terms, plan.buffer("partials", x.dtype)))
        marks[x] = statistics[-1].mark
    results = Nest(inner, nest.with_values(lambda root: scalar.replace_nodes(root, marks)).body)

    def build(nests: Sequence[Nest], lanes: int) -> Body:
        own = [Statistic(x.kind, terms, x.partials) for x, terms in zip(statistics, nests)]
        return _Rows(plan, outer, own, nests[-1], lanes).build()

    return in_vectors([*(x.nest for x in statistics), results], build)


class _Rows:
    def __init__(
        self, plan: Plan, outer: Axes, statistics: list[Statistic], results: Nest, lanes: int
    ) -> None:
        self.plan, self.outer, self.lanes = plan, outer, lanes
        self.statistics, self.results = statistics, results
        self.rows, self.length = size_of(outer), size_of(statistics[0].nest.axes)
        self.each = VECTORS * (2 if lanes == 1 else 1)
        if isinstance(self.length, int) and self.length:
            width = thread_width(dx.ceildiv(self.length, self.each), MAX_THREADS)
            self.each = min(self.each, -(-self.length // int(dx.bounds(width)[1])))

    def build(self) -> Body:
        most = MAX_THREADS * self.each

        def long() -> Body:
            few = all_of(below(self.rows, FEW_ROWS), above(self.length, 2 * most))
            return either(few, self._split, self._streamed)

        if not self.results.axes:
            return long()
        return either(all_of(above(self.length, 0), at_most(self.length, most)), self._held, long)

    def _at(self, nest: Nest, position: Dim, known: Known) -> Body:
        body = scalar.substitute_body(nest.body, unflatten(nest.axes, position))
        return scalar.map_values(body, lambda x: scalar.replace_nodes(x, known))

    def _places(self, chunk: Dim, width: Dim) -> list[tuple[Dim, Dim]]:
        """This thread's positions in a chunk of the row, and the same kept within the row."""
        wanted = [(chunk * self.each + n) * width + X for n in range(self.each)]
        return [(at, dx.minimum(at, self.length - 1)) for at in wanted]

    def _own_total(self, x: Statistic, places: Sequence[tuple[Dim, Dim]], known: Known) -> Scalar:
        terms = []
        for wanted, at in places:
            (term,) = scalar.values_in(self._at(x.nest, at, known))
            if self.lanes > 1:
                term = scalar.reduce(x.kind, ((LANE, self.lanes),), term, self.lanes)
            terms.append(only_below(self.length, wanted, x.kind, term))
        return combine(x.kind, terms)

    def _stores(self, places: Sequence[tuple[Dim, Dim]], known: Known) -> Body:
        return tuple(s for _, at in places for s in self._at(self.results, at, known))

    def _whole_rows(self, build: Callable[[Dim], Body]) -> Body:
        """Launches `build(width)` with enough threads to a row. Spare rows repeat the last."""
        width = thread_width(dx.ceildiv(self.length, self.each), MAX_THREADS)
        sizes: dict[DimExpr, Dim] = {}
        if isinstance(width, int):
            height = max(SHORT_ROWS_BLOCK // width, 1)
        else:
            sizes[name := self.plan.axis("width")] = width
            sizes[height := self.plan.axis("height")] = dx.maximum(SHORT_ROWS_BLOCK // name, 1)
            width = name
        row = dx.minimum(BLOCK * height + Y, self.rows - 1)
        body = define(unflatten(self.outer, row), build(width))
        return define(sizes, launch(dx.ceildiv(self.rows, height), width, body, height, self.lanes))

    def _held(self) -> Body:
        def build(width: Dim) -> Body:
            spots = {self.plan.axis("at"): pair for pair in self._places(0, width)}
            places, known = [(wanted, name) for name, (wanted, _) in spots.items()], {}
            for x in self.statistics:
                known[x.mark] = across(x.kind, self._own_total(x, places, known), width)
            body = (*map(Let, known.values()), *self._stores(places, known))
            return define({name: at for name, (_, at) in spots.items()}, body)

        return self._whole_rows(build)

    def _chunks(self, width: Dim, span: Span | None) -> tuple[DimExpr, Dim, Dim]:
        """An axis over the chunks of `span`, or else of the row; its extent; and the chunk."""
        step, count = self.plan.axis("step"), dx.ceildiv(self.length, width * self.each)
        first, most = span or (0, count)
        return step, dx.minimum(count - first, most), first + step

    def _looped_total(
        self, x: Statistic, known: Known, width: Dim, span: Span | None = None
    ) -> Scalar:
        step, count, chunk = self._chunks(width, span)
        own = self._own_total(x, self._places(chunk, width), known)
        return across(x.kind, scalar.reduce(x.kind, ((step, count),), own), width)

    def _looped_stores(self, known: Known, width: Dim, span: Span | None = None) -> Body:
        if not self.results.axes:
            return (When(at_most(X, 0), self._at(self.results, 0, known)),)
        step, count, chunk = self._chunks(width, span)
        return (
            Loop(step, count, self._stores(self._places(chunk, width), known), LoopKind.SERIAL),
        )

    def _streamed(self) -> Body:
        def build(width: Dim) -> Body:
            known: dict[Scalar, Scalar] = {}
            for x in self.statistics:
                known[x.mark] = self._looped_total(x, known, width)
            return (*map(Let, known.values()), *self._looped_stores(known, width))

        return self._whole_rows(build)

    def _centring(self, first: Statistic, second: Statistic) -> Centring | None:
        at = self.plan.axis("at")
        x, term = (scalar.values_in(self._at(y.nest, at, {}))[0] for y in (first, second))
        return find_centring(first.kind, first.mark, second.kind, x, term, at)

    def _split(self) -> Body:
        names = "chunks", "parts", "part", "line", "step"
        chunks, parts, part, row, step = map(self.plan.axis, names)
        span, other = (part * chunks, chunks), step * THREADS + X
        known: dict[Scalar, Scalar] = {}

        def stage(body: Body, count: Dim) -> Body:
            used = set(scalar.walk(*scalar.values_in(body)))
            body = (*(Let(x) for x in known.values() if x in used), *body)
            place = {row: BLOCK // count, part: BLOCK % count} | unflatten(self.outer, row)
            return launch(self.rows * count, THREADS, define(place, body), lanes=self.lanes)

        def elements(n: Dim) -> Dim:
            most = chunks * THREADS * self.each
            return dx.minimum(self.length - n * most, most) * self.lanes

        def partial(x: Statistic) -> Scalar:
            return scalar.load(x.partials, row * parts + other)

        def settle(x: Statistic, term: Scalar) -> None:
            own = scalar.reduce(x.kind, ((step, dx.ceildiv(parts - X, THREADS)),), term)
            known[x.mark] = across(x.kind, own, THREADS)

        body, waiting = (), list(self.statistics)
        while waiting:
            x = waiting.pop(0)
            totals = {x: self._looped_total(x, known, THREADS, span)}
            settle(x, partial(x))
            if waiting and (pair := self._centring(x, y := waiting[0])):
                local = {pair.centre: pair.local(totals[x], elements(part))}
                totals[waiting.pop(0)] = self._looped_total(y, known | local, THREADS, span)
                term = pair.moved(
                    partial(y), pair.local(partial(x), elements(other)), elements(other)
                )
                settle(y, scalar.replace_nodes(term, known))
            stores = tuple(Store(y.partials, BLOCK, total) for y, total in totals.items())
            body += stage((*map(Let, totals.values()), When(at_most(X, 0), stores)), parts)
        body += stage(self._looped_stores(known, THREADS, span), parts if self.results.axes else 1)
        for x in self.statistics:
            body = (Scratch(x.partials, self.rows * parts, body),)
        count = dx.ceildiv(self.length, THREADS * self.each)
        wanted = dx.ceildiv(FULL_GRID, dx.maximum(self.rows, 1))
        return define({chunks: dx.ceildiv(count, wanted), parts: dx.ceildiv(count, chunks)}, body)
