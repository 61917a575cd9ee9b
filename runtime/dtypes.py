"""Element types."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from .forking import cached_property


class DType(enum.Enum):
    """An element type. Its name is its spelling in IR."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"

    def __init__(self, long_name: str) -> None:
        self.size = 2 if long_name == "bfloat16" else np.dtype(long_name).itemsize
        self.bits = 8 * self.size
        self.is_float = "float" in long_name
        self.is_integer = "int" in long_name
        self.is_signed = long_name.startswith("int")

    __hash__ = object.__hash__  # Enum's own hash is a Python call, and dtypes key many memos.

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @staticmethod
    def of(spec: Any) -> DType:
        """The element type for a name (`"float32"`, `"f32"`) or a NumPy dtype."""
        if isinstance(spec, DType):
            return spec
        if isinstance(spec, str) and spec in DType.__members__:
            return DType[spec]
        try:
            return DType(spec if isinstance(spec, str) else np.dtype(spec).name)
        except (TypeError, ValueError):
            raise UnsupportedError(f"element type {spec} is not supported") from None

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not DType.bf16:
            return np.dtype(self.value)
        import ml_dtypes  # It takes longer to import than NumPy and sympy together.

        return np.dtype(ml_dtypes.bfloat16)

    @property
    def working(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return DType.f32 if self.is_float and self.size == 2 else self

    @cached_property
    def lowest(self) -> float | int:
        if self.is_float:
            return -np.inf
        return int(np.iinfo(self.numpy).min) if self.is_integer else False

    @cached_property
    def highest(self) -> float | int:
        if self.is_float:
            return np.inf
        return int(np.iinfo(self.numpy).max) if self.is_integer else True

    def convert(self, value: Any) -> float | int:
        """The Python number that this type holds after `value` is stored in it."""
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(self.numpy.type(float(value)))
        if not self.is_integer:
            return value != 0
        if not isinstance(value, int | np.integer):
            return 0 if value != value else int(min(max(value, self.lowest), self.highest))
        return (int(value) - self.lowest) % (1 << self.bits) + self.lowest
