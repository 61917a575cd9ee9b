"""The transposing routine, which many kernels call, so that it is compiled once."""

from functools import cache

from ...dialects import scalar
from ...dialects.kernel import Kernel, Schedule
from ...dialects.scalar import Buffer, Interleave, Loop, LoopKind, Scalar, Store, below
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr


@cache
def transpose_tile(dtype: DType, side: int) -> Kernel:
    """`to[j*step + i] = source[i*stride + j]` over a square, which may reach past the source."""
    to, source = Buffer("to", dtype), Buffer("source", dtype)
    rows, columns, stride, step = sizes = tuple(
        map(DimExpr.symbol, ("rows", "columns", "stride", "step"))
    )
    j, half = scalar.axis("j"), side // 2
    loads = [scalar.load(source, dx.minimum(i, rows - 1) * stride + j) for i in range(side)]
    xs: list[Scalar] = [scalar.choose(below(j, columns), x, scalar.const(0, dtype)) for x in loads]
    for _ in range(side.bit_length() - 1):
        pairs = zip(xs[:half], xs[half:])
        xs = [Interleave(*pair, high) for pair in pairs for high in (False, True)]
    stores = tuple(Store(to, i * step + j, x) for i, x in enumerate(xs))
    body = (Loop(j, side, stores, LoopKind.VECTOR, side),)
    return Kernel(f"transpose_{dtype}_{side}", (to, source), sizes, body, Schedule.ROUTINE)
