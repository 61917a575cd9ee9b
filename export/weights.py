"""The file of an exported model's weights: a header, and then each distinct weight, aligned."""

import hashlib
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from ..driver.builds.weights import Array
from .abi.tables import ABI, ALIGNMENT, MAGIC, Weight

_CHUNK = 1 << 22


def _sums(data: Array, size: int) -> tuple[int, int]:
    """What `accumulate` of `abi/models.py` gives for `data`, padded with zeros to `size` bytes."""
    low = high = 0
    for start in range(0, size, _CHUNK):
        chunk = np.zeros(min(_CHUNK, size - start), np.uint8)
        part = data[start : start + _CHUNK]
        chunk[: len(part)] = part
        running = np.cumsum(chunk.view(np.uint64)) + np.uint64(low)
        low, high = int(running[-1]), (high + int(running.sum())) % (1 << 64)
    return low, high


class WeightsFile:
    def __init__(self, versions: Sequence[Sequence[Array]], signature: str) -> None:
        self.size = ALIGNMENT
        self._stored: dict[bytes, tuple[Weight, Array]] = {}
        self.places = [[self._add(x) for x in arrays] for arrays in versions]
        """For each version of the code, where its weights lie."""
        described = repr((signature, list(self._stored), self.places)).encode()
        self.identity = int.from_bytes(hashlib.sha256(described).digest()[:8], "little") >> 1

    def _add(self, array: Array) -> Weight:
        data = array.reshape(-1).view(np.uint8)
        if (digest := hashlib.sha256(data.data).digest()) not in self._stored:
            size = len(data) + -len(data) % ALIGNMENT
            self._stored[digest] = Weight(self.size, size, *_sums(data, size)), data
            self.size += size
        return self._stored[digest][0]

    def write(self, file: BinaryIO) -> None:
        file.write(struct.pack("<3Q", MAGIC, ABI, self.identity).ljust(ALIGNMENT, b"\0"))
        for weight, data in self._stored.values():
            file.write(data.data)
            file.write(bytes(weight.size - len(data)))
