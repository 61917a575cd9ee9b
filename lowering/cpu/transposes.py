"""The CPU schedule of stores whose loads are dense along another axis: it works in squares."""

from __future__ import annotations

import itertools

from ...dialects import scalar
from ...dialects.scalar import Axes, Body, Call, Choose, Loop, LoopKind, Pointer, Scalar, Scratch
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..schedule import costs
from ..schedule.steps import Nest, block, known_stride
from .plan import Plan
from .reductions import MIN_LANES, vector_width
from .routines import transpose_block


def _with_long_rows(plan: Plan, nest: Nest, column: DimExpr) -> Nest:
    """Joins a short axis along which a load is dense to the axis that continues it there."""
    others = [pair for pair in nest.axes if pair[0] is not column]
    for x in costs.loads_along(nest.nodes, column):
        for (outer, count), (inner, size) in itertools.permutations(others, 2):
            is_short = isinstance(size, int) and size < 2 * plan.cpu.lanes() and size % 4 != 0
            if is_short and (costs.stride(x, outer), costs.stride(x, inner)) == (size, 1):
                both = plan.axis("both")
                axes = [pair for pair in nest.axes if pair[0] not in (outer, inner)]
                values = {outer: both // size, inner: both % size}
                joined = nest.rebuilt(((both, count * size), *axes), values)
                return _with_long_rows(plan, joined, column)
    return nest


def schedule_transposed(plan: Plan, nest: Nest, column: DimExpr) -> Body:
    """Gives nothing unless some load is strided along `column`, and dense along another axis."""
    nest = _with_long_rows(plan, nest, column)
    extents, written = dict(nest.axes), scalar.written_in(nest.body)
    nodes = costs.surface(scalar.values_in(nest.body), (Choose,))
    loads = [
        x
        for x in costs.loads_along(nodes, column)
        if not (x.args or x.buffers & written or costs.is_dense(x, column))
        and costs.stride(x, column) is not None
    ]
    rows = [axis for axis, n in nest.axes if dx.bounds(n)[1] >= MIN_LANES]
    row = next((axis for x in loads for axis in rows if costs.stride(x, axis) == 1), None)
    is_dense = all(
        dx.stride_along(s.offset, column) in range(1, len(nest.body) + 1) for s in nest.stores[:1]
    )
    if row is None or dx.bounds(extents[column])[1] < 2 or not is_dense:
        return ()
    tiles = {x: plan.buffer("tile", x.dtype) for x in loads if costs.stride(x, row) == 1}
    side = min(plan.cpu.lanes(x.dtype) for x in tiles)
    width, height = plan.tuning.transposed_block
    down, across = block(row, extents[row], height), block(column, extents[column], width)
    place = (row - down.start) * width + column - across.start
    changes: dict[Scalar, Scalar] = {x: scalar.load(tile, place) for x, tile in tiles.items()}
    body = nest.with_values(lambda root: scalar.replace_nodes(root, changes)).body
    lanes = vector_width(plan.cpu, scalar.values_in(body), column, across.length)
    lanes = 2 * side if lanes > side and len(body) == 1 else side
    body = (Loop(column, across.length, body, LoopKind.VECTOR, lanes, across.start),)
    body = (Loop(row, down.length, body, LoopKind.SERIAL, start=down.start),)
    for x, tile in tiles.items():
        corner = dx.substitute(x.offset, {row: down.start, column: across.start})
        stride = known_stride(x.offset, column)
        sizes = across.length, down.length, stride, width, width * stride if across.axes else height
        name = plan.routine(transpose_block(x.dtype, side))
        call = Call(name, Pointer(tile, 0), (Pointer(x.buffer, corner),), sizes)
        body = (Scratch(tile, width * height, (call, *body)),)
    rest = tuple(pair for pair in nest.axes if pair[0] not in (row, column))
    tasks: Axes = ()
    for axes, size in zip((across.axes, down.axes), plan.tuning.transposed_task):
        for axis, count in axes:
            part = block(axis, count, size)
            body = (Loop(axis, part.length, body, LoopKind.SERIAL, start=part.start),)
            tasks = part.axes + tasks
    return plan.tasks(rest + tasks, body, costs.nest_work(nest))
