"""Estimates of work, in elementwise operations, and what loads look like along an axis."""

from collections.abc import Iterable, Iterator

from ...dialects import scalar
from ...dialects.scalar import (
    Barrier,
    Bind,
    Body,
    Call,
    Const,
    Load,
    LoadWord,
    Loop,
    Opcode,
    Prefetch,
    Reduce,
    Scalar,
    Scratch,
    StoreThrough,
    When,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .steps import Nest

STORE = 3
_COSTS: dict[type[Scalar] | Opcode, int] = {
    **dict.fromkeys((Const, StoreThrough, Prefetch, Reduce, Opcode.BITCAST), 0),
    **dict.fromkeys((Opcode.DIVIDE, Opcode.SQRT), 8),
    **dict.fromkeys((Opcode.EXPM1, Opcode.TANH, Opcode.ERF, Opcode.ATAN), 24),
    **dict.fromkeys((Opcode.LOG, Opcode.LOG1P), 24),
    **dict.fromkeys((Opcode.POW, Opcode.SIN, Opcode.COS, Opcode.TAN), 64),
    **dict.fromkeys((Opcode.FMOD, Opcode.REMAINDER, Opcode.FLOOR_DIVIDE, Opcode.TRUNC_DIVIDE), 64),
    Opcode.EXP: 14,
    **dict.fromkeys((Load, LoadWord), 3),
}
"""By the opcode of an `Apply`, and by the class of any other node."""


def surface(
    roots: Iterable[Scalar], stop: tuple[type[Scalar] | Opcode, ...] = (Reduce,)
) -> Iterator[Scalar]:
    """The nodes of `roots`, without what lies inside those whose class or opcode is in `stop`."""
    stack, seen = list(roots), set()
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            if (node.opcode or type(node)) not in stop:
                stack += scalar.eager_args(node)


def cost(roots: Iterable[Scalar], axis: DimExpr | None = None) -> int:
    """The work of one evaluation without its reductions, or of the part that varies with `axis`."""
    nodes = (x for x in surface(roots) if axis is None or axis.symbols <= x.axes)
    return sum(_COSTS.get(node.opcode or type(node), 1) for node in nodes)


def _typical(extent: Dim) -> int:
    """Of an extent that depends on axes. That of a block is taken in the first one."""
    axes = {DimExpr.symbol(x): 0 for x in scalar.axes_in([extent])}
    return dx.hint(extent) or dx.hint(dx.substitute(extent, axes))


def _count(extents: Iterable[Dim]) -> Dim:
    return dx.product(_typical(n) if scalar.axes_in([n]) else n for n in extents)


def nest_work(nest: Nest) -> Dim:
    if not nest.is_flat:
        return _count(dict(nest.axes).values()) * work(nest.body)
    each = cost(scalar.values_in(nest.body)) + STORE * len(nest.body)
    parts = [_count(dict(nest.axes).values()) * each]
    for node in nest.nodes:
        if isinstance(node, Reduce):
            outer = [n for axis, n in nest.axes if axis.symbols <= node.axes]
            parts.append(_count([*outer, *node.dims]) * (cost(node.args) + 1))
    return dx.total(parts)


def work(body: Body) -> Dim:
    parts: list[Dim] = []
    for s in body:
        if isinstance(s, Loop) and not Nest.of((s,)).axes:
            parts.append(_count([s.extent]) * work(s.body))
        elif isinstance(s, Bind | When | Scratch):
            parts.append(work(s.body))
        else:
            parts.append(1 if isinstance(s, Call | Barrier) else nest_work(Nest.of((s,))))
    return dx.total(parts)


def stride(load: Load, axis: DimExpr) -> Dim | None:
    """The distance between the elements that `load` reads along `axis`, if it is constant."""
    if any(axis.symbols <= x.axes for x in load.args):
        return None
    return dx.stride_along(load.offset, axis)


def is_dense(load: Load, axis: DimExpr) -> bool:
    """Whether `load` reads neighbours along `axis`, unless that turns out to be broadcast."""
    step = stride(load, axis)
    return step is not None and dx.bounds(step)[1] == 1 and dx.hint(step) == 1


def loads_along(nodes: Iterable[Scalar], axis: DimExpr) -> list[Load]:
    return [x for x in nodes if isinstance(x, Load) and axis.symbols <= x.axes]
