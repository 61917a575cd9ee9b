"""The GPU schedules that give each thread a few points of a nest."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import scalar
from ...dialects.scalar import (
    Barrier,
    Body,
    Choose,
    Load,
    MemorySpace,
    Reduce,
    Scalar,
    Scratch,
    Store,
    When,
    all_of,
    below,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..schedule import costs
from ..schedule.steps import Nest, define, unflatten
from .plan import BLOCK, THREADS, WARP, Plan, X, Y, launch, size_of, updates_in_place
from .vectors import in_vectors

BYTES_IN_FLIGHT = 32
"""What a thread must ask for at once to keep the memory busy."""
MAX_COPIES = 4
TILE_HEIGHT = THREADS // WARP


def each_point(plan: Plan, nest: Nest, lanes: int = 1, copies: int = 1) -> Body:
    """A thread for each `copies` points. With several, those past the end repeat the last one."""
    total = size_of(nest.axes)
    threads = WARP if dx.bounds(total)[1] <= WARP else THREADS
    if copies == 1:
        at = BLOCK * threads + X
        body: Body = (When(below(at, total), define(unflatten(nest.axes, at), nest.body)),)
    else:
        body, values = (), {}
        for n in range(copies):
            at, names = plan.axis("at"), {axis: plan.axis("i") for axis, _ in nest.axes}
            values[at] = dx.minimum((BLOCK * copies + n) * threads + X, total - 1)
            values |= {names[axis]: x for axis, x in unflatten(nest.axes, at).items()}
            body += scalar.substitute_body(nest.body, names)
        body = define(values, body)
    return launch(dx.ceildiv(total, threads * copies), threads, body, lanes=lanes)


def _copies(nest: Nest, lanes: int) -> int:
    is_small = dx.bounds(size_of(nest.axes))[1] <= 64 * THREADS
    is_heavy = any(isinstance(x, Reduce) for x in nest.nodes) or len(nest.nodes) > 100
    if is_small or is_heavy or updates_in_place(nest.body):
        return 1
    names = scalar.axes_in(dict(nest.axes))
    read = sum(x.dtype.size * lanes for x in nest.nodes if isinstance(x, Load) and x.axes >= names)
    return min(max(BYTES_IN_FLIGHT // max(read, 4 * lanes), 1), MAX_COPIES)


def schedule_points(plan: Plan, nest: Nest) -> Body:
    """Stores whose reductions, if they have any, are short enough for one thread."""

    def build(nests: Sequence[Nest], lanes: int) -> Body:
        return each_point(plan, nests[0], lanes, _copies(nests[0], lanes))

    return _transposed(plan, nest) or in_vectors([nest], build)


def _transposed(plan: Plan, nest: Nest) -> Body:
    """Passes through shared memory what is dense along another axis than the stores are."""
    wide = [pair for pair in nest.axes if dx.hint(pair[1]) >= WARP // 2]
    if not wide or wide[-1] != nest.axes[-1] or updates_in_place(nest.body):
        return ()
    column, columns = wide.pop()
    nodes = costs.surface(scalar.values_in(nest.body), (Choose, Reduce))
    loads = [
        x
        for x in costs.loads_along(nodes, column)
        if not x.args and not costs.is_dense(x, column) and x.dtype is not DType.bool
    ]
    found = [pair for x in loads for pair in wide if costs.stride(x, pair[0]) == 1]
    if not found:
        return ()
    row, rows = found[0]
    tiles = {x: plan.buffer("shared", x.dtype) for x in loads if costs.stride(x, row) == 1}
    tiles = dict(list(tiles.items())[:4])
    down, across = plan.axis("down"), plan.axis("across")
    pitch, fill, drain = WARP + 1, [], []  # An odd pitch keeps a column off one bank.
    for y in (Y + n for n in range(0, WARP, TILE_HEIGHT)):
        source = {
            row: dx.minimum(down * WARP + X, rows - 1),
            column: dx.minimum(across * WARP + y, columns - 1),
        }
        fill += [Store(to, y * pitch + X, scalar.substitute(x, source)) for x, to in tiles.items()]
        kept: dict[Scalar, Scalar] = {
            x: scalar.load(tile, X * pitch + y) for x, tile in tiles.items()
        }
        body = nest.with_values(lambda root, kept=kept: scalar.replace_nodes(root, kept)).body
        inside = When(all_of(below(row, rows), below(column, columns)), body)
        drain += define({row: down * WARP + y, column: across * WARP + X}, (inside,))
    body = (*fill, Barrier(next(iter(tiles.values()))), *drain)
    for tile in tiles.values():
        body = (Scratch(tile, WARP * pitch, body, MemorySpace.SHARED),)
    axes = tuple(pair for pair in nest.axes if pair[0] not in (row, column))
    axes += ((down, dx.ceildiv(rows, WARP)), (across, dx.ceildiv(columns, WARP)))
    return launch(size_of(axes), WARP, define(unflatten(axes, BLOCK), body), TILE_HEIGHT)
