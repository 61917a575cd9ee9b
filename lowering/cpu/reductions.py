"""How reductions run on a CPU: across which lanes, in which blocks, and with what kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...dialects import scalar
from ...dialects.scalar import (
    Axes,
    Body,
    Buffer,
    Choose,
    Index,
    Let,
    Loop,
    LoopKind,
    Opcode,
    Reduce,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    StoreThrough,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..schedule.costs import cost, is_dense, loads_along, surface
from ..schedule.steps import Blocks, Nest, block
from .families import Cpu
from .plan import Plan

CHAIN = 32
"""How many floats one accumulator adds up before its sum moves to a wider one."""
MAX_COUNTED = 1 << 14
"""How many bools are counted in 16 bits, of which a vector holds more."""
MAX_GROUP = 16
"""The most rows that take their passes together."""
MIN_LANES, MAX_LANES = 4, 64


def vector_width(cpu: Cpu, roots: Sequence[Scalar], axis: DimExpr, extent: Dim) -> int:
    """Cheap work takes several registers at a step, to hide the latency of each."""
    if dx.bounds(extent)[1] < MIN_LANES:
        return 1
    nodes = [x for x in scalar.walk(*roots, lazy_arms=False) if axis.symbols <= x.axes]
    lanes = min((cpu.lanes(x.dtype) for x in nodes), default=cpu.lanes())
    if scattered := [x for x in loads_along(nodes, axis) if not is_dense(x, axis)]:
        return cpu.lanes() if any(x.args for x in scattered) else max(lanes, MIN_LANES)
    work = cost(roots, axis) + sum(cost(x.args, axis) for x in nodes if isinstance(x, Reduce))
    return lanes * (4 if work <= 64 else 1)


def dense_reduce_axis(node: Reduce) -> tuple[DimExpr, Dim] | None:
    """The axis of the reduction `node` along which it reads neighbours, if there is one."""
    nodes = list(surface(node.args))
    counts = {p: sum(is_dense(x, p[0]) for x in loads_along(nodes, p[0])) for p in node.loops}
    best = max(reversed(counts), key=counts.__getitem__)
    return best if counts[best] else None


def prefers_own_lanes(node: Reduce, axis: DimExpr) -> bool:
    """Whether `node` is better vectorised along itself than along the outer `axis`."""
    own = dense_reduce_axis(node)
    across = any(is_dense(x, axis) for x in loads_along(surface(node.args), axis))
    return own is not None and dx.hint(own[1]) >= 8 and not across


def wide_type(node: Reduce) -> DType:
    return DType.f64 if node.kind is ReduceKind.SUM and node.dtype.is_float else node.dtype


def _bounded(node: Reduce, axes: Axes, vector: DimExpr | None) -> tuple[Axes, Scalar]:
    """The loops and the body, without the steps that a select leaves out: `axis < limit`.

    If the limit differs between lanes, the loop runs to that of the last, and keeps the select.
    """
    body = node.body
    if body.opcode is not Opcode.SELECT or body.args[2] is not scalar.identity(
        node.kind, node.dtype
    ):
        return axes, body
    condition, inside, _ = body.args
    sides = [x.value for x in condition.args if isinstance(x, Index)]
    if condition.opcode is not Opcode.LESS or len(sides) != 2 or sides[0] not in dict(axes):
        return axes, body
    axis, limit = sides
    slope = 0 if vector is None else dx.stride_along(limit, vector)
    if not isinstance(slope, int) or scalar.axes_in([limit]) & node.bound:
        return axes, body
    limit += max(slope, 0) * (MAX_LANES - 1)
    axes = tuple((x, dx.minimum(n, dx.maximum(limit, 0)) if x == axis else n) for x, n in axes)
    return axes, body if slope else inside


def _is_count(term: Scalar) -> bool:
    is_wide = term.dtype.is_integer and term.dtype.size > 2
    return is_wide and term.opcode is Opcode.CAST and term.args[0].dtype is DType.bool


def schedule_reduction(cpu: Cpu, node: Reduce, vector: DimExpr | None) -> Scalar:
    """Gives `node` lanes, unless it lies across those of `vector`, and blocks a long float sum."""
    kind, axes, lanes, body = node.kind, node.loops, node.lanes, node.body
    if lanes > 1:  # Chosen by hand.
        return node
    if kind in (ReduceKind.MIN, ReduceKind.MAX) and not scalar.axes_in(node.dims) & node.bound:
        # Repeating a term changes no extreme.
        axes = tuple((x, n if x.symbols <= body.axes else dx.minimum(n, 1)) for x, n in axes)
    if vector is None or not vector.symbols <= node.axes:
        dense = dense_reduce_axis(node) or axes[-1]
        last = dense[0], dict(axes)[dense[0]]
        if not any(scalar.axes_in([extent]) & last[0].symbols for _, extent in axes):
            axes = (*(pair for pair in axes if pair != last), last)
        lanes = vector_width(cpu, [body], *axes[-1])
    axes, body = _bounded(node, axes, vector)
    if kind is ReduceKind.SUM and lanes > 1 and _is_count(body):
        *others, (axis, extent) = axes
        outer, start, length = block(axis, extent, MAX_COUNTED)
        flag = scalar.substitute(body.args[0], {axis: start + axis}).to(DType.i16)
        part = scalar.reduce(kind, ((axis, length),), flag, vector_width(cpu, [flag], axis, length))
        return scalar.reduce(kind, (*others, *outer), part.to(node.dtype))
    most = CHAIN * lanes
    if (
        kind is not ReduceKind.SUM
        or not node.dtype.is_float
        or dx.bounds(dx.product(node.dims))[1] <= most
    ):
        return scalar.reduce(kind, axes, body, lanes)
    axis, extent = axes[-1]
    outer, start, length = block(axis, extent, most)
    body = scalar.substitute(body, {axis: start + axis})
    inner = scalar.reduce(kind, ((axis, length),), body, lanes)
    return scalar.reduce(kind, (*axes[:-1], *outer), inner.to(DType.f64)).to(node.dtype)


def _worth_keeping(nest: Nest, row: DimExpr, target: Store) -> tuple[Reduce, Scalar] | None:
    """The costliest value that a reduction over the row and the stores both compute."""
    extent, outer = dict(nest.axes)[row], scalar.axes_in(dict(nest.axes)) - row.symbols
    wanted, found = set(surface(scalar.values_in(nest.body))), {}
    for node in nest.nodes:
        if isinstance(node, Reduce) and node.dims == (extent,) and node.axes >= outer:
            ((axis, _),) = node.loops
            for x in surface(node.args, (Reduce, Choose)):
                fits = x.dtype is target.buffer.dtype and x.axes >= outer | axis.symbols
                if fits and cost([x], axis) > 6 and scalar.substitute(x, {axis: row}) in wanted:
                    found.setdefault(x, (cost([x], axis), node))
    best = max(found, key=lambda x: found[x][0], default=None)
    return None if best is None else (found[best][1], best)


def keeps_row(nest: Nest, row: DimExpr) -> bool:
    return _worth_keeping(nest, row, nest.stores[0]) is not None


def store_through_row(
    nest: Nest,
    row: DimExpr,
    spare: Callable[[DType], Buffer | None],
    wrap: Callable[[Scalar, DimExpr], Scalar],
) -> tuple[Nest, Buffer | None]:
    """Lets a reduction leave what it computes for the later passes over the row.

    That goes to an output, or to a `spare` buffer, which is returned. `wrap` may add to it.
    """
    target = nest.stores[0]
    if target.dynamic is not None or target.buffer in scalar.read_in(nest.body):
        return nest, None
    if (found := _worth_keeping(nest, row, target)) is None:
        return nest, None
    first, x = found
    ((axis, _),) = first.loops
    twin = scalar.substitute(x, {axis: row})
    if own := spare(x.dtype):
        target = Store(own, row, twin)
    else:
        target = next((s for s in nest.stores if s.value is twin and s.dynamic is None), target)
    offset = dx.substitute(target.offset, {row: axis})
    kept = StoreThrough(wrap(x, axis), target.buffer, offset)
    changes: dict[Scalar, Scalar] = {
        first: first.with_args([scalar.replace_nodes(first.body, {x: kept})]),
        x: scalar.load(target.buffer, offset),
        twin: scalar.load(target.buffer, target.offset),
    }
    nest = nest.with_values(lambda root: scalar.replace_nodes(root, changes))
    # All are computed before the first store overwrites what was kept.
    stores = [s for s in nest.stores if s.buffer != target.buffer]
    stores += [s for s in nest.stores if s.buffer == target.buffer and s.value is not changes[twin]]
    return Nest(nest.axes, (Let(changes[first]), *stores)), own


def pin_statistics(body: Body, outer: frozenset[str]) -> tuple[Body, Body]:
    """Splits off what depends on a kept row, but not on the place in it, to be computed first."""
    written, roots = scalar.written_in(body), scalar.values_in(body)
    nodes = scalar.walk(*roots)
    used = {*roots, *(x for user in nodes if not user.axes <= outer for x in user.args)}
    pinned = [
        x
        for x in nodes
        if x.axes <= outer and x.buffers & written and (x in used or isinstance(x, Reduce))
    ]
    return tuple(map(Let, pinned)), tuple(s for s in body if not isinstance(s, Let))


def pass_by_pass(
    plan: Plan,
    body: Body,
    row: DimExpr,
    group: Blocks,
    column: DimExpr,
    last_pass: Callable[[Body], Body],
) -> Body:
    """Loop fission: all rows of `group` finish one pass before any starts the next.

    One short row's passes wait for each other. Those of different rows overlap in the pipeline.
    """

    def each_row(body: Body) -> Loop:
        return Loop(row, group.length, body, LoopKind.SERIAL, start=group.start)

    passes: list[Loop] = []
    buffers: list[Buffer] = []
    while ready := _next_pass(body, column):
        own = {x: plan.buffer("statistic", x.dtype) for x in ready}
        place = row - group.start
        passes.append(each_row(tuple(Store(buffer, place, x) for x, buffer in own.items())))
        loads: dict[Scalar, Scalar] = {x: scalar.load(buffer, place) for x, buffer in own.items()}
        body = scalar.map_values(body, partial(scalar.replace_nodes, values=loads))
        buffers += own.values()
    body = (*passes, each_row(last_pass(body)))
    for buffer in buffers:
        body = (Scratch(buffer, MAX_GROUP, body),)
    return body


def _next_pass(body: Body, column: DimExpr) -> list[Reduce]:
    """The reductions of a whole row that wait for no other. The one that keeps the row is first."""
    kept = [s.value for s in body if isinstance(s, Let)]
    for roots in (kept, scalar.values_in(body)):
        inner = [x.bound for x in scalar.walk(*roots) if isinstance(x, Reduce)]
        local = column.symbols.union(*inner)
        nodes = surface(roots, (Choose, Opcode.LAZY_SELECT))
        found = [x for x in nodes if isinstance(x, Reduce) and not x.axes & local]
        if ready := [x for x in found if set(found).isdisjoint(scalar.walk(x.body))]:
            return ready
    return []


def vectorize_reductions(cpu: Cpu, root: Scalar) -> Scalar:
    """`root`, whose reductions are each vectorised along themselves."""
    return scalar.rewrite(
        root, lambda x: schedule_reduction(cpu, x, None) if isinstance(x, Reduce) else x
    )
