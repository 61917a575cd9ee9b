"""Long reductions down columns, or to one number: each thread's partial results, then the total."""

from __future__ import annotations

from collections.abc import Callable

from ...dialects import scalar
from ...dialects.kernel import THREADS
from ...dialects.scalar import Body, Loop, Scalar, Scratch, Store
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.rules import linearize
from ..schedule import costs
from ..schedule.steps import Blocks, Nest, block, define
from . import reductions
from .plan import GRAIN, Plan
from .streaming import AHEAD, prefetching

ROWS_AT_ONCE = 16
"""How many rows a reduction down columns reads side by side."""
COLUMNS_AT_ONCE = 8192


def _applies(plan: Plan, nest: Nest, vector: DimExpr | None) -> bool:
    found, names = nest.reductions, scalar.axes_in(dict(nest.axes))
    if len({x.info[1] for x in found}) != 1 or scalar.axes_in(found[0].dims):
        return False
    top = set(costs.surface(scalar.values_in(nest.body), ("reduce", "choose")))
    if any(x.kind == "reduce" for x in scalar.walk(*(x.args[0] for x in found))):
        return False
    if any(x not in top or not x.axes >= names or x.info[0] == "dot" for x in found):
        return False
    if not nest.axes:
        return plan.shares(costs.nest_work(nest))
    return vector is nest.axes[-1][0] and dx.bounds(found[0].dims[0])[1] > 4 * ROWS_AT_ONCE


def schedule_partials(
    plan: Plan, nest: Nest, vector: DimExpr | None, finish: Callable[[Nest], Body]
) -> Body:
    """Gives nothing for other nests. `finish` schedules the nest that combines the partials."""
    if not _applies(plan, nest, vector):
        return ()
    found, extents, work = nest.reductions, dict(nest.axes), costs.nest_work(nest)
    axis, extent = found[0].info[1][0]
    columns = block(*nest.axes[-1], COLUMNS_AT_ONCE) if nest.axes else Blocks((), 0, 1)
    count = 1
    if plan.shares(work):
        wanted = dx.ceildiv(THREADS, dx.maximum(dx.product(n for _, n in nest.axes[:-1]), 1))
        count = dx.maximum(dx.minimum(wanted, work // GRAIN, extent // ROWS_AT_ONCE), 1)
    part, low, high, step = map(plan.axis, ("part", "low", "high", "step"))
    offset = linearize([part, *extents], shape := [count, *extents.values()])
    partials = {x: plan.buffer("partial", reductions.wide_type(x)) for x in found}

    def piece(x: Scalar, start: Dim, length: Dim) -> Scalar:
        body = scalar.substitute(x.args[0], {axis: start + axis})
        if vector is not None:
            body = prefetching(body, vector, lambda load: AHEAD // 2 * (axis.symbols <= load.axes))
        node = scalar.reduce(x.info[0], ((axis, length), *x.info[1][1:]), body)
        return reductions.schedule_reduction(plan.cpu, node, vector).to(partials[x].dtype)

    def across(value: Callable[[Scalar], Scalar]) -> Loop:
        assert vector is not None
        width = reductions.vector_width(
            plan.cpu, [x.args[0] for x in found], vector, extents[vector]
        )
        stores = tuple(Store(to, offset, value(x)) for x, to in partials.items())
        return Loop(vector, columns.length, stores, "vector", width, columns.start)

    def updated(x: Scalar) -> Scalar:
        start = low + step * ROWS_AT_ONCE
        more = piece(x, start, dx.minimum(high - start, ROWS_AT_ONCE))
        return scalar.apply(scalar.COMBINERS[x.info[0]], scalar.load(partials[x], offset), more)

    if nest.axes:
        steps = Loop(step, dx.ceildiv(high - low, ROWS_AT_ONCE), (across(updated),), "serial")
        body = across(lambda x: scalar.identity(x.info[0], partials[x].dtype)), steps
    else:
        body = tuple(Store(to, offset, piece(x, low, high - low)) for x, to in partials.items())
    body = define({low: extent * part // count, high: extent * (part + 1) // count}, body)
    body = plan.tasks(((part, count), *nest.axes[:-1], *columns.axes), body, work)
    each, totals = scalar.axis("rpart"), {}
    for x, to in partials.items():
        value = scalar.load(to, dx.substitute(offset, {part: each if count != 1 else 0}))
        kind = "dot" if x.info[0] == "sum" else x.info[0]
        totals[x] = scalar.reduce(kind, ((each, count),) * (count != 1), value).to(x.dtype)
    body += finish(nest.with_values(lambda root: scalar.replace_nodes(root, totals)))
    for to in partials.values():
        body = (Scratch(to, dx.product(shape), body),)
    if not nest.axes or dx.bounds(extent)[0] > ROWS_AT_ONCE:
        return body
    # A few rows need no partials, which would be larger than the input.
    names = {x: piece(x, 0, dx.minimum(extent, ROWS_AT_ONCE)).to(x.dtype) for x in found}
    short = finish(nest.with_values(lambda root: scalar.replace_nodes(root, names)))
    return (scalar.When(extent - ROWS_AT_ONCE - 1, body, short),)
