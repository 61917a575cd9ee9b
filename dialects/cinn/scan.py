"""Running sums, products and extremes."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .. import scalar
from ..interfaces import Accumulate, Role
from ..scalar import Body, Operand, Statement, Stored
from ..scalar.sequential import array, in_lanes, in_turn, with_scratch
from ..sym import TensorType
from .numerics import COMBINE, Array, wide
from .primitive import Primitive
from .reduction import check_kind, products_before

if TYPE_CHECKING:
    from ..graph import Tensor

STEP, COLUMN_STEP = 8, 4
"""How many elements of a row, or of a column, are combined before the running total takes them."""
COLUMNS = 512
"""How many running totals one task keeps, if the scan is not along the last axis."""
LINE = 16
"""Such blocks have a multiple of this many columns, so that tasks share few cache lines."""


def _from_previous(out: Stored, x: Operand, kind: str, axis: int) -> Body:
    """Each result is computed from the one before it, which is the form that a GPU splits."""
    loops = tuple((scalar.axis(f"i{n}"), extent) for n, extent in enumerate(x.shape))
    index = [name for name, _ in loops]
    before = out[[*index[:axis], index[axis] - 1, *index[axis + 1 :]]]
    so_far = scalar.choose(
        scalar.above(index[axis], 0), before, scalar.identity(kind, before.dtype)
    )
    step = out.write(index, scalar.apply(scalar.COMBINERS[kind], so_far, x[index]))
    inner = scalar.nest(loops[axis + 1 :], step)
    return scalar.nest(
        loops[:axis], *scalar.nest(loops[axis : axis + 1], *inner, kind=scalar.LoopKind.SERIAL)
    )


def _with_totals(out: Stored, x: Operand, kind: str, axis: int, accumulator: DType) -> Body:
    """Running totals in scratch memory: one for a row, or one for each column of a block."""
    loops = tuple((scalar.axis(f"i{n}"), extent) for n, extent in enumerate(x.shape))
    index, (along, length) = [name for name, _ in loops], loops[axis]
    combine, step = partial(scalar.apply, scalar.COMBINERS[kind]), scalar.axis("step")
    inner = [pair for pair in loops[axis + 1 :] if pair[1] != 1]
    column, width = inner[-1] if inner else (None, 1)
    tasks = tuple(pair for pair in loops if pair[0] not in (along, column))
    totals, slot, first, count = array("totals", accumulator, COLUMNS if inner else 1), 0, 0, 1
    if column is not None:
        block, blocks = scalar.axis("block"), dx.ceildiv(width, COLUMNS)
        size = dx.ceildiv(width, LINE * dx.maximum(blocks, 1)) * LINE  # Blocks of equal size.
        first, count = block * size, dx.minimum(size, width - block * size, COLUMNS)
        tasks, slot = (*tasks, (block, blocks)), column - first

    def across(*body: Statement) -> Body:
        return body if column is None else (replace(in_lanes(column, count, *body), start=first),)

    def advance(places: list[Dim]) -> Body:
        """Only one addition waits for the step before."""
        indices = [[*index[:axis], at, *index[axis + 1 :]] for at in places]
        terms = itertools.accumulate((x[at].to(accumulator) for at in indices), combine)
        sums = [combine(totals[[slot]], term) for term in terms]
        stores = (out.write(at, y.to(x.dtype.working)) for at, y in zip(indices, sums))
        return across(scalar.Let(sums[-1]), *stores, totals.write([slot], sums[-1]))

    steps = STEP if column is None else COLUMN_STEP
    body = (
        *across(totals.write([slot], scalar.identity(kind, accumulator))),
        in_turn(step, length // steps, *advance([step * steps + n for n in range(steps)])),
        in_turn(along, length % steps, *advance([along]), start=length // steps * steps),
    )
    return scalar.nest(tasks, *with_scratch([totals], *body))


def _discounted_sums(terms: Tensor, factors: Tensor, axis: int) -> Tensor:
    """`s[i] = terms[i] + factors[i + 1] * s[i + 1]`, by doubling, and so without a division."""
    graph, length = terms.graph, terms.shape[axis]

    def ahead(x: Tensor, gap: Tensor) -> Tensor:
        places = graph.iota(x.shape, axis) + gap
        picks = [places if n == axis else n for n in range(x.rank)]
        return graph.where(places < length, graph.gather(x, picks), 0)

    def double(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        gap, sums, spans = carried
        longer = [2 * gap, sums + spans * ahead(sums, gap), spans * ahead(spans, gap)]
        return longer[0] < length, longer

    one = graph.fill([], 1, DType.i64)
    return graph.loop(one < length, [one, terms, ahead(factors, one)], double)[1]


class Scan(Primitive):
    """The running `kind` (sum, prod, max or min) along `axis`, each element included.

    With an `accumulator`, the running value is kept in that type.
    """

    name = "cinn_op.scan"
    role = Role.OPAQUE

    @staticmethod
    def infer(
        x: TensorType, *, kind: str, axis: int, accumulator: DType | None = None
    ) -> TensorType:
        check_kind(kind, x)
        if axis not in range(x.rank):
            raise ShapeError(f"axis {axis} is out of range for rank {x.rank}")
        if accumulator not in (None, x.dtype.working) and not (
            x.dtype.is_float and accumulator is DType.f64
        ):
            raise ShapeError(f"{x.dtype} cannot be accumulated in {accumulator}")
        return x

    @staticmethod
    def compute(
        out: Stored, x: Operand, *, kind: str, axis: int, accumulator: DType | None = None
    ) -> Body:
        if accumulator is None:
            return _from_previous(out, x, kind, axis)
        return _with_totals(out, x, kind, axis, accumulator)

    @staticmethod
    def reference(x: Array, *, kind: str, axis: int, **_: Any) -> Array:
        return COMBINE[kind].accumulate(wide(x), axis, wide(x).dtype)

    @staticmethod
    def gradient(
        grad: Tensor, y: Tensor, x: Tensor, *, kind: str, axis: int, **_: Any
    ) -> list[Any]:
        graph = grad.graph
        if kind == "sum":
            return [grad.flip(axis).scan("sum", axis).flip(axis)]
        if kind == "prod":
            return [products_before(x, axis) * _discounted_sums(grad, x, axis)]
        sources = graph.where(x.eq(y), graph.iota(x.shape, axis), 0).scan("max", axis)
        picks = [sources if n == axis else n for n in range(x.rank)]
        return [Accumulate(lambda total: graph.scatter(total, picks, grad, "sum"))]
