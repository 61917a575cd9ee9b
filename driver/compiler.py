"""From a program to an executable."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ..dialects import cinn
from ..dialects.function import (
    entry_function,
    graph_functions,
    lowered_entry,
    lowered_specs,
    signature,
)
from ..dialects.sym import literal
from ..errors import InputError, UnsupportedError
from ..frontend.program import Program
from ..lowering.cpu import objects
from ..lowering.cpu.target import cpu_named
from ..runtime.executable import Executable, thread_count
from ..runtime.image import Image
from ..runtime.signature import TensorSpec
from . import pipeline
from .pass_names import named_passes
from .weights import Array, Recipe

TARGETS = ("cpu",)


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


def lower(
    program: Program, target: str = "cpu", passes: Sequence[str] | None = None, cpu: str = "host"
) -> ModuleOp:
    """A copy of the program's module, taken down to the loop dialects."""
    if not isinstance(program, Program):
        raise InputError(
            f"expected a program, such as `load` gives, not a {type(program).__name__}"
        )
    if target not in TARGETS:
        raise UnsupportedError(f"there is no target {target!r}: choose from {', '.join(TARGETS)}")
    chosen = pipeline.cpu_optimisations(cpu) if passes is None else named_passes(passes)
    module = program.module.clone()
    for function in (functions := graph_functions(module)):
        if len(functions) > 1 and function is not entry_function(module):
            module.body.block.erase_op(function)
    steps = [*pipeline.to_primitives(), *chosen, *pipeline.cpu_lowering(cpu)]
    return pipeline.run_passes(steps, module)


def emit(program: Program, form: str, target: str = "cpu", cpu: str = "host") -> str:
    """The generated code as text: `llvm` or `asm`."""
    with _without_collection():
        text, _ = objects.llvm_text(lower(program, target, cpu=cpu), cpu_named(cpu))
    return objects.assembly(text, cpu_named(cpu)) if form == "asm" else text


def _portable(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(
        replace(x, shape=tuple(n if isinstance(n, int) else str(n) for n in x.shape)) for x in specs
    )


def compile(
    program: Program,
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
    threads, machine = thread_count(threads), cpu_named(cpu)
    if not machine.runs_here:
        raise UnsupportedError(f"this machine cannot run code for {cpu}")
    with _without_collection():
        module = lower(program, target, passes, cpu)
        inputs, outputs = map(_portable, signature(module))
        text, messages = objects.llvm_text(module, machine)
        entry = lowered_entry(module)
        assert entry is not None
        specs = tuple(lowered_specs(literal(entry.attributes, "host.weights", ())))
        derived = [x for x in module.ops if isinstance(x, cinn.Derive)]
        recipe = Recipe(specs, {x.attrs["name"]: x.clone() for x in derived})
        code = objects.object_code(text, machine)
        image = Image(code, machine.triple, machine.flags, inputs, outputs, specs, messages)
        executable = Executable(image, recipe.prepare(program.weights), threads)
    executable._recipe = recipe
    return executable


def rebind(executable: Executable, weights: Mapping[str, Array]) -> Executable:
    """The same code on other weights, which have the names and types of the program's."""
    result = Executable(executable._image, executable._recipe.prepare(weights), executable.threads)
    result._recipe = executable._recipe
    return result
