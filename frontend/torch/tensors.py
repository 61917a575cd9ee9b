"""PyTorch's tensors and element types, seen as NumPy's."""

import ctypes
import sys
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ..weights import DeferredArray

Array: TypeAlias = np.ndarray[Any, Any]

_DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType}
_ADDRESS_SPACE = memoryview((ctypes.c_char * sys.maxsize).from_address(1))
"""A buffer that starts at address 1, since NumPy takes a null pointer to mean no buffer."""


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


def borrow(x: torch.Tensor, shape: tuple[int, ...] | None = None) -> Array:
    """An array over the memory of `x`, which is valid only while `x` keeps that memory.

    `x` must be contiguous, or else `shape` be that of its memory. `Tensor.numpy` would be safer,
    but it forbids resizing the tensor's storage for ever after.
    """
    dtype, size = _DTYPES[x.dtype].numpy, x.shape if shape is None else shape
    if address := x.data_ptr():
        return np.ndarray(size, dtype, _ADDRESS_SPACE, address - 1)
    if x.numel():
        raise RuntimeError("the storage of a tensor has been freed")
    return np.empty(size, dtype)


class TensorCopy(DeferredArray):
    """The elements that a tensor has when they are read."""

    def __init__(self, x: torch.Tensor) -> None:
        super().__init__(tuple(x.shape), dtype_of(x.dtype).numpy)
        self._tensor = x

    def read(self) -> Array:
        dense = self._tensor.detach().resolve_neg().contiguous()
        return borrow(dense).copy()

    def read_rows(self, start: int, stop: int) -> Array | None:
        rows = self._tensor.detach()
        return TensorCopy(rows[start:stop]).read() if rows.shape == self.shape else None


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
