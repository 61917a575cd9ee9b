"""Flash attention: an online softmax, for many queries. Scores are held as `[key][query]`.

    for each head of keys, and each block of queries:          (in parallel)
        pack the queries of its group into panels
        for each block of the keys that they can see:
            copy its keys and values
            for each panel:
                scores = keys @ panel                          (the micro-kernel)
                weights = exp(scores - the highest so far) * unit
                mixed = mixed * what is left + values.T @ weights

With the queries in the lanes, the softmax needs no sum across lanes, and neither keys nor values
are transposed. Weights add up to at most 1, so `mixed` overflows only where the result does.
"""

from __future__ import annotations

from ....dialects import scalar
from ....dialects.kernel import THREADS
from ....dialects.scalar import (
    Axes,
    Body,
    Buffer,
    Let,
    Load,
    Loop,
    LoopKind,
    Opcode,
    Pointer,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    StoreThrough,
    When,
    above,
)
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ...maths.exponential import exp_up_to_one
from ...maths.floats import bits
from ...schedule import costs
from ...schedule.attention import PRODUCT
from ...schedule.steps import Nest, define
from ..gemm.microkernels import ONE_STEP, DepthLoop, Prefetched, TileArguments, call_tile
from ..gemm.nest import size_of
from ..plan import Plan
from ..pointwise import schedule_pointwise
from .heads import LOWEST, Heads, reciprocal

EXPONENT_BITS = 0xFF << 23


class QueryTiles:
    def __init__(self, plan: Plan, heads: Heads, mr: int, queries: int, keys: int) -> None:
        self.plan, self.heads, self.found = plan, heads, heads.attention
        self.mr, self.width, self.block_keys = mr, plan.nr(), keys
        self.most_panels = max(queries // (heads.group * self.width), 1)
        self.panels = plan.axis("panels")
        """How many a task has for each member of the group."""
        keys_in_all = scalar.index_value(dx.maximum(self.found.keys[1], 1)).to(DType.f32)
        self.inverse_unit = 2 * (bits(keys_in_all) & EXPONENT_BITS).bits_as(DType.f32)
        """A power of two above the number of keys, so that scaling by it is exact."""
        self.block, self.panel, self.lane = map(plan.axis, ("block", "panel", "lane"))
        self.task_rows, self.height = plan.axis("rows"), plan.axis("height")
        self.slot = heads.member * self.panels + self.panel
        self.top = (self.block * self.panels + self.panel) * self.width
        self.at_lane = {self.found.rows[0]: self.top + self.lane}
        self.queries, self.mixed, self.highest, self.total, self.keys, self.values, self.scores = (
            plan.buffer(name, DType.f32)
            for name in ("queries", "mixed", "highest", "total", "keys", "values", "scores")
        )

    def build(self) -> Body:
        heads, (row, rows), width = self.heads, self.found.rows, self.width
        panels = self._panels_per_task()
        span, slots = panels * width, heads.group * self.panels
        start, count, number = map(self.plan.axis, ("start", "count", "keys"))
        first, length = start + number * self.block_keys, self.plan.axis("length")
        block = define(
            {length: dx.minimum(count - number * self.block_keys, self.block_keys)},
            self._block(first, length),
        )
        blocks = Loop(number, dx.ceildiv(count, self.block_keys), block, LoopKind.SERIAL)
        over, values = self._own_axes((heads.member, heads.group), (row, self.task_rows))
        values[row] += self.block * span
        body = (
            *self._each_panel(self._start()),
            *heads.within((start, count), (0, self.found.keys[1]), over, values, (blocks,)),
            *self._each_panel(self._finish()),
        )
        sizes = {
            self.queries: slots * heads.depth * width,
            self.mixed: slots * heads.width * width,
            self.highest: slots * width,
            self.total: slots * width,
            self.keys: max(self.block_keys, width) * heads.depth,
            self.values: self.block_keys * heads.width,
            self.scores: self.block_keys * width,
        }
        for buffer, size in sizes.items():
            body = (Scratch(buffer, size, body),)
        body = define(
            {self.panels: panels, self.task_rows: dx.minimum(rows - self.block * span, span)}, body
        )
        return self.plan.tasks(
            (*heads.batch, (self.block, dx.ceildiv(rows, span))), body, heads.work
        )

    def _panels_per_task(self) -> Dim:
        """Fewer than a task can hold, if threads would otherwise have too few tasks."""
        if not self.plan.worth_parallelising(self.heads.work):
            return self.most_panels
        count = dx.ceildiv(self.found.rows[1], self.width) * size_of(self.heads.batch)
        return dx.minimum(dx.maximum(count // dx.maximum(6 * THREADS, 1), 1), self.most_panels)

    def _own_axes(self, *axes: tuple[DimExpr, Dim]) -> tuple[Axes, dict[DimExpr, Dim]]:
        """New axes with the same extents, and the values that put them in place of `axes`."""
        names = {axis: self.plan.axis("n") for axis, _ in axes}
        return tuple((names[axis], extent) for axis, extent in axes), dict(names)

    def _each_panel(self, body: Body) -> Body:
        height = dx.minimum(self.task_rows - self.panel * self.width, self.width)
        axes = (
            (self.heads.member, self.heads.group),
            (self.panel, dx.ceildiv(self.task_rows, self.width)),
        )
        return scalar.nest(axes, *define({self.height: height}, body), kind=LoopKind.SERIAL)

    def _fill(self, axes: Axes, buffer: Buffer, offset: Dim, value: Scalar | float) -> Body:
        value = value if isinstance(value, Scalar) else scalar.const(value, DType.f32)
        return schedule_pointwise(self.plan.serial, Nest(axes, (Store(buffer, offset, value),)))

    def _start(self) -> Body:
        """Packs a panel of queries, by way of dense rows in the buffer of the keys."""
        heads, width, lane, k = self.heads, self.width, self.lane, self.plan.axis("k")
        query = scalar.substitute(heads.query, self.at_lane | {self.found.depth[0]: k})
        row, place = lane * heads.depth + k, (self.slot * heads.depth + k) * width + lane
        across, panel = ((lane, width),), ((k, heads.depth), (lane, self.height))
        queries, highest, total = across, LOWEST, 0
        if self.found.sink is not None:  # The softmax starts with its score.
            sink = scalar.substitute(self.found.sink, self.at_lane)
            queries, highest = panel[1:], scalar.apply(Opcode.MAXIMUM, sink, LOWEST)
            total = scalar.apply(Opcode.EXP, sink - highest)
        return (
            *self._fill(panel[::-1], self.keys, row, query),
            When(
                above(width, self.height), self._fill((panel[0], *across), self.queries, place, 0)
            ),
            *self._fill(panel, self.queries, place, scalar.load(self.keys, row)),
            *self._fill(
                ((k, heads.width * width),), self.mixed, self.slot * heads.width * width + k, 0
            ),
            *self._fill(queries, self.highest, self.slot * width + lane, highest),
            *self._fill(queries, self.total, self.slot * width + lane, total),
        )

    def _finish(self) -> Body:
        column, count = self.found.columns
        mixed = scalar.load(self.mixed, (self.slot * count + column) * self.width + self.lane)
        total = scalar.load(self.total, self.slot * self.width + self.lane)
        store = self.heads.stored(
            mixed * (self.inverse_unit * reciprocal(total)), total, self.at_lane
        )
        nest = Nest(((self.lane, self.height), (column, count)), (store,))
        return schedule_pointwise(self.plan.serial, nest)

    def _block(self, first: Dim, length: Dim) -> Body:
        """The `length` keys from `first` on."""
        heads, found, j, k = self.heads, self.found, self.plan.axis("j"), self.plan.axis("k")
        body: Body = ()
        for buffer, x, (axis, size) in (
            (self.keys, heads.key, found.depth),
            (self.values, found.value, found.columns),
        ):
            x = scalar.substitute(x, {found.keys[0]: first + j, axis: k})
            body += self._fill(((j, length), (k, size)), buffer, j * size + k, x)
        start, count = self.plan.axis("start"), self.plan.axis("count")
        skipped = start - first
        steps = (
            self._product(
                Pointer(self.scores, 0),
                count,
                a=Pointer(self.keys, skipped * heads.depth),
                row_stride=heads.depth,
                b=Pointer(self.queries, self.slot * heads.depth * self.width),
                depth=DepthLoop(heads.depth, 1, self.width),
            ),
            *self._softmax(start, count),
            self._product(
                Pointer(self.mixed, self.slot * heads.width * self.width),
                heads.width,
                a=Pointer(self.values, skipped * heads.width),
                row_stride=1,
                b=Pointer(self.scores, 0),
                depth=DepthLoop(count, heads.width, self.width),
            ),
        )
        over, values = self._own_axes((found.rows[0], self.height))
        values[found.rows[0]] += self.top
        some = (When(above(count, 0), steps),)
        return body + self._each_panel(
            heads.within((start, count), (first, first + length), over, values, some)
        )

    def _product(
        self, c: Pointer, rows: Dim, *, a: Pointer, row_stride: int, b: Pointer, depth: DepthLoop
    ) -> Loop:
        """`rows` of `c`, each a panel wide. Those of `mixed` are added to."""
        tile, lanes = self.plan.axis("tile"), self.plan.cpu.lanes()
        top = tile * self.mr
        arguments = TileArguments(
            c=Pointer(c.buffer, c.offset + top * self.width),
            c_stride=self.width,
            accumulate=int(c.buffer == self.mixed),
            rows=dx.minimum(rows - top, self.mr),
            a_rows=[Pointer(a.buffer, a.offset + (top + n) * row_stride) for n in range(self.mr)],
            b=b,
            outer=ONE_STEP,
            inner=depth,
            prefetched=Prefetched(b, 0),
        )
        body = call_tile(
            self.plan, arguments, self.height, range(lanes, self.width + 1, lanes), None
        )
        return Loop(tile, dx.ceildiv(rows, self.mr), body, LoopKind.SERIAL)

    def _softmax(self, start: Dim, count: Dim) -> Body:
        """Makes the scores into weights, and scales `mixed` to the new highest score."""
        heads, lane, j, c = self.heads, self.lane, self.plan.axis("j"), self.plan.axis("c")
        keys, place, own = ((j, count),), j * self.width + lane, self.slot * self.width + lane
        score = scalar.substitute(heads.score, self.at_lane | {self.found.keys[0]: start + j})
        biases = self._transposed_biases(score, j)
        changes = {x: scalar.load(buffer, place) for x, buffer in biases.items()}
        score = scalar.replace_nodes(
            score, changes | {PRODUCT: (stored := scalar.load(self.scores, place))}
        )
        before = scalar.load(self.highest, own)
        score = score if score is stored else StoreThrough(score, self.scores, place)
        highest = scalar.reduce(ReduceKind.LARGEST, keys, score)
        highest = scalar.apply(Opcode.MAXIMUM, before, highest)
        weight = exp_up_to_one(stored - highest) * (1 / self.inverse_unit)
        added = scalar.reduce(ReduceKind.SUM, keys, StoreThrough(weight, self.scores, place))
        kept = exp_up_to_one(before - highest)
        total = scalar.load(self.total, own) * kept + added * self.inverse_unit
        mixed = (self.slot * heads.width + c) * self.width + lane
        rescaled = Store(self.mixed, mixed, scalar.load(self.mixed, mixed) * kept)
        steps = (
            *map(Let, (highest, kept, total)),
            Store(self.highest, own, highest),
            Store(self.total, own, total),
            Loop(c, heads.width, (rescaled,), LoopKind.SERIAL),
        )
        body: Body = (Loop(lane, self.height, steps, LoopKind.VECTOR, 2 * self.plan.cpu.lanes()),)
        for x, buffer in biases.items():
            copy = self._fill((*keys, (lane, self.height)), buffer, place, x)
            body = (Scratch(buffer, self.block_keys * self.width, copy + body),)
        return body

    def _transposed_biases(self, score: Scalar, key: DimExpr) -> dict[Scalar, Buffer]:
        """A buffer for each stored mask or bias of `score` that lies along the keys."""
        loads = (x for x in costs.surface([score], (scalar.Choose,)) if isinstance(x, Load))
        return {
            x: self.plan.buffer("bias", x.dtype)
            for x in loads
            if costs.is_dense(x, key) and self.lane.symbols <= x.axes
        }
