"""Primitives whose indices come from data.

`follow` has an entry for each axis of the indexed tensor: the axis of the indices whose position
is used there, or `none` to take the value of the next index operand. Values are clamped, so that
no access is stray; `cinn_op.assert` reports those that were out of range.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement
from ...shape_infer.dim_expr import Dim, Shape
from .. import scalar
from ..interfaces import Accumulate, Role
from ..scalar import Body, LoopKind, Operand, Scalar, Stored
from ..sym import TensorType
from .numerics import COMBINE, Array, wide
from .primitive import Primitive, per_axis, same_dtype, same_shape

if TYPE_CHECKING:
    from ..graph import Tensor

Follow = tuple[int | None, ...]


def _check(x: TensorType, indices: Sequence[TensorType], follow: Follow) -> None:
    per_axis(x, follow=follow)
    same_shape(*indices)
    if not indices or len(indices) != follow.count(None):
        raise ShapeError("expected one index operand for each `none` in follow, and at least one")
    if any(index.dtype is not DType.i64 for index in indices):
        raise ShapeError("indices must be i64")
    if not set(follow) <= {None, *range(indices[0].rank)}:
        raise ShapeError(f"follow names an axis that {indices[0].describe()} lacks")


def _requirements(x: TensorType, indices: TensorType, follow: Follow) -> Iterator[Requirement]:
    for dim, axis in zip(x.shape, follow, strict=True):
        if axis is None:
            reason = f"an empty axis of {x.describe()} cannot be indexed"
            yield Requirement(dim, ">=", dx.minimum(indices.size, 1), reason)
        else:
            reason = f"{x.describe()} must cover the indices, which are {indices.describe()}"
            yield Requirement(dim, ">=", indices.shape[axis], reason)


def _address(
    index: Shape, x: Stored, indices: Sequence[Operand], follow: Follow
) -> tuple[Shape, Scalar]:
    values = iter(indices)

    def clamped(size: Dim) -> Scalar:
        position = scalar.apply("maximum", next(values)[index], 0)
        return scalar.apply("minimum", position, scalar.index_value(size - 1))

    return x.locate([clamped(n) if a is None else index[a] for n, a in zip(x.shape, follow)])


def _picks(indices: Sequence[Tensor], follow: Follow) -> list[Any]:
    """As `Graph.gather` takes them."""
    values = iter(indices)
    return [next(values) if axis is None else axis for axis in follow]


def _places(x: Array, indices: Sequence[Array], follow: Follow) -> tuple[Array, ...]:
    """As NumPy's advanced indexing takes them."""
    grid, values = np.indices(indices[0].shape, sparse=True), iter(indices)
    picks = [next(values).clip(0, n - 1) if a is None else grid[a] for a, n in zip(follow, x.shape)]
    return np.broadcast_arrays(*picks, indices[0])[:-1]


class Gather(Primitive):
    """Reads one element of `x` for each element of the indices."""

    name = "cinn_op.gather"
    role = Role.ELEMENTWISE
    in_memory = (0,)
    commutes_with_wrapping = True

    @staticmethod
    def infer(x: TensorType, *indices: TensorType, follow: Follow) -> TensorType:
        _check(x, indices, follow)
        return TensorType.of(indices[0].shape, x.dtype)

    @staticmethod
    def requirements(x: TensorType, *indices: TensorType, follow: Follow) -> Iterator[Requirement]:
        return _requirements(x, indices[0], follow)

    @staticmethod
    def compute(index: Shape, x: Stored, *indices: Operand, follow: Follow) -> Scalar:
        return x.read(*_address(index, x, indices, follow))

    @staticmethod
    def reference(x: Array, *indices: Array, follow: Follow) -> Array:
        return x[_places(x, indices, follow)]

    @staticmethod
    def track(x: Any, *indices: Any, follow: Follow) -> Any:
        if not x.size or not all(isinstance(i, int) for values in indices for i in values.flat):
            return None
        grid, values = np.indices(indices[0].shape), iter(indices)
        picks = [next(values).astype(np.int64) if a is None else grid[a] for a in follow]
        return x[tuple(np.clip(pick, 0, n - 1) for pick, n in zip(picks, x.shape, strict=True))]

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor, *indices: Tensor, follow: Follow) -> list[Any]:
        picks = _picks(indices, follow)
        share = Accumulate(lambda total: grad.graph.scatter(total, picks, grad, "sum"))
        return [share, *[None] * len(indices)]


class Scatter(Primitive):
    """`x` with each update written to its place in turn, or combined with what is there."""

    name = "cinn_op.scatter"
    role = Role.OPAQUE

    @staticmethod
    def infer(
        x: TensorType, updates: TensorType, *indices: TensorType, follow: Follow, combine: str
    ) -> TensorType:
        _check(x, indices, follow)
        same_shape(updates, *indices)
        same_dtype(x, updates)
        if combine not in ("set", "sum", "prod", "max", "min"):
            raise ShapeError(f"combine must be set, sum, prod, max or min, not {combine!r}")
        return x

    @staticmethod
    def requirements(
        x: TensorType, updates: TensorType, *indices: TensorType, follow: Follow, combine: str
    ) -> Iterator[Requirement]:
        return _requirements(x, updates, follow)

    @staticmethod
    def compute(
        out: Stored, x: Operand, updates: Operand, *indices: Operand, follow: Follow, combine: str
    ) -> Body:
        axes, index = scalar.spatial_axes(out.shape)
        copy = scalar.nest(axes, out.write(index, x[index]))
        return copy + Scatter.writes(out, updates, indices, follow, combine)

    @staticmethod
    def writes(
        out: Stored, updates: Operand, indices: Sequence[Operand], follow: Follow, combine: str
    ) -> Body:
        axes, index = scalar.spatial_axes(updates.shape)
        place, offset = _address(index, out, indices, follow)
        value = updates[index]
        if out.dtype is DType.bool:
            combine = {"sum": "max", "prod": "min"}.get(combine, combine)
        if combine != "set":
            value = scalar.apply(scalar.COMBINERS[combine], out.read(place, offset), value)
        # Updates that differ along a followed axis never meet.
        followed = {index[axis] for axis in follow if axis is not None}
        body: Body = (out.write(place, value, offset),)
        for name, extent in reversed(axes):
            body = scalar.nest(
                ((name, extent),),
                *body,
                kind=LoopKind.FREE if name in followed else LoopKind.SERIAL,
            )
        return body

    @staticmethod
    def reference(x: Array, updates: Array, *indices: Array, follow: Follow, combine: str) -> Array:
        result, places = np.array(wide(x)), _places(x, indices, follow)
        if combine == "set":
            result[tuple(place.ravel() for place in places)] = updates.ravel()
        else:
            COMBINE[combine].at(result, places, wide(updates))
        return result

    @staticmethod
    def gradient(
        grad: Tensor, y: Tensor, x: Tensor, updates: Tensor, *indices: Tensor, follow: Follow,
        combine: str,
    ) -> list[Any]:  # fmt: skip
        graph, picks = grad.graph, _picks(indices, follow)
        if combine == "sum":
            shares = [grad, graph.gather(grad, picks)]
        elif combine == "set":
            taken = graph.gather(grad, picks)
            if any(size != 1 for axis, size in enumerate(updates.shape) if axis not in follow):
                turn = graph.iota([updates.size]).viewed_as(updates.shape)
                last = graph.scatter(graph.fill(x.shape, 0, DType.i64), picks, turn, "max")
                taken = graph.where(graph.gather(last, picks).eq(turn), taken, 0)
            shares = [graph.scatter(grad, picks, graph.fill(updates.shape, 0, x.dtype)), taken]
        elif combine == "prod":
            raise UnsupportedError("a scatter that multiplies has no gradient")
        else:
            stays, wins = x.eq(y), updates.eq(graph.gather(y, picks))
            share = grad / graph.scatter(stays.cast(x.dtype), picks, wins.cast(x.dtype), "sum")
            shares = [
                graph.where(stays, share, 0),
                graph.where(wins, graph.gather(share, picks), 0),
            ]
        return [*shares, *[None] * len(indices)]
