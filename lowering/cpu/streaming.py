"""Non-temporal stores and software prefetch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...dialects import scalar
from ...dialects.scalar import (
    Body,
    Choose,
    Let,
    Load,
    Loop,
    LoopKind,
    Opcode,
    Prefetch,
    Reduce,
    Scalar,
    Store,
    When,
    above,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..loops.memory import line_elements
from ..schedule.costs import cost, is_dense, loads_along, surface
from ..schedule.steps import Nest
from .plan import Plan

COSTLY = 16
"""The work for each element that leaves memory idle."""


def streaming_flag(plan: Plan, nest: Nest, axis: DimExpr | None) -> Dim:
    """1 at the sizes at which the nest's stores should stream, and else 0."""
    places = {(s.offset, s.buffer.dtype.size) for s in nest.stores}
    read, threshold = scalar.read_in(nest.body), plan.tuning.streamed_bytes
    if axis is None or not plan.threaded or threshold is None or len(places) != 1:
        return 0
    (offset, size), written = places.pop(), scalar.written_in(nest.body)
    if (
        dx.stride_along(offset, axis) != 1
        or any(dx.stride_along(offset, x) is None for x, _ in nest.axes)
        or read & written
        or any(s.dynamic is not None for s in nest.stores)
    ):
        return 0
    extents = dict(nest.axes)
    inputs = {x for x in nest.nodes if isinstance(x, Load) and x.axes >= scalar.axes_in(extents)}
    each = size * len(written) + sum(x.dtype.size for x in {x.buffer for x in inputs})
    is_large = dx.product(extents.values()) * each // threshold
    return dx.minimum(is_large, extents[axis] // plan.tuning.streamed_row, 1)


def streamed(plan: Plan, loop: Loop, flag: Dim) -> Body:
    """The vector `loop`, cut so that its middle stores whole lines, which stream if `flag` is 1."""
    stores = [s for s in loop.body if isinstance(s, Store)]
    if flag == 0 or not stores or len(stores) < len(loop.body) or not isinstance(loop.width, int):
        return (loop,)
    each = line_elements(stores[0].buffer.dtype)
    width = min(loop.width, 2 * each)
    while width > each and isinstance(loop.extent, int) and loop.extent % width:
        width //= 2
    if width % each or dx.bounds(loop.extent)[1] < width:
        return (loop,)
    gap = -dx.substitute(stores[0].offset, {loop.axis: loop.start}) % each
    head, middle, side = map(plan.axis, ("head", "middle", "side"))
    fast = [replace(s, streaming=True) for s in stores]
    fast[0] = replace(
        fast[0],
        value=prefetching(fast[0].value, loop.axis, lambda _: plan.tuning.prefetch_elements),
    )
    body = (*(Let(s.value) for s in stores), When(above(flag, 0), tuple(fast), loop.body))
    if gap == 0 and loop.extent % width == 0:
        return (replace(loop, body=body, width=width),)
    lines = Loop(loop.axis, middle * width, body, LoopKind.VECTOR, width, loop.start + head)
    past = head + middle * width
    length = head + side * (loop.extent - past - head)
    edge = Loop(
        loop.axis, length, loop.body, LoopKind.VECTOR, plan.cpu.lanes(), loop.start + side * past
    )
    edges = Loop(side, 2, (edge,), LoopKind.SERIAL)
    inner = Loop(middle, 1, (lines, edges), LoopKind.SERIAL, start=(loop.extent - head) // width)
    return (Loop(head, 1, (inner,), LoopKind.SERIAL, start=dx.minimum(gap * flag, loop.extent)),)


def prefetching(root: Scalar, axis: DimExpr, distance: Callable[[Load], Dim]) -> Scalar:
    """`root`, whose dense loads along `axis` also prefetch what lies at their `distance`."""
    loads = loads_along(surface([root], (Reduce, Choose, Opcode.LAZY_SELECT)), axis)
    for x in loads:
        if is_dense(x, axis) and not x.args and (ahead := distance(x)) != 0:
            root = Prefetch(root, x.buffer, x.offset + ahead)
    return root


def prefetching_for_gathers(plan: Plan, body: Body, axis: DimExpr) -> Body:
    """Loads lane by lane leave no room to run ahead, so the positions are prefetched.

    So is the next row of a table whose rows lie as those of the result do.
    """
    if not body or not isinstance(store := body[0], Store):
        return body
    loads = loads_along(surface([store.value], (Reduce, Choose, Opcode.LAZY_SELECT)), axis)
    gathers = [x for x in loads if x.args and axis.symbols <= x.args[0].axes]
    if len(gathers) != 1:
        return body
    (table,), value = gathers, store.value
    value = prefetching(value, axis, lambda _: 2 * plan.tuning.prefetch_elements)
    rows = [DimExpr.symbol(x) for x in sorted(scalar.axes_in([table.offset]))]
    strides = [dx.stride_along(table.offset, x) for x in rows]
    if rows and strides == [dx.stride_along(store.offset, x) for x in rows] and None not in strides:
        pitch = min((x for x in strides if x is not None), key=dx.hint)
        value = Prefetch(value, table.buffer, store.offset + pitch)
    return (replace(store, value=value), *body[1:])


def prefetching_in_costly_reduction(
    nest: Nest, row: DimExpr, distance: Callable[[Load], Dim], streams: Dim
) -> Nest:
    """Lets the pass over a row that computes most fetch what the passes that only move data need.

    That is the next row, at its `distance`, and the result's row, unless that `streams`.
    """
    length, store = dict(nest.axes)[row], nest.stores[0]
    passes = [x for x in nest.reductions if x.dims == (length,) and cost(x.args) >= COSTLY]
    if not passes or store.dynamic is not None:
        return nest
    node = max(passes, key=lambda x: cost(x.args))
    ((axis, _),) = node.loops
    body = prefetching(node.body, axis, distance)
    if dx.stride_along(store.offset, row) == 1:
        body = Prefetch(
            body, store.buffer, dx.substitute(store.offset, {row: axis}) * (1 - streams)
        )
    return nest.with_values(lambda x: scalar.replace_nodes(x, {node: node.with_args([body])}))
