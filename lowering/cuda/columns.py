"""Reductions down columns: neighbouring threads keep the totals of neighbouring results.

The rows of a block's threads share the depth, and meet in shared memory. Where columns are too few
to fill the GPU, several blocks share them too, and a second launch combines what they found.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import scalar
from ...dialects.scalar import (
    Barrier,
    Body,
    MemorySpace,
    Reduce,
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
from ...shape_infer.rules import linearize
from ..schedule.steps import Nest, define, unflatten
from .plan import (
    BLOCK,
    FULL_GRID,
    LANE,
    THREADS,
    WARP,
    Plan,
    X,
    Y,
    either,
    launch,
    size_of,
    thread_width,
)
from .rows import combine, only_below
from .vectors import in_vectors

ROWS_AT_ONCE = 4
BLOCK_COLUMNS = 4 * WARP
BLOCK_WORK = 64 * THREADS
"""The fewest elements that pay for another block."""


def schedule_columns(plan: Plan, nest: Nest, x: Reduce) -> Body:
    """`x` is the one long reduction of `nest`, and depends on all of its axes."""
    columns, kind = size_of(nest.axes), x.kind
    wanted = dx.ceildiv(FULL_GRID, dx.maximum(dx.ceildiv(columns, BLOCK_COLUMNS), 1))
    work = dx.product(x.dims) * dx.minimum(columns, BLOCK_COLUMNS)
    count = dx.maximum(dx.minimum(wanted, work // BLOCK_WORK), 1)
    parts, part, partials = plan.axis("parts"), plan.axis("part"), plan.buffer("partials", x.dtype)
    offset = linearize([part, *dict(nest.axes)], [parts, *dict(nest.axes).values()])
    keep = Store(partials, offset, x)

    def build(nests: Sequence[Nest], lanes: int) -> Body:
        *stores, kept = nests[0].stores
        finish = either(above(count, 1), lambda: (kept,), lambda: tuple(stores))
        assert isinstance(kept.value, Reduce)
        return _launch(plan, Nest(nests[0].axes, finish), kept.value, lanes, part, parts)

    def second() -> Body:
        total = Reduce(kind, ((part, parts),), scalar.load(partials, offset))
        rest = nest.with_values(lambda root: scalar.replace_nodes(root, {x: total}))
        return _launch(plan, rest, total, 1, plan.axis("part"), 1)

    body = in_vectors([Nest(nest.axes, (*nest.body, keep))], build) + either(
        above(count, 1), second
    )
    return define(
        {parts: count}, (Scratch(partials, columns * parts * dx.minimum(parts - 1, 1), body),)
    )


def _launch(plan: Plan, nest: Nest, x: Reduce, lanes: int, part: DimExpr, parts: Dim) -> Body:
    kind, axes = x.kind, x.loops
    columns, depth = size_of(nest.axes), size_of(axes)
    width, height, step, column = map(plan.axis, ("width", "height", "step", "column"))
    terms = []
    for n in range(ROWS_AT_ONCE):
        at = ((step * parts + part) * ROWS_AT_ONCE + n) * height + Y
        term = scalar.substitute(x.body, unflatten(axes, dx.minimum(at, depth - 1)))
        terms.append(only_below(depth, at, kind, term))
    steps = plan.axis("steps")
    own = scalar.reduce(kind, ((step, steps),), combine(kind, terms))
    shared, place = plan.buffer("shared", x.dtype), X * lanes + (LANE if lanes > 1 else 0)
    total = scalar.reduce(
        kind, ((step, height),), scalar.load(shared, step * width * lanes + place)
    )
    finish = nest.with_values(lambda root: scalar.replace_nodes(root, {x: total})).body
    body = (
        Store(shared, Y * width * lanes + place, own),
        Barrier(shared),
        When(all_of(at_most(Y, 0), below(column, columns)), finish),
    )
    where = {part: BLOCK % parts, column: BLOCK // parts * width + X}
    where |= unflatten(nest.axes, dx.minimum(column, columns - 1))
    body = define(where, (Scratch(shared, THREADS * lanes, body, MemorySpace.SHARED),))
    sizes = {
        width: thread_width(columns, WARP),
        height: THREADS // width,
        steps: dx.ceildiv(depth, parts * height * ROWS_AT_ONCE),
    }
    return define(
        sizes, launch(dx.ceildiv(columns, width) * parts, width, body, height, lanes, THREADS)
    )
