"""Paddle's `quantize_linear` and `dequantize_linear`. Their codes are whole numbers in floats.

Their scale is that of the largest code, and Paddle's kernels do not read their zero point.
"""

from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ..builder import Value
from .files import Node
from .importer import Handler, Importer

_TINY = 1e-30
"""Paddle adds 1e-6 to a scale up to this before it divides by it."""


def _number(im: Importer, value: float) -> Value:
    return im.b.constant(np.float32(value))


def _scale(im: Importer, node: Node, x: Value) -> Value:
    """In f32, and with axes that broadcast against `x`."""
    if not node.attrs["is_test"]:
        raise UnsupportedError("quantisation in training mode is not supported")
    scale, axis = im.b.op("cast", im.value(node.operands[1]), dtype="f32"), node.attrs["quant_axis"]
    shape = [-1, *[1] * (x.rank - axis - 1)] if axis >= 0 else []
    return im.b.op("reshape", scale, im.b.constant(shape, "int64"))


def _quantize(im: Importer, node: Node) -> list[Any]:
    op, x, largest = im.b.op, im.value(node.operands[0]), node.attrs["qmax"]
    if node.attrs["only_observer"]:
        return [x]
    scale, y = _scale(im, node, x), op("cast", x, dtype="f32")
    is_tiny = op("less_equal", scale, _number(im, _TINY))
    divisor = op("where", is_tiny, op("add", scale, _number(im, 1e-6)), scale)
    factor = op("multiply", _number(im, largest), op("reciprocal", divisor))
    if node.attrs["round_type"] == 0:
        y = op("rint", op("multiply", y, factor))
        y = op("minimum", op("maximum", y, _number(im, -largest - 1)), _number(im, largest))
    else:
        y = op("minimum", op("maximum", y, op("multiply", scale, _number(im, -1))), scale)
        y = op("multiply", y, factor)
        whole = op("trunc", y)  # Halves go away from zero.
        y = op("add", whole, op("trunc", op("multiply", op("subtract", y, whole), _number(im, 2))))
    y = op("cast", y, dtype="i8") if largest <= np.iinfo(np.int8).max else y
    return [op("cast", y, dtype=x.dtype)]


def _codes(im: Importer, node: Node) -> Value:
    """A weight whose floats are all bytes is kept as bytes."""
    maker = im.makers.get(node.operands[0])
    if maker and maker.kind == "parameter" and maker.attrs["stored"]:
        floats = np.asarray(im.weights[name := maker.attrs["name"]])
        with np.errstate(invalid="ignore"):
            codes = floats.astype(np.int8)
        if (codes == floats).all():
            return im.b.constant(codes, name=f"{name}.codes")
    return im.value(node.operands[0])


def _dequantize(im: Importer, node: Node) -> list[Any]:
    op, x = im.b.op, im.value(node.operands[0])
    if node.attrs["only_observer"]:
        return [x]
    step = op("divide", _scale(im, node, x), _number(im, node.attrs["qmax"]))
    y = op("multiply", op("cast", _codes(im, node), dtype="f32"), step)
    return [op("cast", y, dtype=im.value(node.operands[1]).dtype)]


HANDLERS: dict[str, Handler] = {"quantize_linear": _quantize, "dequantize_linear": _dequantize}
