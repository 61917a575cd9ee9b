"""Compiles a program while watching each stage, and then times each of its kernels."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter

from ..dialects import host, kernel
from ..errors import UnsupportedError
from ..frontend.program import Program, print_module
from ..lowering import profiling
from ..lowering.cpu.passes import HostToLoopsPass
from ..lowering.cpu.target import cpu_named
from ..lowering.llvm import Emitter
from ..transforms.rewriting import checked_functions
from . import compiler, pipeline, portable
from .outline import Outline
from .weights import Array

SECONDS, MAX_RUNS = 0.5, 200
"""A program is timed until one of these is reached, and at least once after a first run."""


class Explanation:
    """`code` has each function's text after every pass that changed it."""

    def __init__(self, program: Program, target: str, cpu: str, threads: int | None) -> None:
        (optimisations, lowering), machine = compiler.steps_for(target, cpu=cpu), cpu_named(cpu)
        self.target = f"{machine.triple.partition('-')[0]}, {8 * machine.vector_bytes}-bit vectors"
        module = pipeline.run_passes(optimisations, compiler.primitives_of(program))
        if not (functions := checked_functions(module)):
            raise UnsupportedError("this program is lowered already, so it has no graph to explain")
        self.outline, graph = Outline(functions[0]), portable.snapshot(module)
        self.code: dict[str, dict[str, str]] = {}
        for step in lowering:
            if isinstance(step, HostToLoopsPass):
                self._instrument(module)
            self._record(step.name, pipeline.run_passes([step], module))
        for op in module.ops:
            if isinstance(op, FuncOp) and op.sym_name.data in self.code:
                (emitter := Emitter(machine.features)).function(op)
                self.code[op.sym_name.data]["llvm"] = emitter.text()
        self._executable = None
        if machine.runs_here:
            table = np.zeros((len(self.outline.work), len(profiling.COLUMNS)), np.int64)
            given = program.weights | {profiling.TABLE: table}
            found = compiler.finish(module, graph, given, target, machine)
            self._executable = found.executable(threads)

    def _record(self, stage: str, module: ModuleOp) -> None:
        for op in module.ops:
            if isinstance(op, kernel.Func):
                texts = self.code.setdefault(op.attrs["name"], {})
            elif not isinstance(op, FuncOp) or not (texts := self.code.get(op.sym_name.data)):
                continue
            if (text := print_module(op)) not in texts.values():
                texts[stage] = text

    def _instrument(self, module: ModuleOp) -> None:
        (function,) = (x for x in module.ops if isinstance(x, host.Func))
        calls = [x for x in function.walk() if isinstance(x, host.Call)]
        for step, call in zip(self.outline.launches, calls, strict=True):
            step["kernel"] = call.attrs["kernel"]
        self.host = print_module(function)
        code = profiling.ProfiledHostCode(self.outline.work)
        Rewriter.replace_op(function, code.build(function), safe_erase=False)

    def measure(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """Adds the medians over several runs to each launch, and gives those of a whole run."""
        if (executable := self._executable) is None:
            raise UnsupportedError("this machine cannot run the code")
        executable(**inputs)
        table, tables, seconds = executable._weights[0], [], []
        while sum(seconds) < SECONDS and len(seconds) < MAX_RUNS:
            table[...], start = 0, time.perf_counter()
            executable(**inputs)
            seconds.append(time.perf_counter() - start)
            tables.append(table.copy())
        for step, row in zip(self.outline.launches, np.median(tables, axis=0)):
            step |= dict(zip(profiling.COLUMNS, map(int, row)))
        nanoseconds = int(np.median(seconds) * 1e9)
        return {"nanoseconds": nanoseconds, "runs": len(seconds), "threads": executable.threads}
