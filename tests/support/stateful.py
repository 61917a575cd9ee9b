"""Programs with each kind of state, for the tests of exported sessions."""

import anyshape
import numpy as np
from harness import normal


def every_kind(names=("cache", "window", "tail", "table", "sum", "rows", "fixed"), **options):
    """An executable with the states in `names`. A bad `late` fails after all have been written."""
    b = anyshape.NetBuilder()
    x, at = b.input("x", [2, "n", 3]), b.input("at", ["n"], "i64")

    def joined(*xs):
        return b.op("concat", list(xs), b.constant(1))

    def scattered(old):
        return b.op("put_along_axis", old, b.op("expand_as", at[None, :, None], x), x, axis=1)

    kinds = {
        "cache": ("past", lambda old: joined(old, x * 2)),
        "window": ("seen", lambda old: joined(old, x)[:, -5:]),
        "tail": ("kept", lambda old: joined(old[:, :-1], old[:, -1:] + 1, x)),
        "table": (10, scattered),
        "sum": (1, lambda old: old + x[:, :1]),
        "rows": ("count", lambda old: -joined(-old, x)),
        "fixed": (1, lambda old: old),
    }
    news = [kinds[name][1](b.input(name, [2, kinds[name][0], 3])) for name in names]
    y = sum(b.op("sum", new, b.constant([1])) for new in news)
    position = b.input("late", [1], "i64") + b.op("cast", b.op("sum", y) * 0, dtype="i64")
    outputs = [*news, b.op("index_select", y, position)]
    program = b.build(outputs, names=[*(f"{name}'" for name in names), "y"])
    return anyshape.compile(program, state={name: f"{name}'" for name in names}, **options)


def step(count, late=1):
    at = np.random.default_rng(count).permutation(max(count, 10))[:count] % 10
    return normal(2, count, 3), at, np.array([late])
