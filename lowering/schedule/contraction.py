"""The operands and the axes of a contraction, whatever views and epilogue surround it."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...dialects import scalar
from ...dialects.scalar import DOTS, Axes, Choose, Dot, Load, Opcode, Reduce, ReduceKind, Scalar
from ...dialects.scalar.structured import RANGE_FACTS
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .costs import surface
from .steps import Nest


def plain_load(x: Scalar) -> Load | None:
    """The load that `x` is, apart from a cast and what is stated of its range and its layout."""
    x = scalar.without_cast(x)
    while x.opcode in (*RANGE_FACTS, Opcode.PANEL):
        x = x.args[0] if x.args[0].opcode is not Opcode.CAST else x.args[0].args[0]
    return x if isinstance(x, Load) and x.dynamic is None else None


def dense_axis(nest: Nest) -> DimExpr | None:
    """The axis along which the nest's first store writes neighbours, or else its last axis."""
    axes = [axis for axis, _ in reversed(nest.axes)]
    dense = (x for s in nest.stores[:1] for x in axes if dx.stride_along(s.offset, x) == 1)
    return next(dense, axes[0] if axes else None)


class Grouping(NamedTuple):
    """`depth` runs over groups, and the operands depend on the `member` of one."""

    instruction: Opcode
    depth: Axes
    member: DimExpr
    chain: int = 1
    """How many groups in a row may be summed in i16. It divides the last extent of `depth`."""

    @property
    def dot(self) -> Dot:
        return DOTS[self.instruction]

    def is_dense(self, offset: Dim) -> bool:
        return dx.stride_along(offset, self.member) == 1

    def word(self, x: Load, dtype: DType) -> Scalar:
        """The members of the group that `x` reads, as the bits of one `dtype`."""
        bits = DType[f"u{x.dtype.bits}"]
        members = (scalar.substitute(x, {self.member: n}) for n in range(self.dot.group))
        parts = (y.bits_as(bits).to(dtype) << n * bits.bits for n, y in enumerate(members))
        return functools.reduce(operator.or_, parts)


@dataclass(frozen=True)
class Contraction:
    """`dot` sums `a * b` over `depth`. Only `a` varies along `rows`, and only `b` along `column`.

    `column` is by default the axis along which results are stored densely. `batch` has all others.
    """

    nest: Nest
    dot: Reduce
    a: Scalar
    b: Scalar
    batch: Axes
    rows: Axes
    column: DimExpr
    columns: Dim
    grouping: Grouping | None = None
    """Set if an instruction takes several elements of the depth at once."""

    @property
    def depth(self) -> Axes:
        return self.grouping.depth if self.grouping else self.dot.loops

    @property
    def instruction(self) -> Opcode | None:
        return self.grouping.instruction if self.grouping else None

    @property
    def chain(self) -> int:
        return self.grouping.chain if self.grouping else 1

    def grouped(self, instruction: Opcode, member: DimExpr) -> Contraction | None:
        """With a depth that counts groups of elements, if it has whole ones."""
        *outer, (axis, extent) = self.depth
        group = DOTS[instruction].group
        if extent % group != 0:
            return None
        depth = (*outer, (axis, extent // group))
        step = {axis: axis * group + member if extent != group else member}
        if extent == group and outer:
            depth = depth[:-1]
        a, b = (scalar.substitute(x, step) for x in (self.a, self.b))
        return replace(self, a=a, b=b, grouping=Grouping(instruction, depth, member))

    @staticmethod
    def of(nest: Nest, column: DimExpr | None = None) -> Contraction | None:
        found = nest.reductions
        return (
            Contraction.around(nest, found[0], found[0].body, column) if len(found) == 1 else None
        )

    @staticmethod
    def around(
        nest: Nest, dot: Reduce, product: Scalar, column: DimExpr | None = None
    ) -> Contraction | None:
        """`product` is the body of `dot`, or that of the reduction inside it."""
        column = dense_axis(nest) if column is None else column
        if column is None or dot.kind is not ReduceKind.DOT:
            return None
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
