"""Paddle's less common ops on images."""

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ..graph import Graph, Tensor
from .convolution import is_channels_first
from .interpolation import scaled_size, unless_same_size
from .operands import Ints, first_given
from .pooling import pool2d
from .registry import op, register
from .resizing import resize
from .sampling import sample_grid


@op
def max_pool2d_with_index(
    g: Graph,
    x: Tensor,
    *,
    kernel_size: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    paddings: tuple[int, ...] | None = None,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Tensor:
    """What `AdaptiveMaxPool2D` exports. It gives the values only."""
    return pool2d(
        g, x, g.constant(kernel_size, DType.i64), strides=strides, paddings=paddings,
        global_pooling=global_pooling, adaptive=adaptive, ceil_mode=ceil_mode, paddle_rules=True,
    )  # fmt: skip


register("max_pool3d_with_index", max_pool2d_with_index)


@op
def unfold(
    g: Graph,
    x: Tensor,
    *,
    kernel_sizes: tuple[int, ...],
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0, 0, 0),
    dilations: tuple[int, ...] = (1, 1),
) -> Tensor:
    """Each window as a column. `paddings` are top, left, bottom and right."""
    padded = x.pad([0, 0, *paddings[:2]], [0, 0, *paddings[2:]])
    y = padded.window([2, 3], kernel_sizes, strides, dilations).transpose([0, 1, 4, 5, 2, 3])
    batch, channels, rows, columns, height, width = y.shape
    return y.reshape([batch, channels * rows * columns, height * width])


@op
def pixel_unshuffle(
    g: Graph, x: Tensor, *, downscale_factor: int = 1, data_format: str = "NCHW"
) -> Tensor:
    first, r = is_channels_first(data_format), downscale_factor
    n, h, w, c = (x := x.move_axis(1, -1) if first else x).shape
    g.require(h % r + w % r, "==", 0, f"the height and width must be multiples of {r}")
    y = x.reshape([n, h // r, r, w // r, r, c]).transpose([0, 1, 3, 5, 2, 4])
    y = y.reshape([n, h // r, w // r, c * r * r])
    return y.move_axis(-1, 1) if first else y


@op
def grid_sample(
    g: Graph,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    method = "linear" if mode == "bilinear" else mode
    return sample_grid(
        g, x, grid, method=method, padding_mode=padding_mode, align_corners=align_corners
    )


@op
def bicubic_interp(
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
    interp_method: str = "bicubic",
    data_format: str = "NCHW",
) -> Tensor:
    """The new size is given as for `bilinear_interp`. `align_mode` has no effect, as in Paddle."""
    if interp_method != "bicubic":
        raise UnsupportedError(f"the method {interp_method!r} does not belong to this op")
    axes = (2, 3) if is_channels_first(data_format) else (1, 2)
    factors = g.constant(scale, DType.f64) if factors is None and scale else factors
    scales = None
    if first_given(sizes, size) is None and factors is not None:
        both = factors.reshape([-1]).broadcast([2]).cast(DType.f64)
        each, old = [both.pick(0, n) for n in range(2)], [x.shape[n] for n in axes]
        scales = g.stack(unless_same_size(g, each, old, list(map(scaled_size, old, each))), 0)
    return resize(
        g,
        x,
        first_given(sizes, size, g.constant([out_h, out_w], DType.i64)),
        scales,
        axes=axes,
        method="cubic",
        coordinates="align_corners" if align_corners else "pytorch_half_pixel",
    )
