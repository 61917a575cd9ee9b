"""Loops over a range of an axis, one value or one vector at a time."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.scalar import Buffer
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .scopes import Lanes, Values
from .sizes import Sizes

Step = Callable[[Values], Values]
"""Writes one iteration, from the carried values to the next ones."""


class VectorRange(NamedTuple):
    start: Dim
    extent: Dim
    lanes: int
    is_masked: bool


def vector_ranges(start: Dim, extent: Dim, width: int, native_lanes: int) -> list[VectorRange]:
    """Covers a range by whole vectors of about `width`, and a tail of one register at a time."""
    narrow, most = min(width, native_lanes), dx.bounds(extent)[1]

    def is_too_wide(width: int) -> bool:
        leaves_much = isinstance(extent, int) and extent % width != 0 and extent < 2 * width
        return width > most or leaves_much

    while width > narrow and is_too_wide(width):
        width //= 2
    while narrow >= 2 * max(most, 2):
        narrow //= 2
    whole = extent // width * width if most >= width else 0
    rest = extent - whole
    body = VectorRange(start, whole, width, is_masked=False)
    tail = VectorRange(start + whole, rest, narrow, is_masked=rest % narrow != 0)
    return [part for part in (body, tail) if part.extent != 0]


def run_range(
    sizes: Sizes,
    axis: DimExpr,
    start: Dim,
    extent: Dim,
    step: Step,
    *,
    carried: Values = (),
    writes: frozenset[Buffer],
    lanes: Lanes | None = None,
) -> Values:
    """A loop over `axis`, which is the vector axis if `lanes` is given. One step needs no loop."""
    scopes, stride = sizes.scopes, lanes.width if lanes else 1
    options = {"writes": writes, "lanes": lanes or scopes.current.lanes}
    if isinstance(extent, int) and extent <= stride:
        if extent <= 0:
            return carried
        with scopes.inside(names={str(axis): sizes.value(start)}, **options):
            return step(carried)

    def body(position: SSAValue, values: Values) -> Values:
        scopes.current.names[str(axis)] = position
        return step(values)

    bounds = [sizes.value(x) for x in (start, start + extent, stride)]
    return scopes.loop(bounds, carried, body, **options)


def run_vectors(
    sizes: Sizes,
    axis: DimExpr,
    part: VectorRange,
    step: Step,
    *,
    carried: Values = (),
    writes: frozenset[Buffer],
    repeatable_from: Dim | None = None,
) -> Values:
    """If the iterations from `repeatable_from` on may run twice, a last, partial vector moves back
    over them. It is then whole, which is much quicker to store on most CPUs.
    """
    code, lanes, stop = sizes.code, Lanes(axis, part.lanes), part.start + part.extent
    is_one_step = isinstance(part.extent, int) and part.extent < part.lanes
    is_fixed = is_one_step and repeatable_from in (None, part.start)

    def body(values: Values) -> Values:
        if part.is_masked:
            if repeatable_from is not None:
                last = sizes.value(dx.maximum(stop - part.lanes, repeatable_from))
                sizes.scopes.current.names[str(axis)] = code.op("minsi", sizes.value(axis), last)
                if dx.bounds(stop - part.lanes - repeatable_from)[0] >= 0:
                    return step(values)
            if is_fixed:
                left = sizes.value(part.extent)
            else:
                left = code.op("subi", sizes.value(stop), sizes.value(axis))
            sizes.scopes.current.lanes = lanes._replace(mask=code.mask(left, part.lanes))
        return step(values)

    options = {"carried": carried, "writes": writes, "lanes": lanes}
    return run_range(sizes, axis, part.start, part.extent, body, **options)
