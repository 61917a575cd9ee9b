"""Memory for weights, and their checksum."""

import itertools
import math
import mmap
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from .signature import TensorSpec

ALIGNMENT = 64
HUGE_PAGE = 1 << 21
_CHECKSUM_BLOCK = 4096


def bytes_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Its elements in C order. It is a view if the array is dense."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(array: np.ndarray[Any, Any]) -> int:
    """The CRC-32 of the sum of the 64-bit words in each block, and then of the remaining bytes.

    It runs at the speed of memory, which a CRC-32 of all bytes does not.
    """
    data = bytes_of(array)
    whole = len(data) - len(data) % _CHECKSUM_BLOCK
    sums = data[:whole].view(np.uint64).reshape(-1, _CHECKSUM_BLOCK // 8).sum(axis=1)
    return zlib.crc32(data[whole:].data, zlib.crc32(sums.data))


def _prefer_huge_pages(memory: mmap.mmap | bytearray) -> None:
    if isinstance(memory, mmap.mmap) and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)


@contextmanager
def lay_out(
    specs: Sequence[TensorSpec], hurry: bool = False
) -> Iterator[list[np.ndarray[Any, Any]]]:
    """Aligned arrays to fill, one after the other. Many lie on huge pages, which stream faster.

    A fresh huge page can be slow to come by, above all in a virtual machine. In a `hurry` the
    arrays are filled on small pages, which the kernel then merges in the background.
    """
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in specs]
    *starts, total = itertools.accumulate((x + -x % ALIGNMENT for x in sizes), initial=0)
    step = ALIGNMENT if total < HUGE_PAGE else HUGE_PAGE
    try:
        size = total + step
        memory = (
            bytearray(size) if total < HUGE_PAGE else mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        )
    except (OSError, OverflowError):
        raise MemoryError from None
    if not hurry:
        _prefer_huge_pages(memory)
    raw = np.frombuffer(memory, np.uint8)
    raw = raw[-raw.ctypes.data % step :]
    yield [
        raw[start : start + size].view(x.dtype).reshape(x.shape)
        for x, start, size in zip(specs, starts, sizes)
    ]
    _prefer_huge_pages(memory)
