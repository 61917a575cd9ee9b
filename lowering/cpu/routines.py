"""The transposing routine, which many kernels call, so that it is compiled once."""

from functools import cache

from ...dialects import scalar
from ...dialects.kernel import Kernel, Schedule
from ...dialects.scalar import (
    Body,
    Buffer,
    Interleave,
    Loop,
    LoopKind,
    Pointer,
    Prefetch,
    Scalar,
    Store,
    When,
    all_of,
    at_least,
    below,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr


def _square(to: Pointer, step: Dim, xs: list[Scalar], lane: DimExpr) -> Body:
    """Stores the transpose of the vectors `xs`, in rows that are `step` apart."""
    side = len(xs)
    for _ in range(side.bit_length() - 1):
        pairs = zip(xs[: side // 2], xs[side // 2 :])
        xs = [Interleave(*pair, high) for pair in pairs for high in (False, True)]
    stores = tuple(Store(to.buffer, to.offset + i * step + lane, x) for i, x in enumerate(xs))
    return (Loop(lane, side, stores, LoopKind.VECTOR, side),)


@cache
def transpose_block(dtype: DType, side: int) -> Kernel:
    """`to[j*step + i] = source[i*stride + j]` for `i < rows` and `j < columns`.

    It writes whole squares of `side`, and prefetches what lies `ahead` of each row that it reads.
    """
    to, source = Buffer("to", dtype), Buffer("source", dtype)
    rows, columns, stride, step, ahead = sizes = tuple(
        map(DimExpr.symbol, ("rows", "columns", "stride", "step", "ahead"))
    )
    j, down, across = map(scalar.axis, ("j", "down", "across"))
    # The last square along each axis moves back over the one before it, so that it is whole.
    top = dx.minimum(down * side, dx.maximum(rows - side, 0))
    left = dx.minimum(across * side, dx.maximum(columns - side, 0))
    target, zero = Pointer(to, left * step + top), scalar.const(0, dtype)
    starts = [(top + i) * stride + left for i in range(side)]
    whole: list[Scalar] = [Prefetch(scalar.load(source, x + j), source, x + ahead) for x in starts]
    starts = [dx.minimum(top + i, rows - 1) * stride + left for i in range(side)]
    part = [
        scalar.choose(below(left + j, columns), scalar.load(source, x + j), zero) for x in starts
    ]
    is_whole = all_of(at_least(rows, side), at_least(columns, side))
    square = When(is_whole, _square(target, step, whole, j), _square(target, step, part, j))
    axes = (down, dx.ceildiv(rows, side)), (across, dx.ceildiv(columns, side))
    body = scalar.nest(axes, square, kind=LoopKind.SERIAL)
    return Kernel(f"transpose_block_{dtype}_{side}", (to, source), sizes, body, Schedule.ROUTINE)
