"""Computes sizes, offsets and conditions on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ...dialects.scalar import Condition
from ...errors import ModelError, ShapeError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .scopes import NOTHING, Lanes, Scopes

Arithmetic = Callable[[str, SSAValue, SSAValue], SSAValue]
"""Writes the `addi` or the `muli` of two indices."""


class _Part(NamedTuple):
    """An operand of a sum or a product, with the symbols that it depends on."""

    key: Any
    names: frozenset[str]


class Sizes:
    """A host function passes an `arithmetic` that checks for overflow."""

    def __init__(self, scopes: Scopes, arithmetic: Arithmetic | None = None) -> None:
        self.scopes, self.code = scopes, scopes.code
        self._arithmetic: Arithmetic = arithmetic or scopes.code.op

    def value(self, dim: Dim, lanes: Lanes | None = None) -> SSAValue:
        """The value of `dim`: in the first lane, or in each of `lanes` if it depends on them."""
        if isinstance(dim, int):
            if not -(1 << 63) <= dim < 1 << 63:
                raise ShapeError(f"the size {dim} needs more than 64 bits")
            return self.code.constant(int(dim))
        if lanes and not lanes.axis.symbols <= dim.symbols:
            lanes = None
        if dim.kind == "symbol" and not lanes:
            for scope in self.scopes.current.outwards():
                if found := scope.names.get(str(dim)):
                    return found
            raise ModelError(f"the size {dim} is used where it has no value")
        compute = self._polynomial if dim.kind == "polynomial" else self._function
        key = dim, lanes and lanes.width
        return self.scopes.once(key, dim.symbols, lambda: compute(dim, lanes))

    def holds(self, condition: Condition, lanes: Lanes | None = None) -> SSAValue:
        slack = self.value(condition.slack, lanes)
        return self.code.compare("sge", slack, self.code.like(0, slack))

    def _chain(
        self, name: str, parts: list[_Part], value: Callable[[Any], SSAValue], lanes: Lanes | None
    ) -> SSAValue:
        """Combines `parts`, outermost first, so that partial results are hoisted and shared."""
        parts.sort(key=lambda part: self.scopes.home(part.names).depth)
        result, names = value(parts[0].key), parts[0].names
        for count, part in enumerate(parts[1:], 2):
            names |= part.names
            width = lanes.width if lanes and lanes.axis.symbols <= names else 0

            def combine(
                so_far: SSAValue = result, key: Any = part.key, width: int = width
            ) -> SSAValue:
                splat = self.code.splat
                return self._arithmetic(name, splat(so_far, width), splat(value(key), width))

            prefix = name, width, *(x.key for x in parts[:count])
            result = self.scopes.once(prefix, names, combine)
        return result

    def _polynomial(self, dim: DimExpr, lanes: Lanes | None) -> SSAValue:
        def product(term: tuple[tuple[DimExpr, ...], int]) -> SSAValue:
            atoms, coefficient = term
            factors = [] if coefficient == 1 else [_Part(coefficient, NOTHING)]
            factors += [_Part(x, x.symbols) for x in atoms]
            return self._chain("muli", factors, lambda x: self.value(x, lanes), lanes)

        terms = [
            _Part((atoms, coefficient), NOTHING.union(*(x.symbols for x in atoms)))
            for atoms, coefficient in dim.terms.items()
            if atoms
        ]
        total = self._chain("addi", terms, product, lanes)
        if constant := dim.terms.get(()):  # Last, where it folds into an address.
            last = self.code.splat(self.value(constant), lanes.width if lanes else 0)
            return self._arithmetic("addi", total, last)
        return total

    def _function(self, dim: DimExpr, lanes: Lanes | None) -> SSAValue:
        code, width = self.code, lanes.width if lanes else 0
        if dim.kind == "symbol":
            return code.op("addi", code.splat(self.value(dim), width), code.step(width))
        result, *rest = [code.splat(self.value(arg, lanes), width) for arg in dim.args]
        if dim.kind in ("floordiv", "mod"):
            return self._divide(dim, result, rest[0])
        for x in rest:
            if dim.kind == "broadcast":
                result = code.select(code.compare("eq", result, code.like(1, x)), x, result)
            else:
                result = code.op(f"{dim.kind}si", result, x)
        return result

    def _divide(self, dim: DimExpr, a: SSAValue, b: SSAValue) -> SSAValue:
        """It may be hoisted past the check of its divisor, so a divisor of zero must not trap."""
        code, is_mod, divisor = self.code, dim.kind == "mod", dim.args[1]
        if isinstance(divisor, int) and divisor & (divisor - 1) == 0:
            bits = code.like(divisor - 1 if is_mod else divisor.bit_length() - 1, a)
            return code.op("andi" if is_mod else "shrsi", a, bits)
        if dx.bounds(divisor)[0] < 1:
            b = code.select(code.compare("eq", b, code.like(0, b)), code.like(1, b), b)
        if all(dx.bounds(arg)[0] >= 0 for arg in dim.args):
            return code.op("remui" if is_mod else "divui", a, b)
        quotient = code.op("floordivsi", a, b)
        return code.op("subi", a, code.op("muli", quotient, b)) if is_mod else quotient
