"""Keeps reads inside their tensors: each is proved, refuted now, or checked at run time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dialects import scalar
from ..dialects.scalar import Opcode, ReduceKind
from ..errors import ShapeError
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import Requirement
from ..shape_infer.dim_expr import Dim, DimExpr
from ..shape_infer.prover import Prover
from ..shape_infer.spans import span
from . import expr
from .expr import Axis, Expr, Index, Read, Reduce

MAX_FACTS = 8
"""How many conditions around a read may be used to prove it."""


class _Doubt(NamedTuple):
    """One end of one axis of a read, which must hold where `facts` are not negative."""

    read: Read
    position: int
    upper: bool
    facts: frozenset[Dim] = frozenset()

    @property
    def goal(self) -> Dim:
        at = self.read.index[self.position]
        return self.read.tensor.shape[self.position] - 1 - at if self.upper else at


def _facts(test: Expr, holds: bool, prover: Prover) -> list[Dim]:
    """Sizes that are not negative where `test` gives `holds`."""
    if test.opcode is Opcode.NOT:
        return _facts(test.args[0], not holds, prover)
    if test.opcode is (Opcode.AND if holds else Opcode.OR):
        return [fact for x in test.args for fact in _facts(x, holds, prover)]
    sides = [x.value for x in test.args if isinstance(x, Index)]
    if test.opcode not in scalar.COMPARISONS or len(sides) != 2:
        return []
    gap = sides[1] - sides[0]
    if test.opcode in (Opcode.LESS, Opcode.LESS_EQUAL):
        gap -= 1 if test.opcode is Opcode.LESS else 0
        return [gap if holds else -gap - 1]
    if holds == (test.opcode is Opcode.EQUAL):
        return [gap, -gap]
    return [x - 1 for x in (gap, -gap) if prover.nonnegative(x)]


def _divisors(dim: Dim) -> Iterator[Dim]:
    for atom in dim.atoms if isinstance(dim, DimExpr) else ():
        yield from atom.args[1:] if atom.kind in ("floordiv", "mod") else ()
        yield from (x for arg in atom.args for x in _divisors(arg))


class Bounds:
    """What the reads of one tensor's `body` need."""

    def __init__(self, name: str, axes: Sequence[Axis], body: Expr) -> None:
        self._name, self._axes = name, {x.symbol: x for x in axes} | expr.axes_of(body)
        self._prover = Prover({symbol: x.extent for symbol, x in self._axes.items()})
        self.guards: dict[Expr, list[Dim]] = {}
        """For reads that may be left out: the sizes that are negative where they must be."""
        self.requirements: list[Requirement] = []
        doubts: dict[Expr, dict[_Doubt, None]] = {}
        for x in expr.walk(body):
            doubts[x] = dict.fromkeys(self._doubts(x, doubts))
            for divisor in _divisors(x.value) if isinstance(x, Index) else ():
                used = dx.minimum(1, *(axis.extent for axis in x.axes.values()))
                reason = "an index must not be divided by zero"
                self.requirements.append(Requirement(divisor, ">=", used, reason))
        for doubt in dict.fromkeys(x._replace(facts=frozenset()) for x in doubts[body]):
            self._require(doubt)

    def _doubts(self, x: Expr, known: dict[Expr, dict[_Doubt, None]]) -> Iterator[_Doubt]:
        if isinstance(x, Read) and not x.is_lookup:
            ends = [_Doubt(x, n, upper) for n in range(len(x.args)) for upper in (False, True)]
            ends = [end for end in ends if not self._prover.nonnegative(end.goal)]
            self.guards[x] = [end.goal for end in ends]
            yield from ends
        for n, arg in enumerate(x.args):
            chosen = x.opcode is Opcode.SELECT and n > 0 and known[arg]
            facts = _facts(x.args[0], n == 1, self._prover) if chosen else []
            for doubt in known[arg]:
                useful = {f for f in facts if dx.symbols(f) & dx.symbols(doubt.goal)}
                if useful and len(doubt.facts) < MAX_FACTS:
                    doubt = doubt._replace(facts=doubt.facts | useful)
                    if self._prover.given(*sorted(doubt.facts, key=str)).nonnegative(doubt.goal):
                        continue
                yield doubt

    def _require(self, doubt: _Doubt) -> None:
        read, at = doubt.read, doubt.read.args[doubt.position]
        names = {symbol: DimExpr.symbol(f"_{x.name}") for symbol, x in read.axes.items()}
        place = ", ".join(str(dx.substitute(x, names)) for x in read.index)
        for name in names.values():
            place = place.replace(str(name), str(name)[1:])
        reason = f"{read.tensor.name}[{place}] must lie inside {read.tensor}"
        extents = [x.extent for x in (at.axes or self._axes).values()]
        if (found := span(read.index[doubt.position], self._prover.extents)) is not None:
            size = read.tensor.shape[doubt.position]
            used = dx.minimum(1, *(n for n in extents if not doubt.upper or n != found[1] + 1))
            lhs, rhs = (size, (found[1] + 1) * used) if doubt.upper else (found[0] * used, 0)
            excess = found[1] - size if doubt.upper else -1 - found[0]
            if 0 in extents or not Prover(facts=tuple(n - 1 for n in extents)).nonnegative(excess):
                self.requirements.append(Requirement(lhs, ">=", rhs, reason))
                if at.axes:
                    self.guards[read].remove(doubt.goal)
                return
        fault = "pass the end of" if doubt.upper else "be negative on"
        raise ShapeError(
            f"{self._name}: {reason}, but may {fault} axis {doubt.position}\n"
            "  help: guard the read with te.select, or clamp the index"
        )


def lookups_hold(body: Expr) -> Expr | None:
    """True where each index that `body` takes from data, and does use, is in range."""
    holds: dict[Expr, Expr | None] = {}
    for x in expr.walk(body):
        parts = [holds[arg] for arg in x.args]
        if x.opcode is Opcode.SELECT and any(part is not None for part in parts[1:]):
            parts[1:] = [expr.select(x.args[0], *(True if p is None else p for p in parts[1:]))]
        if isinstance(x, Read) and x.is_lookup:
            parts += [(at >= 0) & (at < size) for at, size in zip(x.args, x.tensor.shape)]
        found = [part for part in parts if part is not None]
        holds[x] = both = functools.reduce(operator.and_, found) if found else None
        if isinstance(x, Reduce) and both is not None:
            holds[x] = Reduce(ReduceKind.MIN, x.loops, both)
    return holds[body]
