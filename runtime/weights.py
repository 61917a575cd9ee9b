"""Memory for weights."""

import mmap
from typing import Any

import numpy as np

ALIGNMENT = 64
HUGE_PAGE = 1 << 21


def allocate(size: int) -> np.ndarray[Any, Any]:
    """`size` aligned bytes. Many of them lie on huge pages, which stream faster."""
    if size < HUGE_PAGE:
        raw, step = np.empty(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:
        memory = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE)
        memory.madvise(getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL))
        raw, step = np.frombuffer(memory, np.uint8), HUGE_PAGE
    start = -raw.ctypes.data % step
    return raw[start : start + size]


def lay_out(specs: list[tuple[tuple[int, ...], np.dtype[Any]]]) -> list[np.ndarray[Any, Any]]:
    """Uninitialised, aligned arrays of these shapes and types, one after the other."""
    sizes = [int(np.prod(shape)) * dtype.itemsize for shape, dtype in specs]
    starts = np.cumsum([0, *(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)])
    memory = allocate(int(starts[-1]))
    return [
        memory[start : start + size].view(dtype).reshape(shape)
        for (shape, dtype), start, size in zip(specs, starts, sizes)
    ]
