"""Matrix products, recurrent layers and Fourier transforms."""

from functools import partial
from typing import Any

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ..builder import Value
from .call import Call, Ints, choice, known, rule, type_of

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_USUAL_ACTIVATIONS = {
    "RNN": ("tanh",),
    "GRU": ("sigmoid", "tanh"),
    "LSTM": ("sigmoid", "tanh", "tanh"),
}
_ACTIVATIONS = {
    "relu": (), "tanh": (), "sigmoid": (), "softsign": (), "softplus": (), "affine": (1.0, 0.0),
    "leakyrelu": (0.01,), "thresholdedrelu": (1.0,), "scaledtanh": (1.0, 1.0), "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
}  # fmt: skip
"""With the defaults of the alpha and the beta that each takes."""


@rule("MatMul")
def matmul(c: Call, x: Value, y: Value) -> Value:
    return c.op("matmul", x, y)


@rule("Gemm")
def gemm(
    c: Call, x: Value, y: Value, bias: Value | None = None, *, alpha: float = 1.0,
    beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    """Rows that an exporter merged are left apart, so the product fuses with the ops around it."""
    if y.rank != 2:
        raise ShapeError(f"expected a matrix, found {y}")
    dtype, source = type_of(x), c.unshaped(x)
    apart = source.rank > x.rank and source.shape[-1:] == x.shape[-1:]
    apart = apart and not transA and (bias is None or bias.rank < 2)
    attrs = {"transpose_x": bool(transA), "transpose_y": bool(transB)}
    result = c.op("matmul", source if apart else x, y, **attrs)
    shape = (*x.shape[:-1], result.shape[-1]) if apart else result.shape
    real = dtype.working if dtype.is_float or alpha % 1 == beta % 1 == 0 else DType.f64
    result = c.times(c.cast(result, real), alpha)
    if bias is not None and beta != 0:
        result = c.op("add", result, c.op("expand_as", c.times(c.cast(bias, real), beta), result))
    return c.reshape(c.cast(result, dtype), shape)


@rule("Einsum")
def einsum(c: Call, *xs: Value, equation: str) -> Value:
    return c.op("einsum", list(xs), equation=equation)


def _activations(names: Any, alphas: Any, betas: Any) -> list[tuple[Any, ...]]:
    """Each function with its numbers. Only those that take one use up an alpha or a beta."""
    numbers = iter(alphas), iter(betas)
    return [
        (name, *map(next, numbers, choice("activation", name, _ACTIVATIONS)))
        for name in map(str.lower, names)
    ]


def recurrent(
    name: str, quantized: bool,
    c: Call, x: Value, w: Value, r: Value, bias: Any = None, lengths: Any = None,
    hidden: Any = None, memory: Any = None, peepholes: Any = None, *, hidden_size: int = 0,
    direction: str = "forward", layout: int = 0, clip: float | None = None,
    activations: Any = (), activation_alpha: Any = (), activation_beta: Any = (),
    linear_before_reset: int = 0, input_forget: int = 0,
) -> tuple[Value, ...]:  # fmt: skip
    usual = _USUAL_ACTIVATIONS[name]
    directions = choice("direction", direction, _DIRECTIONS)
    names = activations or usual * len(directions)
    functions = _activations(names, activation_alpha, activation_beta)
    x, hidden, memory = (z and c.move(z, layout, 0) for z in (x, hidden, memory))
    stacked = [w, r, bias, hidden, memory, peepholes]
    apart = [z and c.op("unstack", z, num=len(directions)) for z in stacked]
    sweeps = [
        c.op(
            "recurrent_sweep", x, lengths, *(z and z[n] for z in apart), mode=name,
            activations=functions[n * len(usual) : (n + 1) * len(usual)], backward=backward,
            clip=clip, reset_first=not linear_before_reset, coupled=bool(input_forget),
            quantized=quantized,
        )
        for n, backward in enumerate(directions)
    ]  # fmt: skip
    outputs, *states = map(list, zip(*sweeps))
    y = c.op("stack", outputs, axis=1)
    return c.move(y, 2 * layout, 0), *(c.op("stack", z, axis=layout) for z in states)


for _name in _USUAL_ACTIVATIONS:
    rule(_name)(partial(recurrent, _name, False))


@rule("DFT")
def dft(
    c: Call, x: Value, length: Any = None, along: Any = None, *, axis: int | None = None,
    inverse: int = 0, onesided: int = 0,
) -> Value:  # fmt: skip
    """Before opset 20, the axis is an attribute."""

    def transform(axes: Ints) -> Value:
        attrs = {"inverse": bool(inverse), "onesided": bool(onesided)}
        return c.op("fourier", x, length, axis=axes[0], **attrs)

    usual = (1 if c.opset < 20 else -2) if axis is None else axis
    halves = inverse and onesided and length is None
    among = [n for n, size in enumerate(x.shape[:-1]) if size != (1 if halves else 0)]
    return c.with_axes(along or [usual], x.rank, transform, among)


@rule("STFT")
def stft(
    c: Call, x: Value, step: Value, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Value:
    x = c.reshape(x, [*x.shape, 1]) if x.rank == 2 else x
    (size,) = window.shape if window else c.sizes(length) if length else x.shape[1:2]
    if (hop := known(step)) and hop[0] > 0:
        frames = c.move(c.op("tensor_unfold", x, axis=1, size=size, step=int(hop[0])), -1, 2)
    else:
        starts = c.op("arange", c.integer(0), c.integer(x.shape[1] - size + 1), c.integer(step))
        frames = c.op("index_select", x, c.op("add", c.along(starts, 0, 2), c.iota(size)), axis=1)
    frames = c.op("multiply", frames, c.along(window, 2, 4)) if window else frames
    return c.op("fourier", frames, axis=2, onesided=bool(onesided))
