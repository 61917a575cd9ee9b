"""Measures how far a program's outputs are from the exact ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ..errors import InputError
from ..runtime.dtypes import DType
from .layers import Array

Outputs: TypeAlias = tuple[Array, ...]
Metric: TypeAlias = Callable[[Outputs, Outputs], float]
"""From one call's exact outputs and its quantised ones to an error."""


def _squares(exact: Array, found: Array) -> tuple[float, float]:
    """The squared norms of the difference and of `exact`. What is not finite must stay as it is."""
    if exact.shape != found.shape:
        return math.inf, 1.0
    exact, found = exact.astype(np.float64).ravel(), found.astype(np.float64).ravel()
    if not (finite := np.isfinite(exact)).all():
        if not np.array_equal(exact[~finite], found[~finite], equal_nan=True):
            return math.inf, 1.0
        exact, found = exact[finite], found[finite]
    difference = float(np.square(found - exact).sum())
    return math.inf if math.isnan(difference) else difference, float(np.square(exact).sum())


def _deviation(values: Array) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _relative_error(differences: Array, norms: Array, cautious: bool) -> float:
    if not differences.any():
        return 0.0
    if not norms.any() or not np.isfinite(differences).all():
        return math.inf
    ratio = differences.sum() / norms.sum()
    margin = _deviation(differences - ratio * norms) / norms.mean() if cautious else 0
    return math.sqrt(ratio + margin)


def relative_errors(
    exact: Sequence[Outputs], found: Iterable[Outputs], cautious: bool = False
) -> list[float]:
    """For each float output, in the 2-norm over all calls. `cautious` adds the calls' deviation."""
    squares = np.array([
        [_squares(x, y) for x, y in zip(*pair, strict=True) if DType.of(x.dtype).is_float]
        for pair in zip(exact, found)
    ])  # fmt: skip
    outputs = range(squares.shape[1])
    return [_relative_error(squares[:, n, 0], squares[:, n, 1], cautious) for n in outputs]


def _measured(metric: Metric, exact: Outputs, found: Outputs) -> float:
    value = metric(exact, found)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"metric must give one number, not {value!r}") from None


def error_of(exact: Sequence[Outputs], found: Iterable[Outputs], metric: Metric | None) -> float:
    """What a budget is held against, with a margin for inputs yet unseen.

    One picture can have four times the relative error of another, so the margin is a standard
    deviation, which covers most single calls. A metric may be a rate of mistakes, of which only the
    mean says anything, so it gets a standard error.
    """
    if metric is None:
        return max(relative_errors(exact, found, cautious=True))
    values = np.array([_measured(metric, x, y) for x, y in zip(exact, found)])
    if not np.isfinite(values).all():
        return math.inf
    return float(values.mean()) + _deviation(values) / math.sqrt(len(values))
