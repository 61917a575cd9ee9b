"""ONNX's 4-bit types. They have no element type here, so the importer keeps them in bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ..builder import Value
from ..weights import Array, DeferredArray

if TYPE_CHECKING:
    from .call import Call

READERS = frozenset(
    ["Cast", "QuantizeLinear", "DequantizeLinear", "com.microsoft.GatherBlockQuantized"]
    + [f"com.microsoft.{x}Linear" for x in ("Quantize", "Dequantize")]
)
MOVERS = frozenset(["Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"])
"""Their result has the type of their first operand."""


class Nibbles(NamedTuple):
    """`values` are i8 or u8. A stored tensor also has its flat bytes, `packed`, and their array."""

    values: Value
    packed: Value | None = None
    array: Array | DeferredArray | None = None

    @property
    def is_signed(self) -> bool:
        return self.values.dtype == np.int8

    @staticmethod
    def stored(
        c: Call, array: Array | DeferredArray, name: str, shape: Sequence[int], dtype: DType
    ) -> Nibbles:
        packed = c.importer.constant(array, name)
        flat = c.op("unpack_bits", packed, bits=4, signed=dtype.is_signed)
        return Nibbles(c.reshape(c.narrow(flat, 0, math.prod(shape)), shape), packed, array)

    def only_number(self) -> int | None:
        """The value of all elements, if it is stored and they are equal."""
        if self.array is None or not (count := math.prod(self.values.shape)):
            return None
        data = np.asarray(self.array)
        codes = np.stack([data & 15, data >> 4], -1).ravel()[:count]
        number = int(codes[0]) - (16 if self.is_signed and codes[0] > 7 else 0)
        return number if (codes == codes[0]).all() else None


def unwrapped(x: Any) -> Any:
    return x.values if isinstance(x, Nibbles) else x


def check_reader(name: str, operands: Sequence[Any]) -> None:
    if name not in READERS | MOVERS and any(isinstance(x, Nibbles) for x in operands):
        raise UnsupportedError("the op does not support 4-bit elements")
