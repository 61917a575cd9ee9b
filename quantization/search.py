"""Chooses a scheme for each layer: a multiple-choice knapsack, solved greedily.

The squared errors that layers cause add up, roughly. That orders the steps, and measurements decide
how many are taken.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from .schemes import Scheme

MAX_EXTRA_TRIALS = 8
"""Past the first step that breaks the budget, so many later ones are tried on their own."""
NEGLIGIBLE_SAVING = 0.01
"""The worst bargains are left out while they make up less than this share of the saving."""


class Option(NamedTuple):
    """A scheme for the layer at `position`. `variance` is the squared error that it alone gives."""

    position: int
    scheme: Scheme
    saving: float
    variance: float


Plan: TypeAlias = dict[int, Option]
"""The layers that do not stay as they are, by their positions."""


def plan_of(steps: Iterable[Option]) -> Plan:
    return {x.position: x for x in steps}


def _saving(steps: Iterable[Option]) -> float:
    return sum(x.saving for x in plan_of(steps).values())


def _hull(options: Sequence[Option]) -> Iterator[tuple[float, Option]]:
    """The lower convex hull of one layer's options, each with its variance per unit of saving."""
    saving = variance = 0.0
    while slopes := {
        x: (x.variance - variance) / (x.saving - saving)
        for x in options
        if x.saving > saving and x.variance < float("inf")
    }:
        best = min(slopes, key=lambda x: (slopes[x], -x.saving))
        yield slopes[best], best
        saving, variance = best.saving, best.variance


def ordered_steps(layers: Iterable[Sequence[Option]]) -> list[Option]:
    """The best bargains first. A later step for a layer replaces an earlier one."""
    steps = [x for options in layers for x in _hull(options)]
    ordered = [option for _, option in sorted(steps, key=lambda x: x[0])]
    enough = (1 - NEGLIGIBLE_SAVING) * _saving(ordered)
    count = bisect.bisect_left(range(len(ordered)), enough, key=lambda n: _saving(ordered[:n]))
    return ordered[:count]


def affordable(steps: Sequence[Option], fits: Callable[[Plan], bool]) -> list[Option]:
    """As many of `steps` as fit."""
    if not steps or fits(plan_of(steps)):
        return list(steps)
    counts = range(1, len(steps))
    count = bisect.bisect(counts, False, key=lambda n: not fits(plan_of(steps[:n])))
    taken, refused = list(steps[:count]), {steps[count].position}
    later = (x for x in steps[count + 1 :] if x.position not in refused)
    for _, step in zip(range(MAX_EXTRA_TRIALS), later):
        if fits(plan_of([*taken, step])):
            taken.append(step)
        else:
            refused.add(step.position)
    return taken
