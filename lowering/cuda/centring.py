"""Sums that are centred on an earlier reduction, as in softmax and variance.

A block can centre such a sum on its own part of the row, so both come from one pass over memory.
Its result is moved to the true centre later.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...dialects import scalar
from ...dialects.scalar import Opcode, ReduceKind, Scalar
from ...shape_infer.dim_expr import Dim, DimExpr


class Centring(NamedTuple):
    """A sum of `exp(x - centre)`, or if `of_squares` of `(x - centre)**2`."""

    centre: Scalar
    of_squares: bool

    def local(self, total: Scalar, count: Dim) -> Scalar:
        """The centre of a part with `count` elements, from its own earlier reduction."""
        if self.of_squares:
            return total / scalar.number(count, total.dtype)
        return scalar.apply(Opcode.MAXIMUM, total, float(np.finfo(total.dtype.numpy).min))

    def moved(self, total: Scalar, local: Scalar, count: Dim) -> Scalar:
        """The sum of a part around the true centre, from its `total` around `local`."""
        gap = local - self.centre
        if self.of_squares:
            return total + gap * gap * scalar.number(count, total.dtype)
        return total * scalar.apply(Opcode.EXP, gap)


def find_centring(
    kind: ReduceKind, mark: Scalar, later_kind: ReduceKind, x: Scalar, term: Scalar, at: DimExpr
) -> Centring | None:
    """`mark` is the `kind` of `x` along `at`, and `term` is what a later reduction combines."""
    if later_kind is not ReduceKind.SUM or not x.dtype.is_float or not term.args:
        return None
    gap = term.args[0]
    if gap.opcode is not Opcode.SUBTRACT or gap.args[0] is not x or at.symbols <= gap.args[1].axes:
        return None
    if kind is ReduceKind.MAX and term.opcode is Opcode.EXP and gap.args[1] is mark:
        return Centring(mark, False)
    is_square = term.opcode is Opcode.MULTIPLY and term.args[1] is gap
    is_mean = mark in set(scalar.walk(gap.args[1]))
    return Centring(gap.args[1], True) if kind is ReduceKind.SUM and is_square and is_mean else None
