"""`anyshape.grad`: its interface, and what the random graphs seldom reach."""

import subprocess
import sys
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape import te
from anyshape.dialects import cinn, pd
from finite_differences import check_gradient, squared_gradients

RNG = np.random.default_rng(0)


def recurrence(b, x, w):
    def body(i, h):
        return i + 1 < x.shape[0], i + 1, b.tanh(h @ w + x[i])

    zero = b.constant(0)
    return b.while_loop(zero < x.shape[0], [zero, b.sum(w, [0])], body)[1]


def growing_loop(b, x, w):
    def body(i, rows):
        return i < 2, i + 1, b.concat([b.sin(rows @ w), rows * rows], 0)

    return b.while_loop(b.constant(True), [b.constant(0), x], body)[1]


def nested_control(b, x, w):
    def body(i, y):
        inner = b.cond(i % 2 == 0, lambda: recurrence(b, y, w) * y, lambda: b.cos(y))
        return i < 2, i + 1, inner[0]

    return b.while_loop(b.constant(True), [b.constant(0), x], body)[1]


def shifted(a):
    return te.compute(a.shape, lambda i, j: te.select(i > 0, a[i - 1, 2 - j], 1.0) * a[i, j])


IMAGE = ["n", 4, "n + 3", 5]
CASES = {
    "loop": (recurrence, ["n", 3], [3, 3]),
    "growing loop": (growing_loop, ["n", 3], [3, 3]),
    "nested control": (nested_control, ["n", 3], [3, 3]),
    "branches of two sizes": (
        lambda b, x: b.cond(b.sum(x) > 0, lambda: b.concat([x, x * x], 0), lambda: b.exp(x))[0],
        ["n", 2],
    ),
    "broadcast at run time": (lambda b, x, y: x * y, ["n", 3], ["m", 3]),
    "mask": (lambda b, x: b.masked_select(x, x > 0), ["n", 3]),
    "te": (lambda b, x: b.call(shifted, x), ["n", 3]),
    "scans": (lambda b, x: b.cumprod(x, dim=0) + b.cummax(x, axis=0)[0] + b.cumsum(x, 0), ["n", 2]),
    "product": (lambda b, x: b.prod(x, [0]), ["n", 3]),
    "sort": (lambda b, x: b.cumsum(b.argsort(x, axis=0)[0], 0), ["n", 3]),
    "log softmax": (
        lambda b, x: b.log_softmax(x) * b.logsumexp(x, axis=[1], keepdim=True),
        ["n", 3],
    ),
    "norms": (lambda b, x, w: b.rms_norm(b.layer_norm(x, w, w), w), ["n", 3], [3]),
    "attention": (
        lambda b, q, k: b.scaled_dot_product_attention(q, k, k * k, b.sum(k, [0, 2]), causal=True),
        [4, "n + 1", 2],
        [2, "n + 1", 2],
    ),
    "convolution": (
        lambda b, x, w: b.conv2d(x, w, paddings=[1, 2], dilations=[1, 2]),
        IMAGE,
        [2, 4, 3, 2],
    ),
    "strided groups": (
        lambda b, x, w: b.conv2d(x, w, strides=[2, 3], paddings=[0, 3], groups=2),
        IMAGE,
        [6, 2, 3, 2],
    ),
    "transposed": (lambda b, x, w: b.conv2d_transpose(x, w, strides=[2, 1]), IMAGE, [4, 2, 3, 2]),
    "max pool": (lambda b, x: b.pool2d(x, [3, 2], strides=[2, 1], paddings=[1, 0]), IMAGE),
    "adaptive pool": (lambda b, x: b.pool2d(x, [2, 3], pooling_type="avg", adaptive=True), IMAGE),
    "resize": (lambda b, x: b.resize(x, [7, 3], axes=[2, 3], method="linear"), IMAGE),
}


def program_of(function, *shapes, dtype="float64"):
    b = anyshape.NetBuilder()
    y = function(b, *(b.input(f"x{n}", shape, dtype) for n, shape in enumerate(shapes)))
    return b.build(b.sum(b.sin(y + 1)))


def runs_of(program):
    for sizes in ({"n": 0, "m": 1}, {"n": 1, "m": 3}, {"n": 4, "m": 4}, {"n": 5, "m": 1}):
        shapes = [
            [n if isinstance(n, int) else n.evaluate(sizes) for n in x.shape]
            for x in program.inputs
        ]
        yield [RNG.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_first_order(name):
    program = program_of(*CASES[name])
    assert check_gradient(program, list(runs_of(program))) >= 3 * len(program.inputs)


@pytest.mark.parametrize("name", CASES)
def test_second_order(name):
    program = squared_gradients(program_of(*CASES[name]))
    assert check_gradient(program, list(runs_of(program))[:3], compiled="loop" in name) >= 2


@pytest.mark.parametrize("name", ["sigmoid", "silu", "softplus", "elu", "gelu", "mish", "softmax"])
def test_large_operands_give_finite_gradients(name):
    program = program_of(lambda b, x: getattr(b, name)(x), ["n"], dtype="float32")
    x = np.float32([-1e4, -100, 0, 100, 1e4])
    for derived in (anyshape.grad(program), anyshape.grad(squared_gradients(program))):
        assert np.isfinite(anyshape.interpret(derived, x)[1]).all()


def test_products_with_zeros():
    b = anyshape.NetBuilder()
    run = anyshape.compile(anyshape.grad(b.build(b.prod(b.input("x", ["n"]), [0]))))
    assert run(np.float32([2, 0, 3]))[1].tolist() == [0, 6, 0]
    assert run(np.float32([0, 0, 3]))[1].tolist() == [0, 0, 0]


def test_weights_names_and_another_output():
    b = anyshape.NetBuilder()
    x, w = b.input("x", []), b.constant(np.arange(10, dtype="f"), name="w")
    first = anyshape.grad(b.build(b.sum(w * w) * x * x * x), ["w", "x"])
    second = anyshape.grad(first, "x", of="x.grad")
    assert [y.name for y in second.outputs] == ["out_0", "w.grad", "x.grad", "x.grad.grad"]
    _, by_weight, slope, curvature = anyshape.compile(second)(np.float32(2))
    assert (by_weight.tolist(), slope, curvature) == (list(range(0, 160, 16)), 285 * 12, 285 * 12)


def test_dropout_uses_one_mask_in_both_directions():
    b = anyshape.NetBuilder()
    y = b.dropout(b.input("x", ["n"]), None, 0.5, is_test=False)
    _, kept, slope = anyshape.compile(anyshape.grad(b.build(b.sum(y), y)))(np.ones(99, "f"))
    assert kept.tolist() == slope.tolist() and 0 < np.count_nonzero(kept) < 99


def test_a_loop_keeps_only_what_the_gradient_reads():
    def summed(b, x):
        def body(i, total):
            return i < 5, i + 1, total + x * b.cast(i, dtype="float64")

        return b.while_loop(b.constant(True), [b.constant(0), x], body)[1]

    joins = [
        x
        for x in anyshape.grad(program_of(summed, ["n"])).module.walk()
        if isinstance(x, cinn.Concat)
    ]
    assert [str(x.type.dtype) for x in joins] == ["i64"]


def test_an_op_of_ones_own_can_have_a_rule():
    class StraightThrough(pd.Composite):
        name = "test.straight_through"

        @staticmethod
        def decompose(g, x):
            return g.with_gradient(x.apply("round"), [x], lambda grad, y, x: [grad])

    b = anyshape.NetBuilder()
    program = anyshape.grad(b.build(b.sum(b.op(StraightThrough, b.input("x", ["n"])) * 3)))
    assert anyshape.compile(program)(np.float32([0.2, 1.7]))[1].tolist() == [3, 3]


def test_errors():
    b = anyshape.NetBuilder()
    x, n = b.input("x", ["n"]), b.input("n", [], "int64")
    with pytest.raises(anyshape.ShapeError, match=r'"out_0" is f32\[n\], but must be one float'):
        anyshape.grad(b.build(x))
    for wrt, message in [("y", 'no input or weight "y"'), ("n", "only floats"), ([], "wrt must")]:
        with pytest.raises(anyshape.InputError, match=message):
            anyshape.grad(b.build(b.sum(x), n), wrt)
    with b.at("the cast"):
        y = b.op(cinn.Bitcast, b.op(cinn.Bitcast, x, dtype="int32") + 1, dtype="float32")
    with pytest.raises(anyshape.UnsupportedError, match=r"the cast: cinn_op\.bitcast has no grad"):
        anyshape.grad(b.build(b.sum(y)))


def test_the_example_learns():
    script = Path(__file__).parents[2] / "examples" / "train_tagger.py"
    losses = [
        float(x.split()[-1]) for x in subprocess.check_output([sys.executable, script]).splitlines()
    ]
    assert losses[-1] < 0.05 < 0.5 < losses[0]


def test_the_gradient_of_attention_over_several_blocks_of_queries():
    b = anyshape.NetBuilder()
    q, k, v = (b.input(name, [2, length, 4]) for name, length in zip("qkv", "stt"))
    y = b.op("scaled_dot_product_attention", q, k, v, causal=True)
    run = anyshape.compile(anyshape.grad(b.build(b.sum(y * y) / 2)))
    for queries, keys in [(0, 3), (1, 1), (128, 128), (129, 40), (300, 301)]:
        q, k, v = (RNG.standard_normal((2, n, 4)) for n in (queries, keys, keys))
        p = np.exp(q @ k.swapaxes(1, 2) / 2) * np.tri(queries, keys)
        p /= p.sum(-1, keepdims=True)
        dp = (dy := p @ v) @ v.swapaxes(1, 2)
        ds = p * (dp - (dp * p).sum(-1, keepdims=True)) / 2
        expected = ds @ k, ds.swapaxes(1, 2) @ q, p.swapaxes(1, 2) @ dy
        for found, wanted in zip(run(*(x.astype("f") for x in (q, k, v)))[1:], expected):
            np.testing.assert_allclose(found, wanted, 1e-3, 1e-4)
