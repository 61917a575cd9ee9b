"""The micro-kernel: a tile of a matrix product that stays in registers.

It is a routine in the kernel IR, which every product calls, so that it is compiled once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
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
    at_least,
)
from ....runtime.dtypes import DType
from ....shape_infer.dim_expr import Dim, DimExpr, Shape
from ...loops.memory import line_elements
from ..plan import Plan

MAX_ROWS = 16
MEMORY_BOUND_ROWS = 3
"""Tiles of up to this many rows are memory-bound, so they prefetch every line of B."""
STEPS_AHEAD = 16
"""How many steps of the depth that prefetch runs ahead."""


class MicroKernel(NamedTuple):
    """The types of A, B and the sums, NR, the instruction, and MR.

    With a `dot`, each step of the depth takes a group of elements from a row of A. In B, the
    elements of one column's group lie side by side, or are one word already.
    """

    a: DType
    b: DType
    result: DType
    width: int
    dot: Opcode | None
    rows: int

    @property
    def column_stride(self) -> int:
        return DOTS[self.dot].words[1].size // self.b.size if self.dot else 1

    @property
    def name(self) -> str:
        name = f"tile_{self.a}_{self.b}_{self.result}_{self.rows}x{self.width}"
        return f"{name}_{self.dot}" if self.dot else name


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


def _tile_body(micro: MicroKernel, rows: int, lines: int) -> Body:
    """A tile of exactly `rows` rows, which prefetches `lines` cache lines in each step."""
    p = _parameters(micro)
    j, outer, inner = map(scalar.axis, ("j", "r0", "r1"))
    depth = (outer, p.outer.steps), (inner, p.inner.steps)
    a_offset = outer * p.outer.a_stride + inner * p.inner.a_stride
    b_offset = outer * p.outer.b_stride + inner * p.inner.b_stride
    ahead = (outer * p.inner.steps + inner) * p.prefetched.per_step
    # LLVM makes poor code of vectors that are no power of two.
    lanes = micro.width & -micro.width

    def dot(row: int, column: int) -> Scalar:
        place = b_offset + (column + j) * micro.column_stride
        if micro.dot:
            a_word, b_word = DOTS[micro.dot].words
            a = scalar.load_word(p.a_rows[row].buffer, a_offset, a_word)
            b = scalar.load_word(p.b.buffer, place, b_word)
        else:
            a = scalar.load(p.a_rows[row].buffer, a_offset).to(micro.result)
            b = scalar.load(p.b.buffer, place).to(micro.result)
        if rows <= MEMORY_BOUND_ROWS:
            b = Prefetch(b, p.b.buffer, place + STEPS_AHEAD * p.inner.b_stride)
        for line in range(lines if row == 0 else 0):
            a = Prefetch(a, p.prefetched.start.buffer, ahead + line * line_elements(micro.b))
        term = scalar.dot(micro.dot, a, b) if micro.dot else a * b
        return scalar.reduce(ReduceKind.DOT, depth, term)

    c, places = p.c.buffer, itertools.product(range(rows), range(0, micro.width, lanes))
    sums = {row * p.c_stride + column + j: dot(row, column) for row, column in places}
    assigned = tuple(Store(c, offset, x) for offset, x in sums.items())
    added = tuple(Store(c, offset, x + scalar.load(c, offset)) for offset, x in sums.items())
    body = (*map(Let, sums.values()), When(above(p.accumulate, 0), added, assigned))
    return (Loop(j, lanes, body, LoopKind.VECTOR, lanes),)


@cache
def tile_routine(micro: MicroKernel) -> Kernel:
    """It branches to a body for its number of rows. `TileArguments` says what it computes."""
    p = _parameters(micro)
    body = _tile_body(micro, rows=1, lines=1)
    for rows in range(2, micro.rows):
        body = (When(at_least(p.rows, rows), _tile_body(micro, rows, lines=2), body),)
    needs_two_lines = above(p.prefetched.per_step, line_elements(micro.b))
    two_lines, one_line = (_tile_body(micro, micro.rows, lines) for lines in (2, 1))
    full = (When(needs_two_lines, two_lines, one_line),)
    body = (When(at_least(p.rows, micro.rows), full, body),)
    buffers = tuple(x.buffer for x in p.pointers())
    sizes = tuple(x for x in p.sizes() if isinstance(x, DimExpr))
    return Kernel(micro.name, buffers, sizes, body, Schedule.ROUTINE)


def call_tile(
    plan: Plan, arguments: TileArguments, columns: Dim, widths: Iterable[int], dot: Opcode | None
) -> Body:
    """Calls the narrowest micro-kernel that covers `columns`, among the rising `widths`."""
    output, *inputs = arguments.pointers()
    a, b, result = (x.buffer.dtype for x in (arguments.a_rows[0], arguments.b, output))
    body: Body = ()
    for width in widths:
        micro = MicroKernel(a, b, result, width, dot, len(arguments.a_rows))
        routine = plan.routine(tile_routine(micro))
        call = Call(routine, output, tuple(inputs), arguments.sizes())
        needs_width = above(columns, width - plan.cpu.lanes(result))
        body = (When(needs_width, (call,), body),) if body else (call,)
    return body
