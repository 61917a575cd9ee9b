"""PyTorch's tensors and element types, seen as NumPy's."""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...errors import UnsupportedError
from ...runtime.dtypes import DType

Array: TypeAlias = np.ndarray[Any, Any]

_DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"element type {dtype} is not supported")
    return _DTYPES[dtype]


def check_tensor(x: torch.Tensor) -> None:
    dtype_of(x.dtype)
    if x.device.type != "cpu" or x.layout != torch.strided or x.is_nested:
        raise UnsupportedError(
            f"only dense CPU tensors are supported, not {x.layout} on {x.device}"
        )


def as_array(x: torch.Tensor) -> Array:
    """The same memory."""
    if x.dtype is torch.bfloat16:
        return x.detach().view(torch.int16).numpy().view(DType.bf16.numpy)
    return x.numpy(force=True)


def as_tensor(x: Array) -> torch.Tensor:
    """The same memory."""
    if x.dtype == DType.bf16.numpy:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def memory_order(x: torch.Tensor) -> list[int] | None:
    """The axes of a traced tensor from outermost to innermost, if it has no gaps or repeats."""
    ones = [axis for axis, size in enumerate(x.shape) if statically_known_true(size == 1)]
    left, order, step = [axis for axis in range(x.ndim) if axis not in ones], [], 1
    while left:
        fits = (n for n in reversed(left) if _same_stride(x.stride(n), step))
        if (axis := next(fits, None)) is None:
            return None
        left.remove(axis)
        order.insert(0, axis)
        step = step * x.shape[axis]
    for axis in ones:
        order.insert(axis, axis)
    return order


def _same_stride(a: Any, b: Any) -> bool:
    # PyTorch writes `Max(1, size)` in strides, which only matters where there are no elements.
    from torch.utils._sympy.functions import Max

    def bare(n: Any) -> Any:
        if not isinstance(n, torch.SymInt):
            return n
        ones = lambda x: isinstance(x, Max) and len(x.args) == 2 and x.args[0] == 1  # noqa: E731
        return n.node.expr.replace(ones, lambda x: x.args[1]).expand()

    return bare(a) == bare(b)
