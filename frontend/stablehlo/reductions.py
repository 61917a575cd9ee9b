"""Reductions over axes and over windows, products and convolutions."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation

from ...dialects import scalar
from ...dialects.base import expect
from ...dialects.graph import Tensor
from ...dialects.graph.gradient import pull_back
from ...dialects.pd.windows import convolve
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..mlir.reader import element_of, filled_with, in_sequence, option, result_dtype
from .movement import padded
from .reader import StableHloReader, dimension_numbers, formula, reads, text_of

_KINDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_BOOL_KINDS = {"or": "max", "add": "max", "and": "min", "multiply": "min"}
_ARG_EXTREMES: dict[tuple[str, ...], str] = {
    (f"select({wins},a,b)", f"select(or({wins},and(EQ(a,b),LT(i,j))),i,j)"): kind
    for kind, order in (("max", "GT"), ("min", "LT"))
    for wins in [f"or({order}(a,b),NE(a,a))"]
}
"""The reducers of JAX's `argmax` and `argmin`."""


def _formulas(body: Block, names: str) -> tuple[str, ...]:
    """Nothing for a region so long that no pattern is, since a formula repeats what is shared."""
    is_short = len(body.ops) < 16 and body.last_op is not None
    return (
        tuple(formula(x, names) for x in body.last_op.operands) if is_short and body.last_op else ()
    )


def combiner_of(body: Block) -> str | None:
    """The kind of reduction that a region is, if it is a plain one."""
    kinds = _KINDS | _BOOL_KINDS if str(body.args[0].type) == "tensor<i1>" else _KINDS
    found = _formulas(body, "ab")
    return next((k for op, k in kinds.items() if found in [(f"{op}(a,b)",), (f"{op}(b,a)",)]), None)


def promoted(body: Block, xs: Sequence[Tensor]) -> list[Tensor]:
    """A reducer may work in wider types than its operands have."""
    return [x.cast(element_of(arg.type)) for x, arg in zip(xs, body.args, strict=True)]


def _with_start(kind: str, start: Tensor, total: Tensor) -> Tensor:
    if filled_with(start) == scalar.identity(kind, start.dtype).value:
        return total
    return total.apply(scalar.COMBINERS[kind], start)


def _reduced(
    r: StableHloReader,
    body: Block,
    xs: Sequence[Tensor],
    starts: Sequence[Tensor],
    axes: Sequence[int],
) -> list[Tensor]:
    graph, kept = r.graph, [n for n in range(xs[0].rank) if n not in axes]
    if len(xs) == 1 and (kind := combiner_of(body)):
        return [_with_start(kind, starts[0], xs[0].reduce(kind, axes))]
    shape, count = [xs[0].shape[n] for n in kept], dx.product(xs[0].shape[n] for n in axes)
    if len(xs) == 2 and (kind := _ARG_EXTREMES.get(_formulas(body, "aibj"))):
        (x, places), best = xs, _with_start(kind, starts[0], xs[0].reduce(kind, axes))
        wins = x.eq(best.broadcast(x.shape, kept)) | x.ne(x)
        first = graph.where(wins, places, places.dtype.highest).reduce("min", axes)
        return [best, graph.where(best.eq(starts[0]), first.minimum(starts[1]), first)]
    rows = [x.transpose([*axes, *kept]).viewed_as([count, *shape]) for x in xs]

    def step(number: Tensor, totals: list[Tensor]) -> list[Tensor]:
        position = graph.bind(number)
        return r.apply(body, [*totals, *(x.pick(0, position) for x in rows)])

    first = [x.broadcast(shape) for x in starts]
    return in_sequence(graph, graph.fill([], count, DType.i64), first, step)


@reads("reduce")
def reduce(r: StableHloReader, op: Operation, *xs: Tensor) -> list[Tensor]:
    count, wide = len(op.results), promoted(body := op.regions[0].block, xs)
    return _reduced(r, body, wide[:count], wide[count:], option(op, "dimensions"))


def _long_enough(
    x: Tensor, axes: Sequence[int], size: Sequence[Dim], gaps: Sequence[int]
) -> Tensor:
    """A window that is longer than its axis gives no result, as one that is longer by 1 does."""
    for axis, taps, gap in zip(axes, size, gaps):
        if isinstance(missing := gap * (taps - 1) - x.shape[axis], int) and missing > 0:
            x = x.pad_axis(axis, 0, missing)
    return x


class Windows(NamedTuple):
    """Each list has an entry for every axis. `padding` has two."""

    size: Sequence[Dim]
    stride: Sequence[Dim]
    spacing: Sequence[Dim]
    dilation: Sequence[Dim]
    padding: Sequence[Dim]

    @staticmethod
    def of(op: Operation, rank: int) -> Windows:
        names = "window_dimensions", "window_strides", "base_dilations", "window_dilations"
        lists = (option(op, name, (1,) * rank) for name in names)
        return Windows(*lists, option(op, "padding", (0,) * 2 * rank))  # pyright: ignore[reportCallIssue]

    def over(self, x: Tensor, outside: Tensor) -> Tensor:
        """The windows' own axes come last. An axis that is only passed along gets none."""
        x = padded(x, outside, self.padding[::2], self.padding[1::2], [n - 1 for n in self.spacing])
        axes = [n for n in range(x.rank) if (self.size[n], self.stride[n]) != (1, 1)]
        stride, dilation = ([dx.fixed(y[n]) for n in axes] for y in (self.stride, self.dilation))
        size = [self.size[n] for n in axes]
        return _long_enough(x, axes, size, dilation).window(axes, size, stride, dilation)

    def scanned_axis(self, x: Tensor) -> tuple[int, bool] | None:
        """If each window holds all up to its element: the axis, and whether that is backwards."""
        axes = [
            n
            for n in range(x.rank)
            if (self.size[n], *self.padding[2 * n : 2 * n + 2]) != (1, 0, 0)
        ]
        if len(axes) != 1 or {*self.stride, *self.spacing, *self.dilation} != {1}:
            return None
        size, sides = x.shape[axes[0]], tuple(self.padding[2 * axes[0] :][:2])
        is_scan = self.size[axes[0]] == size and sides in ((size - 1, 0), (0, size - 1))
        return (axes[0], sides[0] == 0) if is_scan else None


def reduce_windows(
    r: StableHloReader, body: Block, xs: Sequence[Tensor], w: Windows
) -> list[Tensor]:
    xs = promoted(body, xs)
    inputs, starts = xs[: len(xs) // 2], xs[len(xs) // 2 :]
    if len(inputs) == 1 and (kind := combiner_of(body)) and (scan := w.scanned_axis(xs[0])):
        axis, is_reversed = scan
        total = (
            xs[0].flip(axis).scan(kind, axis).flip(axis) if is_reversed else xs[0].scan(kind, axis)
        )
        return [_with_start(kind, starts[0], total)]
    windows = list(map(w.over, inputs, starts))
    return _reduced(r, body, windows, starts, range(xs[0].rank, windows[0].rank))


@reads("reduce_window")
def reduce_window(r: StableHloReader, op: Operation, *xs: Tensor) -> list[Tensor]:
    return reduce_windows(r, op.regions[0].block, xs, Windows.of(op, xs[0].rank))


@reads("select_and_scatter")
def select_and_scatter(
    r: StableHloReader, op: Operation, x: Tensor, source: Tensor, start: Tensor
) -> Tensor:
    """The gradient of a pool: each element of `source` goes to its window's first extreme."""
    graph, w, (select, scatter) = r.graph, Windows.of(op, x.rank), (y.block for y in op.regions)
    kind = {"GE(a,b)": "max", "LE(a,b)": "min"}.get("".join(_formulas(select, "ab")))
    if kind is None or combiner_of(scatter) != "sum" or x.dtype.size > 4 * (1 + x.dtype.is_float):
        raise UnsupportedError(
            "it must select the largest or the smallest, and add, but not in 64-bit integers"
        )
    if not x.dtype.is_float:  # Only floats have gradients, and these integers are exact in f64.
        wide = select_and_scatter(r, op, *(y.cast(DType.f64) for y in (x, source, start)))
        return wide.cast(DType.i64).cast(x.dtype)
    outside = graph.fill([], scalar.identity(kind, x.dtype).value, x.dtype)
    windows, kept = w.over(x, outside), range(x.rank)
    own, shape = range(x.rank, windows.rank), windows.shape
    taps = dx.product(shape[x.rank :])
    places = graph.iota([taps], 0, DType.i32).viewed_as(shape[x.rank :])
    wins = windows.eq(windows.reduce(kind, own).broadcast(shape, kept))
    first = graph.where(wins, places, taps).reduce("min", own).broadcast(shape, kept)
    shares = graph.where(first.eq(places), source.broadcast(shape, kept), 0)
    return _with_start("sum", start, *pull_back(lambda y: w.over(y, outside), [x], shares))


def _product_type(op: Operation, *xs: Tensor) -> DType:
    """That of the result, unless it would round the operands."""
    if (dtype := result_dtype(op)) is DType.bool:
        return DType.i32
    floats = {x.dtype for x in xs if x.dtype.is_float} | {dtype}
    if not dtype.is_float or len(floats) == 1:
        return dtype
    return DType.f64 if DType.f64 in floats else DType.f32


def _contracted(op: Operation, spec: str, a: Tensor, b: Tensor) -> Tensor:
    operands = (x.cast(_product_type(op, a, b)) for x in (a, b))
    return a.graph.contract(spec, *operands).cast(result_dtype(op))


@reads("dot_general")
def dot_general(r: StableHloReader, op: Operation, *xs: Tensor) -> Tensor:
    numbers, letters = dimension_numbers(op, "dot_dimension_numbers"), iter(string.ascii_letters)
    left, right = ([next(letters) for _ in x.shape] for x in xs)
    for role in ("batching", "contracting"):
        for a, b in zip(*(numbers(f"{x}_{role}_dimensions") for x in ("lhs", "rhs")), strict=True):
            right[b] = left[a]
    out = [left[a] for a in numbers("lhs_batching_dimensions")]
    out += [k for k in (*left, *right) if (k in left) != (k in right)]
    spec = "{},{}->{}".format(*map("".join, (left, right, out)))
    return _contracted(op, spec, *xs)


@reads("dot")
def dot(r: StableHloReader, op: Operation, a: Tensor, b: Tensor) -> Tensor:
    rows, columns = "m" * (a.rank - 1), "n" * (b.rank - 1)
    return _contracted(op, f"{rows}k,k{columns}->{rows}{columns}", a, b)


@reads("convolution", "dynamic_conv")
def convolution(
    r: StableHloReader, op: Operation, x: Tensor, weight: Tensor, *given: Tensor
) -> Tensor:
    layouts = [
        re.findall(r"\w+", y) for y in re.findall(r"\[(.*?)\]", text_of(op, "dimension_numbers"))
    ]
    expect(len(layouts) == 3, "expected the layouts of the input, the filters and the output")
    count, dtype = x.rank - 2, _product_type(op, x, weight)
    space, ones = list(map(str, range(count))), (1,) * count
    x = x.cast(dtype).transpose(list(map(layouts[0].index, ["b", *space, "f"])))
    weight = weight.cast(dtype).transpose(list(map(layouts[1].index, ["o", "i", *space])))
    for axis, is_reversed in enumerate(option(op, "window_reversal", ()), 2):
        weight = weight.flip(axis) if is_reversed else weight
    groups = option(op, "feature_group_count", 1)
    if (batches := option(op, "batch_group_count", 1)) > 1:  # They become groups of channels.
        x = x.reshape([batches, x.shape[0] // batches, *x.shape[1:]]).move_axis(0, -2)
        x, groups = x.reshape([*x.shape[:-2], batches * x.shape[-1]]), batches
    padding = given[0].dims() if given else option(op, "padding", (0,) * 2 * count)
    gaps = [0, *(n - 1 for n in option(op, "lhs_dilation", ones)), 0]
    x = padded(x, r.graph.fill([], 0, dtype), [0, *padding[::2], 0], [0, *padding[1::2], 0], gaps)
    none: list[Dim] = [0] * count
    strides, dilations = (option(op, name, ones) for name in ("window_strides", "rhs_dilation"))
    x = _long_enough(x, range(1, count + 1), weight.shape[2:], dilations)
    y = convolve(r.graph, x, weight, none, none, strides, dilations, groups).cast(result_dtype(op))
    return y.transpose(list(map(["b", *space, "f"].index, layouts[2])))
