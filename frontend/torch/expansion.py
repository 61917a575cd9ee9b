"""Decomposes an exported graph node by node, tracing each kind of call once.

PyTorch's `run_decompositions` traces the whole program again, which takes most of a second for each
layer of a transformer. Repeated layers make equal calls, so here all but the first cost a copy.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from .call import rule_for
from .decompositions import for_compile
from .importer import body_of, traced
from .internals import (
    HigherOrderOperator,
    OpOverload,
    detect_fake_mode,
    enable_python_dispatcher,
    make_fx,
    storage_of,
)

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
_ORDER: Any = torch.ops.higher_order


class NeedsWholeTrace(Exception):
    """The graph has control flow, sizes from data, or a write that another tensor may see."""


class _Source(NamedTuple):
    """An old node, as PyTorch lists them in the `from_node` of those that it makes."""

    name: str
    target: str
    from_node: tuple[Any, ...] = ()


class _Piece(NamedTuple):
    """One call, decomposed. Its placeholders are the call's distinct operands."""

    module: GraphModule
    is_fresh: bool
    """Whether its results share no memory with those."""


def _description(value: Any) -> Any:
    """All that a decomposition can see of a traced value."""
    if isinstance(value, torch.Tensor):
        sizes = (*value.shape, *value.stride(), value.storage_offset())
        return value.dtype, value.device, value.layout, *map(_description, sizes)
    if not isinstance(value, _SYMBOLIC | int | float):
        raise NeedsWholeTrace
    return type(value), value.node.expr if isinstance(value, _SYMBOLIC) else repr(value)


def _writes(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _trace(node: Node, operands: Sequence[Node]) -> _Piece:
    target: Any = node.target

    def call(*values: Any) -> Any:
        args: Any
        args, named = map_arg((node.args, node.kwargs), dict(zip(operands, values)).__getitem__)
        first = [args[0].clone()] if _writes(node) else args[:1]
        return target(*first, *args[1:], **named)

    values = list(map(traced, operands))
    fake_mode: Any = detect_fake_mode([*values, traced(node)])
    with fake_mode, enable_python_dispatcher(), torch.no_grad():
        values = [x.detach() if isinstance(x, torch.Tensor) else x for x in values]
        module = make_fx(call, for_compile())(*values)
        if any(map(_writes, module.graph.nodes)):
            module = make_fx(torch.func.functionalize(module), for_compile())(*values)
    if any(_writes(x) or x.op == "get_attr" for x in module.graph.nodes):
        raise NeedsWholeTrace
    nodes = module.graph.find_nodes(op="placeholder"), module.graph.output_node().all_input_nodes
    given, made = (
        {storage_of(x) for x in tree_leaves(list(map(traced, side))) if isinstance(x, torch.Tensor)}
        for side in nodes
    )
    return _Piece(module, given.isdisjoint(made))


class _Expansion:
    def __init__(self) -> None:
        self.graph = Graph()
        self._pieces: dict[Any, _Piece] = {}
        self._fresh: set[Node] = set()
        """The old nodes whose results are no views."""

    def inline(self, module: GraphModule, args: Sequence[Any], meta: dict[str, Any] | None) -> Any:
        """The results of `module`. With the `meta` of a call, it is that call's decomposition."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
        for node in body_of(module.graph):
            if "unbacked_bindings" in node.meta:
                raise NeedsWholeTrace
            values[node] = self._copy(node, values, meta) if meta else self._expand(node, values)
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _copy(self, node: Node, values: dict[Node, Any], meta: dict[str, Any]) -> Any:
        if node.target is operator.getitem:
            whole, position = cast(Any, map_arg(node.args, values.__getitem__))
            if not isinstance(whole, Node):
                return whole[position]
        copy = self.graph.node_copy(node, values.__getitem__)
        copy.meta |= meta
        return copy

    def _expand(self, node: Node, values: dict[Node, Any]) -> Any:
        target = node.target
        if node.op == "get_attr":
            return operator.attrgetter(str(target))(node.graph.owning_module)
        if isinstance(target, HigherOrderOperator):
            return self._unwrap(node, map_arg(node.args, values.__getitem__))
        meta = {"from_node": [_Source(node.name, str(target))]}
        if not isinstance(target, OpOverload):
            return self._copy(node, values, meta)
        if rule_for(target) and torch.Tag.maybe_aliasing_or_mutating not in target.tags:
            if not any(x.alias_info for x in target._schema.returns):
                self._fresh.add(node)
            if not _writes(node):
                return self._copy(node, values, meta)
        if _writes(node) and not (node.args[0] in self._fresh and len(node.args[0].users) == 1):
            raise NeedsWholeTrace
        operands = node.all_input_nodes
        arguments = map_arg((node.args, node.kwargs), lambda x: f"operand {operands.index(x)}")
        key = target, repr(arguments), *(_description(traced(x)) for x in operands)
        if key not in self._pieces:
            self._pieces[key] = _trace(node, operands)
        if (piece := self._pieces[key]).is_fresh:
            self._fresh.add(node)
        meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})
        return self.inline(piece.module, [values[x] for x in operands], meta)

    def _unwrap(self, node: Node, args: Sequence[Any]) -> Any:
        """The body of a `no_grad` or its like, or of an `autocast` that is off."""
        if node.target is _ORDER.wrap_with_set_grad_enabled:
            body, *operands = args[1:]
        elif node.target is _ORDER.wrap_with_autocast and not args[2]:
            body, *operands = args[4:]
        else:
            raise NeedsWholeTrace
        last = next(iter(reversed(self.graph.nodes)), None)
        results = self.inline(body, operands, None)
        source = _Source(node.name, cast(HigherOrderOperator, node.target).name())
        for new in reversed(self.graph.nodes):
            if new is last:
                break
            new.meta["from_node"] = [*new.meta["from_node"], source]
        return results


def expanded(module: GraphModule) -> Graph:
    """The graph of `module` with the same inputs and outputs, in ops that have rules."""
    expansion, graph = _Expansion(), module.graph
    inputs = []
    for old in graph.find_nodes(op="placeholder"):
        inputs.append(new := expansion.graph.node_copy(old))
        new.name = old.name  # A copy would not be called `input`, like the built-in.
    expansion.graph.output(expansion.inline(module, inputs, None))
    return expansion.graph
