"""Batch norm in training, as a norm by the batch's statistics and an update of the stored ones."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...dialects.pd.windows import is_channels_first
from .files import Body, Node
from .importer import Handler, Importer

_TRAINING = "batch_norm_in_training"


def _is_training(node: Node) -> bool:
    if node.kind not in ("batch_norm", "batch_norm_") or node.attrs["use_global_stats"]:
        return False
    return node.attrs["trainable_statistics"] or not node.attrs["is_test"]


def expose_updates(body: Body) -> None:
    """Makes the writes to the running statistics ops of their own."""
    numbers = itertools.count(1 + max((n for x in body.walk() for n in x.results), default=0))

    def expanded(node: Node) -> Iterator[Node]:
        if not _is_training(node):
            yield node
            return
        yield replace(node, kind=_TRAINING)
        for new, stored in zip(node.results[1:3], node.operands[1:3]):
            yield Node("assign_out_", [new, stored], [next(numbers)], [], {}, [])

    for block in [body, *(region for node in body.walk() for region in node.regions)]:
        block.nodes = [x for node in block.nodes for x in expanded(node)]


def _batch_norm(im: Importer, node: Node) -> list[Any]:
    """Paddle stores the biased variance, and passes a batch of one element through unchanged."""
    x, old_mean, old_variance, scale, bias = im.operands(node)
    op, momentum = im.b.op, node.attrs["momentum"]
    channel = 1 if is_channels_first(node.attrs["data_format"]) else x.rank - 1
    others = [n for n in range(x.rank) if n != channel]
    axes, flat = im.b.constant(others, "int64"), im.b.constant([-1], "int64")
    wide = op("cast", x, dtype=old_mean.dtype)
    centre = op("mean", wide, axes, keepdim=True)
    deviation = op("subtract", wide, centre)
    mean = op("reshape", centre, flat)
    variance = op("mean", op("multiply", deviation, deviation), axes)
    inference = replace(node, kind="batch_norm")
    y = im.emit(inference, [x, mean, variance, scale, bias], use_global_stats=True)

    def updated(old: Any, new: Any) -> Any:
        shares = (im.b.constant(np.array(n, old.dtype)) for n in (momentum, 1 - momentum))
        return op("add", *(op("multiply", *pair) for pair in zip((old, new), shares)))

    is_single = op("equal", op("numel", x), op("numel", mean))
    results = y, updated(old_mean, mean), updated(old_variance, variance)
    return [op("where", is_single, *pair) for pair in zip((x, old_mean, old_variance), results)]


HANDLERS: dict[str, Handler] = {_TRAINING: _batch_norm}
