"""The CPU schedule of a nest of stores, with or without reductions in their values."""

from __future__ import annotations

from ...dialects import scalar
from ...dialects.kernel import THREADS
from ...dialects.scalar import Axes, Body, Call, Loop, Scalar, Scratch, Store
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.prover import Prover
from ...shape_infer.rules import linearize
from .. import costs
from ..contraction import dense_axis
from ..schedule import (
    Blocks,
    Nest,
    block,
    define,
    merge_loops,
    partition,
    split_divisions,
    unroll_cases,
)
from . import reductions
from .plan import GRAIN, Plan
from .routines import transpose_tile

BLOCK = 4096
"""How many elements one task has at most, unless its row must stay whole."""
ROWS_AT_ONCE = 16
"""How many rows a reduction down columns reads side by side."""


def _reductions(nest: Nest) -> list[Scalar]:
    return [x for x in nest.nodes if x.kind == "reduce"]


def _ordered(nest: Nest) -> Nest:
    """Moves the axes that reductions depend on outwards, so that each is computed once."""
    found = _reductions(nest)
    axes = sorted(nest.axes, key=lambda pair: -sum(pair[0].symbols <= x.axes for x in found))
    return Nest(tuple(axes), nest.body)


def schedule_pointwise(plan: Plan, nest: Nest, stage: bool = True) -> Body:
    nest = split_divisions(nest)
    nest = _ordered(nest) if _reductions(nest) else unroll_cases(nest, dense_axis(nest))
    nest = merge_loops(nest)
    if len(nest.axes) == 1 and not _reductions(nest):
        pieces = partition(Loop(*nest.axes[0], nest.body), Prover())
        if len(pieces) > 1:
            return tuple(s for x in pieces for s in _Loops(plan, Nest.of((x,))).build())
    loops = _Loops(plan, nest)
    return (stage and loops.in_two_stages()) or loops.transposed() or loops.build()


class _Loops:
    def __init__(self, plan: Plan, nest: Nest) -> None:
        self.plan, self.nest, self.work = plan, nest, costs.nest_work(nest)
        self.found, self.extents = _reductions(nest), dict(nest.axes)
        self.vector = axis = dense_axis(nest)
        if axis is not None:
            across = [x for x in self.found if axis.symbols <= x.axes]
            if any(reductions.prefers_own_lanes(x, axis) for x in across):
                self.vector = None

    def _scheduled(self, body: Body) -> Body:
        def change(x: Scalar) -> Scalar:
            if x.kind != "reduce":
                return x
            return reductions.schedule_reduction(self.plan.cpu, x, self.vector)

        return scalar.map_body(body, lambda root: scalar.rewrite(root, change), lambda dim: dim)

    def _loop(self, axis: DimExpr, part: Blocks, body: Body) -> Loop:
        if axis is not self.vector:
            return Loop(axis, part.length, body, "serial", start=part.start)
        roots = scalar.values_in(body)
        width = reductions.vector_width(self.plan.cpu, roots, axis, self.extents[axis])
        if any(s.dynamic or dx.stride_along(s.offset, axis) != 1 for s in self.nest.stores):
            width = min(width, self.plan.cpu.lanes())
        return Loop(axis, part.length, body, "vector", width, part.start)

    def _whole(self, axes: Axes, body: Body) -> Body:
        """Loops over all of `axes`. The vector loop is cut where a guard changes."""
        for axis, extent in reversed(axes):
            loop = self._loop(axis, Blocks((), 0, extent), body)
            others = {x: n for x, n in self.nest.axes if x is not axis}
            cuts = axis is self.vector and all(isinstance(s, Store) for s in body)
            body = partition(loop, Prover(others)) if cuts else (loop,)
        return body

    def _is_guarded(self, axis: DimExpr) -> bool:
        return any(
            x.kind == "choose" and axis.symbols <= dx.symbols(x.info[0]) for x in self.nest.nodes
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
            nest = reductions.keep_row(nest, inner[0][0])
        first, body = (), self._scheduled(nest.body)
        if nest is not self.nest:
            first, body = reductions.pin_statistics(body, scalar.axes_in(dict(outer)))
        if (
            not inner
            and len(outer) > 1
            and outer[-1][0] is self.vector
            and self._is_guarded(outer[-1][0])
        ):
            outer, inner = outer[:-1], outer[-1:]
        return self._tasks(outer, first + (self._whole(inner, body) if body else ()), inner)

    def _after_totals(self) -> Body:
        """Some reductions depend on no axis. They are computed first, and the rest in parallel."""
        names = scalar.axes_in(self.extents)
        totals = [x for x in self.found if not x.axes & names and not scalar.axes_in(x.dims)]
        totals = [x for x in totals if not any(name[1] == "r" for name in x.axes)]
        if len(self.nest.axes) == 1 and self.vector is not None and not self.plan.shares(self.work):
            nest = reductions.keep_row(self.nest, self.vector)
            if nest is not self.nest:
                first, body = reductions.pin_statistics(self._scheduled(nest.body), frozenset())
                return first + self._whole(nest.axes, body)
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
        if not self.plan.shares(self.work):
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
                step = max(BLOCK // max(dx.hint(size), 1) // 64, 1) * 64
            else:
                step = BLOCK // (size + 1) + 1 if axis in cut else 1
            if step == 1:
                tasks = ((axis, extent), *tasks)
                continue
            part = block(axis, extent, step)
            body, tasks = (self._loop(axis, part, body),), part.axes + tasks
            size *= dx.minimum(extent, step) if axis is self.vector else 1
        return self.plan.tasks(tasks, body, self.work)

    def transposed(self) -> Body:
        """Reads in squares what is dense along another axis than the stores are."""
        column, nest, cpu = self.vector, self.nest, self.plan.cpu
        if column is None or self.found or dx.bounds(self.extents[column])[1] < 2:
            return ()
        nodes = costs.surface(scalar.values_in(nest.body), ("choose",))
        loads = [x for x in costs.loads_along(nodes, column) if not costs.is_dense(x, column)]
        loads = [x for x in loads if not x.args and costs.stride(x, column) is not None]
        loads = [
            x
            for x in loads
            if x.dtype is not DType.bool and not x.buffers & scalar.written_in(nest.body)
        ]
        rows = [axis for axis, n in nest.axes if dx.bounds(n)[1] >= reductions.MIN_LANES]
        row = next((axis for x in loads for axis in rows if costs.stride(x, axis) == 1), None)
        if row is None:
            return ()
        loads = [x for x in loads if costs.stride(x, row) == 1]
        side = min(cpu.lanes(x.dtype) for x in loads)
        down, across = (block(axis, self.extents[axis], side) for axis in (row, column))
        tiles = {x: self.plan.buffer("tile", x.dtype) for x in loads}
        place = (row - down.start) * side + column - across.start
        changes = {x: scalar.load(tile, place) for x, tile in tiles.items()}
        body = nest.with_values(lambda root: scalar.replace_nodes(root, changes)).body
        body = (Loop(column, across.length, body, "vector", side, across.start),)
        body = (Loop(row, down.length, body, "serial", start=down.start),)
        for x, tile in tiles.items():
            corner = dx.substitute(x.info[1], {row: down.start, column: across.start})
            sizes = across.length, down.length, costs.stride(x, column) or 0, side
            name = self.plan.routine(transpose_tile(x.dtype, side))
            call = Call(name, ((tile, 0), (x.info[0], corner)), sizes)
            body = (Scratch(tile, side * side, (call, *body)),)
        rest = tuple(pair for pair in nest.axes if pair[0] not in (row, column))
        (outer, inner) = (down.axes, across.axes)
        if dx.hint(self.extents[column]) > 8 * dx.hint(self.extents[row]):
            outer, inner = inner, outer
        return self.plan.tasks(rest + outer, scalar.nest(inner, *body, kind="serial"), self.work)

    def in_two_stages(self) -> Body:
        """Long reductions down columns, or to one number: partial results, and then their total."""
        nest, found, names = self.nest, self.found, scalar.axes_in(self.extents)
        if not found or len({x.info[1] for x in found}) > 1 or found[0].info[0] == "dot":
            return ()
        top = set(costs.surface(scalar.values_in(nest.body), ("reduce", "choose")))
        nested = any(x.kind == "reduce" for x in scalar.walk(*(x.args[0] for x in found)))
        if (
            nested
            or any(x not in top or not x.axes >= names for x in found)
            or scalar.axes_in(found[0].dims)
        ):
            return ()
        axis, extent = found[0].info[1][0]
        if nest.axes and (
            self.vector is not nest.axes[-1][0] or dx.bounds(extent)[1] <= 4 * ROWS_AT_ONCE
        ):
            return ()
        if not nest.axes and not self.plan.shares(self.work):
            return ()
        columns = block(*nest.axes[-1], BLOCK // 2) if nest.axes else Blocks((), 0, 1)
        tasks = nest.axes[:-1] + columns.axes
        count = 1
        if self.plan.shares(self.work):
            wanted = dx.ceildiv(THREADS, dx.maximum(dx.product(n for _, n in nest.axes[:-1]), 1))
            count = dx.maximum(dx.minimum(wanted, self.work // GRAIN), 1)
        part, shape = self.plan.axis("part"), [count, *self.extents.values()]
        offset = linearize([part, *self.extents], shape)
        partials = {x: self.plan.buffer("partial", reductions.wide_type(x)) for x in found}
        low, high = self.plan.axis("low"), self.plan.axis("high")

        def piece(x: Scalar, start: Dim, length: Dim) -> Scalar:
            body = scalar.substitute(x.args[0], {axis: start + axis})
            x = scalar.reduce(x.info[0], ((axis, length), *x.info[1][1:]), body)
            return reductions.schedule_reduction(self.plan.cpu, x, self.vector)

        if not nest.axes:
            body = tuple(
                Store(to, offset, piece(x, low, high - low).to(to.dtype))
                for x, to in partials.items()
            )
        else:
            step, column = self.plan.axis("step"), nest.axes[-1][0]
            start = low + step * ROWS_AT_ONCE
            starts, updates = [], []
            for x, to in partials.items():
                more = piece(x, start, dx.minimum(high - start, ROWS_AT_ONCE)).to(to.dtype)
                combined = scalar.apply(scalar.COMBINERS[x.info[0]], scalar.load(to, offset), more)
                starts.append(Store(to, offset, scalar.identity(x.info[0], to.dtype)))
                updates.append(Store(to, offset, combined))
            roots = [x.args[0] for x in found]
            width = reductions.vector_width(self.plan.cpu, roots, column, self.extents[column])
            first, update = (
                Loop(column, columns.length, tuple(x), "vector", width, columns.start)
                for x in (starts, updates)
            )
            body = first, Loop(step, dx.ceildiv(high - low, ROWS_AT_ONCE), (update,), "serial")
        body = define({low: extent * part // count, high: extent * (part + 1) // count}, body)
        body = self.plan.tasks(((part, count), *tasks), body, self.work)
        each = scalar.axis("rpart")
        totals = {}
        for x, to in partials.items():
            kind = "dot" if x.info[0] == "sum" else x.info[0]
            value = scalar.load(to, dx.substitute(offset, {part: each if count != 1 else 0}))
            totals[x] = scalar.reduce(kind, ((each, count),) * (count != 1), value).to(x.dtype)
        rest = nest.with_values(lambda root: scalar.replace_nodes(root, totals))
        body += schedule_pointwise(self.plan, rest, stage=False)
        for to in partials.values():
            body = (Scratch(to, dx.product(shape), body),)
        return body
