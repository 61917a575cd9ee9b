"""From a lowered module to machine code and weights."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ..dialects import cinn
from ..dialects.function import lowered_entry, lowered_specs, signature
from ..dialects.sym import literal
from ..errors import ModelError
from ..lowering.cpu import objects
from ..lowering.cpu.target import Cpu
from ..runtime import cache
from ..runtime.executable import thread_count
from ..runtime.image import Image
from ..runtime.signature import TensorSpec
from . import cuda, portable
from .builds import Build
from .fingerprint import fingerprint
from .weights import Array, Recipe


def _without_sympy(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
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


def generate(
    module: ModuleOp, graph: ModuleOp, given: Mapping[str, Array], target: str, machine: Cpu
) -> Build:
    """`graph` is the portable snapshot that was taken of `module` on its way down."""
    if (entry := lowered_entry(module)) is None:
        raise ModelError("expected one function over tensors, or one called @main")
    on_gpu = target in cuda.TARGETS
    texts, messages = (
        cuda.host_units(module, machine.triple) if on_gpu else objects.llvm_units(module, machine)
    )
    with _generating(texts, machine) as jobs:
        inputs, outputs = map(_without_sympy, signature(module))
        specs = lowered_specs(literal(entry.attributes, "host.weights", ()))
        specs = tuple(dict.fromkeys([*specs, *portable.weights_of(graph)]))
        recipe = Recipe(
            specs, ModuleOp([x.clone() for x in module.ops if isinstance(x, cinn.Derive)])
        )
        weights, text = recipe.prepare(given), portable.text_of(graph)
        more = cuda.device_fields(module) if on_gpu else {}
        code = tuple(job.result() for job in jobs)
    about = machine.triple, machine.flags, inputs, outputs, specs, messages
    return Build(Image(code, *about, program=text, target=target, **more), recipe, weights)
