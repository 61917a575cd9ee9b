"""Puts a graph's nodes in an order in which they can run, and finds what depends on what."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

import onnx

_PRODUCTS = frozenset(["Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"])


def _reads(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and the names from outside that its subgraphs use."""
    names = set(node.input)
    for graph in (x.g for x in node.attribute if x.type == x.GRAPH):
        used = {x.name for x in graph.output}.union(*map(_reads, graph.node))
        own = {x.name for x in (*graph.input, *graph.initializer)}
        names |= used - own.union(*(x.output for x in graph.node))
    return names - {""}


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """A topological order, which is the file's own if that is one. Nodes on a cycle come last."""
    makers = {name: n for n, node in reversed(list(enumerate(nodes))) for name in node.output}
    waiting = [{makers[name] for name in _reads(node) if name in makers} for node in nodes]
    users = defaultdict(list)
    for n, sources in enumerate(waiting):
        for source in sources:
            users[source].append(n)
    ready, order = [n for n, sources in enumerate(waiting) if not sources], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for n in users[done]:
            waiting[n].remove(done)
            if not waiting[n]:
                heapq.heappush(ready, n)
    return [nodes[n] for n in order + [n for n, sources in enumerate(waiting) if sources]]


def feeding_products(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The values that a matrix product or a convolution depends on. `nodes` are in order."""
    found: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in _PRODUCTS or not found.isdisjoint(node.output):
            found |= _reads(node)
    return found
