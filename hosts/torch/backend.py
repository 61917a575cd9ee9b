"""`torch.compile(model, backend="anyshape")`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ...driver.collector import without_collection
from ...driver.precision import Precision
from ...driver.targets import CpuTarget
from ...errors import InputError, UnsupportedError
from ...frontend.torch.decompositions import for_compile
from ...frontend.torch.importer import traced
from ...frontend.torch.internals import (
    OutputType,
    TracingContext,
    aot_module_simplified,
    make_boxed_func,
    split_joint_graph,
)
from ...frontend.torch.regions import partition
from ...frontend.torch.tensors import memory_order
from ...runtime.executable import thread_count
from ...runtime.forking import delaying_fork
from .calls import assemble
from .floats import fixed_float_attributes

Compiled = Callable[..., Any]


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    """Compiles a graph that Dynamo has captured. `mode` is Inductor's, and changes nothing."""
    settings: dict[str, Any] = {
        "strict": False,
        "threads": torch.get_num_threads(),
        "pack_weights": False,
    }
    settings |= {"precision": None, "weights": None}
    if unknown := sorted(set(options or ()) - set(settings)):
        raise InputError(f"there is no option {unknown[0]!r}; there are {', '.join(settings)}")
    settings.update(options or {})
    thread_count(settings["threads"])
    precision = Precision(settings["precision"], settings["weights"])
    settings["is_narrow"] = precision.weights not in (None, "f32")  # Copies are frozen.
    settings["target"] = CpuTarget(results_as_arguments=True, is_rebound=True, precision=precision)
    with delaying_fork(), without_collection(), fixed_float_attributes(module, inputs) as rest:
        return _compile(module, rest, settings)


def _compile(module: GraphModule, inputs: Sequence[Any], settings: Mapping[str, Any]) -> Compiled:
    given, shortcuts = [*module.parameters(), *module.buffers(), *inputs], []
    # Only a checksum shows a write to a tensor from inference mode, which costs what packing saves.
    uncounted = any(isinstance(x, torch.nn.Parameter) and x.is_inference() for x in given)
    packs = settings["is_narrow"] or (settings["pack_weights"] and not uncounted)

    def build(graph: GraphModule, weights: set[Node]) -> tuple[Compiled, set[str]]:
        steps, refused = partition(graph, weights, packs)
        if refused:
            message = f"anyshape does not support {', '.join(sorted(refused))}"
            if settings["strict"]:
                raise UnsupportedError(message)
            warnings.warn(f"{message}; left to eager PyTorch", stacklevel=1)
        return assemble(graph, steps, settings["target"], settings["threads"]), refused

    def for_training(graph: GraphModule, _: Any) -> Compiled:
        return torch.compiler.disable(make_boxed_func(build(graph, set())[0]))

    def for_inference(graph: GraphModule, _: Any) -> Compiled:
        facts: Any = TracingContext.get().fw_metadata
        nodes = graph.graph.find_nodes(op="placeholder")
        same = len(nodes) == len(given) and not facts.tokens
        function, refused = build(graph, _choose_weights(nodes, given, facts) if same else set())
        if same and not refused and len(given) == len(inputs) and _needs_no_epilogue(facts):
            shortcuts.append(function)
        return make_boxed_func(function)

    wrapped = aot_module_simplified(
        module,
        inputs,
        for_training,  # pyright: ignore[reportArgumentType]
        torch.compiler.disable(for_training),  # pyright: ignore[reportArgumentType]
        split_joint_graph,
        for_compile(),
        inference_compiler=for_inference,  # pyright: ignore[reportArgumentType]
    )
    return shortcuts[0] if shortcuts else wrapped


def _choose_weights(nodes: Sequence[Node], tensors: Sequence[Any], facts: Any) -> set[Node]:
    """The placeholders that are weights: dense parameters, and batch norm's statistics.

    Other buffers are often state that changes from call to call, and a table is best read in place.
    """

    def is_weight(node: Node, x: Any) -> bool:
        uses = {user.target for user in node.users}
        if type(x) is torch.nn.Parameter:
            return uses != {torch.ops.aten.embedding.default}
        return torch.ops.aten._native_batch_norm_legit_no_training.default in uses

    def is_fixed(x: torch.Tensor) -> bool:
        dense = x.layout is torch.strided and not x.is_neg()
        fixed = dense and all(type(n) is int for n in (*x.shape, *x.stride()))
        return fixed and memory_order(x) is not None

    steady = set(facts.static_input_indices).difference(facts.mutated_inp_runtime_indices)
    return {
        nodes[n] for n in steady if is_weight(nodes[n], tensors[n]) and is_fixed(traced(nodes[n]))
    }


def _needs_no_epilogue(facts: Any) -> bool:
    """Whether AOTAutograd's wrapper, which costs more than a small kernel, has nothing to do."""
    fresh = (OutputType.non_alias, OutputType.unsafe_view_alias)
    tensors = [*facts.subclass_inp_meta, *facts.subclass_fw_graph_out_meta]
    return (
        not facts.mutated_inp_runtime_indices
        and facts.grad_enabled_mutation is None
        and all(x.output_type in fresh for x in facts.output_info)
        and all(hasattr(x, "unwrapped_idx") for x in tensors)
    )
