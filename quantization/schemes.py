"""The kinds of arithmetic that a layer can get, and what each costs on a CPU.

The unit of cost is the time of one multiply-add in an f32 matrix product on the same CPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..dialects.scalar import Opcode
from ..dialects.scalar.structured import SMALL_SUM_WORDS
from ..dialects.sym import type_of
from ..lowering.cpu.families import Cpu
from ..lowering.cpu.gemm.winograd import WinogradPass
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim
from ..transforms.precision.formats import INT4, WeightFormat
from ..transforms.precision.integers import MAX_DEPTH
from .layers import Layer

WEIGHT_BYTE_COST = 1.5
ELEMENT_COST = 12
"""Of finding an activation's range and rounding it."""
SCALE_COST = 120
"""Of the horizontal reductions and the division for one scale."""
RESULT_COST = 2
WINOGRAD_COST = 0.62
MIN_SAVING = 0.03
"""A less accurate scheme must be cheaper by this share."""


@dataclass(frozen=True)
class Halves:
    """Both operands in bf16, summed in f32."""

    name: str = "bf16"


@dataclass(frozen=True)
class Integers:
    """Activations with a scale for each row, by weights with one for each column, summed in i32.

    The codes of the weights lie from `-weight_limit` to `weight_limit`. With `small_sums`, they
    also keep the promise that `cinn_op.contract` calls `b_small_sums`.
    """

    name: str
    activations: DType
    weights: DType
    weight_limit: int
    small_sums: bool = False

    @property
    def range_facts(self) -> dict[str, Any]:
        """What a `cinn_op.contract` may promise of the weights."""
        if self.small_sums:
            return {"b_small_sums": True}
        return {"b_bits": 7} if self.weight_limit <= 64 else {}

    def activation_limit(self, depth: int) -> int:
        """The largest code. It depends on the depth alone, so that layers can share their input."""
        if self.activations is DType.u8:
            return 255
        # Sixteen bits of both would overflow, so they share 31 as if a mean weight were a quarter
        # of the largest. `rounding` then scales each column to fit.
        even = 1 << int(math.log2(2**33 / depth) / 2)
        return min(even, 2**15 - 1)


Scheme: TypeAlias = Halves | Integers | WeightFormat

BF16 = Halves()
INT16 = Integers("int16", DType.i16, DType.i16, 2**15 - 1)
INT16_INT8 = Integers("int16 x int8", DType.i16, DType.i8, 127)
INT8 = Integers("int8", DType.u8, DType.i8, 127)
INT8_INT7 = Integers("int8 x int7", DType.u8, DType.i8, 64)
INT8_SMALL_SUMS = Integers("int8 x small sums", DType.u8, DType.i8, 127, small_sums=True)
SMALL_SUM_RUN = 4 * SMALL_SUM_WORDS


def _rates(cpu: Cpu) -> dict[Scheme, float]:
    """The cost of a multiply-add in each scheme that `cpu` has, the most accurate first."""
    pairs = 0.66 if Opcode.DOT_I16_I16 in cpu.features else 1.2
    rates: dict[Scheme, float] = {INT16: pairs}
    if Opcode.DOT_BF16 in cpu.features:
        rates[BF16] = 0.55
    rates[INT16_INT8] = pairs
    if cpu.activation_type() is not DType.i16:
        return rates | {INT8: 0.27, INT4: 0.45}
    if Opcode.DOT_U8_I7 in cpu.features:
        return rates | {INT8_INT7: 0.5, INT8_SMALL_SUMS: 0.39, INT4: 0.55}
    return rates | {INT4: 1.5}


def _evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    return dx.evaluate(dim, sizes) if dx.symbols(dim) <= sizes.keys() else dx.hint(dim)


@dataclass(frozen=True)
class Work:
    """What one call asks of a layer. `readers` layers share the rounding of its activations."""

    layer: Layer
    rows: float
    elements: float
    scales: float
    readers: int

    @staticmethod
    def of(layer: Layer, calls: list[dict[str, int]], readers: int) -> Work:
        """The mean over `calls`, each of which is the sizes of a sample."""

        def mean(dim: Dim) -> float:
            return sum(_evaluate(dim, sizes) for sizes in calls) / len(calls)

        rows, elements = mean(layer.size(layer.labels.rows)), mean(type_of(layer.source).size)
        return Work(layer, rows, elements, rows * layer.shape.groups * layer.is_pointwise, readers)

    def float_cost(self) -> float:
        shape, window = self.layer.shape, self.layer.window
        is_wide = min(shape.channels, shape.columns) >= WinogradPass.channels and shape.groups == 1
        is_dense = window and (window.props.size, window.props.stride) == ((3, 3), (1, 1))
        rate, growth = (WINOGRAD_COST, 16 / 9) if is_wide and is_dense else (1, 1)
        weight_bytes = type_of(self.layer.weight).dtype.size * growth
        return math.prod(shape) * (self.rows * rate + weight_bytes * WEIGHT_BYTE_COST)

    def _cost(self, scheme: Scheme, rate: float) -> float:
        groups, taps, channels, columns = self.layer.shape
        if isinstance(scheme, Integers):
            step, weight_bytes = 4 // scheme.activations.size, scheme.weights.size
            rounding = (self.elements * ELEMENT_COST + self.scales * SCALE_COST) / self.readers
            rounding += self.rows * groups * columns * RESULT_COST
        elif isinstance(scheme, Halves):
            step, weight_bytes, rounding = 2, 2, self.elements * ELEMENT_COST / 4 / self.readers
        else:
            step, weight_bytes = scheme.block, scheme.bits / 8 + 2 / scheme.block
            rounding = self.elements * (ELEMENT_COST + SCALE_COST / scheme.block) / self.readers
        weights = groups * taps * (channels + -channels % step) * columns
        return weights * (self.rows * rate + weight_bytes * WEIGHT_BYTE_COST) + rounding

    def _allows(self, scheme: Scheme) -> bool:
        shape = self.layer.shape
        if isinstance(scheme, WeightFormat):
            is_matrix = self.layer.window is None and not self.layer.labels.groups
            return is_matrix and shape.channels >= scheme.block
        if scheme is INT8_SMALL_SUMS and shape.channels % SMALL_SUM_RUN:
            return False
        return isinstance(scheme, Halves) or shape.taps * shape.channels <= MAX_DEPTH

    def savings(self, cpu: Cpu) -> dict[Scheme, float]:
        """What each scheme saves, for those that are cheaper than all more accurate ones."""
        least = whole = self.float_cost()
        found: dict[Scheme, float] = {}
        for scheme, rate in _rates(cpu).items():
            if self._allows(scheme) and (cost := self._cost(scheme, rate)) < least * (
                1 - MIN_SAVING
            ):
                found[scheme], least = whole - cost, cost
        return found
