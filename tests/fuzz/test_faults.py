"""The smallest program for each fault that fuzzing has found."""

import anyshape
import numpy as np
import pytest
from harness import assert_close, check, fenced, in_child, normal
from ml_dtypes import bfloat16


def test_attention_with_unnamed_heads_takes_none_and_a_shared_mask():
    b = anyshape.NetBuilder()
    xs = [b.input(name, [None, 3, 3]) for name in ("q", "k", "v", "mask")]
    cases = []
    for heads in [(0, 0, 0, 0), (2, 2, 2, 1), (4, 2, 2, 4), (4, 2, 1, 1)]:
        inputs = [normal(count, 3, 3, seed=n) for n, count in enumerate(heads)]
        q, k, v, mask = (x.repeat(heads[0] // max(len(x), 1), 0) for x in inputs)
        powers = np.exp(q @ k.swapaxes(1, 2) + mask)
        cases.append((inputs, [powers / powers.sum(2, keepdims=True) @ v]))
    check(b.build(b.scaled_dot_product_attention(*xs, scale=1.0)), cases)


@pytest.mark.parametrize(("end", "closed"), [(2**63 - 1, True), (1000, False)])
def test_repeated_differences_keep_their_size_short(end, closed):
    b = anyshape.NetBuilder()
    y = b.input("x", ["n"], "int64")
    for _ in range(9):
        y = b.slice(y, [1], [end], axes=[0]) - b.slice(y, [0], [-1], axes=[0])
    assert len(str(y.shape)) < 1000 and (y.shape[0].symbols == {"n"}) == closed
    inputs = [np.arange(n) ** 10 for n in (0, 5, 10, 40)]
    check(b.build(y), [([x], [np.diff(x, 9)]) for x in inputs])


@pytest.mark.parametrize("summed", [False, True])
def test_a_load_that_all_lanes_share_stays_behind_its_guard(summed):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    flat = b.pad(b.reshape(b.broadcast_to(x, [*x.shape, 8], [0]), [-1]), 1, [8, 8])
    rows = b.reshape(flat, [-1, 8])
    run = anyshape.compile(b.build(b.sum(rows, [1]) if summed else rows))
    expected = np.pad(normal(5), 1, constant_values=1)[:, None].repeat(8, 1)

    def compare(before):
        assert_close(*run(fenced(normal(5), before)), expected.sum(1) if summed else expected)

    in_child(compare, True)
    in_child(compare, False)


def test_attention_whose_softmax_reads_a_bias_of_each_head():
    b = anyshape.NetBuilder()
    x, bias = b.input("x", ["n", 4, "s", 8]), b.input("bias", ["4*n", 1, "s"])
    n, _, s, _ = x.shape
    scores = b.reshape(b.matmul(x, x, transpose_y=True), [4 * n, s, s]) * 0.5 + bias
    program = b.build(b.softmax(b.reshape(scores, [n, 4, s, s])) @ x)
    feeds = [[normal(n, 4, s, 8), normal(4 * n, 1, s)] for n, s in [(1, 2), (3, 17)]]
    check(program, [(feed, anyshape.interpret(program, *feed)) for feed in feeds], atol=1e-5)


def test_a_value_cannot_leave_its_branch():
    b = anyshape.NetBuilder()
    x, inside = b.input("x", ["n"]), []
    b.cond(b.input("c", [], "bool"), lambda: inside.append(b.exp(x)) or x, lambda: x)
    for use in (b.tanh, b.build):
        with pytest.raises(anyshape.ModelError, match="outside the region that makes it"):
            use(*inside)


@pytest.mark.parametrize(("wide", "narrow"), [("f4", bfloat16), ("i4", "i2"), ("i2", "i1")])
def test_a_narrowing_store_of_one_last_lane_spares_its_neighbour(wide, narrow):
    b = anyshape.NetBuilder()
    x, at = np.arange(1, 86).reshape(1, 5, 17).astype(wide), np.array([4, 0, 2])
    rows = b.index_select(b.input("x", x.shape, x.dtype), b.input("at", ["n"], "int64"), axis=1)
    twice = b.concat([b.cast(rows, np.dtype(narrow))] * 2, 0)
    check(b.build(twice), [([x, at], [np.tile(x[:, at].astype(narrow), (2, 1, 1))])])
