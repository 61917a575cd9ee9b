"""The values that an index takes over loops, bounded by expressions in what stays fixed."""

from collections.abc import Mapping

from . import dim_expr as dx
from .dim_expr import Dim, DimExpr

Span = tuple[Dim, Dim]


def span(dim: Dim, extents: Mapping[DimExpr, Dim]) -> Span | None:
    """The least and most that `dim` may be while each axis runs below its extent, if known."""
    if not isinstance(dim, DimExpr) or not any(x.symbols <= dim.symbols for x in extents):
        return dim, dim
    if dim.kind == "symbol":
        found = span(extents[dim], extents)
        return found and (0, found[1] - 1)
    parts = {x: found for x in dim.args or dim.atoms if (found := span(x, extents))}
    if len(parts) < len(set(dim.args or dim.atoms)) or dim.kind == "broadcast":
        return None
    if dim.kind in ("min", "max"):
        low, high = (dx.CONSTRUCTORS[dim.kind](*side) for side in zip(*parts.values()))
        return low, high
    if dim.args:
        (low, high), (divisor, other) = (parts[x] for x in dim.args)
        if divisor != other or dx.bounds(divisor)[0] < 0:
            return None
        if dim.kind == "mod":
            return 0, divisor - 1
        return low // dx.maximum(divisor, 1), high // dx.maximum(divisor, 1)
    low = high = 0
    for atoms, coefficient in dim.terms.items():
        varying = [x for x in atoms if parts[x] != (x, x)]
        if len(varying) > 1 and any(dx.bounds(parts[x][0])[0] < 0 for x in varying):
            return None
        scale = coefficient * dx.product(x for x in atoms if x not in varying)
        a, b = (scale * dx.product(parts[x][side] for x in varying) for side in (0, 1))
        if dx.bounds(scale)[0] < 0:
            a, b = (b, a) if dx.bounds(scale)[1] <= 0 else (dx.minimum(a, b), dx.maximum(a, b))
        low, high = low + a, high + b
    return low, high
