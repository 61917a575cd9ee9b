"""A primitive that keeps a fast algorithm from making NaN or Inf out of a finite result."""

from typing import Any

import numpy as np

from ...errors import ShapeError
from ...shape_infer.dim_expr import Shape
from .. import scalar
from ..interfaces import Role
from ..scalar import Operand, Scalar
from ..sym import TensorType
from .primitive import Primitive, same_dtype


class FiniteOrConvolve(Primitive):
    """`fast` where that is finite, and elsewhere the plain convolution of `x` with `weight`.

    Those are `[batch, height, width, channels]` and `[*window, channels, filters]`. The windows
    start `low` before the rows and columns of `x`. Only elements that need it are convolved.
    """

    name = "cinn_op.finite_or_convolve"
    role = Role.ELEMENTWISE
    in_memory = (1, 2)

    @staticmethod
    def infer(fast: TensorType, x: TensorType, weight: TensorType, *, low: Shape) -> TensorType:
        same_dtype(fast, x, weight)
        if (fast.rank, x.rank, weight.rank, len(low)) != (4, 4, 4, 2) or not x.dtype.is_float:
            raise ShapeError("expected three float operands of rank 4, and two paddings")
        if x.shape[0] != fast.shape[0] or weight.shape[2:] != (x.shape[3], fast.shape[3]):
            raise ShapeError(f"{fast.describe()} is no convolution of {x.describe()} and filters")
        return fast

    @staticmethod
    def compute(index: Shape, fast: Operand, x: Operand, weight: Operand, *, low: Shape) -> Scalar:
        *window, depth = loops = scalar.reduce_axes(index, weight.shape[:3])
        down, across, channel = (axis for axis, _ in loops)
        row, column = index[1] + down - low[0], index[2] + across - low[1]
        product = x[index[0], row, column, channel] * weight[down, across, channel, index[3]]
        inside = scalar.all_of(
            scalar.at_least(row, 0),
            scalar.at_least(column, 0),
            scalar.below(row, x.shape[1]),
            scalar.below(column, x.shape[2]),
        )
        tap = scalar.choose(
            inside, scalar.reduce("dot", (depth,), product), scalar.const(0, product.dtype)
        )
        value = fast[index]
        plain = scalar.reduce("dot", tuple(window), tap)
        return scalar.lazy_select(~(abs(value) < np.inf), plain, value)

    @staticmethod
    def reference(fast: Any, x: Any, weight: Any, *, low: Any) -> Any:
        result = fast.astype(np.float64)
        wide = weight.astype(np.float64)
        for n, i, j in zip(*np.nonzero(~np.isfinite(result).all(-1))):
            top, left = i - low[0], j - low[1]
            part = wide[max(-top, 0) :, max(-left, 0) :]
            rows, columns = (
                slice(max(at, 0), max(at + k, 0)) for at, k in zip((top, left), wide.shape)
            )
            window = x[n, rows, columns]
            plain = np.einsum("xyc,xycf->f", window, part[: window.shape[0], : window.shape[1]])
            result[n, i, j] = np.where(np.isfinite(result[n, i, j]), result[n, i, j], plain)
        return result
