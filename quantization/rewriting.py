"""Writes a layer in its narrow arithmetic, as primitives that the CPU's integer kernels match."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import cinn
from ..dialects.graph import Graph, Tensor
from ..dialects.scalar.structured import code_shift
from ..runtime.dtypes import DType
from ..transforms.precision.encoding import Encoded, multiply_encoded
from ..transforms.precision.formats import WeightFormat
from ..transforms.precision.products import Product
from .layers import Array, Layer
from .rounding import Rounded
from .schemes import Halves, Integers, Scheme

MIN_SCALE = 2.0**-125
"""Its reciprocal is finite, so a row of zeros gets codes of zero."""


class RoundedRows(NamedTuple):
    """Activations are about `steps * scale`, and `steps + zero` lies from 0 to the largest code.

    There is no `zero` where it is known to be 0.
    """

    steps: Tensor
    scale: Tensor
    zero: Tensor | None


def _steps(layer: Layer, x: Tensor, smoothing: Tensor | float, inverse: Tensor) -> Tensor:
    """If `x` is stored for others anyway, the smoothing comes last, and its product is not."""
    if layer.shares_source:
        return (layer.padded(x) * inverse * smoothing).apply("round")
    return (layer.padded(x * smoothing) * inverse).apply("round")


def round_rows(
    layer: Layer, x: Tensor, smoothing: Tensor | float, largest: Tensor | int
) -> RoundedRows:
    """Each row's scale comes from its own range, so nothing is clipped. A NaN goes into it."""
    smoothed, axes = x * smoothing, layer.summed_axes()
    high = smoothed.reduce("max", axes, keepdim=True).maximum(0)
    if layer.is_rectified:
        scale = (high / largest).maximum(MIN_SCALE)
        return RoundedRows(_steps(layer, x, smoothing, 1 / scale), scale, None)
    low = smoothed.reduce("min", axes, keepdim=True).minimum(0)
    scale = (high / largest - low / largest).maximum(MIN_SCALE)
    inverse = 1 / scale
    zero = (-low * inverse).apply("round")
    return RoundedRows(_steps(layer, x, smoothing, inverse), scale, zero)


def _words(codes: Array, form: WeightFormat) -> Array:
    """From `[..., channels, columns]` to `[..., blocks, words, columns]`."""
    *lead, channels, columns = codes.shape
    count = 32 // form.bits
    codes = np.pad(codes, [*[(0, 0)] * len(lead), (0, -channels % form.block), (0, 0)])
    codes = codes.reshape(*lead, -1, form.block // count, count, columns)
    words = np.zeros_like(codes[..., 0, :], np.uint32)
    for n in range(count):
        field = (codes[..., n, :].astype(np.int16) + form.zero).astype(np.uint32)
        words |= field << code_shift(n, form.bits)
    return words


def parameter_names(module: ModuleOp) -> set[str]:
    return {x.props.name for x in module.walk() if isinstance(x, cinn.Parameter)}


class Rewriter:
    """`weights` gathers the new arrays, under names that `taken` does not have."""

    def __init__(self, taken: Mapping[str, Array]) -> None:
        self.weights: dict[str, Array] = {}
        self._names = (x for n in itertools.count() if (x := f"quantized_{n}") not in taken)
        self._smoothings: dict[tuple[tuple[int, ...], bytes], str] = {}

    def _parameter(self, graph: Graph, array: Array, name: str | None = None) -> Tensor:
        self.weights[name := name or next(self._names)] = np.ascontiguousarray(array)
        return graph.emit(cinn.Parameter, name=name, shape=array.shape, dtype=DType.of(array.dtype))

    def rewrite(self, layer: Layer, scheme: Scheme, weight: Rounded) -> None:
        graph = Graph.before_op(layer.op)
        x = layer.activations(graph)
        if isinstance(scheme, Halves):
            halves = self._parameter(graph, weight.codes.reshape(layer.operand_shape()))
            x = layer.padded(x.cast(DType.bf16))
            layer.replace_with(layer.multiply(x, halves, accumulator=DType.f32))
        elif isinstance(scheme, Integers):
            layer.replace_with(self._integer_product(layer, x, scheme, weight))
        else:
            self._block_product(layer, x, scheme, weight)

    def _smoothing(self, layer: Layer, graph: Graph, factors: Array | None) -> Tensor | float:
        """Equal factors are one weight, so that layers with one input round it once."""
        if factors is None:
            return 1.0
        factors = factors.reshape(layer.vector_shape(-1))
        if (key := (factors.shape, factors.tobytes())) not in self._smoothings:
            self._smoothings[key] = next(self._names)
        return self._parameter(graph, factors, self._smoothings[key])

    def _integer_product(
        self, layer: Layer, x: Tensor, scheme: Integers, weight: Rounded
    ) -> Tensor:
        graph, shape = x.graph, layer.shape
        smoothing = self._smoothing(layer, graph, weight.smoothing)
        largest = scheme.activation_limit(shape.taps * shape.channels)
        codes = self._parameter(graph, weight.codes.reshape(layer.operand_shape()))
        if scheme.activations is DType.i16:
            peak = abs(x * smoothing).reduce("max", layer.summed_axes(), keepdim=True)
            scale = (peak / largest).maximum(MIN_SCALE)
            steps = _steps(layer, x, smoothing, 1 / scale).cast(DType.i16)
            sums = layer.multiply(steps, codes, accumulator=DType.i32)
        else:
            steps, scale, zero = round_rows(layer, x, smoothing, largest)
            stored = (steps if zero is None else steps + zero).cast(DType.u8)
            sums = layer.multiply(stored, codes, accumulator=DType.i32, **scheme.range_facts)
            if zero is not None:
                totals = weight.codes.sum((1, 2), np.int32).reshape(layer.vector_shape(-1))
                sums -= zero.cast(DType.i32) * self._parameter(graph, totals)
        scales = self._parameter(graph, weight.scales.reshape(layer.vector_shape(-1)))
        return sums.cast(DType.f32) * scales * scale

    def _block_product(self, layer: Layer, x: Tensor, form: WeightFormat, weight: Rounded) -> None:
        graph, shape = x.graph, layer.operand_shape()
        words = _words(weight.codes.reshape(shape), form)
        scales = weight.scales.reshape(*shape[:-2], -1, shape[-1]).astype(DType.bf16.numpy)
        zeros = graph.wrap(graph.value(graph.fill(scales.shape, form.zero, DType.u8)))
        parts = self._parameter(graph, words), self._parameter(graph, scales), zeros
        y = layer.multiply(layer.padded(x), graph.fill(shape, 0, DType.f32))
        plain = cast(cinn.Contract, graph.value(y).owner)
        layer.replace_with(y)
        graph.before = plain
        multiply_encoded(graph, Product.of(plain), Encoded(*parts, form.bits), may_round=True)
