"""Primitives that keep Winograd's convolution from making NaN or Inf out of a finite result."""

from typing import Any

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from .. import scalar
from ..interfaces import Role
from ..scalar import Operand, Scalar
from ..sym import TensorType
from .primitive import Primitive, same_dtype

_LEAST = float(np.finfo(np.float32).tiny)


class FiniteOrConvolve(Primitive):
    """`fast` where that is finite, and elsewhere the plain convolution of `x` with `weight`.

    Those are `[batch, height, width, channels]` and `[*window, channels, filters]`. The windows
    start `low` before the rows and columns of `x`. Only elements that need it are convolved.
    """

    name = "cinn_op.finite_or_convolve"
    role = Role.ELEMENTWISE
    in_memory = (1,)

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


class WinogradTaps(Primitive):
    """The 3 x 3 filters whose transform for F(2 x 2, 3 x 3) is `[4, 4, channels, filters]`.

    Along an axis, the taps are entry 0, entry 1 less entry 2, and entry 3. A small tap may come out
    with the wrong sign, which an infinite input would show, so bit `3 * row + column` of `signs`
    says whether it is negative. Where entry `(2, 2)` is NaN, entries 0, 1 and 3 are the taps.
    """

    name = "cinn_op.winograd_taps"
    role = Role.ENCODING

    @staticmethod
    def infer(transformed: TensorType, signs: TensorType) -> TensorType:
        if transformed.dtype is not DType.f32 or transformed.shape != (4, 4, *signs.shape):
            raise ShapeError(f"expected 4 x 4 f32 values for each of {signs.describe()}")
        if signs.dtype is not DType.i16 or signs.rank != 2:
            raise ShapeError(f"expected a matrix of i16 signs, found {signs.describe()}")
        return TensorType.of([3, 3, *signs.shape], DType.f32)

    @staticmethod
    def compute(index: Shape, transformed: Operand, signs: Operand) -> Scalar:
        row, column, *which = index
        down, across = row + row // 2, column + column // 2

        def if_middle(position: Dim, value: Scalar) -> Scalar:
            is_middle = scalar.all_of(scalar.at_least(position, 1), scalar.below(position, 2))
            return scalar.choose(is_middle, value, scalar.const(0, DType.f32))

        def tap_in(entries: Dim) -> Scalar:
            subtracted = if_middle(column, transformed[entries, 2, *which])
            return transformed[entries, across, *which] - subtracted

        size = abs(tap_in(down) - if_middle(row, tap_in(2)))
        # Taps are all zero or all not, and a corner is exact.
        least = scalar.apply("minimum", abs(transformed[0, 0, *which]), _LEAST)
        size = scalar.apply("maximum", size, least)
        position = scalar.index_value(3 * row + column).to(DType.i16)
        is_negative = ((signs[*which] >> position) & 1).eq(1)
        mark, as_given = transformed[2, 2, *which], transformed[down, across, *which]
        return scalar.select(mark.eq(mark), scalar.select(is_negative, -size, size), as_given)

    @staticmethod
    def reference(transformed: Any, signs: Any) -> Any:
        inverse = np.array([[1, 0, 0, 0], [0, 1, -1, 0], [0, 0, 0, 1]], np.float64)
        size = np.abs(np.einsum("xi,yj,ijcf->xycf", inverse, inverse, transformed, optimize=True))
        size = np.maximum(size, np.minimum(np.abs(transformed[0, 0]), _LEAST))
        is_negative = (signs >> np.arange(9).reshape(3, 3, 1, 1)) & 1
        as_given = transformed[np.ix_([0, 1, 3], [0, 1, 3])]
        return np.where(np.isnan(transformed[2, 2]), as_given, np.where(is_negative, -size, size))
