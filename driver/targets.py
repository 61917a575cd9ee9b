"""What a program is compiled for: its passes, its code generator and its packaging."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ..dialects import device
from ..dialects.function import is_graph_function
from ..dialects.scalar import Opcode
from ..errors import InputError, UnsupportedError
from ..lowering.cpu import objects
from ..lowering.cpu.emitter import CpuEmitter
from ..lowering.cpu.families import Cpu, cpu_named
from ..lowering.cpu.gemm.winograd import ZeroTapsPass
from ..lowering.cpu.tuning import Tuning
from ..lowering.cuda import ptx
from ..lowering.cuda.launches import ProfiledDeviceCode
from ..lowering.llvm import legality
from ..lowering.llvm.emitter import Emitter
from ..lowering.loops.host import HostCode
from ..lowering.loops.profiling import ProfiledHostCode
from ..lowering.schedule.strategy import Strategy
from ..shape_infer.dim_expr import Dim
from ..transforms.fusion.siblings import MergeProductsPass
from ..transforms.host.result_arguments import ResultsToArgumentsPass
from ..transforms.precision.formats import WeightFormat
from ..transforms.precision.ranges import WeightRangesPass
from ..transforms.ragged.experts import GroupExpertsPass
from ..transforms.state import BindStatePass
from . import pipeline
from .precision import Precision

Messages: TypeAlias = tuple[tuple[str, str], ...]
"""The kind and the template of each way in which a call can fail."""


@dataclass(frozen=True)
class Target(ABC):
    """Its fields are all that its code depends on, so its `repr` is part of the cache's key."""

    cpu: Cpu = field(default_factory=cpu_named)
    """What the host's side runs on."""
    precision: Precision = field(default=Precision(), kw_only=True)
    state: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    """Each input that is state, with the output that becomes it."""
    ragged: bool = field(default=False, kw_only=True)
    """Whether the code can also run many calls as one."""

    @property
    @abstractmethod
    def name(self) -> str:
        """As `compile` takes it, and as an executable stores it."""

    @property
    def rounds_to_tf32(self) -> bool:
        return False

    @abstractmethod
    def preparations(self, weights: Mapping[str, Any]) -> list[ModulePass]:
        """What follows the decomposition: the passes for the options, and any that read weights."""

    def _bind_state(self, **options: bool) -> BindStatePass:
        return BindStatePass(tuple(dict(self.state)), tuple(dict(self.state).values()), **options)

    @abstractmethod
    def optimisations(self) -> list[ModulePass]:
        """From primitives to groups."""

    @abstractmethod
    def lowering(self) -> list[ModulePass]:
        """From groups to the loop dialects."""

    @abstractmethod
    def emitter_for(self, function: FuncOp) -> Emitter: ...

    @abstractmethod
    def emit(self, module: ModuleOp, form: str) -> str:
        """The code of a lowered module, as text."""

    @abstractmethod
    def host_units(self, module: ModuleOp) -> tuple[list[str], Messages]:
        """The LLVM IR that runs on the host, in parts that are compiled on their own."""

    @abstractmethod
    def profiled_host_code(self, work: Sequence[tuple[Dim, Dim]], address: int) -> HostCode: ...

    @abstractmethod
    def describe(self, threads: int) -> str: ...

    def image_fields(self, module: ModuleOp) -> dict[str, Any]:
        """What an `Image` holds beside the host's code."""
        return {}

    def require_runnable(self) -> None:
        """Fails before a compile, and not after it, if the result could not run here."""
        if not self.cpu.runs_here:
            raise UnsupportedError(f"this machine cannot run code for {self.cpu.name}")

    def check_loops(self, module: ModuleOp) -> None:
        """Refuses functions of the loop dialects that this target cannot translate."""
        for op in module.ops:
            if isinstance(op, FuncOp) and op.body.blocks and not is_graph_function(op):
                legality.check_function(op, self.emitter_for(op))


def _unknown_form(form: str, target: Target, forms: str) -> UnsupportedError:
    return UnsupportedError(f"the target {target.name} has no form {form!r}: choose from {forms}")


@dataclass(frozen=True)
class CpuTarget(Target):
    tuning: Tuning = field(default_factory=lambda: Tuning.default(cpu_named()))
    results_as_arguments: bool = False
    """Whether the caller allocates the results whose shapes it can know."""
    is_rebound: bool = False
    """Whether the code will also run on other weights, and so must not depend on their values."""
    strategies: tuple[type[Strategy[Any]], ...] = ()
    """A user's own, which are tried first."""
    skipped: tuple[str, ...] = ()
    """The names of optimisations that tuning has found to lose."""
    configs: tuple[tuple[str, str], ...] = ()
    """The schedules that tuning has found, by `kernel_digest`."""

    @property
    def name(self) -> str:
        return "cpu"

    def preparations(self, weights: Mapping[str, Any]) -> list[ModulePass]:
        passes: list[ModulePass] = [self._bind_state(halves=self.precision.products == "bf16")]
        # A gate and its value keep their epilogues, unless the program decodes step by step.
        passes += [MergeProductsPass(least=2 if self.state else 3), GroupExpertsPass()]
        passes += self.precision.passes(Opcode.DOT_BF16 in self.cpu.features, batched=False)
        if self.is_rebound:
            return passes
        gains = self.cpu.activation_type(seven_bits=True) is not self.cpu.activation_type()
        return [*passes, ZeroTapsPass(weights), *[WeightRangesPass(weights)] * gains]

    def optimisations(self) -> list[ModulePass]:
        passes = pipeline.cpu_optimisations(self.cpu.name, tuning=self.tuning, ragged=self.ragged)
        return [x for x in passes if x.name not in self.skipped]

    def lowering(self) -> list[ModulePass]:
        scheduling = {"tuning": self.tuning, "strategies": self.strategies, "configs": self.configs}
        *earlier, host_to_loops = pipeline.cpu_lowering(self.cpu.name, **scheduling)
        extra = [ResultsToArgumentsPass()] if self.results_as_arguments else []
        return [*earlier, *extra, host_to_loops]

    def emitter_for(self, function: FuncOp) -> Emitter:
        return CpuEmitter(self.cpu)

    def emit(self, module: ModuleOp, form: str) -> str:
        if form not in ("llvm", "asm"):
            raise _unknown_form(form, self, "llvm, asm")
        text, _ = objects.llvm_text(module, self.cpu)
        return objects.assembly(text, self.cpu) if form == "asm" else text

    def host_units(self, module: ModuleOp) -> tuple[list[str], Messages]:
        return objects.llvm_units(module, self.cpu)

    def profiled_host_code(self, work: Sequence[tuple[Dim, Dim]], address: int) -> HostCode:
        return ProfiledHostCode(work, address)

    def describe(self, threads: int) -> str:
        architecture = self.cpu.triple.partition("-")[0]
        return f"{architecture}, {8 * self.cpu.vector_bytes}-bit vectors, threads = {threads}"


@dataclass(frozen=True)
class CudaTarget(Target):
    tf32: bool = False
    """Whether products of f32 matrices may round their operands to TF32."""

    @property
    def name(self) -> str:
        return "cuda-tf32" if self.tf32 else "cuda"

    @property
    def rounds_to_tf32(self) -> bool:
        return self.tf32

    def preparations(self, weights: Mapping[str, Any]) -> list[ModulePass]:
        passes = self.precision.passes(has_bf16=True, batched=True)
        return [self._bind_state(in_place=False), *passes]

    def optimisations(self) -> list[ModulePass]:
        return pipeline.cuda_optimisations()

    def lowering(self) -> list[ModulePass]:
        return pipeline.cuda_lowering(self.tf32)

    def emitter_for(self, function: FuncOp) -> Emitter:
        return ptx.DeviceEmitter() if device.KERNEL in function.attributes else ptx.HostEmitter()

    def emit(self, module: ModuleOp, form: str) -> str:
        """The device's side. Its assembly is PTX."""
        if form not in ("llvm", "asm", "ptx"):
            raise _unknown_form(form, self, "llvm, ptx")
        text = ptx.device_text(module)
        return text if form == "llvm" else ptx.ptx(text)

    def host_units(self, module: ModuleOp) -> tuple[list[str], Messages]:
        text, messages = ptx.host_text(module)
        return [f'target triple = "{self.cpu.triple}"\n\n{text}'], messages

    def profiled_host_code(self, work: Sequence[tuple[Dim, Dim]], address: int) -> HostCode:
        return ProfiledDeviceCode(work, address)

    def describe(self, threads: int) -> str:
        return self.name

    def image_fields(self, module: ModuleOp) -> dict[str, Any]:
        names = tuple(x.sym_name.data for x in ptx.kernels(module))
        return {"ptx": self.emit(module, "ptx"), "kernels": names}

    def require_runnable(self) -> None:
        from ..runtime.cuda.device import current_device

        super().require_runnable()
        current_device()


TARGETS: dict[str, Callable[[Cpu], Target]] = {
    "cpu": lambda cpu: CpuTarget(cpu, Tuning.default(cpu)),
    "cuda": CudaTarget,
    "cuda-tf32": partial(CudaTarget, tf32=True),
}


def target_named(
    name: str | Target = "cpu",
    cpu: str = "host",
    precision: str | None = None,
    weights: str | WeightFormat | None = None,
    state: Mapping[str, str] | None = None,
    ragged: bool = False,
) -> Target:
    """A target stands for itself."""
    if not isinstance(name, Target) and name not in TARGETS:
        raise UnsupportedError(f"there is no target {name!r}: choose from {', '.join(TARGETS)}")
    found = name if isinstance(name, Target) else TARGETS[name](cpu_named(cpu))
    if not isinstance(ragged, bool):
        raise InputError(f"ragged must be True or False, not {ragged!r}")
    if ragged and not isinstance(found, CpuTarget):
        raise UnsupportedError(f"ragged=True needs the target cpu, not {found.name}")
    found = replace(found, ragged=True) if ragged else found
    if state is not None:
        is_named = isinstance(state, Mapping) and all(
            isinstance(x, str) for x in (*state, *state.values())
        )
        if not is_named:
            raise InputError(f"state must map names of inputs to names of outputs, not {state!r}")
        found = replace(found, state=tuple(state.items()))
    if precision is None and weights is None:
        return found
    return replace(found, precision=Precision(precision, weights))
