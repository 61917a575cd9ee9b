"""Holds `anyshape.grad` against central differences of the interpreter, in f64."""

from functools import partial

import anyshape
import numpy as np


def squared_gradients(program):
    """A loss of the gradients of `program`, whose own gradient is of the second order."""
    b = anyshape.NetBuilder()
    inputs = [b.input(x.name, x.shape, x.dtype) for x in program.inputs]
    gradients = b.call(anyshape.grad(program), *inputs)[len(program.outputs) :]
    return b.build(sum(b.sum(x * x + x) for x in gradients))


def _slope(program, arrays, position, direction, step):
    def loss(shift):
        moved = [
            np.asarray(x + shift * direction) if n == position else x for n, x in enumerate(arrays)
        ]
        return anyshape.interpret(program, *moved)[0].item()

    low, middle, high = loss(-step), loss(0), loss(step)
    return (high - low) / (2 * step), abs(high - 2 * middle + low) / step


def check_gradient(program, runs, compiled=True):
    """Along a random direction for each input. Gives how many slopes it could compare."""
    derived, rng, count = anyshape.grad(program), np.random.default_rng(0), 0
    derived = anyshape.parse(str(derived), derived.weights)  # This verifies it.
    run = anyshape.compile(derived) if compiled else partial(anyshape.interpret, derived)
    for arrays in runs:
        outputs = anyshape.interpret(program, *arrays)
        found = run(*arrays)
        if not np.isfinite(outputs[0]):
            continue
        np.testing.assert_allclose(found[0], outputs[0], rtol=1e-7, atol=1e-7)
        positions = [n for n, x in enumerate(arrays) if x.dtype.kind == "f"]
        for position, gradient in zip(positions, found[len(outputs) :], strict=True):
            assert gradient.shape == arrays[position].shape
            direction = rng.standard_normal(gradient.shape)
            slope, bend = _slope(program, arrays, position, direction, 1e-6)
            scale = (
                1e-3 * abs(outputs[0].item())
                + np.abs(gradient * direction).sum()
                + abs(slope)
                + 1e-3
            )
            if bend < 1e-3 * scale:  # Else a kink or a jump lies within the step.
                error = abs((gradient * direction).sum() - slope)
                assert error <= 1e-5 * scale + bend, (
                    f"input {position} of {[x.shape for x in arrays]}"
                )
                count += 1
    return count
