"""Long reductions down columns, or to one number: each thread's partial results, then the total."""

from __future__ import annotations

from collections.abc import Callable

from ...dialects import scalar
from ...dialects.kernel import THREADS
from ...dialects.scalar import (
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
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.rules import linearize
from ..schedule import costs
from ..schedule.steps import Blocks, Nest, block, define
from . import reductions
from .plan import Plan
from .streaming import prefetching


def _applies(plan: Plan, nest: Nest, vector: DimExpr | None) -> bool:
    found, names = nest.reductions, scalar.axes_in(dict(nest.axes))
    if len({x.loops for x in found}) != 1 or scalar.axes_in(found[0].dims):
        return False
    top = set(costs.surface(scalar.values_in(nest.body), (Reduce, Choose)))
    if any(isinstance(x, Reduce) for x in scalar.walk(*(x.body for x in found))):
        return False
    if any(x not in top or not x.axes >= names for x in found):
        return False
    if any(x.kind is ReduceKind.DOT and (len(x.loops) > 1 or not nest.axes) for x in found):
        return False
    if not nest.axes:
        return plan.worth_parallelising(costs.nest_work(nest))
    return (
        vector is nest.axes[-1][0] and dx.bounds(found[0].dims[0])[1] > 2 * plan.tuning.rows_at_once
    )


def schedule_partials(
    plan: Plan, nest: Nest, vector: DimExpr | None, finish: Callable[[Nest], Body]
) -> Body:
    """Gives nothing for other nests. `finish` schedules the nest that combines the partials."""
    if not _applies(plan, nest, vector):
        return ()
    found, extents, work = nest.reductions, dict(nest.axes), costs.nest_work(nest)
    rows_at_once, ahead = plan.tuning.rows_at_once, plan.tuning.prefetch_elements // 2
    axis, extent = found[0].loops[0]
    columns = block(*nest.axes[-1], plan.tuning.columns_at_once) if nest.axes else Blocks((), 0, 1)
    count = 1
    if plan.worth_parallelising(work):
        wanted = dx.ceildiv(THREADS, dx.maximum(dx.product(n for _, n in nest.axes[:-1]), 1))
        count = dx.maximum(dx.minimum(wanted, work // plan.tuning.grain, extent // rows_at_once), 1)
    part, low, high, step = map(plan.axis, ("part", "low", "high", "step"))
    offset = linearize([part, *extents], shape := [count, *extents.values()])
    partials = {x: plan.buffer("partial", reductions.wide_type(x)) for x in found}

    def distance(load: Load) -> Dim:
        """Further along a long row. Short ones are prefetched a step of rows ahead."""
        if not axis.symbols <= load.axes or (stride := costs.stride(load, axis)) is None:
            return 0
        is_short = dx.minimum(4 * ahead // dx.maximum(stride, 1), 1)
        return ahead + is_short * dx.maximum(rows_at_once * stride - ahead, 0)

    def piece(x: Reduce, start: Dim, length: Dim) -> Scalar:
        body = scalar.substitute(x.body, {axis: start + axis})
        if vector is not None:
            body = prefetching(body, vector, distance)
        node = scalar.reduce(x.kind, ((axis, length), *x.loops[1:]), body)
        if isinstance(node, Reduce):
            node = reductions.schedule_reduction(plan.cpu, node, vector)
        return node.to(partials[x].dtype)

    def across(value: Callable[[Reduce], Scalar]) -> Loop:
        assert vector is not None
        width = reductions.vector_width(plan.cpu, [x.body for x in found], vector, extents[vector])
        stores = tuple(Store(to, offset, value(x)) for x, to in partials.items())
        if width == 1 and isinstance(columns.length, int):  # They share one pass down the rows.
            return Loop(vector, columns.length, stores, LoopKind.UNROLL, start=columns.start)
        return Loop(vector, columns.length, stores, LoopKind.VECTOR, width, columns.start)

    def updated(x: Reduce) -> Scalar:
        start = low + step * rows_at_once
        more = piece(x, start, dx.minimum(high - start, rows_at_once))
        return scalar.apply(scalar.COMBINERS[x.kind], scalar.load(partials[x], offset), more)

    if nest.axes:
        steps = Loop(
            step, dx.ceildiv(high - low, rows_at_once), (across(updated),), LoopKind.SERIAL
        )
        body = across(lambda x: scalar.identity(x.kind, partials[x].dtype)), steps
    else:
        body = tuple(Store(to, offset, piece(x, low, high - low)) for x, to in partials.items())
    body = define({low: extent * part // count, high: extent * (part + 1) // count}, body)
    body = plan.tasks(((part, count), *nest.axes[:-1], *columns.axes), body, work)
    each, totals = scalar.axis("rpart"), {}
    for x, to in partials.items():
        value = scalar.load(to, dx.substitute(offset, {part: each if count != 1 else 0}))
        kind = ReduceKind.DOT if x.kind is ReduceKind.SUM else x.kind
        totals[x] = scalar.reduce(kind, () if count == 1 else ((each, count),), value).to(x.dtype)
    body += finish(nest.with_values(lambda root: scalar.replace_nodes(root, totals)))
    for to in partials.values():
        body = (Scratch(to, dx.product(shape), body),)
    if not nest.axes or dx.bounds(extent)[0] > rows_at_once:
        return body
    # A few rows need no partials, which would be larger than the input.
    names: dict[Scalar, Scalar] = {
        x: piece(x, 0, dx.minimum(extent, rows_at_once)).to(x.dtype) for x in found
    }
    short = finish(nest.with_values(lambda root: scalar.replace_nodes(root, names)))
    return (When(above(extent, rows_at_once), body, short),)
