"""Paddle's less common ops on images."""

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .arithmetic import pow_
from .interpolation import scaled_size, unless_same_size
from .operands import Ints, first_given, sizes_of
from .pooling import pool2d
from .registry import op, register
from .resizing import resize
from .sampling import deformed_conv, fold_windows, sample_grid
from .windows import is_channels_first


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
        ties="first",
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
    scales, fixed = None, g.constant([out_h, out_w], DType.i64)
    if first_given(sizes, size) is None and factors is not None:
        both = factors.reshape([-1]).broadcast([2]).cast(DType.f64)
        each, old = [both.pick(0, n) for n in range(2)], [x.shape[n] for n in axes]
        scales = g.stack(unless_same_size(g, each, old, list(map(scaled_size, old, each))), 0)
    return resize(
        g,
        x,
        first_given(sizes, size, fixed) if scales is None else None,
        scales,
        axes=axes,
        method="cubic",
        coordinates="align_corners" if align_corners else "pytorch_half_pixel",
    )


@op
def interp_antialias(
    g: Graph, x: Tensor, size: Ints | None = None, sizes: Ints | None = None,
    factors: Tensor | None = None, *, out_d: int = -1, out_h: int = -1, out_w: int = -1,
    scale: tuple[float, ...] = (), align_corners: bool = False, align_mode: int = 0,
    interp_method: str = "bilinear", data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    """Bilinear or bicubic resizing, with a filter that widens as the image shrinks."""
    if interp_method not in ("bilinear", "bicubic") or align_corners:
        raise UnsupportedError("only bilinear and bicubic without align_corners are supported")
    factors = g.constant(scale, DType.f64) if factors is None and scale else factors
    given, fixed = first_given(sizes, size), g.constant([out_h, out_w], DType.i64)
    scales = (
        None
        if given is not None or factors is None
        else factors.reshape([-1]).broadcast([2]).cast(DType.f64)
    )
    return resize(
        g, x, first_given(given, fixed) if scales is None else None, scales,
        axes=(2, 3) if is_channels_first(data_format) else (1, 2), cubic_a=-0.5,
        method=interp_method.removeprefix("bi"), antialias=True, exclude_outside=True,
    )  # fmt: skip


@op
def affine_grid(g: Graph, theta: Tensor, shape: Ints, *, align_corners: bool = True) -> Tensor:
    """The grid for `grid_sample` that moves images of `shape` by the matrices `theta`."""
    batch, _, *sides = sizes_of(shape)
    count, reason = len(sides), "each image needs a matrix"
    matrices = (
        theta.widened().conform([batch, count, count + 1], reason).unsqueeze(range(1, count + 1))
    )
    grid = matrices.pick(-1, count)
    for axis, side in enumerate(sides):
        doubled = 2 * g.iota([side, *[1] * (count - axis)]) - (side - 1)
        places = doubled.cast(grid.dtype) / (dx.maximum(side - 1, 1) if align_corners else side)
        grid = grid + matrices.pick(-1, count - 1 - axis) * places
    return grid.cast(theta.dtype)


@op
def deformable_conv(
    g: Graph, x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None = None, *,
    strides: tuple[int, ...] = (1, 1), paddings: tuple[int, ...] = (0, 0),
    dilations: tuple[int, ...] = (1, 1), deformable_groups: int = 1, groups: int = 1,
    im2col_step: int = 1,
) -> Tensor:  # fmt: skip
    """`deformed_conv`, with one padding for both sides of each axis."""
    return deformed_conv(
        g, x, weight, offset, mask, strides=strides, dilations=dilations, groups=groups,
        paddings=tuple(n for n in paddings for _ in range(2)), offset_groups=deformable_groups,
    )  # fmt: skip


@op
def fold(
    g: Graph, x: Tensor, *, output_sizes: tuple[int, ...], kernel_sizes: tuple[int, ...],
    strides: tuple[int, ...] = (1, 1), paddings: tuple[int, ...] = (0, 0, 0, 0),
    dilations: tuple[int, ...] = (1, 1),
) -> Tensor:  # fmt: skip
    """Adds up the columns that `unfold` gives, where they came from."""
    image, window = (g.constant(n, DType.i64) for n in (output_sizes, kernel_sizes))
    return fold_windows(
        g, x, image, window, strides=strides, paddings=paddings, dilations=dilations
    )


@op
def unpool(
    g: Graph, x: Tensor, indices: Tensor, output_size: Ints, *, ksize: tuple[int, ...],
    strides: tuple[int, ...], padding: tuple[int, ...], data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    """Zeros, with each maximum back at the index that pooling gave."""
    if not is_channels_first(data_format):
        raise UnsupportedError(f"the data format {data_format!r} is not supported")
    sizes, flat = sizes_of(output_size)[2 - x.rank :], [*x.shape[:2], dx.product(x.shape[2:])]
    places = g.position(indices.reshape(flat), dx.product(sizes), wrap=False)
    zeros = g.fill([*flat[:2], dx.product(sizes)], 0, x.dtype)
    return g.scatter(zeros, [0, 1, places], x.reshape(flat)).reshape([*flat[:2], *sizes])


@op
def adaptive_max_positions(g: Graph, x: Tensor, pooled: Tensor) -> Tensor:
    """`max_pool_positions`, for an adaptive pooling of all but the first two axes."""
    sizes, counts = x.shape[2:], pooled.shape[2:]
    shape = [*pooled.shape, *(dx.ceildiv(size, count) + 1 for size, count in zip(sizes, counts))]
    flat, picks = g.fill([], 0, DType.i64), []
    for n, (size, count) in enumerate(zip(sizes, counts)):
        cell = g.iota([count, *[1] * (len(shape) - n - 3)])
        own = g.iota(shape, x.rank + n)
        picks.append(
            (cell * size // count + own).minimum(((cell + 1) * size + (count - 1)) // count - 1)
        )
        flat = flat * size + picks[-1]
    seen, window = g.gather(x, [0, 1, *picks]), range(x.rank, len(shape))
    found = seen.eq(pooled.unsqueeze(window)) | seen.ne(seen)
    return g.where(found, flat, DType.i64.highest).reduce("min", window)


@op
def lp_pool2d(
    g: Graph, x: Tensor, *, kernel_size: tuple[int, ...], norm_type: float,
    strides: tuple[int, ...] | None = None, paddings: tuple[int, ...] | None = None,
    ceil_mode: bool = False, padding_algorithm: str = "EXPLICIT", data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    """The root of each window's sum of powers."""
    powers = pow_(g, x.widened(), y=norm_type)
    total = pool2d(
        g, powers, g.constant(kernel_size, DType.i64), pooling_type="sum",
        strides=strides, paddings=paddings, ceil_mode=ceil_mode,
        padding_algorithm=padding_algorithm, data_format=data_format,
    )  # fmt: skip
    return pow_(g, total, y=1 / norm_type).cast(x.dtype)


@op
def lrn(
    g: Graph, x: Tensor, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75,
    data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    """`x / (k + alpha * s)**beta`, where `s` sums the squares of `n` neighbouring channels."""
    axis, wide = 1 if is_channels_first(data_format) else x.rank - 1, x.widened()
    padded = wide.pad_axis(axis, (n - 1) // 2, n // 2).window([axis], [n], [1], [1])
    base = (padded * padded).reduce("sum", -1) * alpha + k
    if beta == 0.75:
        root = base.apply("sqrt")
        return (wide / (root * root.apply("sqrt"))).cast(x.dtype)
    return (wide / pow_(g, base, y=beta)).cast(x.dtype)
