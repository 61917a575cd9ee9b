"""One direction of a recurrent layer, with ONNX's order of gates and its choice of activations."""

from collections.abc import Callable
from typing import Any

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ..graph import Graph, Tensor
from . import activation
from .quantization import dequantize_linear, dynamic_quantize
from .recurrent import repeat_cell
from .registry import op

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "relu": activation.relu,
    "sigmoid": activation.sigmoid,
    "softplus": activation.softplus,
    "tanh": lambda g, x: x.apply("tanh"),
    "softsign": lambda g, x: x / (1 + abs(x)),
    "affine": lambda g, x, a, b: a * x + b,
    "scaledtanh": lambda g, x, a, b: a * (b * x).apply("tanh"),
    "thresholdedrelu": lambda g, x, a: g.where(x > a, x, 0),
    "leakyrelu": lambda g, x, a: activation.leaky_relu(g, x, negative_slope=a),
    "elu": lambda g, x, a: activation.elu(g, x, alpha=a),
    "hardsigmoid": lambda g, x, a, b: activation.hardsigmoid(g, x, slope=a, offset=b),
}


@op
def recurrent_sweep(
    g: Graph,
    x: Tensor,
    lengths: Tensor | None,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    mode: str,
    activations: tuple[tuple[Any, ...], ...],
    backward: bool = False,
    clip: float | None = None,
    reset_first: bool = True,
    coupled: bool = False,
    quantized: bool = False,
) -> list[Tensor]:
    """The outputs and each last state, for `x` of `[steps, batch, features]`.

    `mode` is `RNN`, `GRU` (gates z, r, h) or `LSTM` (i, o, f, c). An activation is a name and its
    numbers. `reset_first` resets a GRU's state before its product; `coupled` makes `f = 1 - i`.
    If `quantized`, the inputs and each state are rounded to 8 bits before their products.
    """
    if mode not in _GATES or any(name not in _FUNCTIONS for name, *_ in activations):
        raise UnsupportedError(f"the mode {mode!r} with {activations} is not supported")
    if (x.rank, recurrence.rank) != (3, 2):
        raise ShapeError(f"{x} and the weights {recurrence} must have ranks 3 and 2")
    width = recurrence.shape[1]
    recurrence = recurrence.conform([_GATES[mode] * width, width], f"the weights must fit {mode}")
    batch, back = x.shape[1], recurrence.widened().move_axis(0, 1)
    biases = None if bias is None else bias.widened().reshape([2, _GATES[mode] * width])

    def rounded(z: Tensor) -> Tensor:
        return dequantize_linear(g, *dynamic_quantize(g, z)) if quantized else z

    fed = rounded(x.widened()) @ weight.widened().move_axis(0, 1)
    fed = fed if biases is None else fed + biases.pick(0, 0)

    def apply(n: int, z: Tensor, clipped: bool = True) -> Tensor:
        name, *numbers = activations[n]
        return _FUNCTIONS[name](g, z.clip(-clip, clip) if clip and clipped else z, *numbers)

    def gate(z: Tensor, first: int, count: int = 1) -> Tensor:
        return z.narrow(-1, first * width, count * width)

    def fed_back(state: Tensor, first: int = 0, count: int = _GATES[mode]) -> Tensor:
        product = rounded(state) @ gate(back, first, count)
        return product if biases is None else product + gate(biases.pick(0, 1), first, count)

    def peeping(z: Tensor, n: int, memory: Tensor) -> Tensor:
        if peepholes is None:
            return gate(z, n)
        return gate(z, n) + gate(peepholes.widened(), n) * memory

    def cell(now: Tensor, state: list[Tensor]) -> list[Tensor]:
        if mode == "RNN":
            return [apply(0, now + fed_back(state[0]))]
        if mode == "GRU":
            shares = fed_back(state[0], 0, 2 if reset_first else 3)
            keep, reset = (apply(0, gate(now, n) + gate(shares, n)) for n in (0, 1))
            share = fed_back(reset * state[0], 2, 1) if reset_first else reset * gate(shares, 2)
            return [(1 - keep) * apply(1, gate(now, 2) + share) + keep * state[0]]
        z = now + fed_back(state[0])
        admit = apply(0, peeping(z, 0, state[1]))
        keep = 1 - admit if coupled else apply(0, peeping(z, 2, state[1]))
        kept = keep * state[1] + admit * apply(1, gate(z, 3))
        return [apply(0, peeping(z, 1, kept)) * apply(2, kept, clipped=False), kept]

    first = [
        g.fill([batch, width], 0, fed.dtype) if z is None else z.widened()
        for z in [hidden, memory][: 1 + (mode == "LSTM")]
    ]
    if lengths is not None:
        lengths = lengths.cast(DType.i64).conform([batch], "each sequence needs a length")
    return [y.cast(x.dtype) for y in repeat_cell(g, cell, fed, first, width, lengths, backward)]
