"""From a program to an executable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.cinn.primitive import CHECKED
from ..dialects.function import entry_function, graph_functions
from ..dialects.graph.program import Program
from ..dialects.limits import check_op_count
from ..errors import ModelError, UnsupportedError
from ..frontend.functions import as_program
from ..lowering.cpu import objects
from ..lowering.cpu.families import cpu_named
from ..runtime.executable import Executable, thread_count
from ..runtime.forking import delaying_fork
from ..te import Function
from . import cuda, pipeline
from .builds import caching as builds
from .builds import codegen, portable
from .builds.caching import Build
from .builds.weights import Array
from .collector import without_collection
from .ir.text import MALFORMED
from .pass_names import named_passes

TARGETS = ("cpu", *cuda.TARGETS)


@contextmanager
def _compiling(program: Program) -> Iterator[None]:
    """IR that is given past inference is only lightly verified, so a pass that trips blames it."""
    ops, functions = list(program.module.ops), graph_functions(program.module)
    inferred_here = ops == functions and not any(CHECKED in x.attributes for x in functions)
    try:
        with delaying_fork(), without_collection(), pipeline.deep_recursion():
            yield
    except () if inferred_here else MALFORMED as error:  # noqa: B030
        raise ModelError(f"the IR is malformed: {error!r}") from error


def primitives_of(program: Program) -> ModuleOp:
    """A copy of the program's module, with its entry function alone, decomposed."""
    module = as_program(program).module
    check_op_count(sum(1 for _ in module.walk()))
    module = module.clone()
    for function in (functions := graph_functions(module)):
        if len(functions) > 1 and function is not entry_function(module):
            module.body.block.erase_op(function)
    return pipeline.run_passes(pipeline.to_primitives(), module)


def steps_for(
    target: str, passes: Sequence[str] | None = None, cpu: str = "host"
) -> tuple[list[ModulePass], list[ModulePass]]:
    """The passes that optimise a graph of primitives, and those that then lower it."""
    if target not in TARGETS:
        raise UnsupportedError(f"there is no target {target!r}: choose from {', '.join(TARGETS)}")
    if target in cuda.TARGETS:
        chosen = pipeline.cuda_optimisations() if passes is None else named_passes(passes)
        return chosen, pipeline.cuda_lowering(cuda.TARGETS[target])
    chosen = pipeline.cpu_optimisations(cpu) if passes is None else named_passes(passes)
    return chosen, pipeline.cpu_lowering(cpu)


def lower(
    program: Program, target: str = "cpu", passes: Sequence[str] | None = None, cpu: str = "host"
) -> ModuleOp:
    """A copy of the program's module, taken down to the loop dialects."""
    optimisations, lowering = steps_for(target, passes, cpu)
    return pipeline.run_passes([*optimisations, *lowering], primitives_of(program))


def emit(program: Program, form: str, target: str = "cpu", cpu: str = "host") -> str:
    """The generated code as text: `llvm`, `asm` or `ptx`."""
    with _compiling(as_program(program)):
        if target in cuda.TARGETS:
            return cuda.emit(lower(program, target), form)
        text, _ = objects.llvm_text(lower(program, target, cpu=cpu), cpu_named(cpu))
    return objects.assembly(text, cpu_named(cpu)) if form == "asm" else text


def build(
    program: Program,
    target: str = "cpu",
    passes: Sequence[str] | None = None,
    cpu: str = "host",
    lowering: Sequence[ModulePass] = (),
) -> Build:
    """Code and weights, for any machine. They come from the cache if they can.

    `lowering` replaces the target's own passes from groups to loops.
    """
    (optimisations, usual), machine = steps_for(target, passes, cpu), cpu_named(cpu)
    lowering = lowering or usual
    with _compiling(program):
        module = primitives_of(program)
        key = builds.key_for(module, target, machine, lowering) if passes is None else None
        if key and (found := builds.recall(key, program.weights)):
            return found
        graph = portable.snapshot(pipeline.run_passes(optimisations, module))
        pipeline.run_passes(lowering, module)
        found = codegen.generate(module, graph, program.weights, target, machine)
        if key:
            builds.remember(key, found)
    return found


@delaying_fork()
def compile(
    program: Program | Function,
    target: str = "cpu",
    *,
    threads: int | None = None,
    passes: Sequence[str] | None = None,
    cpu: str = "host",
) -> Executable:
    """Native code for every size of the program's dynamic dims.

    `threads` defaults to as many as the process may use. `passes` names optimisation passes to run
    in place of the usual ones. `cpu` holds the code to `"avx512"`, `"avx2"`, `"sse2"` or `"neon"`.
    """
    thread_count(threads)
    program = as_program(program)
    if not cpu_named(cpu).runs_here:
        raise UnsupportedError(f"this machine cannot run code for {cpu}")
    if target in cuda.TARGETS:
        cuda.require_device()
    return build(program, target, passes, cpu).executable(threads)


@delaying_fork()
def rebind(executable: Executable, weights: Mapping[str, Array]) -> Executable:
    """The same code on other weights, which have the names and types of the program's."""
    recipe = executable._recipe
    return Build(executable._image, recipe, recipe.prepare(weights)).executable(executable.threads)
