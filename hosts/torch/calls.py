"""Writes the Python function that calls a graph's compiled regions, and eager ops between them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node

from ...driver.targets import Target
from ...frontend.torch.importer import traced
from ...frontend.torch.regions import Region, layout
from ...frontend.torch.scalars import dtype_for
from .regions import CompiledRegion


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

    def operand(self, node: Node) -> Node:
        """A tensor with its axes in the order of memory, or a number as an array."""
        x, value = self.fetch(node), traced(node)
        if not isinstance(value, torch.Tensor):
            return self.call(_scalar_array, x, dtype_for(value).value)
        if value.is_neg():
            x = self.graph.call_method("resolve_neg", (x,))
        return self.graph.call_method("permute", (x, order)) if (order := layout(node)) else x

    def run(self, region: Region, target: Target, threads: int) -> None:
        name = f"region_{len(self.attributes)}"
        self.attributes[name] = CompiledRegion(region, target, threads)
        weights = list(map(self.fetch, region.weights))
        sizes = [self.call(_size_array, self.fetch(node)) for node in region.sizes]
        operands = weights, *sizes, *map(self.operand, region.inputs)
        results = self.graph.call_method("run", (self.graph.get_attr(name), *operands))
        for position, node in enumerate(region.outputs):
            x = self.call(operator.getitem, results, position)
            is_tensor = isinstance(traced(node), torch.Tensor)
            self.copies[node] = x if is_tensor else self.graph.call_method("item", (x,))


def assemble(
    module: GraphModule, steps: Sequence[Node | Region], target: Target, threads: int
) -> Callable[..., Any]:
    """A function that does what `module` does, by taking `steps`."""
    code = _Assembler(module)
    for step in [*module.graph.find_nodes(op="placeholder"), *steps, module.graph.output_node()]:
        code.run(step, target, threads) if isinstance(step, Region) else code.fetch(step)
    for node in code.graph.nodes:
        node.meta = {}
    return GraphModule(code.attributes, code.graph).forward
