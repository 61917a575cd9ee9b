"""The CPU schedule of a nest of stores, with or without reductions in their values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from ...dialects import scalar
from ...dialects.kernel import THREADS
from ...dialects.scalar import (
    Axes,
    Body,
    Choose,
    Load,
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
from ...shape_infer.prover import Prover
from ..schedule import costs
from ..schedule.contraction import dense_axis
from ..schedule.steps import (
    Blocks,
    Nest,
    block,
    merge_loops,
    partition,
    split_divisions,
    unroll_cases,
    unrolled,
)
from ..schedule.strategy import Strategy
from . import reductions
from .partials import schedule_partials
from .plan import Plan
from .streaming import (
    prefetching,
    prefetching_for_gathers,
    prefetching_in_costly_reduction,
    streamed,
    streaming_flag,
)
from .transposes import schedule_transposed

MAX_COPIED_NODES = 30
MIN_GATHERED = 4
MAX_SHORT_ROW = 7
"""Up to this length, rows are reduced side by side, one in each lane."""


def _ordered(nest: Nest) -> Nest:
    """Moves the axes that reductions depend on outwards, so that each is computed once."""
    found = nest.reductions
    axes = sorted(nest.axes, key=lambda pair: -sum(pair[0].symbols <= x.axes for x in found))
    return Nest(tuple(axes), nest.body)


def _gathering_axis(nest: Nest, stored: DimExpr) -> DimExpr | None:
    """An axis along which a reduction reads neighbours, if it does not along `stored` or itself.

    It reads more than it stores, so scattering the results costs less than gathering the terms.
    """
    if len(found := nest.reductions) != 1 or dx.hint(dx.product(found[0].dims)) < MIN_GATHERED:
        return None
    nodes = list(costs.surface(found[0].args))

    def is_dense(axis: DimExpr) -> bool:
        loads = costs.loads_along(nodes, axis)
        return bool(loads) and all(costs.stride(x, axis) in (1, 2) for x in loads)

    if is_dense(stored) or not stored.symbols <= found[0].axes:
        return None
    if any(is_dense(axis) and dx.hint(extent) >= 8 for axis, extent in found[0].loops):
        return None
    return next((axis for axis, n in nest.axes if dx.hint(n) >= 8 and is_dense(axis)), None)


def _vector_axis(nest: Nest) -> DimExpr | None:
    if (axis := dense_axis(nest)) is None:
        return None
    if (other := _gathering_axis(nest, axis)) is not None:
        return other
    across = [x for x in nest.reductions if axis.symbols <= x.axes]
    return None if any(reductions.prefers_own_lanes(x, axis) for x in across) else axis


def _without_short_rows(nest: Nest) -> Nest | None:
    """Writes out a last axis of a few elements, so that vectors can run along the one before it."""
    if (
        len(nest.axes) < 2
        or len(nest.body) != 1
        or scalar.written_in(nest.body) & scalar.read_in(nest.body)
    ):
        return None
    (store,), (*outer, (axis, extent)) = nest.stores, nest.axes
    strides = [dx.stride_along(store.offset, x) for x in (outer[-1][0], axis)]
    if extent not in (2, 3, 4) or strides != [extent, 1] or store.dynamic is not None:
        return None
    if len(nest.nodes) > MAX_COPIED_NODES:
        return None
    written = Nest(tuple(outer), unrolled(Loop(axis, extent, nest.body)))
    return merge_loops(unroll_cases(written, outer[-1][0]))


def _dynamic_row(nest: Nest) -> Dim | None:
    """The length of the rows that `nest` makes one number of, if only some calls fill a vector."""
    (first, *others), stored = nest.reductions, dense_axis(nest)
    if others or len(first.loops) > 1 or stored is None or _vector_axis(nest) is not None:
        return None
    (length,), is_each = first.dims, stored.symbols <= first.axes
    may_be_short = dx.bounds(length)[0] < MAX_SHORT_ROW and not scalar.axes_in([length])
    return length if is_each and may_be_short and first.kind is not ReduceKind.DOT else None


def _with_row_length(nest: Nest, length: Dim) -> Nest:
    (node,) = nest.reductions
    shorter = scalar.reduce(node.kind, ((node.loops[0][0], length),), node.body)
    return nest.with_values(lambda root: scalar.replace_nodes(root, {node: shorter}))


def schedule_pointwise(plan: Plan, nest: Nest) -> Body:
    def plainly(nest: Nest) -> Body:
        return _Loops(plan, nest).build()

    nest = split_divisions(nest)
    if nest.reductions:
        nest = merge_loops(_ordered(nest))
        stored = dense_axis(nest)
        if stored is not None and (last := _gathering_axis(nest, stored)) is not None:
            nest = Nest(tuple(sorted(nest.axes, key=lambda pair: pair[0] is last)), nest.body)
            return plainly(nest)
        body = schedule_partials(plan, nest, _vector_axis(nest), plainly) or plainly(nest)
        if (length := _dynamic_row(nest)) is None:
            return body
        short = _with_row_length(nest, dx.minimum(length, MAX_SHORT_ROW))
        return (When(above(length, MAX_SHORT_ROW), body, plainly(short)),)
    split, nest = nest, merge_loops(unroll_cases(nest, dense_axis(nest)))
    if short := _without_short_rows(nest) or _without_short_rows(split):
        column, _ = short.axes[-1]
        if all(costs.stride(x, column) in range(5) for x in costs.loads_along(short.nodes, column)):
            nest = short
        elif transposed := schedule_transposed(plan, short, column):
            return transposed
    if len(nest.axes) == 1:
        pieces = partition(Loop(*nest.axes[0], nest.body), Prover())
        return tuple(s for x in pieces for s in plainly(Nest.of((x,))))
    column = dense_axis(nest)
    transposed = () if column is None else schedule_transposed(plan, nest, column)
    return transposed or plainly(nest)


class _Loops:
    def __init__(self, plan: Plan, nest: Nest, streams: Dim | None = None) -> None:
        self.plan, self.nest, self.work = plan, nest, costs.nest_work(nest)
        self.found, self.extents, self.vector = nest.reductions, dict(nest.axes), _vector_axis(nest)
        if streams is None:
            is_large = plan.worth_parallelising(self.work)
            streams = streaming_flag(plan, nest, self.vector) if is_large else 0
        self.streams = streams

    def _scheduled(self, body: Body) -> Body:
        def change(x: Scalar) -> Scalar:
            if not isinstance(x, Reduce):
                return x
            return reductions.schedule_reduction(self.plan.cpu, x, self.vector)

        return scalar.map_values(body, lambda root: scalar.rewrite(root, change))

    def _loop(self, axis: DimExpr, part: Blocks, body: Body) -> Loop:
        if axis is not self.vector:
            return Loop(axis, part.length, body, LoopKind.SERIAL, start=part.start)
        roots = scalar.values_in(body)
        width = reductions.vector_width(self.plan.cpu, roots, axis, self.extents[axis])
        if any(
            s.dynamic is not None or dx.stride_along(s.offset, axis) != 1 for s in self.nest.stores
        ):
            width = min(width, self.plan.cpu.lanes())
        body = prefetching_for_gathers(self.plan, body, axis)
        return Loop(axis, part.length, body, LoopKind.VECTOR, width, part.start)

    def _streamed(self, *loops: scalar.Statement) -> Body:
        def visit(s: scalar.Statement) -> Body:
            if isinstance(s, Loop) and s.kind is LoopKind.VECTOR:
                return streamed(self.plan, s, self.streams)
            return (s,)

        return tuple(x for s in loops for x in visit(s))

    def _whole(self, axes: Axes, body: Body) -> Body:
        """Loops over all of `axes`. The vector loop is cut where a guard changes."""
        for axis, extent in reversed(axes):
            loop = self._loop(axis, Blocks((), 0, extent), body)
            others = {x: n for x, n in self.nest.axes if x is not axis}
            cuts = axis is self.vector and all(isinstance(s, Store) for s in body)
            body = self._streamed(*partition(loop, Prover(others))) if cuts else (loop,)
        return body

    def _is_guarded(self, axis: DimExpr) -> bool:
        return any(
            isinstance(x, Choose) and axis.symbols <= dx.symbols(x.condition.slack)
            for x in self.nest.nodes
        )

    def build(self) -> Body:
        nest, names = self.nest, scalar.axes_in(self.extents)
        # Tasks may not cut the axes that some reduction is shared along.
        shared = [x.axes & names for x in self.found if x.axes & names or x.buffers]
        count = len(min(shared, key=len)) if shared else len(nest.axes)
        if count == 0 and nest.axes:
            return self._after_totals()
        outer, inner = nest.axes[:count], nest.axes[count:]
        if len(inner) == 1 and inner[0][0] is self.vector:
            return self._rows(outer, *inner[0])
        if (
            not inner
            and len(outer) > 1
            and outer[-1][0] is self.vector
            and self._is_guarded(outer[-1][0])
        ):
            outer, inner = outer[:-1], outer[-1:]
        return self._tasks(outer, self._whole(inner, self._scheduled(nest.body)), inner)

    def _row(self, outer: Axes, axis: DimExpr, length: Dim, group: Blocks | None = None) -> Body:
        """Several passes over one row, or over each of a `group`: reductions, and then stores."""

        def next_row(load: Load) -> Dim:
            step = costs.stride(load, outer[-1][0]) if outer and self.plan.threaded else 0
            step = (0 if step is None else step) * (group.length if group else 1)
            return step * dx.minimum(self.plan.tuning.long_row // dx.maximum(length, 1), 1)

        nest, spare = reductions.store_through_row(
            self.nest,
            axis,
            lambda dtype: self.plan.buffer("row", dtype) if self.streams != 0 else None,
            lambda value, along: prefetching(value, along, next_row),
        )
        is_kept = nest is not self.nest
        if not is_kept and self.plan.threaded and outer:
            nest = prefetching_in_costly_reduction(nest, axis, next_row, self.streams)

        def last_pass(body: Body) -> Body:
            first: Body = ()
            if is_kept:
                # Loops around the nest, as in attention, count as outer ones too.
                fixed = frozenset().union(*(x.axes for x in scalar.values_in(body))) - axis.symbols
                first, body = reductions.pin_statistics(body, fixed)
            return first + (self._whole(((axis, length),), body) if body else ())

        body = self._scheduled(nest.body)
        if group:
            return reductions.pass_by_pass(self.plan, body, outer[-1][0], group, axis, last_pass)
        body = last_pass(body)
        return (Scratch(spare, length, body),) if spare else body

    def _row_tasks(self, outer: Axes, axis: DimExpr, length: Dim) -> Body:
        """Short rows go in groups, unless one is kept in scratch memory."""

        def singly() -> Body:
            return self._tasks(outer, self._row(outer, axis, length), ((axis, length),))

        rows = {x.buffer for x in self.nest.nodes if isinstance(x, Load) and len(x.axes) > 1}
        most = self.plan.tuning.grouped_elements // (len(rows) + len(self.nest.stores))
        is_short = at_most(2 * length, most)
        has_spare_row = self.streams != 0 and reductions.keeps_row(self.nest, axis)
        if not outer or is_short.never_holds or has_spare_row or scalar.axes_in([length]):
            return singly()
        count = dx.minimum(dx.maximum(most // dx.maximum(length, 1), 1), reductions.MAX_GROUP)
        group = block(*outer[-1], count, "g")
        body = self._row(outer, axis, length, group)
        body = self._tasks((*outer[:-1], *group.axes), body, ((axis, count * length),))
        return body if is_short.always_holds else (When(is_short, body, singly()),)

    def _rows(self, outer: Axes, axis: DimExpr, length: Dim) -> Body:
        if isinstance(self.streams, int) or not reductions.keeps_row(self.nest, axis):
            body = self._row_tasks(outer, axis, length)
        else:
            # A row that streams is kept in scratch memory. Any other is better kept in the output.
            streams = all_of(above(self.streams, 0), at_most(length, 4 * self.plan.tuning.long_row))
            versions = (_Loops(self.plan, self.nest, n) for n in (1, 0))
            body = (When(streams, *(x._row_tasks(outer, axis, length) for x in versions)),)
        if (
            not self.plan.worth_parallelising(self.work)
            or dx.bounds(length)[1] <= self.plan.tuning.long_row
        ):
            return body
        # Long rows that are fewer than the threads are each shared by all of them.
        rows, shared = dx.product(dict(outer).values()), Nest(((axis, length),), self.nest.body)
        few = all_of(
            above(length, self.plan.tuning.long_row),
            below(rows, THREADS),
        )
        each = scalar.nest(outer, *schedule_pointwise(self.plan, shared), kind=LoopKind.SERIAL)
        return (When(few, each, body),)

    def _after_totals(self) -> Body:
        """Some reductions depend on no axis. They are computed first, and the rest in parallel."""
        names = scalar.axes_in(self.extents)
        totals = [x for x in self.found if not x.axes & names and not scalar.axes_in(x.dims)]
        reduced = frozenset().union(*(x.bound for x in self.found))
        totals = [x for x in totals if not x.axes & reduced]
        if (
            len(self.nest.axes) == 1
            and self.vector is not None
            and not self.plan.worth_parallelising(self.work)
        ):
            return self._row((), *self.nest.axes[0])
        if not totals:
            return self._whole(self.nest.axes, self._scheduled(self.nest.body))
        total = totals[0]
        buffer = self.plan.buffer("total", total.dtype)
        rest = self.nest.with_values(
            lambda x: scalar.replace_nodes(x, {total: scalar.load(buffer, 0)})
        )
        parts = Nest((), (Store(buffer, 0, total),)), rest
        return (
            Scratch(buffer, 1, tuple(s for x in parts for s in schedule_pointwise(self.plan, x))),
        )

    def _tasks(self, axes: Axes, body: Body, inner: Axes) -> Body:
        """Cuts the last of `axes` into blocks, so that no task is very small or very large."""
        if not self.plan.worth_parallelising(self.work):
            for axis, extent in reversed(axes):
                body = (self._loop(axis, Blocks((), 0, extent), body),)
            return body
        size = dx.product(extent for _, extent in inner)
        size *= max((dx.product(x.dims) for x in self.found if not inner), key=dx.hint, default=1)
        size = dx.hint(size) if scalar.axes_in([size]) else size
        tasks: Axes = ()
        cut = {axis for axis, _ in axes[-2 if self.vector in dict(axes[-1:]) else -1 :]}
        for axis, extent in reversed(axes):
            if axis is self.vector:
                step = max(self.plan.tuning.task_elements // max(dx.hint(size), 1) // 64, 1) * 64
            else:
                step = self.plan.tuning.task_elements // (size + 1) + 1 if axis in cut else 1
            if step == 1:
                tasks = ((axis, extent), *tasks)
                continue
            part = block(axis, extent, step)
            body, tasks = self._streamed(self._loop(axis, part, body)), part.axes + tasks
            size *= dx.minimum(extent, step) if axis is self.vector else 1
        return self.plan.tasks(tasks, body, self.work)


@dataclass(frozen=True)
class Pointwise(Strategy[Nest]):
    """For any nest of stores: vectors along the stores, in tasks of about `elements`."""

    name = "pointwise"

    elements: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Nest | None:
        return nest if nest.is_plain else None

    @classmethod
    def candidates(cls, plan: Plan, problem: Nest) -> Iterator[Self]:
        return (cls(plan.tuning.task_elements * n // 4) for n in (4, 1, 16))

    def build(self, plan: Plan, problem: Nest) -> Body:
        tuning = replace(plan.tuning, task_elements=self.elements)
        return schedule_pointwise(replace(plan, tuning=tuning), problem)
