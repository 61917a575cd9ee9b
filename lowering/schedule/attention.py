"""The operands and the axes of an attention, and its form for schedules that know no attention."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...dialects import scalar
from ...dialects.scalar import Axes, Buffer, Opcode, Reduce, ReduceKind, Scalar, Scratch, Store
from ...dialects.scalar.structured import RowGuard, Scored
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, DimExpr
from .contraction import Contraction, plain_load
from .steps import Nest
from .strategy import Declined

Axis: TypeAlias = tuple[DimExpr, Dim]
MIXED: Scalar = scalar.load(Buffer("mixed", DType.f32), 0)
"""Stands in a result for the weighted mean of the values."""
PRODUCT: Scalar = scalar.load(Buffer("product", DType.f32), 0)
"""Stands in a score for the sum of `query * key`."""


def attention_in(nest: Nest) -> Reduce | None:
    found = [x for x in nest.reductions if x.kind is ReduceKind.ATTEND]
    if not found or len(nest.stores) < len(nest.body):
        return None
    if len(found) > 1:
        raise UnsupportedError("a loop nest can hold only one attention")
    return found[0]


def _product_in(score: Scalar, key: DimExpr) -> Contraction | None:
    """The product of queries and keys, whose columns are the keys."""
    return Contraction.of(Nest(((key, 1),), (scalar.Let(score),)), key)


@dataclass(frozen=True)
class Attention:
    """For each of `batch` and `rows`, `result` is stored along `columns`.

    It is made of the mean of `value` over `keys`, weighted by the softmax of `score` and `sink`.
    """

    batch: Axes
    rows: Axis
    keys: Axis
    depth: Axis
    columns: Axis
    query: Scalar
    key: Scalar
    value: Scalar
    score: Scalar
    sink: Scalar | None
    guard: RowGuard
    result: Store

    @staticmethod
    def of(nest: Nest) -> Attention | None:
        if (mean := attention_in(nest)) is None:
            return None
        (keys,), (score, value, sink, guard) = mean.loops, Scored.of(mean.body)
        product, (result, *others) = _product_in(score, keys[0]), nest.stores
        if product is None or len(product.depth) != 1:
            raise Declined("its scores are not one product of queries and keys")
        if not nest.axes or nest.axes[-1][0].symbols <= score.axes:
            raise Declined("its values have one column")
        if others or result.dynamic is not None or result.buffer in result.value.buffers:
            raise Declined("it has several results, or reads its own")
        (*batch, columns), rows = nest.axes, (scalar.axis("query"), 1)
        if batch and not batch[-1][0].symbols <= product.b.axes | value.axes:
            rows = batch.pop()
        return Attention(
            batch=tuple(batch),
            rows=rows,
            keys=keys,
            depth=product.depth[0],
            columns=columns,
            query=product.a,
            key=product.b,
            value=value,
            score=scalar.replace_nodes(score, {product.dot: PRODUCT}),
            sink=sink,
            guard=guard,
            result=replace(result, value=scalar.replace_nodes(result.value, {mean: MIXED})),
        )


def _weight(score: Scalar, keys: Axis, term: Scored) -> Scalar:
    """The softmax of `score` at the key `keys[0]`."""
    other = scalar.axis("rkey")

    def total(kind: ReduceKind, x: Scalar) -> Scalar:
        return scalar.reduce(kind, ((other, keys[1]),), scalar.substitute(x, {keys[0]: other}))

    top = total(ReduceKind.MAX, score)
    top = top if term.sink is None else scalar.apply(Opcode.MAXIMUM, top, term.sink)
    power = scalar.apply(Opcode.EXP, score - top)
    whole = total(ReduceKind.SUM, power)
    whole = whole if term.sink is None else whole + scalar.apply(Opcode.EXP, term.sink - top)
    weight = power * (1 / whole)
    if term.guard is RowGuard.NONE:
        return weight
    is_zero = top.eq(-math.inf) if term.guard is RowGuard.EMPTY else weight.ne(weight)
    return scalar.select(is_zero, 0, weight)


def in_stages(nest: Nest, mean: Reduce) -> Nest:
    """`nest` with a row each for the query, its scores and their softmax, which stages fill."""
    (keys,), term = mean.loops, Scored.of(mean.body)
    rows: dict[Buffer, Dim] = {}
    body: list[scalar.Statement] = []

    def kept(name: str, x: Scalar, along: Axis) -> Scalar:
        buffer, own = Buffer(name, x.dtype), scalar.axis(name)
        rows[buffer] = along[1]
        store = Store(buffer, own, scalar.substitute(x, {along[0]: own}))
        body.extend(scalar.nest(((own, along[1]),), store))
        return scalar.load(buffer, along[0])

    score, product = term.score, _product_in(term.score, keys[0])
    if product and len(product.depth) == 1 and plain_load(product.a) is None:
        score = scalar.replace_nodes(score, {product.a: kept("asked", product.a, *product.depth)})
    weight = kept("weights", _weight(kept("scored", score, keys), keys, term), keys)
    mixed: dict[Scalar, Scalar] = {
        mean: scalar.reduce(ReduceKind.DOT, (keys,), weight * term.value)
    }
    stores = nest.with_values(lambda x: scalar.replace_nodes(x, mixed)).body
    count = len(nest.axes) - bool(nest.axes and not nest.axes[-1][0].symbols <= term.score.axes)
    stages = (*body, *scalar.nest(nest.axes[count:], *stores))
    for buffer, size in reversed(rows.items()):
        stages = (Scratch(buffer, size, stages),)
    return Nest(nest.axes[:count], stages)
