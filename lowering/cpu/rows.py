"""The CPU schedule of stages that hand rows to each other, such as attention's.

A task packs the right operands once, and then takes a few rows at a time through every stage.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...dialects import scalar
from ...dialects.kernel import THREADS
from ...dialects.scalar import Body, Buffer, Load, Loop, LoopKind, Scalar, Scratch, When, above
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..schedule import costs
from ..schedule.steps import Nest, define
from .gemm.microkernels import TILE_ROWS
from .gemm.packing import pack_right
from .gemm.schedule import TiledProduct, find_product
from .plan import Plan
from .pointwise import schedule_pointwise


def _shifted(body: Body, shifts: dict[Buffer, Dim]) -> Body:
    def change(x: Scalar) -> Scalar:
        if not isinstance(x, Load) or x.buffer not in shifts:
            return x
        return x.with_dims(lambda offset: offset + shifts[x.buffer])

    stores = Nest((), body).with_values(lambda root: scalar.rewrite(root, change)).stores
    return tuple(replace(s, offset=s.offset + shifts.get(s.buffer, 0)) for s in stores)


def schedule_rows(plan: Plan, nest: Nest, one_by_one: Callable[[], Body]) -> Body:
    """Gives nothing unless `nest` holds scratch rows and stages, with a product among them."""
    sizes, body = {}, nest.body
    while len(body) == 1 and isinstance(body[0], Scratch):
        sizes[body[0].buffer], body = body[0].size, body[0].body
    stages = [Nest.of((s,)) for s in body]
    if not sizes or not nest.axes or any(len(x.stores) != len(x.body) for x in stages):
        return ()
    (row, count), lanes = nest.axes[-1], plan.cpu.lanes()
    if scalar.axes_in([*sizes.values(), *(n for x in stages for _, n in x.axes)]):
        return ()
    base, height, number, part = map(plan.axis, ("base", "height", "block", "part"))
    strides = {buffer: dx.ceildiv(size, lanes) * lanes for buffer, size in sizes.items()}
    inner, packings, steps = replace(plan.serial, padded=frozenset(sizes)), [], []
    for stage in stages:
        moved = scalar.substitute_body(stage.body, {row: base + row})
        moved = _shifted(moved, {buffer: row * stride for buffer, stride in strides.items()})
        stage = Nest(((row, height), *stage.axes), moved)
        product = find_product(stage)
        if product and row in dict(product.rows) and not product.b.buffers & sizes.keys():
            packings.append(pack_right(inner, product))
            steps += TiledProduct(inner, product, packings[-1].panels).in_one_block()
        else:
            steps += schedule_pointwise(inner, stage)
    pays, block_rows = above(count, plan.tuning.few_rows), plan.tuning.stage_tiles * TILE_ROWS
    if not packings or pays.never_holds:
        return ()
    work, blocks, parts = costs.nest_work(nest), dx.ceildiv(count, block_rows), 1
    if plan.worth_parallelising(work):
        others = dx.maximum(dx.product(n for _, n in nest.axes[:-1]), 1)
        parts = dx.maximum(dx.minimum(dx.ceildiv(4 * THREADS - 3, others), blocks // 2), 1)
    values = {base: number * block_rows, height: dx.minimum(count - base, block_rows)}
    first, stop = (blocks * n // parts for n in (part, part + 1))
    body = (Loop(number, stop - first, define(values, tuple(steps)), LoopKind.SERIAL, start=first),)
    for packing in packings:
        body = packing.around(body)
    for buffer, stride in strides.items():
        body = (Scratch(buffer, block_rows * stride, body),)
    body = plan.tasks((*nest.axes[:-1], (part, parts)), body, work)
    if pays.always_holds or not any(x.body for x in packings):
        return body
    return (When(pays, body, one_by_one()),)
