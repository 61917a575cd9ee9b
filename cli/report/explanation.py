"""Compiles a program while watching each stage, and then times each of its kernels."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter

from ...dialects import host, kernel
from ...dialects.function import graph_functions, lowered_entry
from ...dialects.graph.program import Program, print_module
from ...driver import compiler, pipeline
from ...driver.builds import codegen, portable
from ...driver.builds.weights import Array
from ...driver.targets import Target
from ...errors import UnsupportedError
from ...lowering.groups import group_everything
from ...lowering.loops import profiling
from ...runtime.executable import thread_count
from ...transforms.rewriting import checked_functions
from .outline import Outline
from .ragged import merging_rows

SECONDS, MAX_RUNS = 0.5, 200
"""A program is timed until one of these is reached, and at least once after a first run."""


class Explanation:
    """`code` has each function's text after every pass that changed it."""

    def __init__(self, program: Program, target: Target, threads: int | None) -> None:
        steps = compiler.Steps.of(program, target)
        module = compiler.primitives_of(program, steps.decomposition)
        pipeline.run_passes(steps.optimisations, module)
        if not (functions := checked_functions(module)):
            raise UnsupportedError("this program is lowered already, so it has no graph to explain")
        graph = portable.snapshot(module)
        group_everything(module)
        self.outline = Outline(functions[0])
        self.merging = merging_rows(functions[0]) if target.ragged else []
        rows = len(self.outline.work) + len(self.outline.binds)
        self._table = np.zeros((rows, len(profiling.COLUMNS)), np.int64)
        self.output_shapes: dict[str, tuple[int, ...]] = {}
        self._threads, lowering = thread_count(threads), target.lowering()
        self.code: dict[str, dict[str, str]] = {}
        self.schedules: dict[str, kernel.Kernel] = {}
        """Each kernel's signature, which has its config and the strategies that declined it."""
        for step in lowering:
            if step is lowering[-1]:
                self._instrument(module, target)
            self._record(step.name, pipeline.run_passes([step], module))
        self._record_llvm(module, target)
        self.target = target.describe(self._threads)
        self._build = codegen.generate(module, graph, program.weights, target)

    def _record(self, stage: str, module: ModuleOp) -> None:
        entries = [*graph_functions(module), lowered_entry(module)]
        for op in module.ops:
            if isinstance(op, kernel.Func):
                texts = self.code.setdefault(op.props.name, {})
                self.schedules[op.props.name] = op.signature()
            elif isinstance(op, FuncOp) and op not in entries:
                texts = self.code.setdefault(op.sym_name.data, {})
            else:
                continue
            if (text := print_module(op)) not in texts.values():
                texts[stage] = text

    def _record_llvm(self, module: ModuleOp, target: Target) -> None:
        for op in module.ops:
            if isinstance(op, FuncOp) and op.sym_name.data in self.code:
                (emitter := target.emitter_for(op)).function(op)
                self.code[op.sym_name.data]["llvm"] = emitter.text()

    def _instrument(self, module: ModuleOp, target: Target) -> None:
        (function,) = (x for x in module.ops if isinstance(x, host.Func))
        calls = [x for x in function.walk() if isinstance(x, host.Call)]
        for step, call in zip(self.outline.launches, calls, strict=True):
            step["kernel"] = call.props.kernel
        self.host = print_module(function)
        code = target.profiled_host_code(self.outline.work, self._table.ctypes.data)
        Rewriter.replace_op(function, code.build(function), safe_erase=False)

    def measure(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """Adds to each launch the medians of several runs, and the quartiles of its time.

        Gives the same for a whole run, with the number of runs.
        """
        if obstacle := self._build.image.obstacle():
            raise UnsupportedError(f"the code {obstacle}")
        executable, table = self._build.executable(self._threads), self._table
        tables, seconds, results = [], [], executable(**inputs)
        self.output_shapes = {x.name: y.shape for x, y in zip(executable.outputs, results)}
        for step, row in zip(self.outline.binds, table[len(self.outline.work) :]):
            step["size"] = int(row[0])
        while sum(seconds) < SECONDS and len(seconds) < MAX_RUNS:
            table[...], start = 0, time.perf_counter()
            executable(**inputs)
            seconds.append(time.perf_counter() - start)
            tables.append(table.copy())
        for step, row in zip(self.outline.launches, np.median(tables, axis=0)):
            step |= dict(zip(profiling.COLUMNS, map(int, row)))
        column = np.array(tables)[:, :, profiling.COLUMNS.index("nanoseconds")]
        for step, pair in zip(self.outline.launches, np.percentile(column, [25, 75], axis=0).T):
            step["quartiles"] = list(map(int, pair))
        low, median, high = (int(x * 1e9) for x in np.percentile(seconds, [25, 50, 75]))
        return {"nanoseconds": median, "quartiles": [low, high], "runs": len(seconds)}
