"""The steps that schedules are made of. Each keeps a kernel's meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...dialects import scalar
from ...dialects.scalar import (
    Axes,
    Bind,
    Body,
    Choose,
    Let,
    Load,
    Loop,
    LoopKind,
    Reduce,
    ReduceKind,
    Scalar,
    Scratch,
    Statement,
    Store,
    When,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.prover import Prover
from ...shape_infer.rules import delinearize

MAX_PIECES = 24


def shortest(prover: Prover, dim: Dim) -> Dim:
    dim = prover.simplify(dim)
    return min(dim, prover.simplify(dx.without_mod(dim)), key=lambda x: len(str(x)))


def known_stride(offset: Dim, axis: DimExpr) -> Dim:
    """The stride along `axis` of an offset that has been found to be linear in it."""
    stride = dx.stride_along(offset, axis)
    assert stride is not None
    return stride


def simplify_value(
    root: Scalar, prover: Prover, done: dict[Scalar, Scalar] | None = None
) -> Scalar:
    """`root` with simpler offsets, and without the guards that `prover` decides."""
    done = {} if done is None else done
    if root in done:
        return done[root]
    if isinstance(root, Reduce):
        node = root.with_dims(prover.simplify)
        if isinstance(node, Reduce):
            # What the reduction does not loop over must stay the same node as outside it.
            bound = node.bound
            shared = {x: y for x, y in done.items() if not x.axes & bound}
            inner = prover.within(dict(node.loops))
            node = node.with_args([simplify_value(node.args[0], inner, shared)])
    elif isinstance(root, Choose):
        condition = root.condition.map(prover.simplify)
        arms = dict(zip((condition, ~condition), root.args))
        if taken := next((x for x in arms if prover.nonnegative(x.slack)), None):
            node = simplify_value(arms[taken], prover, done)
        else:
            inside, outside = (
                simplify_value(arm, prover.guarded_by(x.slack), dict(done))
                for x, arm in arms.items()
            )
            node = scalar.choose(condition, inside, outside)
    else:
        node = root.with_args([simplify_value(x, prover, done) for x in root.args])
        node = node.with_dims(lambda dim: shortest(prover, dim))
    done[root] = node
    return node


def simplify(body: Body, prover: Prover | None = None) -> Body:
    prover, done = prover or Prover(), {}

    def visit(s: Statement) -> Statement:
        match s:
            case Loop():
                extent = prover.simplify(s.extent)
                return replace(
                    s,
                    extent=extent,
                    body=simplify(s.body, prover.within({s.axis: s.start + extent})),
                )
            case When():
                return When(
                    s.condition.map(prover.simplify),
                    *(simplify(x, prover) for x in (s.body, s.otherwise)),
                )
            case Scratch():
                return replace(s, body=simplify(s.body, prover))
            case Bind():
                return Bind(s.axis, simplify_value(s.value, prover, done), simplify(s.body, prover))
            case _:
                value = lambda x: simplify_value(x, prover, done)  # noqa: E731
                return scalar.map_body((s,), value, lambda x: shortest(prover, x))[0]

    return tuple(map(visit, body))


@dataclass(frozen=True)
class Nest:
    """Loops that may run in any order, around a body."""

    axes: Axes
    body: Body

    @staticmethod
    def of(body: Body) -> Nest:
        axes = []
        while len(body) == 1 and isinstance(loop := body[0], Loop) and loop.kind is LoopKind.FREE:
            if loop.start != 0 or scalar.axes_in([loop.extent]) & scalar.axes_in(dict(axes)):
                break
            axes.append((loop.axis, loop.extent))
            body = loop.body
        return Nest(tuple(axes), body)

    @property
    def is_flat(self) -> bool:
        return all(isinstance(s, Store | Let) for s in self.body)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it only stores, and has no attention."""
        attends = any(x.kind is ReduceKind.ATTEND for x in self.reductions)
        return 0 < len(self.stores) == len(self.body) and not attends

    @cached_property
    def nodes(self) -> list[Scalar]:
        """What a schedule should serve, which is not the arms that are rarely taken."""
        return scalar.walk(*scalar.values_in(self.body), lazy_arms=False)

    @property
    def stores(self) -> list[Store]:
        return [s for s in self.body if isinstance(s, Store)]

    @property
    def reductions(self) -> list[Reduce]:
        return [x for x in self.nodes if isinstance(x, Reduce)]

    def allows_overlapping_vectors(self, axis: DimExpr) -> bool:
        """Whether all stores are dense along `axis`, and running one twice changes nothing."""
        return not scalar.written_in(self.body) & scalar.read_in(self.body) and all(
            s.dynamic is None and dx.stride_along(s.offset, axis) == 1 for s in self.stores
        )

    def with_values(self, change: Callable[[Scalar], Scalar]) -> Nest:
        return Nest(self.axes, scalar.map_values(self.body, change))

    def rebuilt(self, axes: Axes, values: dict[DimExpr, Dim]) -> Nest:
        return Nest(axes, simplify(scalar.substitute_body(self.body, values), Prover(dict(axes))))


def divisors(dims: Sequence[Dim], axis: DimExpr) -> list[Dim]:
    """Each `d` such that `dims` take `axis`, with whatever is added to it, `// d` or `% d`."""
    found: list[Dim] = []
    for dim in dims:
        for atom in dim.atoms if isinstance(dim, DimExpr) and axis.symbols <= dim.symbols else ():
            if atom.kind in ("floordiv", "mod") and dx.stride_along(atom.args[0], axis) == 1:
                found += [] if scalar.axes_in(atom.args[1:]) else [atom.args[1]]
            found += divisors(atom.args, axis)
    return found


def split_divisions(nest: Nest) -> Nest:
    """Splits axes so that offsets need not divide them, as they do after a reshape."""
    for _ in range(8):
        dims = scalar.dims_in(nest.body)
        for position, (axis, extent) in enumerate(nest.axes):
            size = next((d for d in divisors(dims, axis) if extent % d == 0 and d != extent), None)
            if size is not None:
                outer = DimExpr.symbol(f"{axis}x{len(nest.axes)}")
                pair = ((outer, extent // size), (axis, size))
                axes = nest.axes[:position] + pair + nest.axes[position + 1 :]
                nest = nest.rebuilt(axes, {axis: outer * size + axis})
                break
        else:
            break
    return nest


def unroll_cases(nest: Nest, keep: DimExpr | None) -> Nest:
    """Writes out short axes that only pick between cases, so that the cases share their loads.

    So it does those along which a gather's positions are the same.
    """
    guards = {x.condition.slack for x in nest.nodes if isinstance(x, Choose)}
    gathers = [x for x in nest.nodes if isinstance(x, Load) and x.dynamic is not None]
    places = [
        x.args[0].axes for x in gathers if keep is not None and keep.symbols <= x.args[0].axes
    ]
    for axis, extent in nest.axes:
        picks = axis is not keep and any(dx.symbols(x) == axis.symbols for x in guards)
        picks |= any(not axis.symbols <= x for x in places)
        if picks and isinstance(extent, int) and extent <= 4 and extent * len(nest.body) <= 16:
            body = unrolled(Loop(axis, extent, nest.body))
            nest = Nest(tuple(pair for pair in nest.axes if pair[0] is not axis), body)
    return nest


def merge_axes(axes: Axes, dims: Sequence[Dim]) -> tuple[Axes, dict[DimExpr, Dim]]:
    """Joins neighbouring axes that `dims` use as one. Gives the axes left, and those to zero."""
    merged, dropped = list(axes[-1:]), {}
    for outer, count in reversed(axes[:-1]):
        inner, extent = merged[0]
        values = {outer: 0, inner: outer * extent + inner}
        if all(dx.substitute(dim, values) == dim for dim in dims):
            merged[0], dropped[outer] = (inner, count * extent), 0
            dims = [dx.substitute(dim, {outer: 0}) for dim in dims]
        else:
            merged.insert(0, (outer, count))
    return tuple(merged), dropped


def merge_loops(nest: Nest) -> Nest:
    """`nest` with as few axes as its offsets allow, in its loops and in its reductions."""

    def merge(node: Scalar) -> Scalar:
        if not isinstance(node, Reduce) or len(node.loops) == 1:
            return node
        if scalar.axes_in(node.dims) & (bound := node.bound):
            return node
        inside = [x for x in scalar.walk(node.body) if x.axes & bound]
        axes, dropped = merge_axes(node.loops, [dim for x in inside for dim in x.dims])
        return scalar.reduce(node.kind, axes, scalar.substitute(node.body, dropped), node.lanes)

    body = scalar.map_values(nest.body, lambda root: scalar.rewrite(root, merge))
    axes, dropped = merge_axes(nest.axes, scalar.dims_in(body))
    return Nest(axes, scalar.substitute_body(body, dropped))


class Blocks(NamedTuple):
    """A range in blocks: the axis over them, if there are several, and one's start and length."""

    axes: Axes
    start: Dim
    length: Dim


def block(axis: DimExpr, extent: Dim, size: Dim, tag: str = "b") -> Blocks:
    if dx.bounds(size - extent)[0] >= 0:
        return Blocks((), 0, extent)
    outer = DimExpr.symbol(f"{axis}{tag}")
    length = size if extent % size == 0 else dx.minimum(size, extent - outer * size)
    return Blocks(((outer, dx.ceildiv(extent, size)),), outer * size, length)


def define(values: Mapping[DimExpr, Dim], body: Body) -> Body:
    """`body` with each axis set, by a loop that runs once. Later values may use earlier axes."""
    for axis, value in reversed(list(values.items())):
        body = (Loop(axis, 1, body, LoopKind.SERIAL, start=value),)
    return body


def unflatten(axes: Axes, position: Dim) -> dict[DimExpr, Dim]:
    """The value of each of `axes` at this position in row-major order."""
    return dict(zip(dict(axes), delinearize(position, [extent for _, extent in axes])))


def fuse_loops(axes: Axes, body: Body, kind: LoopKind, width: Dim = 1) -> Body:
    """One loop of `kind` over all of `axes`."""
    if len(axes) <= 1:
        return tuple(Loop(name, extent, body, kind, width) for name, extent in axes) or body
    task, count = DimExpr.symbol(f"{axes[0][0]}t"), dx.product(extent for _, extent in axes)
    return (Loop(task, count, define(unflatten(axes, task), body), kind, width),)


def partition(loop: Loop, prover: Prover, budget: int = MAX_PIECES) -> Body:
    """Cuts `loop` where guards on its axis change their answer, so that the pieces have none."""
    assert loop.start == 0
    inner = scalar.axes_in([loop.axis, *prover.extents])
    for node in reversed(scalar.walk(*scalar.values_in(loop.body))):
        if not isinstance(node, Choose) or budget < 2 or not scalar.axes_in(node.dims) <= inner:
            continue
        if (slope := dx.stride_along(guard := node.condition.slack, loop.axis)) not in (1, -1):
            continue
        rest = guard - slope * loop.axis
        loads = [x for x in scalar.walk(node) if isinstance(x, Load)]
        if any(x.axes & scalar.axes_in([rest]) and not loop.axis.symbols <= x.axes for x in loads):
            continue  # Such a load would move out of its piece, which may be empty.
        cut = prover.simplify(
            dx.minimum(dx.maximum(-rest if slope == 1 else rest + 1, 0), loop.extent)
        )
        pieces: list[Statement] = []
        for start, count, holds in ((0, cut, slope == -1), (cut, loop.extent - cut, slope == 1)):

            def decide(x: Scalar, guard: Dim = guard, holds: bool = holds) -> Scalar:
                if isinstance(x, Choose) and x.condition.slack == guard:
                    return x.args[0] if holds else x.args[1]
                return x

            body = scalar.map_values(loop.body, lambda x: scalar.rewrite(x, decide))
            body = scalar.substitute_body(body, {loop.axis: loop.axis + start})
            piece = replace(
                loop, extent=count, body=simplify(body, prover.within({loop.axis: count}))
            )
            pieces += partition(piece, prover, (budget + 1) // 2) if count != 0 else ()
        return tuple(pieces)
    return (loop,)


def unrolled(loop: Loop) -> Body:
    """A copy of the body for each iteration. Equal inner loops are jammed into one."""
    assert isinstance(loop.extent, int)
    copies = [
        scalar.substitute_body(loop.body, {loop.axis: loop.start + n}) for n in range(loop.extent)
    ]
    return jam(copies) if loop.kind is LoopKind.JAM else tuple(s for copy in copies for s in copy)


def jam(copies: Sequence[Body]) -> Body:
    """Independent bodies, which share their loops as far as those are the same."""
    loops = [copy[0] for copy in copies if len(copy) == 1 and isinstance(copy[0], Loop)]
    if loops and len(loops) == len(copies) and len({replace(x, body=()) for x in loops}) == 1:
        return (replace(loops[0], body=jam([x.body for x in loops])),)
    return tuple(s for copy in copies for s in copy)
