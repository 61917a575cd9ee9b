"""Derives the key of each random op from that of the call, which makes the graph pure.

Keys form a chain, so every link is the same kernel. A region forks a chain of its own, and a loop
carries it.
"""

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn
from ...dialects.graph import Graph
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...runtime.keys import KEY
from .. import rewriting

_NEXT, _FORK = 2**32 - 1, 2**32 - 2
"""High words of counters that no tensor is large enough to use."""


def _derived(before: Operation, key: SSAValue, purpose: int) -> SSAValue:
    graph = Graph.before_op(before)
    words = (graph.wrap(key).narrow(1, n, 1).broadcast(KEY.shape) for n in (0, 1))
    counter = graph.iota(KEY.shape, 1, DType.u32), graph.fill(KEY.shape, purpose, DType.u32)
    return graph.value(graph.emit(cinn.Threefry, *words, *counter, word=0))


def _draws(op: Operation) -> bool:
    return any(isinstance(x, cinn.NewKey) for x in op.walk())


def _carry(loop: cinn.While, key: SSAValue) -> None:
    block = loop.body.block
    last = _chain(block, block.insert_arg(key.type, len(block.args)))
    assert block.last_op is not None and loop.parent is not None
    block.last_op.operands = [*block.last_op.operands, _derived(block.last_op, last, _NEXT)]
    longer = cinn.While.make(
        [*loop.operands, key], [*loop.result_types, key.type], None, loop.location,
        [loop.detach_region(0)],
    )  # fmt: skip
    loop.parent.insert_op_before(longer, loop)
    rewriting.replace(loop, longer.results[:-1])


def _chain(block: Block, key: SSAValue) -> SSAValue:
    """Gives the last key that `block` uses."""
    for op in list(filter(_draws, block.ops)):
        key = _derived(op, key, _NEXT)
        if isinstance(op, cinn.NewKey):
            rewriting.replace(op, [key])
        elif isinstance(op, cinn.While):
            _carry(op, _derived(op, key, _FORK))
        else:
            fork = _derived(op, key, _FORK)
            for region in op.regions:
                _chain(region.block, fork)
    return key


def bind_keys(block: Block, inputs: list[str]) -> list[str]:
    """Adds the key to a function's `block` if that draws. Gives the names of its inputs."""
    if not any(map(_draws, block.ops)):
        return inputs
    if KEY.name in inputs:
        raise UnsupportedError("random ops cannot be added to a program whose own are decomposed")
    _chain(block, block.insert_arg(cinn.KEY_TYPE, len(block.args)))
    return [*inputs, KEY.name]
