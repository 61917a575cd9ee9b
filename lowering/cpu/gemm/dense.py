"""The loop nest with the micro-kernel routine, for operands that it can read through pointers.

A is read in place, through one pointer for each row, so a convolution needs no `im2col`.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ....dialects.scalar import Body, Pointer, Scratch
from ....dialects.scalar.structured import panel_width
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim
from ...loops.memory import line_elements
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import block, known_stride, merge_axes, unflatten
from ..plan import Plan
from .epilogue import Span, Sums, transposing_epilogue
from .microkernels import (
    ONE_STEP,
    STEPS_AHEAD,
    DepthLoop,
    PanelSpan,
    Prefetched,
    TileArguments,
    call_tile,
)
from .nest import Blocking, LoopNest, size_of
from .packing import Panels


class DenseNest(LoopNest):
    is_resident = False
    """Whether all of B is in the cache, and so needs no prefetch."""
    span: PanelSpan | None = None

    def __init__(self, plan: Plan, product: Contraction, sizes: Blocking, panels: Panels) -> None:
        super().__init__(plan, product, sizes, panels.axis)
        a, self.panels = plain_load(product.a), panels
        assert a is not None
        member = {product.grouping.member: 0} if product.grouping else {}
        depth, dropped = merge_axes(product.depth, [a.offset, panels.offset])
        # The micro-kernel takes the last two axes of K. The first of them is cut into passes.
        (axis, extent), *last = depth[-2:]
        steps = dx.maximum(sizes.kc // dx.maximum(size_of(tuple(last)), 1), 1)
        if isinstance(extent, int) and isinstance(steps, int):
            steps = dx.ceildiv(extent, max(round(extent / steps), 1))  # Passes of equal length.
        cut = block(
            axis, extent, steps if last else dx.ceildiv(steps, product.chain) * product.chain
        )
        self.passes = depth[:-2] + cut.axes
        offsets = dx.substitute(a.offset, dropped | member), dx.substitute(panels.offset, dropped)
        self.loops = [
            DepthLoop(count, *(known_stride(x, along) for x in offsets))
            for along, count in ((axis, cut.length), *last)
        ]
        steps = self.loops[-1].steps * dx.minimum(size_of(self.passes), 1)
        self.loops[-1] = self.loops[-1]._replace(steps=steps)
        starts = {axis: cut.start} | {x: 0 for x, _ in last}
        self.a = Pointer(a.buffer, dx.substitute(offsets[0], starts))
        self.b = Pointer(panels.buffer, dx.substitute(offsets[1], starts))
        if panel_width(product.b) and product.rows:
            row = dx.stride_along(a.offset, product.rows[-1][0])
            strides = {pair: dx.stride_along(a.offset, pair[0]) for pair in product.batch}
            self.groups = tuple(
                pair for pair, n in strides.items() if isinstance(row, int) and n in range(1, row)
            )

    def build(self) -> Body:
        row_bytes = dx.hint(size_of(self.product.dot.loops)) * self.a.buffer.dtype.size
        # Smaller blocks would each fill their panel again.
        return self.in_even_blocks(0 if self.panels.fill else row_bytes)

    def multiply(self, sums: Sums, accumulate: Dim) -> Body:
        outer, inner = self.loops if len(self.loops) == 2 else (ONE_STEP, *self.loops)
        rows, dropped = merge_axes(self.product.rows, [self.a.offset])
        offset, top = dx.substitute(self.a.offset, dropped), self.tile * self.sizes.mr
        places = [dx.substitute(offset, unflatten(rows, top + n)) for n in range(self.sizes.mr)]
        if self.is_resident:
            stride = dx.stride_along(offset, rows[-1][0]) if rows else None
            prefetched = self._next_rows(places[0], stride, outer, inner)
        else:
            prefetched = self.prefetched(outer.steps * inner.steps, inner.b_stride)
        arguments = TileArguments(
            c=sums.start,
            c_stride=sums.stride,
            accumulate=accumulate,
            rows=self.tile_rows,
            a_rows=[Pointer(self.a.buffer, place) for place in places],
            b=self.b,
            outer=outer,
            inner=inner,
            prefetched=prefetched,
        )
        columns_left = self.product.columns - self.panel * self.sizes.nr
        widths = self._panel_widths()
        return call_tile(
            self.plan, arguments, columns_left, widths, self.product.grouping, self.span
        )

    def _next_rows(
        self, place: Dim, stride: Dim | None, outer: DepthLoop, inner: DepthLoop
    ) -> Prefetched:
        """With B in the cache: A of the micro-tile after next. Of a window, only its last line."""
        if stride is None or self.a.buffer.dtype is not self.b.buffer.dtype:
            return Prefetched(self.b, 0)
        size, steps = self.sizes.mr * stride, dx.maximum(outer.steps * inner.steps, 1)
        start = place + 2 * size + (outer.steps - 1) * outer.a_stride
        most = line_elements(self.a.buffer.dtype) // 2
        return Prefetched(Pointer(self.a.buffer, start), dx.minimum(dx.ceildiv(size, steps), most))

    def around_task(self, body: Body) -> Body:
        if not self.panels.fill:
            return body
        return (Scratch(self.panels.buffer, self.k * self.sizes.nr, self.panels.fill + body),)

    def prefetched(self, steps: Dim, row_stride: Dim) -> Prefetched:
        """The first micro-tiles of a block each prefetch a share of the next panel, or pass.

        A block of one micro-tile has no time for that, and runs a few steps ahead in its panel.
        """
        sharers = dx.maximum(dx.minimum(self.block_tiles, self.plan.tuning.prefetching_tiles), 1)
        turn = dx.minimum(self.tile - self.block_start, sharers - 1)
        row = self.sizes.nr * self.panels.column_stride
        share = dx.ceildiv(row, sharers)
        if row_stride == row:  # Packed panels follow each other, and a share is one run.
            next_panel, per_step = steps * (self.strip * row + turn * share), share
        else:  # The next panel lies beside this one, and a share is some of its columns.
            next_panel, per_step = self.strip * row + turn * share, row_stride
        is_shared = dx.minimum(sharers - 1, 1)  # 0 or 1, so that the choice needs no branch.
        distance = is_shared * next_panel + (1 - is_shared) * STEPS_AHEAD * row_stride
        return Prefetched(Pointer(self.b.buffer, self.b.offset + distance), per_step)

    def _panel_widths(self) -> list[int]:
        """The widths, in whole vectors, that panels can have."""
        lanes, nr = self.plan.cpu.lanes(self.sums.dtype), self.sizes.nr
        if not isinstance(columns := self.product.columns, int):
            return [n for n in range(lanes, nr + 1, lanes) if dx.bounds(columns)[1] > n - lanes]
        first, last = min(columns, nr), (columns - 1) % nr + 1
        return sorted({math.ceil(n / lanes) * lanes for n in (first, last)})


class RowNest(DenseNest):
    """For one row and a B in the cache. One panel alone has too few sums to hide their latency."""

    SUMS = 8

    def __init__(self, plan: Plan, product: Contraction, sizes: Blocking, panels: Panels) -> None:
        count = max(self.SUMS * plan.cpu.lanes(product.dot.dtype) // sizes.nr, 1)
        self.span = PanelSpan(sizes.nr, dx.fixed(known_stride(panels.offset, panels.axis)))
        offset = dx.substitute(panels.offset, {panels.axis: count * panels.axis})
        sizes = Blocking(1, count * sizes.nr, 1, sizes.kc)
        super().__init__(plan, product, sizes, replace(panels, offset=offset))

    def build(self) -> Body:
        return self.in_fixed_blocks()

    def prefetched(self, steps: Dim, row_stride: Dim) -> Prefetched:
        return Prefetched(self.b, 0)


class TransposingNest(DenseNest):
    """For a result that is dense along M. A task's sums are transposed in the cache."""

    defers_epilogue = True

    def finish(self, sums: Sums, rows: Span, columns: Span) -> Body:
        return transposing_epilogue(self.plan, self.product, sums, rows, columns)
