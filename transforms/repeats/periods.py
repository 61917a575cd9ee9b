"""Finds where a sequence repeats itself."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CANDIDATES = 24
MIN_TURNS = 3


class Run(NamedTuple):
    """From `start` up to `stop`, tokens that lie `period` apart are equal."""

    start: int
    stop: int
    period: int

    @property
    def repeated(self) -> int:
        return self.stop - self.start - self.period


def _longest_run(tokens: NDArray[np.int64], period: int) -> Run:
    differs = np.flatnonzero(tokens[period:] != tokens[:-period])
    edges = np.concatenate([[-1], differs, [len(tokens) - period]])
    widest = int(np.argmax(np.diff(edges)))
    return Run(int(edges[widest]) + 1, int(edges[widest + 1]) + period, period)


def best_run(tokens: list[int]) -> Run | None:
    """The run in which most tokens repeat. A token that a period has only once gives it away."""
    last: dict[int, int] = {}
    distances: Counter[int] = Counter()
    for position, token in enumerate(tokens):
        if token in last:
            distance = position - last[token]
            distances[distance] += distance
        last[token] = position
    array = np.array(tokens, np.int64)
    runs = [_longest_run(array, period) for period, _ in distances.most_common(CANDIDATES)]
    runs = [x for x in runs if x.stop - x.start >= MIN_TURNS * x.period]
    return max(runs, key=lambda x: x.repeated, default=None)
