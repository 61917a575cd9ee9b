"""Small kernels that many others call, so that they are compiled once."""

from functools import cache
from typing import NamedTuple

from ...dialects import scalar
from ...dialects.kernel import Kernel
from ...dialects.scalar import Body, Buffer, Let, Loop, Scalar, Store, When
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..values import LINE_BYTES

TILE_ROWS = 6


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
    one line from `ahead` on, `skip` elements apart.
    """
    c, b, ahead = Buffer("c", tile.result), Buffer("b", tile.b), Buffer("ahead", tile.b)
    lefts = [Buffer(f"a{i}", tile.a) for i in range(TILE_ROWS)]
    names = "rows", "more", "stride", "k1", "k2", "a1", "a2", "b1", "b2", "skip"
    rows, more, stride, k1, k2, a1, a2, b1, b2, skip = sizes = tuple(map(DimExpr.symbol, names))
    j, outer, inner = map(scalar.axis, ("j", "r0", "r1"))
    right = scalar.load(b, outer * b1 + inner * b2 + j).to(tile.result)

    def total(i: int) -> Scalar:
        left = scalar.load(lefts[i], outer * a1 + inner * a2).to(tile.result)
        if i == 0:
            left = Scalar.make("prefetch", left.dtype, [left], ahead, (outer * k2 + inner) * skip)
        return scalar.reduce("dot", ((outer, k1), (inner, k2)), left * right)

    body: Body = ()
    for count in range(1, TILE_ROWS + 1):
        totals = {i * stride + j: total(i) for i in range(count)}
        fresh = tuple(Store(c, at, x) for at, x in totals.items())
        added = tuple(Store(c, at, x + scalar.load(c, at)) for at, x in totals.items())
        steps = (*map(Let, totals.values()), When(more - 1, added, fresh))
        loop = Loop(j, tile.width, steps, "vector", tile.width)
        body = (When(rows - count, (loop,), body),) if body else (loop,)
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
