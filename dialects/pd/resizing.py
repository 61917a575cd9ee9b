"""Resizing along any axes, with ONNX's choices of coordinates and filters."""

import functools
import operator
from dataclasses import dataclass, replace

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .interpolation import blend, scaled_size, take_along
from .movement import repeat
from .operands import Ints, number_in, sizes_of
from .registry import op

MIN_CHANNELS = 8
"""From so many on, channels go last, so that a pixel's are read together."""
_CHOICES = {
    "method": ("nearest", "linear", "cubic"),
    "coordinates": (
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
        "tf_crop_and_resize", "tf_half_pixel_for_nn",
    ),
    "rounding": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "outward"),
    "aspect": ("stretch", "not_larger", "not_smaller"),
}  # fmt: skip


def cubic_weight(g: Graph, distance: Tensor, a: float) -> Tensor:
    """Keys' kernel, at a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * ((distance - 2) * (distance - 2))
    return g.where(distance <= 1, near, g.where(distance < 2, far, 0))


@dataclass(frozen=True)
class _Axis:
    number: int
    size: Dim
    count: Dim
    scale: Tensor
    region: list[Tensor] | None

    @property
    def times(self) -> int | None:
        """The scale, if it is known to be a whole number."""
        scale = number_in(self.scale)
        whole = scale is not None and scale % 1 == 0 and self.count == self.size * int(scale)
        return int(scale) if scale and whole and not self.region else None

    def sources(self, g: Graph, coordinates: str) -> Tensor:
        """Where each result lies on the axis of the operand."""
        at, several = g.iota([self.count], dtype=self.scale.dtype), dx.maximum(self.count - 1, 1)
        alone = g.fill([], self.count, DType.i64) <= 1
        centred = (at + 0.5) / self.scale - 0.5
        match coordinates, self.region:
            case "asymmetric", _:
                return at / self.scale
            case "tf_half_pixel_for_nn", _:
                return (at + 0.5) / self.scale
            case "pytorch_half_pixel", _:
                return g.where(alone, 0, centred)
            case "half_pixel_symmetric", _:
                return centred + (self.size - self.count / self.scale) * 0.5
            case "tf_crop_and_resize", [start, end]:
                inside = at * (end - start) * (self.size - 1) / several + start * (self.size - 1)
                return g.where(alone, (start + end) * (self.size - 1) * 0.5, inside)
            case "align_corners" | "tf_crop_and_resize", _:
                return at * (self.size - 1) / several
            case _:
                return centred


def _rounded(g: Graph, source: Tensor, rounding: str, scale: Tensor) -> Tensor:
    if rounding == "outward":
        return g.where(scale < 1, source.apply("ceil"), source.apply("floor"))
    if rounding == "round_prefer_floor":
        return (source - 0.5).apply("ceil")
    return (source + 0.5).apply("floor") if "_" in rounding else source.apply(rounding)


def _filtered(
    g: Graph, x: Tensor, axis: _Axis, source: Tensor, a: float | None, wide: bool, exclude: bool
) -> Tensor:
    """A linear filter or, given `a`, a cubic one. If `wide`, it grows as the result shrinks."""
    support, n = 1 if a is None else 2, axis.number
    shrink = axis.scale.minimum(1) if wide else g.fill([], 1, source.dtype)
    reach = (support / shrink).apply("ceil").as_size() if wide else support
    places = source.apply("floor").unsqueeze(1) + (
        g.iota([2 * reach], dtype=source.dtype) + 1 - reach
    )
    distance = abs(places - source.unsqueeze(1)) * shrink
    weights = (1 - distance).maximum(0) if a is None else cubic_weight(g, distance, a)
    if exclude:
        weights = g.where((places >= 0) & (places < axis.size), weights, 0)
    if exclude or wide:
        weights = weights / weights.reduce("sum", 1, keepdim=True)
    shape = [*x.shape[:n], *places.shape, *x.shape[n + 1 :]]
    picks = places.cast(DType.i64).broadcast(shape, [n, n + 1])
    taps = g.gather(x, [*range(n), picks, *range(n + 2, len(shape))])
    return (taps * weights.cast(x.dtype).broadcast(shape, [n, n + 1])).reduce("sum", n + 1)


def _ratio(g: Graph, count: Dim, size: Dim, real: DType) -> Tensor:
    times = count // size if size != 0 else 1
    if isinstance(times, int) and count == times * size:
        return g.fill([], times, real)
    return g.fill([], count, real) / size


@op
def resize(
    g: Graph,
    x: Tensor,
    sizes: Ints | None = None,
    scales: Tensor | None = None,
    region: Tensor | None = None,
    *,
    axes: tuple[int, ...],
    method: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    aspect: str = "stretch",
    cubic_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    outside: float = 0.0,
) -> Tensor:
    """ONNX's `Resize`. The rounding `outward` is up when shrinking, and else down.

    With both `sizes` and `scales`, the scales only place the samples.
    """
    for name, value in zip(_CHOICES, (method, coordinates, rounding, aspect)):
        if value not in _CHOICES[name]:
            raise UnsupportedError(f"the {name} {value!r} is not supported")
    real, old = DType.f64 if x.dtype is DType.f64 else DType.f32, [x.shape[n] for n in x.axes(axes)]
    if scales is not None:
        scales = scales.conform([len(axes)], "each axis must have a scale")
        g.check(scales > 0, "a scale must be positive")
        factors = [scales.pick(0, n).cast(real) for n in range(len(axes))]
        scaled = (scaled_size(size, scales.pick(0, n)) for n, size in enumerate(old))
        new = sizes_of([] if sizes is None else sizes) or list(scaled)
    elif len(new := sizes_of([] if sizes is None else sizes)) != len(axes):
        raise ShapeError(f"the sizes {new} do not fit the axes {list(axes)}")
    else:
        factors = [_ratio(g, *pair, real) for pair in zip(new, old)]
        if aspect != "stretch":
            common = g.stack(factors, 0).reduce("min" if aspect == "not_larger" else "max")
            factors, new = [common] * len(old), [(common * n + 0.5).as_size() for n in old]
    region = None if region is None else region.cast(real).reshape([2, len(axes)])
    every = [
        _Axis(
            n,
            size,
            count,
            scale,
            None if region is None else [region.pick(0, end).pick(0, i) for end in (0, 1)],
        )
        for i, (n, size, count, scale) in enumerate(zip(x.axes(axes), old, new, factors))
    ]
    changed = [axis for axis in every if axis.times != 1]
    # Channels go last if they stay as they are, as they do around a convolution.
    turn = x.rank > 2 and all(axis.number > 1 for axis in changed)
    is_filtered = method == "cubic" or (method == "linear" and antialias)
    turn = turn and (not is_filtered or dx.hint(x.shape[1]) >= MIN_CHANNELS)
    y = x.move_axis(1, -1) if turn else x
    y = y if method == "nearest" else y.widened() if y.dtype.is_float else y.cast(DType.f64)
    inside = []
    # Picking along the last axis costs most, so it comes when the others are at their smallest.
    shrinking = [axis for axis in changed[:-1] if dx.hint(axis.count) < dx.hint(axis.size)]
    numbers = {axis.number for axis in shrinking}
    for axis in shrinking + [x for x in reversed(changed) if x.number not in numbers]:
        axis = replace(axis, number=(n := axis.number - turn))
        source = axis.sources(g, coordinates)
        if method == "nearest" and (times := axis.times) and _repeats(coordinates, rounding):
            y = repeat(y, [times if a == n else 1 for a in range(y.rank)], each=True)
        elif method == "nearest":
            y = take_along(g, y, n, _rounded(g, source, rounding, axis.scale))
        elif method == "linear" and not antialias:
            y = blend(g, y, n, source)
        else:
            a = cubic_a if method == "cubic" else None
            y = _filtered(g, y, axis, source, a, antialias, exclude_outside)
        if axis.region:
            within = (source >= 0) & (source <= axis.size - 1)
            inside.append(within.reshape([axis.count, *[1] * (y.rank - n - 1)]))
    y = g.where(functools.reduce(operator.and_, inside), y, outside) if inside else y
    y = y if x.dtype.is_float or method == "nearest" else y.apply("round")
    return (y.move_axis(-1, 1) if turn else y).cast(x.dtype)


def _repeats(coordinates: str, rounding: str) -> bool:
    """Whether, at a whole scale, each nearest element is simply repeated."""
    if "half_pixel" in coordinates and not coordinates.startswith("tf"):
        return rounding.startswith("round")
    return coordinates == "asymmetric" and rounding in ("floor", "outward")
