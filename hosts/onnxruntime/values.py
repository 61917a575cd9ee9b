"""`OrtValue` and `IOBinding`, over arrays on the host."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .capi import onnxruntime_pybind11_state as errors

Array = np.ndarray[Any, Any]


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise errors.NotImplemented(f"values can only lie on the cpu, not on {device_type}")


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type, or ONNX's number for one."""
    is_code = isinstance(element_type, int)
    return helper.tensor_dtype_to_np_dtype(element_type) if is_code else np.dtype(element_type)


def _at_address(element_type: Any, shape: Sequence[int], address: int) -> Array:
    dtype = _dtype(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise errors.InvalidArgument("the address of a buffer cannot be 0")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


def _overwrite(target: Array, array: Array, what: str) -> None:
    if (target.dtype, target.shape) != (array.dtype, array.shape):
        raise errors.InvalidArgument(
            f"{what} is {array.dtype}{list(array.shape)}, "
            f"but its buffer is {target.dtype}{list(target.shape)}"
        )
    np.copyto(target, array)


class OrtValue:
    """A tensor that shares the memory of an array."""

    def __init__(self, array: Any) -> None:
        self._array: Array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_host(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_host(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self._array.dtype)

    def data_type(self) -> str:
        return f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor

    def update_inplace(self, array: Array) -> None:
        _overwrite(self._array, array, "the new value")


class IOBinding:
    """Inputs are read where they lie when the run starts. An output is copied into its buffer."""

    def __init__(self, session: Any) -> None:
        self.inputs: dict[str, Array] = {}
        self.outputs: dict[str, Array | None] = {}
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self.inputs[name] = _at_address(element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        if buffer_ptr is None:
            self.outputs[name] = None
        elif element_type is None or shape is None:
            raise errors.InvalidArgument(f'the buffer for "{name}" needs a type and a shape')
        else:
            self.outputs[name] = _at_address(element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue.numpy()

    def deliver(self, results: Sequence[Array]) -> None:
        """Takes the results of a run, in the order of `outputs`."""
        delivered = []
        for (name, buffer), array in zip(self.outputs.items(), results, strict=True):
            if buffer is not None:
                _overwrite(buffer, array, f'the output "{name}"')
            delivered.append(array if buffer is None else buffer)
        self._results = delivered

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [x.copy() for x in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The host's memory needs none."""

    synchronize_outputs = synchronize_inputs
