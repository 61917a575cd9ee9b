"""A convolution between channels-first tensors, as the product of its filters and its pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from ....dialects import scalar
from ....dialects.scalar import Body, Loop, LoopKind, Scratch, Store
from ....dialects.scalar.structured import panel_width
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim
from ....shape_infer.rules import linearize
from ...schedule import costs
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, merge_loops
from ...schedule.strategy import Strategy, decline_unless
from ..plan import Plan
from ..streaming import prefetching
from .dense import DenseNest
from .epilogue import Span, Sums, epilogue
from .microkernels import Prefetched
from .nest import Blocking, size_of
from .packing import Panels, panel_copy
from .strategies import tiled_product

MAX_K = 1024
"""All of K is one pass."""
MAX_STRIP = 32
MAX_STRIDE = 8
FILTERS_PER_GATHER = 256
"""So many filters pay for packing pixels that are not neighbours."""


class _StripNest(DenseNest):
    """A task packs a strip of panels, which every micro-tile of filters then runs along."""

    def __init__(self, plan: Plan, product: Contraction, strip: int) -> None:
        mr, nr, depth = plan.tuning.mr, plan.nr(), dict(product.depth)
        panel, k = plan.axis("panel"), dx.fixed(size_of(product.depth))
        offset = linearize([panel % strip, *depth, 0], [strip, *depth.values(), nr])
        self.strip, tiles = strip, dx.fixed(dx.ceildiv(size_of(product.rows), mr))
        panels = Panels(plan.buffer("packed", DType.f32), panel, offset)
        super().__init__(plan, product, Blocking(mr, nr, tiles, k), panels)

    def prefetched(self, steps: Dim, row_stride: Dim) -> Prefetched:
        return Prefetched(self.b, 0)

    def finish(self, sums: Sums, rows: Span, columns: Span) -> Body:
        """Prefetches the next micro-tile's output."""
        (row, _), (store, *_) = self.product.rows[-1], self.product.nest.stores
        stride = dx.stride_along(store.offset, row)
        ahead = 0 if stride is None else self.sizes.mr * stride
        return (epilogue(self.plan, self.product, sums, rows, columns, ahead),)

    def around_task(self, body: Body) -> Body:
        """Packs a channel at a time. A panel at a time would read too many streams at once."""
        product, panels, nr = self.product, self.panels, self.sizes.nr
        column, columns = product.column, self.strip_columns()
        first, whole = columns.first // nr, columns.length // nr
        pixels = prefetching(product.b, column, lambda _: self.strip * nr)
        place = dx.substitute(panels.offset, {self.panel: 0}) + (self.panel - first) * self.k * nr
        value = scalar.substitute(pixels, {column: self.panel * nr + column})
        copy = Loop(column, nr, (Store(panels.buffer, place + column, value),), LoopKind.VECTOR, nr)
        channel = Loop(self.panel, whole, (copy,), LoopKind.SERIAL, start=first)
        fill = scalar.nest(product.depth, channel, kind=LoopKind.SERIAL)
        if product.columns % nr != 0:
            last = panel_copy(self.plan, product, pixels, panels, nr, nr)
            count = dx.ceildiv(columns.length, nr) - whole
            fill += (Loop(self.panel, count, last, LoopKind.SERIAL, start=first + whole),)
        return (Scratch(panels.buffer, self.strip * self.k * nr, fill + body),)


def _suits_small_a(plan: Plan, product: Contraction, m: int, k: int) -> bool:
    """A that is no packed weight may be a few activations, and B a weight that is best streamed."""
    columns = product.columns
    if max(m, k) > plan.tuning.small_k:
        return False
    if not isinstance(columns, int) or columns >= 16 * k:
        return True
    is_one_strip = k * columns * DType.f32.size <= plan.tuning.strip_bytes
    return bool(product.batch) and is_one_strip and columns % plan.cpu.lanes() != 0


@dataclass(frozen=True)
class PlanarGemm(Strategy[Contraction]):
    """For a fixed A and a B of any width. A task takes `strip` panels of B."""

    name = "gemm-planar"

    strip: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        product = tiled_product(merge_loops(nest)) if nest.is_plain and nest.reductions else None
        if product is None or (b := plain_load(product.b)) is None or product.b is not b:
            return None
        m, k = size_of(product.rows), size_of(product.depth)
        is_f32 = product.a.dtype is b.dtype is product.dot.dtype is DType.f32
        if not (is_f32 and isinstance(m, int) and isinstance(k, int) and m > 1 and 0 < k <= MAX_K):
            return None
        if panel_width(product.a) is None and not _suits_small_a(plan, product, m, k):
            return None
        stride = costs.stride(b, product.column)
        pays = stride == 1 or (stride in range(MAX_STRIDE + 1) and m >= FILTERS_PER_GATHER)
        return product if pays else None

    @classmethod
    def candidates(cls, plan: Plan, problem: Contraction) -> Iterator[Self]:
        panel_bytes = dx.fixed(size_of(problem.depth)) * plan.nr() * DType.f32.size
        first = cls(min(max(plan.tuning.strip_bytes // panel_bytes, 2), MAX_STRIP))
        return (replace(first, strip=max(first.strip * n // 2, 2)) for n in (2, 1, 4))

    def check(self, plan: Plan, problem: Contraction) -> None:
        super().check(plan, problem)
        decline_unless(2 <= self.strip <= 2 * MAX_STRIP, f"strip must be 2 to {2 * MAX_STRIP}")

    def build(self, plan: Plan, problem: Contraction) -> Body:
        return _StripNest(plan, problem, self.strip).build()
