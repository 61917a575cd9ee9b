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
    return (y if zero is None else y + _spread(g, zero.cast(y.dtype), x, axis, block_size)).cast(
        dtype
    )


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
