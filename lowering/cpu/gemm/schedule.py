"""The CPU schedule of a matrix product, and so of a convolution.

The right operand is read in panels of whole vectors. A task multiplies a block of rows by one
panel, a tile of rows at a time, and applies the epilogue to each tile while it is in the cache.
The left operand is read where it lies, through one pointer for each row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ....dialects import scalar
from ....dialects.kernel import THREADS
from ....dialects.scalar import Axes, Body, Buffer, Call, Loop, Scratch, Store, When
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.prover import Prover
from ....shape_infer.rules import linearize
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, block, define, known_stride, merge_axes, shortest, unflatten
from ..plan import Plan
from ..pointwise import schedule_pointwise
from ..reductions import vector_width
from ..routines import STEPS_AHEAD, TILE_ROWS, Tile, gemm_tile

BLOCK_TILES = 32
"""How many tiles of rows meet one panel before the next panel is taken."""
FETCHING_TILES = 8
PASS_DEPTH = 320
"""A deeper product is summed in passes, which bounds its rounding error and its panels' size."""
FEW_ROWS = 3
"""Up to this many rows, a product costs less than packing its right operand would."""


@dataclass(frozen=True)
class Panels:
    """Where a right operand lies: `offset` is that of the first column of panel `axis`."""

    buffer: Buffer
    axis: DimExpr
    offset: Dim


class Target(NamedTuple):
    """Where a tile's sums go."""

    buffer: Buffer
    offset: Dim
    stride: Dim


@dataclass(frozen=True)
class Packing:
    """A right operand as the tiles can read it, and the loops that make it so."""

    panels: Panels
    size: Dim = 0
    body: Body = ()

    def around(self, body: Body) -> Body:
        return (Scratch(self.panels.buffer, self.size, self.body + body),) if self.body else body


def find_product(nest: Nest) -> Contraction | None:
    """The contraction in `nest`, if its left operand can be read in place."""
    found = Contraction.of(nest)
    if found is None or (a := plain_load(found.a)) is None or dx.bounds(found.columns)[1] < 2:
        return None
    steps = [dx.stride_along(a.info[1], axis) for axis, _ in found.depth]
    if any(step is None or scalar.axes_in([step]) for step in steps):
        return None
    return found


def panel_width(plan: Plan, product: Contraction) -> int:
    return plan.cpu.lanes(product.dot.dtype) * plan.cpu.tile_vectors


def pack_right(plan: Plan, product: Contraction) -> Packing:
    panel, column = plan.axis("panel"), product.column
    width, lanes = panel_width(plan, product), plan.cpu.lanes(product.dot.dtype)
    if (b := plain_load(product.b)) is not None:
        offset = dx.substitute(b.info[1], {column: panel * width + column})
        offset = shortest(Prover({column: width}), offset)
        steps = [dx.stride_along(offset, axis) for axis, _ in product.depth]
        linear = not any(step is None or scalar.axes_in([step]) for step in steps)
        if linear and dx.stride_along(offset, column) == 1:
            # Whole vectors must be readable. Rows that lie whole pages apart share cache sets.
            others = [c for atoms, c in dx.terms(offset).items() if column not in atoms]
            padded = steps[-1] == width and all(c % width == 0 for c in others)
            aliased = known_stride(offset, product.depth[-1][0]) * b.dtype.size % 4096 == 0
            if isinstance(product.columns, int) and (
                padded or (product.columns % lanes == 0 and not aliased)
            ):
                return Packing(Panels(b.info[0], panel, dx.substitute(offset, {column: 0})))
    packed = plan.buffer("packed", product.dot.dtype)
    axes = (*(pair for pair in product.batch if pair[0].symbols <= product.b.axes), *product.depth)
    length = (dx.ceildiv(product.columns, lanes) // 2 * 2 + 1) * lanes  # An odd number of vectors.
    shape = [*dict(axes).values(), length]
    row = linearize([*dict(axes), 0], shape)
    # The lanes past the last column are never used, but stray denormals there would cost time.
    last = row + product.columns // lanes * lanes + column
    clear = Nest((*axes, (column, lanes)), (Store(packed, last, scalar.const(0, packed.dtype)),))
    copy = Nest((*axes, (column, product.columns)), (Store(packed, row + column, product.b),))
    nests = [copy] if product.columns % lanes == 0 else [clear, copy]
    body = tuple(s for x in nests for s in schedule_pointwise(plan, _as_spatial(plan, x)))
    return Packing(Panels(packed, panel, row + panel * width), dx.product(shape) + lanes, body)


def _as_spatial(plan: Plan, nest: Nest) -> Nest:
    names = {axis: plan.axis("k") for axis, _ in nest.axes if str(axis)[1] == "r"}
    axes = tuple((names.get(axis, axis), extent) for axis, extent in nest.axes)
    return Nest(axes, scalar.substitute_body(nest.body, names))


def schedule_product(plan: Plan, product: Contraction) -> Body:
    packing = pack_right(plan, product)
    body = packing.around(multiply(plan, product, packing.panels))
    return unless_few_rows(plan, product, body) if packing.body else body


def unless_few_rows(plan: Plan, product: Contraction, body: Body) -> Body:
    """`body`, which packs an operand, or plain dot products where that does not pay."""
    surplus = dx.product(dict(product.rows).values()) - FEW_ROWS - 1
    if dx.bounds(surplus)[0] >= 0:
        return body
    direct = schedule_pointwise(plan, product.nest)
    return direct if dx.bounds(surplus)[1] < 0 else (When(surplus, body, direct),)


def multiply(plan: Plan, product: Contraction, panels: Panels, one_block: bool = False) -> Body:
    """With `one_block`, the rows are known to be few enough to need no blocks or threads."""
    tiles = _Tiles(plan, product, panels)
    return tiles.one_block() if one_block else tiles.build()


class _Tiles:
    def __init__(self, plan: Plan, product: Contraction, panels: Panels) -> None:
        a = plain_load(product.a)
        assert a is not None
        self.plan, self.product, self.left, self.right = plan, product, a.info[0], panels.buffer
        self.width, self.lanes = panel_width(plan, product), plan.cpu.lanes(product.dot.dtype)
        self.depth, dropped = merge_axes(product.depth, [a.info[1], panels.offset])
        self.a, self.b = (dx.substitute(x, dropped) for x in (a.info[1], panels.offset))
        self.panel, self.panels = panels.axis, dx.ceildiv(product.columns, self.width)
        self.rows = dx.product(dict(product.rows).values())
        self.tile, self.first, self.stop, self.lead, self.share, self.height = map(
            plan.axis, ("tile", "first", "stop", "lead", "share", "height")
        )
        self.sums = plan.buffer("sums", product.dot.dtype)

    def _in_place(self) -> Target | None:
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
        corner = unflatten(rows, self.tile * TILE_ROWS) | {product.column: self.panel * self.width}
        return Target(store.buffer, dx.substitute(offset, corner), stride)

    def one_block(self) -> Body:
        values = {self.lead: 0, self.first: 0, self.stop: dx.ceildiv(self.rows, TILE_ROWS)}
        values[self.share] = self.stop
        axes = (*self.product.batch, (self.panel, self.panels))
        return define(values, scalar.nest(axes, *self._task(), kind="serial"))

    def build(self) -> Body:
        product, tiles = self.product, dx.ceildiv(self.rows, TILE_ROWS)
        depth, batch = (dx.product(dict(x).values()) for x in (self.depth, product.batch))
        work = batch * self.rows * self.panels * self.width * (depth + 16)
        # A single row is bound by the time that the panels take to arrive.
        work += batch * self.panels * self.width * depth * 4
        blocks, parts = dx.ceildiv(tiles, BLOCK_TILES), 1
        if self.plan.shares(work):
            wanted = dx.ceildiv(8 * THREADS, dx.maximum(batch * blocks * self.panels, 1))
            parts = dx.maximum(dx.minimum(wanted, tiles // (4 * dx.maximum(blocks, 1))), 1)
        number, part, share = self.plan.axis("block"), self.plan.axis("part"), self.share
        values = {
            self.lead: tiles * number // dx.maximum(blocks, 1),
            share: tiles * (number + 1) // dx.maximum(blocks, 1) - self.lead,
            self.first: self.lead + share * part // parts,
            self.stop: self.lead + share * (part + 1) // parts,
        }
        axes = (*product.batch, (number, blocks), (self.panel, self.panels), (part, parts))
        return self.plan.tasks(axes, define(values, self._task()), work)

    def _each_tile(self, *body: scalar.Statement) -> Loop:
        height = dx.minimum(self.rows - self.tile * TILE_ROWS, TILE_ROWS)
        inner = define({self.height: height}, body)
        return Loop(self.tile, self.stop - self.first, inner, "serial", start=self.first)

    def _task(self) -> Body:
        size = TILE_ROWS * self.width
        outer, inner = self.depth[:-2], self.depth[-2:]
        (axis, extent), rest = inner[0], dx.product(n for _, n in inner[1:])
        step = dx.maximum(PASS_DEPTH // dx.maximum(rest, 1), 1)
        if isinstance(extent, int) and isinstance(step, int):
            step = dx.ceildiv(extent, max(round(extent / step), 1))
        cut = block(axis, extent, step)
        outer, inner = outer + cut.axes, ((axis, cut.length), *inner[1:])
        starts = dict.fromkeys(dict(inner), 0) | {axis: cut.start}
        target, place = self._in_place(), (self.tile - self.first) * size if outer else 0
        finish = () if target else (self._epilogue(place),)
        target = target or Target(self.sums, place, self.width)
        if not outer:
            loop = self._each_tile(*self._call(target, inner, starts, 0), *finish)
            return (Scratch(self.sums, size, (loop,)) if finish else loop,)
        # With no depth at all, one pass must still run to give zeros.
        passes = self.plan.axis("pass")
        count = dx.product(dict(outer).values())
        inner = (*inner[:-1], (inner[-1][0], inner[-1][1] * dx.minimum(count, 1)))
        finish = finish and (When(passes + 1 - count, finish),)
        tiles = self._each_tile(*self._call(target, inner, starts, passes), *finish)
        loop = Loop(
            passes, dx.maximum(count, 1), define(unflatten(outer, passes), (tiles,)), "serial"
        )
        return (Scratch(self.sums, BLOCK_TILES * size, (loop,)) if finish else loop,)

    def _call(self, target: Target, depth: Axes, starts: dict[DimExpr, Dim], more: Dim) -> Body:
        counts = [1, *dict(depth).values()][-2:]
        steps = [[0, *(known_stride(x, k) for k, _ in depth)][-2:] for x in (self.a, self.b)]
        a, b = (dx.substitute(x, starts) for x in (self.a, self.b))
        rows, dropped = merge_axes(self.product.rows, [a])
        a, top = dx.substitute(a, dropped), self.tile * TILE_ROWS
        lefts = [(self.left, dx.substitute(a, unflatten(rows, top + i))) for i in range(TILE_ROWS)]
        # The first tiles of a block each fetch a share of the next panel. A lone one looks ahead.
        turns = dx.maximum(dx.minimum(self.share, FETCHING_TILES), 1)
        turn, several = dx.minimum(self.tile - self.lead, turns - 1), dx.minimum(turns - 1, 1)
        each, step = dx.ceildiv(self.width, turns), steps[1][1]
        if step == self.width:
            ahead, skip = counts[0] * counts[1] * (self.width + turn * each), each
        else:
            ahead, skip = self.width + turn * each, step
        ahead = b + several * ahead + (1 - several) * STEPS_AHEAD * step
        pointers = (target[:2], *lefts, (self.right, b), (self.right, ahead))
        sizes = (self.height, more, target.stride, *counts, *steps[0], *steps[1], skip)
        left, body = self.product.columns - self.panel * self.width, ()
        for width in self._widths():
            tile = Tile(self.left.dtype, self.right.dtype, self.sums.dtype, width)
            call = Call(self.plan.routine(gemm_tile(tile)), pointers, sizes)
            body = (When(left - width + self.lanes - 1, (call,), body),) if body else (call,)
        return body

    def _widths(self) -> list[int]:
        """The widths, in whole vectors, that panels can have."""
        if not isinstance(columns := self.product.columns, int):
            return list(range(self.lanes, self.width + 1, self.lanes))
        ends = min(columns, self.width), (columns - 1) % self.width + 1
        return sorted({-(-n // self.lanes) * self.lanes for n in ends})

    def _epilogue(self, place: Dim) -> Loop:
        columns, start = self.product.columns, self.panel * self.width
        length = (
            self.width if columns % self.width == 0 else dx.minimum(columns - start, self.width)
        )
        return epilogue(
            self.plan,
            self.product,
            sums=(self.sums, place),
            stride=self.width,
            rows=(self.tile * TILE_ROWS, self.height),
            columns=(start, columns if self.panels == 1 else length),
        )


def epilogue(
    plan: Plan,
    product: Contraction,
    *,
    sums: tuple[Buffer, Dim],
    stride: int,
    rows: tuple[Dim, Dim],
    columns: tuple[Dim, Dim],
) -> Loop:
    """Stores the results of a block, whose `rows` and `columns` are each a start and a count."""
    (buffer, place), (top, height), (start, length) = sums, rows, columns
    row = plan.axis("row")
    total = scalar.load(buffer, place + row * stride + product.column - start)
    body = product.nest.with_values(lambda x: scalar.replace_nodes(x, {product.dot: total})).body
    axes, dropped = merge_axes(product.rows, scalar.dims_in(body))
    body = scalar.substitute_body(body, dropped)
    width = vector_width(plan.cpu, scalar.values_in(body), product.column, product.columns)
    body = (Loop(product.column, length, body, "vector", min(width, stride & -stride), start),)
    return Loop(row, height, define(unflatten(axes, top + row), body), "serial")
