"""Applies the elementwise ops that follow a product to a block of sums, and stores the results."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ....dialects import scalar
from ....dialects.scalar import Body, Loop, LoopKind, Pointer, Prefetch, Scalar, Store
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ...schedule.contraction import Contraction
from ...schedule.steps import Nest, define, merge_axes, unflatten
from ..plan import Plan
from ..pointwise import schedule_pointwise
from ..reductions import vector_width
from ..streaming import prefetching


class Sums(NamedTuple):
    """A block of sums in memory, whose rows are `stride` elements apart."""

    start: Pointer
    stride: Dim


class Span(NamedTuple):
    first: Dim
    length: Dim


def _reading_sums(body: Body, product: Contraction, sums: Sums, offset: Dim) -> Body:
    """`body`, which loads the product from `offset` in `sums`."""
    stored: dict[Scalar, Scalar] = {product.dot: scalar.load(sums.start.buffer, offset)}
    return scalar.map_values(body, lambda x: scalar.replace_nodes(x, stored))


def _prefetching(store: Store, column: DimExpr, ahead: Dim) -> Store:
    """`store`, which also fetches the lines that it will read and write `ahead` columns on."""
    value = prefetching(store.value, column, lambda x: ahead if len(x.axes) > 1 else 0)
    return replace(store, value=Prefetch(value, store.buffer, store.offset + ahead))


def epilogue(
    plan: Plan, product: Contraction, sums: Sums, rows: Span, columns: Span, ahead: Dim = 0
) -> Loop:
    """Prefetches the output `ahead` columns on, if that is not 0."""
    assert isinstance(sums.stride, int)
    row, column = plan.axis("row"), product.column
    offset = sums.start.offset + row * sums.stride + column - columns.first
    body = product.nest.body
    if ahead != 0:
        body = tuple(_prefetching(s, column, ahead) for s in product.nest.stores)
    body = _reading_sums(body, product, sums, offset)
    axes, dropped = merge_axes(product.rows, scalar.dims_in(body))
    body = scalar.substitute_body(body, dropped)
    width = vector_width(plan.cpu, scalar.values_in(body), column, product.columns)
    width = min(width, sums.stride & -sums.stride)
    across = Loop(column, columns.length, body, LoopKind.VECTOR, width, columns.first)
    return Loop(
        row, rows.length, define(unflatten(axes, rows.first + row), (across,)), LoopKind.SERIAL
    )


def transposing_epilogue(
    plan: Plan, product: Contraction, sums: Sums, rows: Span, columns: Span
) -> Body:
    """For results that are dense along the product's rows. It prefetches the next panel's."""
    row, column = plan.axis("row"), plan.axis("column")
    offset = sums.start.offset + row * sums.stride + column
    first, *others = product.nest.stores
    ahead = dx.substitute(first.offset, {product.column: product.column + sums.stride})
    first = replace(first, value=Prefetch(first.value, first.buffer, ahead))
    body = _reading_sums((first, *others), product, sums, offset)
    axes, values = merge_axes(product.rows, scalar.dims_in(body))
    values |= unflatten(axes, rows.first + row) | {product.column: columns.first + column}
    nest = Nest(
        ((column, columns.length), (row, rows.length)), scalar.substitute_body(body, values)
    )
    return schedule_pointwise(plan.serial, nest)
