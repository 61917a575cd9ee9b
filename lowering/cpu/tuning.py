"""The thresholds that steer the CPU's schedules. None of them changes what a program means."""

from __future__ import annotations

from dataclasses import dataclass

import llvmlite.binding as llvm

from .families import Cpu

_SLOW_AT_STREAMING = ("skylake-avx512", "cascadelake", "cooperlake")
"""On these servers, non-temporal stores are slower than plain ones."""


@dataclass(frozen=True)
class Tuning:
    grain: int = 100_000
    """The least work, in elementwise operations, that pays for another thread."""
    task_elements: int = 4096
    """How many elements one task has at most, unless its row must stay whole."""
    long_row: int = 1 << 15
    """A longer row may be shared between threads, and is not prefetched as a whole."""
    streamed_bytes: int | None = 40 << 20
    """A kernel that moves this much flushes the caches anyway, so it gets non-temporal stores."""
    streamed_row: int = 64
    """Shorter rows have too few whole cache lines for those."""
    prefetch_elements: int = 512
    """How far ahead of a stream from memory the software prefetch runs."""
    rows_at_once: int = 16
    """How many rows a reduction down columns reads side by side."""
    columns_at_once: int = 8192
    transposed_block: tuple[int, int] = (64, 32)
    """The columns and the rows of a result that are transposed in the cache at a time."""
    transposed_task: tuple[int, int] = (1, 8)
    """How many such blocks one task takes along each axis."""
    block_tiles: int = 32
    """How many tiles of rows meet one panel of a product before the next panel is taken."""
    block_bytes: int = 3 << 17
    """If a block's rows are larger, and there are several blocks, each has half as many tiles."""
    prefetching_tiles: int = 8
    """How many of a block's first tiles share the prefetch of the next panel."""
    pass_depth: int = 320
    """A deeper product is summed in passes, which bounds its rounding error and its panels."""
    resident_bytes: int = 1 << 17
    """A right operand up to this size stays in the cache, so each tile meets all its panels."""
    few_rows: int = 3
    """Up to this many rows, a product costs less than packing its right operand would."""
    stage_tiles: int = 4
    """How many tiles of rows go through two fused products at a time."""
    task_queries: int = 128
    """How many queries of an attention share one copy of a block of keys."""
    block_scores: int = 3072
    """How many scores of a panel of queries are held at once."""
    chunk_keys: int = 128
    """How many keys one task takes when queries are few."""

    @staticmethod
    def default(cpu: Cpu) -> Tuning:
        is_slow = cpu.runs_here and llvm.get_host_cpu_name() in _SLOW_AT_STREAMING
        return Tuning(streamed_bytes=None) if is_slow else Tuning()
