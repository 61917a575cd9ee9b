"""`DimExpr`: an integer expression over sizes, in a normal form.

Each is a sympy expression. Floor division, modulo, min, max and broadcast are opaque to sympy,
because its own versions work over the rationals and give wrong answers; their rules are here.
Sums and products reach it collected and in order, since its own collection is ten times as slow.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias, TypeGuard

import sympy

from ..errors import ModelError, ShapeError
from ..runtime.forking import cached_property
from . import intervals
from .intervals import Interval

MAX_TERMS = 512
_memo = lru_cache(maxsize=1 << 16)
_TEXT = attrgetter("_text")
_FUNCTIONS: dict[str, Any] = {
    kind: type(kind, (sympy.Function,), {"is_commutative": True})
    for kind in ("floordiv", "mod", "min", "max", "broadcast")
}


def _sympy_broadcast(*sizes: Any) -> Any:
    *first, last = sizes
    return sympy.Piecewise(*((x, sympy.Ne(x, 1, evaluate=False)) for x in first), (last, True))


_SYMPY_FORMS: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: sympy.floor(a / b, evaluate=False),
    "mod": lambda a, b: sympy.Mod(a, b, evaluate=False),
    "min": lambda *sizes: sympy.Min(*sizes, evaluate=False),
    "max": lambda *sizes: sympy.Max(*sizes, evaluate=False),
    "broadcast": _sympy_broadcast,
}


class _Arithmetic:
    """Python's integer operators, for expressions and for the constants that they collapse to."""

    def _apply(self, rule: Callable[[Any, Any], Dim], other: Any, swap: bool = False) -> Dim:
        if not isinstance(other, (DimExpr, int)):
            return NotImplemented
        result = rule(_plain(other), _plain(self)) if swap else rule(_plain(self), _plain(other))
        return Constant(result) if isinstance(result, int) else result

    def __add__(self, other: Dim) -> Dim:
        return self._apply(_add, other)

    def __radd__(self, other: Dim) -> Dim:
        return self._apply(_add, other)

    def __sub__(self, other: Dim) -> Dim:
        return self._apply(_subtract, other)

    def __rsub__(self, other: Dim) -> Dim:
        return self._apply(_subtract, other, swap=True)

    def __mul__(self, other: Dim) -> Dim:
        return self._apply(_multiply, other)

    def __rmul__(self, other: Dim) -> Dim:
        return self._apply(_multiply, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return self._apply(_floordiv, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return self._apply(_floordiv, other, swap=True)

    def __mod__(self, other: Dim) -> Dim:
        return self._apply(_mod, other)

    def __rmod__(self, other: Dim) -> Dim:
        return self._apply(_mod, other, swap=True)

    def __neg__(self) -> Dim:
        return self._apply(_multiply, -1)


class Constant(_Arithmetic, int):  # pyright: ignore[reportIncompatibleMethodOverride]
    """The `int` that an expression such as `n - n` collapses to. It can still be evaluated."""

    def evaluate(self, values: Mapping[str, int]) -> int:
        return int(self)

    def to_sympy(self) -> Any:
        return sympy.Integer(int(self))


def _plain(dim: Any) -> Dim:
    return dim if type(dim) is DimExpr else int(dim)


class DimExpr(_Arithmetic):
    """A polynomial over atoms: symbols, which are never negative, and functions of other dims.

    Expressions are interned, so `==` says that two have the same normal form.
    """

    _interned: weakref.WeakValueDictionary[Any, DimExpr] = weakref.WeakValueDictionary()

    def __init__(self, expr: Any, kind: str, args: Shape, terms: Terms | None) -> None:
        self._expr, self.kind, self.args = expr, kind, args
        self.terms: Terms = terms or {(self,): 1}
        """The coefficient of each product of atoms, in printing order."""

    @staticmethod
    def symbol(name: str) -> DimExpr:
        """The size called `name`."""
        if not (name.isascii() and name.isidentifier()) or name in _FUNCTIONS:
            raise ShapeError(f"{name!r} cannot name a size: use letters, digits and underscores")
        return _interned(sympy.Symbol(name), "symbol")

    def evaluate(self, values: Mapping[str, int]) -> int:
        """The value, given one for each symbol."""
        if missing := self.symbols - values.keys():
            raise ShapeError(f"no value given for {', '.join(sorted(missing))} in {self}")
        return int(evaluate(self, values))

    def to_sympy(self) -> Any:
        """The expression in sympy's own functions, over symbols that are non-negative integers.

        They are left unevaluated, since sympy simplifies some nested ones wrongly.
        """
        if self.kind == "symbol":
            return sympy.Symbol(str(self), integer=True, nonnegative=True)
        if self.kind != "polynomial":
            return _SYMPY_FORMS[self.kind](*map(sympy.sympify, self.args))
        terms = (sympy.Mul(c, *(x.to_sympy() for x in atoms)) for atoms, c in self.terms.items())
        return sympy.Add(*terms)

    _sympy_ = to_sympy

    @cached_property
    def atoms(self) -> tuple[DimExpr, ...]:
        return tuple(dict.fromkeys(atom for product in self.terms for atom in product))

    @cached_property
    def nested_atoms(self) -> tuple[DimExpr, ...]:
        """The atoms at any depth."""
        args = (x for atom in self.atoms for x in atom.args if isinstance(x, DimExpr))
        return tuple(dict.fromkeys([*self.atoms, *(y for x in args for y in x.nested_atoms)]))

    @cached_property
    def symbols(self) -> frozenset[str]:
        if self.kind == "symbol":
            return frozenset([self._expr.name])
        return frozenset().union(*map(symbols, self.args or self.atoms))

    @cached_property
    def bounds(self) -> Interval:
        return interval(self, lambda _: (0, math.inf), bounds)

    @cached_property
    def _text(self) -> str:
        if self.kind == "symbol":
            return self._expr.name
        if self.kind in ("floordiv", "mod"):
            a, b = (f"({x})" if _is_compound(x) else str(x) for x in self.args)
            return f"{a} {'//' if self.kind == 'floordiv' else '%'} {b}"
        if self.args:
            return f"{self.kind}({', '.join(map(str, self.args))})"
        text = ""
        for atoms, c in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            factors = [str(abs(c))] * (abs(c) != 1 or not atoms)
            alone = len(atoms) == 1 and abs(c) == 1 and (c > 0 or text)
            factors += [f"({x})" if _is_compound(x) and not alone else str(x) for x in atoms]
            text += (" - " if c < 0 else " + ") if text else "-" * (c < 0)
            text += "*".join(factors)
        return text

    def __repr__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        if self.bounds[0] > 0 or self.bounds[1] < 0:
            return True
        raise ModelError(f"whether the size {self} is 0 is not known until the program runs")


Dim: TypeAlias = int | DimExpr
Shape: TypeAlias = tuple[Dim, ...]
Terms: TypeAlias = dict[tuple[DimExpr, ...], int]


def _is_compound(dim: Dim) -> bool:
    return isinstance(dim, DimExpr) and dim.kind in ("polynomial", "floordiv", "mod")


def _interned(expr: Any, kind: str, args: Shape = (), terms: Terms | None = None) -> DimExpr:
    if (found := DimExpr._interned.get(expr)) is None:
        found = DimExpr._interned.setdefault(expr, DimExpr(expr, kind, args, terms))
    return found


def _atom(kind: str, *args: Dim) -> Dim:
    args = tuple(map(_plain, args))
    parts = (sympy.Integer(x) if isinstance(x, int) else x._expr for x in args)
    return _interned(_FUNCTIONS[kind](*parts, evaluate=False), kind, args)


def terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, DimExpr) else {(): int(dim)} if dim else {}


def from_terms(pairs: Iterable[tuple[tuple[DimExpr, ...], int]]) -> Dim:
    return _from_terms(tuple(pairs))


@_memo
def _from_terms(pairs: tuple[tuple[tuple[DimExpr, ...], int], ...]) -> Dim:
    merged: Terms = {}
    for atoms, coefficient in pairs:
        atoms = tuple(sorted(atoms, key=_TEXT)) if len(atoms) > 1 else atoms
        merged[atoms] = merged.get(atoms, 0) + int(coefficient)
    order = sorted(filter(merged.get, merged), key=lambda atoms: (-len(atoms), *map(_TEXT, atoms)))
    if not order or not order[0]:
        return merged.get((), 0)
    if len(order) == 1 and len(order[0]) == 1 and merged[order[0]] == 1:
        return order[0][0]
    if len(order) > MAX_TERMS:
        raise ShapeError(f"a size expression has more than {MAX_TERMS} terms")
    found = {atoms: merged[atoms] for atoms in order}
    expr = sympy.Add(*map(_product, found, found.values()), evaluate=False)
    return _interned(expr, "polynomial", terms=found)


@_memo
def _product(atoms: tuple[DimExpr, ...], coefficient: int) -> Any:
    return sympy.Mul(sympy.Integer(coefficient), *(x._expr for x in atoms), evaluate=False)


def symbols(dim: Dim) -> frozenset[str]:
    return dim.symbols if isinstance(dim, DimExpr) else frozenset()


def is_symbol(dim: object) -> TypeGuard[DimExpr]:
    return isinstance(dim, DimExpr) and dim.kind == "symbol"


def fixed(dim: Dim) -> int:
    """A size that is known to be a number, such as a weight's."""
    assert isinstance(dim, int)
    return dim


def bounds(dim: Dim) -> Interval:
    """Bounds that hold for all sizes."""
    return dim.bounds if isinstance(dim, DimExpr) else (int(dim), int(dim))


def interval(
    dim: DimExpr, of_symbol: Callable[[DimExpr], Interval], of_part: Callable[[Dim], Interval]
) -> Interval:
    """Bounds on `dim` from bounds on its parts."""
    if dim.kind == "symbol":
        return of_symbol(dim)
    if dim.args:
        return intervals.FUNCTIONS[dim.kind](*map(of_part, dim.args))
    return intervals.total(
        intervals.product([(c, c), *map(of_part, atoms)]) for atoms, c in dim.terms.items()
    )


@_memo
def _add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return a if b == 0 else b if a == 0 else total((a, b))


def _subtract(a: Dim, b: Dim) -> Dim:
    return 0 if a is b else _add(a, _multiply(b, -1))


@_memo
def _multiply(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if a == 1 or b == 1:
        return b if a == 1 else a
    return from_terms((p + q, c * d) for p, c in terms(a).items() for q, d in terms(b).items())


def _divide_terms(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """`q` and `r` with `a == q*b + r`, where `r` is as simple as is readily found."""
    if isinstance(b, int):
        return (
            from_terms((p, c // b) for p, c in terms(a).items()),
            from_terms((p, c % b) for p, c in terms(a).items()),
        )
    (lead, scale), quotient = next(iter(b.terms.items())), 0
    for product in list(terms(a)):
        c, rest = terms(a).get(product, 0), list(product)
        if c and c % scale == 0 and all(lead.count(x) <= product.count(x) for x in lead):
            for atom in lead:
                rest.remove(atom)
            step = from_terms([(tuple(rest), c // scale)])
            if len(terms(remainder := _subtract(a, _multiply(step, b)))) < len(terms(a)):
                a, quotient = remainder, _add(quotient, step)
    return quotient, a


def _common_factor(r: Dim, b: int) -> tuple[int, Dim, int]:
    """`g`, `high` and `low` with `r == g*high + low` and `0 <= low < g`, where `g` divides `b`."""
    g = math.gcd(b, *(c for product, c in terms(r).items() if product))
    return g, from_terms((p, c // g) for p, c in terms(r).items()), terms(r).get((), 0) % g


def _lone(r: Dim, kind: str) -> Iterable[tuple[DimExpr, int, int]]:
    """Each `c * kind(x, k)` among the terms of `r` with a constant `k`, as (atom, c, k)."""
    for product, c in terms(r).items():
        if len(product) == 1 and product[0].kind == kind and isinstance(product[0].args[1], int):
            yield product[0], c, product[0].args[1]


def _check_divisor(a: Dim, b: Dim) -> None:
    if b == 0:
        raise ShapeError(f"the size {a} is divided by zero")


@_memo
def _floordiv(a: Dim, b: Dim) -> Dim:
    _check_divisor(a, b)
    if isinstance(b, int) and b < 0:
        return _floordiv(_multiply(a, -1), -b)
    q, r = _divide_terms(a, b)
    if bounds(r)[0] >= 0 and (r == 0 or bounds(r)[1] < bounds(b)[0]):
        return q
    if isinstance(b, int):
        g, high, _ = _common_factor(r, b)
        if g > 1:
            return _add(q, _floordiv(high, b // g))
        for atom, c, k in _lone(r, "floordiv"):
            if c == 1:
                merged = _add(atom.args[0], _multiply(_subtract(r, atom), k))
                return _add(q, _floordiv(merged, k * b))
    return _add(q, _atom("floordiv", r, b))


@_memo
def _mod(a: Dim, b: Dim) -> Dim:
    _check_divisor(a, b)
    if isinstance(b, int) and b < 0:
        return _multiply(_mod(_multiply(a, -1), -b), -1)
    _, r = _divide_terms(a, b)
    if bounds(r)[0] >= 0 and (r == 0 or bounds(r)[1] < bounds(b)[0]):
        return r
    if isinstance(b, int):
        g, high, low = _common_factor(r, b)
        if g > 1:
            return _add(_multiply(_mod(high, b // g), g), low)
        for atom, c, k in _lone(r, "mod"):
            if c * k % b == 0:
                return _mod(_add(r, _multiply(_subtract(atom.args[0], atom), c)), b)
    return _atom("mod", r, b)


def _flatten(kind: str, dims: Iterable[Dim]) -> list[Dim]:
    parts = (d.args if isinstance(d, DimExpr) and d.kind == kind else [_plain(d)] for d in dims)
    return sorted({part for group in parts for part in group}, key=str)


@_memo
def _extreme(kind: str, dims: Shape) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return bounds(_subtract(a, b) if kind == "max" else _subtract(b, a))[0] >= 0

    kept: list[Dim] = []
    for dim in _flatten(kind, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    return kept[0] if len(kept) == 1 else _atom(kind, *kept)


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


def broadcast(*dims: Dim) -> Dim:
    """The size that compatible `dims` broadcast to: any of them that is not 1."""
    parts = [dim for dim in _flatten("broadcast", dims) if dim != 1]
    for dim in sorted(parts, key=lambda d: isinstance(d, DimExpr)):
        if not bounds(dim)[0] <= 1 <= bounds(dim)[1]:
            return dim
    return _atom("broadcast", *parts) if len(parts) > 1 else parts[0] if parts else 1


def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = _multiply(result, _plain(dim))
    return result


def total(dims: Iterable[Dim]) -> Dim:
    return from_terms([pair for dim in dims for pair in terms(dim).items()])


CONSTRUCTORS: dict[str, Callable[..., Dim]] = {
    "floordiv": _floordiv,
    "mod": _mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def rebuild(dim: Dim, change: Callable[[DimExpr], Dim]) -> Dim:
    """`dim` with each of its top-level atoms passed through `change`."""
    if isinstance(dim, int):
        return dim
    new = {atom: change(atom) for atom in dim.atoms}
    if all(old is now for old, now in new.items()):
        return dim
    return total(product([c, *(new[x] for x in atoms)]) for atoms, c in dim.terms.items())


def substitute(dim: Dim, values: Mapping[Any, Dim]) -> Dim:
    """`dim` with the atoms that are keys of `values` replaced, all at once."""
    if isinstance(dim, int):
        return dim
    pairs = tuple([(atom, values[atom]) for atom in dim.nested_atoms if atom in values])
    return _substitute(dim, pairs) if pairs else dim


@_memo
def _substitute(dim: Dim, pairs: tuple[tuple[DimExpr, Dim], ...]) -> Dim:
    values = dict(pairs)

    def change(atom: DimExpr) -> Dim:
        if atom in values or not atom.args:
            return _plain(values.get(atom, atom))
        return CONSTRUCTORS[atom.kind](*(substitute(arg, values) for arg in atom.args))

    return rebuild(dim, change)


def evaluate(dim: Dim, values: Mapping[str, int], known: dict[DimExpr, int] | None = None) -> int:
    """The value of `dim`, on Python's integers alone. `known` gathers those of its parts."""
    if isinstance(dim, int):
        return int(dim)
    known = {} if known is None else known
    if dim not in known:
        known[dim] = _evaluate(dim, values, known)
    return known[dim]


def _evaluate(dim: DimExpr, values: Mapping[str, int], known: dict[DimExpr, int]) -> int:
    if dim.kind == "symbol":
        return int(values[str(dim)])
    if not dim.args:
        terms = dim.terms.items()
        return sum(c * math.prod(evaluate(x, values, known) for x in p) for p, c in terms)
    args = [evaluate(arg, values, known) for arg in dim.args]
    if dim.kind in ("floordiv", "mod"):
        _check_divisor(dim.args[0], args[1])
        return divmod(args[0], args[1])[dim.kind == "mod"]
    if dim.kind == "broadcast":
        return next((arg for arg in args if arg != 1), 1)
    return min(args) if dim.kind == "min" else max(args)


def hint(dim: Dim) -> int:
    """A typical value. It may steer a schedule, never a result."""
    try:
        return max(evaluate(dim, dict.fromkeys(symbols(dim), 128)), 0)
    except ShapeError:
        return 128


def split_linear(dim: Dim, atom: DimExpr) -> tuple[Dim, Dim] | None:
    """`c` and `rest` with `dim == c*atom + rest`, where neither has `atom` as a top-level atom."""
    scaled, rest = [], []
    for atoms, c in terms(dim).items():
        if atoms.count(atom) > 1:
            return None
        (scaled if atom in atoms else rest).append((tuple(x for x in atoms if x is not atom), c))
    return from_terms(scaled), from_terms(rest)


@_memo
def stride_along(dim: Dim, axis: DimExpr) -> Dim | None:
    """How much `dim` grows when the symbol `axis` grows by one, if that is always the same."""
    parts = split_linear(dim, axis)
    if parts is None or any(axis.symbols <= symbols(part) for part in parts):
        return None
    return parts[0]


@_memo
def without_mod(dim: Dim) -> Dim:
    """`dim` with each top-level `a % b` written as `a - b*(a // b)`, so that they can cancel."""

    def change(atom: DimExpr) -> Dim:
        if atom.kind != "mod":
            return atom
        a, b = atom.args
        return without_mod(a) - b * (a // b)

    return rebuild(dim, change)
