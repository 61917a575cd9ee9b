"""Lays out Python values in words, as `abi/language.py` describes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..abi.language import WORD


def words_of(value: Any) -> Sequence[Any]:
    """The numbers and the references that a record, a list or a tuple is laid out as."""
    if dataclasses.is_dataclass(value):
        return list(vars(value).values())
    return [len(value), *value] if isinstance(value, list) else value


def bytes_of(text: str) -> bytes:
    return text.encode(errors="backslashreplace") + b"\0"


def in_memory(root: Any) -> np.ndarray[Any, Any]:
    """An array that starts with the record `root`, and has all that it refers to."""
    words: list[int] = []
    links: list[int] = []
    """The positions of the words that are addresses."""
    places: dict[Any, int] = {}

    def place(value: Any) -> int:
        if (key := value if isinstance(value, str) else id(value)) in places:
            return places[key]
        places[key] = start = len(words)
        if isinstance(value, str):
            data = bytes_of(value)
            words.extend(memoryview(data + bytes(-len(data) % WORD)).cast("q"))
            return start
        words.extend(fields := words_of(value))
        for n, field in enumerate(fields, start):
            if not isinstance(field, int):
                links.append(n)
                words[n] = place(field) * WORD
        return start

    place(root)
    array = np.array(words, np.int64)
    array[links] += array.ctypes.data
    return array
