"""The one loop nest of every GEMM `A @ B`, and so of every convolution.

    for each batch, block of MC micro-tiles, panel of NR columns, and part:     (in parallel)
        for each pass of KC steps:
            for each micro-tile of MR rows:
                sums[tile] += A[tile, pass] @ B[pass, panel]                     (the micro-kernel)
                in the last pass: apply the epilogue to sums[tile]

A panel stays in the cache while the micro-tiles of a block meet it. A subclass gives the
micro-kernel, and may defer the epilogue to the end of a task.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from ....dialects.kernel import THREADS
from ....dialects.scalar import Axes, Body, Loop, LoopKind, Pointer, Scratch, When, at_least
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ...schedule.contraction import Contraction
from ...schedule.steps import define, merge_axes, unflatten
from ..plan import Plan
from .epilogue import Span, Sums, epilogue

EPILOGUE_WORK = 16
"""What one result costs beside its sum, in steps along K."""
PANEL_WORK = 4
"""What fetching one element of B costs, in multiply-adds. It bounds a product of few rows."""


class Blocking(NamedTuple):
    mr: int
    nr: int
    mc: int
    """In micro-tiles."""
    kc: Dim = 0


def size_of(axes: Axes) -> Dim:
    return dx.product(extent for _, extent in axes)


class LoopNest(ABC):
    passes: Axes = ()
    """The loops over the blocks of KC steps, if there are several."""
    defers_epilogue = False
    tile_outside_passes = False
    groups: Axes = ()
    """The batch axes that lie inside a row of A. They take turns within a block of rows."""
    strip = 1
    """How many panels a micro-tile meets before the epilogue runs along them all."""

    def __init__(self, plan: Plan, product: Contraction, sizes: Blocking, panel: DimExpr) -> None:
        self.plan, self.product, self.sizes, self.panel = plan, product, sizes, panel
        self.m, self.k = size_of(product.rows), size_of(product.depth)
        self.tile_count = dx.ceildiv(self.m, sizes.mr)
        self.panel_count = dx.ceildiv(product.columns, sizes.nr)
        self.tile, self.tile_rows = plan.axis("tile"), plan.axis("height")
        # A task has the micro-tiles from `first` up to `stop`, out of those of its block.
        self.first, self.stop = plan.axis("first"), plan.axis("stop")
        self.block_start, self.block_tiles = plan.axis("lead"), plan.axis("share")
        self.sums = plan.buffer("sums", product.dot.dtype)

    @abstractmethod
    def multiply(self, sums: Sums, accumulate: Dim) -> Body:
        """One pass for `tile_rows` rows of `tile` and for `panel`. Above 0, `accumulate` adds."""

    def around_task(self, body: Body) -> Body:
        return body

    def finish(self, sums: Sums, rows: Span, columns: Span) -> Body:
        """The epilogue. Small-K GEMM is store-bound, so it prefetches the next panel's output."""
        is_store_bound = dx.hint(self.k) <= self.plan.tuning.small_k and not self.defers_epilogue
        ahead = self.strip * self.sizes.nr if is_store_bound and self.panel_count != 1 else 0
        return (epilogue(self.plan, self.product, sums, rows, columns, ahead),)

    @property
    def work(self) -> Dim:
        columns = size_of(self.product.batch) * self.panel_count * self.sizes.nr
        return columns * (self.m * (self.k + EPILOGUE_WORK) + self.k * PANEL_WORK)

    @cached_property
    def _strips(self) -> tuple[DimExpr, Dim]:
        axis = self.panel if self.strip == 1 else self.plan.axis("strip")
        return axis, dx.ceildiv(self.panel_count, self.strip)

    def in_even_blocks(self, row_bytes: int = 0) -> Body:
        """Blocks of equal size, which are split into parts if there are too few for the threads."""
        tuning, tiles, (mr, _, mc, _) = self.plan.tuning, self.tile_count, self.sizes
        blocks = dx.ceildiv(tiles, mc)
        if row_bytes * mr * mc > tuning.mc_bytes:
            blocks = dx.minimum(2 * blocks, dx.maximum(3 * blocks - 2, 0))  # One stays one.
        some_blocks, parts, strips = dx.maximum(blocks, 1), 1, self._strips
        if self.plan.worth_parallelising(self.work):
            tasks = dx.maximum(size_of((*self.product.batch, strips)) * blocks, 1)
            wanted = dx.ceildiv(tuning.tasks_per_thread * THREADS, tasks)
            most = tiles // (tuning.min_part_tiles * some_blocks)
            parts = dx.maximum(dx.minimum(wanted, most), 1)
        block, part = self.plan.axis("block"), self.plan.axis("part")
        values = {
            self.block_start: tiles * block // some_blocks,
            self.block_tiles: tiles * (block + 1) // some_blocks - self.block_start,
            self.first: self.block_start + self.block_tiles * part // parts,
            self.stop: self.block_start + self.block_tiles * (part + 1) // parts,
        }
        outer = tuple(pair for pair in self.product.batch if pair not in self.groups)
        axes = *outer, (block, blocks), *self.groups, strips, (part, parts)
        return self.plan.tasks(axes, define(values, self._task()), self.work)

    def in_fixed_blocks(self) -> Body:
        """Blocks of MC, whose bounds take no division."""
        block, mc = self.plan.axis("block"), self.sizes.mc
        values = {
            self.block_start: block * mc,
            self.block_tiles: dx.minimum(self.tile_count - self.block_start, mc),
            self.first: self.block_start,
            self.stop: self.block_start + self.block_tiles,
        }
        axes = (*self.product.batch, (block, dx.ceildiv(self.tile_count, mc)), self._strips)
        return self.plan.tasks(axes, define(values, self._task()), self.work)

    def _task(self) -> Body:
        (mr, nr, mc, _), number = self.sizes, self.plan.axis("pass")
        stride, columns = self.strip * nr, self.strip_columns()
        # Sums that outlive their micro-tile's turn need a place for each.
        is_kept = bool(self.passes) or self.defers_epilogue
        place = (self.tile - self.first) * mr * stride if is_kept else 0
        own = Sums(Pointer(self.sums, place), stride)
        direct = None if self.defers_epilogue or self.strip > 1 else self.output_as_sums()
        if self.strip > 1:
            left = columns.first // nr
            start = Pointer(self.sums, place + (self.panel - left) * nr)
            body, count = self.multiply(Sums(start, stride), 0), dx.ceildiv(columns.length, nr)
            body = (Loop(self.panel, count, body, LoopKind.SERIAL, start=left),)
        else:
            body = self.multiply(direct or own, number if self.passes else 0)
        if direct is None and not self.defers_epilogue:
            finish = self.finish(own, Span(self.tile * mr, self.tile_rows), columns)
            is_last = at_least(number + 1, size_of(self.passes))
            body += (When(is_last, finish),) if self.passes else finish
        if self.tile_outside_passes:
            body = self._each_tile(self._each_pass(number, body))
        else:
            body = self._each_pass(number, self._each_tile(body))
        if self.defers_epilogue:
            rows = Span(self.first * mr, self.plan.axis("count"))
            finish = self.finish(Sums(Pointer(self.sums, 0), stride), rows, columns)
            assert isinstance(rows.length, DimExpr)
            body += define({rows.length: dx.minimum(self.stop * mr, self.m) - rows.first}, finish)
        if direct is None:
            body = (Scratch(self.sums, mr * stride * (mc if is_kept else 1), body),)
        return self.around_task(body)

    def _each_pass(self, number: DimExpr, body: Body) -> Body:
        """With K = 0, one pass of no steps must still run, to give zeros."""
        if not self.passes:
            return body
        body = define(unflatten(self.passes, number), body)
        return (Loop(number, dx.maximum(size_of(self.passes), 1), body, LoopKind.SERIAL),)

    def _each_tile(self, body: Body) -> Body:
        rows = dx.minimum(self.m - self.tile * self.sizes.mr, self.sizes.mr)
        body = define({self.tile_rows: rows}, body)
        return (Loop(self.tile, self.stop - self.first, body, LoopKind.SERIAL, start=self.first),)

    def strip_columns(self) -> Span:
        (strip, count), width = self._strips, self.strip * self.sizes.nr
        columns, first = self.product.columns, strip * width
        if count == 1:
            return Span(first, columns)
        return Span(first, width if columns % width == 0 else dx.minimum(columns - first, width))

    def output_as_sums(self) -> Sums | None:
        """The output itself, if there is no epilogue and a micro-tile's vectors fit its rows."""
        product, (store, *others) = self.product, self.product.nest.stores
        has_whole_vectors = product.columns % self.plan.cpu.lanes(self.sums.dtype) == 0
        fits = has_whole_vectors or store.buffer in self.plan.padded
        if others or store.value is not product.dot or store.dynamic is not None or not fits:
            return None
        rows, dropped = merge_axes(product.rows, [store.offset])
        offset = dx.substitute(store.offset, dropped)
        stride = dx.stride_along(offset, rows[0][0]) if rows else 0
        if len(rows) > 1 or stride is None or dx.stride_along(offset, product.column) != 1:
            return None
        corner = unflatten(rows, self.tile * self.sizes.mr)
        corner[product.column] = self.panel * self.sizes.nr
        return Sums(Pointer(store.buffer, dx.substitute(offset, corner)), stride)
