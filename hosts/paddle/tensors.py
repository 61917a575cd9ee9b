"""Paddle's tensors as arrays and back, over the same memory."""

from typing import Any

import numpy as np

from ...errors import InputError
from ...frontend.paddle.live import dtype_of, paddle
from ...runtime.dtypes import DType
from ...runtime.signature import on_host

Array = np.ndarray[Any, Any]


def borrow(tensor: Any) -> Array:
    if not tensor.place.is_cpu_place():
        raise InputError(f"tensors must be on the CPU, not on {tensor.place}")
    if tensor.dtype == paddle.bfloat16:  # NumPy's DLPack lacks this type.
        return np.from_dlpack(tensor.detach().view(paddle.int16)).view(dtype_of(tensor))
    return np.from_dlpack(tensor.detach())


def adopt(result: Any) -> Any:
    array = on_host(result)
    if array.dtype == DType.bf16.numpy:
        return paddle.from_dlpack(array.view(np.int16)).view(paddle.bfloat16)
    return paddle.from_dlpack(array)
