"""The micro-kernel: a tile of a matrix product that stays in registers.

It is a routine in the kernel IR, which every product calls, so that it is compiled once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ....dialects import scalar
from ....dialects.kernel import Kernel, Schedule
from ....dialects.scalar import (
    DOTS,
    Body,
    Buffer,
    Call,
    Let,
    Loop,
    LoopKind,
    Opcode,
    Pointer,
    Prefetch,
    ReduceKind,
    Scalar,
    Store,
    When,
    above,
    all_of,
    at_least,
    at_most,
)
from ....runtime.dtypes import DType
from ....shape_infer.dim_expr import Dim, DimExpr, Shape
from ...loops.memory import line_elements
from ...schedule.contraction import Grouping
from ..plan import Plan

MAX_ROWS = 16
MEMORY_BOUND_ROWS = 3
"""Tiles of up to this many rows are memory-bound, so they prefetch every line of B."""
STEPS_AHEAD = 16
"""How many steps of the depth that prefetch runs ahead."""


class PanelSpan(NamedTuple):
    """A tile spans several panels of B, which have `width` columns and lie `stride` apart."""

    width: int
    stride: int


class MicroKernel(NamedTuple):
    """The types of A, B and the sums, NR, the instruction, and MR.

    With a `dot`, each step of the depth takes a group of elements from a row of A. In B, the
    elements of one column's group lie side by side, or are one word already. A `chain` of steps
    is summed in i16, which saves `vpmaddubsw` most of the multiplications that widen its results.
    """

    a: DType
    b: DType
    result: DType
    width: int
    dot: Opcode | None
    rows: int
    chain: int = 1
    span: PanelSpan | None = None

    @property
    def column_stride(self) -> int:
        return DOTS[self.dot].words[1].size // self.b.size if self.dot else 1

    @property
    def name(self) -> str:
        name = f"tile_{self.a}_{self.b}_{self.result}_{self.rows}x{self.width}"
        name += f"_{self.dot}" if self.dot else ""
        name += f"_span{self.span.width}_{self.span.stride}" if self.span else ""
        return f"{name}_chain{self.chain}" if self.chain > 1 else name


class DepthLoop(NamedTuple):
    """One of the two loops over the depth, with the strides of both operands along it."""

    steps: Dim
    a_stride: Dim
    b_stride: Dim


ONE_STEP = DepthLoop(1, 0, 0)


class Prefetched(NamedTuple):
    """Each step of the depth prefetches the next `per_step` elements, at most two cache lines."""

    start: Pointer
    per_step: Dim


class TileArguments(NamedTuple):
    """`c[i*c_stride + j] (+)= sum(a_rows[i][...] * b[... + j])` over the depth, for `i < rows`."""

    c: Pointer
    c_stride: Dim
    accumulate: Dim
    """Above 0 if the sums are added to what `c` holds."""
    rows: Dim
    a_rows: Sequence[Pointer]
    b: Pointer
    outer: DepthLoop
    inner: DepthLoop
    prefetched: Prefetched

    def pointers(self) -> tuple[Pointer, ...]:
        return (self.c, *self.a_rows, self.b, self.prefetched.start)

    def sizes(self) -> Shape:
        counts, a_strides, b_strides = zip(self.outer, self.inner)
        first = self.rows, self.accumulate, self.c_stride
        return (*first, *counts, *a_strides, *b_strides, self.prefetched.per_step)


def _parameters(micro: MicroKernel) -> TileArguments:
    """The routine's own names for its arguments."""
    size = DimExpr.symbol
    return TileArguments(
        c=Pointer(Buffer("c", micro.result), 0),
        c_stride=size("stride"),
        accumulate=size("more"),
        rows=size("rows"),
        a_rows=[Pointer(Buffer(f"a{i}", micro.a), 0) for i in range(micro.rows)],
        b=Pointer(Buffer("b", micro.b), 0),
        outer=DepthLoop(size("k1"), size("a1"), size("b1")),
        inner=DepthLoop(size("k2"), size("a2"), size("b2")),
        prefetched=Prefetched(Pointer(Buffer("ahead", micro.b), 0), size("skip")),
    )


def _tile_body(
    micro: MicroKernel, p: TileArguments, rows: int, lines: int, unroll: int = 1
) -> Body:
    """A tile of exactly `rows` rows, which prefetches `lines` cache lines in each iteration."""
    j, outer, inner, copy = map(scalar.axis, ("j", "r0", "r1", "r2"))
    unroll = max(unroll, micro.chain)
    depth, step = ((outer, p.outer.steps), (inner, p.inner.steps // unroll)), inner
    if unroll > 1:
        depth, step = (*depth, (copy, unroll)), inner * unroll + copy
    a_offset = outer * p.outer.a_stride + step * p.inner.a_stride
    b_offset = outer * p.outer.b_stride + step * p.inner.b_stride
    ahead = (outer * p.inner.steps + inner * unroll) * p.prefetched.per_step
    # LLVM makes poor code of vectors that are no power of two.
    span = micro.span or PanelSpan(micro.width, 0)
    lanes = min(width & -width for width in (micro.width, span.width))

    def dot(row: int, column: int) -> Scalar:
        panel, first = divmod(column, span.width)
        place = b_offset + panel * span.stride + (first + j) * micro.column_stride
        if micro.dot:
            a_word, b_word = DOTS[micro.dot].words
            a = scalar.load_word(p.a_rows[row].buffer, a_offset, a_word)
            b = scalar.load_word(p.b.buffer, place, b_word)
        else:
            a = scalar.load(p.a_rows[row].buffer, a_offset).to(micro.result)
            b = scalar.load(p.b.buffer, place).to(micro.result)
        if rows <= MEMORY_BOUND_ROWS and rows < max(micro.rows, 2) and not micro.span:
            b = Prefetch(b, p.b.buffer, place + STEPS_AHEAD * p.inner.b_stride)
        for line in range(lines if row == 0 else 0):
            a = Prefetch(a, p.prefetched.start.buffer, ahead + line * line_elements(micro.b))
        if micro.chain > 1:
            term = scalar.apply(Opcode.DOT_PAIRS, a, b)
            pairs = scalar.reduce(ReduceKind.PAIR_SUM, depth[-1:], term, micro.chain)
            ones = scalar.const(0x10001, DType.u32)
            term = scalar.dot(Opcode.DOT_I16_I16, pairs, ones)
            return scalar.reduce(ReduceKind.DOT, depth[:-1], term)
        term = scalar.dot(micro.dot, a, b) if micro.dot else a * b
        return scalar.reduce(ReduceKind.DOT, depth, term, 1 << (unroll - 1).bit_length())

    c, places = p.c.buffer, itertools.product(range(rows), range(0, micro.width, lanes))
    sums = {row * p.c_stride + column + j: dot(row, column) for row, column in places}
    assigned = tuple(Store(c, offset, x) for offset, x in sums.items())
    added = tuple(Store(c, offset, x + scalar.load(c, offset)) for offset, x in sums.items())
    body = (*map(Let, sums.values()), When(above(p.accumulate, 0), added, assigned))
    return (Loop(j, lanes, body, LoopKind.VECTOR, lanes),)


def _routine(name: str, p: TileArguments, body: Body) -> Kernel:
    buffers = tuple(x.buffer for x in p.pointers())
    sizes = tuple(x for x in p.sizes() if isinstance(x, DimExpr))
    return Kernel(name, buffers, sizes, body, Schedule.ROUTINE)


def _call(name: str, p: TileArguments, arguments: TileArguments) -> Call:
    """It leaves out the sizes that the routine, whose parameters are `p`, has built in."""
    output, *inputs = arguments.pointers()
    sizes = (x for own, x in zip(p.sizes(), arguments.sizes()) if isinstance(own, DimExpr))
    return Call(name, output, tuple(inputs), tuple(sizes))


@cache
def tile_routine(micro: MicroKernel) -> Kernel:
    """It branches to a body for its number of rows. `TileArguments` says what it computes."""
    p = _parameters(micro)
    body = _tile_body(micro, p, rows=1, lines=1)
    for rows in range(2, micro.rows + 1):
        body = (When(at_least(p.rows, rows), _tile_body(micro, p, rows, lines=2), body),)
    return _routine(micro.name, p, body)


class _Unrolled(NamedTuple):
    """A micro-kernel for whole tiles with these strides, whose loop has less to count.

    It passes any other tile on to the general routine.
    """

    micro: MicroKernel
    a_stride: int
    b_stride: int
    unroll: int
    has_outer_loop: bool

    @staticmethod
    def of(
        micro: MicroKernel, arguments: TileArguments, unrolls: Sequence[int]
    ) -> _Unrolled | None:
        steps, a_stride, b_stride = arguments.inner
        unroll = next((n for n in unrolls if not isinstance(steps, int) or steps % n == 0), None)
        unroll = micro.chain if micro.chain > 1 else unroll
        if not isinstance(a_stride, int) or not isinstance(b_stride, int) or unroll is None:
            return None
        if at_least(arguments.rows, micro.rows).never_holds or min(a_stride, b_stride) < 0:
            return None
        return _Unrolled(micro, a_stride, b_stride, unroll, arguments.outer != ONE_STEP)

    @property
    def parameters(self) -> TileArguments:
        p = _parameters(self.micro)
        inner = DepthLoop(p.inner.steps, self.a_stride, self.b_stride)
        return p._replace(inner=inner, outer=p.outer if self.has_outer_loop else ONE_STEP)


@cache
def _unrolled_routine(form: _Unrolled) -> Kernel:
    micro, p, line = form.micro, form.parameters, line_elements(form.micro.b)
    # Enough for two micro-tiles to prefetch the next panel between them.
    lines = min(math.ceil(form.unroll * micro.width * micro.column_stride / (2 * line)), 4)
    fits = all_of(
        at_least(p.rows, micro.rows),
        at_most(p.inner.steps % form.unroll, 0),
        at_most(form.unroll * p.prefetched.per_step, lines * line),
    )
    general = _call(micro.name, _parameters(micro), p)
    body = When(fits, _tile_body(micro, p, micro.rows, lines, form.unroll), (general,))
    suffix = f"a{form.a_stride}_b{form.b_stride}_by{form.unroll}{'_2d' * form.has_outer_loop}"
    return _routine(f"{micro.name}_{suffix}", p, (body,))


def call_tile(
    plan: Plan,
    arguments: TileArguments,
    columns: Dim,
    widths: Sequence[int],
    grouping: Grouping | None,
    span: PanelSpan | None = None,
) -> Body:
    """Calls the narrowest micro-kernel that covers `columns`, among the rising `widths`."""
    a, b, result = (x.buffer.dtype for x in (arguments.a_rows[0], arguments.b, arguments.c))
    dot, chain = (grouping.instruction, grouping.chain) if grouping else (None, 1)
    body: Body = ()
    for width in widths:
        micro = MicroKernel(a, b, result, width, dot, len(arguments.a_rows), chain, span)
        call = _call(plan.routine(tile_routine(micro)), _parameters(micro), arguments)
        is_main = width == widths[-1] and not span
        if is_main and (form := _Unrolled.of(micro, arguments, plan.tuning.unrolls)):
            call = _call(plan.routine(_unrolled_routine(form)), form.parameters, arguments)
        needs_width = above(columns, width - plan.cpu.lanes(result))
        body = (When(needs_width, (call,), body),) if body else (call,)
    return body
