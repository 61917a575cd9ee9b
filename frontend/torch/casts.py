"""Eager's conversions between element types, where they differ from `pd_op.cast`."""

import math
from functools import cache

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...runtime.dtypes import DType
from ..builder import Builder, Value
from .internals import unset_fake_temporarily

_THROUGH = {
    DType.i8: DType.i32,
    DType.i16: DType.i32,
    DType.u16: DType.i32,
    DType.u8: DType.i64,
    DType.u32: DType.i64,
}
"""A float becomes one of these types by way of a wider one, and so wraps."""


@cache
def _saturates() -> bool:
    """Eager leaves an overflow to the CPU: x86 gives the lowest integer, and ARM saturates."""
    with unset_fake_temporarily(), _disable_current_modes():
        return bool(torch.tensor(math.inf, device="cpu").to(torch.int32) > 0)


def _constant(b: Builder, value: float, dtype: DType) -> Value:
    return b.op("full", shape=(), value=value, dtype=dtype)


def _truncated(b: Builder, x: Value, dtype: DType) -> Value:
    """The float `x` as an i32, i64 or u64."""
    real = DType.of(x.dtype)
    if _saturates():
        return b.op("cast", x, dtype=dtype)
    if dtype is DType.u64:
        half = _constant(b, 2.0**63, real)
        upper = b.op("greater_equal", x, half)
        low_bits = _truncated(b, b.op("where", upper, b.op("subtract", x, half), x), DType.i64)
        top_bit = b.op("where", upper, *(_constant(b, n, dtype) for n in (2**63, 0)))
        return b.op("bitwise_xor", b.op("cast", low_bits, dtype=dtype), top_bit)
    fits = b.op("less_than", x, _constant(b, 2.0 ** (dtype.bits - 1), real))
    return b.op("where", fits, b.op("cast", x, dtype=dtype), _constant(b, dtype.lowest, dtype))


def convert(b: Builder, x: Value, dtype: DType) -> Value:
    source = DType.of(x.dtype)
    if source is dtype:
        return x
    if source.is_float and dtype.is_integer:
        x = _truncated(b, convert(b, x, source.working), _THROUGH.get(dtype, dtype))
    elif dtype.working is not dtype:
        x = convert(b, x, dtype.working)
    return x if x.dtype == dtype.numpy else b.op("cast", x, dtype=dtype)
