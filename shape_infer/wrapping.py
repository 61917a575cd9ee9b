"""Sizes that are held in an i32 tensor, where they wrap.

The wrapped value is exact, but it hides what a reshape or a slice needs to know: that the value
is the size. So where it is used as a size, it is required to fit and is unwrapped again.
"""

from typing import NamedTuple

from . import dim_expr as dx
from .dim_expr import Dim, DimExpr

LOWEST, HIGHEST = -(2**31), 2**31 - 1
_LARGEST_FACTOR = 1 << 16


class Wrapped(NamedTuple):
    """While `size` fits in 32 bits, the remainder that wraps it equals `remainder`."""

    size: Dim
    remainder: Dim


def _is_size(dim: DimExpr) -> bool:
    """Whether `dim` is like the extent of a tensor, and unlike arithmetic that overflows."""
    return all(
        len(set(atoms)) == len(atoms) and abs(factor) <= _LARGEST_FACTOR
        for atoms, factor in dim.terms.items()
    )


def wrap(dim: DimExpr, known: dict[DimExpr, Wrapped]) -> Dim:
    """`dim` as an i32. If it is like a size, `known` learns how to undo this."""
    if dim.bounds[0] >= LOWEST and dim.bounds[1] <= HIGHEST:
        return dim
    wrapped = (dim - LOWEST) % 2**32 + LOWEST
    if isinstance(wrapped, DimExpr) and len(wrapped.atoms) == 1 and _is_size(dim):
        scale, offset = dx.split_linear(wrapped, wrapped.atoms[0]) or (1, 0)
        known.setdefault(wrapped.atoms[0], Wrapped(dim, (dim - offset) // scale))
    return wrapped


def unwrap(dim: Dim, known: dict[DimExpr, Wrapped], sizes: list[Dim]) -> Dim:
    """What `dim` is if nothing wraps. The sizes that must then fit are added to `sizes`."""

    def change(atom: DimExpr) -> Dim:
        if atom in known:
            sizes.append(unwrap(known[atom].size, known, sizes))
            return unwrap(known[atom].remainder, known, sizes)
        if not atom.args:
            return atom
        return dx.CONSTRUCTORS[atom.kind](*(unwrap(arg, known, sizes) for arg in atom.args))

    return dx.rebuild(dim, change) if known else dim
