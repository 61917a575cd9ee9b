"""Recognises a matrix product in a nest of loops, whatever views and epilogue surround it."""

from __future__ import annotations

from dataclasses import dataclass

from ...dialects import scalar
from ...dialects.scalar import Axes, Choose, Load, Opcode, Reduce, ReduceKind, Scalar
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .costs import surface
from .steps import Nest


def plain_load(x: Scalar) -> Load | None:
    """The load that `x` is, apart from a cast."""
    x = scalar.without_cast(x)
    return x if isinstance(x, Load) and x.dynamic is None else None


def dense_axis(nest: Nest) -> DimExpr | None:
    """The axis along which the nest's first store writes neighbours, or else its last axis."""
    axes = [axis for axis, _ in reversed(nest.axes)]
    dense = (x for s in nest.stores[:1] for x in axes if dx.stride_along(s.offset, x) == 1)
    return next(dense, axes[0] if axes else None)


@dataclass(frozen=True)
class Contraction:
    """`dot` sums `a * b` over `depth`. Only `a` varies along `rows`, and only `b` along `column`.

    `column` is the axis along which results are stored densely, and `batch` holds all other axes.
    """

    nest: Nest
    dot: Reduce
    a: Scalar
    b: Scalar
    batch: Axes
    rows: Axes
    column: DimExpr
    columns: Dim

    @property
    def depth(self) -> Axes:
        return self.dot.loops

    @staticmethod
    def of(nest: Nest) -> Contraction | None:
        found = nest.reductions
        column = dense_axis(nest)
        if len(found) != 1 or column is None or found[0].kind is not ReduceKind.DOT:
            return None
        dot, product = found[0], found[0].body
        unguarded = set(surface(scalar.values_in(nest.body), (Choose, Reduce)))
        if (
            product.opcode is not Opcode.MULTIPLY
            or dot not in unguarded
            or scalar.axes_in(dot.dims)
        ):
            return None
        a, b = sorted(product.args, key=lambda x: column.symbols <= x.axes)
        if column.symbols <= a.axes or not column.symbols <= b.axes:
            return None
        others = [pair for pair in nest.axes if pair[0] is not column]
        rows = tuple(pair for pair in others if not pair[0].symbols <= b.axes)
        batch = tuple(pair for pair in others if pair not in rows)
        return Contraction(nest, dot, a, b, batch, rows, column, dict(nest.axes)[column])
