"""Sessions of random programs against plain calls of the same programs."""

import random

import anyshape
import numpy as np
from fuzzing import budget
from harness import assert_close, normal
from hypothesis import given
from hypothesis import strategies as st


def next_value(b, rng, old, rows, at, axis):
    """Some of these can be written in place, and some only look so."""

    def joined(*xs):
        return b.op("concat", list(xs), b.constant(axis))

    def scattered(x, reduce):
        places = at[tuple(slice(None) if n == axis else None for n in range(x.rank))]
        places = b.op("expand_as", places, rows)
        return b.op("put_along_axis", x, places, rows, axis=axis, reduce=reduce)

    return rng.choice([
        lambda: joined(old, rows),
        lambda: joined(old, rows + 1, b.op("exp", rows)),
        lambda: joined(old, rows * b.op("mean", old)),
        lambda: joined(rows, old),
        lambda: joined(old * 0.5, rows),
        lambda: joined(old, rows)[(slice(None),) * axis + (slice(-4, None),)],
        lambda: joined(old, rows)[(slice(None),) * axis + (slice(1, None),)],
        lambda: joined(old[(slice(None),) * axis + (slice(-3, None),)], rows),
        lambda: joined(old, old[(slice(None),) * axis + (slice(-1, None),)]),
        lambda: scattered(old, "assign"),
        lambda: scattered(old, "add"),
        lambda: scattered(scattered(old, "add"), "assign"),
        lambda: old,
    ])()  # fmt: skip


@budget(12, per_graph=0.1)
@given(st.integers(0, 2**32))
def test_sessions_follow_plain_calls(seed):
    rng, b = random.Random(seed), anyshape.NetBuilder()
    shape = [rng.choice([1, 2, 5]) for _ in range(rng.randint(1, 3))]
    axis, names = rng.randrange(len(shape)), ["a", "b", "c"]

    def sized(size):
        return [size if n == axis else x for n, x in enumerate(shape)]

    rows, at = b.input("rows", sized("n")), b.input("at", ["n"], "i64")
    olds = [b.input(name, sized(f"length_{name}")) for name in names]
    news = [next_value(b, rng, old, rows, at, axis) for old in olds]
    read = [rng.choice([x, x * 2, b.op("sum", x)]) for x in rng.sample(olds + news, 3)]
    rng.random() < 0.3 and rng.shuffle(news)
    program = b.build(read, news, names=["x", "y", "z", *(f"{name}1" for name in names)])
    plain = anyshape.compile(program, passes=[])
    state = {name: normal(*sized(3), seed=n) for n, name in enumerate(names)}
    session = anyshape.compile(program, state={name: f"{name}1" for name in names}).session(state)
    for call in range(8):
        count = rng.choice([1, 1, 2, 20])
        inputs = normal(*sized(count), seed=call), np.array(rng.choices(range(3), k=count))
        *expected, a, b, c = plain(*inputs, **state)
        for found, wanted in zip(session(*inputs), expected, strict=True):
            assert_close(found, wanted, 1e-3, 1e-3)
        state = {"a": a, "b": b, "c": c}
    for name, found in session.state.items():
        assert_close(found, state[name], 1e-4, 1e-4)
