"""The strategy for stages that hand rows to each other, with a product among them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ...dialects import scalar
from ...dialects.kernel import THREADS
from ...dialects.scalar import Body, Buffer, Load, Loop, LoopKind, Scalar, Scratch, When, above
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..schedule import costs
from ..schedule.contraction import Contraction
from ..schedule.steps import Nest, define
from ..schedule.strategy import Strategy
from .gemm.dense import DenseNest
from .gemm.packing import pack_right
from .gemm.strategies import Gemm, tiled_product
from .plan import Plan
from .pointwise import schedule_pointwise


def _shifted(body: Body, shifts: dict[Buffer, Dim]) -> Body:
    def change(x: Scalar) -> Scalar:
        if not isinstance(x, Load) or x.buffer not in shifts:
            return x
        return x.with_dims(lambda offset: offset + shifts[x.buffer])

    stores = Nest((), body).with_values(lambda root: scalar.rewrite(root, change)).stores
    return tuple(replace(s, offset=s.offset + shifts.get(s.buffer, 0)) for s in stores)


class _Stages(NamedTuple):
    """Each stage of `nest`, for `height` rows from `base` on, with its product if it has one."""

    nest: Nest
    stages: list[tuple[Nest, Contraction | None]]
    strides: dict[Buffer, Dim]
    """Of the rows in each scratch buffer."""
    base: DimExpr
    height: DimExpr


@dataclass(frozen=True)
class FusedGemms(Strategy[_Stages]):
    """A task packs each B once, and then takes MC micro-tiles at a time through every stage."""

    name = "gemm-stages"

    mc: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> _Stages | None:
        sizes, body = {}, nest.body
        while len(body) == 1 and isinstance(body[0], Scratch):
            sizes[body[0].buffer], body = body[0].size, body[0].body
        nests = [Nest.of((s,)) for s in body] if sizes and nest.axes else []
        if not nests or not all(x.is_plain for x in nests):
            return None
        (row, count), lanes = nest.axes[-1], plan.cpu.lanes()
        is_ragged = scalar.axes_in([*sizes.values(), *(n for x in nests for _, n in x.axes)])
        if is_ragged or above(count, plan.tuning.small_m).never_holds:
            return None
        strides = {buffer: dx.ceildiv(size, lanes) * lanes for buffer, size in sizes.items()}
        base, height, stages = plan.axis("base"), plan.axis("height"), []
        for stage in nests:
            moved = scalar.substitute_body(stage.body, {row: base + row})
            moved = _shifted(moved, {buffer: row * stride for buffer, stride in strides.items()})
            product = tiled_product(stage := Nest(((row, height), *stage.axes), moved))
            is_tiled = product and row in dict(product.rows) and not product.b.buffers & set(sizes)
            stages.append((stage, product if is_tiled else None))
        return _Stages(nest, stages, strides, base, height) if any(x for _, x in stages) else None

    @classmethod
    def candidates(cls, plan: Plan, problem: _Stages) -> Iterator[Self]:
        return (cls(plan.tuning.mc_stages * n) for n in (1, 2))

    def build(self, plan: Plan, problem: _Stages) -> Body:
        nest, stages, strides, base, height = problem
        inner, packings, steps = replace(plan.serial, padded=frozenset(strides)), [], ()
        for stage, product in stages:
            if product is None:
                steps += schedule_pointwise(inner, stage)
                continue
            sizes = Gemm.default(inner, product).sizes._replace(mc=self.mc)
            packings.append(pack_right(inner, product, sizes.nr))
            steps += DenseNest(inner, product, sizes, packings[-1].panels).in_fixed_blocks()
        (*others, (_, count)), block_rows = nest.axes, self.mc * plan.tuning.mr
        work, blocks, parts = costs.nest_work(nest), dx.ceildiv(count, block_rows), 1
        if plan.worth_parallelising(work):
            tasks = dx.maximum(dx.product(n for _, n in others), 1)
            parts = dx.maximum(dx.minimum(dx.ceildiv(4 * THREADS - 3, tasks), blocks // 2), 1)
        number, part = plan.axis("block"), plan.axis("part")
        values = {base: number * block_rows, height: dx.minimum(count - base, block_rows)}
        first, stop = (blocks * n // parts for n in (part, part + 1))
        body = (Loop(number, stop - first, define(values, steps), LoopKind.SERIAL, start=first),)
        for packing in packings:
            body = packing.around(body)
        for buffer, stride in strides.items():
            body = (Scratch(buffer, block_rows * stride, body),)
        body = plan.tasks((*others, (part, parts)), body, work)
        pays = above(count, plan.tuning.small_m)
        if pays.always_holds or not any(x.body for x in packings):
            return body
        return (When(pays, body, plan.point_by_point(nest)),)
