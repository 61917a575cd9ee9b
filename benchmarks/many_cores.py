"""A model, not a measurement, of the speed-up on more cores than this machine has.

The program is planned for that many threads, and each task of each parallel loop is timed alone.
A loop then takes as long as its tasks do on the first free thread, plus a fixed barrier. Bandwidth
and traffic between caches are left out, so the figures are upper bounds.
"""

import ctypes
import heapq
import time
from functools import partial
from unittest import mock

import anyshape
import numpy as np
from anyshape.runtime import linking
from workloads import WORKLOADS

BARRIER = 2e-6
THREADS = 4, 16, 64
SIZES = (1, 16), (1, 128), (8, 128)
SECONDS = 1.5

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_PARALLEL = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, _TASK, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class _Recorder:
    """Stands in for the thread pool. `pieces` has the seconds of serial stretches and of chunks."""

    def __init__(self, threads):
        self.threads, self.entry = threads, _PARALLEL(self._parallel)

    def _parallel(self, frame, task, context, total, grain):
        self.pieces.append(time.perf_counter() - self.since)
        count = max(min(total // max(grain, 1), self.threads), 1)
        chunk = max(total // count // 32, grain // 2, 1) if count > 1 else max(total, 1)
        overhead = min(_seconds(partial(task, context, 0, 0, 0)) for _ in range(3))
        first = len(self.pieces)
        for start in range(0, total, chunk):
            run = partial(task, context, start, min(start + chunk, total), 0)
            self.pieces.append(_seconds(run) - overhead)
        self.loops.append((slice(first, len(self.pieces)), count))
        self.since = time.perf_counter()

    def record(self, call):
        self.pieces, self.loops, self.since = [], [], time.perf_counter()
        call()
        return self.pieces


def _makespan(chunks, count):
    free = [0.0] * count
    for seconds in chunks:
        heapq.heapreplace(free, free[0] + seconds)
    return max(free) + (BARRIER if count > 1 else 0)


def speed_ups(program, threads, calls):
    recorder = _Recorder(threads)
    imports = {"anyshape_parallel": ctypes.cast(recorder.entry, ctypes.c_void_p).value}
    with mock.patch.object(linking, "link", partial(linking.link, imports=imports)):
        recorded = anyshape.compile(program, threads=threads)
    alone = anyshape.compile(program, threads=1)
    for xs in calls:
        runs, stop = [], time.perf_counter() + SECONDS
        while time.perf_counter() < stop:
            runs.append((_seconds(partial(alone, *xs)), recorder.record(partial(recorded, *xs))))
        pieces = np.percentile([x for _, x in runs], 25, axis=0)
        # The shortest serial stretch is hardly more than the way into Python and back.
        serial = pieces[[chunks.start - 1 for chunks, _ in recorder.loops]]
        total = np.sum(serial - serial.min())
        total += sum(_makespan(pieces[chunks], count) for chunks, count in recorder.loops)
        yield np.percentile([x for x, _ in runs], 25) / total


if __name__ == "__main__":
    workload, rng = WORKLOADS["minilm"], np.random.default_rng(0)
    program, calls = anyshape.load(workload.onnx()), [workload.inputs(rng, *x) for x in SIZES]
    columns = [list(speed_ups(program, threads, calls)) for threads in THREADS]
    print(f"| MiniLM, modelled | {' | '.join(f'{n} threads' for n in THREADS)} |")
    print("|---" * (1 + len(THREADS)) + "|")
    for (batch, length), row in zip(SIZES, zip(*columns)):
        print(f"| {batch} x {length} | {' | '.join(f'{x:.1f}' for x in row)} |")
