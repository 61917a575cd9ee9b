"""The strategies for block-quantised weights, whose codes are unpacked in registers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from ....dialects import scalar
from ....dialects.scalar import (
    Body,
    Load,
    Loop,
    LoopKind,
    Opcode,
    Prefetch,
    Reduce,
    ReduceKind,
    Scalar,
    Store,
    When,
    above,
)
from ....dialects.scalar.structured import Code, panel_width
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.prover import Prover
from ....shape_infer.rules import linearize
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, block, merge_axes, simplify_value, unflatten
from ...schedule.strategy import Strategy, decline_unless
from ..families import Cpu
from ..plan import Plan
from .dense import DenseNest
from .epilogue import Sums
from .microkernels import MAX_ROWS
from .nest import Blocking, LoopNest, size_of
from .packing import Panels
from .strategies import Blocked, tiled_product

PAIR_STEPS = 8
"""So many sums of two products of a 4-bit code and an i8 fit in an i16."""
PREFETCH_WORDS = 512


def _code_in(x: Scalar) -> Code | None:
    found = [y for y in scalar.walk(x) if y.opcode is Opcode.CODE]
    return Code.of(found[0]) if len(found) == 1 else None


def _check_panels(plan: Plan, product: Contraction, code: Code, position: DimExpr) -> None:
    """The micro-kernel reads a word once for all its codes, and whole panels."""
    is_inner = code.position == position and not position.symbols <= code.word.axes
    decline_unless(
        is_inner and plain_load(code.word) is not None, "K does not run through the words"
    )
    is_whole = product.columns % plan.nr() == 0 or panel_width(code.word) == plan.nr()
    decline_unless(is_whole, "its weights are not packed for this CPU")


class _Panel:
    """Expressions of a product, at `lane` of the panel `axis`."""

    def __init__(self, plan: Plan, product: Contraction) -> None:
        self.column, self.width = product.column, plan.nr()
        self.axis, self.lane = plan.axis("panel"), plan.axis("lane")

    def at_lane(self, x: Scalar) -> Scalar:
        x = scalar.substitute(x, {self.column: self.axis * self.width + self.lane})
        return simplify_value(x, Prover({self.lane: self.width}))

    def across(self, body: Body) -> Body:
        return (Loop(self.lane, self.width, body, LoopKind.VECTOR, self.width),)


class _InlineNest(LoopNest):
    """Its micro-kernel is `dot`, the whole sum for one result, written out for MR rows."""

    defers_epilogue = True

    def __init__(self, plan: Plan, product: Contraction, mr: int, mc: int, dot: Scalar) -> None:
        self.lanes = _Panel(plan, product)
        super().__init__(plan, product, Blocking(mr, self.lanes.width, mc), self.lanes.axis)
        self.k = dx.product(n for x in product.nest.reductions for n in x.dims)
        dot = self.lanes.at_lane(dot)
        self.rows, dropped = merge_axes(product.rows, [d for x in scalar.walk(dot) for d in x.dims])
        self.dot = scalar.substitute(dot, dropped)

    def multiply(self, sums: Sums, accumulate: Dim) -> Body:
        def store(row: Dim) -> Store:
            """The rows past the last repeat it, and the epilogue leaves them out."""
            place = self.tile * mr + (row if is_whole else dx.minimum(row, self.tile_rows - 1))
            value = scalar.substitute(self.dot, unflatten(self.rows, place))
            return Store(self.sums, sums.start.offset + row * sums.stride + self.lanes.lane, value)

        mr, row = self.sizes.mr, self.plan.axis("row")
        is_whole = self.m % mr == 0
        singly = (Loop(row, self.tile_rows, self.lanes.across((store(row),)), LoopKind.SERIAL),)
        if mr == 1 or dx.bounds(self.m)[1] <= 1:
            return singly
        whole = self.lanes.across(tuple(map(store, range(mr))))
        return whole if is_whole else (When(above(self.tile_rows, 1), whole, singly),)


def _prefetching(code: Code) -> Scalar:
    word = plain_load(code.word)
    assert word is not None
    return Prefetch(word, word.buffer, word.offset + PREFETCH_WORDS)


def _word_sum(cpu: Cpu, exact: Reduce, a: Load, code: Code, axis: Callable[[], DimExpr]) -> Scalar:
    """`exact`, the sum over one block, by the CPU's dot products of whole words."""
    ((step, steps), (position, _)), bits = exact.loops, code.bits
    left = [
        scalar.load_word(a.buffer, dx.substitute(a.offset, {position: n}), DType.u32)
        for n in range(0, 32 // bits, 4)
    ]
    codes = _prefetching(code)

    def fields(width: int) -> list[Scalar]:
        mask = ((1 << width) - 1) * 0x01010101
        return [(codes >> n if n else codes) & mask for n in range(0, 8, width)]

    parts = fields(bits) if bits < 8 else [codes]

    def total(opcode: Opcode, parts: list[Scalar]) -> Scalar:
        first, *rest = map(functools.partial(scalar.dot, opcode), parts, left)
        return scalar.reduce(ReduceKind.DOT, ((step, steps),), sum(rest, first))

    def in_pairs(parts: list[Scalar], factor: int) -> Scalar:
        """Sums in i16 for as long as that is exact."""
        own = axis()
        terms = map(functools.partial(scalar.apply, Opcode.DOT_PAIRS), parts, left)
        term = functools.reduce(functools.partial(scalar.apply, Opcode.ADD_PAIRS), terms)
        cut = block(own, steps, PAIR_STEPS // len(parts))
        term = scalar.substitute(term, {step: cut.start + own})
        pairs = scalar.reduce(ReduceKind.PAIR_SUM, ((own, cut.length),), term)
        factors = scalar.const(factor * 0x10001, DType.u32)
        return scalar.reduce(
            ReduceKind.DOT, cut.axes, scalar.dot(Opcode.DOT_I16_I16, pairs, factors)
        )

    if Opcode.DOT_U8_I8 in cpu.features:
        return total(Opcode.DOT_U8_I8, parts)
    if Opcode.DOT_PAIRS in cpu.features:
        low, high = fields(4)
        return in_pairs(parts, 1) if bits < 8 else in_pairs([low], 1) + in_pairs([high], 16)
    if Opcode.DOT_I8_I8 in cpu.features and bits < 8:
        return total(Opcode.DOT_I8_I8, parts)
    if Opcode.DOT_I8_I8 in cpu.features:
        signed = total(Opcode.DOT_I8_I8, [codes ^ 0x80808080])
        return signed + total(Opcode.DOT_I8_I8, [scalar.const(0x01010101, DType.u32)]) * 128
    return total(Opcode.DOT_U8_I8, parts)


@dataclass(frozen=True)
class BlockGemm(Strategy[Contraction]):
    """For a `block_product`: each block is summed exactly, by the CPU's integer dot products."""

    name = "gemm-blocks"

    mr: int
    mc: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        if not nest.is_plain or len(nest.reductions) != 2:
            return None
        exact, dot = nest.reductions
        product = Contraction.around(nest, dot, exact.body)
        if not product or not (code := _code_in(product.b)) or product.b is not code.node():
            return None
        a, (position, count) = plain_load(product.a), exact.loops[-1]
        is_dense = (
            a is not None and a.dtype is DType.i8 and dx.stride_along(a.offset, position) == 1
        )
        is_nested = len(exact.loops) == 2 and exact in set(scalar.walk(dot))
        decline_unless(is_dense and is_nested and count == 32 // code.bits, "A is not in blocks")
        _check_panels(plan, product, code, position)
        return product

    @classmethod
    def candidates(cls, plan: Plan, problem: Contraction) -> Iterator[Self]:
        yield (first := cls(plan.tuning.mr_blocks, plan.tuning.mc_blocks))
        yield from (replace(first, mr=n) for n in (first.mr - 2, first.mr - 1, first.mr + 1))
        yield replace(first, mc=first.mc // 2)

    def check(self, plan: Plan, problem: Contraction) -> None:
        super().check(plan, problem)
        decline_unless(self.mr <= MAX_ROWS, f"mr must be at most {MAX_ROWS}")

    def build(self, plan: Plan, problem: Contraction) -> Body:
        exact, a, code = problem.nest.reductions[0], plain_load(problem.a), Code.of(problem.b)
        assert a is not None
        words = _word_sum(plan.cpu, exact, a, code, lambda: plan.axis("word"))
        dot = scalar.replace_nodes(problem.dot, {exact: words})
        return _InlineNest(plan, problem, self.mr, self.mc, dot).in_fixed_blocks()


def _row_sum(product: Contraction, code: Code) -> Scalar:
    """The product's sum, with the codes of a word unrolled and the scale outside its block."""
    *blocks, steps, (position, count) = product.depth
    b, scale = product.b, None
    inner = scalar.axes_in([steps[0], position])
    if b.opcode is Opcode.MULTIPLY and not b.args[1].axes & inner:
        b, scale = b.args
    b = scalar.replace_nodes(b, {code.word: _prefetching(code)})
    factors = [
        [scalar.substitute(x, {position: n}) for x in (product.a, b)]
        for n in range(dx.fixed(count))
    ]
    (x, y), *rest = factors
    term = functools.reduce(lambda total, xs: scalar.apply(Opcode.FMA, *xs, total), rest, x * y)
    total = scalar.reduce(ReduceKind.DOT, (steps,), term)
    return scalar.reduce(ReduceKind.DOT, tuple(blocks), total if scale is None else total * scale)


def _decoded_panels(plan: Plan, product: Contraction) -> Panels:
    *outer, position = depth = product.depth
    panel, buffer = _Panel(plan, product), plan.buffer("decoded", DType.f32)
    offset = linearize([*dict(depth), 0], [*dict(depth).values(), panel.width])
    store = Store(buffer, offset + panel.lane, panel.at_lane(product.b))
    stores = scalar.nest((position,), store, kind=LoopKind.UNROLL)
    loops = scalar.nest(tuple(outer), *stores, kind=LoopKind.SERIAL)
    return Panels(buffer, panel.axis, offset, fill=panel.across(loops))


@dataclass(frozen=True)
class DecodingGemm(Blocked):
    """For floats by a `decode`. Several rows share one decoded copy of a panel in the cache."""

    name = "gemm-decode"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        if not any(x.opcode is Opcode.CODE for x in nest.nodes) or not (
            product := tiled_product(nest)
        ):
            return None
        if product.dot.dtype is not DType.f32 or (code := _code_in(product.b)) is None:
            return None
        position, count = product.depth[-1]
        decline_unless(count == 32 // code.bits, "K does not run through the words")
        _check_panels(plan, product, code, position)
        return product

    @classmethod
    def candidates(cls, plan: Plan, problem: Contraction) -> Iterator[Self]:
        return (x for x in super().candidates(plan, problem) if x.nr == plan.nr())

    def check(self, plan: Plan, problem: Contraction) -> None:
        super().check(plan, problem)
        decline_unless(self.nr == plan.nr(), f"nr must be {plan.nr()}")

    def build(self, plan: Plan, problem: Contraction) -> Body:
        several, code = above(size_of(problem.rows), 1), _code_in(problem.b)
        tiles = DenseNest(plan, problem, self.sizes, _decoded_panels(plan, problem)).build()
        if several.always_holds or len(problem.depth) < 2 or code is None:
            return tiles
        one_row = _InlineNest(plan, problem, 1, 1, _row_sum(problem, code)).in_fixed_blocks()
        return one_row if several.never_holds else (When(several, tiles, one_row),)
