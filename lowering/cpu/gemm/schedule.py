"""The CPU schedule of a matrix product `A @ B`, and so of a convolution.

    pack B into panels, unless it lies so already
    for each batch, block of row tiles, panel, and part of the block:     (in parallel)
        for each pass over the depth:
            for each tile of the part:
                sums[tile] += A[tile's rows, pass] @ panel[pass]          (the micro-kernel)
                in the last pass: apply the epilogue to sums[tile]

A panel stays in the cache while the tiles of a block meet it. A is read where it lies, through one
pointer for each row, so a convolution needs no `im2col`. If all of B fits in the cache, a tile
meets every panel in turn, and the epilogue runs along whole rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ....dialects import scalar
from ....dialects.kernel import THREADS
from ....dialects.scalar import (
    Axes,
    Body,
    Loop,
    LoopKind,
    Pointer,
    Scratch,
    Statement,
    When,
    above,
    at_least,
)
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ...schedule.contraction import Contraction, dense_axis, plain_load
from ...schedule.steps import Nest, block, define, known_stride, merge_axes, unflatten
from ..plan import Plan
from ..pointwise import schedule_pointwise
from .epilogue import Span, Sums, epilogue, transposing_epilogue
from .microkernels import (
    ONE_STEP,
    STEPS_AHEAD,
    DepthLoop,
    Prefetched,
    TileArguments,
    call_tile,
    tile_rows,
)
from .packing import (
    Packing,
    Panels,
    copy_to_panels,
    has_fixed_strides,
    pack_right,
    panel_width,
    wide_rows_in_place,
    with_instruction,
)

TASKS_PER_THREAD = 8
"""Blocks are cut into parts until there are this many tasks, which evens out the threads."""
MIN_PART_TILES = 4
SHALLOW = 256
ROWS_TO_PACK = 24
"""With more rows, a copy of a wide B costs less than the cache misses of reading it in place."""
EPILOGUE_WORK = 16
"""What one result costs beside its sum, in steps of the depth."""
PANEL_WORK = 4
"""What fetching one element of B costs, in multiply-adds. It bounds a product of few rows."""


def find_product(nest: Nest, column: DimExpr | None = None) -> Contraction | None:
    """The contraction in `nest`, if its left operand can be read in place."""
    found = Contraction.of(nest, column)
    if found is None or (a := plain_load(found.a)) is None or dx.bounds(found.columns)[1] < 2:
        return None
    return found if has_fixed_strides(a.offset, found.depth) else None


def schedule_transposed_product(plan: Plan, nest: Nest) -> Body:
    """Gives nothing unless `nest` stores a product by packed weights densely along its rows."""
    if not nest.axes or (column := nest.axes[-1][0]) is dense_axis(nest):
        return ()
    product = find_product(nest, column)
    if product is None or (packing := pack_right(plan, product)).body:
        return ()
    # Only rows that follow each other in the result go into one block of sums.
    offsets = [s.offset for s in nest.stores]
    count = next(
        n for n in range(len(product.rows) + 1) if len(merge_axes(product.rows[n:], offsets)[0]) < 2
    )
    product = replace(
        product, batch=product.rows[:count] + product.batch, rows=product.rows[count:]
    )
    return TiledProduct(plan, product, packing.panels, transposes=True).in_tasks()


def schedule_product(plan: Plan, product: Contraction) -> Body:
    product = with_instruction(plan, product)

    def tiles(packing: Packing) -> Body:
        tiled = TiledProduct(plan, product, packing.panels)
        return packing.around(tiled.in_whole_rows() or tiled.in_tasks())

    if wide := wide_rows_in_place(plan, product):
        pays = above(dx.product(dict(product.rows).values()), ROWS_TO_PACK)
        copied = () if pays.never_holds else tiles(copy_to_panels(plan, product, wide.axis))
        in_place = () if pays.always_holds else tiles(Packing(wide))
        return (When(pays, copied, in_place),) if copied and in_place else copied or in_place
    packing = pack_right(plan, product)
    return unless_few_rows(plan, product, tiles(packing)) if packing.body else tiles(packing)


def unless_few_rows(plan: Plan, product: Contraction, body: Body) -> Body:
    """`body`, which packs an operand, or plain dot products where that does not pay."""
    pays = above(dx.product(dict(product.rows).values()), plan.tuning.few_rows)
    if pays.always_holds:
        return body
    direct = schedule_pointwise(plan, product.nest)
    return direct if pays.never_holds else (When(pays, body, direct),)


class _Passes(NamedTuple):
    """The depth, split into passes over `outer` and the loops that one pass runs."""

    outer: Axes
    inner: Axes
    starts: Mapping[DimExpr, Dim]
    """The value of each of `inner` at the start of a pass."""


class TiledProduct:
    """Builds the loops that the module's docstring shows, inside the packing.

    If it `transposes`, the epilogue waits for all tiles of a task, and runs along the rows.
    """

    def __init__(
        self, plan: Plan, product: Contraction, panels: Panels, transposes: bool = False
    ) -> None:
        self.transposes = transposes
        a = plain_load(product.a)
        assert a is not None
        self.plan, self.product, self.panels = plan, product, panels
        first = {product.grouping.member: 0} if product.grouping else {}
        self.depth, dropped = merge_axes(product.depth, [a.offset, panels.offset])
        self.a = Pointer(a.buffer, dx.substitute(a.offset, dropped | first))
        self.b = Pointer(panels.buffer, dx.substitute(panels.offset, dropped))
        self.lanes = plan.cpu.lanes(product.dot.dtype)
        self.width = panel_width(plan, product)
        self.height = tile_rows(plan.cpu, product.instruction)
        self.rows = dx.product(dict(product.rows).values())
        self.tile_count = dx.ceildiv(self.rows, self.height)
        self.panel_count = dx.ceildiv(product.columns, self.width)
        self.panel = panels.axis
        self.tile = plan.axis("tile")
        # A task has the tiles from `part_start` up to `part_stop`, out of those of its block.
        self.part_start = plan.axis("first")
        self.part_stop = plan.axis("stop")
        self.block_start = plan.axis("lead")
        self.block_tiles = plan.axis("share")
        self.tile_rows = plan.axis("height")
        self.sums = plan.buffer("sums", product.dot.dtype)

    def in_one_block(self) -> Body:
        """For rows that are known to be too few to need blocks or threads."""
        values = {
            self.block_start: 0,
            self.part_start: 0,
            self.part_stop: self.tile_count,
            self.block_tiles: self.part_stop,
        }
        axes = (*self.product.batch, (self.panel, self.panel_count))
        return define(values, scalar.nest(axes, *self._task(), kind=LoopKind.SERIAL))

    def in_whole_rows(self) -> Body:
        """Gives nothing unless B is small, which makes the epilogue a large part of the work."""
        plan, product, passes = self.plan, self.product, self._passes()
        depth, stride = dx.product(dict(self.depth).values()), self.panel_count * self.width
        size = depth * stride * self.panels.column_stride * self.b.buffer.dtype.size
        if not isinstance(size, int) or not 0 < size <= plan.tuning.resident_bytes or passes.outer:
            return ()
        has_many_rows = dx.hint(self.rows) >= plan.tuning.block_tiles * self.height // 2
        if self.panel_count == 1 or not has_many_rows or self.panels.fill or self._output_as_sums():
            return ()
        target = Sums(Pointer(self.sums, self.panel * self.width), stride)
        tiles = self._multiply_tile(target, passes, accumulate=0, is_resident=True)
        rows, sums = (
            Span(self.tile * self.height, self.tile_rows),
            Sums(Pointer(self.sums, 0), stride),
        )
        body = (
            Loop(self.panel, self.panel_count, tiles, LoopKind.SERIAL),
            epilogue(plan, product, sums, rows, Span(0, product.columns)),
        )
        height = dx.minimum(self.rows - self.tile * self.height, self.height)
        body = (Scratch(self.sums, self.height * stride, define({self.tile_rows: height}, body)),)
        axes = (*product.batch, (self.tile, self.tile_count))
        work = dx.product(dict(axes).values()) * self.height * stride * (depth + EPILOGUE_WORK)
        return plan.tasks(axes, body, work)

    def in_tasks(self) -> Body:
        plan, tiles = self.plan, self.tile_count
        depth = dx.product(dict(self.depth).values())
        batch = dx.product(dict(self.product.batch).values())
        columns = batch * self.panel_count * self.width
        work = columns * (self.rows * (depth + EPILOGUE_WORK) + depth * PANEL_WORK)
        blocks = dx.ceildiv(tiles, plan.tuning.block_tiles)
        row_bytes = (
            dx.hint(dx.product(dict(self.product.dot.loops).values())) * self.a.buffer.dtype.size
        )
        if row_bytes * self.height * plan.tuning.block_tiles > plan.tuning.block_bytes:
            blocks = dx.minimum(2 * blocks, dx.maximum(3 * blocks - 2, 0))  # One stays one.
        some_blocks, parts = dx.maximum(blocks, 1), 1
        if plan.worth_parallelising(work):
            tasks = dx.maximum(batch * blocks * self.panel_count, 1)
            wanted = dx.ceildiv(TASKS_PER_THREAD * THREADS, tasks)
            parts = dx.maximum(dx.minimum(wanted, tiles // (MIN_PART_TILES * some_blocks)), 1)
        block_, part = plan.axis("block"), plan.axis("part")
        values = {
            self.block_start: tiles * block_ // some_blocks,
            self.block_tiles: tiles * (block_ + 1) // some_blocks - self.block_start,
            self.part_start: self.block_start + self.block_tiles * part // parts,
            self.part_stop: self.block_start + self.block_tiles * (part + 1) // parts,
        }
        axes = (
            *self.product.batch,
            (block_, blocks),
            (self.panel, self.panel_count),
            (part, parts),
        )
        return plan.tasks(axes, define(values, self._task()), work)

    def _passes(self) -> _Passes:
        """The micro-kernel takes the last two axes of the depth. The first of them is cut."""
        outer, ((axis, extent), *last) = self.depth[:-2], self.depth[-2:]
        per_step = dx.maximum(dx.product(n for _, n in last), 1)
        steps = dx.maximum(self.plan.tuning.pass_depth // per_step, 1)
        if isinstance(extent, int) and isinstance(steps, int):
            steps = dx.ceildiv(extent, max(round(extent / steps), 1))  # Passes of equal length.
        cut = block(axis, extent, steps)
        starts = {axis: cut.start} | {x: 0 for x, _ in last}
        return _Passes(outer + cut.axes, ((axis, cut.length), *last), starts)

    def _task(self) -> Body:
        """Multiplies the tiles of one part by one panel."""
        passes, tile_size = self._passes(), self.height * self.width
        sums, finish, after = self._output_as_sums(), (), ()
        if self.transposes:
            sums = Sums(Pointer(self.sums, (self.tile - self.part_start) * tile_size), self.width)
            after = self._transposing_epilogue()
        elif sums is None:
            # With several passes, each tile of the part needs its own place between them.
            place = (self.tile - self.part_start) * tile_size if passes.outer else 0
            sums = Sums(Pointer(self.sums, place), self.width)
            finish = (self._epilogue(sums),)
        if passes.outer:
            loop = self._each_pass(passes, sums, finish)
        else:
            loop = self._each_tile(*self._multiply_tile(sums, passes, accumulate=0), *finish)
        size = tile_size * (self.plan.tuning.block_tiles if passes.outer or after else 1)
        body = (Scratch(self.sums, size, (loop, *after)),) if finish or after else (loop,)
        if not self.panels.fill:
            return body
        panel_size = dx.product(dict(self.depth).values()) * self.width
        return (Scratch(self.panels.buffer, panel_size, self.panels.fill + body),)

    def _each_pass(self, passes: _Passes, sums: Sums, finish: Body) -> Loop:
        number, count = self.plan.axis("pass"), dx.product(dict(passes.outer).values())
        # With no depth at all, one pass of no steps must still run, to give zeros.
        *others, (axis, extent) = passes.inner
        passes = passes._replace(inner=(*others, (axis, extent * dx.minimum(count, 1))))
        body = self._multiply_tile(sums, passes, accumulate=number)
        if finish:
            body += (When(at_least(number + 1, count), finish),)
        body = define(unflatten(passes.outer, number), (self._each_tile(*body),))
        return Loop(number, dx.maximum(count, 1), body, LoopKind.SERIAL)

    def _each_tile(self, *body: Statement) -> Loop:
        rows = dx.minimum(self.rows - self.tile * self.height, self.height)
        count, inner = self.part_stop - self.part_start, define({self.tile_rows: rows}, body)
        return Loop(self.tile, count, inner, LoopKind.SERIAL, start=self.part_start)

    def _output_as_sums(self) -> Sums | None:
        """The output itself, if there is no epilogue and a tile's vectors fit its rows."""
        product, (store, *others) = self.product, self.product.nest.stores
        fits = product.columns % self.lanes == 0 or store.buffer in self.plan.padded
        if others or store.value is not product.dot or store.dynamic is not None or not fits:
            return None
        rows, dropped = merge_axes(product.rows, [store.offset])
        offset = dx.substitute(store.offset, dropped)
        stride = dx.stride_along(offset, rows[0][0]) if rows else 0
        if len(rows) > 1 or stride is None or dx.stride_along(offset, product.column) != 1:
            return None
        corner = unflatten(rows, self.tile * self.height) | {
            product.column: self.panel * self.width
        }
        return Sums(Pointer(store.buffer, dx.substitute(offset, corner)), stride)

    def _multiply_tile(
        self, sums: Sums, passes: _Passes, accumulate: Dim, is_resident: bool = False
    ) -> Body:
        loops = [
            DepthLoop(count, known_stride(self.a.offset, axis), known_stride(self.b.offset, axis))
            for axis, count in passes.inner
        ]
        outer, inner = loops if len(loops) == 2 else (ONE_STEP, *loops)
        b = Pointer(self.b.buffer, dx.substitute(self.b.offset, passes.starts))
        steps = outer.steps * inner.steps
        arguments = TileArguments(
            c=sums.start,
            c_stride=sums.stride,
            accumulate=accumulate,
            rows=self.tile_rows,
            a_rows=self._row_pointers(dx.substitute(self.a.offset, passes.starts)),
            b=b,
            outer=outer,
            inner=inner,
            prefetched=Prefetched(b, 0)
            if is_resident
            else self._prefetched(b, steps, inner.b_stride),
        )
        columns_left = self.product.columns - self.panel * self.width
        return call_tile(
            self.plan, arguments, columns_left, self._panel_widths(), self.product.instruction
        )

    def _row_pointers(self, offset: Dim) -> list[Pointer]:
        rows, dropped = merge_axes(self.product.rows, [offset])
        offset, top = dx.substitute(offset, dropped), self.tile * self.height
        places = (unflatten(rows, top + n) for n in range(self.height))
        return [Pointer(self.a.buffer, dx.substitute(offset, place)) for place in places]

    def _prefetched(self, b: Pointer, steps: Dim, row_stride: Dim) -> Prefetched:
        """The first tiles of a block each prefetch a share of the next panel, or of the next pass.

        A block of one tile has no time for that, and runs a few steps ahead in its own panel.
        """
        sharers = dx.maximum(dx.minimum(self.block_tiles, self.plan.tuning.prefetching_tiles), 1)
        turn = dx.minimum(self.tile - self.block_start, sharers - 1)
        row = self.width * self.panels.column_stride
        share = dx.ceildiv(row, sharers)
        if row_stride == row:  # Packed panels follow each other, and a share is one run.
            next_panel, per_step = steps * (row + turn * share), share
        else:  # The next panel lies beside this one, and a share is some of its columns.
            next_panel, per_step = row + turn * share, row_stride
        distance = _select(dx.minimum(sharers - 1, 1), next_panel, STEPS_AHEAD * row_stride)
        return Prefetched(Pointer(b.buffer, b.offset + distance), per_step)

    def _panel_widths(self) -> list[int]:
        """The widths, in whole vectors, that panels can have."""
        if not isinstance(columns := self.product.columns, int):
            return list(range(self.lanes, self.width + 1, self.lanes))
        first, last = min(columns, self.width), (columns - 1) % self.width + 1
        return sorted({math.ceil(n / self.lanes) * self.lanes for n in (first, last)})

    def _columns(self) -> Span:
        columns, start = self.product.columns, self.panel * self.width
        if self.panel_count == 1:
            count = columns
        elif columns % self.width == 0:
            count = self.width
        else:
            count = dx.minimum(columns - start, self.width)
        return Span(start, count)

    def _epilogue(self, sums: Sums) -> Loop:
        """A shallow product waits for the memory of its results, so it prefetches the next ones."""
        rows = Span(self.tile * self.height, self.tile_rows)
        is_shallow = dx.hint(dx.product(dict(self.depth).values())) <= SHALLOW
        ahead = self.width if is_shallow and self.panel_count != 1 else 0
        return epilogue(self.plan, self.product, sums, rows, self._columns(), ahead)

    def _transposing_epilogue(self) -> Body:
        first, count = self.part_start * self.height, self.plan.axis("count")
        sums = Sums(Pointer(self.sums, 0), self.width)
        body = transposing_epilogue(
            self.plan, self.product, sums, Span(first, count), self._columns()
        )
        return define({count: dx.minimum(self.part_stop * self.height, self.rows) - first}, body)


def _select(flag: Dim, if_one: Dim, if_zero: Dim) -> Dim:
    """A choice between two sizes without a branch. `flag` is 0 or 1."""
    return flag * if_one + (1 - flag) * if_zero
