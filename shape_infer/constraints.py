"""What a function requires of its sizes, and what it therefore knows about them."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..errors import RefutedError
from . import dim_expr as dx
from .dim_expr import Dim, DimExpr
from .prover import Prover
from .wrapping import Wrapped

Relation: TypeAlias = Literal["==", ">=", "broadcasts with", "broadcasts to"]


@dataclass(frozen=True)
class Requirement:
    """`lhs relation rhs`, with the reason that a user reads when it fails."""

    lhs: Dim
    relation: str
    rhs: Dim
    reason: str

    def __str__(self) -> str:
        return f"{self.lhs} {self.relation} {self.rhs}"

    def holds(self, lhs: int, rhs: int) -> bool:
        if self.relation == ">=":
            return lhs >= rhs
        ones = {"==": (), "broadcasts to": (lhs,), "broadcasts with": (lhs, rhs)}[self.relation]
        return lhs == rhs or 1 in ones


class ShapeEnv:
    """The symbols of one function, and the requirements that hold at a point in it.

    An equality that fixes an input's symbol becomes a tie. The function is then inferred again
    with that symbol replaced, so that equal sizes have one spelling everywhere.
    """

    def __init__(self) -> None:
        self.prover = Prover()
        self.origins: dict[str, str] = {}
        """Where each symbol's value comes from, in the user's words."""
        self.input_symbols: dict[DimExpr, int] = {}
        """The position of each, in the order in which they were added."""
        self.ties: dict[DimExpr, Dim] = {}
        self._tied_to: dict[str, list[DimExpr]] = {}
        """For each symbol, the ties whose values may use it."""
        self._counts: dict[str, int] = {}
        self.tie_reasons: dict[Dim, str] = {}
        self.holes: dict[DimExpr, Dim | None] = {}
        """Sizes written `?`, which their uses decide."""
        self.names: dict[Dim, DimExpr] = {}
        """The symbols that stand for very long expressions."""
        self.wrapped: dict[DimExpr, Wrapped] = {}
        """The remainders that stand for sizes in i32 tensors."""
        self._targets: dict[Dim, frozenset[Dim]] = {}
        self._conditional = False

    def branch(self) -> ShapeEnv:
        """The environment of code that may not run: what is learnt there stays there."""
        inner = copy.copy(self)
        inner._targets, inner._conditional = dict(self._targets), True
        inner.names = dict(self.names)
        return inner

    def fresh(self, prefix: str, origin: str) -> DimExpr:
        number = self._counts.get(prefix, 0)
        while f"{prefix}{number}" in self.origins:
            number += 1
        self._counts[prefix] = number
        self.origins[f"{prefix}{number}"] = origin
        return DimExpr.symbol(f"{prefix}{number}")

    def add_input(self, symbol: DimExpr) -> None:
        self.input_symbols.setdefault(symbol, len(self.input_symbols))

    def simplify(self, dim: Dim) -> Dim:
        return self.prover.simplify(dim)

    def resolve(self, dim: Dim) -> Dim:
        """`dim` with the ties found so far applied."""
        return dx.substitute(dim, self.ties) if self.ties else dim

    def notes(self, *dims: Dim) -> str:
        """Lines that say where the symbols of `dims` come from."""
        names = sorted(frozenset().union(*map(dx.symbols, dims)) & self.origins.keys())
        return "".join(f"\n  note: {name} is {self.origins[name]}" for name in names)

    def refute(self, need: Requirement) -> None:
        """Raises an error if `need` fails at every size."""
        a, b = self.resolve(need.lhs), self.resolve(need.rhs)
        if a != b and self._refutes(a, need.relation, b):
            below = "is below" if not dx.symbols(a) | dx.symbols(b) else "is always below"
            verb = {"==": "is never", ">=": below}.get(need.relation, "never fits")
            # A requirement that something is not 0, or not empty, has said all in its reason.
            found = "" if (a, need.relation, b) == (0, ">=", 1) else f", but {a} {verb} {b}"
            written = dx.symbols(need.lhs) | dx.symbols(need.rhs)
            ties = "".join(
                f"\n  note: {x} must be {self.ties[x]}, because of {self.tie_reasons[x]}"
                for x in map(DimExpr.symbol, sorted(written))
                if x in self.ties
            )
            raise RefutedError(f"{need.reason}{found}{self.notes(a, b)}{ties}")

    def admit(self, need: Requirement, where: str) -> bool:
        """Assumes `need` from here on, and says whether it must be checked at run time."""
        if need.lhs == need.rhs:
            return False
        a, b = self.resolve(need.lhs), self.resolve(need.rhs)
        if self._proves(a, need.relation, b):
            return False
        self.refute(need)
        if need.relation == ">=":
            self.prover = self.prover.given(a - b)
        elif need.relation == "==" or self._cannot_stretch(a, need.relation, b):
            if self._tie(a, b, f"{where}: {need.reason}"):
                return False
            gap = dx.without_mod(a - b)
            self.prover = self.prover.given(gap, -gap)
        else:
            target = b if need.relation == "broadcasts to" else dx.broadcast(a, b)
            for source, targets in [(a, {a}), (b, {b}), *self._targets.items()]:
                if a in targets or b in targets:
                    self._targets[source] = self._targets.get(source, frozenset()) | {target}
        return True

    def _stretches(self, a: Dim, b: Dim) -> bool:
        return a == 1 or b in self._targets.get(a, ()) or self.prover.equal(a, b)

    def _proves(self, a: Dim, relation: str, b: Dim) -> bool:
        if relation == "==":
            return self.prover.equal(a, b)
        if relation == ">=":
            return self.prover.at_least(a, b)
        if relation == "broadcasts to":
            return self._stretches(a, b)
        target = dx.broadcast(a, b)
        return self._stretches(a, target) and self._stretches(b, target)

    def _cannot_stretch(self, a: Dim, relation: str, b: Dim) -> bool:
        may_be_one = [a, b] if relation == "broadcasts with" else [a]
        return all(self.prover.unequal(dim, 1) for dim in may_be_one)

    def _refutes(self, a: Dim, relation: str, b: Dim) -> bool:
        if relation == ">=":
            return self.prover.at_least(b, a + 1)
        strict = relation == "==" or self._cannot_stretch(a, relation, b)
        return strict and self.prover.unequal(a, b)

    def _tie(self, a: Dim, b: Dim, reason: str) -> bool:
        """Solves `a == b` for the latest input symbol that it fixes, if there is one."""
        gap = a - b
        if self._conditional or isinstance(gap, int):
            return False
        if not all(x in self.input_symbols for x in gap.atoms):
            return False
        for symbol in sorted(gap.atoms, key=self.input_symbols.__getitem__, reverse=True):
            match dx.split_linear(gap, symbol):
                case (int(scale), rest) if scale and rest % scale == 0:
                    if dx.bounds(value := -rest // scale)[0] >= 0:
                        self._fix(symbol, value, reason)
                        return True
                case _:
                    pass
        return False

    def _fix(self, symbol: DimExpr, value: Dim, reason: str) -> None:
        users = self._tied_to.pop(str(symbol), [])
        for tied in users:
            self.ties[tied] = dx.substitute(self.ties[tied], {symbol: value})
        self.ties[symbol], self.tie_reasons[symbol] = value, reason
        for name in dx.symbols(value):
            self._tied_to.setdefault(name, []).extend([*users, symbol])
