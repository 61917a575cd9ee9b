"""PyTorch's symbolic integers as `DimExpr`s."""

import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr

_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "Add": lambda *xs: dx.total(xs),
    "Mul": lambda *xs: dx.product(xs),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": dx.maximum,
    "Min": dx.minimum,
}


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def is_size(value: Any) -> bool:
    """Whether a traced value is an integer that is never negative."""
    if not isinstance(value, torch.SymInt):
        return False
    return bool(value.node.shape_env.bound_sympy(value.node.expr).lower >= 0)


class Sizes:
    """What each of PyTorch's size expressions is called in one program."""

    def __init__(self, known: dict[Any, Dim] | None = None) -> None:
        self._known = dict(known or {})

    def branch(self) -> "Sizes":
        return Sizes(self._known)

    def find(self, size: Any) -> Dim | None:
        """`None` if `size` is made of something that the program has not met."""
        return size if isinstance(size, int) else self._translate(expression(size))

    def learn(self, size: Any, dim: Dim) -> Dim:
        """What `size` is called, which is `dim` unless it has a name already."""
        found = self.find(size)
        return self._known.setdefault(expression(size), dim) if found is None else found

    def name(self, size: Any) -> Dim:
        """`size`, as a new symbol if need be. An input's shape must then give it."""
        found = expression(size)
        return self.learn(
            size, DimExpr.symbol(str(found) if found.is_Symbol else f"n{len(self._known)}")
        )

    def name_symbols(self, size: Any) -> None:
        """Names what `size` is made of, so that a size such as `2*n` keeps its form."""
        for symbol in sorted(expression(size).free_symbols, key=str):
            self._known.setdefault(symbol, DimExpr.symbol(str(symbol)))

    def by_name(self) -> dict[str, Dim]:
        return {str(size): dim for size, dim in self._known.items()}

    def _translate(self, found: Any) -> Dim | None:
        if found.is_Integer:
            return int(found)
        if found in self._known:
            return self._known[found]
        kind, args = type(found).__name__, found.args
        if found.is_Pow and args[1].is_Integer and args[1] > 0:
            kind, args = "Mul", [args[0]] * int(args[1])
        parts = list(map(self._translate, args))
        if kind not in _FUNCTIONS or None in parts:
            return None
        result = _FUNCTIONS[kind](*parts)
        return result if isinstance(result, DimExpr) else int(result)
