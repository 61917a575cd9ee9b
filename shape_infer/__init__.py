"""Symbolic sizes: expressions, a prover, and the constraints of a function."""

from .dim_expr import Dim, DimExpr

__all__ = ["Dim", "DimExpr"]
