"""Finds the codes of a weight: smoothing (SmoothQuant), a search for scales, and error feedback
(GPTQ, in its LDL form).

Error feedback minimises the error of the layer's results on the samples. Its Gram matrix is not
centred, so it also cancels their mean error. That corrects the bias without adding a constant,
which would be wrong for an input far smaller than the samples.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..dialects.scalar.structured import SMALL_SUM_LIMIT, SMALL_SUM_WORDS
from ..runtime.dtypes import DType
from ..transforms.precision.formats import WeightFormat
from .calibration import Statistics
from .layers import Array
from .schemes import SMALL_SUM_RUN, Halves, Integers, Scheme

DAMPING = 0.02
"""This share of the mean of a Gram matrix's diagonal is added to it."""
SHRINKAGE = 0.5
"""The diagonal also grows by this times channels / rows, since few rows show false correlations."""
SMOOTHING_FLOOR = 0.5
"""A channel counts as at least this share of the mean one, since the samples may have missed it."""
SCALE_FACTORS = (1.0, 0.97, 0.94, 0.91, 0.88, 0.85, 0.82, 1.04, 1.08, 1.12)
"""Of the scale at which a block's largest weight gets the last code."""
_FEEDBACK_BLOCK = 64
_SEARCHED_AT_ONCE = 1 << 17


class Rounded(NamedTuple):
    """A weight of `[groups, taps, channels, columns]` that stands for `codes * scales`."""

    codes: Array
    scales: Array
    """`[groups, 1, 1, columns]`, or `[groups, taps, blocks, columns]` for a `WeightFormat`."""
    block: int
    smoothing: Array | None = None
    """`[groups, channels]`. The activations are multiplied by it, and the weight was divided."""

    def decoded(self) -> Array:
        scales = _for_each_channel(self.scales, self.block, self.codes.shape[2])
        return self.codes.astype(np.float32) * scales


def _for_each_channel(scales: Array, block: int, channels: int) -> Array:
    return scales if scales.shape[2] == 1 else np.repeat(scales, block, 2)[:, :, :channels]


def channel_peaks(weight: Array) -> Array:
    return np.abs(weight).max((1, 3))


def smoothing_factors(statistics: Statistics, weight_peaks: Sequence[Array]) -> Array:
    """Factors for the activations that move half of each channel's range into the weights."""

    def levelled(peaks: Array) -> Array:
        mean = peaks.mean(1, np.float64, keepdims=True)
        return np.maximum(peaks / np.where(mean > 0, mean, 1), SMOOTHING_FLOOR)

    factors = np.sqrt(levelled(np.max(weight_peaks, 0)) / levelled(statistics.peaks))
    return (factors / factors.max(1, keepdims=True)).astype(np.float32)


def _inverse(scales: Array) -> Array:
    is_normal = np.abs(scales) >= np.finfo(np.float32).tiny
    return np.divide(1, scales, out=np.zeros_like(scales), where=is_normal)


def _nearest(weight: Array, inverse: Array, low: int, high: int) -> Array:
    return np.clip(np.rint(weight * inverse), low, high)


def _feedback_matrix(gram: Array, rows: int) -> Array:
    """`L` such that `gram = L.T @ D @ L`, damped. It is lower triangular with a unit diagonal."""
    gram = gram.astype(np.float64)
    diagonal = np.diagonal(gram)
    damping = diagonal * (SHRINKAGE * len(gram) / rows) + (DAMPING * diagonal.mean() or 1)
    upper = np.linalg.cholesky((gram + np.diag(damping))[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / np.diagonal(upper)).T, np.float32)


class _Limits:
    """The range of the codes."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high

    def take(self, group: int, channel: int, codes: Array) -> Array:
        """The nearest that one channel may have, along its taps and columns."""
        return np.clip(codes, self.low, self.high)


class _SumLimits(_Limits):
    """The channels whose products go into one i16 share a limit for each sign."""

    def __init__(self, limit: int, shape: Sequence[int]) -> None:
        super().__init__(-limit, limit)
        groups, taps, channels, columns = shape
        runs, halves, signs = channels // SMALL_SUM_RUN, 2, 2
        self.room = np.full((groups, runs, halves, signs, taps * columns), SMALL_SUM_LIMIT, "f4")

    def take(self, group: int, channel: int, codes: Array) -> Array:
        below, above = self.room[group, channel // SMALL_SUM_RUN, channel // 2 % 2]
        codes = np.clip(super().take(group, channel, codes), -below, above)
        below += np.minimum(codes, 0)
        above -= np.maximum(codes, 0)
        return codes


def _largest_sums(weight: Array) -> Array:
    """For each column, the most that the weights of one sign in one i16 add up to."""
    groups, _, _, columns = weight.shape
    runs = weight.reshape(groups, -1, SMALL_SUM_WORDS, 2, 2, columns)
    sums = (np.maximum(x, 0).sum((2, 4)).max((1, 2)) for x in (runs, -runs))
    return np.maximum(*sums)[:, None, None]


def _round_in_order(
    weight: Array, scales: Array, feedback: Array, take: Callable[[int, Array], Array]
) -> Array:
    """Rounds `[channels, columns]` row by row. Each row makes up for the errors of those before."""
    codes, errors, inverse = np.empty_like(weight), np.empty_like(weight), _inverse(scales)
    for start in range(0, len(weight), _FEEDBACK_BLOCK):
        stop = start + _FEEDBACK_BLOCK
        targets = weight[start:stop] + feedback[start:stop, :start] @ errors[:start]
        for row, target in enumerate(targets, start):
            target += feedback[row, start:row] @ errors[start:row]
            codes[row] = take(row, np.rint(target * inverse[row]))
            errors[row] = weight[row] - codes[row] * scales[row]
    return codes


def _codes(
    weight: Array,
    scales: Array,
    limits: _Limits,
    statistics: Statistics | None,
    smoothing: Array | None = None,
) -> Array:
    """`scales` broadcasts to `weight`. The channels with the most energy are rounded first."""
    groups, taps, channels, columns = weight.shape
    if statistics is None:
        codes = np.rint(weight * _inverse(scales))
        for group, channel in np.ndindex(groups, channels):
            row = codes[group, :, channel]
            row[...] = limits.take(group, channel, row.ravel()).reshape(row.shape)
        return codes
    codes, scales = np.empty_like(weight), np.broadcast_to(scales, weight.shape)
    width = statistics.gram.shape[-1]
    for group, block in np.ndindex(groups, -(-channels // width)):
        span = np.arange(block * width, min((block + 1) * width, channels))
        gram = statistics.gram[group, block, : len(span), : len(span)]
        if smoothing is not None:
            gram = gram * np.outer(smoothing[group, span], smoothing[group, span])
        order = np.argsort(-np.diagonal(gram), kind="stable")
        feedback = _feedback_matrix(gram[np.ix_(order, order)], statistics.rows)

        def take(row: int, codes: Array, group: int = group, places: Array = span[order]) -> Array:
            return limits.take(group, places[row], codes)

        # The taps of a convolution read the same channels, so they count as further columns.
        place = group, slice(None), span[order]
        rows, steps = (x[place].reshape(len(span), taps * columns) for x in (weight, scales))
        found = _round_in_order(rows, steps, feedback, take)
        codes[place] = found.reshape(len(span), taps, columns)
    return codes


def _round_columns(
    weight: Array, scheme: Integers, statistics: Statistics | None, smoothing: Array | None
) -> Rounded:
    _, taps, channels, _ = weight.shape
    if smoothing is not None:
        weight = weight / smoothing[:, None, :, None]
    sizes, limit = np.abs(weight), scheme.weight_limit
    scales = sizes.max((1, 2), keepdims=True) / np.float32(limit)
    if scheme.weights is DType.i16:
        # No sum can overflow an i32 if the magnitudes of a column's codes add up to at most this.
        # Rounding to the nearest adds at most 1/2 to each, and feedback would gain nothing.
        depth = taps * channels
        room = (2**31 - 1) // scheme.activation_limit(depth) - depth
        least = sizes.sum((1, 2), np.float64, keepdims=True) / room
        scales, statistics = np.maximum(scales, least * 1.0001).astype(np.float32), None
    limits = _Limits(-limit, limit)
    if scheme.small_sums:
        scales = np.maximum(scales, _largest_sums(weight) / np.float32(SMALL_SUM_LIMIT - 1))
        limits = _SumLimits(limit, weight.shape)
    codes = _codes(weight, scales, limits, statistics, smoothing)
    return Rounded(codes.astype(scheme.weights.numpy), scales, channels, smoothing)


def _best_scales(blocks: Array, importance: Array, zero: int) -> Array:
    """For `[..., block, columns]`, the bf16 scales whose weighted squared errors are least."""
    high, low = blocks.max(-2, keepdims=True), blocks.min(-2, keepdims=True)
    plain = np.where(high > -low, high, low) / np.float32(-zero)
    spread = min(16 / zero, 1)  # Finer codes bear less clipping.
    factors = 1 + (np.array(SCALE_FACTORS, np.float32) - 1) * spread
    candidates = np.multiply.outer(factors, plain).astype(DType.bf16.numpy).astype(np.float32)
    losses, unit = [], _inverse(plain)
    for scales in candidates:
        errors = (_nearest(blocks, _inverse(scales), -zero, zero - 1) * scales - blocks) * unit
        losses.append(importance[..., None, :] @ np.square(errors))
    return np.take_along_axis(candidates, np.argmin(losses, 0)[None], 0)[0, ..., 0, :]


def _round_blocks(weight: Array, form: WeightFormat, statistics: Statistics | None) -> Rounded:
    groups, taps, channels, columns = weight.shape
    importance = np.ones((groups, channels), np.float32)
    if statistics is not None:
        energies = statistics.energies()
        importance = energies / energies.max()
        importance += DAMPING * importance.mean()
    missing = -channels % form.block
    importance = np.pad(importance, [(0, 0), (0, missing)]).reshape(groups, 1, -1, form.block)
    step, parts = max(_SEARCHED_AT_ONCE // (groups * taps * channels), 16), []
    for start in range(0, columns, step):
        part = np.pad(weight[..., start : start + step], [(0, 0), (0, 0), (0, missing), (0, 0)])
        blocks = part.reshape(groups, taps, -1, form.block, part.shape[-1])
        parts.append(_best_scales(blocks, importance, form.zero))
    scales = np.concatenate(parts, -1)
    steps = _for_each_channel(scales, form.block, channels)
    codes = _codes(weight, steps, _Limits(-form.zero, form.zero - 1), statistics)
    return Rounded(codes.astype(np.int8), scales, form.block)


def round_weight(
    weight: Array, scheme: Scheme, statistics: Statistics | None, smoothing: Array | None = None
) -> Rounded:
    """`weight` is finite. Only `Integers` take the `smoothing`, since the others need none."""
    if isinstance(scheme, Halves):
        return Rounded(weight.astype(DType.bf16.numpy), np.ones((1,) * 4, np.float32), 1)
    if isinstance(scheme, Integers):
        return _round_columns(weight, scheme, statistics, smoothing)
    return _round_blocks(weight, scheme, statistics)
