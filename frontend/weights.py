"""A program's weights, some of which may still lie in a file or in another framework."""

import json
import math
import os
import weakref
from abc import ABC, abstractmethod
from collections import UserDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..errors import ModelError
from ..runtime import system
from ..runtime.dtypes import DType

Array: TypeAlias = np.ndarray[Any, Any]

MIN_DEFERRED = 1 << 28
"""A smaller file of parameters is read at once, after which nothing that happens to it matters."""


class DeferredArray(ABC):
    """An array that is read anew whenever it is needed, so that a program holds no copy of it."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def read(self) -> Array: ...

    def read_rows(self, start: int, stop: int) -> Array | None:
        """A range of the first axis, if that is cheaper than reading everything."""
        return None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.asarray(self.read(), dtype)
        array.flags.writeable = bool(copy)  # A write would not reach the source.
        return array


class DataFile:
    """A file of weights. It is read and not mapped, since a map faults if the file shrinks.

    It stays open, so it may be renamed or deleted. A change to its contents is an error.
    """

    def __init__(self, path: Path, contents: str = "file") -> None:
        self._path, self._contents, self._file = path, contents, system.open_shared(path)
        weakref.finalize(self, self._file.close)
        self._at_load = self._status()
        self.size = self._at_load[0]

    def _status(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, size: int) -> Array:
        data, done = np.empty(size, np.uint8), 0
        try:
            while count := system.read_at(self._file, data[done:].data, offset + done):
                done += count
        except OSError as error:
            raise ModelError(f"{self._path}: {error.strerror}") from None
        if done < size or self._status() != self._at_load:
            raise ModelError(f"{self._path}: the {self._contents} has changed since it was loaded")
        return data


class FileArray(DeferredArray):
    """The elements at `offset` in a file, in C order."""

    def __init__(
        self, file: DataFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        super().__init__(shape, dtype)
        self._file, self._offset = file, offset

    def read(self) -> Array:
        return self._file.read(self._offset, self.nbytes).view(self.dtype).reshape(self.shape)

    def read_rows(self, start: int, stop: int) -> Array:
        row = self.nbytes // self.shape[0]
        data = self._file.read(self._offset + start * row, (stop - start) * row)
        return data.view(self.dtype).reshape(stop - start, *self.shape[1:])


def unread(weights: Mapping[str, Array], name: str) -> Array | DeferredArray:
    """A weight as it is stored, so that its type can be seen without reading it."""
    return (weights.data if isinstance(weights, Weights) else weights)[name]


class Weights(UserDict[str, Any]):
    """Arrays by name. Looking up a `DeferredArray` reads it."""

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.data[name])


def safetensors_views(path: Path) -> Weights:
    """The tensors of a file whose header `safetensors` has checked."""
    file = DataFile(path)
    length = int.from_bytes(file.read(0, 8).tobytes(), "little")
    header, views = json.loads(file.read(8, length).tobytes()), Weights()
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        offset, dtype = 8 + length + tensor["data_offsets"][0], DType.of(tensor["dtype"].lower())
        views[name] = FileArray(file, offset, tuple(tensor["shape"]), dtype.numpy)
    return views
