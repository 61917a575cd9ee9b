"""Quantisation, and the products of quantised tensors, with those of ONNX Runtime's domain."""

import math
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.rules import normalize_axes
from ..builder import Value
from .call import Call, Ints, choice, is_given, rule, type_of
from .files import NIBBLES, dtype_of
from .nibbles import Nibbles, unwrapped
from .windows import biased, conv

_INT8_ACCURACY = 4
"""The `accuracy_level` at which `MatMulNBits` may round its activations to 8 bits."""


def zero_point(c: Call, zero: Value | Nibbles | None, like: Value | None = None) -> Value | None:
    """One number for zero points that are all equal, as they mostly are, to save their work."""
    if zero is None or not is_given(values := unwrapped(zero)):
        return None
    sizes = [dx.product(x.shape) for x in (values, like or values)]
    if all(isinstance(n, int) for n in sizes) and sizes[0] not in (1, sizes[1]):
        raise ShapeError(f"the zero point {values} does not fit the scale {like}")
    if isinstance(zero, Nibbles):
        number = zero.only_number()
    elif zero in c.importer.stored and (like or zero.rank == 1):
        array = np.asarray(c.importer.stored[zero])
        number = array.flat[0].item() if (array == array.flat[0]).all() else None
    else:
        number = None
    return values if number is None else c.cast(number, type_of(values))


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    c: Call, x: Value, scale: Value, zero: Value | Nibbles | None = None, *, axis: int = 1,
    block_size: int = 0, output_dtype: int = 0, precision: int = 0, saturate: int = 1,
) -> Value | Nibbles:  # fmt: skip
    if zero is not None:
        dtype = type_of(unwrapped(zero))
    else:
        dtype = NIBBLES.get(output_dtype) or (dtype_of(output_dtype) if output_dtype else DType.u8)
    scale = c.cast(scale, dtype_of(precision)) if precision else scale
    attrs = {"axis": axis, "block_size": block_size, "dtype": dtype}
    y = c.op("quantize_linear", x, scale, zero_point(c, zero, scale), **attrs)
    if not isinstance(zero, Nibbles) and output_dtype not in NIBBLES:
        return y
    lowest = -8 if dtype.is_signed else 0
    return Nibbles(c.apply("minimum", c.apply("maximum", y, lowest), lowest + 15))


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    c: Call, x: Value | Nibbles, scale: Value, zero: Value | Nibbles | None = None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Value:  # fmt: skip
    operands = unwrapped(x), c.wide(scale), zero_point(c, zero, scale)
    y = c.op("dequantize_linear", *operands, axis=axis, block_size=block_size)
    return c.cast(y, dtype_of(output_dtype) if output_dtype else type_of(scale))


def centred(c: Call, x: Value, zero: Value | None, axis: int) -> Value:
    """`x - zero` as i32. A vector of zero points lies along `axis`."""
    x, zero = c.cast(x, DType.i32), zero_point(c, zero)
    return x if zero is None else c.apply("subtract", x, spread(c, zero, axis, x.rank))


def spread(c: Call, x: Value, axis: int, rank: int) -> Value:
    return c.along(x, axis % rank, rank) if x.rank == 1 else x


def requantized(c: Call, total: Value, scales: list[Value], zero: Value) -> Value:
    """An integer sum in the result's scale, from the scales of both factors and of the result."""
    a, b, result = (c.cast(x, DType.f32) for x in scales)
    y = c.op("multiply", c.cast(total, DType.f32), c.op("divide", c.op("multiply", a, b), result))
    return c.op("quantize_linear", y, c.cast(1, DType.f32), zero, dtype=type_of(zero))


@rule("MatMulInteger")
def matmul_integer(c: Call, x: Value, y: Value, x_zero: Any = None, y_zero: Any = None) -> Value:
    return c.op("matmul", centred(c, x, x_zero, -2), centred(c, y, y_zero, -1))


@rule("QLinearMatMul")
def quantized_matmul(
    c: Call, x: Value, x_scale: Value, x_zero: Value, y: Value, y_scale: Value, y_zero: Value,
    scale: Value, zero: Value,
) -> Value:  # fmt: skip
    total = matmul_integer(c, x, y, x_zero, y_zero)
    return requantized(c, total, [spread(c, x_scale, -2, x.rank), y_scale, scale], zero)


@rule("ConvInteger")
def conv_integer(
    c: Call, x: Value, w: Value, x_zero: Any = None, w_zero: Any = None, *, auto_pad: str = "",
    group: int = 1, dilations: Ints = (), kernel_shape: Ints = (), pads: Ints = (),
    strides: Ints = (),
) -> Value:  # fmt: skip
    x, w = centred(c, x, x_zero, 1), centred(c, w, w_zero, 0)
    attrs = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    return conv(c, x, w, group=group, **attrs)


@rule("QLinearConv", "com.microsoft.QLinearConv")
def quantized_conv(
    c: Call, x: Value, x_scale: Value, x_zero: Value, w: Value, w_scale: Value, w_zero: Value,
    scale: Value, zero: Value, bias: Value | None = None, *, auto_pad: str = "", group: int = 1,
    dilations: Ints = (), kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
    channels_last: int = 0,
) -> Value:  # fmt: skip
    attrs = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    x = c.move(x, -1, 1) if channels_last else x
    total = biased(c, conv_integer(c, x, w, x_zero, w_zero, group=group, **attrs), bias)
    y = requantized(c, total, [x_scale, spread(c, w_scale, 1, x.rank), scale], zero)
    return c.move(y, 1, -1) if channels_last else y


def _unpacked(c: Call, x: Value, bits: int, count: dx.Dim) -> Value:
    """The first `count` fields of each row of bytes."""
    return c.narrow(x if bits == 8 else c.op("unpack_bits", x, bits=bits), -1, count)


def _as(c: Call, x: Value, shape: list[dx.Dim], what: str) -> Value:
    if math.prod(x.shape) != math.prod(shape):
        raise ShapeError(f"expected {what} of shape {shape}, found {x}")
    return c.reshape(x, shape)


@rule("com.microsoft.MatMulNBits")
def matmul_bits(
    c: Call, x: Value, codes: Value, scales: Value, zeros: Value | None = None,
    groups: Value | None = None, bias: Value | None = None, *, K: int, N: int, block_size: int,
    bits: int = 4, accuracy_level: int = 0, weight_prepacked: int = 0,
) -> Value:  # fmt: skip
    """`groups` gives the block of each row of the weight, if those are not in order."""
    per_byte = choice("number of bits", bits, {2: 4, 4: 2, 8: 1})
    choice("weight_prepacked", weight_prepacked, {0: None})
    if block_size < 16 or block_size.bit_count() != 1:
        raise ShapeError(f"the block size must be a power of two from 16 on, not {block_size}")
    blocks = dx.ceildiv(K, block_size)
    codes = _as(c, codes, [N, blocks * block_size // per_byte], "weights")
    scales = _as(c, scales, [N, blocks], "scales")
    if zeros is None:
        zeros = c.cast(1 << (bits - 1), DType.u8)
    elif type_of(zeros) is DType.u8:
        zeros = _as(c, zeros, [N, dx.ceildiv(blocks, per_byte)], "zero points")
        zeros = _unpacked(c, zeros, bits, blocks)
    else:
        zeros = _as(c, zeros, [N, blocks], "zero points")
    if groups is not None:
        groups, block_size = c.narrow(groups, 0, K), 1
        scales, zeros = (
            c.op("index_select", y, groups, axis=1) if y.rank else y for y in (scales, zeros)
        )
    codes = _unpacked(c, codes, bits, K)
    weight = c.op("dequantize_linear", codes, scales, zeros, axis=1, block_size=block_size)
    kind = "matmul_rounded" if accuracy_level == _INT8_ACCURACY else "matmul"
    y = c.op(kind, x, c.move(weight, 0, 1))
    return y if bias is None else c.op("add", y, bias)


@rule("com.microsoft.GatherBlockQuantized")
def gather_blocks(
    c: Call, x: Value | Nibbles, index: Value, scales: Value, zeros: Value | Nibbles | None = None,
    *, bits: int = 4, block_size: int = 128, gather_axis: int = 0, quantize_axis: int = 1,
) -> Value:  # fmt: skip
    """Bytes hold several codes along their last axis. Rows are taken before they are unpacked."""
    rank, zero = unwrapped(x).rank, zeros and unwrapped(zeros)
    (axis,), (along,) = (normalize_axes([n], rank) for n in (gather_axis, quantize_axis))

    def taken(y: Value) -> Value:
        return c.op("index_select", y, index, axis=axis) if y.rank else y

    if not isinstance(x, Nibbles):
        count = x.shape[-1] * choice("number of bits", bits, {2: 4, 4: 2, 8: 1})
        packed, signed = x, False
        zero = (
            _unpacked(c, zero, bits, scales.shape[-1])
            if zero
            else c.cast(1 << (bits - 1), DType.u8)
        )
    else:
        *outer, count = x.values.shape
        is_even = x.packed is not None and count % 2 == 0
        packed = c.reshape(x.packed, [*outer, count // 2]) if x.packed and is_even else None
        bits, signed = 4, x.is_signed

    def unpacked(y: Value) -> Value:
        return y if bits == 8 else c.op("unpack_bits", y, bits=bits, signed=signed)

    attrs = {"block_size": block_size}
    if packed is None or axis in (along, rank - 1):
        codes = unwrapped(x) if packed is None else unpacked(packed)
        return taken(c.op("dequantize_linear", codes, scales, zero, axis=along, **attrs))
    along += index.rank - 1 if axis < along else 0
    operands = unpacked(taken(packed)), taken(scales), zero and taken(zero)
    return c.op("dequantize_linear", *operands, axis=along, **attrs)
