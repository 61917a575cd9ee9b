"""Enters the function that runs many calls as one, which `frame.py` describes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Error
from . import frame
from .image import Image
from .signature import TensorSpec, as_input

MAX_ROWS = 512
"""Products gain nothing from more rows, and their operands would leave the cache."""
MAX_CALLS = 128
MAX_WORDS = 1 << 14
"""The addresses and dims of all calls' tensors lie on the stack."""

_PROGRESS = TensorSpec("progress", np.dtype(np.int64), ("calls",))

Entry = Callable[..., Any]


class CallFailed(Exception):
    def __init__(self, index: int, error: Error) -> None:
        self.index, self.error = index, error


class RaggedEntry:
    """`entry_for(inputs, outputs)` gives the native function with these tensors."""

    def __init__(
        self, image: Image, entry_for: Callable[[Sequence[TensorSpec], Sequence[TensorSpec]], Entry]
    ) -> None:
        assert image.ragged is not None
        self._image, self._entry_for = image, entry_for
        self._factor, self._axes = image.ragged
        words = sum(len(x.shape) + 1 for x in (*image.inputs, *image.outputs))
        self._most_calls = min(MAX_CALLS, MAX_WORDS // words)
        self._entries: dict[int, Entry] = {}

    def rows(self, arguments: Sequence[Any]) -> int:
        return self._factor * math.prod(arguments[n].shape[axis] for n, axis in self._axes)

    def holds(self, calls: int, rows: int) -> bool:
        return calls <= self._most_calls and rows <= MAX_ROWS

    def run(self, calls: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]] | None:
        """The results of each call, or `None` after a failure that is no single call's."""
        image, count = self._image, len(calls)
        if count not in self._entries:
            inputs = [_PROGRESS, *image.inputs * count]
            self._entries[count] = self._entry_for(inputs, image.outputs * count)
        entry, progress = self._entries[count], np.full(count, -1, np.int64)
        flat = [x for arguments in calls for x in arguments]
        try:
            if (result := entry(progress, *flat)) is None:
                given = zip(image.inputs * count, flat)
                result = entry(progress, *[as_input(spec, x).view(spec.dtype) for spec, x in given])
        except ValueError:  # NumPy refuses the shape of an output.
            return None
        if type(result) is tuple:
            width = len(image.outputs)
            return [result[n * width : (n + 1) * width] for n in range(count)]
        status, first, second = result
        if (index := int(progress[0])) < 0 or status == frame.OUT_OF_MEMORY:
            return None
        raise CallFailed(index, image.error(status, first, second, calls[index]))
