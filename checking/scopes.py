"""Named tensors, and what can be said of one without a reference."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from ..errors import InputError
from ..runtime.dtypes import DType
from ..runtime.signature import on_host

Array = np.ndarray[Any, Any]
Log = str | os.PathLike[str] | TextIO | bool
"""Where a report goes: to the end of a file, to a stream, to stderr (`True`), or nowhere."""

SHOWN = 5


def write(log: Log, text: str) -> None:
    if isinstance(log, str | os.PathLike):
        try:
            with open(log, "a", encoding="utf-8") as file:
                file.write(f"{text}\n")
        except OSError as error:
            raise InputError(f"{os.fspath(log)}: {error.strerror}") from None
    elif log is not False:
        print(text, file=sys.stderr if log is True else log)


def printable(text: str) -> str:
    """A name from a model must not reach a terminal as an escape sequence."""
    return text if text.isprintable() else ascii(text)[1:-1]


def number_text(value: Any, dtype: DType) -> str:
    """With as many digits as tell the neighbouring values of `dtype` apart."""
    if not dtype.is_float:
        return str(int(value))
    return f"{float(value):.4g}" if dtype is DType.bf16 else str(dtype.numpy.type(value))


@dataclass(frozen=True)
class Summary:
    """`verdict` is `NaN`, `Inf`, `Zero` (all are 0), `One` (all are 1) or `OK`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    first: tuple[Any, ...]
    last: tuple[Any, ...]
    """Empty if `first` has every element."""
    verdict: str

    def __str__(self) -> str:
        dtype = DType.of(self.dtype)
        ends = [", ".join(number_text(x, dtype) for x in xs) for xs in (self.first, self.last)]
        values = ", ..., ".join(filter(None, ends))
        return f"{self.verdict:4} {printable(self.name)}: {dtype}{list(self.shape)} = [{values}]"


def _verdict(array: Array) -> str:
    if DType.of(array.dtype).is_float and not np.isfinite(array).all():
        return "NaN" if np.isnan(array).any() else "Inf"
    if array.size and not array.any():
        return "Zero"
    return "One" if array.size and (array == 1).all() else "OK"


def summarize(name: str, tensor: Any, count: int = SHOWN) -> Summary:
    """Describes a tensor on the host or a device, with `count` values from each end (-1: all)."""
    array = on_host(tensor)
    verdict, flat = _verdict(array), array.flat
    whole = count < 0 or array.size <= 2 * count
    first, last = (flat[:], flat[:0]) if whole else (flat[:count], flat[array.size - count :])
    return Summary(name, array.dtype, array.shape, (*first.tolist(),), (*last.tolist(),), verdict)


class Scope(dict[str, Any]):
    """Tensors by name. `sizes` has the values of the symbols in their shapes."""

    def __init__(
        self, tensors: Mapping[str, Any] | None = None, sizes: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(tensors or {})
        self.sizes = dict(sizes or {})

    def __missing__(self, name: str) -> Any:
        raise InputError(f'there is no tensor "{name}" in the scope')

    def summary(self, name: str, count: int = SHOWN) -> Summary:
        return summarize(name, self[name], count)
