"""Resizing, channels-last between transposes as convolution is."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .movement import repeat
from .operands import Ints, first_given, number_in, sizes_of
from .registry import register
from .windows import is_channels_first

_SIZE_BITS = 20
"""A closed form must hold for sizes of this many bits."""


def _exact_ratio(factor: float, dtype: DType) -> Fraction | None:
    """A short fraction that scales every size as the rounded product with `factor` does.

    The two can only differ where the fraction gives a whole number, and the product falls short.
    """
    precision = int(np.finfo(np.float64 if dtype is DType.f64 else np.float32).nmant) + 1
    ratio = Fraction(factor).limit_denominator(1 << 12)
    error = Fraction(factor) / ratio - 1 if ratio else 1
    is_short = ratio.denominator == 1 or ratio.numerator << _SIZE_BITS < 1 << precision
    return ratio if is_short and -(2.0**-precision) / 2 <= error <= 2.0**-precision else None


def scaled_size(size: Dim, factor: Tensor) -> Dim:
    """`floor(size * factor)`, with the product rounded to the type of `factor`."""
    if (value := number_in(factor)) is not None:
        if not 0 < value < math.inf:
            raise ShapeError(f"a scale factor must be positive and finite, not {value}")
        if (ratio := _exact_ratio(value, factor.dtype)) is not None:
            return size * ratio.numerator // ratio.denominator
    return (factor * size).as_size()


def take_along(g: Graph, x: Tensor, axis: int, places: Tensor) -> Tensor:
    """The slices of `x` at a vector of `places`, which are clamped to the axis."""
    shape = [*x.shape[:axis], places.shape[0], *x.shape[axis + 1 :]]
    places = places.cast(DType.i64).clip(0, x.shape[axis] - 1).broadcast(shape, [axis])
    return g.gather(x, [places if n == axis else n for n in range(x.rank)])


def blend(g: Graph, x: Tensor, axis: int, source: Tensor) -> Tensor:
    """Linear interpolation along `axis`, at a vector of coordinates."""
    source = source.clip(0, x.shape[axis] - 1)
    below = source.apply("floor")
    share = (source - below).cast(x.dtype).reshape([source.size, *[1] * (x.rank - axis - 1)])
    return take_along(g, x, axis, below) * (1 - share) + take_along(g, x, axis, below + 1) * share


def _resize_axis(
    g: Graph, x: Tensor, axis: int, count: Dim, factor: Tensor | None, corners: bool, method: str
) -> Tensor:
    size, real = x.shape[axis], DType.f64 if x.dtype is DType.f64 else DType.f32
    times = count // dx.maximum(size, 1) if isinstance(size, int) else _multiple(count, size)
    exact = count == times * size and (factor is None or number_in(factor) == times)
    if exact and (times == 1 or (method == "nearest" and not corners)):
        return repeat(x, [times if n == axis else 1 for n in range(x.rank)], each=True)
    if corners:
        ratio = g.fill([], size - 1, real) / dx.maximum(count - 1, 1)
    else:
        ratio = g.fill([], size, real) / count if factor is None else (1 / factor).cast(real)
    at = g.iota([count], dtype=real)
    if method == "nearest":
        return take_along(g, x, axis, ratio * at + 0.5 if corners else ratio * at)
    if method == "centres of several":
        ratio = ratio * dx.minimum(dx.maximum(count - 1, 0), 1)
    return blend(g, x, axis, ratio * at if method == "edges" else ratio * (at + 0.5) - 0.5)


def _is_whole(factor: Tensor) -> bool:
    return (value := number_in(factor)) is not None and value % 1 == 0


def unless_same_size(
    g: Graph, factors: Sequence[Tensor], old: Sequence[Dim], new: Sequence[Dim]
) -> list[Tensor]:
    """`factors`, or ones where they change no size, since Paddle then copies."""
    same = g.constant(old, DType.i64).eq(g.constant(new, DType.i64)).reduce("min")
    return [factor if _is_whole(factor) else g.where(same, 1, factor) for factor in factors]


def _multiple(count: Dim, size: dx.DimExpr) -> int:
    product, coefficient = next(iter(size.terms.items()))
    return dx.terms(count).get(product, 0) // coefficient


def _define(name: str) -> None:
    def rule(
        g: Graph,
        x: Tensor,
        size: Ints | None = None,
        sizes: Ints | None = None,
        factors: Tensor | None = None,
        *,
        out_d: int = -1,
        out_h: int = -1,
        out_w: int = -1,
        scale: tuple[float, ...] = (),
        align_corners: bool = False,
        align_mode: int = 0,
        interp_method: str = name,
        data_format: str = "NCHW",
        paddle_rules: bool = False,
    ) -> Tensor:
        """The new size is the first given of `sizes`, `size`, `factors`, `scale` and `out_*`.

        Unless corners are aligned, `align_mode` 0 aligns the pixels' centres and 1 their edges.
        By `paddle_rules`, a result of size 1 is the first pixel, and an unchanged size a copy.
        """
        if interp_method != name:
            raise UnsupportedError(f"the method {interp_method!r} does not belong to this op")
        first, count = is_channels_first(data_format), x.rank - 2
        y = x.move_axis(1, -1) if first else x
        factors = g.constant(scale, DType.f64) if factors is None and scale else factors
        each: Sequence[Tensor | None] = [None] * count
        if (given := first_given(sizes, size)) is not None:
            counts = sizes_of(given)
        elif factors is not None:
            factors = factors.reshape([-1]).broadcast([count]).cast(DType.f64)
            found = [factors.pick(0, n) for n in range(count)]
            counts = list(map(scaled_size, y.shape[1:-1], found))
            each = unless_same_size(g, found, y.shape[1:-1], counts) if paddle_rules else found
        else:
            counts = g.sizes([out_d, out_h, out_w][3 - count :])
        if len(counts) != count:
            raise ShapeError(f"the size {counts} does not fit the spatial axes of {x}")
        centres = align_mode == 0 and not align_corners
        method = "edges" if not centres else "centres of several" if paddle_rules else "centres"
        method = name if name == "nearest" else method
        y = y if name == "nearest" else y.widened() if y.dtype.is_float else y.cast(DType.f32)
        for axis in range(count, 0, -1):
            y = _resize_axis(g, y, axis, counts[axis - 1], each[axis - 1], align_corners, method)
        return (y.move_axis(-1, 1) if first else y).cast(x.dtype)

    register(f"{name}_interp", rule)


for _name in ("nearest", "linear", "bilinear", "trilinear"):
    _define(_name)
