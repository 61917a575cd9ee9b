"""Programs with each kind of state, and a look into a session's memory."""

import ctypes

import anyshape
import numpy as np
import pytest
from anyshape.runtime.abi import records
from anyshape.runtime.tables import Tables
from harness import assert_close, normal


def program_with(names):
    """A program with the states in `names`. A bad `late` fails after all have been written."""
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
    return b.build(outputs, names=[*(f"{name}'" for name in names), "y"])


def every_kind(names=("cache", "window", "tail", "table", "sum", "rows", "fixed"), **options):
    return anyshape.compile(
        program_with(names), state={name: f"{name}'" for name in names}, **options
    )


def step(count, late=1):
    at = np.random.default_rng(count).permutation(max(count, 10))[:count] % 10
    return normal(2, count, 3), at, np.array([late])


def buffer_of(session, name):
    """The address and the dims of what the compiled function gets for the state `name`."""
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    record = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(session._handle, None)
    now = record[list(records.Session.__annotations__).index("now")]
    io = now + 8 * list(records.Snapshot.__annotations__).index("io")
    spec = Tables(session._executable._image).argument(name)
    data, *dims = (ctypes.c_int64 * (1 + len(spec.axes))).from_address(io + 8 * spec.place)
    return data, tuple(dims)


def check_device_sessions(compile_for_device):
    """Holds the sessions of another target to those of the CPU."""
    names = "cache", "rows", "fixed"
    options = {"state": {name: f"{name}'" for name in names}}
    exes = every_kind(names), compile_for_device(program_with(names), **options)

    def history(exe):
        session, found = exe.session({"fixed": normal(2, 1, 3)}), []
        found += session(*step(3))
        other = session.copy()
        for action, message in [
            (lambda: exe.map([step(2), step(1, late=2)], sessions=[session, other]), "^call 1: "),
            (lambda: exe.map([step(1)] * 2, sessions=[other, other]), "the same session"),
            (lambda: session.truncate(4), "from 0 to 3, not 4"),
            (lambda: session.reset({"fixed": normal(2, 2, 3)}), "of the state"),
            (lambda: session(*step(1)[:2]), "but got no late"),
        ]:
            with pytest.raises(anyshape.Error, match=message):
                action()
        found += [y for (y,) in exe.map([step(2), step(4)], sessions=[session, other])]
        session.truncate(4)
        found += exe.submit(*step(1), session=session).result()
        x, at, late = step(2)
        found += exe({"x": x, "at": at, "late": late, **session.state})
        other.reset()
        return [*found, *other.state.values()]

    for expected, found in zip(*map(history, exes), strict=True):
        assert_close(found, expected, atol=1e-5)
