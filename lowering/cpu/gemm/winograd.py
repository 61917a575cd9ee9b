"""3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3): 16 products for four outputs, in place of 36.

Its coefficients are 1 and 1/2, so it is about as accurate as the plain sum, and each output still
depends on its own window alone. Larger tiles save more, but have neither property.

Its sums cancel, so an infinite or a huge input can give NaN where the plain sum gives a number.
An output that is not finite is therefore computed again, by the plain sum. Constant filters are
stored only as their transform, from which `cinn_op.winograd_taps` reads them for that.
An input under a zero tap would cancel only roughly, though it must have no influence. Filters
with one keep the plain sum: at once if their values are known, and else by being made NaN.
"""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ....dialects import cinn
from ....dialects.cinn.reduction import parse_spec
from ....dialects.cinn.structure import GroupKind
from ....dialects.graph import Graph, Tensor
from ....dialects.literals import to_attribute
from ....dialects.sym import type_of
from ....reference.interpreter import Interpreter
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.constraints import ShapeEnv
from ....shape_infer.dim_expr import Dim, DimExpr
from ....transforms.constants import Constants, recipe
from ....transforms.fusion.groups import make_group
from ....transforms.rewriting import (
    blocks_of,
    remove_unused,
    replace,
)
from ....transforms.shapes.facts import facts_at

BLOCK_TILES = 384
"""About so many tiles are transformed and multiplied at a time, which keeps them in the cache."""
MAX_CHANGING = 256 * 256
"""Filters that are not constant are transformed in each run, which pays up to so many of them."""
MAX_TAPS = 2.0**126
"""If a filter's sizes add up to more, its transform could overflow."""
_WINDOW = {"axes": (1, 2), "size": (3, 3), "stride": (1, 1), "dilation": (1, 1)}


def _is_convolution(op: cinn.Contract) -> bool:
    left, right, out = parse_spec(op.props.spec)
    window = op.operands[0].owner
    if not isinstance(window, cinn.Window) or window.attrs != _WINDOW or len(left) != 6:
        return False
    return right[:-1] == left[4:] + left[3] and out == left[:3] + right[-1]


def _candidates(module: ModuleOp, channels: int) -> list[cinn.Contract]:
    """The f32 convolutions with at least `channels` in and out."""

    def fits(op: cinn.Contract) -> bool:
        sizes = type_of(op.operands[1]).shape[2:]
        is_wide = all(isinstance(n, int) and n >= channels for n in sizes)
        is_f32 = all(type_of(x).dtype is DType.f32 for x in op.operands)
        return is_wide and is_f32 and op.type.size != 0 and "precision" not in op.attrs

    ops = (x for block in blocks_of(module) for x in block.ops)
    return [x for x in ops if isinstance(x, cinn.Contract) and _is_convolution(x) and fits(x)]


def _pads_image_with_zeros(pad: cinn.Pad) -> bool:
    others = [pad.attrs[side][axis] for side in ("low", "high") for axis in (0, 3)]
    return pad.props.value == 0 and others == [0] * 4


def _needs_plain_sum(weight: Tensor) -> Tensor:
    """For each channel and filter, whether some taps are 0 but not all, or some are huge or NaN."""
    taps = [weight.pick(0, row).pick(0, column) for row, column in np.ndindex(3, 3)]
    has_zero = reduce(operator.or_, (x.eq(0) for x in taps))
    total = reduce(operator.add, map(abs, taps))
    return (has_zero & (total > 0)) | ~(total < MAX_TAPS)


def _spaced(x: Tensor, axis: int) -> Tensor:
    """Three taps with NaN before the last, as `cinn_op.winograd_taps` reads them."""
    head, last = x.narrow(axis, 0, 2), x.narrow(axis, 2, 1)
    return x.graph.concat([head, last.pad_axis(axis, 1, 0, math.nan)], axis)


def _averaged(x: Tensor, axis: int) -> Tensor:
    g0, g1, g2 = (x.pick(axis, n) for n in range(3))
    return x.graph.stack([g0, (g0 + g2 + g1) * 0.5, (g0 + g2 - g1) * 0.5, g2], axis)


def _transformed(plain: Tensor, otherwise: Tensor | float) -> Tensor:
    """Filters that need the plain sum give `otherwise`."""
    weight = _averaged(_averaged(plain, 0), 1)
    return plain.graph.where(_needs_plain_sum(plain), otherwise, weight)


def _sign_bits(plain: Tensor) -> Tensor:
    bits = plain.graph.constant([1 << n for n in range(9)], DType.i16, [3, 3, 1, 1])
    return ((plain < 0).cast(DType.i16) * bits).reduce("sum", [0, 1]).cast(DType.i16)


def _spread(x: Tensor, axis: int) -> Tensor:
    d0, d1, d2, d3 = (x.pick(axis, n) for n in range(4))
    return x.graph.stack([d0 - d2, d1 + d2, d2 - d1, d1 - d3], axis)


def _gather(m: Tensor, axis: int) -> Tensor:
    """`m0 + m1 + m2` and `m1 - m2 - m3`, as one expression with a sign."""
    first, second, third = (m.narrow(axis, n, 2, proved=True) for n in range(3))
    sign = 1 - 2 * m.graph.iota([2], 0, m.dtype)
    return first + sign.broadcast(first.shape, [axis]) * (second + third)


def _as_one_kernel(after: Any, result: SSAValue) -> SSAValue:
    """A group of the ops from `after` on, up to the one that gives `result`."""
    ops = [after.next_op]
    while ops[-1] is not result.owner:
        ops.append(ops[-1].next_op)
    group = make_group(
        ops, [result], kind=GroupKind.PINNED, why="a matrix product reads it from memory"
    )
    after.parent.insert_op_after(group, result.owner)
    return group.results[0]


def _transformed_into_panels(plain: Tensor, width: int) -> Tensor:
    """For filters that change: one kernel reads them where they lie, and writes packed panels."""
    graph, (*_, channels, filters) = plain.graph, plain.shape
    marker, panels = graph.value(graph.fill([], 0, DType.i64)).owner, dx.ceildiv(filters, width)
    x = graph.recomputed(plain).pad_axis(3, 0, panels * width - filters)
    x = x.reshape([3, 3, channels, panels, width]).move_axis(3, 2)
    return graph.wrap(_as_one_kernel(marker, graph.value(_transformed(x, math.nan))))


def _rewrite(
    op: cinn.Contract, constants: Constants, env: ShapeEnv, block: list[DimExpr], panel: int
) -> None:
    """`block` names the first band and the number of bands. Equal layers so get equal groups."""
    graph, window, (batch, height, width, filters) = (
        Graph.before_op(op),
        op.operands[0].owner,
        op.type.shape,
    )
    graph.env = env
    assert isinstance(window, Operation) and op.parent is not None
    plain = graph.wrap(op.operands[1])
    if op.operands[1] in constants:
        stored = _transformed(plain, _spaced(_spaced(plain, 0), 1)), _sign_bits(plain)
        weight, signs = (graph.wrap(constants.as_weight(graph.value(x), op)) for x in stored)
    else:
        weight, signs = _transformed_into_panels(plain, panel), None

    source, low, high = window.operands[0], [0] * 4, [0] * 4
    if isinstance(pad := source.owner, cinn.Pad) and _pads_image_with_zeros(pad):
        source, low, high = pad.operands[0], pad.props.low, pad.props.high
    rows, columns = dx.ceildiv(height, 2), dx.ceildiv(width, 2)
    high = [high[0], high[1] + 2 * rows - height, high[2] + 2 * columns - width, high[3]]
    bands, step = batch * rows, dx.ceildiv(BLOCK_TILES, dx.maximum(columns, 1))

    def multiply(first: Dim, count: Dim) -> Tensor:
        """The results of `count` bands of tiles, which are numbered through all images."""
        marker = graph.value(graph.fill([], 0, DType.i64)).owner
        x = graph.wrap(source).pad(low, high, proved=True)
        x = graph.emit(cinn.Window, x, **_WINDOW | {"size": (4, 4), "stride": (2, 2)}, proved=True)
        x = graph.emit(cinn.Reshape, x, shape=[bands, *x.shape[2:]], proved=True)
        x = x.narrow(0, first, count, proved=True).transpose([3, 4, 0, 1, 2])
        tiles = graph.wrap(_as_one_kernel(marker, graph.value(_spread(_spread(x, 0), 1))))
        right = (
            graph.emit(cinn.Panels, weight, lead=2, columns=filters) if signs is None else weight
        )
        y = graph.emit(cinn.Contract, tiles, right, spec="ijhwc,ijcf->ijhwf")
        return _gather(_gather(y, 0), 1).transpose([2, 0, 3, 1, 4])

    def each_block(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        start, y = carried
        first, count = block
        graph.effect(cinn.Bind, start, symbol=first)
        graph.effect(cinn.Bind, (bands - start).minimum(share), symbol=count)
        y = graph.emit(cinn.Update, y, multiply(first, count), axis=0, start=first, proved=True)
        return start + share < bands, [start + share, y]

    if dx.bounds(bands * columns)[1] <= 2 * BLOCK_TILES:
        y = multiply(0, bands)
    else:
        share = dx.ceildiv(bands, dx.maximum(bands // step, 1))
        nothing, start = (
            graph.wrap(graph.value(graph.fill([0], 0, DType.f32))),
            graph.fill([], 0, DType.i64),
        )
        y = graph.emit(cinn.Grow, nothing, shape=[bands, 2, columns, 2, filters], proved=True)
        y = graph.loop(start < bands, [start, y], each_block)[1]
    y = graph.emit(cinn.Reshape, y, shape=[batch, 2 * rows, 2 * columns, filters], proved=True)
    y = y.narrow(1, 0, height, proved=True).narrow(2, 0, width, proved=True)
    taps = plain if signs is None else graph.emit(cinn.WinogradTaps, weight, signs)
    y = graph.emit(cinn.FiniteOrConvolve, y, graph.wrap(source), taps, low=low[1:3])
    replace(op, [graph.value(y)])


@dataclass(frozen=True)
class WinogradPass(ModulePass):
    """Rewrites f32 convolutions with at least `channels` in and out.

    Filters that are not constant are packed in each run, `panel` to a panel.
    """

    name = "cinn-winograd"

    channels: int = 32
    panel: int = 16

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (found := _candidates(op, self.channels)):
            return
        constants, env = Constants(op), ShapeEnv()
        env.origins = facts_at(found[0]).env.origins
        block = [env.fresh("D", "a block of tiles") for _ in range(2)]
        for x in found:
            filters = dx.product(type_of(x.operands[1]).shape[2:])
            if x.operands[1] in constants or dx.fixed(filters) <= MAX_CHANGING:
                _rewrite(x, constants, env, block, self.panel)
        remove_unused(op)


@dataclass(frozen=True)
class ZeroTapsPass(ModulePass):
    """Marks as exact each 3 x 3 convolution whose constant filters have a zero tap."""

    name = "cinn-zero-taps"

    weights: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """They are set from Python only, since later passes see no weights."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found = _candidates(op, WinogradPass.channels)
        constants = Constants(op) if found else ()
        for x in (x for x in found if x.operands[1] in constants):
            (filters,) = Interpreter(cast(Any, self.weights)).block(recipe(x.operands[1]).block)
            if not filters.all() and (filters.any((0, 1)) & ~filters.all((0, 1))).any():
                x.properties["precision"] = to_attribute("exact")
