"""The inputs of end-to-end tests, and the comparisons of their results, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, ShapeError
from ..runtime.dtypes import DType
from .bounds import wide
from .comparison import difference
from .scopes import Array, number_text

_LARGEST = {1: 2, 2: 4, 4: 8, 8: 16}
"""By the bytes of an element."""
BF16_EXACT, BF16_DELTA = 127, 10
"""A bf16 sum beyond the first is rounded by its order of adding, by less than the second."""
CONTEXT = 3
"""How many rows and columns on each side of a wrong element are shown."""
_CHUNK = 1 << 22


def small_numbers(shape: Sequence[int], dtype: DType, seed: int) -> Array:
    high = 1 if dtype is DType.bool else 2 if dtype is DType.bf16 else _LARGEST[dtype.size]
    low = -high if dtype.is_float or dtype.is_signed else 0
    try:
        found = np.random.default_rng(seed).integers(low, high + 1, shape, np.int8)
    except ValueError as error:
        raise InputError(f"there can be no tensor of shape {list(shape)}: {error}") from None
    return np.asarray(found).astype(dtype.numpy)


def sample(rows: int, columns: int, most: int) -> Array:
    """Flat positions of at most `most` elements (0: all). The stride reaches every column."""
    stride = max(-(-rows * columns // most), 1) if most else 1
    while math.gcd(stride, columns) > 1:
        stride += 1
    return np.arange(0, rows * columns, stride)


def _neighbourhood(actual: Array, expected: Array, wrong: Array) -> list[str]:
    """Expected values beside actual ones, around the first wrong one. Wrong ones have a star."""
    dtype = DType.of(actual.dtype)
    actual, expected, wrong = np.atleast_2d(actual, expected, wrong)
    *outer, row, column = np.unravel_index(np.argmax(wrong), wrong.shape)
    rows, columns = (
        range(max(at - CONTEXT, 0), min(at + CONTEXT + 1, size))
        for at, size in zip((row, column), wrong.shape[-2:])
    )

    def cells(x: Array, i: int) -> list[str]:
        places = [(*outer, i, j) for j in columns]
        return [number_text(x[at], dtype) + " *"[int(wrong[at])] for at in places]

    heading = [f"{j} " for j in columns]
    table = [("", heading, heading), *((i, cells(expected, i), cells(actual, i)) for i in rows)]
    width = max(len(cell) for _, left, right in table for cell in left + right)
    lines = [
        [str(i), *(" ".join(cell.rjust(width) for cell in side) for side in sides)]
        for i, *sides in table
    ]
    lines.insert(0, ["", "expected", "actual"])
    margin, half = (max(len(line[n]) for line in lines) for n in (0, 1))
    return [f"{i:>{margin}} | {left:{half}} | {right}".rstrip() for i, left, right in lines]


@dataclass(frozen=True)
class Expectations:
    """`delta` is how far floats may differ, or `None` for exact results.

    `most` is how many elements of a matrix product are checked, or 0 for all.
    """

    delta: float | None = None
    most: int = 10_000

    def _wrong(self, actual: Array, expected: Array, delta: float | None = None) -> Array:
        if not DType.of(actual.dtype).is_float:
            return np.asarray(actual != expected)
        delta = max(delta or 0, self.delta or 0)
        return ~np.isclose(wide(actual), wide(expected), 0, delta, equal_nan=True)

    def _wrong_sums(self, actual: Array, expected: Array) -> Array:
        wrong = self._wrong(actual, expected)
        if DType.of(actual.dtype) is DType.bf16:
            rounded = np.abs(wide(expected)) > BF16_EXACT
            wrong &= ~(rounded & (np.abs(wide(actual) - wide(expected)) < BF16_DELTA))
        return wrong

    def _mismatch(self, actual: Array, expected: Array, wrong: Array) -> str | None:
        if not wrong.any():
            return None
        lines = _neighbourhood(actual, expected, wrong)
        return "\n  ".join([difference(actual, expected, wrong), *lines])

    def equal(self, actual: Array, expected: Array, delta: float | None = None) -> str | None:
        """What is wrong with `actual`, if anything is."""
        if actual.shape != expected.shape:
            return f"the shape is {list(actual.shape)}, and should be {list(expected.shape)}"
        with np.errstate(all="ignore"):
            return self._mismatch(actual, expected, self._wrong(actual, expected, delta))

    def product(self, actual: Array, lhs: Array, rhs: Array, acc: Array | None) -> str | None:
        """What is wrong with `actual` as `lhs @ rhs + acc`, which is worked out in 64 bits."""
        (rows, depth), columns = lhs.shape, rhs.shape[1]
        if rhs.shape[0] != depth or (acc is not None and acc.shape != (rows, columns)):
            shapes = [list(x.shape) for x in (lhs, rhs, acc) if x is not None]
            raise ShapeError(f"the shapes {shapes} do not make a matrix product")
        if actual.shape != (rows, columns):
            return f"the shape is {list(actual.shape)}, and should be {[rows, columns]}"
        kind = np.float64 if DType.of(actual.dtype).is_float else np.int64
        left, right = lhs.astype(kind), rhs.T.astype(kind, order="C")
        first = np.zeros(actual.shape, kind) if acc is None else acc.astype(kind)
        places = sample(rows, columns, self.most) if actual.size else np.arange(0)
        with np.errstate(all="ignore"):
            for part in np.array_split(places, len(places) * depth // _CHUNK + 1):
                i, j = np.divmod(part, columns)
                sums = np.einsum("nk,nk->n", left[i], right[j]) + first[i, j]
                if self._wrong_sums(actual[i, j], sums.astype(actual.dtype)).any():
                    expected = (left @ right.T + first).astype(actual.dtype)
                    return self._mismatch(actual, expected, self._wrong_sums(actual, expected))
        return None
