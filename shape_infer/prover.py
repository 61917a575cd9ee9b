"""Proves inequalities between sizes, and simplifies with them. `False` means "not proved"."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from ..errors import ShapeError
from ..runtime.forking import cached_property
from . import dim_expr as dx
from .dim_expr import Dim, DimExpr
from .intervals import Interval

_DEPTH = 8
_TRIALS = [
    ((960,), (7,)), ((960,), (0,)), ((1,), (7,)), ((0,), (0,)), ((101, 37, 227), (7, 0)),
    ((38, 227, 101), (0, 7)), ((2, 3, 5), (3, 7)), ((227, 1, 2), (4,)),
]  # fmt: skip
"""Sizes for the symbols to choose from, and how many sevenths along their extents axes lie."""


class _Example(dict[str, int]):
    def __init__(self, sizes: tuple[int, ...]) -> None:
        self._sizes = sizes
        self.known: dict[DimExpr, int] = {}

    def __missing__(self, name: str) -> int:
        return self._sizes[sum(name.encode()) % len(self._sizes)]


def _one_of_two_forms(atom: DimExpr) -> Dim:
    """Spells an extreme by `max(0, gap)`, and a quotient with the smaller of its coefficients."""
    if atom.kind in ("min", "max") and len(atom.args) == 2:
        a, b = (dx.rebuild(arg, _one_of_two_forms) for arg in atom.args)
        a, b = (a, b) if next(iter(dx.terms(a - b).values()), 0) > 0 else (b, a)
        return a - dx.maximum(a - b, 0) if atom.kind == "min" else b + dx.maximum(a - b, 0)
    if atom.kind == "floordiv" and isinstance(b := atom.args[1], int):
        return (
            -dx.ceildiv(-atom.args[0], b)
            if 2 * next(iter(dx.terms(atom.args[0]).values())) > b
            else atom
        )
    return atom


class Prover:
    """Knows that each loop axis lies below its extent, and that each fact is not negative."""

    def __init__(
        self, extents: Mapping[DimExpr, Dim] | None = None, facts: tuple[Dim, ...] = ()
    ) -> None:
        self.extents = dict(extents or {})
        self.facts = facts
        self._bounds: dict[Dim, Interval] = {}
        self._proved: dict[Dim, bool] = {}
        self._simplified: dict[Dim, Dim] = {}
        self._guarded: dict[Dim, Prover] = {}
        self._lengths: dict[tuple[Dim, ...], list[tuple[int, int]]] = {}
        for fact in facts:
            if isinstance(fact, DimExpr) and len(fact.atoms) == 1:
                match dx.split_linear(fact, fact.atoms[0]):
                    case (int(scale), int(offset)):
                        self._lengths.setdefault(fact.atoms, []).append((scale, offset))
                    case _:
                        pass

    def within(self, extents: Mapping[DimExpr, Dim]) -> Prover:
        """A prover for the inside of further loops."""
        return Prover(self.extents | dict(extents), self.facts)

    def given(self, *facts: Dim) -> Prover:
        """A prover that also knows that each of `facts` is not negative."""
        return Prover(self.extents, self.facts + facts)

    def guarded_by(self, fact: Dim) -> Prover:
        """Like `given`, but quicker: it tries again only on what `fact` speaks of directly."""
        if fact not in self._guarded:
            self._guarded[fact] = _Guarded(self, fact)
        return self._guarded[fact]

    def bounds(self, dim: Dim) -> Interval:
        if isinstance(dim, int):
            return dx.bounds(dim)
        if dim not in self._bounds:
            low, high = dx.interval(dim, self._symbol_bounds, self.bounds)
            for scale, offset in self._lengths.get((dim,), ()):
                if scale > 0:
                    low = max(low, -(offset // scale))
                else:
                    high = min(high, offset // -scale)
            self._bounds[dim] = (low, high)
        return self._bounds[dim]

    def _symbol_bounds(self, symbol: DimExpr) -> Interval:
        if symbol in self.extents:
            return 0, max(self.bounds(self.extents[symbol])[1] - 1, 0)
        return 0, math.inf

    def at_least(self, a: Dim, b: Dim) -> bool:
        return self.nonnegative(a - b)

    def equal(self, a: Dim, b: Dim) -> bool:
        if a == b:
            return True
        if self._has_counterexample(a - b, lambda value: value != 0):
            return False
        gap = dx.without_mod(self.simplify(a - b))
        if dx.rebuild(gap, _one_of_two_forms) == 0:
            return True
        return self.nonnegative(gap) and self.nonnegative(-gap)

    def unequal(self, a: Dim, b: Dim) -> bool:
        """Whether `a` and `b` differ at every size."""
        gap = dx.terms(a - b)
        step = math.gcd(*(c for atoms, c in gap.items() if atoms))
        if step and gap.get((), 0) % step:
            return True
        return self.nonnegative(a - b - 1) or self.nonnegative(b - a - 1)

    def divisible(self, a: Dim, b: Dim) -> bool:
        return self.equal(a % b, 0)

    def nonnegative(self, dim: Dim, depth: int = _DEPTH) -> bool:
        low, high = self.bounds(dim)
        if low >= 0 or high < 0 or isinstance(dim, int):
            return low >= 0
        if dim not in self._proved:
            self._proved[dim] = False
            self._proved[dim] = any(
                dx.symbols(fact) & dim.symbols and self.bounds(dim - fact)[0] >= 0
                for fact in self.facts
            ) or (
                depth > 0
                and not self._has_counterexample(dim, lambda value: value < 0)
                and self._by_elimination(dim, depth - 1)
            )
        return self._proved[dim]

    @cached_property
    def _examples(self) -> list[_Example]:
        """Some values of the symbols at which everything that is known holds."""
        found = []
        for sizes, place in _TRIALS:
            example = _Example(sizes)
            with suppress(ShapeError):
                for axis, extent in self.extents.items():
                    if (count := dx.evaluate(extent, example)) < 1:
                        break
                    example[str(axis)] = (count - 1) * place[len(example) % len(place)] // 7
                else:
                    found += [example] * all(dx.evaluate(x, example) >= 0 for x in self.facts)
        return found

    def _has_counterexample(self, dim: Dim, fails: Callable[[int], bool]) -> bool:
        """Only ever saves the search for a proof that cannot exist."""
        with suppress(ShapeError):
            return any(fails(dx.evaluate(dim, x, x.known)) for x in self._examples)
        return False

    def _by_elimination(self, dim: DimExpr, depth: int) -> bool:
        """Replaces the most complex atom by bounds on it, and proves what is left."""
        atoms = sorted((x for x in dim.atoms if x.args), key=lambda x: -len(str(x)))
        for atom in atoms + [axis for axis in reversed(self.extents) if axis in dim.atoms]:
            if (parts := dx.split_linear(dim, atom)) is None:
                continue
            low, high = self.bounds(parts[0])
            if low >= 0 or high <= 0:
                return any(
                    all(self.nonnegative(goal, depth) for goal in goals)
                    for goals in self._sufficient(atom, *parts, rising=low >= 0)
                )
        return False

    def _sufficient(
        self, atom: DimExpr, scale: Dim, rest: Dim, rising: bool
    ) -> Iterator[list[Dim]]:
        """Lists of goals, each enough for `scale*atom + rest >= 0`."""
        if atom.kind == "symbol":
            yield [rest if rising else scale * (self.extents[atom] - 1) + rest]
        elif atom.kind in ("floordiv", "mod"):
            a, b = atom.args
            if not self.nonnegative(b):
                return
            if atom.kind == "mod":
                yield [rest if rising else scale * (b - 1) + rest]
                if not rising:
                    yield [a, scale * a + rest]
                yield [scale * dx.without_mod(atom) + rest]
            else:
                yield [scale * (a - b + 1 if rising else a) + b * rest + b - 1]
                yield [a, rest if rising else scale * a + rest]
        elif atom.kind == ("max" if rising else "min"):
            yield from ([scale * arg + rest] for arg in atom.args)
        else:
            yield [scale * arg + rest for arg in atom.args]

    def simplify(self, dim: Dim) -> Dim:
        """An expression that equals `dim` wherever the prover's knowledge holds."""
        if isinstance(dim, int):
            return dim
        if dim not in self._simplified:
            self._simplified[dim] = dx.rebuild(dim, self._simplify_atom)
        return self._simplified[dim]

    def _simplify_atom(self, atom: DimExpr) -> Dim:
        if not atom.args:
            return 0 if self.extents.get(atom) == 1 else atom
        args = [self.simplify(arg) for arg in atom.args]
        if atom.kind in ("floordiv", "mod") and args[1] == 0:
            return atom
        if (renewed := dx.CONSTRUCTORS[atom.kind](*args)) is not atom:
            return self.simplify(renewed)
        if atom.kind in ("floordiv", "mod"):
            return self._simplify_division(atom)
        if atom.kind == "broadcast":
            return next((arg for arg in args if self.unequal(arg, 1)), atom)
        sign = 1 if atom.kind == "max" else -1
        for arg in list(args):
            if any(other != arg and self.nonnegative(sign * (other - arg)) for other in args):
                args.remove(arg)
        return dx.CONSTRUCTORS[atom.kind](*args)

    def _simplify_division(self, atom: DimExpr) -> Dim:
        a, b = atom.args
        if isinstance(b, int):
            low, high = self.bounds(a)
            if isinstance(low, int) and isinstance(high, int) and low // b == high // b:
                return low // b if atom.kind == "floordiv" else a - low // b * b
        if self.nonnegative(a) and self.nonnegative(b - 1 - a):
            return 0 if atom.kind == "floordiv" else a
        if atom.kind == "mod" and self.facts and self.nonnegative(-dx.without_mod(atom)):
            return 0 if self.nonnegative(b) else atom
        if isinstance(b, int):  # (8*i + j) // 32 is i // 4 when j < 8.
            pairs = dx.terms(a).items()
            for g in sorted({math.gcd(c, b) for _, c in pairs} - {1}, reverse=True):
                low_part = dx.from_terms((p, c % g) for p, c in pairs)
                if self.nonnegative(low_part) and self.nonnegative(g - 1 - low_part):
                    high_part = dx.from_terms((p, c // g) for p, c in pairs)
                    if atom.kind == "floordiv":
                        return self.simplify(high_part // (b // g))
                    return g * self.simplify(high_part % (b // g)) + low_part
        return atom


class _Guarded(Prover):
    def __init__(self, outer: Prover, fact: Dim) -> None:
        super().__init__(outer.extents, (*outer.facts, fact))
        self._outer, self._atoms = outer, {x for atoms in dx.terms(fact) for x in atoms}

    def _simplify_division(self, atom: DimExpr) -> Dim:
        if self._atoms.isdisjoint(x for atoms in dx.terms(atom.args[0]) for x in atoms):
            return self._outer.simplify(atom)
        return super()._simplify_division(atom)
