"""What the rules of every importer build `pd_op` ops with."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..runtime.dtypes import DType
from .builder import Value


class BaseCall(ABC):
    """One node of the source graph. An importer adds its framework's rules for types."""

    @abstractmethod
    def op(self, kind: str, /, *operands: Any, **attrs: Any) -> Any:
        """Adds `pd_op.<kind>`, and gives its result or results."""

    @abstractmethod
    def cast(self, x: Any, dtype: DType) -> Value:
        """A tensor, number or size as a tensor of `dtype`."""

    @abstractmethod
    def integers(self, values: Sequence[Any], /) -> Any:
        """An operand that lists axes or sizes."""

    def apply(self, kind: str, /, *operands: Any, **attrs: Any) -> Value:
        """An op on a tensor and on others that take its type."""
        dtype = DType.of(next(x.dtype for x in operands if isinstance(x, Value)))
        return self.op(kind, *(self.cast(x, dtype) for x in operands), **attrs)

    def integer(self, x: Any) -> Value:
        return self.cast(x, DType.i64)

    def iota(self, size: Any) -> Value:
        return self.op("arange", self.integer(0), self.integer(size))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(x.rank)) else self.op("transpose", x, perm=order)

    def check(self, holds: Value, message: str) -> None:
        """Stops the run unless all of `holds` is true."""
        self.op("check", holds, message=message)
