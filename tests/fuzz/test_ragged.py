"""`map` on a ragged executable against a loop of the interpreter, on random programs."""

import random

import anyshape
import pytest
from differential import Graph
from fuzzing import budget
from harness import assert_close, normal
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")

LEADS = [["n"], [1, "n"], ["m", "n"], ["n", 2], [2, "n"], [3], ["n", 1, "m"]]


def next_value(b, rng, x, earlier):
    """Some of these are independent along rows, and some only look so."""
    width, last, axis = x.shape[-1], x.rank - 1, rng.randrange(x.rank)
    alike = rng.choice([y for y in earlier if y.shape == x.shape])

    def weight(*shape):
        return b.constant(normal(*shape, seed=rng.randrange(99)) / shape[0] ** 0.5)

    def total(y, axis):
        return b.op("sum", y, b.constant([axis]), keepdim=True)

    def product():
        return x @ weight(width, rng.choice([2, 6, 34]))

    def swapped():
        order = rng.sample(range(last), last)
        y = b.op("transpose", x, perm=[*order, last]) @ weight(width, width)
        return b.op("transpose", y, perm=[*map(order.index, range(last)), last])

    def heads():
        y = b.reshape(x, [*x.shape[:-1], 2, width // 2])
        y = b.op("transpose", y, perm=[*range(last), last + 1, last])
        return b.reshape(b.softmax(y), list(x.shape))

    def loop():
        def body(count, y):
            return count < 1, count + 1, b.tanh(y @ weight(width, width))

        return b.while_loop(b.op("sum", x) > 0.1, [b.constant(0), x], body)[1]

    return rng.choice([
        *[product] * 6, swapped, heads, loop,
        lambda: b.tanh(x) + alike,
        lambda: x * weight(width) + 1,
        lambda: b.softmax(x, axis=axis),
        lambda: x - total(x, axis) / 8,
        lambda: x * b.tanh(total(alike, last)),
        lambda: b.op("cumsum", x, b.constant(axis)) / 4,
        lambda: b.op("flip", x, axis=[axis]),
        lambda: b.concat([x[..., width // 2 :], -alike[..., : width // 2]], axis=last),
        lambda: b.op("mean", b.concat([x, alike], axis=axis), b.constant([axis]), keepdim=True) + x,
        lambda: b.softmax(b.matmul(x, alike, transpose_y=True)) @ x,
        lambda: x + b.op("cast", b.op("shape", x)[axis], dtype="f32") / 9,
        lambda: b.cond(b.op("sum", x) > 0.1, lambda: x @ weight(width, width), lambda: -x)[0],
    ])()  # fmt: skip


def random_program(rng):
    """Its state grows by the rows of one of its values. One output has a data-dependent size."""
    b, lead = anyshape.NetBuilder(), rng.choice(LEADS)
    values, past = [b.input("x", [*lead, 4])], b.input("past", ["p", 2])
    for _ in range(rng.randint(2, 9)):
        values.append(next_value(b, rng, rng.choice(values[-2:]), values))
    rows = b.reshape(rng.choice(values)[..., :2], [-1, 2])
    present = b.concat([past, rows])
    positive = b.op("masked_select", values[0], values[0] > 0)
    outputs = [y @ b.constant(normal(y.shape[-1], 3)) for y in (present, positive[:, None])]
    outputs += [values[-1], rng.choice(values), present]
    return b.build(outputs, names=[*"abcd", "present"]), lead


@budget(4, per_graph=0.1)
@given(st.integers(0, 2**32))
def test_map_follows_the_interpreter(seed):
    rng = random.Random(seed)
    program, lead = random_program(rng)
    options = {"passes": []} if rng.random() < 0.2 else {}
    exe = anyshape.compile(program, state={"past": "present"}, ragged=True, **options)
    pasts = [normal(n, 2) for n in range(5)]
    sessions = [exe.session({"past": x}) for x in pasts]
    for count in 0, 1, 5, 2, 4:
        chosen, calls = rng.sample(range(5), count), []
        for _ in chosen:
            sizes = {name: rng.choice([0, 1, 1, 2, 7]) for name in "mn"}
            calls.append((normal(*(sizes.get(x, x) for x in lead), 4, seed=rng.randrange(99)),))
        results = exe.map(calls, sessions=[sessions[k] for k in chosen])
        for k, (x,), outputs in zip(chosen, calls, results, strict=True):
            *expected, pasts[k] = anyshape.interpret(program, x, pasts[k])
            for found, wanted in zip(outputs, expected, strict=True):
                assert_close(found, wanted, 1e-3, 1e-3, str(program))
    for session, past in zip(sessions, pasts):
        assert_close(session.state["past"], past, 1e-3, 1e-3)


@budget(2, per_graph=0.2)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 999), min_size=2, max_size=7))
def test_random_graphs(seed, steps):
    graph = Graph(seed, steps)
    calls = [[arrays[n] for arrays in graph.inputs] for n in range(len(graph.sizes))]
    results = iter(anyshape.compile(graph.program, ragged=True).map(calls * 2))
    for _ in range(2):
        graph.check(lambda *_: next(results))
