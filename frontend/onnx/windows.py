"""Convolution, pooling, resizing and sampling."""

from collections.abc import Sequence
from typing import Any

from ...dialects.pd.windows import window_padding
from ...errors import ShapeError, UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.rules import normalize_axes
from ..builder import Value
from .call import Call, Ints, choice, is_given, rule, type_of

_PADDINGS = {
    "": "EXPLICIT", "NOTSET": "EXPLICIT", "VALID": "VALID", "SAME_UPPER": "SAME",
    "SAME_LOWER": "SAME_LOWER",
}  # fmt: skip


def _geometry(
    x: Value, auto_pad: str, pads: Sequence[Dim], strides: Ints, dilations: Ints
) -> dict[str, Any]:
    """ONNX lists all the pads before, then all after."""
    count = x.rank - 2
    if len(pads) not in (0, 2 * count):
        raise ShapeError(f"the pads {list(pads)} do not fit the spatial axes of {x}")
    return {
        "strides": strides or (1,) * count,
        "paddings": [n for pair in zip(pads[:count], pads[count:]) for n in pair] or [0] * count,
        "padding_algorithm": choice("auto_pad", auto_pad, _PADDINGS),
        "dilations": dilations or (1,) * count,
    }


def _spans(window: Sequence[Dim], geometry: dict[str, Any]) -> list[Dim]:
    return [gap * (n - 1) + 1 for gap, n in zip(geometry["dilations"], window, strict=True)]


def biased(c: Call, y: Value, bias: Value | None) -> Value:
    return y if bias is None else c.op("add", y, c.along(bias, 1, y.rank))


@rule("Conv")
def conv(
    c: Call, x: Value, w: Value, bias: Value | None = None, *, auto_pad: str = "", group: int = 1,
    dilations: Ints = (), kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Value:  # fmt: skip
    geometry = _geometry(x, auto_pad, pads, strides, dilations)
    return biased(c, c.op("conv2d", x, w, groups=group, **geometry), bias)


@rule("ConvTranspose")
def conv_transpose(
    c: Call, x: Value, w: Value, bias: Value | None = None, *, auto_pad: str = "", group: int = 1,
    dilations: Ints = (), kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
    output_padding: Ints = (), output_shape: Ints = (),
) -> Value:  # fmt: skip
    """With `output_shape` or a `SAME` padding, the pads are what the result's size leaves."""
    geometry, sizes = _geometry(x, auto_pad, pads, strides, dilations), x.shape[2:]
    extra: list[Dim] = list(output_padding or [0] * len(sizes))
    if output_shape or auto_pad.startswith("SAME"):
        steps, paddings = geometry["strides"], []
        wanted = output_shape[-len(sizes) :] or [n * step for n, step in zip(sizes, steps)]
        for n, span in enumerate(_spans(w.shape[2:], geometry)):
            surplus = steps[n] * (sizes[n] - 1) + extra[n] + span - wanted[n]
            total = dx.maximum(surplus, 0)
            low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            paddings += [low, total - low]
            extra[n] += total - surplus if output_shape else 0
        geometry |= {"paddings": paddings, "padding_algorithm": "EXPLICIT"}
    y = c.op("conv2d_transpose", x, w, groups=group, output_padding=extra, **geometry)
    return biased(c, y, bias)


@rule("DeformConv")
def deform_conv(
    c: Call, x: Value, w: Value, offsets: Value, bias: Any = None, mask: Any = None, *,
    group: int = 1, offset_group: int = 1, dilations: Ints = (), kernel_shape: Ints = (),
    pads: Ints = (), strides: Ints = (),
) -> Value:  # fmt: skip
    geometry = _geometry(x, "", pads, strides, dilations)
    del geometry["padding_algorithm"]
    groups = {"groups": group, "offset_groups": offset_group}
    return biased(c, c.op("deformed_conv", x, w, offsets, mask, **groups, **geometry), bias)


@rule("Col2Im")
def col2im(
    c: Call, x: Value, image: Value, window: Value, *, dilations: Ints = (), pads: Ints = (),
    strides: Ints = (),
) -> Value:  # fmt: skip
    sides = [c.integers(c.sizes(z)) for z in (image, window)]
    return c.op("fold_windows", x, *sides, strides=strides, paddings=pads, dilations=dilations)


def _pool(c: Call, x: Value, window: Ints, ceil_mode: int, **attrs: Any) -> Value:
    rounds_up = bool(ceil_mode) and attrs["padding_algorithm"] in ("EXPLICIT", "VALID")
    return c.op("pool2d", x, c.integers(window), ceil_mode=rounds_up, trim_last=rounds_up, **attrs)


@rule("AveragePool")
def average_pool(
    c: Call, x: Value, *, kernel_shape: Ints, auto_pad: str = "", ceil_mode: int = 0,
    count_include_pad: int = 0, dilations: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Value:  # fmt: skip
    attrs = _geometry(x, auto_pad, pads, strides, dilations) | {"exclusive": not count_include_pad}
    y = _pool(c, x, kernel_shape, ceil_mode, pooling_type="avg", **attrs)
    disputed = ceil_mode and count_include_pad and max(dilations, default=1) > 1
    if disputed and y.shape != _pool(c, x, kernel_shape, 0, **attrs).shape:
        raise UnsupportedError(
            "count_include_pad is not supported for a dilated window past the padding, where the "
            "standard's tests and ONNX Runtime disagree"
        )
    return y


@rule("MaxPool")
def max_pool(
    c: Call, x: Value, *, kernel_shape: Ints, auto_pad: str = "", ceil_mode: int = 0,
    storage_order: int = 0, dilations: Ints = (), pads: Ints = (), strides: Ints = (),
) -> tuple[Value, ...]:  # fmt: skip
    geometry, sizes = _geometry(x, auto_pad, pads, strides, dilations), x.shape[2:]
    y = _pool(c, x, kernel_shape, ceil_mode, **geometry)
    if not c.wants(1):
        return (y,)
    steps, paddings, algorithm, gaps = geometry.values()
    low, _ = window_padding(sizes, _spans(kernel_shape, geometry), steps, paddings, algorithm)
    attrs = {"window": kernel_shape, "strides": steps, "paddings": low, "dilations": gaps}
    places, area = c.op("max_pool_positions", x, y, **attrs), dx.product(sizes)
    if storage_order:
        by_column = c.op(
            "transpose", c.reshape(c.iota(area), sizes[::-1]), perm=range(len(sizes))[::-1]
        )
        places = c.op("index_select", c.op("flatten", by_column), places)
    planes = c.along(c.reshape(c.iota(dx.product(x.shape[:2])), x.shape[:2]), 0, x.rank)
    return y, c.op("add", places, c.apply("multiply", planes, area))


def sum_pool(
    c: Call, x: Value, *, kernel_shape: Ints, auto_pad: str, ceil_mode: int, pads: Ints,
    strides: Ints, dilations: Ints = (),
) -> Value:  # fmt: skip
    geometry = _geometry(x, auto_pad, pads, strides, dilations)
    return _pool(c, x, kernel_shape, ceil_mode, pooling_type="sum", **geometry)


@rule("LpPool")
def lp_pool(
    c: Call, x: Value, *, kernel_shape: Ints, auto_pad: str = "", ceil_mode: int = 0, p: int = 2,
    dilations: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Value:  # fmt: skip
    powers = c.op("pow", c.op("abs", c.wide(x)), y=p)
    attrs = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    total = sum_pool(c, powers, kernel_shape=kernel_shape, ceil_mode=ceil_mode, **attrs)
    return c.cast(c.op("pow", total, y=1 / p), type_of(x))


def _global_pool(name: str, kind: str) -> None:
    rule(name)(
        lambda c, x: c.op(kind, x, c.integers(range(2, x.rank)), keepdim=True) if x.rank > 2 else x
    )


_global_pool("GlobalAveragePool", "mean")
_global_pool("GlobalMaxPool", "max")


@rule("GlobalLpPool")
def global_lp_pool(c: Call, x: Value, *, p: int = 2) -> Value:
    if x.rank == 2:
        return c.op("abs", x)
    return c.op("p_norm", x, porder=p, axis=tuple(range(2, x.rank)), keepdim=True)


@rule("LRN")
def local_response_norm(
    c: Call, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return c.op("lrn", x, n=size, k=bias, alpha=alpha / size, beta=beta)


@rule("Resize", "Upsample")
def resize(
    c: Call, x: Value, region: Any = None, factors: Any = None, sizes: Any = None, *,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel", axes: Ints = (),
    nearest_mode: str = "round_prefer_floor", cubic_coeff_a: float = -0.75, antialias: int = 0,
    exclude_outside: int = 0, extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch", scales: tuple[float, ...] = (),
) -> Value:  # fmt: skip
    """Before opset 11, the scales are the second input or an attribute, and nothing else is."""
    if c.opset < 11:
        factors = region or c.op("constant", values=scales, shape=(len(scales),), dtype="float32")
        region, coordinate_transformation_mode, nearest_mode = None, "asymmetric", "outward"
    if is_given(sizes) == is_given(factors):
        raise ShapeError("expected either scales or sizes")
    cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    return c.op(
        "resize", x, c.pieces(sizes) if is_given(sizes) else None,
        factors if is_given(factors) else None, region if cropped and is_given(region) else None,
        axes=normalize_axes(axes or range(x.rank), x.rank), method=mode.removeprefix("bi"),
        coordinates=coordinate_transformation_mode, cubic_a=cubic_coeff_a,
        rounding=nearest_mode, antialias=bool(antialias),
        exclude_outside=bool(exclude_outside), outside=extrapolation_value,
        aspect=keep_aspect_ratio_policy,
    )  # fmt: skip


@rule("GridSample")
def grid_sample(
    c: Call, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:  # fmt: skip
    attrs = {"padding_mode": padding_mode, "align_corners": bool(align_corners)}
    return c.op("sample_grid", x, grid, method=mode.removeprefix("bi"), **attrs)


@rule("AffineGrid")
def affine_grid(c: Call, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    """The standard's own function squeezes away a batch of one."""
    return c.op("affine_grid", theta, c.pieces(size), align_corners=bool(align_corners))


@rule("RoiAlign")
def roi_align(
    c: Call, x: Value, boxes: Value, images: Value, *, mode: str = "avg", output_height: int = 1,
    output_width: int = 1, sampling_ratio: int = 0, spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Value:  # fmt: skip
    shifts = {"half_pixel": c.opset >= 16, "output_half_pixel": False}
    return c.op(
        "sample_boxes", x, boxes, images, size=(output_height, output_width), scale=spatial_scale,
        samples=sampling_ratio, maximum=choice("mode", mode, {"avg": False, "max": True}),
        aligned=choice("coordinate mode", coordinate_transformation_mode, shifts),
    )  # fmt: skip
