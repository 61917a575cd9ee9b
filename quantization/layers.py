"""Finds the products and convolutions that have a float weight, and gives them all one form."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects import cinn
from ..dialects.base import label_of, structure_key
from ..dialects.graph import Graph, Tensor
from ..dialects.scalar import Opcode
from ..dialects.sym import type_of
from ..reference.interpreter import Interpreter
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim
from ..transforms.constants import Constants, recipe
from ..transforms.precision.affine import Affine
from ..transforms.precision.products import Product, products_of
from ..transforms.precision.views import Views, arranged
from ..transforms.rewriting import replace

Array: TypeAlias = np.ndarray[Any, Any]


class Labels(NamedTuple):
    """The labels of a product, by their roles. `taps` are the axes of a convolution's window."""

    rows: str
    groups: str
    taps: str
    channels: str
    columns: str


class WeightShape(NamedTuple):
    groups: int
    taps: int
    channels: int
    columns: int


@dataclass(frozen=True, eq=False)
class Layer:
    """A product whose operand number `side` is a weight.

    However the op is spelt, its activations are `[*rows, groups, channels]`, without the axis of
    groups if it has none, and its weight has a `WeightShape`.
    """

    product: Product
    side: int
    labels: Labels
    shares_source: bool = False
    """Whether an op that is no layer reads its activations too."""

    @property
    def op(self) -> cinn.Contract:
        return self.product.op

    @property
    def name(self) -> str:
        return label_of(self.op)

    @property
    def weight(self) -> SSAValue:
        return self.op.operands[self.side]

    @property
    def window(self) -> cinn.Window | None:
        return cast(cinn.Window, self.op.operands[0].owner) if self.labels.taps else None

    @property
    def is_pointwise(self) -> bool:
        """Whether each row of the result comes from one row of the activations."""
        if self.window is None:
            return True
        props = self.window.props
        return {*props.size, *props.stride} == {1} and self._padding is None

    @property
    def is_nested(self) -> bool:
        """Whether it lies in a loop or a branch, whose values a function cannot return."""
        return not isinstance(self.op.parent_op(), FuncOp)

    @property
    def source(self) -> SSAValue:
        """The activations, before any window and its padding."""
        reader = self._padding or self.window
        return reader.operands[0] if reader else self.op.operands[1 - self.side]

    @property
    def is_rectified(self) -> bool:
        return _is_rectified(self.source)

    @property
    def input_key(self) -> Hashable:
        """Equal for layers that read the same activations, as those for Q, K and V do."""
        source, views = Views.behind(self.source)
        order = () if self.window else tuple(map(self._spec(1 - self.side).index, self._axes))
        shape = self.shape
        return source, *map(structure_key, views), order, shape.groups, shape.channels

    @property
    def shape(self) -> WeightShape:
        return WeightShape(*(dx.fixed(self.size(x)) for x in self.labels[1:]))

    def size(self, labels: str) -> Dim:
        return dx.product(map(self.product.extent, labels))

    @property
    def _axes(self) -> str:
        return self.labels.rows + self.labels.groups + self.labels.channels

    def _spec(self, side: int) -> str:
        return (self.product.left, self.product.right)[side]

    @property
    def _padding(self) -> cinn.Pad | None:
        if self.window is None or not isinstance(pad := self.window.operands[0].owner, cinn.Pad):
            return None
        sides = zip(pad.props.low, pad.props.high)
        padded = {axis for axis, counts in enumerate(sides) if counts != (0, 0)}
        return pad if pad.props.value == 0 and padded <= set(self.window.props.axes) else None

    def weight_array(self, weights: Mapping[str, Array]) -> Array:
        """The weight in f32, with a `WeightShape`."""
        (array,) = Interpreter(cast(Any, weights)).block(recipe(self.weight).block)
        order = [self._spec(self.side).index(label) for label in "".join(self.labels[1:])]
        return np.ascontiguousarray(array.transpose(order), np.float32).reshape(self.shape)

    def operand_shape(self) -> list[int]:
        """The shape in which `multiply` takes a weight."""
        taps = [dx.fixed(self.product.extent(label)) for label in self.labels.taps]
        return [*self._group_axis(), *taps, self.shape.channels, self.shape.columns]

    def vector_shape(self, size: int) -> list[int]:
        """That of a value for each channel or column, which broadcasts over the rows."""
        return [*self._group_axis(), size]

    def _group_axis(self) -> list[int]:
        return [self.shape.groups] if self.labels.groups else []

    def activations(self, graph: Graph) -> Tensor:
        """In f32."""
        x = graph.wrap(self.source)
        if self.window is None:
            x = arranged(x, self._spec(1 - self.side), self._axes)
            rows = x.shape[: len(self.labels.rows)]
            x = x.viewed_as([*rows, *self.vector_shape(self.shape.channels)])
        return x.cast(DType.f32)

    def summed_axes(self) -> list[int]:
        """The axes of the activations along which one sum reads, and so one scale must hold."""
        rank = len(self.labels.rows) + len(self.vector_shape(1))
        spatial = () if self.window is None or self.is_pointwise else self.window.props.axes
        return [*spatial, rank - 1]

    def padded(self, x: Tensor) -> Tensor:
        pad = self._padding
        return x if pad is None else x.pad(pad.props.low, pad.props.high, proved=True)

    def multiply(self, x: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
        """From padded activations to `[*rows, groups, columns]`."""
        rows, groups, taps, channels, columns = self.labels
        group, channel, column = groups[:1], channels[0], columns[0]
        if self.window is not None:
            x = x.graph.emit(cinn.Window, x, proved=True, **self.window.attrs)
        spec = f"{rows}{group}{channel}{taps},{group}{taps}{channel}{column}->{rows}{group}{column}"
        return x.graph.emit(cinn.Contract, x, weight, spec=spec, proved=True, **attrs)

    def replace_with(self, y: Tensor) -> None:
        """`y` has the shape that `multiply` gives."""
        order = self.labels.rows + self.labels.groups + self.labels.columns
        y = y.viewed_as([self.product.extent(label) for label in order])
        y = arranged(y, order, self.product.out).cast(self.op.type.dtype)
        replace(self.op, [y.graph.value(y)])


def _is_rectified(x: SSAValue) -> bool:
    """Whether no element can be below zero, as after a ReLU."""
    op = x.owner
    if isinstance(op, cinn.Fill):
        return isinstance(op.props.value, float) and op.props.value >= 0
    if isinstance(op, cinn.Elementwise) and op.opcode in (Opcode.MAXIMUM, Opcode.MINIMUM):
        return (any if op.opcode is Opcode.MAXIMUM else all)(map(_is_rectified, op.operands[::-1]))
    is_moved = isinstance(op, cinn.Transpose | cinn.Reshape | cinn.Broadcast)
    return is_moved and _is_rectified(op.operands[0])


def _has_other_readers(x: SSAValue, products: set[Operation]) -> bool:
    """Whether `x` or a view of it goes into any op but `products`."""
    readers = {use.operation for use in x.uses} - products
    return any(
        not isinstance(op, cinn.Transpose | cinn.Reshape | cinn.Pad | cinn.Window)
        or _has_other_readers(op.results[0], products)
        for op in readers
    )


def _labels(product: Product, side: int) -> Labels:
    own, other = (product.right, product.left) if side else (product.left, product.right)
    found = Labels(
        rows="".join(k for k in product.out if k not in own),
        groups="".join(k for k in product.out if k in own and k in other),
        taps="",
        channels="".join(k for k in own if k not in product.out),
        columns="".join(k for k in product.out if k not in other),
    )
    window = product.op.operands[0].owner
    if not side or not isinstance(window, cinn.Window):
        return found
    taps = other[type_of(window.operands[0]).rank :]
    channels = "".join(k for k in found.channels if k not in taps)
    is_channels_last = other == found.rows + found.groups + channels + taps
    is_spatial = all(axis < len(found.rows) for axis in window.props.axes)
    if is_channels_last and is_spatial and len(channels) == 1 and len(found.groups) <= 1:
        return found._replace(taps=taps, channels=channels)
    return found


def layers_of(module: ModuleOp) -> list[Layer]:
    """In the module's order. Depthwise convolutions have one column, and are not among them."""
    constants, found = Constants(module), []
    for product in products_of(module):
        sides = [n for n, x in enumerate(product.op.operands) if x in constants]
        if len(sides) != 1 or product.op.type.dtype.working is not DType.f32:
            continue
        layer = Layer(product, sides[0], _labels(product, sides[0]))
        is_float = all(type_of(x).dtype.is_float for x in product.op.operands)
        is_quantized = Affine.of(Views.behind(layer.weight).source) is not None
        if is_float and not is_quantized and min(layer.shape.channels, layer.shape.columns) > 1:
            found.append(layer)
    products: set[Operation] = {x.op for x in found}
    sharing = (_has_other_readers(Views.behind(x.source).source, products) for x in found)
    return [Layer(x.product, x.side, x.labels, shares) for x, shares in zip(found, sharing)]
