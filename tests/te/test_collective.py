"""Scans, scatters and reductions of several values, against NumPy."""

import anyshape
import numpy as np
import pytest
from anyshape import te
from harness import check, normal

SHAPES = [(0, 3), (2, 0), (1, 1), (3, 8), (5, 77)]


@pytest.mark.parametrize("axis", [0, -1])
def test_scans(axis):
    X = te.placeholder(("m", "n"), name="X")
    squares = te.compute(X.shape, lambda i, j: X[i, j] * X[i, j])
    function = te.lower("f", [X, te.scan(squares, axis=axis), te.scan(X, "max", axis)])
    xs = [normal(*shape) for shape in SHAPES]
    check(function, [([x], [np.cumsum(x * x, axis), np.maximum.accumulate(x, axis)]) for x in xs])


def test_a_histogram():
    ids, bins = te.placeholder(("n",), "int32", "ids"), te.placeholder(("k",), name="bins")
    function = te.lower(
        "f", [ids, bins, te.scatter(bins, [ids], te.compute("n", lambda i: 1.0), "sum")]
    )
    cases = [(np.int32(abs(normal(n)) * 9) % k, normal(k)) for n, k in [(0, 1), (5, 2), (300, 7)]]
    check(
        function,
        [([i, x], [x + np.bincount(i, minlength=len(x)).astype("f")]) for i, x in cases],
        1e-4,
    )
    with pytest.raises(anyshape.ExecutionError, match="out of range"):
        anyshape.compile(function)(np.int32([2]), normal(2))


def test_a_reduction_keeps_the_order():
    """Composes the maps `x -> a*x + b`, which do not commute."""
    A, B = (te.placeholder(("m", "n"), "float64", name) for name in "AB")
    results = te.reduce([A, B], lambda f, g: [f[0] * g[0], f[1] * g[0] + g[1]], [1, 0])

    def composed(a, b):
        total = np.zeros(len(a))
        for scale, shift in zip(a.T, b.T):
            total = total * scale + shift
        return [a.prod(1), total]

    pairs = [[normal(*shape, dtype="f8", seed=n) for n in range(2)] for shape in SHAPES]
    check(te.lower("f", [A, B, *results]), [(pair, composed(*pair)) for pair in pairs])


def test_errors():
    X = te.placeholder(("n",), name="X")
    with pytest.raises(anyshape.ShapeError, match="there is no mean of f32"):
        te.scan(X, "mean")
    with pytest.raises(anyshape.ShapeError, match="expected integers"):
        te.scatter(X, [X], X)
    with pytest.raises(anyshape.ModelError, match="must give 1 values"):
        te.reduce([X], lambda a, b: a[0] + b[0], [0])
