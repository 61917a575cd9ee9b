"""Memory for weights."""

import itertools
import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from .signature import TensorSpec

ALIGNMENT = 64
HUGE_PAGE = 1 << 21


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
