"""Translates the nodes of a functional ATen graph, which PyTorch has traced, to `pd_op`s."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ...errors import RULE_FAILURES, Error, UnsupportedError
from ...runtime.dtypes import DType
from ..builder import Builder, Value
from . import control_flow, elementwise, indexing, layers, movement, randomness, reductions, scalars
from .call import Call, rule_for
from .internals import OpOverload, unset_fake_temporarily
from .sizes import Sizes, expression, is_size
from .tensors import TensorCopy, check_tensor, dtype_of, inverse

_FAMILIES = control_flow, elementwise, indexing, layers, movement, randomness, reductions, scalars
_WITHOUT_EFFECT = frozenset(
    {"layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse_grad"}
    | {"dtype", "stable"}
)
"""Keyword arguments that say how a result is stored, or what its traced type says too."""


def op_name(node: Node) -> str:
    target = node.target
    return (
        str(target) if isinstance(target, OpOverload) else getattr(target, "__name__", str(target))
    )


def traced(node: Node) -> Any:
    return node.meta.get("val")


@cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def _arguments(node: Node, function: Callable[..., Any]) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(node.target, OpOverload):
        return list(node.args), dict(node.kwargs)
    args, named = list(node.args), {}
    for declared in node.target._schema.arguments[len(args) :]:
        value = node.kwargs.get(declared.name, declared.default_value)
        if not declared.kwarg_only:
            args.append(value)
        elif declared.name in _parameters(function):
            named[declared.name] = value
        elif declared.name not in _WITHOUT_EFFECT and value != declared.default_value:
            raise UnsupportedError(f"the argument {declared.name} is not supported")
    return args, named


def _refusal(node: Node, error: Error) -> str:
    return f"{op_name(node)} ({str(error).removeprefix(vars(error).get('place', '') + ': ')})"


def screen(node: Node) -> str | None:
    """Why `node` is not supported, if its op or its types say so."""
    if node.op == "call_function" and rule_for(node.target) is None:
        return op_name(node)
    if node.target is operator.getitem:
        return screen(node.all_input_nodes[0])
    try:
        for value in tree_leaves([traced(node), *map(traced, node.all_input_nodes)]):
            if isinstance(value, torch.Tensor):
                check_tensor(value)
    except UnsupportedError as error:
        return _refusal(node, error)
    return None


class Importer:
    def __init__(self, source: str = "") -> None:
        self.b, self.sizes, self.source = Builder(), Sizes(), source
        self.values: dict[Node, Any] = {}
        self.reshaped: dict[Value, tuple[Value, ...]] = {}
        """The forms that each reshape has gone through, the latest first."""
        self.stops_gradient: Callable[[Node], bool] = lambda node: False
        """Whether a node's result is detached. In a graph for `torch.compile`, none is."""

    def name_sizes(self, nodes: Sequence[Node]) -> list[Node]:
        """Names the symbols in the shapes of the inputs `nodes`.

        Gives those of them that are sizes which no shape gives. Each needs a `size_input`.
        """
        shapes = [x.shape for x in map(traced, nodes) if isinstance(x, torch.Tensor)]
        for size in (size for shape in shapes for size in shape if expression(size).is_Symbol):
            self.sizes.name(size)
        sizes = [node for node in nodes if is_size(traced(node))]
        lone = []
        for node in sorted(sizes, key=lambda node: not expression(traced(node)).is_Symbol):
            lone += [node] * (self.sizes.find(traced(node)) is None)
            self.values[node] = self.sizes.name(traced(node))
        return lone

    def size_input(self, node: Node) -> None:
        """An array of shape `[size, 0]`."""
        self.b.input(node.name, [self.values[node], 0], DType.bool)

    def input(self, node: Node, order: list[int] | None = None) -> None:
        """A scalar, or a tensor whose axes the caller has put in `order`."""
        value, name = traced(node), node.name
        if not isinstance(value, torch.Tensor):
            self.values[node] = self.b.input(name, [], scalars.dtype_for(value))
            return
        check_tensor(value)
        order = order or list(range(value.ndim))
        x = self.b.input(
            name, [self.sizes.name(value.shape[n]) for n in order], dtype_of(value.dtype)
        )
        self.values[node] = Call(self, node).transpose(x, inverse(order))

    def weight(self, node: Node, order: list[int] | None = None) -> None:
        """A weight that is named like `node`. Its array comes later, with its axes in `order`."""
        value = traced(node)
        order = order or list(range(value.ndim))
        shape, dtype = [value.shape[axis] for axis in order], dtype_of(value.dtype)
        x = self.b.op("parameter", name=node.name, shape=shape, dtype=dtype)
        self.values[node] = Call(self, node).transpose(x, inverse(order))

    def output(self, node: Any, order: list[int] | None = None) -> Value:
        """A tensor with its axes in `order`, or a scalar as a tensor."""
        call, value = Call(self, node), self.values[node] if isinstance(node, Node) else node
        if order is not None:
            return call.transpose(value, order)
        return value if isinstance(value, Value) else call.tensor(value, scalars.dtype_for(value))

    def translate(self, node: Node) -> None:
        layers = list(node.meta.get("nn_module_stack", {}).values())
        layer = f' in "{layers[-1][0]}"' if layers and layers[-1][0] else ""
        with self.b.at(f"{self.source}{op_name(node)}{layer}"):
            try:
                found = self._translated(node)
                is_last = self.stops_gradient(node) and not all(
                    map(self.stops_gradient, node.users)
                )
                if is_last and isinstance(found, Value):
                    found = self.b.op("stop_gradient", found)
                self.values[node] = found
            except RULE_FAILURES as error:
                raise UnsupportedError(
                    f"anyshape's rule for this op fails on these arguments: {error!r}"
                ) from error

    def attempt(self, nodes: Sequence[Node]) -> dict[Node, str]:
        """Translates what it can, and gives the reason for each node that it cannot."""
        refused: dict[Node, str] = {}
        for node in nodes:
            source = node.all_input_nodes[0] if node.target is operator.getitem else node
            if not (reason := refused.get(source) or screen(node)):
                try:
                    self.translate(node)
                    continue
                except Error as error:
                    reason = _refusal(node, error)
            refused[node] = reason
            if isinstance(
                traced(node), torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
            ):
                with suppress(UnsupportedError):
                    self.input(node)
        return refused

    def _translated(self, node: Node) -> Any:
        if node.op == "get_attr":
            found = operator.attrgetter(str(node.target))(node.graph.owning_module)
            if isinstance(found, GraphModule):
                return found
            check_tensor(found)
            with unset_fake_temporarily():
                return self.b.constant(TensorCopy(found).read())
        if (function := rule_for(node.target)) is None:
            raise UnsupportedError("the op is not supported")
        result, call = traced(node), Call(self, node)
        if isinstance(result, torch.SymInt) and (size := self.sizes.find(result)) is not None:
            return size
        if isinstance(result, torch.Tensor):
            shape = list(map(self.sizes.find, result.shape))
            if 0 in shape and None not in shape:
                return call.full(shape, 0)
        args, named = map_arg(_arguments(node, function), self.values.__getitem__)
        found = function(call, *args, **named)
        if not isinstance(result, tuple | list):
            return self.fitted(call, found, result)
        whole = any(user.target is not operator.getitem for user in node.users)
        used = [user.args[1] for user in node.users if not whole]
        return [
            self.fitted(call, x() if callable(x) else x, result[n]) if whole or n in used else None
            for n, x in enumerate(found)
        ]

    def fitted(self, call: Call, x: Any, wanted: Any) -> Any:
        """`x` with the traced type. PyTorch's guards let it spell sizes more simply than we can."""
        if not isinstance(wanted, torch.Tensor):
            return x
        x = call.tensor(x, dtype_of(wanted.dtype))
        shape = tuple(self.sizes.learn(*pair) for pair in zip(wanted.shape, x.shape, strict=True))
        return x if shape == x.shape else call.op("ensure_shape", x, shape=shape)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        saved = self.sizes, self.reshaped
        self.sizes, self.reshaped = self.sizes.branch(), dict(self.reshaped)
        try:
            yield
        finally:
            self.sizes, self.reshaped = saved

    def inline(self, module: GraphModule, args: Sequence[Any]) -> list[Value]:
        """The results of a branch or of a loop's body."""
        with self._scope():
            self.values.update(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
            for node in body_of(module.graph):
                self.translate(node)
            return list(map(self.output, tree_leaves(module.graph.output_node().args)))


def body_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op not in ("placeholder", "output")]
