"""Primitives that move elements: all are index arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement
from ...shape_infer.dim_expr import Dim, Shape
from ...shape_infer.rules import reshape_index, window_count
from .. import scalar
from ..interfaces import Accumulate, Role
from ..scalar import Operand, Scalar
from ..sym import TensorType
from .numerics import Array
from .primitive import Primitive, per_axis, same_dtype

if TYPE_CHECKING:
    from ..graph import Tensor

Ints = tuple[int, ...]


class Reshape(Primitive):
    """The same elements in the same order."""

    name = "cinn_op.reshape"
    role = Role.VIEW
    implied = ("shape",)

    @staticmethod
    def infer(x: TensorType, *, shape: Shape) -> TensorType:
        return TensorType.of(shape, x.dtype)

    @staticmethod
    def requirements(x: TensorType, *, shape: Shape) -> Iterator[Requirement]:
        old, new = list(x.shape), []
        for dim in shape:  # Equal factors cancel, unless they may be 0.
            if dim in old and dx.bounds(dim)[0] > 0:
                old.remove(dim)
            else:
                new.append(dim)
        reason = f"{x.describe()} must have as many elements as {list(shape)}"
        yield Requirement(dx.product(old), "==", dx.product(new), reason)

    @staticmethod
    def compute(index: Shape, x: Operand, *, shape: Shape) -> Scalar:
        return x[reshape_index(index, shape, x.shape)]

    @staticmethod
    def reference(x: Array, *, shape: Any) -> Array:
        return x.reshape(shape)

    track = reference

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor, *, shape: Shape) -> list[Any]:
        return [grad.graph.emit(Reshape, grad, shape=x.shape, proved=True)]


class Transpose(Primitive):
    """Result axis `i` is input axis `perm[i]`."""

    name = "cinn_op.transpose"
    role = Role.VIEW

    @staticmethod
    def infer(x: TensorType, *, perm: Ints) -> TensorType:
        if sorted(perm) != list(range(x.rank)):
            raise ShapeError(f"perm {list(perm)} must name each axis of {x.describe()} once")
        return TensorType.of([x.shape[axis] for axis in perm], x.dtype)

    @staticmethod
    def compute(index: Shape, x: Operand, *, perm: Ints) -> Scalar:
        return x[[index[perm.index(axis)] for axis in range(len(perm))]]

    @staticmethod
    def reference(x: Array, *, perm: Ints) -> Array:
        return x.transpose(perm)

    track = reference

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor, *, perm: Ints) -> list[Any]:
        return [grad.transpose([perm.index(axis) for axis in range(x.rank)])]


class Broadcast(Primitive):
    """Input axis `i` becomes result axis `axes[i]`, and is repeated if its size is 1."""

    name = "cinn_op.broadcast"
    role = Role.VIEW
    implied = ("shape",)

    @staticmethod
    def infer(x: TensorType, *, axes: Ints, shape: Shape) -> TensorType:
        per_axis(x, axes=axes)
        if list(axes) != sorted(set(axes) & set(range(len(shape)))):
            raise ShapeError(f"axes {list(axes)} must rise, and stay below rank {len(shape)}")
        return TensorType.of(shape, x.dtype)

    @staticmethod
    def requirements(x: TensorType, *, axes: Ints, shape: Shape) -> Iterator[Requirement]:
        for dim, axis in zip(x.shape, axes, strict=True):
            if dim not in (1, shape[axis]):
                reason = f"{x.describe()} must broadcast to {list(shape)}"
                yield Requirement(dim, "broadcasts to", shape[axis], reason)

    @staticmethod
    def compute(index: Shape, x: Operand, *, axes: Ints, shape: Shape) -> Scalar:
        # Where only the run decides whether an axis is repeated, its stride is 0 or 1.
        steps = [
            1 if d == shape[a] else dx.minimum(d - 1, 1) for d, a in zip(x.shape, axes, strict=True)
        ]
        return x[[index[axis] * step for axis, step in zip(axes, steps, strict=True)]]

    @staticmethod
    def reference(x: Array, *, axes: Ints, shape: Any) -> Array:
        added = [axis for axis in range(len(shape)) if axis not in axes]
        return np.broadcast_to(np.expand_dims(x, added), shape)

    track = reference

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor, *, axes: Ints, shape: Shape) -> list[Any]:
        return [grad.unbroadcast(x.shape, axes)]


class Slice(Primitive):
    """Result index `i` reads `start + i*step`, which must be in range."""

    name = "cinn_op.slice"
    role = Role.VIEW
    implied = ("shape",)

    @staticmethod
    def infer(x: TensorType, *, start: Shape, step: Shape, shape: Shape) -> TensorType:
        per_axis(x, start=start, step=step, shape=shape)
        return TensorType.of(shape, x.dtype)

    @staticmethod
    def requirements(
        x: TensorType, *, start: Shape, step: Shape, shape: Shape
    ) -> Iterator[Requirement]:
        reason = f"a slice must lie inside {x.describe()}"
        for dim, first, stride, count in zip(x.shape, start, step, shape, strict=True):
            if (first, stride, count) == (0, 1, dim):
                continue
            used = 1 if stride == 1 else dx.minimum(count, 1)
            ends = (first, first + (count - 1) * stride)
            low, high = (first, ends[1]) if stride == 1 else (dx.minimum(*ends), dx.maximum(*ends))
            yield Requirement(low * used, ">=", 0, reason)
            yield Requirement(dim, ">=", (high + 1) * used, reason)

    @staticmethod
    def compute(index: Shape, x: Operand, *, start: Shape, step: Shape, shape: Shape) -> Scalar:
        return x[[first + i * stride for i, first, stride in zip(index, start, step, strict=True)]]

    @staticmethod
    def reference(x: Array, *, start: Ints, step: Ints, shape: Ints) -> Array:
        for axis, (first, stride, count) in enumerate(zip(start, step, shape)):
            if stride > 0:
                x = x[*[slice(None)] * axis, first : first + stride * count : stride]
            else:
                x = np.take(x, first + stride * np.arange(count), axis)
        return x

    @staticmethod
    def track(x: Any, *, start: Any, step: Any, shape: Any) -> Any:
        if not all(isinstance(n, int) for n in start + step):
            return None
        picks = [a + b * np.arange(n) for a, b, n in zip(start, step, shape, strict=True)]
        return x[np.ix_(*picks)]

    @staticmethod
    def gradient(
        grad: Tensor, y: Tensor, x: Tensor, *, start: Shape, step: Shape, shape: Shape
    ) -> list[Any]:
        graph, low, high = grad.graph, list(start), []
        for axis, (dim, first, stride, count) in enumerate(zip(x.shape, start, step, shape)):
            if (first, stride, count) == (dim - 1, -1, dim):
                grad, low[axis] = grad.flip(axis), 0
            elif stride != 1:
                places = (graph.iota([count]) * stride + first).broadcast(grad.shape, [axis])
                picks = [places if n == axis else n for n in range(x.rank)]
                zeros = graph.fill(_moved(grad.shape, axis, dim), 0, x.dtype)
                grad, low[axis] = graph.scatter(zeros, picks, grad, "sum"), 0
            high.append(dim - low[axis] - grad.shape[axis])
        return [grad.pad(low, high)]


class Window(Primitive):
    """Each of `axes` counts the windows that fit along it; the windows' own axes come last."""

    name = "cinn_op.window"
    role = Role.VIEW

    @staticmethod
    def infer(
        x: TensorType, *, axes: Ints, size: Shape, stride: Ints, dilation: Ints
    ) -> TensorType:
        if not len(axes) == len(size) == len(stride) == len(dilation):
            raise ShapeError("size, stride and dilation must have an entry for each windowed axis")
        if min(stride + dilation, default=1) < 1 or not set(axes) <= set(range(x.rank)):
            raise ShapeError("strides and dilations must be positive, and axes in range")
        shape = list(x.shape)
        for axis, window in zip(axes, zip(size, stride, dilation), strict=True):
            shape[axis] = window_count(shape[axis], *window)
            if dx.bounds(shape[axis])[1] < 0:
                raise ShapeError(f"a window of {list(size)} does not fit in {x.describe()}")
        return TensorType.of([*shape, *size], x.dtype)

    @staticmethod
    def requirements(
        x: TensorType, *, axes: Ints, size: Shape, stride: Ints, dilation: Ints
    ) -> Iterator[Requirement]:
        for axis, window in zip(axes, zip(size, stride, dilation), strict=True):
            reason = f"the number of windows along axis {axis} must not be negative"
            yield Requirement(window_count(x.shape[axis], *window), ">=", 0, reason)

    @staticmethod
    def compute(
        index: Shape, x: Operand, *, axes: Ints, size: Shape, stride: Ints, dilation: Ints
    ) -> Scalar:
        source, offsets = list(index[: len(x.shape)]), index[len(x.shape) :]
        for axis, offset, step, gap in zip(axes, offsets, stride, dilation, strict=True):
            source[axis] = source[axis] * step + offset * gap
        return x[source]

    @staticmethod
    def reference(x: Array, *, axes: Ints, size: Ints, stride: Ints, dilation: Ints) -> Array:
        for axis, count, step, gap in zip(axes, size, stride, dilation):
            starts = np.arange((x.shape[axis] - gap * (count - 1) - 1) // step + 1) * step
            taps = starts[:, None] + gap * np.arange(count)
            x = np.moveaxis(np.take(x, taps, axis), axis + 1, -1)
        return x

    @staticmethod
    def gradient(
        grad: Tensor, y: Tensor, x: Tensor, *, axes: Ints, size: Shape, stride: Ints, dilation: Ints
    ) -> list[Any]:
        """The windows' own axes move before the channels, so that those can fill the lanes."""
        graph, after, count = grad.graph, max(axes, default=-1) + 1, len(axes)
        grad = grad.transpose([*range(after), *range(x.rank, y.rank), *range(after, x.rank)])
        picks: list[Any] = [*range(after), *range(after + count, y.rank)]
        for own, (axis, step, gap) in enumerate(zip(axes, stride, dilation), after):
            picks[axis] = graph.iota(grad.shape, axis) * step + graph.iota(grad.shape, own) * gap
        return [Accumulate(lambda total: graph.scatter(total, picks, grad, "sum"))]


def _moved(index: Shape, axis: int, value: Dim) -> Shape:
    return (*index[:axis], value, *index[axis + 1 :])


class Concat(Primitive):
    name = "cinn_op.concat"
    role = Role.GUARDED

    @staticmethod
    def infer(*xs: TensorType, axis: int) -> TensorType:
        if not xs or any(axis not in range(x.rank) for x in xs):
            raise ShapeError(f"concat needs operands that have an axis {axis}")
        same_dtype(*xs)
        if len({_moved(x.shape, axis, 0) for x in xs}) > 1:
            found = " and ".join(x.describe() for x in xs)
            raise ShapeError(f"operands may differ along axis {axis} alone, but are {found}")
        total = dx.total(x.shape[axis] for x in xs)
        return TensorType.of(_moved(xs[0].shape, axis, total), xs[0].dtype)

    @staticmethod
    def compute(index: Shape, *xs: Operand, axis: int) -> Scalar:
        def among(parts: tuple[Operand, ...], position: Dim) -> Scalar:
            if len(parts) == 1:
                return parts[0][_moved(index, axis, position)]
            low, high = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            past = position - dx.total(x.shape[axis] for x in low)
            return scalar.choose(scalar.at_least(past, 0), among(high, past), among(low, position))

        return among(xs, index[axis])

    @staticmethod
    def reference(*xs: Array, axis: int) -> Array:
        return np.concatenate(xs, axis)

    track = reference

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, *xs: Tensor, axis: int) -> list[Any]:
        starts = itertools.accumulate((x.shape[axis] for x in xs), initial=0)
        return [grad.narrow(axis, start, x.shape[axis]) for start, x in zip(starts, xs)]


class Pad(Primitive):
    """Adds `low` and `high` copies of `value` along each axis. Neither may be negative."""

    name = "cinn_op.pad"
    role = Role.GUARDED

    @staticmethod
    def infer(x: TensorType, *, low: Shape, high: Shape, value: Dim | float) -> TensorType:
        per_axis(x, low=low, high=high)
        return TensorType.of(map(dx.total, zip(low, x.shape, high, strict=True)), x.dtype)

    @staticmethod
    def requirements(
        x: TensorType, *, low: Shape, high: Shape, value: float
    ) -> Iterator[Requirement]:
        return (Requirement(n, ">=", 0, "padding must not be negative") for n in low + high)

    @staticmethod
    def compute(index: Shape, x: Operand, *, low: Shape, high: Shape, value: float) -> Scalar:
        source = [i - before for i, before in zip(index, low, strict=True)]
        result, outside = x[source], scalar.number(value, x.dtype)
        for i, dim, before, after in reversed(list(zip(source, x.shape, low, high, strict=True))):
            if after != 0:
                result = scalar.choose(scalar.below(i, dim), result, outside)
            if before != 0:
                result = scalar.choose(scalar.at_least(i, 0), result, outside)
        return result

    @staticmethod
    def reference(x: Array, *, low: Ints, high: Ints, value: float) -> Array:
        return np.pad(x, list(zip(low, high)), constant_values=np.array(value, x.dtype))

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor, *, low: Shape, **_: Any) -> list[Any]:
        return [grad.graph.emit(Slice, grad, start=low, step=[1] * x.rank, shape=x.shape)]
