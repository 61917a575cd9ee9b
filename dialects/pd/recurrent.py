"""Recurrent layers. Each direction of each layer is one product for all inputs, then a loop."""

from collections.abc import Callable

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .activation import sigmoid
from .random import dropout
from .registry import random_op

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _cell(g: Graph, mode: str, fed: Tensor, fed_back: Tensor, state: list[Tensor]) -> list[Tensor]:
    """The next state, from the gates' shares of the input and of the hidden state."""
    width = state[0].shape[-1]

    def gates(x: Tensor) -> list[Tensor]:
        return [x.narrow(-1, n * width, width) for n in range(_GATES[mode])]

    if mode == "GRU":
        (r1, z1, n1), (r2, z2, n2) = gates(fed), gates(fed_back)
        new = (n1 + sigmoid(g, r1 + r2) * n2).apply("tanh")
        return [new + sigmoid(g, z1 + z2) * (state[0] - new)]
    if mode == "LSTM":
        admit, keep, new, show = gates(fed + fed_back)
        memory = sigmoid(g, keep) * state[1] + sigmoid(g, admit) * new.apply("tanh")
        return [sigmoid(g, show) * memory.apply("tanh"), memory]
    return [(fed + fed_back).maximum(0) if mode == "RNN_RELU" else (fed + fed_back).apply("tanh")]


def repeat_cell(
    g: Graph,
    cell: Callable[[Tensor, list[Tensor]], list[Tensor]],
    fed: Tensor,
    state: list[Tensor],
    width: Dim,
    lengths: Tensor | None,
    backward: bool,
) -> list[Tensor]:
    """The outputs and the last state. `cell` maps a step of `fed` and a state to the next state."""
    steps, batch, _ = fed.shape

    def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        done, outputs, *old = carried
        now = steps - 1 - done if backward else done
        new = cell(fed.narrow(0, g.bind(now), 1, proved=True).squeeze(0), old)
        shown = new[0]
        if lengths is not None:
            live = (now < lengths).unsqueeze(1)
            shown, new = g.where(live, shown, 0), [g.where(live, *two) for two in zip(new, old)]
        outputs = g.scatter(outputs, [now, 0, 1], shown, proved=True)
        return done + 1 < steps, [done + 1, outputs, *new]

    start, outputs = g.fill([], 0, DType.i64), g.fill([steps, batch, width], 0, fed.dtype)
    state = [s.conform([batch, width], "the first state must fit the input") for s in state]
    return g.loop(start < steps, [start, outputs, *state], step)[1:]


def sweep(
    g: Graph,
    mode: str,
    x: Tensor,
    state: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    backward: bool,
) -> list[Tensor]:
    """The outputs and the last state of one direction. `weights` is W_ih, W_hh[, b_ih, b_hh]."""
    fed = x @ weights[0].move_axis(0, 1)
    fed = fed + weights[2] if weights[2:] else fed
    recurrent = weights[1].move_axis(0, 1)

    def cell(now: Tensor, old: list[Tensor]) -> list[Tensor]:
        fed_back = old[0] @ recurrent + weights[3] if weights[2:] else old[0] @ recurrent
        return _cell(g, mode, now, fed_back, old)

    return repeat_cell(g, cell, fed, state, weights[1].shape[1], lengths, backward)


@random_op
def rnn(
    g: Graph,
    x: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    *,
    mode: str = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    is_test: bool = True,
    dropout_prob: float = 0.0,
) -> list[Tensor]:
    """The outputs and each last state, for `x` of `[steps, batch, features]`.

    `mode` is `RNN_TANH`, `RNN_RELU`, `GRU` (gates r, z, n) or `LSTM` (i, f, g, o). A state is
    `[layers * directions, batch, width]`. `weight_list` has W_ih and W_hh of each direction of each
    layer, then their biases, if any. Steps past a `sequence_length` give zeros.
    """
    if mode not in _GATES:
        raise UnsupportedError(f"the mode {mode!r} is not supported")
    directions = 2 if is_bidirec else 1
    count = num_layers * directions
    if len(weight_list) not in (2 * count, 4 * count) or len(pre_state) != 1 + (mode == "LSTM"):
        raise ShapeError(f"the weights and states do not fit {count} sweeps of {mode}")
    if (lengths := sequence_length) is not None:
        lengths = lengths.cast(DType.i64).conform(x.shape[1:2], "each sequence must have a length")
    y, weights, last = x.widened(), [w.widened() for w in weight_list], []
    for layer in range(num_layers):
        y = dropout(g, y, None, g.fill([], dropout_prob, y.dtype), is_test=is_test or not layer)
        outputs = []
        for n in range(layer * directions, (layer + 1) * directions):
            own = weights[2 * n : 2 * n + 2] + weights[2 * (count + n) : 2 * (count + n) + 2]
            first = [s.pick(0, n).widened() for s in pre_state]
            output, *state = sweep(g, mode, y, first, own, lengths, n % directions == 1)
            outputs.append(output)
            last.append(state)
        y = g.concat(outputs, -1)
    return [t.cast(x.dtype) for t in (y, *(g.stack(states, 0) for states in zip(*last)))]
