"""Every pass, and the order in which a compile runs them.

A pass leaves alone what is past its stage, so the pipeline takes IR from any stage.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..errors import UnsupportedError
from ..lowering.cpu.families import cpu_named
from ..lowering.cpu.gemm.pack_weights import PackWeightsPass
from ..lowering.cpu.gemm.winograd import WinogradPass
from ..lowering.cpu.passes import HostToLoopsPass, KernelToLoopsPass
from ..lowering.cpu.schedule import ScheduleCpuPass
from ..lowering.cuda.attention import FuseAttentionPass
from ..lowering.cuda.launches import CudaToLoopsPass
from ..lowering.cuda.products import CudaFusionPass
from ..lowering.cuda.schedule import ScheduleCudaPass
from ..lowering.groups import LowerGroupsPass
from ..te.passes import UnschedulePass
from ..transforms.canonicalize import CanonicalizePass
from ..transforms.constants import FoldConstantsPass
from ..transforms.fusion.groups import FusionMergePass, OpFusionPass
from ..transforms.fusion.padding import FusePaddingPass
from ..transforms.fusion.rows import FuseRowsPass
from ..transforms.host.in_place import UpdateInPlacePass
from ..transforms.host.memory import PlanMemoryPass
from ..transforms.host.result_arguments import ResultsToArgumentsPass
from ..transforms.shapes.passes import BindIOPass, DecomposePass, InferShapesPass
from .ir.context import new_context

RECURSION_LIMIT = 10_000
"""Expressions are lowered recursively, and the longest in one kernel need this many frames."""


def to_primitives() -> list[ModulePass]:
    return [BindIOPass(), DecomposePass()]


def cpu_optimisations(cpu: str = "host") -> list[ModulePass]:
    """What `compile(passes=...)` replaces. No result depends on these."""
    found = cpu_named(cpu)
    return [
        CanonicalizePass(),
        FoldConstantsPass(),
        WinogradPass(),
        PackWeightsPass(bytes=found.vector_bytes * found.tile_vectors),
        OpFusionPass(),
        FuseRowsPass(),
        FusePaddingPass(),
        FusionMergePass(),
    ]


def cpu_lowering(cpu: str = "host") -> list[ModulePass]:
    return [
        LowerGroupsPass(),
        UpdateInPlacePass(),
        PlanMemoryPass(),
        ScheduleCpuPass(cpu),
        KernelToLoopsPass(cpu),
        HostToLoopsPass(),
    ]


def lowering_into_arguments() -> list[ModulePass]:
    """`cpu_lowering` for a caller that allocates the results whose shapes it can know."""
    *earlier, host_to_loops = cpu_lowering()
    return [*earlier, ResultsToArgumentsPass(), host_to_loops]


def cuda_optimisations() -> list[ModulePass]:
    return [
        UnschedulePass(),
        CanonicalizePass(),
        FoldConstantsPass(),
        CudaFusionPass(),
        FuseAttentionPass(),
        FusionMergePass(),
    ]


def cuda_lowering(tf32: bool = False) -> list[ModulePass]:
    return [
        UnschedulePass(),
        LowerGroupsPass(),
        UpdateInPlacePass(),
        PlanMemoryPass(),
        ScheduleCudaPass(tf32),
        CudaToLoopsPass(),
    ]


def own_passes() -> dict[str, type[ModulePass]]:
    passes = [*to_primitives(), InferShapesPass(), *cpu_optimisations()]
    passes += lowering_into_arguments()
    return {x.name: type(x) for x in (*passes, *cuda_optimisations(), *cuda_lowering())}


@contextmanager
def deep_recursion() -> Iterator[None]:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    try:
        yield
    except RecursionError:
        raise UnsupportedError("the program is nested too deeply") from None


def run_passes(passes: Iterable[ModulePass], module: ModuleOp) -> ModuleOp:
    context = new_context()
    with deep_recursion():
        for step in passes:
            logging.getLogger("anyshape").info("running %s", step.name)
            step.apply(context, module)
    return module
