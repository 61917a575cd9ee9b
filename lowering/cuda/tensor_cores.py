"""Flash attention on tensor cores: one kernel with an online softmax, which stores no score.

A block takes some rows of one head, and its warps share them in tiles of 16. Keys and values pass
through shared memory a chunk at a time, and the next chunk is read while this one is used. The
weights are rounded to the operands' type before the second product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...dialects import scalar
from ...dialects.scalar import (
    Apply,
    Barrier,
    Body,
    Let,
    Loop,
    LoopKind,
    MemorySpace,
    Opcode,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    above,
)
from ...dialects.scalar.structured import RowGuard
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..schedule.attention import MIXED, PRODUCT, Attention
from ..schedule.steps import Nest, define, unflatten
from ..schedule.strategy import Strategy, decline_unless
from .attention import HALVES, STEP, fits_tensor_cores
from .plan import BLOCK, LANE, WARP, Plan, X, Y, across, either, launch, size_of
from .rows import combine
from .vectors import in_vectors

MMA = {DType.f16: Opcode.MMA_F16, DType.bf16: Opcode.MMA_BF16}
PACK = {DType.f16: Opcode.PACK_F16, DType.bf16: Opcode.PACK_BF16}
WARPS = 4
PADDING = 8
"""Added to a row of halves, so that the eight rows of a fragment lie in different banks."""
WIDE_TILES = 1
"""How many tiles of rows a warp has if heads are narrow enough for the registers."""

F32 = DType.f32
Four = Sequence[Scalar]


def _four(x: Scalar) -> Four:
    return [Apply(Opcode.ELEMENT, x.dtype, [x, scalar.const(n, DType.i64)]) for n in range(4)]


def _exp(x: Scalar) -> Scalar:
    return Apply(Opcode.FLUSHED_EXP2, F32, [x * math.log2(math.e)])


def _half(x: Scalar) -> Scalar:
    is_half = x.opcode is Opcode.CAST and x.args[0].dtype in HALVES
    decline_unless(is_half, "an operand is not f16 or bf16")
    return x.args[0]


@dataclass(frozen=True)
class TensorCores(Strategy[Attention]):
    name = "tensor-cores"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Attention | None:
        if (found := Attention.of(nest)) is None:
            return None
        fits = fits_tensor_cores(found.depth[1]) and fits_tensor_cores(found.columns[1])
        decline_unless(fits and found.rows in nest.axes, "its heads do not fit")
        is_plain = found.sink is None and found.guard is not RowGuard.NAN
        decline_unless(is_plain, "its softmax has a sink, or a guard against NaN")
        query, key, value = map(_half, (found.query, found.key, found.value))
        decline_unless(query.dtype is key.dtype is value.dtype, "its operands' types differ")
        return replace(found, query=query, key=key, value=value)

    def build(self, plan: Plan, problem: Attention) -> Body:
        found = problem
        nests = [
            Nest((found.rows, found.depth), (Let(found.query),)),
            Nest((found.keys, found.depth), (Let(found.key),)),
            Nest((found.keys, found.columns), (Let(found.value),)),
        ]
        if found.result.buffer.dtype is (dtype := found.value.dtype):
            blank = replace(found.result, value=scalar.const(0, dtype))
            nests.append(Nest((found.rows, found.columns), (blank,)))

        def without_keys() -> Body:
            value = scalar.replace_nodes(found.result.value, {MIXED: scalar.const(0, F32)})
            axes = (*found.batch, found.rows, found.columns)
            return plan.nest(Nest(axes, (replace(found.result, value=value),)))

        def with_keys() -> Body:
            return in_vectors(nests, lambda wide, lanes: _Kernel(plan, found, wide, lanes).build())

        return either(above(found.keys[1], 0), with_keys, without_keys)


class _Kernel:
    """A thread has 4 elements of each 16 x 8 result: 2 neighbours, in 2 rows that are 8 apart."""

    def __init__(self, plan: Plan, found: Attention, nests: Sequence[Nest], lanes: int) -> None:
        self.plan, self.found, self.nests, self.lanes = plan, found, nests, lanes
        self.depth, self.width = (int(dx.bounds(x[1])[1]) for x in (found.depth, found.columns))
        is_narrow = max(self.depth, self.width) <= 64
        self.chunk, self.tiles = (64, WIDE_TILES) if is_narrow else (32, 1)
        self.height = WARPS * STEP * self.tiles
        self.values_at = self.chunk * (self.depth + PADDING)
        self.stage = self.values_at + self.chunk * (self.width + PADDING)
        self.shared = plan.buffer("shared", found.value.dtype)
        self.state = plan.buffer("state", F32)
        self.top, self.step = plan.axis("top"), plan.axis("step")
        self.first = Y * STEP * self.tiles
        self.own = [self.first + 8 * n + X // 4 for n in range(2 * self.tiles)]
        """This thread's rows of the block."""

    def _shares(self, nest: Nest, rows: int, start: Dim, at: Dim) -> list[tuple[Dim, Body]]:
        """This thread's vectors of some rows of `nest`, and their places in a tile from `at` on."""
        (row, limit), (column, extent) = nest.axes
        count, found = int(dx.bounds(extent)[1]), []
        for n in range(0, rows * count, WARPS * WARP):
            index = n + Y * WARP + X
            if n + WARPS * WARP > rows * count:
                index = dx.minimum(index, rows * count - 1)
            where = {row: dx.minimum(start + index // count, limit - 1), column: index % count}
            place = (
                at + index // count * (count * self.lanes + PADDING) + index % count * self.lanes
            )
            found.append(
                (
                    place + LANE if self.lanes > 1 else place,
                    scalar.substitute_body(nest.body, where),
                )
            )
        return found

    def _fill(self, nest: Nest, rows: int, start: Dim, at: Dim) -> list[Store]:
        shares = self._shares(nest, rows, start, at)
        return [Store(self.shared, place, scalar.values_in(body)[0]) for place, body in shares]

    def _fill_chunk(self, step: Dim) -> list[Store]:
        start, at = step * self.chunk, step % 2 * self.stage
        keys = self._fill(self.nests[1], self.chunk, start, at)
        return keys + self._fill(self.nests[2], self.chunk, start, at + self.values_at)

    def _fragments(self, kind: Opcode, at: Dim) -> Four:
        """Four 8 x 8 tiles, each of whose rows is at the `at` of one lane."""
        return _four(Apply(kind, DType.u32, [scalar.load(self.shared, at)]))

    def _products(self, left: Sequence[Four], right: Sequence[Four], totals: Four) -> Four:
        """`totals` plus a 16 x 16 product: those of its left half, and then of its right."""
        for a, b in zip(left, right):
            totals = [
                x
                for n in (0, 1)
                for x in _four(
                    Apply(
                        MMA[self.shared.dtype],
                        F32,
                        [*a, *b[2 * n : 2 * n + 2], *totals[4 * n : 4 * n + 4]],
                    )
                )
            ]
        return totals

    def _slot(self, row: int, n: int) -> int:
        """A row's state is its results so far, then its greatest score and its sum of weights."""
        return row * (self.width // 4 + 2) + n

    def _old(self, row: int, n: int) -> Scalar:
        return scalar.load(self.state, self._slot(row, n))

    def _row(self, n: int) -> Dim:
        return dx.minimum(self.top + self.own[n], self.found.rows[1] - 1)

    def _scores(self, row: int, dots: Sequence[Scalar]) -> list[Scalar]:
        found, (key, keys) = self.found, self.found.keys
        start = self.step * self.chunk + X % 4 * 2
        left = scalar.index_value(dx.minimum(keys - start, self.chunk)).to(DType.i32)
        scores = []
        for n, dot in enumerate(dots):
            place = n // 2 * 8 + n % 2
            where = {found.rows[0]: self._row(row), key: dx.minimum(start + place, keys - 1)}
            score = scalar.replace_nodes(scalar.substitute(found.score, where), {PRODUCT: dot})
            scores.append(scalar.select(left > place, score, -math.inf))
        return scores

    def _advance(self, queries: Sequence[Sequence[Four]]) -> Body:
        """Takes one chunk of keys into the state."""
        at, pitch, count = self.step % 2 * self.stage, self.depth + PADDING, self.width // 4
        lane = (X % 8 + X // 16 * 8) * pitch + X // 8 % 2 * 8
        keys = [
            [
                self._fragments(Opcode.FRAGMENTS, at + lane + j * pitch + d)
                for d in range(0, self.depth, STEP)
            ]
            for j in range(0, self.chunk, STEP)
        ]
        at, pitch = at + self.values_at, self.width + PADDING
        lane = X % 16 * pitch + X // 16 * 8
        values = [
            [
                self._fragments(Opcode.FLIPPED_FRAGMENTS, at + lane + j * pitch + e)
                for j in range(0, self.chunk, STEP)
            ]
            for e in range(0, self.width, STEP)
        ]
        pinned, new = [], {}
        for tile, query in enumerate(queries):
            zeros, weights, scaled = [scalar.const(0, F32)] * 8, [], []
            dots = [x for key in keys for x in self._products(query, key, zeros)]
            pinned += dots
            for half, row in enumerate((2 * tile, 2 * tile + 1)):
                scores = self._scores(row, [x for n, x in enumerate(dots) if n // 2 % 2 == half])
                before = self._old(row, count)
                top = across(ReduceKind.MAX, combine(ReduceKind.MAX, [before, *scores]), 4)
                weights.append([_exp(x - top) for x in scores])
                factor = _exp(before - top)
                new[self._slot(row, count)] = top
                total = self._old(row, count + 1) * factor + combine(ReduceKind.SUM, weights[-1])
                new[self._slot(row, count + 1)] = total
                scaled.append([self._old(row, n) * factor for n in range(count)])
                pinned.append(top)
            pack = PACK[self.shared.dtype]
            packed = [
                [Apply(pack, DType.u32, x[n + k : n + k + 2]) for k in (0, 2) for x in weights]
                for n in range(0, self.chunk // 4, 4)
            ]
            for e, value in enumerate(values):
                spots = [(half, 4 * e + k + n) for k in (0, 2) for half in (0, 1) for n in (0, 1)]
                totals = self._products(packed, value, [scaled[half][n] for half, n in spots])
                new |= {self._slot(2 * tile + half, n): x for (half, n), x in zip(spots, totals)}
        lets = map(Let, [*pinned, *new.values()])
        return (*lets, *(Store(self.state, slot, x) for slot, x in new.items()))

    def _finish(self) -> Body:
        """Halves go through shared memory, so that they are stored as whole vectors."""
        found, count, body = self.found, self.width // 4, []
        for row, own in enumerate(self.own):
            total = across(ReduceKind.SUM, self._old(row, count + 1), 4)
            is_guarded = found.guard is RowGuard.EMPTY
            share = scalar.select(total.eq(0), 0, 1 / total) if is_guarded else 1 / total
            body.append(Let(total))
            for n in range(count):
                column = n // 2 * 8 + X % 4 * 2 + n % 2
                where = {found.rows[0]: self._row(row), found.columns[0]: column}
                mixed: dict[Scalar, Scalar] = {MIXED: self._old(row, n) * share}
                value = scalar.replace_nodes(scalar.substitute(found.result.value, where), mixed)
                if self.nests[3:]:
                    body.append(Store(self.shared, own * (self.width + PADDING) + column, value))
                else:
                    offset = dx.substitute(found.result.offset, where)
                    body.append(Store(found.result.buffer, offset, value))
        for nest in self.nests[3:]:
            body.append(Barrier(self.shared))
            for place, stores in self._shares(nest, self.height, self.top, 0):
                body += [
                    replace(s, value=scalar.load(self.shared, place))
                    for s in Nest((), stores).stores
                ]
        return tuple(body)

    def build(self) -> Body:
        found, pitch, count = self.found, self.depth + PADDING, self.width // 4
        lane = self.stage + (self.first + X % 16) * pitch + X // 16 * 8
        queries = [
            [
                self._fragments(Opcode.FRAGMENTS, lane + i * pitch + d)
                for d in range(0, self.depth, STEP)
            ]
            for i in range(0, self.tiles * STEP, STEP)
        ]
        # With a finite start, the difference from a score of -inf is never NaN.
        starts = [*[0] * count, float(np.finfo(np.float32).min), 0] * len(self.own)
        ahead, wait = self._fill_chunk(self.step + 1), Barrier(self.shared)
        loop = (*(Let(s.value) for s in ahead), *self._advance(queries), *ahead, wait)
        body: Body = (
            *self._fill(self.nests[0], self.height, self.top, self.stage),
            *self._fill_chunk(0),
            wait,
            *(Let(x) for tile in queries for four in tile for x in four),
            wait,
            *(Store(self.state, n, scalar.const(x, F32)) for n, x in enumerate(starts)),
            Loop(self.step, dx.ceildiv(found.keys[1], self.chunk), loop, LoopKind.SERIAL),
            *self._finish(),
        )
        size = max(
            2 * self.stage, self.stage + self.height * pitch, self.height * (self.width + PADDING)
        )
        body = (
            Scratch(
                self.shared, size, (Scratch(self.state, len(starts), body),), MemorySpace.SHARED
            ),
        )
        part = self.plan.axis("part")
        axes = (*found.batch, (part, dx.ceildiv(found.rows[1], self.height)))
        body = define(unflatten(axes, BLOCK) | {self.top: part * self.height}, body)
        return launch(size_of(axes), WARP, body, WARPS, self.lanes)
