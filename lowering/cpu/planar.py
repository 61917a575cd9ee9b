"""Keeps an image channels-first for a window that does not mix many channels.

Convolution and pooling are decomposed channels-last. If the image does not lie so already, the two
transposes cost more than such a window itself, and vectors can as well run along its rows.
"""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn.reduction import parse_spec
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...transforms import rewriting
from ...transforms.canonicalize import CanonicalizePass
from ...transforms.fusion.groups import pin

MIN_WIDTH = 16
MAX_GROUP = 8
"""A convolution with more filters in a group is faster as a matrix product."""
FEW_FILTERS = range(2, 5)
"""These leave half of a product's lanes empty. One filter fills them with its window instead."""
MAX_CHANNELS = 64
"""For those few filters, each of which reads the image again."""


def _planar(graph: Graph, window: cinn.Window) -> Tensor | None:
    """The windows as `[batch, *channels, *places, *taps]`, if their image is a transposed one."""
    x, count = window.operands[0], len(window.props.axes)
    pad, rank = x.owner if isinstance(x.owner, cinn.Pad) else None, type_of(x).rank
    turn, to_last = (
        (pad.operands[0] if pad else x).owner,
        (0, *range(rank - count, rank), *range(1, rank - count)),
    )
    if not isinstance(turn, cinn.Transpose):
        return None
    source_shape, perm = type_of(turn.operands[0]).shape, turn.props.perm
    planes = [turn.type.shape[to_last.index(n)] for n in range(rank)]
    order = [to_last[perm.index(n)] for n, size in enumerate(source_shape) if size != 1]
    if order != sorted(order):
        return None
    is_image = window.props.axes == tuple(range(1, count + 1)) and turn.type.dtype is DType.f32
    if not is_image or dx.hint(turn.type.shape[count]) < MIN_WIDTH:
        return None
    y = graph.emit(cinn.Reshape, graph.wrap(turn.operands[0]), shape=planes, proved=True)
    if pad:
        low, high = (
            [pad.attrs[side][to_last.index(n)] for n in range(rank)] for side in ("low", "high")
        )
        y = graph.emit(cinn.Pad, y, low=low, high=high, value=pad.props.value, proved=True)
    attrs: dict[str, Any] = window.attrs | {"axes": range(rank - count, rank)}
    windows, source = graph.emit(cinn.Window, y, proved=True, **attrs), graph.value(y).owner
    while isinstance(source, cinn.Reshape):
        source = source.operands[0].owner
    if isinstance(source, cinn.Pad):  # Guards between lanes would cost more than a padded copy.
        pin(source, "a window reads it from memory")
    return windows


def _mixes_little(op: cinn.Contract, window: cinn.Window) -> bool:
    count, rank, filters = len(window.props.axes), op.type.rank, op.type.shape[-1]
    left, right, out = parse_spec(op.props.spec)
    if not isinstance(filters, int) or filters > MAX_GROUP or len(op.attrs) != 1:
        return False
    if rank == count + 3:
        return left[: count + 2] == out[:-1] and out[-2] in right
    is_pointwise = set(window.type.shape[-count:]) == {1}
    is_narrow = filters in FEW_FILTERS and dx.hint(window.type.shape[count + 1]) <= MAX_CHANNELS
    return rank == count + 2 and left[: count + 1] == out[:-1] and (is_pointwise or is_narrow)


def _rewrite(op: cinn.Contract | cinn.Reduce, window: cinn.Window) -> None:
    count, rank = len(window.props.axes), op.type.rank
    if isinstance(op, cinn.Reduce):
        fits = op.props.axes == tuple(range(rank, rank + count))
    else:
        fits = _mixes_little(op, window)
    graph = Graph.before_op(op)
    if not fits or op.type.size == 0 or (x := _planar(graph, window)) is None:
        return
    if isinstance(op, cinn.Reduce):
        y = graph.emit(type(op), x, **op.attrs)
    else:
        left, right, out = parse_spec(op.props.spec)
        left = left[0] + left[count + 1 : -count] + left[1 : count + 1] + left[-count:]
        spec = f"{left},{right}->{out[0]}{out[count + 1 :]}{out[1 : count + 1]}"
        y = graph.emit(cinn.Contract, x, graph.wrap(op.operands[1]), spec=spec)
    back = [0, *range(rank - count, rank), *range(1, rank - count)]
    rewriting.replace(op, [graph.value(y.transpose(back))])


@dataclass(frozen=True)
class PlanarWindowsPass(ModulePass):
    """Runs pooling and narrow convolutions channels-first, where their image lies so."""

    name = "cpu-planar-windows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        users = [
            x
            for block in rewriting.blocks_of(op)
            for x in block.ops
            if isinstance(x, cinn.Contract | cinn.Reduce)
        ]
        for x in users:
            if isinstance(window := x.operands[0].owner, cinn.Window):
                _rewrite(x, window)
        if any(x.parent is None for x in users):
            CanonicalizePass().apply(ctx, op)
