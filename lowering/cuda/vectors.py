"""Makes a thread read and write 16 bytes at a time, at the sizes that keep those aligned.

Every buffer starts at a multiple of 16 bytes. A stride `n` that must be a multiple of 4 elements
becomes a condition of the bucket, and is spelt `4*(n // 4)` inside it, so that each offset shows
its own alignment.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...dialects import scalar
from ...dialects.scalar import (
    Body,
    Choose,
    Condition,
    Load,
    Reduce,
    Scalar,
    Store,
    all_of,
    at_least,
    at_most,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..schedule.steps import Nest
from .plan import LANE, either

VECTOR_BYTES = 16
MAX_LANES = 8


class _Unfit(Exception):
    """No sizes make whole vectors of this nest."""


def divisor(offset: Dim) -> int:
    """A number that always divides `offset`; 0 if it is zero."""
    return math.gcd(*dx.terms(offset).values())


def _coefficients(offset: Dim) -> dict[Dim, Dim]:
    """`offset` as a sum of products of axes, each times a size."""
    found: dict[Dim, Dim] = {}
    for atoms, c in dx.terms(offset).items():
        moving = [x for x in atoms if scalar.axes_in([x])]
        key = dx.product(moving)
        found[key] = found.get(key, 0) + dx.product([c, *(x for x in atoms if x not in moving)])
    return found


class _Widening:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.needs: dict[Condition, None] = {}

    def whole(self, size: Dim) -> Dim:
        """How many vectors `size` is."""
        if dx.bounds(rest := size % self.lanes)[0] > 0:
            raise _Unfit
        self.needs[at_most(rest, 0)] = None
        return size // self.lanes

    def _aligned(self, offset: Dim) -> Dim:
        return dx.total(x * self.whole(c) * self.lanes for x, c in _coefficients(offset).items())

    def _offset(self, offset: Dim, is_load: bool) -> Dim:
        step = dx.stride_along(offset, LANE)
        if step == 0 and is_load:
            return offset
        if isinstance(step, DimExpr) and step.kind == "min" and step.bounds[1] == 1:
            self.needs[at_least(step, 1)] = None  # The axis is not broadcast after all.
            offset = dx.substitute(offset, {step: 1})
        elif step != 1:
            raise _Unfit
        parts = _coefficients(offset - LANE).values()
        if is_load and any(dx.bounds(c % self.lanes)[0] > 0 for c in parts):
            return offset
        return self._aligned(offset - LANE) + LANE

    def _node(self, x: Scalar) -> Scalar:
        if isinstance(x, Load) and LANE.symbols <= x.axes:
            if any(LANE.symbols <= arg.axes for arg in x.args):
                raise _Unfit
            return x.with_dims(lambda offset: self._offset(offset, True))
        if isinstance(x, Choose | Reduce) and LANE.symbols <= scalar.axes_in(x.dims):
            # A guard must have one answer for the whole vector.
            if isinstance(x, Reduce):
                raise _Unfit
            if (slope := dx.stride_along(slack := x.condition.slack, LANE)) not in (1, -1):
                raise _Unfit
            shift = 1 if slope == -1 else 0
            condition = at_least(self._aligned(slack - slope * LANE + shift), shift)
            return scalar.choose(condition, *x.args)
        return x

    def nest(self, nest: Nest) -> Nest:
        if not nest.axes:
            return nest
        axis, extent = nest.axes[-1]
        axes = (*nest.axes[:-1], (axis, self.whole(extent)))
        body = scalar.substitute_body(nest.body, {axis: axis * self.lanes + LANE})
        body = scalar.map_values(body, lambda x: scalar.rewrite(x, self._node))
        if any(isinstance(s, Store) and s.dynamic is not None for s in body):
            raise _Unfit
        return Nest(
            axes,
            tuple(
                replace(s, offset=self._offset(s.offset, False)) if isinstance(s, Store) else s
                for s in body
            ),
        )


def _lanes(nests: Sequence[Nest]) -> int:
    """A vector of the widest elements among the largest tensors."""
    found = [(0, VECTOR_BYTES // MAX_LANES)]
    for nest in nests:
        accesses = [(x.offset, x.dtype) for x in nest.nodes if isinstance(x, Load)]
        accesses += [(s.offset, s.buffer.dtype) for s in nest.stores]
        found += [
            (len(scalar.axes_in([offset])), dtype.size)
            for offset, dtype in accesses
            if nest.axes and nest.axes[-1][0].symbols <= dx.symbols(offset)
        ]
    return min(VECTOR_BYTES // max(found)[1], MAX_LANES)


def in_vectors(nests: Sequence[Nest], build: Callable[[Sequence[Nest], int], Body]) -> Body:
    """`build(nests, lanes)` for the sizes that allow vectors, and with one lane for the others.

    With several lanes, the last axis of each nest counts vectors, and `LANE` runs within one.
    """
    lanes = _lanes(nests) if any(nest.axes for nest in nests) else 1
    while lanes > 1:
        widening = _Widening(lanes)
        try:
            wide = [widening.nest(nest) for nest in nests]
        except _Unfit:
            lanes //= 2
        else:
            guard = all_of(at_least(0, 0), *widening.needs)
            return either(guard, lambda x=wide, n=lanes: build(x, n), lambda: build(nests, 1))
    return build(nests, 1)
