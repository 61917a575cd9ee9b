"""Writes the Python function that hands PyTorch's tensors to executables and back, uncopied."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node

from ..frontend.torch.importer import traced
from ..frontend.torch.regions import Region, layout
from ..frontend.torch.scalars import dtype_for
from ..frontend.torch.tensors import as_array, as_tensor, inverse
from .torch_weights import Executables


def _size_array(size: int) -> Any:
    return np.empty((size, 0), bool)


def _scalar_array(value: float, dtype: str) -> Any:
    return np.array(value, dtype)


class _Assembler:
    def __init__(self, module: GraphModule) -> None:
        self.module, self.graph = module, Graph()
        self.attributes: dict[str, Any] = {}
        self.copies: dict[Node, Node] = {}

    def fetch(self, node: Node) -> Node:
        if node not in self.copies:
            if node.op == "get_attr":
                self.attributes[str(node.target)] = operator.attrgetter(str(node.target))(
                    self.module
                )
            self.copies[node] = self.graph.node_copy(node, self.fetch)
        return self.copies[node]

    def call(self, function: Callable[..., Any], *args: Any) -> Node:
        return self.graph.call_function(function, args)

    def array(self, node: Node) -> Node:
        x, value = self.fetch(node), traced(node)
        if not isinstance(value, torch.Tensor):
            return self.call(_scalar_array, x, dtype_for(value).value)
        if order := layout(node):
            x = self.graph.call_method("permute", (x, order))
        return self.call(as_array, x)

    def result(self, node: Node, array: Node) -> Node:
        if not isinstance(value := traced(node), torch.Tensor):
            return self.graph.call_method("item", (array,))
        x = self.call(as_tensor if value.dtype is torch.bfloat16 else torch.from_numpy, array)
        return (
            self.graph.call_method("permute", (x, inverse(order))) if (order := layout(node)) else x
        )

    def run(self, region: Region, threads: int) -> None:
        name = f"region_{len(self.attributes)}"
        names = [node.name for node in region.weights]
        self.attributes[name] = Executables(region.program, names, threads)
        holder, weights = self.graph.get_attr(name), map(self.fetch, region.weights)
        executable = self.graph.call_method("holding", (holder, *weights))
        sizes = [self.call(_size_array, self.fetch(node)) for node in region.sizes]
        arrays = self.call(operator.call, executable, *sizes, *map(self.array, region.inputs))
        for position, node in enumerate(region.outputs):
            self.copies[node] = self.result(node, self.call(operator.getitem, arrays, position))


def assemble(
    module: GraphModule, steps: Sequence[Node | Region], threads: int
) -> Callable[..., Any]:
    """A function that does what `module` does, by taking `steps`."""
    code = _Assembler(module)
    for step in [*module.graph.find_nodes(op="placeholder"), *steps, module.graph.output_node()]:
        code.run(step, threads) if isinstance(step, Region) else code.fetch(step)
    for node in code.graph.nodes:
        node.meta = {}
    return GraphModule(code.attributes, code.graph).forward
