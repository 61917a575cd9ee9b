"""Offsets are 64-bit: tensors of more than 2^31 elements. Each result takes about 2 GB."""

import anyshape
import numpy as np
import pytest

ROWS, COLUMNS = 2**15 + 3, 2**16 + 1
MARKS = {(0, 1): 1, (2**15 - 1, 2**15 + 9): 2, (ROWS - 1, 0): 3, (ROWS - 1, COLUMNS - 1): 4}


@pytest.fixture(scope="module")
def sparse():
    """Pages that are never written take no memory."""
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    for place, value in MARKS.items():
        x[place] = value
    assert x.size > 2**31
    return x


def run(build, x):
    b = anyshape.NetBuilder()
    return anyshape.compile(b.build(build(b, b.input("x", ["m", "n"], "uint8"))))(x)


@pytest.mark.parametrize(
    ("build", "moved"),
    [
        (lambda b, x: x * x, lambda i, j, v: ((i, j), v * v)),
        (lambda b, x: b.transpose(x, [1, 0]), lambda i, j, v: ((j, i), v)),
        (lambda b, x: b.flip(x, [0, 1]), lambda i, j, v: ((-1 - i, -1 - j), v)),
        (lambda b, x: b.pad(x, 0, [1, 0, 2, 0]), lambda i, j, v: ((i + 1, j + 2), v)),
    ],
    ids=["elementwise", "transpose", "flip", "pad"],
)
def test_large_results(sparse, build, moved):
    (y,) = run(build, sparse)
    assert y.size >= sparse.size and np.count_nonzero(y) == len(MARKS)
    for place, value in (moved(*place, value) for place, value in MARKS.items()):
        assert y[place] == value


def test_reductions_and_indices(sparse):
    def build(b, x):
        flat, last = b.reshape(x, [-1]), b.constant([x.shape[0] * x.shape[1] - 1])
        strided = b.strided_slice(x, [0], [2**62], [2**16], [1])
        return b.sum(x), b.max(x, [0]), b.max(x, [1]), b.argmax(flat), b.gather(flat, last), strided

    total, columns, rows, place, last, strided = run(build, sparse)
    assert (total, place, last) == (10, sparse.size - 1, 4)
    assert columns[columns > 0].tolist() == [3, 1, 2, 4]
    assert rows[rows > 0].tolist() == [1, 2, 4]
    np.testing.assert_array_equal(strided, sparse[:, :: 2**16])


def test_a_product(sparse):
    weight = np.random.default_rng(0).integers(0, 9, (COLUMNS, 4), np.uint8)
    expected = np.zeros((ROWS, 4), np.uint8)
    for (i, j), value in MARKS.items():
        expected[i] += value * weight[j]
    np.testing.assert_array_equal(*run(lambda b, x: x @ weight, sparse), expected)
