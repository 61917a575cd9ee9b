"""Estimates of work, in elementwise operations, and what loads look like along an axis."""

from collections.abc import Iterable, Iterator

from ...dialects import scalar
from ...dialects.scalar import Body, Loop, Scalar, Scratch, When
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .steps import Nest

STORE = 3
_COSTS = {
    **dict.fromkeys(("const", "bitcast", "keep", "prefetch", "reduce"), 0),
    **dict.fromkeys(("divide", "sqrt"), 8),
    **dict.fromkeys(("expm1", "tanh", "erf", "log", "log1p", "atan"), 24),
    **dict.fromkeys(("pow", "sin", "cos", "tan", "fmod", "remainder"), 64),
    **dict.fromkeys(("floor_divide", "trunc_divide"), 64),
    "exp": 14,
    "load": 3,
}


def surface(roots: Iterable[Scalar], stop: tuple[str, ...] = ("reduce",)) -> Iterator[Scalar]:
    """The nodes of `roots`, without what lies inside nodes of the kinds in `stop`."""
    stack, seen = list(roots), set()
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack += () if node.kind in stop else node.args[:: 2 if node.kind == "rare" else 1]


def cost(roots: Iterable[Scalar], axis: DimExpr | None = None) -> int:
    """The work of one evaluation without its reductions, or of the part that varies with `axis`."""
    nodes = (x for x in surface(roots) if axis is None or axis.symbols <= x.axes)
    return sum(_COSTS.get(node.kind, 1) for node in nodes)


def _count(extents: Iterable[Dim]) -> Dim:
    return dx.product(dx.hint(n) if scalar.axes_in([n]) else n for n in extents)


def nest_work(nest: Nest) -> Dim:
    if not nest.is_flat:
        return _count(dict(nest.axes).values()) * work(nest.body)
    each = cost(scalar.values_in(nest.body)) + STORE * len(nest.body)
    parts = [_count(dict(nest.axes).values()) * each]
    for node in nest.nodes:
        if node.kind == "reduce":
            outer = [n for axis, n in nest.axes if axis.symbols <= node.axes]
            parts.append(_count([*outer, *node.dims]) * (cost(node.args) + 1))
    return dx.total(parts)


def work(body: Body) -> Dim:
    parts: list[Dim] = []
    for s in body:
        if isinstance(s, Loop) and not Nest.of((s,)).axes:
            parts.append(_count([s.extent]) * work(s.body))
        elif isinstance(s, When | Scratch):
            parts.append(work(s.body))
        else:
            parts.append(1 if isinstance(s, scalar.Call) else nest_work(Nest.of((s,))))
    return dx.total(parts)


def stride(load: Scalar, axis: DimExpr) -> Dim | None:
    """The distance between the elements that `load` reads along `axis`, if it is constant."""
    if any(axis.symbols <= x.axes for x in load.args):
        return None
    return dx.stride_along(load.info[1], axis)


def is_dense(load: Scalar, axis: DimExpr) -> bool:
    """Whether `load` reads neighbours along `axis`, unless that turns out to be broadcast."""
    step = stride(load, axis)
    return step is not None and dx.bounds(step)[1] == 1 and dx.hint(step) == 1


def loads_along(nodes: Iterable[Scalar], axis: DimExpr) -> list[Scalar]:
    return [x for x in nodes if x.kind == "load" and axis.symbols <= x.axes]
