"""The loop nests for one block of rows by a large row-major B, such as a weight that is an input.

Walking down one panel of such a B would miss the cache and the TLB at every step. So a task has a
strip of panels, and each short pass reads its rows of B across the whole strip.
"""

from __future__ import annotations

from ....dialects import scalar
from ....dialects.kernel import THREADS
from ....dialects.scalar import Body, Loop, LoopKind, Pointer, Scratch, Store
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim
from ...schedule.contraction import Contraction
from ...schedule.steps import define
from ..plan import Plan
from .dense import DenseNest
from .epilogue import Span, Sums, epilogue
from .microkernels import Prefetched
from .nest import Blocking
from .packing import Panels


class StreamingNest(DenseNest):
    """For a few rows, which read B where it lies. A strip has at most `width` panels."""

    def __init__(
        self, plan: Plan, product: Contraction, sizes: Blocking, panels: Panels, width: int
    ) -> None:
        super().__init__(plan, product, sizes, panels)
        self.width, self.left, self.right = width, plan.axis("left"), plan.axis("right")

    def build(self) -> Body:
        plan, (mr, nr, mc, _), panels = self.plan, self.sizes, self.panel_count
        strip, number, count = plan.axis("strip"), plan.axis("pass"), plan.axis("count")
        threads = THREADS if plan.worth_parallelising(self.work) else 1
        strips, stride = dx.ceildiv(panels, self.width * threads) * threads, self.width * nr
        place = self.tile * mr * stride + (self.panel - self.left) * nr
        body = self.multiply(Sums(Pointer(self.sums, place), stride), number if self.passes else 0)
        body = self.around_pass(self._each_panel(self._each_tile(body)))
        sums, rows = Sums(Pointer(self.sums, 0), stride), Span(0, self.m)
        finish = epilogue(plan, self.product, sums, rows, Span(self.left * nr, count))
        columns = dx.minimum(self.right * nr, self.product.columns) - self.left * nr
        body = self._each_pass(number, body) + define({count: columns}, (finish,))
        bounds = {
            self.left: panels * strip // strips,
            self.right: panels * (strip + 1) // strips,
            self.first: 0,
            self.stop: self.tile_count,
        }
        task = define(bounds, (Scratch(self.sums, mc * mr * stride, body),))
        return plan.tasks((*self.product.batch, (strip, strips)), task, self.work)

    def _each_panel(self, body: Body) -> Body:
        return (Loop(self.panel, self.right - self.left, body, LoopKind.SERIAL, start=self.left),)

    def around_pass(self, body: Body) -> Body:
        return body

    def prefetched(self, steps: Dim, row_stride: Dim) -> Prefetched:
        """The same columns, in the next pass."""
        return Prefetched(Pointer(self.b.buffer, self.b.offset + steps * row_stride), row_stride)


class PackingNest(StreamingNest):
    """Each pass first packs its part of B in the cache, which the last pass has prefetched.

    A call of the micro-kernel prefetches one row, so KC should be at most the calls of a pass.
    """

    def __init__(
        self, plan: Plan, product: Contraction, sizes: Blocking, panels: Panels, width: int
    ) -> None:
        super().__init__(plan, product, sizes, panels, width)
        self.source, (self.source_loop,) = self.b, self.loops
        self.row = sizes.nr * panels.column_stride
        # One more row keeps the panels from competing for the same sets of the cache.
        self.pitch = (int(dx.bounds(self.source_loop.steps)[1]) + 1) * self.row
        packed = plan.buffer("packed", self.b.buffer.dtype)
        self.b = Pointer(packed, (self.panel - self.left) * self.pitch)
        self.loops = [self.source_loop._replace(b_stride=self.row)]

    def around_pass(self, body: Body) -> Body:
        k, j, (steps, _, stride) = self.plan.axis("k"), self.plan.axis("j"), self.source_loop
        size = self.product.columns * self.panels.column_stride
        length = (
            self.row if size % self.row == 0 else dx.minimum(size - self.panel * self.row, self.row)
        )
        x = scalar.load(self.source.buffer, self.source.offset + k * stride + j)
        copy = Store(self.b.buffer, self.b.offset + k * self.row + j, x)
        across = self._each_panel(
            (Loop(j, length, (copy,), LoopKind.VECTOR, self.row & -self.row),)
        )
        body = (Loop(k, steps, across, LoopKind.SERIAL), *body)
        return (Scratch(self.b.buffer, self.width * self.pitch, body),)

    def prefetched(self, steps: Dim, row_stride: Dim) -> Prefetched:
        count, steps = dx.maximum(self.right - self.left, 1), dx.maximum(steps, 1)
        each = dx.ceildiv(steps, count)
        row = (self.panel - self.left) * each + dx.minimum(self.tile, each - 1)
        start = dx.substitute(self.source.offset, {self.panel: self.left})
        start += (steps + dx.minimum(row, steps - 1)) * self.source_loop.b_stride
        per_step = dx.minimum(dx.ceildiv(count * self.row, steps), self.row // 2)
        return Prefetched(Pointer(self.source.buffer, start), per_step)
