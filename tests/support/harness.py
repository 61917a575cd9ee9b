"""What the numerical tests share."""

from functools import partial

import anyshape
import numpy as np


def engines(program):
    """Each way to run `program`, by name. Compiling happens once, here."""
    return {
        "interpreted": partial(anyshape.interpret, program),
        "compiled": anyshape.compile(program),
    }


def assert_close(found, expected, rtol=1e-5, atol=1e-6, message=""):
    """Shapes and element types must be equal; floats may differ by the tolerances."""
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), message
    if found.dtype.kind in "fV":
        wide = found.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=rtol, atol=atol, err_msg=message)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=message)


def check(program, cases, rtol=1e-5, atol=1e-6):
    """Runs `program` on every engine, for each pair of (inputs, expected outputs)."""
    cases = list(cases)
    assert cases
    for name, run in engines(program).items():
        for inputs, outputs in cases:
            message = f"{name}, on inputs of {[np.shape(x) for x in inputs]}"
            for found, expected in zip(run(*inputs), outputs, strict=True):
                assert_close(found, expected, rtol, atol, message)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def check_shapes(program, cases, open_outputs=()):
    """Inferred output shapes are closed forms, but for `open_outputs`, and give the real sizes."""
    for inputs, outputs in cases:
        axes = [
            pair for spec, x in zip(program.inputs, inputs) for pair in zip(spec.shape, x.shape)
        ]
        sizes = {str(dim): size for dim, size in axes}
        for n, (spec, output) in enumerate(zip(program.outputs, outputs, strict=True)):
            closed = [isinstance(dim, int) or dim.symbols <= sizes.keys() for dim in spec.shape]
            assert all(closed) != (n in open_outputs), spec
            for dim, size, known in zip(spec.shape, output.shape, closed, strict=True):
                assert not known or size == (dim if isinstance(dim, int) else dim.evaluate(sizes))
