"""The default block sizes and thresholds of each family of CPUs. None changes what a program means.

MR, NR, MC and KC are the block sizes of a GEMM, as BLIS names them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from .families import Cpu

_SLOW_AT_STREAMING = ("skylake-avx512", "cascadelake", "cooperlake")
"""On these servers, non-temporal stores are slower than plain ones."""


@dataclass(frozen=True)
class Tuning:
    # Threads.
    grain: int = 100_000
    """The least work, in elementwise operations, that pays for another thread."""
    task_elements: int = 4096
    """The most elements in one task, unless its row must stay whole."""
    tasks_per_thread: int = 8
    """A GEMM's blocks are split until there are this many tasks, for load balance."""
    long_row: int = 1 << 15
    """A longer row may be shared between threads, and is not prefetched as a whole."""

    # Memory-bound kernels.
    streamed_bytes: int | None = 40 << 20
    """A kernel that moves this much flushes the caches anyway, so it gets non-temporal stores."""
    streamed_row: int = 64
    """Shorter rows have too few whole cache lines for those."""
    prefetch_elements: int = 512
    """The distance of the software prefetch in a stream from memory."""
    grouped_elements: int = 4096
    """Short rows take each pass of their reductions in groups that read and write so many."""
    rows_at_once: int = 16
    """How many rows a column reduction reads side by side."""
    columns_at_once: int = 8192
    transposed_block: tuple[int, int] = (64, 32)
    """The columns and the rows of a result that are transposed in the cache at a time."""
    transposed_task: tuple[int, int] = (1, 8)
    """How many such blocks one task takes along each axis."""
    stencil_results: int = 4
    """How many vectors of results a step of a stencil holds in registers."""
    stencil_steps: int = 16
    """How many steps one task takes."""

    # GEMM.
    mr: int = 6
    mr_seven_bits: int = 5
    """MR for `DOT_U8_I7`, which needs two more registers."""
    mr_chained: int = 3
    """MR where a chain of those is summed in i16, so that each result takes two registers."""
    mr_blocks: int = 4
    """MR for block-quantised weights, which are unpacked in registers."""
    unrolls: tuple[int, ...] = (4, 3)
    """How many steps of K a micro-kernel may write out. The first that divides them is taken."""
    nr_vectors: int = 2
    """NR, in vectors."""
    mc: int = 32
    """MC, in micro-tiles."""
    mc_blocks: int = 16
    mc_swapped: int = 8
    mc_stages: int = 4
    """MC where rows go through two fused products."""
    mc_bytes: int = 3 << 17
    """If a block of A is larger, and there are several, MC is halved."""
    min_part_tiles: int = 4
    """The fewest micro-tiles in a task, when a block is split."""
    kc: int = 320
    """KC. It also bounds the rounding error of one running sum."""
    small_k: int = 256
    """Up to this K, a GEMM is store-bound and prefetches its output."""
    small_m: int = 3
    """Up to this M, a product costs less than packing B would."""
    pack_wide_m: int = 24
    """Above this M, packing a B with wide rows costs less than its conflict misses."""
    wide_row_bytes: int = 512
    """Rows that lie so far apart compete for a few sets of the cache."""
    streamed_b_bytes: int = 1 << 19
    """A larger B with wide rows is read row by row, if M is at most `streamed_m`."""
    streamed_m: int = 9
    kc_streamed: int = 16
    strip_panels: int = 48
    """The most panels of such a B in one task."""
    strip_bytes: int = 1 << 15
    """How much of a channels-first image one task packs."""
    resident_bytes: int = 1 << 17
    """A B up to this size stays in the cache, so each micro-tile can meet all its panels."""
    inline_k: int = 96
    """Up to this K, and with a B of up to `inline_bytes`, the micro-kernel is written out."""
    inline_bytes: int = 1 << 18
    recurrent_bytes: int = 1 << 19
    """Up to this size, a product of one row is bound by latency and not by memory."""
    resident_chained_bytes: int = 1 << 14
    """With `mr_chained` rows, B is read so fast that this must be the first level of the cache."""
    prefetching_tiles: int = 8
    """How many of a block's first micro-tiles share the prefetch of the next panel."""

    # Attention.
    query_bytes: int = 1 << 18
    """The queries that share one copy of a block of keys take this much, with their results."""
    block_scores: int = 3072
    """How many scores of a panel of queries are held at once."""
    chunk_keys: int = 128
    """How many keys one task takes when decoding."""

    @staticmethod
    def default(cpu: Cpu) -> Tuning:
        found = TABLES[cpu.name.partition("_")[0]]
        is_slow = cpu.runs_here and llvm.get_host_cpu_name() in _SLOW_AT_STREAMING
        return replace(found, streamed_bytes=None) if is_slow else found


TABLES = {
    "sse2": Tuning(),
    "avx2": Tuning(),
    "avx512": Tuning(mr_seven_bits=6, nr_vectors=4),
    "neon": Tuning(mr_seven_bits=6, nr_vectors=4),
}
