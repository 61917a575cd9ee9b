"""The strategies for a contraction whose operands are floats or plain integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from ....dialects import scalar
from ....dialects.scalar import Body, Call, Opcode, Pointer, Scratch, When, above
from ....dialects.scalar.structured import panel_width
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim
from ...schedule.contraction import Contraction, dense_axis, plain_load
from ...schedule.steps import Nest, known_stride, merge_axes
from ...schedule.strategy import Strategy, decline_unless
from ..plan import Plan
from ..pointwise import schedule_pointwise
from ..routines import transpose_block
from .dense import DenseNest, RowNest, TransposingNest
from .epilogue import Span, Sums, epilogue
from .microkernels import MAX_ROWS, Prefetched
from .nest import Blocking, size_of
from .packing import (
    Packing,
    Panels,
    copy_in_each_task,
    copy_to_panels,
    has_fixed_strides,
    has_wide_rows,
    pack_right,
    panels_in_place,
    with_instruction,
)
from .strips import PackingNest, StreamingNest


def tiled_product(nest: Nest, column: dx.DimExpr | None = None) -> Contraction | None:
    """The contraction in `nest`, unless it has one column. Its A must be readable in place."""
    found = Contraction.of(nest, column) if nest.is_plain else None
    if found is None or dx.bounds(found.columns)[1] < 2:
        return None
    a = plain_load(found.a)
    is_strided = a is not None and has_fixed_strides(a.offset, found.depth)
    decline_unless(is_strided, "its left operand is computed, or has no constant strides")
    return found


def default_nr(plan: Plan, product: Contraction) -> int:
    """That of the panels in which B lies, if this CPU has the registers for them."""
    width, lanes = panel_width(product.b), plan.cpu.lanes(product.dot.dtype)
    fits = width and width % lanes == 0 and width // lanes <= plan.cpu.registers // 4
    return width if width and fits else plan.nr(product.dot.dtype)


_Version = tuple[int, Callable[[], Body]]
"""The most rows that a schedule is for, and what builds it."""


def by_rows(product: Contraction, versions: list[_Version], general: Callable[[], Body]) -> Body:
    """Chooses at run time the first of `versions` that has enough rows, or else `general`."""
    if not versions:
        return general()
    (most, build), *others = versions
    is_more = above(size_of(product.rows), most)
    if is_more.never_holds:
        return build()
    rest = by_rows(product, others, general)
    return rest if is_more.always_holds else (When(is_more, rest, build()),)


def _without_packing(plan: Plan, product: Contraction) -> _Version:
    """Plain dot products."""
    return plan.tuning.small_m, lambda: schedule_pointwise(plan, product.nest)


@dataclass(frozen=True)
class Blocked(Strategy[Contraction]):
    """A GEMM with the block sizes of a `Blocking`."""

    mr: int
    nr: int
    mc: int
    kc: int

    @property
    def sizes(self) -> Blocking:
        return Blocking(self.mr, self.nr, self.mc, self.kc)

    @classmethod
    def default(cls, plan: Plan, product: Contraction) -> Self:
        tuning = plan.tuning
        mr, mc = tuning.mr, tuning.mc
        if product.chain > 1:
            mr, mc = tuning.mr_chained, mc * mr // tuning.mr_chained
        elif product.instruction is Opcode.DOT_U8_I7:
            mr = tuning.mr_seven_bits
        nr, usual = default_nr(plan, product), plan.nr(product.dot.dtype)
        if nr > usual:  # The sums of a wider tile must fit the same registers.
            mr, mc = max(mr * usual // nr, 1), mc * nr // usual
        return cls(mr, nr, mc, tuning.kc)

    @classmethod
    def candidates(cls, plan: Plan, problem: Contraction) -> Iterator[Self]:
        yield (first := cls.default(plan, problem))
        yield replace(first, mr=first.mr - 2)
        yield from (replace(first, mc=n) for n in (first.mc // 2, first.mc * 2))
        yield from (replace(first, kc=n) for n in (first.kc // 2, first.kc * 2))
        if panel_width(problem.b) is None:  # A packed weight has decided NR.
            yield replace(first, mr=first.mr - 2, nr=first.nr + plan.cpu.lanes(problem.dot.dtype))

    def check(self, plan: Plan, problem: Contraction) -> None:
        super().check(plan, problem)
        vectors, rest = divmod(self.nr, plan.cpu.lanes(problem.dot.dtype))
        decline_unless(not rest and vectors <= MAX_ROWS, f"nr must be 1 to {MAX_ROWS} vectors")
        decline_unless(self.mr <= MAX_ROWS, f"mr must be at most {MAX_ROWS}")


@dataclass(frozen=True)
class Gemm(Blocked):
    """Packs B, unless it lies in panels.

    With `whole_rows`, a micro-tile meets as many panels as fit the cache, if those are all or if K
    is small. The epilogue then runs along long rows.
    """

    name = "gemm"

    whole_rows: bool = False

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        if (product := tiled_product(nest)) is None:
            return None
        is_streamed = product.batch and not product.rows and panel_width(product.b) is None
        decline_unless(not is_streamed, "each B meets one row, so it is best read along its rows")
        return with_instruction(plan, product)

    @classmethod
    def default(cls, plan: Plan, product: Contraction) -> Self:
        found = super().default(plan, product)
        has_many_rows = dx.hint(size_of(product.rows)) >= found.mc * found.mr // 2
        return replace(found, whole_rows=has_many_rows)

    @classmethod
    def candidates(cls, plan: Plan, problem: Contraction) -> Iterator[Self]:
        yield from (found := list(super().candidates(plan, problem)))
        yield replace(found[0], whole_rows=not found[0].whole_rows)

    def _multiply(self, plan: Plan, product: Contraction, packing: Packing) -> Body:
        nest = DenseNest(plan, product, self.sizes, packing.panels)
        tuning, panels = plan.tuning, nest.panel_count
        size = nest.k * panels * self.nr * packing.panels.column_bytes
        is_fixed = isinstance(size, int) and size > 0 and not nest.passes
        if not (self.whole_rows and is_fixed) or panels == 1 or nest.output_as_sums():
            return packing.around(nest.build())
        room = tuning.resident_chained_bytes if product.chain > 1 else tuning.resident_bytes
        strips = math.ceil(dx.fixed(size) / room)
        if strips == 1 or dx.fixed(nest.k) <= tuning.small_k:
            nest.strip = math.ceil(dx.fixed(panels) / strips)
        if strips > 1:
            return packing.around(nest.build())
        nest.sizes, nest.is_resident = self.sizes._replace(mc=1), True
        return packing.around(nest.in_fixed_blocks())

    def _versions(self, plan: Plan, product: Contraction, panels: Panels) -> list[_Version]:
        """What is faster than packing all of a B with wide rows, by the number of rows."""
        tuning, row_bytes = plan.tuning, product.columns * panels.column_bytes
        size = size_of(product.depth) * row_bytes
        is_large = isinstance(size, int) and size > tuning.streamed_b_bytes
        is_wide = is_large and dx.fixed(row_bytes) >= 2 * tuning.wide_row_bytes
        if not is_wide or len(product.depth) > 1:
            return [(tuning.pack_wide_m, lambda: self._multiply(plan, product, Packing(panels)))]
        few = self.sizes._replace(mc=math.ceil(tuning.streamed_m / self.mr), kc=tuning.kc_streamed)
        tiles = dx.ceildiv(size_of(product.rows), self.mr)
        many = self.sizes._replace(kc=tuning.kc_streamed * dx.minimum(dx.maximum(tiles, 2), 12))
        streamed = StreamingNest(plan, product, few, panels, tuning.strip_panels)
        packed = PackingNest(plan, product, many, panels, tuning.strip_panels // 2)
        return [(tuning.streamed_m, streamed.build), (self.mc * self.mr, packed.build)]

    def _for_one_row(self, plan: Plan, product: Contraction, panels: Panels) -> list[_Version]:
        """As in a recurrent layer, whose small weight stays in the cache from step to step."""
        size, rows = (
            size_of(product.depth) * product.columns * panels.column_bytes,
            size_of(product.rows),
        )
        is_small = isinstance(size, int) and 0 < size <= plan.tuning.recurrent_bytes
        is_plain = not product.grouping and not product.batch and len(product.depth) == 1
        if not (is_small and is_plain and panel_width(product.b) == self.nr):
            return []
        if dx.fixed(product.columns) <= self.nr or not (rows == 1 or dx.is_symbol(rows)):
            return []
        return [(1, RowNest(plan, product, self.sizes, panels).build)]

    def packing_once(self, plan: Plan, product: Contraction) -> Body:
        return self._multiply(plan, product, copy_to_panels(plan, product, self.nr))

    def build(self, plan: Plan, problem: Contraction) -> Body:
        def packing_in_each_task() -> Body:
            return DenseNest(
                plan, problem, self.sizes, copy_in_each_task(plan, problem, self.nr)
            ).build()

        if (panels := panels_in_place(plan, problem, self.nr)) is None:
            versions = [_without_packing(plan, problem)]
        elif has_wide_rows(plan, problem, panels):
            versions = self._versions(plan, problem, panels)
        else:
            versions = self._for_one_row(plan, problem, panels)
            return by_rows(
                problem, versions, lambda: self._multiply(plan, problem, Packing(panels))
            )
        size = size_of(problem.depth) * problem.columns * problem.b.dtype.size
        is_small = dx.bounds(size)[1] <= plan.tuning.resident_bytes and not problem.batch
        if not is_small and versions[-1][0] < self.mc * self.mr:
            versions.append((2 * self.mc * self.mr, packing_in_each_task))
        return by_rows(problem, versions, lambda: self.packing_once(plan, problem))


@dataclass(frozen=True)
class TransposedGemm(Blocked):
    """For a product by packed weights whose result is dense along M, as a channels-first one is."""

    name = "gemm-transposed"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        if not nest.axes or (column := nest.axes[-1][0]) is dense_axis(nest):
            return None
        product = tiled_product(nest, column)
        if product is None or pack_right(plan, product, default_nr(plan, product)).body:
            return None
        # Only rows that follow each other in the result go into one block of sums.
        offsets, rows = [s.offset for s in nest.stores], product.rows
        count = next(n for n in range(len(rows) + 1) if len(merge_axes(rows[n:], offsets)[0]) < 2)
        return replace(product, batch=rows[:count] + product.batch, rows=rows[count:])

    def build(self, plan: Plan, problem: Contraction) -> Body:
        packing = pack_right(plan, problem, self.nr)
        return packing.around(TransposingNest(plan, problem, self.sizes, packing.panels).build())


def _swapped(plan: Plan, product: Contraction) -> Contraction | None:
    """`(A @ B).T` as a product of its own, if B is a large fixed matrix with K last."""
    a, b = plain_load(product.a), plain_load(product.b)
    if a is None or b is None or product.batch or not product.rows:
        return None
    depth, dropped = merge_axes(product.depth, [a.offset, b.offset])
    rows, merged = merge_axes(product.rows, [dx.substitute(a.offset, dropped)])
    (row, count), (k, length), columns = rows[0], depth[0], product.columns
    if len(depth) > 1 or len(rows) > 1 or not isinstance(length * columns, int):
        return None
    if dx.fixed(columns) < max(plan.tuning.mc_swapped * plan.tuning.mr, dx.bounds(count)[0] + 1):
        return None
    if dx.stride_along(b.offset, k) != 1 or dx.stride_along(b.offset, product.column) is None:
        return None
    x, own = scalar.substitute(product.a, merged), ((product.column, columns),)
    return with_instruction(
        plan, Contraction(product.nest, product.dot, product.b, x, (), own, row, count)
    )


class _SwappedNest(DenseNest):
    """Its rows are the columns of `original`, which it streams from memory."""

    defers_epilogue = tile_outside_passes = True

    def __init__(self, plan: Plan, original: Contraction, sizes: Blocking) -> None:
        self.original, product = original, _swapped(plan, original)
        assert product is not None
        self.packing = copy_to_panels(plan, product, sizes.nr, is_tight=True)
        super().__init__(plan, product, sizes, self.packing.panels)

    def prefetched(self, steps: Dim, row_stride: Dim) -> Prefetched:
        """The next micro-tile's weights, as one run."""
        mr, row = self.sizes.mr, self.original.column
        if self.a.buffer.dtype is not self.b.buffer.dtype:
            return Prefetched(self.b, mr)
        skipped = dx.substitute(self.a.offset, {row: 0})
        start = (self.tile + 1) * mr * known_stride(self.a.offset, row) + skipped
        passed = skipped - dx.substitute(skipped, dict.fromkeys(dict(self.passes), 0))
        return Prefetched(Pointer(self.a.buffer, start + (mr - 1) * passed), mr)

    def finish(self, sums: Sums, rows: Span, columns: Span) -> Body:
        plan, dtype, (mr, nr, mc, _) = self.plan, self.sums.dtype, self.sizes
        lanes, turned = plan.cpu.lanes(dtype), plan.buffer("turned", dtype)
        stride, width = (dx.ceildiv(n, lanes) * lanes for n in (mr * mc, columns.length))
        routine, start = plan.routine(transpose_block(dtype, lanes)), Pointer(turned, 0)
        body = (
            Call(routine, start, (sums.start,), (rows.length, width, nr, stride, 0)),
            epilogue(plan, self.original, Sums(start, stride), rows=columns, columns=rows),
        )
        return (Scratch(turned, stride * nr, body),)


@dataclass(frozen=True)
class SwappedGemm(Blocked):
    """For `x @ w.T` where `w` is an input, and so costs more to pack than to multiply by few rows.

    The operands swap roles: the micro-kernel reads `w` in place and `x` from packed panels.
    """

    name = "gemm-swapped"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        product = Contraction.of(nest) if nest.is_plain else None
        return product if product and _swapped(plan, product) else None

    @classmethod
    def default(cls, plan: Plan, product: Contraction) -> Self:
        return replace(super().default(plan, product), mc=plan.tuning.mc_swapped)

    def build(self, plan: Plan, problem: Contraction) -> Body:
        def swapped() -> Body:
            nest = _SwappedNest(plan, problem, self.sizes)
            return nest.packing.around(nest.in_fixed_blocks())

        def packed() -> Body:
            product = with_instruction(plan, problem)
            return Gemm.default(plan, product).packing_once(plan, product)

        # Swapping transposes A and the result, which for many rows is more than B.
        k, n = dx.fixed(size_of(problem.depth)), dx.fixed(problem.columns)
        versions = [_without_packing(plan, problem), (2 * k * n // (k + n), swapped)]
        return by_rows(problem, versions, packed)
