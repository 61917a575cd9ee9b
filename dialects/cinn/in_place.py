"""Primitives that write into the memory of their first operand, as a session's state needs.

Each has a result like any other op. Whoever adds one must see to it that nothing reads the
overwritten elements of the operand afterwards.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement
from ...shape_infer.dim_expr import Dim, Shape
from .. import scalar
from ..interfaces import Role
from ..scalar import Body, Operand, Stored
from ..sym import TensorType
from .indexing import Follow, Scatter
from .primitive import Primitive, same_dtype


class InPlace(Primitive):
    """Its `compute` writes only what changes."""

    role = Role.OPAQUE
    in_memory = (0,)


class Update(InPlace):
    """`x` with `rows` in place of its elements from `start` on, along `axis`."""

    name = "cinn_op.update"

    @staticmethod
    def infer(x: TensorType, rows: TensorType, *, axis: int, start: Dim) -> TensorType:
        same_dtype(x, rows)
        others = [[n for k, n in enumerate(y.shape) if k != axis] for y in (x, rows)]
        if axis not in range(x.rank) or x.rank != rows.rank or others[0] != others[1]:
            raise ShapeError(f"{rows.describe()} are no rows along axis {axis} of {x.describe()}")
        return x

    @staticmethod
    def requirements(
        x: TensorType, rows: TensorType, *, axis: int, start: Dim
    ) -> Iterator[Requirement]:
        reason = f"the rows must lie inside {x.describe()}"
        yield Requirement(start, ">=", 0, reason)
        yield Requirement(x.shape[axis], ">=", start + rows.shape[axis], reason)

    @staticmethod
    def compute(out: Stored, x: Operand, rows: Operand, *, axis: int, start: Dim) -> Body:
        axes, index = scalar.spatial_axes(rows.shape)
        place = [*index[:axis], index[axis] + start, *index[axis + 1 :]]
        return scalar.nest(axes, out.write(place, rows[index]))

    @staticmethod
    def reference(x: Any, rows: Any, *, axis: int, start: int) -> Any:
        result = np.array(x)
        result[*[slice(None)] * axis, start : start + rows.shape[axis]] = rows
        return result


class Overwrite(Update):
    """An update whose `rows` may be computed from those that they replace, so they are stored."""

    name = "cinn_op.overwrite"
    in_memory = (0, 1)


class Grow(Primitive):
    """A larger tensor that starts with the elements of `x`, in its memory if that has room.

    The other elements are undefined until an update writes them.
    """

    name = "cinn_op.grow"
    role = Role.MEMORY
    implied = ("shape",)

    @staticmethod
    def infer(x: TensorType, *, shape: Shape) -> TensorType:
        return TensorType.of(shape, x.dtype)

    @staticmethod
    def requirements(x: TensorType, *, shape: Shape) -> Iterator[Requirement]:
        yield Requirement(dx.product(shape), ">=", x.size, f"{x.describe()} cannot shrink")

    @staticmethod
    def reference(x: Any, *, shape: Any) -> Any:
        return np.pad(x.ravel(), (0, math.prod(shape) - x.size)).reshape(shape)


class ScatterInPlace(InPlace):
    """`cinn_op.scatter`, without its copy."""

    name = "cinn_op.scatter_in_place"
    infer = staticmethod(Scatter.infer)
    requirements = staticmethod(Scatter.requirements)
    reference = staticmethod(Scatter.reference)

    @staticmethod
    def compute(
        out: Stored, x: Operand, updates: Operand, *indices: Operand, follow: Follow, combine: str
    ) -> Body:
        return Scatter.writes(out, updates, indices, follow, combine)
