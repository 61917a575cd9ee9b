"""From a program to an executable."""

from __future__ import annotations

import gc
import logging
import marshal
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.function import (
    entry_function,
    graph_functions,
    lowered_entry,
    lowered_specs,
    signature,
)
from ..dialects.sym import literal
from ..errors import UnsupportedError
from ..frontend.functions import as_program
from ..frontend.program import Program, print_module
from ..lowering.cpu import objects
from ..lowering.cpu.target import Cpu, cpu_named
from ..runtime import artifact, cache
from ..runtime.executable import Executable, thread_count
from ..runtime.image import Image
from ..runtime.signature import TensorSpec
from ..te import Function
from . import artifacts, cuda, pipeline, portable  # noqa: F401  (`artifacts` lets executables pickle.)
from .fingerprint import fingerprint
from .ir_text import Source
from .pass_names import named_passes
from .weights import Array, Recipe

TARGETS = ("cpu", *cuda.TARGETS)


class Build(NamedTuple):
    image: Image
    recipe: Recipe
    weights: list[Array]

    def executable(self, threads: int | None) -> Executable:
        result = Executable(self.image, self.weights, threads)
        result._recipe = self.recipe
        return result


@contextmanager
def _without_collection() -> Iterator[None]:
    """A compile makes many objects that all stay alive, so searching them for garbage is waste."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def primitives_of(program: Program) -> ModuleOp:
    """A copy of the program's module, with its entry function alone, decomposed."""
    module = as_program(program).module.clone()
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
    with _without_collection():
        if target in cuda.TARGETS:
            return cuda.emit(lower(program, target), form)
        text, _ = objects.llvm_text(lower(program, target, cpu=cpu), cpu_named(cpu))
    return objects.assembly(text, cpu_named(cpu)) if form == "asm" else text


def _portable(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(
        replace(x, shape=tuple(n if isinstance(n, int) else str(n) for n in x.shape)) for x in specs
    )


def _object_code(text: str, machine: Cpu) -> bytes:
    key = cache.key_of(text, machine.model, machine.flags, fingerprint())
    return cache.fetch(key, lambda: objects.object_code(text, machine))


@contextmanager
def _generating(texts: Sequence[str], machine: Cpu) -> Iterator[list[Future[bytes]]]:
    """Has LLVM work on every core, while the caller does something else."""
    logging.getLogger("anyshape").info("generating code for %d functions", len(texts))
    pool = ThreadPoolExecutor(thread_count(None))
    try:
        yield [pool.submit(_object_code, x, machine) for x in sorted(texts, key=len, reverse=True)]
    finally:
        pool.shutdown(cancel_futures=True)


def finish(
    module: ModuleOp, graph: ModuleOp, given: Mapping[str, Array], target: str, machine: Cpu
) -> Build:
    """Makes code of a lowered `module`. `graph` is the snapshot that was taken on its way down."""
    on_gpu = target in cuda.TARGETS
    texts, messages = (
        cuda.host_units(module, machine.triple) if on_gpu else objects.llvm_units(module, machine)
    )
    with _generating(texts, machine) as jobs:
        inputs, outputs = map(_portable, signature(module))
        entry = lowered_entry(module)
        assert entry is not None
        specs = lowered_specs(literal(entry.attributes, "host.weights", ()))
        specs = tuple(dict.fromkeys([*specs, *portable.weights_of(graph)]))
        derived = [x.clone() for x in module.ops if isinstance(x, cinn.Derive)]
        recipe = Recipe(specs, ModuleOp(derived))
        weights, text = recipe.prepare(given), portable.text_of(graph)
        more = cuda.device_fields(module) if on_gpu else {}
        code = tuple(job.result() for job in jobs)
    about = machine.triple, machine.flags, inputs, outputs, specs, messages
    return Build(Image(code, *about, program=text, target=target, **more), recipe, weights)


def _recall(key: str, given: Mapping[str, Array]) -> Build | None:
    if (data := cache.get(key)) is None:
        return None
    members, derived = marshal.loads(data)
    image, _ = artifact.image_from(members.get)
    recipe = Recipe(image.weights, Source(derived).parse())
    return Build(image, recipe, recipe.prepare(given))


def build(
    program: Program, target: str = "cpu", passes: Sequence[str] | None = None, cpu: str = "host"
) -> Build:
    """Code and weights, for any machine. They come from the cache if they can."""
    (optimisations, lowering), machine = steps_for(target, passes, cpu), cpu_named(cpu)
    with _without_collection():
        # The key is taken after decomposition, and only for our own primitives and the usual
        # passes, because the ops and passes of plug-ins are no part of the fingerprint.
        module, key = primitives_of(program), None
        own = {x.dialect_name() for x in module.walk()} <= {"builtin", "func", "cinn_op", "te"}
        if own and passes is None and cache.limit():
            about = [sorted(x) if isinstance(x, frozenset) else x for x in vars(machine).values()]
            text = print_module(module, locations=True)
            key = cache.key_of(text, target, optimisations, lowering, about, fingerprint())
        if key and (found := _recall(key, program.weights)):
            return found
        graph = portable.snapshot(pipeline.run_passes(optimisations, module))
        found = finish(
            pipeline.run_passes(lowering, module), graph, program.weights, target, machine
        )
        if key:
            derived = print_module(found.recipe.derived, locations=True)
            cache.put(key, marshal.dumps((artifact.members_of(found.image), derived)))
    return found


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


def rebind(executable: Executable, weights: Mapping[str, Array]) -> Executable:
    """The same code on other weights, which have the names and types of the program's."""
    recipe = executable._recipe
    return Build(executable._image, recipe, recipe.prepare(weights)).executable(executable.threads)
