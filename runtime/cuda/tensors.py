"""Device tensors as DLPack capsules, and the libraries that they come from and go to."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import ExecutionError, InputError
from .. import frame
from ..dtypes import DType
from ..signature import TensorSpec, as_input, check_type
from ..tables import dlpack_type
from .device import Device

Capsule = Any
_LEGACY_STREAM = 1
"""How DLPack spells the default stream."""
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """DLPack's `DLTensor`. It is valid while its capsule is."""

    _fields_ = [
        ("data", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ("kind", "ordinal", "rank", "type")),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("dims", "strides")),
        ("offset", ctypes.c_uint64),
    ]

    @staticmethod
    def of(capsule: Capsule) -> Tensor:
        return Tensor.from_address(_pointer_in(capsule, b"dltensor"))

    @property
    def shape(self) -> list[int]:
        return self.dims[: self.rank]

    @property
    def dtype(self) -> DType | None:
        return next((x for x in DType if dlpack_type(x) == self.type), None)

    @property
    def is_dense(self) -> bool:
        if not self.strides or 0 in (shape := self.shape):
            return True
        return all(
            n == 1 or self.strides[axis] == math.prod(shape[axis + 1 :])
            for axis, n in enumerate(shape)
        )


class Library(NamedTuple):
    """How to take the tensors of one library on its current stream, and how to make them."""

    stream: Callable[[], int]
    export: Callable[[Any], Capsule]
    make_dense: Callable[[Any], Any]
    adopt: Callable[[Capsule], Any] | None


class _Handover:
    """Offers a result to `from_dlpack`, which may want it on another stream."""

    def __init__(self, device: Device, own: Callable[[], int], capsule: Capsule) -> None:
        self._device, self._stream, self._capsule = device, own(), capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.kind, self._device.ordinal

    def __dlpack__(self, stream: int | None = None, **_: Any) -> Capsule:
        if stream not in (None, -1, self._stream or _LEGACY_STREAM):
            with self._device.current():
                self._device.call("cuStreamSynchronize", self._stream)
        return self._capsule


def library_of(device: Device, x: Any) -> Library | None:
    """None if `x` is not in a GPU's memory."""
    if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack_device__"):
        return None
    if x.__dlpack_device__()[0] != device.kind:
        return None
    torch, cupy = map(sys.modules.get, ("torch", "cupy"))
    if torch and isinstance(x, torch.Tensor) and x.is_cuda:
        raw = partial(torch._C._cuda_getCurrentRawStream, device.ordinal)
        return Library(raw, torch.to_dlpack, torch.Tensor.contiguous, torch._C._from_dlpack)
    is_cupy = cupy is not None and isinstance(x, cupy.ndarray)
    home: Any = cupy if is_cupy else getattr(x, "__array_namespace__", lambda: None)()

    def stream() -> int:
        return home.cuda.get_current_stream().ptr if is_cupy else 0

    return Library(
        stream,
        lambda y: y.__dlpack__(stream=stream() or _LEGACY_STREAM),
        partial(home.asarray, order="C") if is_cupy else lambda y: y,
        home and (lambda capsule: home.from_dlpack(_Handover(device, stream, capsule))),
    )


def _blank(device: Device, stream: int, dtype: DType, shape: Sequence[int]) -> tuple[Capsule, int]:
    """An uninitialised tensor from the arena, and its size in bytes."""
    about = np.array([size := math.prod(shape) * dtype.size, len(shape), *shape], np.int64)
    head = device.services["anyshape_cuda_blank"], about.ctypes.data, 0, 0, 1, len(shape) + 1
    run, _words = device.entry([*head, dlpack_type(dtype), len(shape)])
    if type(result := run(stream)) is tuple:
        return result[0], size
    if result[0] == frame.OUT_OF_MEMORY:
        raise out_of_memory(device, size)
    raise device.error(*result[:2])


def out_of_memory(device: Device, size: int) -> ExecutionError:
    return ExecutionError(
        f"out of memory on GPU {device.ordinal}: {size:,} bytes could not be allocated"
    )


def take(device: Device, stream: int, spec: TensorSpec, x: Any) -> Capsule:
    """`x` as a dense, aligned tensor on the device. It is copied only if it is not one already."""
    if (library := library_of(device, x)) is None:
        array = as_input(spec, x)
        capsule, size = _blank(device, stream, DType.of(spec.dtype), array.shape)
        if size:
            to = Tensor.of(capsule).data
            device.call("cuMemcpyHtoDAsync", to, array.ctypes.data, size, stream)
            device.call("cuStreamSynchronize", stream)  # The array may be pinned, or a copy.
        return capsule
    try:
        tensor = Tensor.of(given := library.export(library.make_dense(x)))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f'input "{spec.name}" cannot pass through DLPack: {error}') from None
    if (dtype := tensor.dtype) is None:
        raise InputError(f'input "{spec.name}" must have dtype {spec.dtype}, not {x.dtype}')
    check_type(spec, dtype.numpy, tensor.shape)
    if tensor.ordinal != device.ordinal:
        raise InputError(
            f'input "{spec.name}" is on GPU {tensor.ordinal}, '
            f"but the program was loaded on GPU {device.ordinal}"
        )
    if not tensor.is_dense:
        raise InputError(f'input "{spec.name}" must be dense and in row-major order')
    if (own := library.stream()) != stream:
        device.call("cuStreamSynchronize", own)
    if (tensor.data + tensor.offset) % 16 == 0:
        return given
    capsule, size = _blank(device, stream, dtype, tensor.shape)
    if size:
        to = Tensor.of(capsule).data
        device.call("cuMemcpyDtoDAsync", to, tensor.data + tensor.offset, size, stream)
    return capsule


def download(device: Device, stream: int, spec: TensorSpec, capsule: Capsule) -> Any:
    """A NumPy copy, which is complete once the stream is."""
    tensor = Tensor.of(capsule)
    array = np.empty(tensor.shape, spec.dtype)
    if array.nbytes:
        device.call("cuMemcpyDtoHAsync", array.ctypes.data, tensor.data, array.nbytes, stream)
    return array
