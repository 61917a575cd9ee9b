"""The CPU schedule of `x @ w.T` for a matrix `w` that could not be packed at compile time.

Packing `w` in each call would cost more than multiplying a few rows by it. So the operands swap
roles: the tiles read `w` where it lies and `x` from packed panels, and give `(x @ w.T).T`.

    pack x as [panel][depth][row]
    for each block of columns, and each panel:        (in parallel)
        for each tile of columns, and each pass over the depth:
            sums[column][row] += w[column][depth] * x[depth][row]
        transpose the sums, and apply the epilogue
"""

from __future__ import annotations

from ....dialects import scalar
from ....dialects.scalar import (
    Body,
    Buffer,
    Call,
    Loop,
    LoopKind,
    Pointer,
    Scratch,
    Store,
    above,
)
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, block, define, known_stride, merge_axes
from ..plan import Plan
from ..pointwise import schedule_pointwise
from ..routines import transpose_block
from .epilogue import Span, Sums, epilogue
from .microkernels import ONE_STEP, TILE_ROWS, DepthLoop, Prefetched, TileArguments, call_tile
from .packing import panel_width, with_instruction
from .schedule import unless_few_rows

BLOCK_COLUMNS = 8 * TILE_ROWS
"""A whole number of tiles, and of vectors."""


def schedule_swapped(plan: Plan, product: Contraction) -> Body:
    """Gives nothing unless the right operand is a large fixed matrix with the depth last."""
    product = with_instruction(plan, product, swapped=True)
    a, b = plain_load(product.a), plain_load(product.b)
    if a is None or b is None or product.batch or not product.rows:
        return ()
    depth, dropped = merge_axes(product.depth, [a.offset, b.offset])
    rows, merged = merge_axes(product.rows, [dx.substitute(a.offset, dropped)])
    columns, (row, count), (k, length) = product.columns, rows[0], depth[0]
    if len(depth) > 1 or len(rows) > 1 or not isinstance(length, int):
        return ()
    if not isinstance(columns, int) or columns < BLOCK_COLUMNS or dx.bounds(count)[0] >= columns:
        return ()
    weight, x, group = dx.substitute(b.offset, dropped), product.a, 1
    if grouping := product.grouping:
        weight, group = dx.substitute(weight, {grouping.member: 0}), grouping.dot.group
        x = grouping.word(a, grouping.dot.words[1])
    if dx.stride_along(weight, k) != group or dx.stride_along(weight, product.column) is None:
        return ()
    x = scalar.substitute(x, dropped | merged)
    tiles = _SwappedTiles(plan, product, count, length, x.dtype)
    packing = tiles.pack(x, row, k)
    multiplication = tiles.multiply(b.buffer, dx.substitute(weight, {k: 0}))
    body = (Scratch(tiles.packed, tiles.panels * length * tiles.pitch, packing + multiplication),)
    return unless_few_rows(plan, product, body)


class _SwappedTiles:
    def __init__(
        self, plan: Plan, product: Contraction, rows: Dim, depth: int, packed: DType
    ) -> None:
        self.plan, self.product, self.rows, self.depth = plan, product, rows, depth
        self.dtype = product.dot.dtype
        self.lanes, self.width = plan.cpu.lanes(self.dtype), panel_width(plan, product)
        self.panels = dx.ceildiv(rows, self.width)
        self.pitch = dx.minimum(dx.ceildiv(rows, self.lanes) * self.lanes, self.width)
        """The length of a panel's line, which is shorter if there is only one panel."""
        self.packed = plan.buffer("packed", packed)
        self.group = product.grouping.dot.group if product.grouping else 1
        self.panel, self.height = plan.axis("panel"), plan.axis("height")

    def _in_panel(self, body: Body) -> Body:
        height = dx.minimum(self.rows - self.panel * self.width, self.width)
        return define({self.height: height}, body)

    def pack(self, x: scalar.Scalar, row: dx.DimExpr, k: dx.DimExpr) -> Body:
        """`x` is the left operand at `row` and `k`."""
        step, local = self.plan.axis("k"), self.plan.axis("j")
        part = block(self.plan.axis("part"), self.depth, 8 * self.lanes)
        line = (self.panel * self.depth + part.start + step) * self.pitch
        value = scalar.substitute(x, {row: self.panel * self.width + local, k: part.start + step})
        # The lanes past the last row are never used, but stray denormals there would cost time.
        last = line + (self.height - 1) // self.lanes * self.lanes
        zero = Store(self.packed, last + local, scalar.const(0, self.packed.dtype))
        nests = (
            Nest(((step, part.length), (local, self.lanes)), (zero,)),
            Nest(
                ((step, part.length), (local, self.height)),
                (Store(self.packed, line + local, value),),
            ),
        )
        body = tuple(s for nest in nests for s in schedule_pointwise(self.plan.serial, nest))
        axes = ((self.panel, self.panels), *part.axes)
        return self.plan.tasks(axes, self._in_panel(body), 8 * self.rows * self.depth)

    def multiply(self, weight: Buffer, offset: Dim) -> Body:
        """`offset` is where the product's column starts in `weight`."""
        plan, product = self.plan, self.product
        columns = block(product.column, product.columns, BLOCK_COLUMNS)
        sums, turned = plan.buffer("sums", self.dtype), plan.buffer("turned", self.dtype)
        tile = plan.axis("tile")
        first = columns.start + tile * TILE_ROWS
        count = dx.minimum(columns.length - tile * TILE_ROWS, TILE_ROWS)
        target = Pointer(sums, tile * TILE_ROWS * self.width)
        passes = self._passes(weight, offset, Span(first, count), target)
        body = (
            Loop(tile, dx.ceildiv(columns.length, TILE_ROWS), passes, LoopKind.SERIAL),
            *self._transposed(sums, turned, columns.length),
            epilogue(
                plan,
                product,
                Sums(Pointer(turned, 0), BLOCK_COLUMNS),
                rows=Span(self.panel * self.width, self.height),
                columns=Span(columns.start, columns.length),
            ),
        )
        for buffer in (sums, turned):
            body = (Scratch(buffer, BLOCK_COLUMNS * self.width, body),)
        work = (self.rows + self.lanes) * product.columns * self.depth
        return plan.tasks((*columns.axes, (self.panel, self.panels)), self._in_panel(body), work)

    def _passes(self, weight: Buffer, offset: Dim, columns: Span, target: Pointer) -> Body:
        """Sums `columns` into `target`, and prefetches the weights of the next tile."""
        count = max(round(self.depth / self.plan.tuning.pass_depth), 1)
        cut = block(self.plan.axis("pass"), self.depth, dx.ceildiv(self.depth, count))
        stride = known_stride(offset, self.product.column)
        start = dx.substitute(offset, {self.product.column: columns.first})
        panel = Pointer(self.packed, (self.panel * self.depth + cut.start) * self.pitch)
        skipped = cut.start * self.group
        next_tile = Pointer(weight, start + TILE_ROWS * (stride + skipped))
        arguments = TileArguments(
            c=target,
            c_stride=self.width,
            accumulate=cut.start,
            rows=columns.length,
            a_rows=[Pointer(weight, start + n * stride + skipped) for n in range(TILE_ROWS)],
            b=panel,
            outer=ONE_STEP,
            inner=DepthLoop(cut.length, self.group, self.pitch),
            prefetched=Prefetched(
                next_tile if weight.dtype is self.packed.dtype else panel, TILE_ROWS
            ),
        )
        widths = range(self.lanes, self.width + 1, self.lanes)
        needed = [x for x in widths if not above(self.rows, x - self.lanes).never_holds]
        body = call_tile(self.plan, arguments, self.height, needed, self.product.instruction)
        return scalar.nest(cut.axes, *body, kind=LoopKind.SERIAL)

    def _transposed(self, sums: Buffer, turned: Buffer, length: Dim) -> Body:
        routine = self.plan.routine(transpose_block(self.dtype, self.lanes))
        height = dx.ceildiv(self.height, self.lanes) * self.lanes
        sizes = length, height, self.width, BLOCK_COLUMNS, 0
        return (Call(routine, Pointer(turned, 0), (Pointer(sums, 0),), sizes),)
