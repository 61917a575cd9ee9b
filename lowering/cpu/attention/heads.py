"""An attention in the terms that both of its schedules use."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ....dialects import scalar
from ....dialects.scalar import Axes, Bind, Body, Const, Opcode, ReduceKind, Scalar, Store
from ....dialects.scalar.structured import RowGuard
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.prover import Prover
from ...schedule.attention import MIXED, Attention
from ...schedule.steps import divisors, simplify_value
from ...schedule.strategy import Declined
from ..plan import Plan

MAX_GROUP = 8
MAX_WIDTH = 512
QUERY_WORK = 32
"""What it costs to load a query and store its result, in keys."""
LOWEST = float(np.finfo(np.float32).min)
"""A running maximum starts here, since `-inf - -inf` would be NaN."""


def _rewritten(found: Attention, values: dict[DimExpr, Dim], batch: Axes) -> Attention:
    prover, done = Prover(dict([*batch, found.rows, found.keys, found.depth, found.columns])), {}

    def change(x: Scalar) -> Scalar:
        return simplify_value(scalar.substitute(x, values), prover, done)

    store = found.result
    result = Store(store.buffer, dx.substitute(store.offset, values), change(store.value))
    parts = {name: change(getattr(found, name)) for name in ("query", "key", "value", "score")}
    sink = None if found.sink is None else change(found.sink)
    return replace(found, batch=batch, result=result, sink=sink, **parts)


def _with_groups(plan: Plan, found: Attention) -> Attention:
    """Splits an axis of heads whose keys are those of `head // size`."""
    dims = [dim for x in scalar.walk(found.key, found.value) for dim in x.dims]
    for position, (axis, extent) in enumerate(found.batch):
        if size := next((n for n in divisors(dims, axis) if extent % n == 0), None):
            member = plan.axis("member")
            pair = (axis, extent // size), (member, size)
            batch = found.batch[:position] + pair + found.batch[position + 1 :]
            return _rewritten(found, {axis: axis * size + member}, batch)
    return found


@dataclass(frozen=True)
class Heads:
    """The queries of each `member` of a group share their keys and values, for each of `batch`."""

    attention: Attention
    batch: Axes
    member: DimExpr
    group: int
    query: Scalar
    key: Scalar
    score: Scalar
    key_range: tuple[Scalar, Scalar] | None
    depth: int
    width: int

    @staticmethod
    def of(plan: Plan, found: Attention) -> Heads:
        depth, width = found.depth[1], found.columns[1]
        if not isinstance(depth, int) or not isinstance(width, int):
            raise Declined("the width of a head is dynamic")
        if max(depth, width) > MAX_WIDTH:
            raise Declined(f"a head is wider than {MAX_WIDTH}")
        found = _with_groups(plan, found)
        shared = (
            (axis, extent)
            for axis, extent in reversed(found.batch)
            if isinstance(extent, int) and extent <= MAX_GROUP
            if not axis.symbols <= found.key.axes | found.value.axes
        )
        member, group = next(shared, (plan.axis("member"), 1))
        batch = tuple(pair for pair in found.batch if pair[0] is not member)
        score, key_range = found.score, None
        if score.opcode is Opcode.KEY_RANGE and not any(
            found.keys[0].symbols <= x.axes for x in score.args[1:]
        ):
            score, first, stop = score.args
            key_range = first, stop
        query, key = found.query, found.key
        if (
            key.opcode is Opcode.MULTIPLY
            and isinstance(factor := key.args[1], Const)
            and abs(factor.value) <= 1
        ):
            query, key = query * factor, key.args[0]
        return Heads(found, batch, member, group, query, key, score, key_range, depth, width)

    @property
    def work(self) -> Dim:
        """Of all queries with all keys."""
        queries = dx.product(n for _, n in (*self.batch, self.attention.rows)) * self.group
        return queries * (self.attention.keys[1] + QUERY_WORK) * (self.depth + self.width + 32)

    def within(
        self,
        visible: tuple[DimExpr, DimExpr],
        keys: tuple[Dim, Dim],
        over: Axes,
        values: dict[DimExpr, Dim],
        body: Body,
    ) -> Body:
        """`body`, with `visible` set to the start and the count of those of `keys` that are seen.

        `keys` is a start and a stop. The queries are those that `values` give, for each of `over`.
        """
        (start, count), (low, high) = visible, map(scalar.index_value, keys)
        if self.key_range is not None:
            first, stop = (scalar.substitute(x, values).to(DType.i64) for x in self.key_range)
            low = scalar.apply(Opcode.MAXIMUM, low, _extreme(ReduceKind.MIN, over, first))
            high = scalar.apply(Opcode.MINIMUM, high, _extreme(ReduceKind.MAX, over, stop))
        return (Bind(start, low, (Bind(count, high - low, body),)),)

    def stored(self, mixed: Scalar, total: Scalar, values: dict[DimExpr, Dim]) -> Store:
        """The result, from the mean of the values and the sum of their weights."""
        found = self.attention
        fails = ~(total > 0) & (scalar.index_value(found.keys[1]) > 0)
        mixed = scalar.select(fails, 0 if found.guard is RowGuard.NAN else math.nan, mixed)
        if found.guard is RowGuard.EMPTY:
            mixed = scalar.select(total.eq(0), 0, mixed)
        (store,) = scalar.substitute_body((found.result,), values)
        assert isinstance(store, Store)
        return replace(store, value=scalar.replace_nodes(store.value, {MIXED: mixed}))


def _extreme(kind: ReduceKind, over: Axes, x: Scalar) -> Scalar:
    return scalar.reduce(kind, tuple(pair for pair in over if pair[0].symbols <= x.axes), x)


def reciprocal(total: Scalar) -> Scalar:
    """0 for a sum of no weights, so that they stay 0."""
    return scalar.select(total.eq(0), 0, 1 / total)
