"""`torch.compile(model, backend="anyshape")`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.source import FloatTensorSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ..errors import InputError, UnsupportedError
from ..frontend.torch.decompositions import for_compile
from ..frontend.torch.regions import partition
from .torch_calls import assemble
from .torch_weights import choose_weights

Compiled = Callable[..., Any]


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    """Compiles a graph that Dynamo has captured. `mode` is Inductor's, and changes nothing."""
    settings = {"strict": False, "threads": torch.get_num_threads(), "pack_weights": True}
    if unknown := sorted(set(options or ()) - set(settings)):
        raise InputError(f"there is no option {unknown[0]!r}; there are {', '.join(settings)}")
    settings.update(options or {})
    inputs = _fix_float_attributes(module, inputs)
    given, shortcuts = [*module.parameters(), *module.buffers(), *inputs], []

    def build(graph: GraphModule, weights: set[Node]) -> tuple[Compiled, set[str]]:
        steps, refused = partition(graph, weights)
        if refused:
            message = f"anyshape does not support {', '.join(sorted(refused))}"
            if settings["strict"]:
                raise UnsupportedError(message)
            warnings.warn(f"{message}; left to eager PyTorch", stacklevel=1)
        return assemble(graph, steps, settings["threads"]), refused

    def for_training(graph: GraphModule, _: Any) -> Compiled:
        return torch.compiler.disable(make_boxed_func(build(graph, set())[0]))

    def for_inference(graph: GraphModule, _: Any) -> Compiled:
        facts: Any = TracingContext.get().fw_metadata
        nodes = graph.graph.find_nodes(op="placeholder")
        same = len(nodes) == len(given) and not facts.tokens
        weights = (
            choose_weights(nodes, given, facts) if same and settings["pack_weights"] else set()
        )
        function, refused = build(graph, weights)
        if same and not refused and len(given) == len(inputs) and _needs_no_epilogue(facts):
            shortcuts.append(function)
        return make_boxed_func(function)

    wrapped = aot_module_simplified(
        module,
        inputs,
        for_training,  # pyright: ignore[reportArgumentType]
        torch.compiler.disable(for_training),  # pyright: ignore[reportArgumentType]
        _split_joint_graph,
        for_compile(),
        inference_compiler=for_inference,  # pyright: ignore[reportArgumentType]
    )
    return shortcuts[0] if shortcuts else wrapped


def _split_joint_graph(*args: Any, **named: Any) -> Any:
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return min_cut_rematerialization_partition(*args, **named)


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


def _fix_float_attributes(module: GraphModule, inputs: Sequence[Any]) -> Sequence[Any]:
    """Makes the floats that modules hold, such as a norm's epsilon, guarded constants.

    With `dynamic=True` they arrive as inputs. PyTorch takes this same step for those that it cannot
    keep so, but only by tracing the whole model a second time.
    """
    try:
        if InstructionTranslator.current_tx().output.graph is not module.graph:
            return inputs
    except AttributeError:  # Dynamo is not the caller.
        return inputs
    kept = []
    for node, x in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        source = getattr(node.meta.get("grapharg"), "source", None)
        if (
            isinstance(source, FloatTensorSource)
            and source.guard_source.is_unspecialized_nn_module()
            and all(user.target == "item" for user in node.users)
        ):
            for user in list(node.users):
                user.replace_all_uses_with(guard_scalar(user.meta["example_value"]))
                module.graph.erase_node(user)
            module.graph.erase_node(node)
        else:
            kept.append(x)
    module.recompile()
    return kept
