"""Cuts a traced graph into regions to compile, around the ops that are left to PyTorch.

Views and arithmetic on sizes cost nothing, so they belong to no region: each side of a cut repeats
those that it needs. Results therefore alias their operands, and each other, as they do in eager.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import torch
from torch.fx import GraphModule, Node

from ...dialects.graph.program import Program
from .importer import Importer, body_of, screen, traced
from .movement import is_view
from .tensors import memory_order


@dataclass(eq=False)
class Region:
    """A program takes `sizes`, each as an array of `[size, 0]`, and then `inputs`.

    It holds `weights` as constants if they are `frozen`, and else takes them last.
    The axes of its inputs and outputs are in the order of `layout`.
    """

    nodes: list[Node] = field(default_factory=list)
    weights: list[Node] = field(default_factory=list)
    sizes: list[Node] = field(default_factory=list)
    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    frozen: bool = False
    program: Program = field(init=False)


def layout(node: Node) -> list[int] | None:
    """The axes of a tensor from outermost to innermost, unless they are in that order already."""
    order = memory_order(value) if isinstance(value := traced(node), torch.Tensor) else None
    return None if order is None or order == sorted(order) else order


def _is_number(node: Node) -> bool:
    """Whether `node` computes a Python number without reading a tensor's elements."""
    kinds = torch.SymInt | torch.SymFloat | torch.SymBool | int | float
    reads = node.target is torch.ops.aten._local_scalar_dense.default
    return isinstance(traced(node), kinds) and not reads and node.target is not operator.getitem


def _is_alias(node: Node) -> bool:
    return is_view(node.all_input_nodes[0] if node.target is operator.getitem else node)


def _base(node: Node) -> Node:
    while _is_alias(node):
        node = node.all_input_nodes[0]
    return node


def _free_nodes(module: GraphModule, eager: Collection[Node]) -> set[Node]:
    """A view that is the only output of its base is not free: computing it alone is less work."""
    outputs = module.graph.output_node().all_input_nodes
    sharing = Counter(map(_base, outputs))
    computed = {
        node for node in body_of(module.graph) if node.op != "get_attr" and node not in eager
    }
    alone = {x for x in outputs if _is_alias(x) and _base(x) in computed and sharing[_base(x)] == 1}
    free = {node for node in computed if _is_alias(node) or _is_number(node)} - alone
    return free | set(module.graph.find_nodes(op="get_attr", sort=False)).difference(eager)


def _reach(nodes: Iterable[Node], free: Collection[Node]) -> set[Node]:
    """The operands of `nodes`, and those of each free node among them."""
    found, stack = set(), list(nodes)
    while stack:
        new = set(stack.pop().all_input_nodes) - found
        found |= new
        stack += [node for node in new if node in free]
    return found


def _steps(module: GraphModule, eager: Collection[Node]) -> list[Node | Region]:
    free, steps, homes = _free_nodes(module, eager), [], {}
    region = Region()
    for node in body_of(module.graph):
        if node in free:
            continue
        if node in eager:
            if any(homes.get(x) is region for x in _reach([node], free)):
                steps.append(region)
                region = Region()
            steps.append(node)
        else:
            source = node.all_input_nodes[0] if node.target is operator.getitem else None
            homes[node] = homes.get(source, region)
            homes[node].nodes.append(node)
    steps += [region] * bool(region.nodes)
    regions = [step for step in steps if isinstance(step, Region)]
    wanted = _reach([*eager, module.graph.output_node()], free)
    for region in regions:
        needed = _reach(region.nodes, free).union(region.nodes)
        region.nodes = sorted(x for x in needed if x in free or homes.get(x) is region)
        region.inputs = sorted(needed.difference(region.nodes))
        wanted.update(region.inputs)
    for region in regions:
        region.outputs = [x for x in region.nodes if x in wanted and x not in free]
    return steps


def _translate(region: Region, weights: Collection[Node], frozen: bool) -> dict[Node, str]:
    """Gives `region` its program, unless some of its nodes turn out not to be supported."""
    importer = Importer()
    region.weights = [node for node in region.inputs if node in weights]
    region.frozen = frozen
    region.sizes = importer.name_sizes(region.inputs)
    region.inputs = [x for x in region.inputs if x not in weights and x not in importer.values]
    for node in region.sizes:
        importer.size_input(node)
    for node in region.inputs:
        importer.input(node, layout(node))
    for node in region.weights:
        if frozen:
            importer.weight(node, layout(node))
        else:
            importer.input(node, layout(node))
    if not (refused := importer.attempt(region.nodes)):
        region.program = importer.b.build([importer.output(x, layout(x)) for x in region.outputs])
    return refused


def partition(
    module: GraphModule, weights: Collection[Node], frozen: bool
) -> tuple[list[Node | Region], set[str]]:
    """The steps to take in turn, and the ops that are not supported, with reasons.

    `weights` are placeholders of fixed shape. Programs hold `frozen` ones as constants.
    """
    refused: dict[Node, str] = {}
    more = {node: reason for node in body_of(module.graph) if (reason := screen(node))}
    while True:
        for node, reason in more.items():
            parts = [user for user in node.users if user.target is operator.getitem]
            refused |= dict.fromkeys([node, *parts], reason)
        steps, more = _steps(module, refused), {}
        for step in steps:
            more |= _translate(step, weights, frozen) if isinstance(step, Region) else {}
        if not more:
            named = (x for x in refused if x.op != "get_attr" and not _is_number(x))
            return steps, {refused[node] for node in named}
