"""Targets that keep their LLVM IR, so that it can be joined into one object file."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ..dialects.function import lowered_entry
from ..dialects.graph.program import Program
from ..driver import compiler
from ..driver.builds.weights import Array
from ..driver.targets import CpuTarget, Messages, Target
from ..lowering.cpu import wasm
from ..lowering.cpu.families import Cpu
from ..lowering.cpu.passes import KernelToLoopsPass
from ..lowering.cpu.tuning import Tuning
from ..lowering.llvm.emitter import Emitter
from ..runtime import frame
from ..runtime.image import Image


class Code(NamedTuple):
    """A program for one family of CPUs. Its image has no machine code."""

    cpu: Cpu
    image: Image
    units: list[str]
    weights: list[Array]

    @property
    def entries(self) -> dict[str, str]:
        """The names that its entries get in an object, beside those for other CPUs."""
        own = [frame.ENTRY, frame.RAGGED_ENTRY] if self.image.ragged else [frame.ENTRY]
        return {name: f"{name}.{self.cpu.name}" for name in own}


@dataclass(frozen=True)
class ObjectTarget(CpuTarget):
    units: list[str] = field(default_factory=list, repr=False, compare=False)
    """The LLVM IR of each function that has been lowered."""

    def llvm_units(self, module: ModuleOp) -> tuple[list[str], Messages]:
        return super().host_units(module)

    def host_units(self, module: ModuleOp) -> tuple[list[str], Messages]:
        texts, messages = self.llvm_units(module)
        self.units.extend(texts)
        return [], messages


@dataclass(frozen=True)
class WasmTarget(ObjectTarget):
    def lowering(self) -> list[ModulePass]:
        return [
            wasm.WasmKernelToLoopsPass() if isinstance(x, KernelToLoopsPass) else x
            for x in super().lowering()
        ]

    def emitter_for(self, function: FuncOp) -> Emitter:
        return wasm.WasmEmitter(self.cpu)

    def llvm_units(self, module: ModuleOp) -> tuple[list[str], Messages]:
        texts, messages, entry = [], {}, lowered_entry(module)
        for op in module.ops:
            if isinstance(op, FuncOp) and op.body.blocks:
                emitter = self.emitter_for(op)
                emitter.messages = messages
                emitter.function(op, op is entry)
                texts.append(emitter.text())
        return texts, tuple(messages)


def code_for(program: Program, cpu: Cpu, options: Target) -> Code:
    """`options` has the precision and the state, and what tuning has found for its own CPU."""
    shared: dict[str, Any] = {x.name: getattr(options, x.name) for x in fields(Target) if x.kw_only}
    if isinstance(options, CpuTarget) and options.cpu.flags == cpu.flags:
        shared |= {"skipped": options.skipped, "configs": options.configs}
    if cpu is wasm.CPU:
        target = WasmTarget(cpu, wasm.TUNING, **shared)
    else:
        target = ObjectTarget(cpu, Tuning.default(cpu), **shared)
    # Naming the passes bypasses the cache of programs, which has machine code and no LLVM IR.
    built = compiler.build(program, target, target.optimisations())
    return Code(cpu, built.image, target.units, built.weights)
