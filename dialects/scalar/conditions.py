"""Conditions on sizes and loop axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim


@dataclass(frozen=True, slots=True)
class Condition:
    """`slack >= 0`. In this form the prover decides it, and a schedule solves it for an axis."""

    slack: Dim

    def __invert__(self) -> Condition:
        return Condition(-self.slack - 1)

    def __str__(self) -> str:
        return f"{self.slack} >= 0"

    @property
    def always_holds(self) -> bool:
        return dx.bounds(self.slack)[0] >= 0

    @property
    def never_holds(self) -> bool:
        return dx.bounds(self.slack)[1] < 0

    def map(self, change: Callable[[Dim], Dim]) -> Condition:
        return Condition(change(self.slack))


def at_least(a: Dim, b: Dim) -> Condition:
    return Condition(a - b)


def at_most(a: Dim, b: Dim) -> Condition:
    return Condition(b - a)


def above(a: Dim, b: Dim) -> Condition:
    return Condition(a - b - 1)


def below(a: Dim, b: Dim) -> Condition:
    return Condition(b - a - 1)


def all_of(*conditions: Condition) -> Condition:
    return Condition(dx.minimum(*(x.slack for x in conditions)))
