"""Reads a model and its tensors, which may lie in other files of the model's folder."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ...errors import ModelError, UnsupportedError
from ...runtime.dtypes import DType
from ..model_files import external_data
from ..weights import DataFile, DeferredArray, FileArray
from . import wire

Array: TypeAlias = np.ndarray[Any, Any]
Stored: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto

MAX_SPARSE = 1 << 28
"""A sparse tensor is stored dense, and may have this many elements."""

_NAMES = {
    "BOOL": "bool", "FLOAT16": "f16", "BFLOAT16": "bf16", "FLOAT": "f32", "DOUBLE": "f64",
    **{f"{u}INT{bits}": f"{u or 'I'}{bits}".lower() for u in ("", "U") for bits in (8, 16, 32, 64)},
}  # fmt: skip
DTYPES = {getattr(onnx.TensorProto, name): DType[ours] for name, ours in _NAMES.items()}
NIBBLES: dict[int, DType] = {onnx.TensorProto.INT4: DType.i8, onnx.TensorProto.UINT4: DType.u8}
"""The 4-bit types, and the types that hold them unpacked."""
CODES = {dtype: code for code, dtype in DTYPES.items()}


def element_name(code: int) -> str:
    known = onnx.TensorProto.DataType
    return known.Name(code) if code in known.values() else str(code)


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"the element type {element_name(code)} is not supported")
    return DTYPES[code]


def read_model(path: Path) -> wire.ParsedModel:
    return parse_model(path.read_bytes(), path)


def replace_initializers(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> None:
    for tensor in model.graph.initializer:
        if tensor.name in arrays:
            tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))


def parse_model(data: bytes, path: Path | str) -> wire.ParsedModel:
    if data[:23] == b"version https://git-lfs":
        raise ModelError(f"{path}: this is a Git LFS pointer; run git lfs pull")
    with suppress(DecodeError, UnicodeDecodeError):
        if (parsed := wire.parse(memoryview(data))).model.HasField("graph"):
            return parsed
    raise ModelError(f"{path}: not an ONNX model, or cut short")


class Tensors:
    """Turns the tensors of the model at `path` into arrays."""

    def __init__(self, path: Path | None, payloads: Sequence[memoryview]) -> None:
        self._path, self._payloads = path, payloads
        self._files: dict[str, DataFile] = {}

    def array(self, tensor: Stored) -> Array:
        return np.asarray(self.weight(tensor))

    def weight(self, tensor: Stored) -> Array | DeferredArray:
        """External data is not read until it is needed."""
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        dtype, shape = dtype_of(tensor.data_type), list(tensor.dims)
        try:
            if min(shape, default=0) < 0:
                raise ValueError
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor, dtype, shape)
            if tensor.HasField("raw_data"):
                return np.frombuffer(tensor.raw_data, dtype.numpy).reshape(shape)
            return numpy_helper.to_array(tensor).view(dtype.numpy)
        except (ValueError, LookupError):
            raise ModelError(f'the data of "{tensor.name}" does not fit {dtype}{shape}') from None

    def packed(self, tensor: onnx.TensorProto) -> Array | DeferredArray:
        """The bytes of a tensor of a 4-bit type."""
        as_bytes = onnx.TensorProto()
        as_bytes.CopyFrom(tensor)
        as_bytes.data_type = onnx.TensorProto.UINT8
        as_bytes.dims[:] = [(math.prod(tensor.dims) + 1) // 2]
        return self.weight(as_bytes)

    def _dense(self, tensor: onnx.SparseTensorProto) -> Array:
        values, places = self.array(tensor.values), self.array(tensor.indices)
        if math.prod(tensor.dims) > MAX_SPARSE:
            raise UnsupportedError(f"a sparse tensor may have at most {MAX_SPARSE} elements")
        array = np.zeros(tensor.dims, values.dtype)
        (array.reshape(-1) if places.ndim == 1 else array)[tuple(np.atleast_2d(places.T))] = values
        return array

    def _external(
        self, tensor: onnx.TensorProto, dtype: DType, shape: list[int]
    ) -> Array | DeferredArray:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        if wire.INLINE in fields:
            payload = self._payloads[int(fields[wire.INLINE])]
            return np.frombuffer(payload, dtype.numpy).reshape(shape)
        file, size = self._file(fields["location"]), math.prod(shape) * dtype.size
        if (offset := int(fields.get("offset", 0))) < 0 or int(fields.get("length", size)) != size:
            raise ValueError
        if offset + size > file.size:
            raise ModelError(f'"{fields["location"]}" is cut short at the weight "{tensor.name}"')
        return FileArray(file, offset, tuple(shape), dtype.numpy)

    def _file(self, location: str) -> DataFile:
        if self._path is None:
            raise ModelError("a model with external data must be loaded from its file")
        if location not in self._files:
            self._files[location] = DataFile(external_data(self._path, location), "external data")
        return self._files[location]
