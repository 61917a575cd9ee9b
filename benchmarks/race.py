"""Races engines on one workload: each in its own process, in turns, with the others stopped."""

import multiprocessing
import os
import re
import signal
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from engines import ENGINES, REFERENCES, clock
from workloads import bytes_in, workload_named

TOLERANCE = 1e-4
"""Of the largest error, relative to the largest element."""
NARROW_TOLERANCE = 1.0
"""Of the error's norm in a lower precision. The errors themselves are reported."""
BURST_SECONDS = 0.04


class Engine:
    """What runs inside a worker process."""

    def start(self, engine, workload, threads):
        self.workload = workload_named(workload)
        self.bind = (ENGINES | REFERENCES)[engine](self.workload, threads)
        row = list(self.workload.rows)[:2][-1]
        self.bind(self.workload.arrays(row))()
        return time.perf_counter() - clock["start"]

    def choose(self, row, reference):
        """Gives the error against `reference`, which the first writes, and the bytes moved."""
        self.call = None
        self.call = self.bind(inputs := self.workload.arrays(row))
        outputs = self.call()
        outputs = list(map(np.asarray, outputs if isinstance(outputs, tuple | list) else [outputs]))
        if not reference.exists():
            np.savez(reference, *outputs)
        with np.load(reference) as file:
            pairs = zip(outputs, file.values(), strict=True)
            norm = np.linalg.norm if self.workload.exact else lambda x: np.abs(x).max()
            pairs = [(np.float64(x), np.float64(y)) for x, y in pairs]
            error = max(
                norm(x - y) / (norm(y) or 1) if x.shape == y.shape else np.inf for x, y in pairs
            )
        return float(error), bytes_in([*inputs, *outputs])

    def burst(self):
        """Seconds per call, and the process's peak of resident bytes meanwhile."""
        Path("/proc/self/clear_refs").write_text("5")
        once = self._seconds(1)
        if once < BURST_SECONDS * 4:
            count = int(BURST_SECONDS / 8 / self._seconds(1)) + 1
            once = statistics.median(self._seconds(count) for _ in range(7 if once < 0.01 else 3))
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        return once, int(peak) * 1024

    def _seconds(self, count):
        call, start = self.call, time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count


def _serve(pipe, caches, kind):
    warnings.simplefilter("ignore")
    if caches:
        os.environ.update(ANYSHAPE_CACHE_DIR=caches, TORCHINDUCTOR_CACHE_DIR=caches)
    engine = kind()
    while True:
        name, args = pipe.recv()
        try:
            pipe.send(getattr(engine, name)(*args))
        except Exception as error:
            pipe.send(RuntimeError(f"{type(error).__name__}: {str(error)[:300]}"))


class Worker:
    def __init__(self, caches, kind=Engine):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, caches, kind))
        self.process.start()
        theirs.close()

    def ask(self, name, *args, patience=300):
        """Between requests the process is stopped, so that its spinning threads disturb nobody."""
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send((name, args))
        answer = self.pipe.recv() if self.pipe.poll(patience) else RuntimeError("it took too long")
        os.kill(self.process.pid, signal.SIGSTOP)
        if isinstance(answer, Exception):
            raise answer
        return answer


def race(name, engines, threads, rounds, cold=True):
    """Seconds to the first result, what failed, and each row's seconds and peak memory."""
    workload, workers = workload_named(name), {}
    result = {"group": workload.group, "first": {}, "failed": {}, "rows": {}}
    workload.onnx()

    def ask(engine, *request):
        try:
            return workers[engine].ask(*request)
        except (RuntimeError, EOFError, OSError) as error:
            result["failed"][engine] = str(error) or "it crashed"
            workers.pop(engine).process.kill()

    with tempfile.TemporaryDirectory() as folder:
        try:
            for engine in engines:
                workers[engine] = Worker(f"{folder}/{engine}" if cold else None)
                result["first"][engine] = ask(engine, "start", engine, name, threads)
            for row in workload.rows:
                result["rows"][row] = _race_row(workload, row, workers, ask, folder, rounds)
        finally:
            for worker in workers.values():
                worker.process.kill()
    return result


def _race_row(workload, row, workers, ask, folder, rounds):
    reference = Path(folder) / "reference.npz"
    checks = {engine: ask(engine, "choose", row, reference) for engine in list(workers)}
    reference.unlink()
    tolerance = NARROW_TOLERANCE if workload.exact else TOLERANCE
    checks.pop("exact", None)
    right = [engine for engine, found in checks.items() if found and found[0] <= tolerance]
    bursts = {engine: [] for engine in right}
    for _ in range(rounds):
        for engine in right:
            bursts[engine].append(workers[engine].ask("burst"))
    return {
        "sizes": workload.rows[row],
        "bytes": checks[right[0]][1],
        "flops": workload.flops and workload.flops(*workload.rows[row]),
        "errors": {k: checks[k][0] for k in right},
        "wrong": {k: found[0] for k, found in checks.items() if found and k not in right},
        "seconds": {k: statistics.median(x[0] for x in found) for k, found in bursts.items()},
        "memory": {k: max(x[1] for x in found) for k, found in bursts.items()},
    }
