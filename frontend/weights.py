"""A program's weights, some of which may still lie in a file or in another framework."""

from abc import ABC, abstractmethod
from collections import UserDict
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


class DeferredArray(ABC):
    """An array that is read anew whenever it is needed, so that a program holds no copy of it."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype

    @abstractmethod
    def read(self) -> Array: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.asarray(self.read(), dtype)
        array.flags.writeable = bool(copy)  # A write would not reach the source.
        return array


class Weights(UserDict[str, Any]):
    """Arrays by name. Looking up a `DeferredArray` reads it."""

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.data[name])
