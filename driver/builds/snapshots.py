"""A private copy of some arrays, in a file that nobody writes to, so that it takes no memory."""

from __future__ import annotations

import mmap
import struct
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from ...errors import ExecutionError
from ...runtime import cache
from ...runtime.weights import ALIGNMENT, bytes_of, checksum

_HEADER = struct.Struct(f"<QQ?{ALIGNMENT - 17}x")
"""Before each part: its size, its checksum, and whether another follows."""
MIN_STORED = 1 << 16
"""Fewer bytes are not worth a temporary file."""


def _write(file: BinaryIO, parts: Sequence[Any]) -> None:
    for count, part in enumerate(parts, 1):
        data = bytes_of(np.asarray(part))
        file.write(_HEADER.pack(len(data), checksum(data), count < len(parts)))
        file.write(data.data)
        file.write(bytes(-len(data) % ALIGNMENT))


def _read(file: BinaryIO) -> list[tuple[memoryview, int]]:
    """Each part, and the checksum that it should have."""
    rest = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    parts, has_more = [], True
    while has_more:
        size, expected, has_more = _HEADER.unpack_from(rest)
        parts.append((rest[_HEADER.size :][:size], expected))
        rest = rest[_HEADER.size + size + -size % ALIGNMENT :]
    return parts


class Snapshot:
    """It holds its file open, and so outlives the cache's entry."""

    def __init__(self, kept: BinaryIO | list[memoryview]) -> None:
        self._kept = kept
        if not isinstance(kept, list):
            weakref.finalize(self, kept.close)

    @staticmethod
    def recall(key: str) -> Snapshot | None:
        if file := cache.open_file(key, cache.MODEL):
            with suppress(OSError, struct.error):
                if all(checksum(np.asarray(x)) == expected for x, expected in _read(file)):
                    return Snapshot(file)
            file.close()
        return None

    @staticmethod
    def cached(key: str, parts: Sequence[Any], is_current: Callable[[], bool]) -> Snapshot | None:
        """One in the cache. `is_current` says if `key` still fits `parts` once they are read."""

        def write(file: BinaryIO) -> None:
            _write(file, parts)
            if not is_current():
                raise OSError("the model changed while it was read")

        if found := Snapshot.recall(key):
            return found
        # It must not push out the executable that is made from it, or that one push it out.
        if 3 * (size := sum(x.nbytes for x in parts)) <= cache.limit():
            cache.put_file(key, cache.MODEL, size, write)
        return Snapshot.recall(key)

    @staticmethod
    def temporary(parts: Sequence[Any]) -> Snapshot:
        """One in an unnamed file, or in memory if none can be written."""
        import tempfile

        if sum(x.nbytes for x in parts) >= MIN_STORED:
            with suppress(OSError):
                snapshot = Snapshot(file := tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                with open(file.fileno(), "wb", closefd=False) as writer:
                    _write(writer, parts)
                return snapshot
        return Snapshot.in_memory(parts)

    @staticmethod
    def in_memory(parts: Sequence[Any]) -> Snapshot:
        return Snapshot([bytes_of(np.asarray(x)).data for x in parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot.temporary, ([np.array(x) for x in self.read()],)

    def read(self) -> list[memoryview]:
        """The bytes of each part."""
        if isinstance(self._kept, list):
            return self._kept
        try:
            return [part for part, _ in _read(self._kept)]
        except OSError:
            raise ExecutionError("out of memory for the weights") from None
