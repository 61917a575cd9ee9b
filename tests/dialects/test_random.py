"""The generator, the distributions, and independence between ops, steps and calls."""

import io
import math
import pickle

import anyshape
import numpy as np
import pytest
from anyshape.dialects import cinn
from harness import check
from simulated_gpu import simulation

COUNT = 100_000
X = np.zeros(COUNT, np.float32)
ERF = np.vectorize(math.erf)


def program_of(draw):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    return b.build(draw(b, x, [x.shape[0]]))


def test_the_generator_gives_the_published_answers():
    """Random123's known answers for Threefry-2x32 with 20 rounds."""
    b = anyshape.NetBuilder()
    operands = [b.input(name, ["n"], "uint32") for name in "abcd"]
    program = b.build([b.op(cinn.Threefry, *operands, word=n) for n in (0, 1)])
    given = np.uint32([[0] * 4, [2**32 - 1] * 4, [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3]])
    answers = np.uint32(
        [[0x6B200159, 0x99BA4EFE], [0x1CB996FC, 0xBB002BE7], [0xC4923A9C, 0x483DF7A0]]
    )
    check(program, [(list(np.tile(given.T, n)), list(np.tile(answers.T, n))) for n in (1, 13)])


def normal_below(y):
    return (1 + ERF(y / math.sqrt(2))) / 2


CONTINUOUS = {
    "uniform": (lambda b, x, shape: b.uniform(shape, -1.0, 3.0), lambda y: (y + 1) / 4),
    "uniform in f64": (lambda b, x, shape: b.uniform(shape, dtype="float64"), lambda y: y),
    "gaussian": (
        lambda b, x, shape: b.gaussian(shape, mean=1.0, std=2.0),
        lambda y: normal_below((y - 1) / 2),
    ),
    "exponential": (lambda b, x, shape: b.exponential(x, lam=2.0), lambda y: -np.expm1(-2 * y)),
    "truncated": (
        lambda b, x, shape: b.truncated_gaussian_random(shape=shape, a=0.0, b=1.0),
        lambda y: (normal_below(y) - 0.5) / (normal_below(1) - 0.5),
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_kolmogorov_smirnov(name):
    draw, below = CONTINUOUS[name]
    (y,) = anyshape.compile(program_of(draw), seed=1)(X)
    gap = below(np.sort(np.float64(y))) - (np.arange(COUNT) + 0.5) / COUNT
    assert abs(gap).max() * math.sqrt(COUNT) < 1.95  # Exceeded once in 1,000.


def test_discrete_distributions():
    def draw(b, x, shape):
        weights = b.constant([1.0, 0.0, 3.0, 4.0], "float32")
        firsts = b.multinomial(b.unsqueeze(x, [1]) + weights, 2)[:, 0]
        with_replacement = b.multinomial(weights, b.numel(x), replacement=True)
        dropped = b.dropout(x + 1.5, None, 0.25, is_test=False)
        return (
            b.randint(shape, low=1, high=4),
            b.bernoulli(x + 0.2),
            dropped,
            firsts,
            with_replacement,
            b.randperm(n=shape[0]),
        )

    *found, order = anyshape.compile(program_of(draw), seed=2)(X)
    weighted = [1 / 8, 0, 3 / 8, 1 / 2]
    for y, shares in zip(
        found, [[0, 1 / 3, 1 / 3, 1 / 3], [0.8, 0.2], [0.25, 0, 0.75], weighted, weighted]
    ):
        shares = np.array(shares)
        assert (
            abs(np.bincount(np.int64(y)) - shares * COUNT)
            <= 4 * np.sqrt(COUNT * shares * (1 - shares))
        ).all()
    assert (np.sort(order) == np.arange(COUNT)).all() and abs(
        np.corrcoef(order, np.arange(COUNT))[0, 1]
    ) < 0.015


def test_halves_stay_below_the_upper_end():
    for dtype in "float16", "bfloat16":
        (y,) = anyshape.compile(
            program_of(lambda b, x, shape, dtype=dtype: b.uniform(shape, 1.0, 2.0, dtype=dtype)),
            seed=0,
        )(X)
        assert 1 == y.min() < 1.99 < y.max() < 2


def everywhere(b, x, shape):
    """Two ops, three steps of a loop, and a branch."""

    def step(n, *rows):
        return n < 2, n + 1, *rows[1:], b.uniform(shape)

    rows = b.while_loop(b.constant(True), [b.constant(0), x, x, x], step)[1:]
    chosen = b.cond(b.sum(x) < 1, lambda: b.uniform(shape), lambda: x)
    return b.uniform(shape), b.uniform(shape), *rows, *chosen


def test_ops_steps_calls_and_neighbours_are_independent():
    executable = anyshape.compile(anyshape.run_passes(program_of(everywhere), "cse"), seed=3)
    rows = [*executable(X), *executable(X)]
    rows += [np.roll(y, 1) for y in rows]
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() * math.sqrt(COUNT) < 4.5


def test_a_seed_repeats_the_calls_everywhere(tmp_path):
    program = program_of(everywhere)
    first = anyshape.compile(program, seed=7, threads=1)
    first.save(tmp_path / "saved")
    lowered = anyshape.parse(str(anyshape.run_passes(program, "to-primitives")))
    others = [anyshape.load_executable(tmp_path / "saved"), pickle.loads(pickle.dumps(first))]
    others += [
        anyshape.compile(lowered, seed=7, threads=3),
        anyshape.compile(program, seed=7, check=io.StringIO()),
    ]
    calls = [first(X), first(X)]
    for executable in others:
        assert [x.name for x in executable.inputs] == ["x"]
        np.testing.assert_array_equal([executable(X), executable({"x": X})], calls)
    assert not others[-1].findings
    with simulation():
        np.testing.assert_array_equal(
            anyshape.compile(program, "cuda", seed=7)(X[:99]), np.array(calls[0])[:, :99]
        )
    first.reseed(None)
    assert (first(X)[0] != calls[0][0]).mean() > 0.99
    assert anyshape.interpret(program, X)[0].std() == pytest.approx(12**-0.5, rel=0.02)


def test_a_session_draws_new_numbers():
    program = program_of(lambda b, x, shape: [x + b.uniform(shape)] * 1 + [b.gaussian([3])])
    session = anyshape.compile(program, state={"x": "out_0"}).session({"x": X})
    assert (session()[0] != session()[0]).any()
    assert session.state["x"].mean() == pytest.approx(1, abs=0.01)
