"""The CPU schedules of products with weights that are codes of 4 or 8 bits.

    for each block of rows, and each panel:           (in parallel)
        for each tile of rows:
            sums[tile] = the sum over the blocks of the panel, which are unpacked in registers
            apply the epilogue

That serves a `block_product`, and a single row of floats. More rows of floats share one decoded
copy of a panel, and go through the usual tiles.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from ....dialects import scalar
from ....dialects.cinn.encoded import code_in
from ....dialects.scalar import (
    Body,
    Load,
    Loop,
    LoopKind,
    Opcode,
    Pointer,
    Prefetch,
    Reduce,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    When,
    above,
)
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.prover import Prover
from ....shape_infer.rules import linearize
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, block, merge_axes, simplify_value, unflatten
from ..families import Cpu
from ..plan import Plan
from .epilogue import Span, Sums, epilogue
from .packing import Panels, panel_width
from .schedule import TiledProduct, find_product

BLOCK_TILE_ROWS = 4
TASK_ROWS = 64
PAIR_STEPS = 8
"""So many sums of two products of a 4-bit code and an i8 fit in an i16."""
PREFETCH_WORDS = 512
_LOW_NIBBLES = 0x0F0F0F0F


def _words_in(x: Scalar) -> Load | None:
    found = [y for y in scalar.walk(x) if isinstance(y, Load) and y.dtype is DType.u32]
    return found[0] if len(found) == 1 and found[0].dynamic is None else None


class _Panel:
    """Expressions of a product, at `lane` of the panel `axis`."""

    def __init__(self, plan: Plan, product: Contraction) -> None:
        self.product, self.width = product, panel_width(plan, product)
        self.axis, self.lane = plan.axis("panel"), plan.axis("lane")

    def at_lane(self, x: Scalar) -> Scalar:
        x = scalar.substitute(x, {self.product.column: self.axis * self.width + self.lane})
        return simplify_value(x, Prover({self.lane: self.width}))

    def is_whole(self, x: Scalar) -> bool:
        """Whether the last panel can be read to its end too, as packed weights can."""
        loads = [y for y in scalar.walk(self.at_lane(x)) if isinstance(y, Load)]
        return self.product.columns % self.width == 0 or all(
            y.dynamic is None
            and all(c % self.width == 0 for c in dx.terms(y.offset - self.lane).values())
            for y in loads
            if self.lane.symbols <= y.axes
        )

    def across(self, *stores: Store) -> Loop:
        return Loop(self.lane, self.width, stores, LoopKind.VECTOR, self.width)


def _in_tiles(plan: Plan, panel: _Panel, dot: Scalar, tile_rows: int) -> Body:
    """The loops of the module's docstring. `dot` is the product's sum, ready to be lowered."""
    product, width = panel.product, panel.width
    rows, depth = dx.product(dict(product.rows).values()), dx.product(dict(product.depth).values())
    axes, dropped = merge_axes(product.rows, [d for x in scalar.walk(dot) for d in x.dims])
    dot, sums = scalar.substitute(dot, dropped), plan.buffer("sums", DType.f32)
    part, tile = block(plan.axis("rows"), rows, TASK_ROWS), plan.axis("tile")

    def tiles(first: Dim, count: Dim, height: int) -> Body:
        """`count` tiles from the task's row `first` on."""
        if dx.bounds(count)[1] <= 0:
            return ()
        top = first + tile * height
        stores = (
            Store(
                sums,
                (top + n) * width + panel.lane,
                scalar.substitute(dot, unflatten(axes, part.start + top + n)),
            )
            for n in range(height)
        )
        return (Loop(tile, count, (panel.across(*stores),), LoopKind.SERIAL),)

    whole = part.length // tile_rows
    body = tiles(0, whole, tile_rows) + tiles(whole * tile_rows, part.length % tile_rows, 1)
    start = panel.axis * width
    count = width if product.columns % width == 0 else dx.minimum(product.columns - start, width)
    rows_done, stored = Span(part.start, part.length), Sums(Pointer(sums, 0), width)
    body += (epilogue(plan, product, stored, rows_done, Span(start, count)),)
    tasks = (*product.batch, *part.axes, (panel.axis, dx.ceildiv(product.columns, width)))
    columns = dx.product(dict(product.batch).values()) * product.columns
    work = columns * (rows + 4) * depth * (32 if len(product.nest.reductions) > 1 else 1)
    return plan.tasks(tasks, (Scratch(sums, TASK_ROWS * width, body),), work)


def _prefetching(word: Load) -> Scalar:
    return Prefetch(word, word.buffer, word.offset + PREFETCH_WORDS)


def _word_sum(
    cpu: Cpu, exact: Reduce, a: Load, word: Load, bits: int, axis: Callable[[], DimExpr]
) -> Scalar:
    """`exact`, the sum over one block, by the CPU's dot products of whole words."""
    (step, steps), (position, _) = exact.loops
    left = [
        scalar.load_word(a.buffer, dx.substitute(a.offset, {position: n}), DType.u32)
        for n in range(0, 32 // bits, 4)
    ]
    codes = _prefetching(word)
    low, high = codes & _LOW_NIBBLES, (codes >> 4) & _LOW_NIBBLES
    parts = [low, high] if bits == 4 else [codes]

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
        return in_pairs(parts, 1) if bits == 4 else in_pairs([low], 1) + in_pairs([high], 16)
    if Opcode.DOT_I8_I8 in cpu.features and bits == 4:
        return total(Opcode.DOT_I8_I8, parts)
    if Opcode.DOT_I8_I8 in cpu.features:
        signed = total(Opcode.DOT_I8_I8, [codes ^ 0x80808080])
        return signed + total(Opcode.DOT_I8_I8, [scalar.const(0x01010101, DType.u32)]) * 128
    return total(Opcode.DOT_U8_I8, parts)


def _block_product(plan: Plan, nest: Nest) -> Body:
    exact, dot = nest.reductions
    product = Contraction.around(nest, dot, exact.body)
    if not product or len(exact.loops) != 2 or exact not in set(scalar.walk(dot)):
        return ()
    panel, (position, count) = _Panel(plan, product), exact.loops[-1]
    a, word = plain_load(product.a), _words_in(product.b)
    if a is None or word is None or count not in (4, 8) or not panel.is_whole(dot):
        return ()
    assert isinstance(count, int)
    bits = 32 // count
    code = simplify_value(code_in(word, position, bits), Prover({position: count}))
    is_dense = a.dtype is DType.i8 and dx.stride_along(a.offset, position) == 1
    if not is_dense or product.b is not code or position.symbols <= word.axes:
        return ()
    words = _word_sum(plan.cpu, exact, a, word, bits, lambda: plan.axis("word"))
    fast = panel.at_lane(scalar.replace_nodes(dot, {exact: words}))
    return _in_tiles(plan, panel, fast, BLOCK_TILE_ROWS)


def _row_sum(product: Contraction, word: Load) -> Scalar:
    """The product's sum, with the codes of a word unrolled and the scale outside its block."""
    *blocks, steps, (position, count) = product.depth
    b, scale = product.b, None
    inner = scalar.axes_in([steps[0], position])
    if b.opcode is Opcode.MULTIPLY and not b.args[1].axes & inner:
        b, scale = b.args
    b = scalar.replace_nodes(b, {word: _prefetching(word)})
    factors = [
        [scalar.substitute(x, {position: n}) for x in (product.a, b)]
        for n in range(dx.fixed(count))
    ]
    (x, y), *rest = factors
    term = functools.reduce(lambda total, xs: scalar.apply(Opcode.FMA, *xs, total), rest, x * y)
    total = scalar.reduce(ReduceKind.DOT, (steps,), term)
    return scalar.reduce(ReduceKind.DOT, tuple(blocks), total if scale is None else total * scale)


def _decoded_panels(plan: Plan, panel: _Panel) -> Panels:
    *outer, (position, count) = depth = panel.product.depth
    buffer = plan.buffer("decoded", DType.f32)
    offset = linearize([*dict(depth), 0], [*dict(depth).values(), panel.width])
    store = Store(buffer, offset + panel.lane, panel.at_lane(panel.product.b))
    stores = scalar.nest(((position, count),), store, kind=LoopKind.UNROLL)
    loops = scalar.nest(tuple(outer), *stores, kind=LoopKind.SERIAL)
    across = replace(panel.across(), body=loops)
    return Panels(buffer, panel.axis, offset, fill=(across,))


def _decoding_product(plan: Plan, nest: Nest) -> Body:
    product = find_product(nest)
    if not product or product.dot.dtype is not DType.f32 or plain_load(product.b) is not None:
        return ()
    if (word := _words_in(product.b)) is None:
        return ()
    panel, (position, count) = _Panel(plan, product), product.depth[-1]
    if count not in (4, 8) or position.symbols <= word.axes or not panel.is_whole(product.b):
        return ()
    several = above(dx.product(dict(product.rows).values()), 1)
    tiles = TiledProduct(plan, product, _decoded_panels(plan, panel)).in_tasks()
    if several.always_holds or len(product.depth) < 2:
        return tiles
    one_row = _in_tiles(plan, panel, panel.at_lane(_row_sum(product, word)), 1)
    return one_row if several.never_holds else (When(several, tiles, one_row),)


def schedule_encoded(plan: Plan, nest: Nest) -> Body:
    """Gives nothing unless `nest` is a product with weights that lie in words."""
    if not any(buffer.dtype is DType.u32 for buffer in scalar.read_in(nest.body)):
        return ()
    return (
        _block_product(plan, nest) if len(nest.reductions) == 2 else _decoding_product(plan, nest)
    )
