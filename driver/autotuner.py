"""Finds schedules by timing them inside the program, on the user's calls.

Each trial is a build in which every kernel that matters has its next candidate. It takes turns with
the best build so far, so that a change in the machine's load reaches both.
"""

from __future__ import annotations

import itertools
import json
import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from xdsl.rewriter import Rewriter

from ..dialects import host, kernel
from ..dialects.graph.program import Program, print_module
from ..errors import Error, InputError, UnsupportedError
from ..lowering.cpu.gemm.winograd import WinogradPass
from ..lowering.cpu.planar import PlanarWindowsPass
from ..lowering.cpu.schedule import ScheduleCpuPass
from ..lowering.loops.profiling import COLUMNS
from ..lowering.schedule.strategy import Choices, kernel_digest
from ..runtime import cache
from ..runtime.dtypes import DType
from ..runtime.executable import thread_count
from . import compiler, pipeline
from .builds import codegen, portable
from .builds.fingerprint import fingerprint
from .builds.weights import Array
from .pass_names import Passes
from .targets import CpuTarget, Target

SECONDS = 90.0
"""The default budget."""
OPTIONAL_PASSES = WinogradPass.name, PlanarWindowsPass.name
MIN_SHARE = 0.01
"""Kernels with less of the time are left alone."""
MIN_GAIN = 1.03
RACE_SECONDS, MIN_RUNS, MAX_RUNS = 0.4, 5, 200
TOLERANCE = 1e-3
"""On each float output, relative in the 2-norm. Candidates differ in the order of their sums."""

Call = tuple[Any, ...]
_log = logging.getLogger("anyshape")


def as_calls(tune: Any) -> list[Call]:
    """Each is the arguments of an executable: a tuple or list of arrays, a dict, or one array."""
    if not isinstance(tune, list | tuple) or not tune:
        raise InputError("tune must list at least one call, such as [(x, y)] or [{'x': x}]")
    return [tuple(call) if isinstance(call, list | tuple) else (call,) for call in tune]


def _agree(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape or not DType.of(found.dtype).is_float:
        return np.array_equal(found, expected)
    x, y = found.astype(np.float64), expected.astype(np.float64)
    is_finite = np.isfinite(y)
    return np.array_equal(x[~is_finite], y[~is_finite], equal_nan=True) and bool(
        np.linalg.norm(x[is_finite] - y[is_finite]) <= TOLERANCE * np.linalg.norm(y[is_finite])
    )


class _Planned:
    """A program down to its kernels, which have no schedules yet."""

    def __init__(self, program: Program, target: CpuTarget, passes: Passes | None) -> None:
        steps = compiler.Steps.of(program, target, passes)
        module = compiler.primitives_of(program, steps.decomposition)
        self.graph = portable.snapshot(pipeline.run_passes(steps.optimisations, module))
        lowering = target.lowering()
        self.scheduler = next(x for x in lowering if isinstance(x, ScheduleCpuPass))
        self.module = pipeline.run_passes(lowering[: lowering.index(self.scheduler)], module)
        self.target, self.weights = target, program.weights
        functions = [x.read() for x in module.ops if isinstance(x, kernel.Func)]
        self.kernels = {kernel_digest(x): x for x in functions if not x.schedule}
        """By their digests, which is how `CpuTarget.configs` names them."""


class _Trial:
    """A build that times each of its launches."""

    def __init__(self, planned: _Planned, configs: Mapping[str, str], threads: int) -> None:
        self.target = target = replace(planned.target, configs=tuple(sorted(configs.items())))
        module = pipeline.run_passes(target.lowering()[:-1], planned.module.clone())
        function = next((x for x in module.ops if isinstance(x, host.Func)), None)
        if function is None:
            raise UnsupportedError("this program is lowered already, so it cannot be tuned")
        ops = list(function.walk())
        digests = {x.name: digest for digest, x in planned.kernels.items()}
        self.launches = [digests.get(x.props.kernel) for x in ops if isinstance(x, host.Call)]
        self._table = np.zeros((len(ops), len(COLUMNS)), np.int64)
        code = target.profiled_host_code([(0, 0)] * len(self.launches), self._table.ctypes.data)
        Rewriter.replace_op(function, code.build(function), safe_erase=False)
        build = codegen.generate(module, planned.graph.clone(), planned.weights, target)
        self._executable = build.executable(threads)

    def results(self, calls: Sequence[Call]) -> list[Array]:
        self._executable.reseed(0)
        found = []
        for number, call in enumerate(calls):
            try:
                found += self._executable(*call)
            except Error as error:
                error.args = (f"call {number} of tune: {error}",)
                raise
        return found

    def nanoseconds(self, calls: Sequence[Call]) -> Array:
        """Of each launch, over all calls."""
        self._table[...] = 0
        self.results(calls)
        return self._table[: len(self.launches), COLUMNS.index("nanoseconds")].copy()


class _Search:
    def __init__(self, calls: Sequence[Call], threads: int, deadline: float) -> None:
        self.calls, self.threads, self.deadline = calls, threads, deadline
        self.expected: list[Array] = []
        self.longest_step = 0.0
        self.is_complete = True

    def has_time(self) -> bool:
        """Whether there is time for one more trial, and then for the final one."""
        self.is_complete &= time.monotonic() + 2 * self.longest_step < self.deadline
        return self.is_complete

    def gains(
        self, best: _Trial, planned: _Planned, configs: Mapping[str, str]
    ) -> dict[Any, float]:
        """The speed-up over `best` that three quarters of the runs reach.

        It is given for the whole, under `None`, and for each kernel that both builds have.
        """
        start = time.monotonic()
        other = _Trial(planned, configs, self.threads)
        if not all(map(_agree, other.results(self.calls), self.expected)):
            warnings.warn("tuning left out candidates that changed the results", stacklevel=1)
            return {None: 0.0}
        runs, stop = [], time.monotonic() + RACE_SECONDS
        while len(runs) < MIN_RUNS or (time.monotonic() < stop and len(runs) < MAX_RUNS):
            runs.append([x.nanoseconds(self.calls) for x in (best, other)])
            if time.monotonic() > self.deadline:
                self.is_complete = False
                return {None: 0.0}
        before, after = (np.array(side) for side in zip(*runs))

        def gain(old: Array, new: Array) -> float:
            return float(np.percentile(old.sum(1) / np.maximum(new.sum(1), 1), 25))

        found: dict[Any, float] = {None: gain(before, after)}
        for digest in configs:
            old, new = (np.array(x.launches) == digest for x in (best, other))
            found[digest] = gain(before[:, old], after[:, new])
        self.longest_step = max(self.longest_step, time.monotonic() - start)
        return found

    def best_graph(self, program: Program, planned: _Planned, passes: Passes | None) -> _Planned:
        """Tries the program without each optimisation that can lose."""
        for name in OPTIONAL_PASSES if passes is None else ():
            if not self.has_time():
                break
            _log.info("tuning: without %s", name)
            target = replace(planned.target, skipped=(*planned.target.skipped, name))
            other = _Planned(program, target, passes)
            if other.kernels.keys() != planned.kernels.keys():
                best = _Trial(planned, {}, self.threads)
                planned = other if self.gains(best, other, {})[None] >= MIN_GAIN else planned
        return planned

    def best_configs(self, planned: _Planned, known: Mapping[str, str]) -> dict[str, str]:
        """For each kernel that is not `known`. The default config is the empty one."""
        default = _Trial(planned, {}, self.threads)
        spent = np.min([default.nanoseconds(self.calls) for _ in range(MIN_RUNS)], axis=0)
        candidates = {
            digest: Choices.alternatives(planned.scheduler.candidates(x))
            for digest, x in planned.kernels.items()
            if digest not in known
            and spent[np.array(default.launches) == digest].sum() >= MIN_SHARE * spent.sum()
        }
        rounds = list(itertools.zip_longest(*candidates.values()))
        winners: dict[str, tuple[float, str]] = {}
        for number, choices in enumerate(rounds, 1):
            if not self.has_time():
                break
            _log.info("tuning: trial %d of %d", number, len(rounds))
            configs = {digest: x for digest, x in zip(candidates, choices) if x}
            for digest, gain in self.gains(default, planned, configs).items():
                if digest and gain >= winners.get(digest, (MIN_GAIN, ""))[0]:
                    winners[digest] = gain, configs[digest]
        # The best of many may have been lucky, so each must win again, beside the other winners.
        configs = {digest: config for digest, (_, config) in winners.items()}
        gains = self.gains(default, planned, configs) if configs else {}
        kept = {x: configs[x] for x in configs if gains[None] >= 1 and gains[x] >= MIN_GAIN}
        return {x: kept.get(x, "") for x in planned.kernels if x not in known}


def tuned(
    program: Program,
    target: Target,
    tune: Any,
    threads: int | None = None,
    passes: Passes | None = None,
    seconds: float = SECONDS,
) -> Target:
    """`target`, with the choices that are fastest on the calls in `tune`."""
    calls, threads = as_calls(tune), thread_count(threads)
    if not isinstance(target, CpuTarget):
        raise UnsupportedError(f"the target {target.name} cannot be tuned")
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise InputError(f"tune_seconds must be a positive number, not {seconds!r}")
    target.require_runnable()
    search = _Search(calls, threads, (start := time.monotonic()) + seconds)
    arrays = [[x.values() if isinstance(x, Mapping) else [x] for x in call] for call in calls]
    shapes = [[getattr(x, "shape", ()) for part in call for x in part] for call in arrays]
    setting = shapes, threads, llvm.get_host_cpu_name(), target.cpu, target.tuning, fingerprint()
    with compiler.compiling():
        planned = _Planned(program, target, passes)
        search.expected = _Trial(planned, {}, threads).results(calls)
        search.longest_step = time.monotonic() - start
        graph_key = cache.key_of("skipped", print_module(planned.graph), passes is None, *setting)
        if (stored := cache.get(graph_key)) is None:
            planned = search.best_graph(program, planned, passes)
        elif skipped := tuple(json.loads(stored)):
            planned = _Planned(program, replace(target, skipped=skipped), passes)
        keys = {x: cache.key_of("config", x, target.strategies, *setting) for x in planned.kernels}
        entries = {digest: cache.get(key) for digest, key in keys.items()}
        configs = {digest: x.decode() for digest, x in entries.items() if x is not None}
        if len(configs) < len(keys):
            configs |= search.best_configs(planned, configs)
    if search.is_complete:  # A search that ran out of time must not stand for a longer one.
        cache.put(graph_key, json.dumps(planned.target.skipped).encode())
        for digest, key in keys.items():
            cache.put(key, configs[digest].encode())
    return replace(planned.target, configs=tuple(sorted(x for x in configs.items() if x[1])))
