"""Between floats and the integers that stand for them: `x = (q - zero) * scale`."""

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .movement import repeat
from .registry import op


def _spread(g: Graph, factor: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """`factor` has one entry in all, one for each position on `axis`, or one for each block."""
    if factor.size == 1:
        return factor.reshape([])
    axis, reason = x.axis(axis), f"the scale and the zero point must fit the blocks of {x}"
    if not block_size:
        if factor.rank != 1:
            raise ShapeError(f"without a block size, {factor} must be a scalar or a vector")
        reason = f"expected a scale and a zero point for each position on axis {axis} of {x}"
        if isinstance(factor.size, int):  # A dynamic length may turn out to be 1.
            factor = factor.conform([x.shape[axis]], reason)
        return factor.broadcast(x.shape, [axis])
    if block_size < 0:
        raise ShapeError(f"the block size must be positive, not {block_size}")
    counts = [block_size if n == axis else 1 for n in range(x.rank)]
    factor = factor.conform(list(map(dx.ceildiv, x.shape, counts)), reason)
    return repeat(factor, list(counts), each=True).narrow(axis, 0, x.shape[axis], proved=True)


@op
def quantize_linear(
    g: Graph,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType = DType.u8,
) -> Tensor:
    """Divides in the type of `scale`, rounds halves to even, and saturates."""
    if not dtype.is_integer:
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    scale = _spread(
        g, scale if scale.dtype.is_float else scale.cast(DType.f32), x, axis, block_size
    )
    y = (x.cast(scale.dtype) / scale).widened().apply("round")
    if zero is not None and (zero.data is None or zero.data.any()):
        y += _spread(g, zero.cast(y.dtype), x, axis, block_size)
    return y.cast(dtype)


@op
def dequantize_linear(
    g: Graph,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
) -> Tensor:
    """The result has the type of `scale`."""
    y = x.cast(scale.dtype.working)
    y = y if zero is None else y - _spread(g, zero.cast(y.dtype), x, axis, block_size)
    return (y * _spread(g, scale.widened(), x, axis, block_size)).cast(scale.dtype)


@op
def unpack_bits(g: Graph, x: Tensor, *, bits: int = 4, signed: bool = False) -> Tensor:
    """The fields of `bits` in each u8, lowest first, along the last axis. `signed` gives i8."""
    if x.dtype is not DType.u8 or not x.rank or bits not in (1, 2, 4, 8):
        raise ShapeError(f"expected u8 elements with fields of 1, 2, 4 or 8 bits, found {x}")
    count, half = 8 // bits, 1 << (bits - 1)
    fields = g.stack([x.apply("shift_right", n * bits) if n else x for n in range(count)], -1)
    fields = fields.reshape([*x.shape[:-1], x.shape[-1] * count])
    if not signed:
        return fields & (2 * half - 1)
    return ((fields + half) & (2 * half - 1)).cast(DType.i8) - half


@op
def matmul_rounded(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """`x @ y`. If `y` is dequantised in blocks, `x` may be rounded to 8 bits in the same blocks."""
    return g.matmul(x, y, precision="int8")


@op
def dynamic_quantize(g: Graph, x: Tensor) -> list[Tensor]:
    """u8 codes over the range of `x` and 0, their scale and their zero point."""
    low, high = x.reduce("min").minimum(0), x.reduce("max").maximum(0)
    scale = g.where(high.eq(low), 1, (high - low) / 255)
    zero = (-low / scale).clip(0, 255).apply("round").cast(DType.u8)
    return [quantize_linear(g, x, scale, zero), scale, zero]
