"""The CPU schedule of stores whose loads are dense along another axis: it works in squares."""

from __future__ import annotations

from ...dialects import scalar
from ...dialects.scalar import Axes, Body, Call, Choose, Loop, LoopKind, Pointer, Scalar, Scratch
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..schedule import costs
from ..schedule.steps import Nest, block, known_stride
from .plan import Plan
from .reductions import MIN_LANES
from .routines import transpose_tile


def schedule_transposed(plan: Plan, nest: Nest, column: DimExpr) -> Body:
    """Gives nothing unless some load is strided along `column`, and dense along another axis."""
    extents, written = dict(nest.axes), scalar.written_in(nest.body)
    nodes = costs.surface(scalar.values_in(nest.body), (Choose,))
    loads = [
        x
        for x in costs.loads_along(nodes, column)
        if not (x.args or x.dtype is DType.bool or x.buffers & written or costs.is_dense(x, column))
        and costs.stride(x, column) is not None
    ]
    rows = [axis for axis, n in nest.axes if dx.bounds(n)[1] >= MIN_LANES]
    row = next((axis for x in loads for axis in rows if costs.stride(x, axis) == 1), None)
    is_dense = all(dx.stride_along(s.offset, column) == 1 for s in nest.stores[:1])
    if row is None or dx.bounds(extents[column])[1] < 2 or not is_dense:
        return ()
    tiles = {x: plan.buffer("tile", x.dtype) for x in loads if costs.stride(x, row) == 1}
    side = min(plan.cpu.lanes(x.dtype) for x in tiles)
    down, across = (block(axis, extents[axis], side) for axis in (row, column))
    place = (row - down.start) * side + column - across.start
    changes: dict[Scalar, Scalar] = {x: scalar.load(tile, place) for x, tile in tiles.items()}
    body = nest.with_values(lambda root: scalar.replace_nodes(root, changes)).body
    body = (Loop(column, across.length, body, LoopKind.VECTOR, side, across.start),)
    body = (Loop(row, down.length, body, LoopKind.SERIAL, start=down.start),)
    for x, tile in tiles.items():
        corner = dx.substitute(x.offset, {row: down.start, column: across.start})
        sizes = across.length, down.length, known_stride(x.offset, column), side
        name = plan.routine(transpose_tile(x.dtype, side))
        call = Call(name, Pointer(tile, 0), (Pointer(x.buffer, corner),), sizes)
        body = (Scratch(tile, side * side, (call, *body)),)
    rest = tuple(pair for pair in nest.axes if pair[0] not in (row, column))
    tasks: Axes = ()
    for axes, size in zip((across.axes, down.axes), plan.tuning.transposed_block):
        for axis, count in axes:
            part = block(axis, count, size // side)
            body = (Loop(axis, part.length, body, LoopKind.SERIAL, start=part.start),)
            tasks = part.axes + tasks
    return plan.tasks(rest + tasks, body, costs.nest_work(nest))
