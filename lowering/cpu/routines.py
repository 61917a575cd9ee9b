"""Small kernels that many others call, so that they are compiled once."""

import itertools
from functools import cache
from typing import NamedTuple

from ...dialects import scalar
from ...dialects.kernel import Kernel
from ...dialects.scalar import Body, Buffer, Let, Loop, Scalar, Store, When
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..loops.values import LINE_BYTES

TILE_ROWS = 6
STREAMING_ROWS = 3
"""A tile of so few rows waits for its panel, so it asks for all of it `STEPS_AHEAD` early."""
STEPS_AHEAD = 16


class Tile(NamedTuple):
    """A block of a matrix product that stays in registers, `width` columns wide."""

    a: DType
    b: DType
    result: DType
    width: int


@cache
def gemm_tile(tile: Tile) -> Kernel:
    """`c[i, j] (+)= sum(a_i[k1*a1 + k2*a2] * b[k1*b1 + k2*b2 + j])`, for `i` below `rows`.

    `c` has the row length `stride`, and is added to if `more` is above 0. Each step also asks for
    the next `skip` elements from `ahead` on, up to two lines of them.
    """
    c, b, ahead = Buffer("c", tile.result), Buffer("b", tile.b), Buffer("ahead", tile.b)
    lefts = [Buffer(f"a{i}", tile.a) for i in range(TILE_ROWS)]
    names = "rows", "more", "stride", "k1", "k2", "a1", "a2", "b1", "b2", "skip"
    rows, more, stride, k1, k2, a1, a2, b1, b2, skip = sizes = tuple(map(DimExpr.symbol, names))
    j, outer, inner = map(scalar.axis, ("j", "r0", "r1"))
    asked = (outer * k2 + inner) * skip
    lanes = tile.width & -tile.width  # LLVM makes poor code of vectors that are no power of two.

    def total(i: int, column: int, count: int, lines: int) -> Scalar:
        place = outer * b1 + inner * b2 + column + j
        left = scalar.load(lefts[i], outer * a1 + inner * a2).to(tile.result)
        right = scalar.load(b, place).to(tile.result)
        if count <= STREAMING_ROWS:
            right = Scalar.make("prefetch", right.dtype, [right], b, place + STEPS_AHEAD * b2)
        for n in range(lines if i == 0 else 0):
            left = Scalar.make("prefetch", left.dtype, [left], ahead, asked + n * line(tile.b))
        return scalar.reduce("dot", ((outer, k1), (inner, k2)), left * right)

    def variant(count: int, lines: int) -> Body:
        places = itertools.product(range(count), range(0, tile.width, lanes))
        totals = {i * stride + n + j: total(i, n, count, lines) for i, n in places}
        fresh = tuple(Store(c, at, x) for at, x in totals.items())
        added = tuple(Store(c, at, x + scalar.load(c, at)) for at, x in totals.items())
        steps = (*map(Let, totals.values()), When(more - 1, added, fresh))
        return (Loop(j, lanes, steps, "vector", lanes),)

    body = variant(1, 1)
    for count in range(2, TILE_ROWS):
        body = (When(rows - count, variant(count, 2), body),)
    full = When(skip - line(tile.b) - 1, variant(TILE_ROWS, 2), variant(TILE_ROWS, 1))
    body = (When(rows - TILE_ROWS, (full,), body),)
    name = f"tile_{tile.a}_{tile.b}_{tile.result}_{tile.width}"
    return Kernel(name, (c, *lefts, b, ahead), sizes, body, "routine")


def line(dtype: DType) -> int:
    return LINE_BYTES // dtype.size


@cache
def transpose_tile(dtype: DType, side: int) -> Kernel:
    """`to[j*step + i] = source[i*stride + j]` over a square, which may reach past the source."""
    to, source = Buffer("to", dtype), Buffer("source", dtype)
    rows, columns, stride, step = sizes = tuple(
        map(DimExpr.symbol, ("rows", "columns", "stride", "step"))
    )
    j, half = scalar.axis("j"), side // 2
    loads = [scalar.load(source, dx.minimum(i, rows - 1) * stride + j) for i in range(side)]
    xs = [scalar.choose(columns - 1 - j, x, scalar.const(0, dtype)) for x in loads]
    for _ in range(side.bit_length() - 1):
        pairs = zip(xs[:half], xs[half:])
        xs = [Scalar.make("zip", dtype, pair, high) for pair in pairs for high in (False, True)]
    stores = tuple(Store(to, i * step + j, x) for i, x in enumerate(xs))
    body = (Loop(j, side, stores, "vector", side),)
    return Kernel(f"transpose_{dtype}_{side}", (to, source), sizes, body, "routine")
