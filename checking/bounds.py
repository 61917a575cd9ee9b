"""The range in which each result of a correct kernel lies, whatever its roundings.

A fixed tolerance fails both ways: a sum that cancels, or a `floor` next to a whole number, is off
by far more than it, and a small error among large values passes. So ranges are carried through the
ops of the kernel instead, and each op widens them by the error that it is allowed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..dialects import cinn
from ..dialects.cinn import Role
from ..dialects.interfaces import PrimitiveInterface
from ..reference import Interpreter
from ..runtime.dtypes import DType
from .scopes import Array

MATHS_ULPS = 5
"""The four that a maths function may be off by, and one for rounding the ends of a range."""
OPAQUE_ULPS = 1024
"""For an op whose arithmetic is unknown, in units of its typical result."""
TF32_ERROR = 2.0**-9
"""Of a product whose operands are each cut to 10 bits of fraction."""

_PRECISION = {
    DType.f16: (2.0**-10, 2.0**-14),
    DType.bf16: (2.0**-7, 2.0**-126),
    DType.f32: (2.0**-23, 2.0**-126),
    DType.f64: (2.0**-52, 2.0**-1022),
}
"""The gap above 1, and the least normal number."""
_EXACT = {"select", "maximum", "minimum", "negate", "abs", "floor", "ceil", "round", "trunc"}
_COPYING = (Role.MEMORY, Role.VIEW, Role.GUARDED)


class Range(NamedTuple):
    """From minus to plus infinity means anything, NaN too. NaN at both ends means NaN alone."""

    low: Array
    high: Array

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    @property
    def unbounded(self) -> Array:
        return np.isneginf(wide(self.low)) & np.isposinf(wide(self.high))

    def holds(self, found: Array) -> Array:
        low, high, found = map(wide, (*self, found))
        inside = (low <= found) & (found <= high)
        return inside | (np.isnan(found) & np.isnan(low)) | self.unbounded


def wide(x: Array) -> Array:
    return x.astype(np.float64, copy=False) if DType.of(x.dtype).is_float else x


def _typical(x: Array) -> float:
    """The size of a usual element. A few huge ones, as in a mask, do not change it."""
    sample = np.abs(x.flat[:: x.size // 4096 | 1])
    finite = sample[np.isfinite(sample)]
    return float(np.quantile(finite, 0.25)) if finite.size else 0.0


def plainly_equal(found: Array, expected: Array) -> Array:
    """Which elements are so near the reference that no range need be worked out."""
    if not (dtype := DType.of(expected.dtype)).is_float:
        return found == expected
    found, expected = wide(found), wide(expected)
    tolerance = _PRECISION[dtype][0] * (1 if dtype.size == 2 else 32)
    return np.isclose(found, expected, tolerance, tolerance * _typical(expected), equal_nan=True)


def _hull(candidates: Iterable[Array], dtype: DType) -> Range:
    values = list(map(wide, candidates))
    low, high = reduce(np.fmin, values), reduce(np.fmax, values)
    if dtype.is_float:
        unsure = reduce(np.logical_or, map(np.isnan, values)) & ~np.isnan(low)
        low, high = np.where(unsure, -np.inf, low), np.where(unsure, np.inf, high)
    return Range(np.asarray(low, dtype.numpy), np.asarray(high, dtype.numpy))


def _widened(x: Range, dtype: DType, ulps: int, slack: Array | float = 0.0) -> Range:
    """Results may also be flushed to zero, and one that overflows may be held in a wider type."""
    gap, least = _PRECISION[dtype]
    largest = wide(np.nextafter(*np.array([np.inf, 0], dtype.numpy)))
    ends = []
    for sign, end in ((-1, wide(x.low)), (1, wide(x.high))):
        moved = np.clip(end, -largest, largest)
        moved = moved + sign * (np.abs(moved) * gap * ulps + least + slack)
        ends.append(np.asarray(np.where(np.isfinite(slack), moved, sign * np.inf), dtype.numpy))
    return Range(*ends)


def _summing_error(terms: float, dtype: DType) -> float:
    """Relative to the sum of the terms' magnitudes, in any order of adding."""
    return (8 + 4 * math.sqrt(terms)) * _PRECISION[dtype.working][0]


def _elementwise(
    reference: Interpreter, op: PrimitiveInterface, xs: Sequence[Range], middle: Array
) -> Range:
    dtype, kind = op.type.dtype, op.name.partition(".")[2]
    corners = itertools.product(*(x[:1] if x.is_exact else x for x in xs))
    candidates = [middle, *(reference.primitive(op, corner) for corner in corners)]
    if kind in ("equal", "not_equal"):
        meet = (xs[0].low <= xs[1].high) & (xs[1].low <= xs[0].high)
        candidates.append(np.where(meet, kind == "equal", middle))
    if kind in ("abs", "multiply"):
        crossing = reduce(np.logical_or, ((x.low < 0) & (x.high > 0) for x in xs))
        candidates.append(np.where(crossing, np.zeros_like(middle), middle))
    low, high = _hull(candidates, dtype)
    anything = [x.unbounded for x in xs if kind != "select"]
    if kind == "divide":
        anything.append((xs[1].low <= 0) & (xs[1].high >= 0) & (xs[1].low != xs[1].high))
    for where in anything:
        low = np.where(where, np.array(dtype.lowest, dtype.numpy), low)
        high = np.where(where, np.array(dtype.highest, dtype.numpy), high)
    if not dtype.is_float or kind in _EXACT:
        return Range(low, high)
    return _widened(Range(low, high), dtype, 1 if dtype.size == 2 else MATHS_ULPS)


def _magnitude(x: Range) -> Array:
    return np.fmax(*(np.abs(end.astype(np.float64)) for end in x))


def _product_slack(op: PrimitiveInterface, a: Range, b: Range, size: int, tf32: bool) -> Array:
    spec = op.props.spec
    labels = dict(zip(spec.replace(",", ""), (*a.low.shape, *b.low.shape)))
    error = _summing_error(math.prod(labels.values()) / size, op.type.dtype)
    error += TF32_ERROR * (tf32 and op.type.dtype is DType.f32)
    left, right = _magnitude(a), _magnitude(b)
    slack = np.einsum(spec, left, wide(b.high) - wide(b.low) + error * right, optimize=True)
    if not a.is_exact:
        slack = slack + np.einsum(spec, wide(a.high) - wide(a.low), right, optimize=True)
    return slack


def _attention_slack(op: PrimitiveInterface, scores: Range, values: Range, *sink: Range) -> Array:
    """Each weight is largest where its score is highest and all others are lowest.

    A GPU rounds the weights to the type that the values are stored in.
    """
    low, high = (
        np.concatenate([wide(ends[0]), *(wide(x)[..., None] for x in ends[1:])], -1)
        for ends in zip(scores, *sink)
    )
    top, keys = high.max(-1, keepdims=True, initial=-np.inf), scores.low.shape[-1]
    least, most = (np.exp(x - np.where(np.isneginf(top), 0, top)) for x in (low, high))
    error = _summing_error(keys, DType.f32) + _PRECISION[DType.f32][0] * 64
    if np.array_equal(values.low, values.low.astype(DType.bf16.numpy)):
        error += _PRECISION[DType.bf16][0]
    elif np.array_equal(values.low, values.low.astype(np.float16)):
        error += _PRECISION[DType.f16][0]
    largest = np.minimum(np.nan_to_num(most / least.sum(-1, keepdims=True)), 1)[..., :keys]
    smallest = np.nan_to_num(least / most.sum(-1, keepdims=True))[..., :keys]
    spread, spec = wide(values.high) - wide(values.low), op.props.spec
    slack = np.einsum(spec, largest * (1 + error) - smallest, _magnitude(values), optimize=True)
    return slack + np.einsum(spec, largest, spread, optimize=True)


def _block_product_slack(
    reference: Interpreter, op: PrimitiveInterface, xs: Sequence[Range]
) -> Array:
    """Its operands lie in memory, so they are exact. The zeros' part is summed on its own."""
    a, a_scales, a_sums, words, scales, zeros = (x.low for x in xs)
    sizes = np.abs(a), np.abs(a_scales), -np.abs(a_sums), words, np.abs(scales), np.abs(zeros)
    return _summing_error(len(words), op.type.dtype) * wide(reference.primitive(op, sizes))


def _least_magnitude(x: Range) -> Array:
    return np.maximum(np.maximum(wide(x.low), -wide(x.high)), 0)


def _combining_slack(
    reference: Interpreter, op: PrimitiveInterface, xs: Sequence[Range], middle: Array, kind: str
) -> Array:
    """For a reduction, scan or scatter whose `kind` is a sum or a product."""

    def combined(size: Callable[[Range], Array]) -> Array:
        sizes = [size(x) if DType.of(x.low.dtype).is_float else x.low for x in xs]
        return wide(reference.primitive(op, sizes))

    terms = max(x.low.size for x in xs)
    if isinstance(op, cinn.Reduce):
        terms /= middle.size
    elif isinstance(op, cinn.Scan):
        terms = middle.shape[op.props.axis]
    most = combined(_magnitude)
    slack = _summing_error(terms, op.type.dtype) * most
    if kind != "prod":
        return slack
    least = combined(_least_magnitude)
    return slack + np.where(least > 0, most - least, 2 * most)


def _fallback_range(fast: Range, dtype: DType) -> Range:
    """That of the fast result where it is finite. A sum of huge terms may come to anything."""
    finite = np.isfinite(wide(fast.low)) & np.isfinite(wide(fast.high))
    return Range(
        *(np.where(finite, end, x).astype(dtype.numpy) for end, x in zip(fast, (-np.inf, np.inf)))
    )


def range_of(
    reference: Interpreter, op: PrimitiveInterface, xs: Sequence[Range], middle: Array, tf32: bool
) -> Range:
    """The range of the result of `op`, which is `middle` on the reference's own operands."""
    dtype, exact = op.type.dtype, all(x.is_exact for x in xs)
    kind = op.attrs.get("kind") or op.attrs.get("combine") or getattr(op, "kind", "set")
    own = op.dialect_name() == "cinn_op"
    copies = own and (op.role in _COPYING or kind in ("set", "max", "min"))
    if not middle.size or not xs:
        return Range(middle, middle)
    if isinstance(op, cinn.KeyRange):
        return xs[0]
    if isinstance(op, cinn.Elementwise) and own:
        if exact and not dtype.is_float:
            return Range(middle, middle)
        return _elementwise(reference, op, xs, middle)
    if exact and (not dtype.is_float or (copies and op.role is not Role.CONTRACTION)):
        return Range(middle, middle)
    ends = [] if exact else [reference.primitive(op, end) for end in zip(*xs)]
    found = _hull([middle, *ends], dtype)
    if not dtype.is_float:
        return found
    if isinstance(op, cinn.Contract):
        return _widened(found, dtype, 1, _product_slack(op, xs[0], xs[1], middle.size, tf32))
    if isinstance(op, cinn.SoftmaxContract):
        return _widened(found, dtype, 1, _attention_slack(op, *xs))
    if isinstance(op, cinn.Decode | cinn.WinogradTaps):
        return _widened(found, dtype, 2)
    if isinstance(op, cinn.BlockProduct):
        return _widened(found, dtype, 1, _block_product_slack(reference, op, xs))
    if isinstance(op, cinn.FiniteOrConvolve):
        return _fallback_range(xs[0], dtype)
    if copies:
        return found
    if not own:
        gap = _PRECISION[dtype.working][0] * OPAQUE_ULPS
        return _widened(found, dtype, 1, gap * (_magnitude(found) + _typical(wide(middle))))
    return _widened(found, dtype, 1, _combining_slack(reference, op, xs, middle, kind))
