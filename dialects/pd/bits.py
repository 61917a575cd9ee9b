"""Shifts, C's remainder, and other views of the same bits."""

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from .. import cinn
from ..graph import Graph, Tensor
from .registry import op


@op
def bitwise_left_shift(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    return x.apply("shift_left", y)


@op
def bitwise_right_shift(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """Signed integers keep their sign."""
    return x.apply("shift_right", y)


@op
def fmod(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """The remainder that has the sign of `x`."""
    return x.apply("fmod", y)


@op
def view_dtype(g: Graph, x: Tensor, *, dtype: DType) -> Tensor:
    """The same bits, as another type of the same width."""
    if x.dtype.size != dtype.size or DType.bool in (x.dtype, dtype):
        raise UnsupportedError(f"the bits of {x.dtype} cannot be read as {dtype}")
    return g.emit(cinn.Bitcast, x, dtype=dtype)
