"""Every pass, and the order in which a compile runs them.

A pass leaves alone what is past its stage, so the pipeline takes IR from any stage.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.function import graph_functions, input_specs
from ..dialects.interfaces import CHECKED
from ..dialects.verifier import blaming_author, verify
from ..errors import ShapeError, UnsupportedError
from ..frontend.mlir import ImportUpstreamPass
from ..lowering.cpu.families import cpu_named
from ..lowering.cpu.gemm.operands import PrepareOperandsPass
from ..lowering.cpu.gemm.pack_weights import PackWeightsPass
from ..lowering.cpu.gemm.transposed_results import FuseTransposedResultsPass
from ..lowering.cpu.gemm.winograd import WinogradPass, ZeroTapsPass
from ..lowering.cpu.passes import HostToLoopsPass, KernelToLoopsPass, LegalizePass
from ..lowering.cpu.planar import PlanarWindowsPass
from ..lowering.cpu.schedule import ScheduleCpuPass
from ..lowering.cpu.tuning import Tuning
from ..lowering.cuda.attention import CudaRaiseAttentionPass, FuseAttentionPass
from ..lowering.cuda.launches import CudaToLoopsPass
from ..lowering.cuda.products import CudaFusionPass
from ..lowering.cuda.schedule import ScheduleCudaPass
from ..lowering.groups import LowerGroupsPass
from ..lowering.loops.upstream import NativeToUpstreamPass
from ..te.passes import UnschedulePass
from ..transforms.appending import AppendInLoopsPass
from ..transforms.canonicalize import CanonicalizePass
from ..transforms.constants import FoldConstantsPass
from ..transforms.data_parallel import DataParallelPass
from ..transforms.differentiation import DropGradientMarksPass, GradPass
from ..transforms.fusion.attention import RaiseAttentionPass
from ..transforms.fusion.checks import FuseChecksPass
from ..transforms.fusion.groups import FusionMergePass, OpFusionPass
from ..transforms.fusion.masks import KeyRangesPass
from ..transforms.fusion.padding import FusePaddingPass
from ..transforms.fusion.rows import FuseRowsPass
from ..transforms.fusion.siblings import MergeProductsPass
from ..transforms.hoisting import HoistInvariantsPass
from ..transforms.host.in_place import UpdateInPlacePass
from ..transforms.host.memory import PlanMemoryPass
from ..transforms.host.result_arguments import ResultsToArgumentsPass
from ..transforms.precision.encoding import EncodeWeightsPass
from ..transforms.precision.integers import IntegerProductsPass
from ..transforms.precision.ranges import WeightRangesPass
from ..transforms.precision.weights import Bf16ProductsPass, NarrowWeightsPass
from ..transforms.ragged.experts import GroupExpertsPass, SelectExpertsPass
from ..transforms.ragged.merging import MergeCallsPass
from ..transforms.repeats.outlining import OutlineLayersPass
from ..transforms.repeats.unrolling import UnrollRepeatsPass
from ..transforms.shapes.inlining import inline
from ..transforms.shapes.passes import BindIOPass, DecomposePass, InferShapesPass, infer_shapes
from ..transforms.state import BindStatePass
from .ir.context import new_context

RECURSION_LIMIT = 10_000
"""Expressions are lowered recursively, and the longest in one kernel need this many frames."""


def to_primitives() -> list[ModulePass]:
    return [ImportUpstreamPass(), BindIOPass(), DecomposePass()]


def cpu_optimisations(
    cpu: str = "host", *, tuning: Tuning | None = None, ragged: bool = False
) -> list[ModulePass]:
    """What `compile(passes=...)` replaces. They change results by rounding at most."""
    found = cpu_named(cpu)
    panel_bytes = found.vector_bytes * (tuning or Tuning.default(found)).nr_vectors
    left, left_of_seven_bits = (cast(Any, found.activation_type(x).name) for x in (False, True))
    return [
        DropGradientMarksPass(),
        IntegerProductsPass(left, left_of_seven_bits),
        EncodeWeightsPass(),
        CanonicalizePass(),
        PlanarWindowsPass(),
        FoldConstantsPass(),
        HoistInvariantsPass(),
        WinogradPass(panel=panel_bytes // 4),
        PrepareOperandsPass(cpu),
        PackWeightsPass(panel_bytes, cpu),
        SelectExpertsPass(),
        *([MergeCallsPass()] if ragged else []),
        OutlineLayersPass(),
        RaiseAttentionPass(),
        KeyRangesPass(),
        AppendInLoopsPass(),
        OpFusionPass(),
        FuseRowsPass(),
        FusePaddingPass(),
        FuseTransposedResultsPass(),
        FusionMergePass(),
        FuseChecksPass(),
        UnrollRepeatsPass(),
    ]


def cpu_lowering(cpu: str = "host", **scheduling: Any) -> list[ModulePass]:
    """`scheduling` has the fields of `ScheduleCpuPass` that only Python can set."""
    return [
        LegalizePass(cpu),
        LowerGroupsPass(),
        UpdateInPlacePass(),
        PlanMemoryPass(),
        ScheduleCpuPass(cpu, **scheduling),
        KernelToLoopsPass(cpu),
        HostToLoopsPass(),
    ]


def cuda_optimisations() -> list[ModulePass]:
    return [
        DropGradientMarksPass(),
        UnschedulePass(),
        DataParallelPass(),
        CanonicalizePass(),
        FoldConstantsPass(),
        HoistInvariantsPass(),
        CudaRaiseAttentionPass(),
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


@cache
def own_passes() -> dict[str, type[ModulePass]]:
    passes = [*to_primitives(), InferShapesPass(), BindStatePass(), MergeProductsPass()]
    passes += [GradPass(), DropGradientMarksPass(), NarrowWeightsPass(), Bf16ProductsPass()]
    passes += [GroupExpertsPass(), *cpu_optimisations(ragged=True)]
    passes += [*cpu_lowering(), ResultsToArgumentsPass(), NativeToUpstreamPass()]
    return {x.name: type(x) for x in (*passes, *cuda_optimisations(), *cuda_lowering())}


@contextmanager
def deep_recursion() -> Iterator[None]:
    """The limit is never lowered again, since another thread may be compiling."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    try:
        yield
    except RecursionError:
        raise UnsupportedError("the program is nested too deeply") from None


def is_own(step: ModulePass) -> bool:
    return type(step) in (*own_passes().values(), WeightRangesPass, ZeroTapsPass)


def _check_result(module: ModuleOp) -> None:
    """Verifies `module`, and infers the shapes of its framework ops anew."""
    verify(module)
    inline(module)
    for function in graph_functions(module):
        if CHECKED not in function.attributes:
            before = input_specs(function)
            infer_shapes(function)
            for old, new in zip(before, input_specs(function)):
                if None not in old.shape and old.shape != new.shape:
                    raise ShapeError(f"the shapes fit together only if the input {old} is {new}")


def run_passes(passes: Iterable[ModulePass], module: ModuleOp) -> ModuleOp:
    """Changes `module`, which is verified after each pass that is not anyshape's own."""
    context = cache(new_context)  # Looking for plug-ins is slow, and our own passes need none.
    with deep_recursion():
        for step in passes:
            logging.getLogger("anyshape").debug("running %s", step.name)
            step.apply(Context() if is_own(step) else context(), module)
            if not is_own(step):
                with blaming_author(f"the pass {step.name}"):
                    _check_result(module)
    return module
