"""From a lowered module to machine code and weights."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.traits import SymbolTable

from ...dialects import cinn
from ...dialects.function import (
    LOWERED_WEIGHTS,
    entry_function,
    graph_functions,
    lowered_entry,
    lowered_specs,
    signature,
    state_layout,
)
from ...dialects.literals import literal
from ...errors import ModelError
from ...lowering.cpu.families import cpu_named
from ...runtime import frame
from ...runtime.executable import Executable
from ...runtime.image import Image
from ...runtime.signature import TensorSpec
from ...runtime.state import StateLayout
from ...transforms.ragged.merging import row_estimate
from .. import pipeline
from ..targets import Target, target_named
from . import portable
from .background import in_background
from .objects import Objects
from .weights import Array, Recipe


class Build(NamedTuple):
    """What a compile makes."""

    image: Image
    recipe: Recipe
    weights: list[Array]

    def executable(self, threads: int | None) -> Executable:
        result = Executable(self.image, self.weights, threads)
        result._recipe = self.recipe
        return result


def _without_sympy(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(
        replace(x, shape=tuple(n if isinstance(n, int) else str(n) for n in x.shape)) for x in specs
    )


def _initial(state: StateLayout | None, given: Mapping[str, Array]) -> list[TensorSpec]:
    """The weights that hold the first values of a model's own buffers."""
    inputs = {x.name: x for x in state.inputs} if state else {}
    states = [x for x in state.states if x.initial in given] if state else []
    return [replace(inputs[x.input], name=x.initial) for x in states]


def _copy_recipes(module: ModuleOp, into: ModuleOp) -> ModuleOp:
    """Adds those that `into` lacks."""
    known = {x.props.name for x in into.ops if isinstance(x, cinn.Derive)}
    recipes = [x for x in module.ops if isinstance(x, cinn.Derive) and x.props.name not in known]
    into.body.block.add_ops(x.clone() for x in recipes)
    return into


def _compile_piece(module: ModuleOp) -> Executable:
    """It runs on one thread, since several weights are derived at once."""
    host = target_named()
    pipeline.run_passes(pipeline.to_primitives() + host.optimisations(), module)
    return generate(module, portable.snapshot(module), {}, host).executable(threads=1)


def compiled_recipe(specs: Sequence[TensorSpec], derived: ModuleOp) -> Recipe:
    return Recipe(specs, derived, _compile_piece if cpu_named().runs_here else None)


def generate(
    module: ModuleOp, graph: ModuleOp, given: Mapping[str, Array], target: Target
) -> Build:
    """Lowers what is left to lower in `module`, while LLVM works on the kernels that are ready
    and other threads pack the weights.

    `graph` is the portable snapshot that was taken of `module` on its way down.
    """
    machine, made = target.cpu, Objects(target)
    known = tuple(dict.fromkeys(portable.weights_of(graph)))
    derived = _copy_recipes(module, ModuleOp([]))
    with (
        made.jobs(module) as jobs,
        compiled_recipe(known, derived).preparing(given) as prepared,
        in_background(operator.call, jobs) as pending,
    ):
        if (entry := lowered_entry(module)) is None:
            raise ModelError("expected one function over tensors, or one called @main")
        inputs, outputs = map(_without_sympy, signature(module))
        specs = lowered_specs(literal(entry.attributes, LOWERED_WEIGHTS, ()))
        state = next(filter(None, map(state_layout, graph_functions(graph))), None)
        # Code that is instrumented has only the entry for one call.
        is_ragged = SymbolTable.lookup_symbol(module, frame.RAGGED_ENTRY) is not None
        ragged = (
            row_estimate(entry_function(graph)) if is_ragged and graph_functions(graph) else None
        )
        specs = tuple(dict.fromkeys([*specs, *known, *_initial(state, given)]))
        text, more = portable.text_of(graph), target.image_fields(module)
        # Lowering adds weights of its own if the usual passes were left out.
        weights = dict(zip(known, prepared()))
        _copy_recipes(module, derived)
        others = [x for x in specs if x not in weights]
        weights.update(zip(others, Recipe(others, derived).prepare(given)))
        code = made.collect(pending)
    about = machine.triple, machine.flags, inputs, outputs, specs, made.messages
    image = Image(
        code, *about, program=text, target=target.name, state=state, ragged=ragged, **more
    )
    return Build(image, Recipe(specs, derived), [weights[x] for x in specs])
