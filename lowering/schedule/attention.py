"""Recognises the parts of an attention in the kernel of a `cinn_op.attention`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...dialects import scalar
from ...dialects.scalar import Axes, Load, Opcode, Reduce, ReduceKind, Scalar, Scratch, Store
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .steps import Nest

Axis: TypeAlias = tuple[DimExpr, Dim]


@dataclass(frozen=True)
class Attention:
    """For each of `batch` and `rows`, `result` is stored along `columns`. Its `mixed` is the sum
    of `value` over `keys`, weighted by the softmax of `score`, whose `dot` sums `query * key`.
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
    dot: Scalar
    result: Store
    mixed: Scalar
    zeroes_nan: bool
    """Whether a row whose softmax is NaN gives zeros."""
    zeroes_empty: bool
    """Whether a row whose scores are all `-inf` does."""


def _bare(x: Scalar) -> Scalar:
    return _bare(x.args[0]) if x.opcode is Opcode.CAST and x.args[0].dtype.is_float else x


def _without_nan(x: Scalar) -> Scalar | None:
    """`y`, if `x` is 0 where `y` is NaN and else `y`, as exporters guard a softmax."""
    if x.opcode is not Opcode.SELECT:
        return None
    condition, zero, y = x.args
    return y if condition is y.ne(y) and zero is scalar.const(0, y.dtype) else None


def _without_row_guard(x: Scalar, key: DimExpr) -> tuple[Scalar | None, Scalar]:
    """The condition under which all weights of a row are 0, if `x` has one, and the weights."""
    if x.opcode is Opcode.SELECT:
        condition, zero, y = x.args
        if zero is scalar.const(0, y.dtype) and not key.symbols <= condition.axes:
            return condition, _bare(y)
    return None, x


def _reductions(x: Scalar) -> list[Reduce]:
    return [node for node in scalar.walk(x) if isinstance(node, Reduce)]


def _only_product(x: Scalar, axis: DimExpr) -> tuple[Reduce, Scalar, Scalar] | None:
    """The one reduction in `x`, and its factors: that which `axis` leaves alone is first."""
    match _reductions(x):
        case [dot] if dot.kind is ReduceKind.DOT and len(dot.dims) == 1:
            if dot.args[0].opcode is Opcode.MULTIPLY:
                a, b = sorted(dot.args[0].args, key=lambda y: axis.symbols <= y.axes)
                return None if axis.symbols <= a.axes else (dot, a, b)
        case _:
            pass
    return None


def _is_total(total: Scalar, kind: ReduceKind, term: Scalar, over: Axis) -> bool:
    if not isinstance(total, Reduce) or (total.kind, total.dims) != (kind, over[1:]):
        return False
    return total.body is scalar.substitute(term, {over[0]: total.loops[0][0]})


def _tests_for_empty(x: Scalar, score: Scalar, over: Axis) -> bool:
    if x.opcode is not Opcode.EQUAL or x.args[1] is not scalar.const(-math.inf, score.dtype):
        return False
    return _is_total(x.args[0], ReduceKind.MAX, score, over)


def _softmax_input(x: Scalar, over: Axis) -> Scalar | None:
    if x.opcode not in (Opcode.MULTIPLY, Opcode.DIVIDE):
        return None
    power, total = x.args
    if x.opcode is Opcode.MULTIPLY:
        if total.opcode is not Opcode.DIVIDE or total.args[0] is not scalar.const(1, x.dtype):
            return None
        total = total.args[1]
    if power.opcode is not Opcode.EXP or power.args[0].opcode is not Opcode.SUBTRACT:
        return None
    score, top = power.args[0].args
    fits = _is_total(top, ReduceKind.MAX, score, over) and _is_total(
        total, ReduceKind.SUM, power, over
    )
    return score if fits else None


def _inlined(x: Scalar, stage: Nest) -> Scalar:
    """`x`, which computes what it read from the row that `stage` fills."""
    (store,), ((axis, _),) = stage.stores, stage.axes

    def change(node: Scalar) -> Scalar:
        if not isinstance(node, Load) or node.buffer != store.buffer or node.args:
            return node
        return scalar.substitute(store.value, {axis: node.offset})

    return scalar.rewrite(x, change)


def find_attention(nest: Nest) -> Attention | None:
    body, rows = nest.body, set()
    while len(body) == 1 and isinstance(scratch := body[0], Scratch):
        body, rows = scratch.body, rows | {scratch.buffer}
    stages = [Nest.of((s,)) for s in body]
    if len(stages) not in (3, 4):
        return None
    if any(len(x.axes) != 1 or len(x.body) != 1 or not x.stores for x in stages):
        return None
    if any(
        x.stores[0].offset != x.axes[0][0] or x.stores[0].buffer not in rows for x in stages[:-1]
    ):
        return None
    *first, scores, weights, results = stages
    (keys,), (columns,), (result,) = weights.axes, results.axes, results.stores
    is_hidden, softmax = _without_row_guard(_bare(weights.stores[0].value), keys[0])
    guarded = _without_nan(softmax)
    score = _softmax_input(softmax if guarded is None else _bare(guarded), keys)
    second = _only_product(result.value, columns[0])
    if score is None or second is None or score.dtype is not DType.f32:
        return None
    mixed, weight, value = second
    ((summed, extent),) = mixed.loops
    if _bare(weight) is not scalar.load(weights.stores[0].buffer, summed) or extent != keys[1]:
        return None
    zeroes_empty = is_hidden is not None and _tests_for_empty(is_hidden, score, keys)
    if is_hidden is not None and not zeroes_empty:
        if is_hidden.buffers & rows:
            return None
        zeroed: dict[Scalar, Scalar] = {mixed: scalar.select(is_hidden, 0, mixed)}
        result = replace(result, value=scalar.replace_nodes(result.value, zeroed))
    for stage in (scores, *first):
        score = _inlined(score, stage)
    if (product := _only_product(score, keys[0])) is None:
        return None
    dot, query, key = product
    column = scalar.axis("column")
    value = scalar.substitute(value, {columns[0]: column, summed: keys[0]})
    batch, row = nest.axes, (scalar.axis("query"), 1)
    if batch and not batch[-1][0].symbols <= key.axes | value.axes:
        batch, row = batch[:-1], batch[-1]
    rest = scalar.replace_nodes(result.value, {mixed: scalar.const(0, mixed.dtype)})
    if (
        (score.buffers | rest.buffers | value.buffers) & (rows | {result.buffer})
        or scalar.axes_in([keys[1]])
        or result.dynamic is not None
    ):
        return None
    offset = dx.substitute(result.offset, {columns[0]: column})
    mark = scalar.load(weights.stores[0].buffer, 0).to(DType.f32)
    stored = scalar.substitute(
        scalar.replace_nodes(result.value, {mixed: mark}), {columns[0]: column}
    )
    axes = batch, row, keys, dot.loops[0], (column, columns[1])
    return Attention(
        *axes,
        query,
        key,
        value,
        score,
        dot,
        Store(result.buffer, offset, stored),
        mark,
        guarded is not None,
        zeroes_empty,
    )
