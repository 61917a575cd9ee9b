"""From a lowered module to machine code and weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ...dialects import cinn
from ...dialects.function import (
    LOWERED_WEIGHTS,
    graph_functions,
    lowered_entry,
    lowered_specs,
    signature,
    state_layout,
)
from ...dialects.literals import literal
from ...errors import ModelError
from ...lowering.cpu import objects
from ...lowering.cpu.families import Cpu
from ...runtime import cache
from ...runtime.image import Image
from ...runtime.signature import TensorSpec
from ...runtime.state import StateLayout
from ..targets import Target
from . import portable
from .background import in_background
from .caching import Build
from .fingerprint import fingerprint
from .weights import Array, Recipe


def _without_sympy(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(
        replace(x, shape=tuple(n if isinstance(n, int) else str(n) for n in x.shape)) for x in specs
    )


def _initial(state: StateLayout | None, given: Mapping[str, Array]) -> list[TensorSpec]:
    """The weights that hold the first values of a model's own buffers."""
    inputs = {x.name: x for x in state.inputs} if state else {}
    states = [x for x in state.states if x.initial in given] if state else []
    return [replace(inputs[x.input], name=x.initial) for x in states]


def _object_code(text: str, machine: Cpu) -> bytes:
    key = cache.key_of(text, machine.model, machine.flags, fingerprint())
    return cache.fetch(key, lambda: objects.object_code(text, machine))


def generate(
    module: ModuleOp, graph: ModuleOp, given: Mapping[str, Array], target: Target
) -> Build:
    """`graph` is the portable snapshot that was taken of `module` on its way down."""
    if (entry := lowered_entry(module)) is None:
        raise ModelError("expected one function over tensors, or one called @main")
    machine, (texts, messages) = target.cpu, target.host_units(module)
    logging.getLogger("anyshape").debug("generating code for %d functions", len(texts))
    texts.sort(key=len, reverse=True)
    with in_background(lambda text: _object_code(text, machine), texts) as pending:
        inputs, outputs = map(_without_sympy, signature(module))
        specs = lowered_specs(literal(entry.attributes, LOWERED_WEIGHTS, ()))
        state = next(filter(None, map(state_layout, graph_functions(graph))), None)
        specs = tuple(dict.fromkeys([*specs, *portable.weights_of(graph), *_initial(state, given)]))
        recipe = Recipe(
            specs, ModuleOp([x.clone() for x in module.ops if isinstance(x, cinn.Derive)])
        )
        weights, text = recipe.prepare(given), portable.text_of(graph)
        more = target.image_fields(module)
        code = tuple(pending)
    about = machine.triple, machine.flags, inputs, outputs, specs, messages
    return Build(
        Image(code, *about, program=text, target=target.name, state=state, **more), recipe, weights
    )
