"""A GEMM of small K with its micro-kernel written out, so that the epilogue runs in registers.

With a small K, storing a micro-tile's sums and loading them again is a good part of its time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from ....dialects import scalar
from ....dialects.scalar import Axes, Body, Loop, LoopKind, Prefetch, Store
from ....dialects.scalar.structured import panel_width
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ...loops.memory import line_elements
from ...schedule import costs
from ...schedule.contraction import Contraction
from ...schedule.steps import Nest, define, merge_axes, unflatten
from ...schedule.strategy import Strategy, decline_unless
from ..plan import Plan
from .microkernels import MAX_ROWS
from .nest import EPILOGUE_WORK, size_of
from .packing import Panels, panels_in_place
from .strategies import Gemm, default_nr, tiled_product

MAX_EPILOGUE = 16
"""It is written out for each row of a micro-tile, so a costlier one would be too much code."""
CHEAP_ROW = 512
"""A micro-tile of rows with so few multiply-adds takes less time than a call does."""
Index = dict[DimExpr, Dim]


def _successive_rows(plan: Plan, rows: Axes, first: Dim, count: int) -> tuple[Index, list[Index]]:
    """Definitions of new axes, and in terms of those the index of `count` rows from `first` on.

    Each follows from the one before by a carry, and so takes no division. The last row repeats.
    """
    values: Index = {}

    def named(value: Dim) -> DimExpr:
        values[axis := plan.axis("at")] = value
        return axis

    last = size_of(rows) - 1
    indices: list[Index] = [{axis: named(at) for axis, at in unflatten(rows, first).items()}]
    for n in range(count - 1):
        index, carry = dict(indices[-1]), dx.minimum(dx.maximum(last - first - n, 0), 1)
        for axis, extent in reversed(rows[1:]):
            moved = named(index[axis] + carry)
            carry = named(dx.maximum(moved + 1 - extent, 0))
            index[axis] = named(moved - carry * extent)
        index[rows[0][0]] = named(index[rows[0][0]] + carry)
        indices.append(index)
    return values, indices


def _has_small_panels(plan: Plan, product: Contraction) -> bool:
    """Whether B is a packed f32 weight of small K that stays in the cache, in whole vectors."""
    k, columns, tuning = size_of(product.depth), product.columns, plan.tuning
    if not (isinstance(k, int) and isinstance(columns, int)) or columns % plan.cpu.lanes():
        return False
    is_small = 0 < k <= tuning.inline_k and k * columns * DType.f32.size <= tuning.inline_bytes
    if not is_small or panel_width(product.b) != (nr := default_nr(plan, product)):
        return False
    panels = panels_in_place(plan, product, nr)
    return panels is not None and panels.buffer.dtype is DType.f32


def _wastes_little(plan: Plan, product: Contraction) -> bool:
    """A micro-tile is always whole. So its rows must be many, as an image's are, or cheap."""
    rows, _ = merge_axes(product.rows, scalar.dims_in(product.nest.body))
    is_image = len(product.rows) > 2 or len(rows) > 1
    is_cheap = dx.fixed(size_of(product.depth) * product.columns) <= CHEAP_ROW
    return is_image or is_cheap or dx.bounds(size_of(rows))[0] >= plan.tuning.mc * plan.tuning.mr


def _stores_in_panel(product: Contraction, panels: Panels, width: int, lane: DimExpr) -> Body:
    """The product's stores, for the column `lane` of a panel."""
    term = product.a * scalar.load(panels.buffer, panels.offset + lane)
    depth, dropped = merge_axes(product.depth, [dim for x in scalar.walk(term) for dim in x.dims])
    total = scalar.reduce(product.dot.kind, depth, scalar.substitute(term, dropped))
    nest = product.nest.with_values(lambda x: scalar.replace_nodes(x, {product.dot: total}))
    return scalar.substitute_body(nest.body, {product.column: panels.axis * width + lane})


def _prefetching(body: Body, row: DimExpr, ahead: int) -> Body:
    """`body`, whose first store also fetches what it will write `ahead` rows on."""
    store, *others = body
    assert isinstance(store, Store)
    later = dx.substitute(store.offset, {row: row + ahead})
    return replace(store, value=Prefetch(store.value, store.buffer, later)), *others


@dataclass(frozen=True)
class InlineGemm(Strategy[Contraction]):
    """For packed weights that stay in the cache. A micro-tile of `mr` rows meets all panels."""

    name = "gemm-inline"

    mr: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        if (product := tiled_product(nest)) is None or product.batch or not product.rows:
            return None
        is_f32 = product.a.dtype is product.b.dtype is product.dot.dtype is DType.f32
        if not is_f32 or not _has_small_panels(plan, product):
            return None
        is_light = costs.cost(scalar.values_in(nest.body)) <= MAX_EPILOGUE
        fits = is_light and nest.allows_overlapping_vectors(product.column)
        return product if fits and _wastes_little(plan, product) else None

    @classmethod
    def candidates(cls, plan: Plan, problem: Contraction) -> Iterator[Self]:
        yield cls(Gemm.default(plan, problem).mr)

    def check(self, plan: Plan, problem: Contraction) -> None:
        super().check(plan, problem)
        decline_unless(self.mr <= MAX_ROWS, f"mr must be at most {MAX_ROWS}")

    def build(self, plan: Plan, problem: Contraction) -> Body:
        nr, lanes, lane = default_nr(plan, problem), plan.cpu.lanes(), plan.axis("lane")
        panels, tile = panels_in_place(plan, problem, nr), plan.axis("tile")
        assert panels is not None
        stores = _stores_in_panel(problem, panels, nr, lane)
        rows, dropped = merge_axes(problem.rows, scalar.dims_in(stores))
        stores = scalar.substitute_body(stores, dropped)
        fetching = _prefetching(stores, rows[-1][0], self.mr)
        values, indices = _successive_rows(plan, rows, tile * self.mr, self.mr)

        def run(first: int, count: int, width: int) -> Body:
            """Over `count` panels of `width` columns. Equal reductions share their loop."""
            copies: Body = ()
            for index, start in itertools.product(indices, range(0, width, lanes)):
                starts_line = start % line_elements(DType.f32) == 0
                place = index | {lane: lane + start}
                copies += scalar.substitute_body(fetching if starts_line else stores, place)
            across = Loop(lane, lanes, copies, LoopKind.VECTOR, lanes)
            loop = Loop(panels.axis, count, (across,), LoopKind.SERIAL, start=first)
            return (loop,) if count and width else ()

        whole, rest = divmod(dx.fixed(problem.columns), nr)
        body = define(values, run(0, whole, nr) + run(whole, 1, rest))
        work = problem.columns * size_of(rows) * (size_of(problem.depth) + EPILOGUE_WORK)
        return plan.tasks(((tile, dx.ceildiv(size_of(rows), self.mr)),), body, work)
