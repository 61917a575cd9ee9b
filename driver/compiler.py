"""From a program to an executable."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.function import entry_function, is_graph_function
from ..dialects.graph.program import Program
from ..dialects.interfaces import CHECKED
from ..dialects.limits import check_op_count
from ..dialects.verifier import verify
from ..errors import ExecutionError, UnsupportedError
from ..frontend.mlir import import_functions
from ..lowering.linalg.function import linalg_text
from ..lowering.linalg.scans import expand_scans
from ..reference.interpreter import Interpreter
from ..runtime.executable import Executable, thread_count
from ..runtime.forking import delaying_fork
from ..runtime.linking import build_library_early
from ..te.passes import UnschedulePass
from ..transforms.canonicalize import CanonicalizePass
from ..transforms.data_parallel import DataParallelPass
from ..transforms.differentiation import DropGradientMarksPass, GradPass
from ..transforms.fusion.attention import expand_attention
from ..transforms.ragged.merging import MergeCallsPass
from ..transforms.repeats.unrolling import UnrollRepeatsPass
from ..transforms.shapes.inlining import keep_only
from ..transforms.shapes.passes import BindIOPass, DecomposePass
from . import pipeline
from .builds import caching, codegen, portable
from .builds.caching import Build
from .builds.weights import Array
from .collector import without_collection
from .pass_names import Passes, named_passes
from .precision import Precision
from .targets import Target


@contextmanager
def compiling() -> Iterator[None]:
    with delaying_fork(), without_collection(), pipeline.deep_recursion():
        try:
            yield
        except MemoryError:
            raise ExecutionError("out of memory while compiling") from None


def module_of(program: Program) -> ModuleOp:
    """A copy of the program's module to work on.

    Inference checks framework ops. What is past it is trusted by the passes, so it is verified.
    """
    module = program.module
    check_op_count(sum(1 for _ in module.walk()))
    if not all(is_graph_function(x) and CHECKED not in x.attributes for x in module.ops):
        verify(module)
    return module.clone()


def passes_for(program: Program, passes: Passes) -> list[ModulePass]:
    return [
        replace(x, pullbacks=program.pullbacks) if isinstance(x, GradPass) else x
        for x in named_passes(passes)
    ]


class Steps(NamedTuple):
    """The passes that take framework ops to primitives with the state and the precision that were
    asked for, and those that then optimise them.
    """

    decomposition: list[ModulePass]
    optimisations: list[ModulePass]

    @staticmethod
    def of(program: Program, target: Target, passes: Passes | None = None) -> Steps:
        """A user's `passes` see primitives, unless they hold the decomposition themselves."""
        preparations = [DropGradientMarksPass(), *target.preparations(program.weights)]
        if passes is None:
            return Steps(pipeline.to_primitives() + preparations, target.optimisations())
        chosen = passes_for(program, passes)
        if target.ragged and MergeCallsPass() not in chosen:
            preparations.append(MergeCallsPass())
        for count, step in enumerate(chosen, 1):
            if isinstance(step, DecomposePass):
                return Steps([BindIOPass(), *chosen[:count], *preparations], chosen[count:])
        return Steps(pipeline.to_primitives() + preparations, chosen)


def primitives_of(program: Program, decomposition: Sequence[ModulePass] | None = None) -> ModuleOp:
    """A copy of the program's module, with its entry function alone, decomposed."""
    import_functions(module := module_of(program))
    keep_only(module, None)
    return pipeline.run_passes(decomposition or pipeline.to_primitives(), module)


def lower(program: Program, target: Target, passes: Passes | None = None) -> ModuleOp:
    """A copy of the program's module, taken down to the loop dialects."""
    steps = Steps.of(program, target, passes)
    with compiling():
        module = primitives_of(program, steps.decomposition)
        target.check_loops(pipeline.run_passes(steps.optimisations, module))
        return pipeline.run_passes(target.lowering(), module)


def with_derived(weights: Mapping[str, Array], module: ModuleOp) -> ChainMap[str, Array]:
    """`weights`, and those that the recipes in `module` make of them."""
    found = ChainMap[str, Array]({}, cast(Any, weights))
    for op in module.ops:
        if isinstance(op, cinn.Derive):
            Interpreter(found).op(op)
    return found


def as_linalg(program: Program, target: Target, passes: Passes | None = None) -> str:
    """The program as upstream MLIR. It has no target, so `target` must ask for nothing."""
    if target.state or target.precision != Precision():
        raise UnsupportedError("precision, weights and state do not apply to the form linalg")
    chosen = [CanonicalizePass()] if passes is None else named_passes(passes)
    module = pipeline.run_passes(
        [DropGradientMarksPass(), UnschedulePass(), DataParallelPass(), *chosen],
        primitives_of(program),
    )
    expand_attention(module)
    expand_scans(module)
    return linalg_text(entry_function(module), with_derived(program.weights, module))


def build(program: Program, target: Target, passes: Passes | None = None) -> Build:
    """Code and weights, for any machine. They come from the cache if they can."""
    steps = Steps.of(program, target, passes)
    with compiling():
        module = primitives_of(program, steps.decomposition)
        key = caching.key_for(module, target) if passes is None else None
        if key and (found := caching.recall(key, program.weights)):
            return found
        optimisations = steps.optimisations
        if optimisations[-1:] == [UnrollRepeatsPass()]:
            optimisations = optimisations[:-1]  # Lowering unrolls too, when there is less to copy.
        graph = portable.snapshot(pipeline.run_passes(optimisations, module))
        found = codegen.generate(module, graph, program.weights, target)
        if key:
            caching.remember(key, found)
    return found


@delaying_fork()
def executable_of(
    program: Program, target: Target, threads: int | None = None, passes: Passes | None = None
) -> Executable:
    thread_count(threads)
    target.require_runnable()
    build_library_early()
    return build(program, target, passes).executable(threads)


@delaying_fork()
def rebind(executable: Executable, weights: Mapping[str, Array]) -> Executable:
    """The same code on other weights, which have the names and types of the program's."""
    recipe = executable._recipe
    return Build(executable._image, recipe, recipe.prepare(weights)).executable(executable.threads)
