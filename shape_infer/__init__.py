"""Symbolic sizes: expressions, a prover, and the constraints of a function.

The pass that infers shapes with them is in `transforms/shapes/`.
"""

from . import parser  # noqa: F401  (It registers pickling.)
from .dim_expr import Dim, DimExpr

__all__ = ["Dim", "DimExpr"]
