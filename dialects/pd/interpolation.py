"""Resizing, channels-last between transposes as convolution is."""

from collections.abc import Sequence
from fractions import Fraction

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph
from ..tensor import Tensor
from .convolution import is_channels_first
from .movement import repeat
from .operands import Ints, number_in, sizes_of
from .registry import register


def scaled_size(size: Dim, factor: Tensor) -> Dim:
    """`floor(size * factor)`. A constant counts as the short fraction that it was rounded from."""
    if (value := number_in(factor)) is None:
        return (factor * size).as_size()
    if value <= 0:
        raise ShapeError(f"a scale factor must be positive, not {value}")
    ratio = Fraction(value).limit_denominator(1 << 12)
    if abs(ratio - value) > 1e-7 * value:
        ratio = Fraction(value).limit_denominator(1 << 24)
    return size * ratio.numerator // ratio.denominator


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
        if given := sizes or size:
            counts = sizes_of(given)
        elif factors is not None:
            found = [factors.reshape([-1]).broadcast([count]).pick(0, n) for n in range(count)]
            counts, each = list(map(scaled_size, y.shape[1:-1], found)), found
        else:
            counts = g.sizes([out_d, out_h, out_w][3 - count :])
        if len(counts) != count:
            raise ShapeError(f"the size {counts} does not fit the spatial axes of {x}")
        if paddle_rules and not given and factors is not None:
            sides = [g.constant(dims, DType.i64) for dims in (counts, y.shape[1:-1])]
            same = sides[0].eq(sides[1]).reduce("min")
            each = [f if f is None or _is_whole(f) else g.where(same, 1, f) for f in each]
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
