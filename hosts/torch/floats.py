"""Makes the floats that modules hold, such as a norm's epsilon, constants that Dynamo guards.

With `dynamic=True` they arrive as inputs. PyTorch takes this same step for those that it cannot
keep so, but only by tracing the whole model a second time.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import SymFloat
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ...frontend.torch.internals import symbolic_convert

_FIRST_SEEN: dict[tuple[Any, str], float] = {}
"""By function and attribute. One that changes, as a schedule does, is left as an input."""


def _is_steady(tracer: Any, node: Node, value: float) -> bool:
    argument = node.meta["grapharg"]
    return (
        argument.pass_arg_as_tensor
        and argument.source.guard_source.is_unspecialized_nn_module()
        and all(user.target == "item" for user in node.users)
        and _FIRST_SEEN.setdefault((tracer.f_code, argument.source.name), value) == value
    )


@contextmanager
def fixed_float_attributes(module: GraphModule, inputs: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Takes their placeholders out of the graph that Dynamo is about to call. Gives the rest."""
    tracer: Any = getattr(symbolic_convert.tls, "current_tx", None)
    if tracer is None or tracer.output.graph is not module.graph:
        yield inputs
        return
    values = tracer.output.shape_env.backed_var_to_val
    kept, fixed = [], {str(symbol) for symbol, value in values.items() if value.is_Float}
    for node, x in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        number = getattr(node.meta["example_value"], "item_memo", None)
        if not isinstance(number, SymFloat):
            kept.append(x)
        elif _is_steady(tracer, node, x.item()):
            for user in list(node.users):
                user.replace_all_uses_with(guard_scalar(number))
                module.graph.erase_node(user)
            module.graph.erase_node(node)
        else:
            kept.append(x)
            fixed.discard(str(number.node._expr))
    module.recompile()
    known = symbolic_convert.TensorifyState.force_specializations
    known |= (fixed := fixed - known)
    try:
        yield kept
    finally:
        known -= fixed
