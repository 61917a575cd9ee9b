"""The discrete Fourier transform, as a product with its matrix, in f64."""

import math

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .operands import size_of
from .registry import op


@op
def fourier(
    g: Graph,
    x: Tensor,
    length: Tensor | None = None,
    *,
    axis: int,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """The last axis holds a real part, and perhaps an imaginary one. `length` crops or pads.

    If `onesided`, the signal is real, and the spectrum stops at half of its length.
    """
    parts, axis = x.shape[-1], x.axis(axis)
    if parts not in (1, 2) or axis == x.rank - 1:
        raise ShapeError(f"the last axis of {x} must have size 1 or 2, and not be transformed")
    to_real, size = inverse and onesided, x.shape[axis]
    period = size_of(length) if length is not None else 2 * (size - 1) if to_real else size
    g.require(period, ">=", 1, "the length of a transform must be positive")
    half = period // 2 + 1
    used = g.env.simplify(dx.minimum(size, half if to_real else period))
    shape = [used, parts, half if onesided and not inverse else period, 1 if to_real else 2]
    source, part, target, result = (g.iota(shape, n) for n in range(4))
    turned = (source * target % period).cast(DType.f64) / period
    angle = turned * (2 * math.pi if inverse else -2 * math.pi)
    cosine, sine = angle.apply("cos"), angle.apply("sin")
    matrix = g.where(part.eq(result), cosine, g.where(part < result, sine, -sine))
    if to_real:
        matrix = g.where(source.eq(0) | (2 * source).eq(period), matrix, 2 * matrix)
    rows = x.narrow(axis, 0, used, proved=True).move_axis(axis, -2).cast(DType.f64)
    lead = rows.shape[:-2]
    y = g.contract("mnp,npkq->mkq", rows.reshape([dx.product(lead), used, parts]), matrix)
    y = (y / period if inverse else y).reshape([*lead, *shape[2:]])
    return y.move_axis(-2, axis).cast(x.dtype)
