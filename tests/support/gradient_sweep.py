"""Holds `anyshape.grad` against a framework's own gradient, at exact points and ties."""

import anyshape
import numpy as np
import pytest

POINTS = [
    [0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 6, 20],
    [0, 1, -1],
    [0, 1, 0.5],
    [1, 2],
    [0],
]
"""Each run draws all elements from one of these, so that it meets kinks, seams and ties."""


def weights_like(shape):
    """What a result is multiplied by before it is summed, so that each element counts."""
    return (np.arange(np.prod(shape, dtype=int)) % 5 + 1).reshape(shape)


def differences(loss, oracle, examples, tolerance=1e-6):
    """Where the oracle's gradient is finite, ours must be equal. Gives a line for each that is not.

    `oracle(*arrays)` gives the value and the gradients, or `None` outside the function's domain.
    """
    program, rng, found = anyshape.grad(loss), np.random.default_rng(0), []
    for points in [None, *POINTS]:
        arrays = [np.array(rng.choice(points, x.shape), x.dtype) if points else x for x in examples]
        if (expected := oracle(*arrays)) is None:
            continue
        value, *gradients = expected
        for x, ours, theirs in zip(arrays, anyshape.interpret(program, *arrays)[1:], gradients):
            wrong = np.isfinite(theirs) & ~np.isclose(ours, theirs, tolerance, tolerance)
            if wrong.any() and (np.isfinite(value) or not np.isfinite(theirs).all()):
                found.append(f"at {x[wrong][:4]}: {ours[wrong][:4]}, not {theirs[wrong][:4]}")
    return found


def sweep_cases(of_matrices, of_pairs, of_images):
    """Each function of the three tables, with the shapes of its inputs."""
    tables = (of_matrices, [(4, 6)]), (of_pairs, [(4, 6), (4, 6)]), (of_images, [(1, 2, 5, 5)])
    return [
        pytest.param(function, shapes, id=name)
        for table, shapes in tables
        for name, function in table.items()
    ]
