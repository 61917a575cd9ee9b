"""Decomposing each kind of call once gives eager's results, also where layers are almost equal."""

import random
from functools import partial

import anyshape
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from anyshape.frontend.torch import expansion  # noqa: E402

F = torch.nn.functional
STEPS = [
    lambda x, w, n: F.linear(x, w),
    lambda x, w, n: F.linear(x, w.T, w[n]),
    lambda x, w, n: x @ w if n else x @ x.mT @ x / 50,
    lambda x, w, n: F.leaky_relu(x, [0, 0.5, 1][n]),
    lambda x, w, n: F.layer_norm(x, [6], eps=[1e-5, 1.0, 2][n]),
    lambda x, w, n: torch.addcmul(x, *[(x, x), (x, w[0]), (w[1], w[0])][n]).tanh(),
    lambda x, w, n: torch.lerp(x, x.flip(n), [0, 1, 0.25][n]),
    lambda x, w, n: torch.cat(x.chunk([2, 3, 6][n], -1)[::-1], -1),
    lambda x, w, n: x.mT.contiguous().mT.reshape(-1, 6).roll(n, 1).view_as(x),
    lambda x, w, n: (x * 2).add_(w[n]).relu_(),
    lambda x, w, n: x + (x.long() * [1, 1.0, True][n]).true_divide(3),
]


class Layers(torch.nn.Module):
    """Each layer has the same steps, and some of them differ in one argument."""

    def __init__(self, rng):
        super().__init__()
        steps = rng.sample(STEPS, 5)
        self.steps = [(step, rng.choice([0, 0, 1, 2])) for _ in range(4) for step in steps]
        self.weights = torch.nn.Parameter(torch.randn(len(self.steps), 6, 6) / 3)

    def forward(self, x):
        for (step, variant), weight in zip(self.steps, self.weights):
            x = step(x, weight, variant)
        return x


def exported(model):
    return torch.export.export(
        model, (torch.ones(2, 5, 6),), dynamic_shapes=[{1: torch.export.Dim.AUTO}]
    )


def compare(model, program):
    run = partial(anyshape.interpret, anyshape.load(program))
    for length in (2, 7):
        x = torch.randn(2, length, 6)
        np.testing.assert_allclose(*run(x.numpy()), model(x).detach(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_almost_equal_layers(seed, monkeypatch):
    torch.manual_seed(seed)
    program = exported(model := Layers(random.Random(seed)))
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    compare(model, program)


def test_equal_layers_are_traced_once(monkeypatch):
    traces, trace = [], expansion._trace
    monkeypatch.setattr(expansion, "_trace", lambda *args: traces.append(args) or trace(*args))
    layers = [x for _ in range(8) for x in (torch.nn.Linear(6, 6), torch.nn.LayerNorm(6))]
    compare(model := torch.nn.Sequential(*layers), exported(model))
    assert 0 < len(traces) <= 2


@pytest.mark.parametrize(
    "write",
    [lambda y: y[:, 0].mul_(2), lambda y: y.contiguous().neg_(), lambda y: y.abs_()],
)
def test_a_write_that_another_tensor_sees(write):
    class Writes(torch.nn.Module):
        def forward(self, x):
            view = (y := x + 1).mT
            write(y)
            return view + y.mT

    compare(model := Writes(), exported(model))
