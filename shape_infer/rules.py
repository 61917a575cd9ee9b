"""Shape and index rules that several ops share."""

from collections.abc import Iterable, Sequence

from ..errors import ShapeError
from . import dim_expr as dx
from .dim_expr import Dim, Shape
from .prover import Prover

OPEN_END = 2**31 - 1
"""Exporters spell an open slice bound as a 32- or 64-bit extreme. From here on, a bound is open."""


def normalize_axis(axis: Dim, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normalize_axes(axes: Iterable[Dim], rank: int) -> tuple[int, ...]:
    found = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(found)) != len(found):
        raise ShapeError(f"axes {list(found)} name an axis twice")
    return found


def strides(shape: Sequence[Dim]) -> Shape:
    return tuple(dx.product(shape[axis + 1 :]) for axis in range(len(shape)))


def linearize(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major offset of `index`. Undoes `delinearize` without leaving a division."""
    offset = dx.total(i * stride for i, stride in zip(index, strides(shape), strict=True))
    expanded = dx.without_mod(offset)
    return expanded if len(str(expanded)) < len(str(offset)) else offset


def delinearize(offset: Dim, shape: Sequence[Dim]) -> Shape:
    if 0 in shape or not shape:
        return (0,) * len(shape)
    index: list[Dim] = []
    for extent in reversed(shape[1:]):
        index.append(offset % extent)
        offset = offset // extent
    return (offset, *reversed(index))


def reshape_runs(source: Shape, result: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs the shortest runs of source and result axes that hold equally many elements.

    Axes of size 1 are in no run.
    """
    left = [axis for axis, dim in enumerate(source) if dim != 1]
    right = [axis for axis, dim in enumerate(result) if dim != 1]
    runs: list[tuple[list[int], list[int]]] = []
    while left and right and 0 not in source:
        counts = {dx.product(source[a] for a in left[:n]): n for n in range(len(left), 0, -1)}
        for m in range(1, len(right)):
            n = counts.get(dx.product(result[a] for a in right[:m]))
            if n and n < len(left):
                runs.append((left[:n], right[:m]))
                left, right = left[n:], right[m:]
                break
        else:
            break
    return [*runs, (left, right)] if left or right else runs


def window_count(size: Dim, window: Dim, stride: int, dilation: int) -> Dim:
    """How many whole windows fit in `size`."""
    return (size - dilation * (window - 1) - 1) // stride + 1


def reshape_index(index: Sequence[Dim], shape: Shape, other: Shape) -> Shape:
    """The index in `other` of the element that is at `index` in `shape`."""
    result: list[Dim] = [0] * len(other)
    for targets, sources in reshape_runs(other, shape):
        offset = linearize([index[a] for a in sources], [shape[a] for a in sources])
        parts = delinearize(offset, [other[a] for a in targets])
        for axis, part in zip(targets, parts, strict=True):
            result[axis] = part
    return tuple(result)


def slice_range(
    prover: Prover, size: Dim, start: Dim | None, stop: Dim | None, step: int
) -> tuple[Dim, Dim]:
    """The first index and the length of `[start:stop:step]` on an axis of `size`."""
    if step == 0:
        raise ShapeError("the step of a slice must not be 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= OPEN_END and not isinstance(size, int):
            return high if bound > 0 else low
        if prover.nonnegative(bound):
            return prover.simplify(dx.minimum(bound, high))
        if prover.nonnegative(-bound - 1):
            return prover.simplify(dx.maximum(bound + size, low))
        negative = dx.minimum(dx.maximum(-bound, 0), 1)
        return dx.maximum(dx.minimum(bound + size * negative, high), low)

    first = clamp(start, low if step > 0 else high)
    last = clamp(stop, high if step > 0 else low)
    span = last - first if step > 0 else first - last
    return first, prover.simplify(dx.maximum(dx.ceildiv(span, abs(step)), 0))
