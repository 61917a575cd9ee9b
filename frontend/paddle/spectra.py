"""Fourier transforms, and the ops on the complex numbers that they give."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...dialects.base import nested_map
from ...errors import UnsupportedError
from ...shape_infer.dim_expr import Dim
from ..builder import Value
from .files import Node
from .importer import Complex, Handler, Importer

_ON_EACH_PART = (
    "assign", "concat", "stack", "flatten", "flip", "frame", "gather", "index_select", "mean",
    "overlap_add", "reshape", "roll", "slice", "squeeze", "strided_slice", "sum", "tile", "expand",
    "transpose", "unsqueeze", "pad", "add", "subtract", "scale",
)  # fmt: skip
"""Linear ops, whose other operands are sizes or indices."""


def _pairs(im: Importer, z: Complex | Value) -> Value:
    return im.b.op("stack", [z.real, z.imaginary] if isinstance(z, Complex) else [z], axis=-1)


def _unpaired(im: Importer, pairs: Value) -> Any:
    parts = im.b.op("unstack", pairs, axis=-1, num=pairs.shape[-1])
    return Complex(*parts) if len(parts) == 2 else parts[0]


def _scaled(im: Importer, pairs: Value, size: Dim, power: float) -> Value:
    if not power:
        return pairs
    count = im.b.op("full", shape=(), value=size, dtype=pairs.dtype)
    return im.b.op("multiply", pairs, im.b.op("pow", count, y=power))


def _fft(im: Importer, node: Node) -> list[Any]:
    """`fourier` divides an inverse by its length. A one-sided axis is always the last listed."""
    op, attrs, (z,) = im.b.op, node.attrs, im.operands(node)
    pairs, is_inverse, (*others, last) = _pairs(im, z), not attrs["forward"], attrs["axes"]
    to_real, is_onesided = node.kind == "fft_c2r", attrs.get("onesided", False)
    powers = {"backward": -is_inverse, "forward": is_inverse - 1, "ortho": -0.5}
    power, signs = powers[attrs["normalization"]], im.b.constant(np.array([1, -1], pairs.dtype))
    for axis in [*others, last] if to_real else [last, *others]:
        axis, size, inverse = axis % (pairs.rank - 1), None, is_inverse
        if axis == last % (pairs.rank - 1) and to_real:
            size = attrs["last_dim_size"] or 2 * (pairs.shape[axis] - 1)
            pairs, inverse = pairs if is_inverse else op("multiply", pairs, signs), True
            pairs = op(
                "fourier", pairs, im.b.constant(size), axis=axis, inverse=True, onesided=True
            )
        elif axis == last % (pairs.rank - 1) and is_onesided:
            size, inverse = pairs.shape[axis], False
            pairs = op("fourier", pairs, axis=axis, onesided=True)
            pairs = op("multiply", pairs, signs) if is_inverse else pairs
        else:
            size, pairs = pairs.shape[axis], op("fourier", pairs, axis=axis, inverse=inverse)
        pairs = _scaled(im, pairs, size, power + inverse)
    return [_unpaired(im, pairs)]


def _stft(im: Importer, node: Node) -> list[Any]:
    op, attrs, (x, window) = im.b.op, node.attrs, im.operands(node)
    frames = op("tensor_unfold", x, axis=1, size=attrs["n_fft"], step=attrs["hop_length"])
    pairs = op(
        "fourier", _pairs(im, op("multiply", frames, window)), axis=2, onesided=attrs["onesided"]
    )
    pairs = _scaled(im, pairs, attrs["n_fft"], -0.5 * attrs["normalized"])
    return [_unpaired(im, op("transpose", pairs, perm=(0, 2, 1, 3)))]


def _on_each_part(im: Importer, node: Node) -> list[Any]:
    if node.kind == "pad" and im.value(node.operands[1]).data != [0]:
        raise UnsupportedError("complex numbers can only be padded with 0")
    before, results = {im.root(n): im.value(n) for n in node.operands}, []
    for part in ("real", "imaginary"):
        for number, x in before.items():
            im.values[number] = nested_map(
                lambda z, part=part: getattr(z, part) if isinstance(z, Complex) else z, [x]
            )[0]
        dropped = node.attrs.keys() & ({"dtype"} if part == "real" else {"dtype", "bias"})
        results += im.generic(node, **dict.fromkeys(dropped))
    im.values.update(before)
    return [Complex(*results)]


def _multiply(im: Importer, node: Node) -> list[Any]:
    op, (x, y) = im.b.op, (_complex(im, z) for z in im.operands(node))
    if node.kind == "divide":
        power = _power(im, y)
        y = Complex(op("divide", y.real, power), op("divide", op("negative", y.imaginary), power))
    real = op("subtract", op("multiply", x.real, y.real), op("multiply", x.imaginary, y.imaginary))
    other = op("add", op("multiply", x.real, y.imaginary), op("multiply", x.imaginary, y.real))
    return [Complex(real, other)]


def _power(im: Importer, z: Complex) -> Value:
    return im.b.op("add", im.b.op("square", z.real), im.b.op("square", z.imaginary))


def _magnitude(im: Importer, z: Complex) -> Value:
    """In f64, in which the squares of f32 cannot overflow."""
    wide = Complex(*(im.b.op("cast", x, dtype="float64") for x in (z.real, z.imaginary)))
    return im.b.op("cast", im.b.op("sqrt", _power(im, wide)), dtype=z.real.dtype)


def _complex(im: Importer, z: Complex | Value) -> Complex:
    return z if isinstance(z, Complex) else Complex(z, im.b.op("empty_like", z))


def _angle(im: Importer, z: Complex | Value) -> Value:
    z = _complex(im, z)
    return im.b.op("atan2", z.imaginary, z.real)


def _cast(im: Importer, node: Node) -> list[Any]:
    (z,), wanted = im.operands(node), node.attrs["dtype"]
    if part := {"complex64": "float32", "complex128": "float64"}.get(wanted):
        z = _complex(im, z)
        return [Complex(*(im.b.op("cast", x, dtype=part) for x in (z.real, z.imaginary)))]
    return [im.emit(node, [z.real if isinstance(z, Complex) else z])]


def _unary(translate: Callable[[Importer, Any], Any]) -> Handler:
    return lambda im, node: [translate(im, *im.operands(node))]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("fft_r2c", "complex fft_c2c", "complex fft_c2r"), _fft),
    "stft": _stft,
    "as_complex": _unary(_unpaired),
    "complex": lambda im, node: [Complex(*im.b.op("broadcast_tensors", im.operands(node)))],
    **dict.fromkeys(("cast", "complex cast"), _cast),
    **dict.fromkeys(("angle", "complex angle"), _unary(_angle)),
    "conj": Importer.operands,
    "complex conj": _unary(lambda im, z: Complex(z.real, im.b.op("negative", z.imaginary))),
    "complex as_real": _unary(_pairs),
    "complex real": _unary(lambda im, z: z.real),
    "complex imag": _unary(lambda im, z: z.imaginary),
    "complex abs": _unary(_magnitude),
    "complex shape64": _unary(lambda im, z: im.b.op("shape64", z.real)),
    **dict.fromkeys(("complex multiply", "complex divide"), _multiply),
    **{f"complex {kind}": _on_each_part for kind in _ON_EACH_PART},
}
