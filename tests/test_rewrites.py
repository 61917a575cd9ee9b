"""Rewrites that only particular graphs meet keep their results."""

import anyshape
import numpy as np
import pytest
from harness import check, normal


@pytest.mark.parametrize("read_later", [False, True])
def test_a_loop_of_scatters_changes_no_value_that_is_still_needed(read_later):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", 3])
    doubled, count = x * 2, b.constant(x.shape[0])

    def step(i, rows, total):
        place = b.reshape(i, [1])
        new = b.scatter(rows, place, b.sum(rows, [0], keepdim=True))
        return [i + 1 < count, i + 1, new, total + b.sum(rows if read_later else new, [0])]

    first = [b.constant(0), doubled, b.sum(x, [0]) * 0]
    _, rows, total = b.while_loop(count > 0, first, step)

    def expected(x):
        rows, total = x * 2, np.zeros(3, np.float32)
        for i in range(len(x)):
            before = rows.sum(0)
            rows[i] = before
            total += before if read_later else rows.sum(0)
        return [x * 2, rows, total]

    inputs = [normal(n, 3) for n in (1, 2, 9)]
    check(b.build(doubled, rows, total), [([x], expected(x)) for x in inputs], rtol=1e-4)


def test_a_product_writes_into_its_padding():
    b = anyshape.NetBuilder()
    w = normal(24, 40)
    y = b.relu(b.input("x", ["n", "m", 24]) @ b.constant(w))
    inputs = [normal(n, m, 24) for n, m in [(0, 2), (1, 1), (5, 0), (7, 13)]]
    sides = [(1, 2), (0, 3), (2, 0)]
    cases = [([x], [np.pad(np.maximum(x @ w, 0), sides, constant_values=7)]) for x in inputs]
    check(b.build(b.pad(y, 7, np.ravel(sides).tolist())), cases, atol=1e-5, narrower=True)


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_a_window_far_larger_than_its_input(kind):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", 5, "h", "w"])
    y = b.pool2d(x, [1280, 1280], pooling_type=kind, ceil_mode=True)
    inputs = [normal(n, 5, h, w) for n, h, w in [(1, 1, 1), (2, 7, 7), (1, 3, 40)]]
    pool = np.mean if kind == "avg" else np.max
    check(b.build(y), [([x], [pool(x, (2, 3), keepdims=True)]) for x in inputs])


def test_a_transpose_moves_past_views():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", "h", "w", 6])
    n, h, w, _ = x.shape
    tokens = b.reshape(b.transpose(x, [0, 3, 1, 2]), [n, 2, 3, 1, h * w])
    inputs = [normal(*shape, 6) for shape in [(0, 2, 2), (1, 1, 1), (2, 3, 5)]]
    moved = [
        x.transpose(0, 3, 1, 2).reshape(len(x), 2, 3, 1, x.shape[1] * x.shape[2]) for x in inputs
    ]
    cases = [([x], [y[..., 1:]]) for x, y in zip(inputs, moved)]
    check(b.build(b.slice(tokens, [1], [2**63 - 1], axes=[4])), cases)
