"""The formats that `weights=` can name. Each is one record."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ...dialects.graph import Tensor
from ...errors import InputError
from ...runtime.dtypes import DType

_LARGEST = float(np.finfo(np.float32).max) / 2


@dataclass(frozen=True)
class WeightFormat:
    """Each `block` of weights along K has a scale, and each weight is `(level - zero) * scale`.

    The level of a code is `levels[code]`. Without that table it is the code, and a matrix product
    then rounds its activations to 8 bits and multiplies integers.
    """

    name: str
    bits: int
    block: int
    quantize: Callable[[Tensor], tuple[Tensor, Tensor]] = field(repr=False)
    """From f32 blocks along the last axis to their u8 codes, and a scale for each block."""
    zero: int = 0
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.bits not in (2, 4, 8) or self.block < 1 or self.block * self.bits % 32:
            raise InputError(f"{self.name}: a block must be whole words of 2, 4 or 8-bit codes")

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The codes and the scales for the last axis of `x`, which is padded to whole blocks."""
        x = x.widened().clip(-_LARGEST, _LARGEST).pad_axis(-1, 0, -x.shape[-1] % self.block)
        return self.quantize(x.reshape([*x.shape[:-1], -1, self.block]))


def _symmetric(x: Tensor, zero: int, factors: tuple[float, ...] = ()) -> tuple[Tensor, Tensor]:
    """The element of the largest magnitude gets the code 0, whose side has one more step.

    That scale is then tried with each of `factors`, and the least squared error wins.
    """
    where = x.graph.where

    def rounded(scale: Tensor) -> tuple[Tensor, Tensor]:
        steps = x / where(scale.widened().eq(0), 1, scale.widened())
        return steps, steps.apply("round").clip(-zero, zero - 1)

    def loss(scale: Tensor, factor: float) -> Tensor:
        """Summed in fixed point, so that no choice depends on the order of the terms."""
        errors = (operator.sub(*rounded(scale)).clip(-2, 2) * 1024).cast(DType.i16).cast(DType.i32)
        return (errors * errors).reduce("sum", -1, keepdim=True).cast(DType.f32) * factor**2

    high, low = (x.reduce(kind, -1, keepdim=True) for kind in ("max", "min"))
    plain = where(high > -low, high, low) / -zero
    scale = plain.cast(DType.bf16)
    if factors:
        least = loss(scale, 1)
        for factor in factors:
            found = loss(other := (plain * factor).cast(DType.bf16), factor)
            scale, least = where(found < least, other, scale), least.minimum(found)
    return (rounded(scale)[1] + zero).cast(DType.u8), scale.squeeze(-1)


INT8 = WeightFormat("int8", bits=8, block=32, quantize=partial(_symmetric, zero=128), zero=128)
INT4 = WeightFormat(
    "int4", bits=4, block=32, quantize=partial(_symmetric, zero=8, factors=(0.95, 1.05)), zero=8
)
FORMATS = {x.name: x for x in (INT8, INT4)}
