"""Interval arithmetic on integers, with infinite ends."""

import math
from collections.abc import Callable, Iterable

Interval = tuple[float, float]  # Finite ends are Python integers, so they are exact.


def total(parts: Iterable[Interval]) -> Interval:
    lows, highs = zip((0, 0), *parts, strict=True)
    return (
        -math.inf if -math.inf in lows else sum(lows),
        math.inf if math.inf in highs else sum(highs),
    )


def _times(a: float, b: float) -> float:
    if a == 0 or b == 0:
        return 0
    if isinstance(a, float) or isinstance(b, float):
        return math.inf if (a > 0) == (b > 0) else -math.inf
    return a * b


def product(parts: Iterable[Interval]) -> Interval:
    result, *others = parts
    for part in others:
        if part[0] < 0 or result[0] < 0:
            corners = [_times(a, b) for a in result for b in part]
            result = (min(corners), max(corners))
        else:
            result = (_times(result[0], part[0]), _times(result[1], part[1]))
    return result


def _floordiv(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        reach = max(abs(a[0]), abs(a[1]))
        return -reach, reach

    def divide(x: float, y: float) -> float:
        if isinstance(x, float):
            return x
        return -(x < 0) if isinstance(y, float) else x // max(y, 1)

    corners = [divide(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _mod(a: Interval, b: Interval) -> Interval:
    high = max(b[1] - 1, 0)
    return min(b[0] + 1, 0), min(high, a[1]) if a[0] >= 0 else high


FUNCTIONS: dict[str, Callable[..., Interval]] = {
    "floordiv": _floordiv,
    "mod": _mod,
    "min": lambda *parts: (min(p[0] for p in parts), min(p[1] for p in parts)),
    "max": lambda *parts: (max(p[0] for p in parts), max(p[1] for p in parts)),
    "broadcast": lambda *parts: (min(p[0] for p in parts), max(p[1] for p in parts)),
}
