"""Attention for decoding, which is memory-bound. The KV cache is split between the threads.

for each head of keys, query, and chunk of the keys:       (in parallel)
    read each key and value once, for all queries of the group
    store the chunk's weighted mean, its highest score and its total weight
for each query:
    merge the means of its chunks
"""

from __future__ import annotations

from ....dialects import scalar
from ....dialects.scalar import (
    Body,
    Let,
    Load,
    Loop,
    LoopKind,
    Opcode,
    Prefetch,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    StoreThrough,
)
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.rules import linearize
from ...schedule.attention import PRODUCT
from ...schedule.steps import Nest
from ..plan import Plan
from ..pointwise import schedule_pointwise
from .heads import LOWEST, Heads, reciprocal

KEYS_AHEAD = 16
READ_WORK = 4
"""How much more a product costs when its operand comes from memory for few queries."""


class KeyChunks:
    def __init__(self, plan: Plan, heads: Heads, size: int) -> None:
        self.plan, self.heads, self.found = plan, heads, heads.attention
        self.size = size
        self.chunk, self.chunks = plan.axis("chunk"), dx.ceildiv(self.found.keys[1], self.size)
        self.rows = (*heads.batch, self.found.rows)
        self.queries, self.scores, self.means, self.highest, self.totals = (
            plan.buffer(name, DType.f32)
            for name in ("queries", "scores", "means", "highest", "totals")
        )
        axes = dict([*self.rows, (heads.member, heads.group), (self.chunk, self.chunks)])
        self.slot, self.slots = linearize([*axes], [*axes.values()]), dx.product(axes.values())

    def build(self) -> Body:
        heads, first = self.heads, self.chunk * self.size
        start, count, member = map(self.plan.axis, ("start", "count", "n"))
        steps = (
            *self._products(start, count),
            self._softmax(start, count),
            self._means(start, count),
        )
        keys = first, dx.minimum(first + self.size, self.found.keys[1])
        body = heads.within(
            (start, count), keys, ((member, heads.group),), {heads.member: member}, steps
        )
        for buffer, size in ((self.queries, heads.depth), (self.scores, self.size)):
            body = (Scratch(buffer, heads.group * size, body),)
        tasks = (*heads.batch, (self.chunk, self.chunks), self.found.rows)
        body = self.plan.tasks(tasks, body, READ_WORK * heads.work) + self._merge()
        for buffer, size in ((self.means, heads.width), (self.highest, 1), (self.totals, 1)):
            body = (Scratch(buffer, self.slots * size, body),)
        return body

    def _for_members(self, store: Store) -> Body:
        members = ({self.heads.member: n} for n in range(self.heads.group))
        return tuple(x for values in members for x in scalar.substitute_body((store,), values))

    def _prefetching(self, key: Scalar, j: DimExpr, k: DimExpr, start: Dim) -> Scalar:
        """`key`, which also prefetches a later key, and its own value for the second product."""
        found = self.found
        value = scalar.substitute(found.value, {found.keys[0]: start + j, found.columns[0]: k})
        for x in (scalar.substitute(key, {j: j + KEYS_AHEAD}), value):
            for load in scalar.walk(x):
                is_plain = isinstance(load, Load) and load.dynamic is None
                if isinstance(load, Load) and is_plain and dx.stride_along(load.offset, k) == 1:
                    key = Prefetch(key, load.buffer, load.offset)
        return key

    def _products(self, start: Dim, count: Dim) -> Body:
        heads, j, k = self.heads, self.plan.axis("j"), self.plan.axis("k")
        depth, place = ((k, heads.depth),), heads.member * heads.depth + k
        values = {self.found.keys[0]: start + j, self.found.depth[0]: k}
        query = Store(self.queries, place, scalar.substitute(heads.query, values))
        members = Nest(((heads.member, heads.group), *depth), (query,))
        key = self._prefetching(scalar.substitute(heads.key, values), j, k, start)
        term = scalar.load(self.queries, place) * key
        dot = scalar.reduce(ReduceKind.DOT, depth, term, self._lanes(2))
        stores = self._for_members(Store(self.scores, heads.member * self.size + j, dot))
        return (
            *schedule_pointwise(self.plan.serial, members),
            Loop(j, count, stores, LoopKind.SERIAL),
        )

    def _lanes(self, most_vectors: int) -> int:
        """As many as leave room in the registers for an operand, and a sum of each member."""
        cpu = self.plan.cpu
        vectors = min(max((cpu.registers - 2) // (self.heads.group + 1), 1), most_vectors)
        return cpu.lanes() << (vectors.bit_length() - 1)

    def _softmax(self, start: Dim, count: Dim) -> Loop:
        heads, j, lanes = self.heads, self.plan.axis("j"), self.plan.cpu.lanes()
        keys, place = ((j, count),), heads.member * self.size + j
        stored = scalar.load(self.scores, place)
        score = scalar.substitute(heads.score, {self.found.keys[0]: start + j})
        score = StoreThrough(scalar.replace_nodes(score, {PRODUCT: stored}), self.scores, place)
        highest = scalar.apply(
            Opcode.MAXIMUM, scalar.reduce(ReduceKind.MAX, keys, score, lanes), LOWEST
        )
        power = StoreThrough(scalar.apply(Opcode.EXP, stored - highest), self.scores, place)
        total = scalar.reduce(ReduceKind.SUM, keys, power, lanes)
        share = reciprocal(total)
        steps = (
            *map(Let, (highest, total, share)),
            Store(self.highest, self.slot, highest),
            Store(self.totals, self.slot, total),
            Loop(j, count, (Store(self.scores, place, stored * share),), LoopKind.VECTOR, lanes),
        )
        return Loop(heads.member, heads.group, steps, LoopKind.SERIAL)

    def _means(self, start: Dim, count: Dim) -> Loop:
        heads, (column, width), j = self.heads, self.found.columns, self.plan.axis("j")
        value = scalar.substitute(self.found.value, {self.found.keys[0]: start + j})
        weight = scalar.load(self.scores, heads.member * self.size + j)
        mean = scalar.reduce(ReduceKind.DOT, ((j, count),), weight * value)
        stores = self._for_members(Store(self.means, self.slot * width + column, mean))
        return Loop(column, width, stores, LoopKind.VECTOR, self._lanes(8))

    def _merge(self) -> Body:
        heads, (column, width), chunks = (
            self.heads,
            self.found.columns,
            ((self.chunk, self.chunks),),
        )
        own, weight = scalar.load(self.highest, self.slot), scalar.load(self.totals, self.slot)
        highest, sink = scalar.reduce(ReduceKind.MAX, chunks, own), self.found.sink
        highest = highest if sink is None else scalar.apply(Opcode.MAXIMUM, highest, sink)
        scaled = StoreThrough(
            weight * scalar.apply(Opcode.EXP, own - highest), self.totals, self.slot
        )
        total = scalar.reduce(ReduceKind.SUM, chunks, scaled)
        total = total if sink is None else total + scalar.apply(Opcode.EXP, sink - highest)
        share = reciprocal(total)
        mean = scalar.load(self.means, self.slot * width + column)
        store = heads.stored(
            scalar.reduce(ReduceKind.DOT, chunks, weight * share * mean), total, {}
        )
        across = Loop(column, width, (store,), LoopKind.VECTOR, 2 * self.plan.cpu.lanes())
        axes = (*self.rows, (heads.member, heads.group))
        return self.plan.tasks(
            axes, (*map(Let, (highest, total, share)), across), self.slots * width
        )
