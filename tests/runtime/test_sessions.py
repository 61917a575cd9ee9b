"""Sessions give what plain calls do, and keep their state whatever happens."""

import copy
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyshape
import numpy as np
import pytest
import stateful
from harness import assert_close, in_child, normal
from stateful import buffer_of

STATE = {"cache": "longer", "table": "changed", "sum": "total", "fixed": "same"}


def model():
    """One state of each kind. A bad `late` fails only after all have been written."""
    b = anyshape.NetBuilder()
    x, at = b.input("x", [2, "n", 3]), b.input("at", ["n"], "i64")
    cache, table = b.input("cache", [2, "past", 3]), b.input("table", [2, 10, 3])
    total, fixed, late = b.input("sum", [2, 3]), b.input("fixed", [3]), b.input("late", [1], "i64")
    longer = b.op("concat", [cache, x * 2], b.constant(1))
    changed = b.op("put_along_axis", table, b.op("expand_as", at[None, :, None], x), x, axis=1)
    sums = [b.op("sum", y, b.constant([1])) for y in (longer * longer, cache, changed)]
    y = sums[0] + sums[1] + sums[2] + total * fixed
    position = late + b.op("cast", b.op("sum", y) * 0, dtype="i64")
    outputs = b.op("index_select", y, position), longer, changed, total + x[:, 0], fixed
    return b.build(outputs, names=["y", *STATE.values()])


@pytest.fixture(scope="module")
def exe():
    return anyshape.compile(model(), state=STATE)


def first():
    return {
        "cache": normal(2, 1, 3),
        "table": normal(2, 10, 3),
        "sum": normal(2, 3),
        "fixed": normal(3),
    }


def step(n, seed=0, late=1):
    at = np.random.default_rng([n, seed]).integers(0, 10, n)
    return {"x": normal(2, n, 3, seed=seed), "at": at, "late": np.array([late])}


def assert_same(state, expected):
    assert state.keys() == expected.keys()
    for name in state:
        assert_close(state[name], expected[name], atol=1e-4)


def follow(session, state, sizes):
    for seed, n in enumerate(sizes):
        y, *new = anyshape.interpret(model(), **step(n, seed), **state)
        assert_close(*session(**step(n, seed)), y, atol=1e-4)
        state = dict(zip(STATE, new))
    assert_same(session.state, state)
    return state


def test_each_kind_of_state_is_found(exe):
    assert [x.mode for x in exe._image.state.states] == [
        "appended",
        "overwritten",
        "carried",
        "unchanged",
    ]
    assert [x.name for x in exe.session().inputs] == ["x", "at", "late"]
    assert [x.name for x in exe.outputs] == ["y", *STATE.values()]


def test_a_session_follows_plain_calls(exe):
    given = first()
    follow(exe.session(given), first(), [1, 3, 1, 40, 1, 1, 100])
    assert_same(given, first())
    for found, expected in zip(
        exe(**step(4), **given), anyshape.interpret(model(), **step(4), **given), strict=True
    ):
        assert_close(found, expected, atol=1e-4)


def test_appending_copies_only_when_the_capacity_doubles(exe):
    session, buffers = exe.session(), []
    for _ in range(300):
        session(**step(1))
        buffers.append(buffer_of(session, "cache"))
    assert len(set(buffers)) == 6


@pytest.mark.parametrize(
    "bad", [{"late": np.array([2])}, {"x": normal(3, 30, 3)}, {"at": np.full(30, 10)}]
)
def test_a_failed_call_changes_nothing(exe, bad):
    session = exe.session(first())
    state = follow(session, first(), [2, 1])
    with pytest.raises(anyshape.Error):
        session(**step(30) | bad)
    assert_same(session.state, state)
    follow(session, state, [1, 2])


def test_copy_and_reset(exe):
    session = exe.session(first())
    state = follow(session, first(), [5, 1])
    others = session.copy(), copy.deepcopy(session), pickle.loads(pickle.dumps(session))
    follow(session, state, [1, 2])
    for other in others:
        follow(other, state, [2])
        other.reset()
        follow(other, first(), [1])
    session.reset(state)
    follow(session, state, [1])


def session_with(other, first_value):
    """A cache, and a state that becomes `other(b, old, new)`."""
    b = anyshape.NetBuilder()
    new, cache = b.input("new", ["m"]), b.input("cache", ["n"])
    old = b.input("other", [len(first_value) or "k"])
    program = b.build(b.sum(old), b.concat([cache, new]), other(b, old, new))
    run = anyshape.compile(program, state={"cache": "out_1", "other": "out_2"})
    session = run.session({"other": np.float32(first_value)})
    for rows in [1, 2, 3], [4], [5, 6]:
        session(np.float32(rows))
    return session


@pytest.mark.parametrize(
    ("other", "first_value", "expected"),
    [
        (lambda b, old, new: old, [7], [7]),
        (lambda b, old, new: b.maximum(old, b.max(new)), [9], None),
        (lambda b, old, new: b.concat([old, -new]), [], [-1, -2, -3]),
        (lambda b, old, new: -b.concat([-old, new]), [], [-1, -2, -3]),
        (lambda b, old, new: b.concat([old, new])[-6:], [], [1, 2, 3]),
    ],
)
def test_truncate_where_it_is_exact(other, first_value, expected):
    session = session_with(other, first_value)
    with pytest.raises(anyshape.InputError, match="from 0 to 6, not 7"):
        session.truncate(7)
    for each in pickle.loads(pickle.dumps(session)), session.copy(), session:
        each.truncate(3)
        wanted = {"cache": [1, 2, 3], "other": expected or first_value}
        assert {name: x.tolist() for name, x in each.state.items()} == wanted


@pytest.mark.parametrize(
    ("other", "first_value"),
    [
        (lambda b, old, new: b.concat([old, new])[-5:], []),
        (lambda b, old, new: b.concat([new, old]), []),
        (lambda b, old, new: b.concat([old * 0.5, new]), []),
        (lambda b, old, new: b.concat([old, new[:1]]), []),
        (lambda b, old, new: old + b.sum(new), [0]),
        (lambda b, old, new: b.op("put_along_axis", old, b.constant([0]), new[:1], axis=0), [0]),
    ],
)
def test_truncate_refuses_what_it_cannot_restore(other, first_value):
    session = session_with(other, first_value)
    before = session.state
    for each in session, session.copy(), pickle.loads(pickle.dumps(session)):
        each.truncate(6)
        with pytest.raises(anyshape.InputError, match='what "other" held then is gone'):
            each.truncate(3)
        assert_same(each.state, before)


@pytest.mark.parametrize("bad", [{"cache": normal(2, 1, 4)}, {"table": normal(2, 9, 3)}])
def test_a_bad_reset_changes_nothing(exe, bad):
    session = exe.session(first())
    state = follow(session, first(), [2])
    with pytest.raises(anyshape.ShapeError, match="of the state"):
        session.reset(first() | bad)
    follow(session, state, [1])


def is_same(state, other):
    return all(np.array_equal(state[name], other[name]) for name in state)


@pytest.mark.parametrize("action", [lambda x, call: x(**call), lambda x, _: x.reset()])
def test_ctrl_c_at_any_moment_leaves_the_state_whole(exe, action):
    start, call = exe.session(first()), step(2000)
    start(**step(2))
    action(finished := start.copy(), call)

    def child():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for microseconds in range(1, 400, 2):
            session = start.copy()
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6)
                action(session, call)
                time.sleep(1)
            if not is_same(session.state, finished.state):
                assert is_same(session.state, start.state)
                action(session, call)
                assert is_same(session.state, finished.state)

    in_child(child)


@pytest.mark.parametrize("names", [("cache", "rows", "fixed"), ("window", "tail", "table", "sum")])
def test_copies_never_see_each_others_writes(names):
    """Random steps, cuts, copies and resets, against the interpreter on whole states."""
    exe, rng = stateful.every_kind(names), np.random.default_rng(0)
    program, first_values = stateful.program_with(names), {x: normal(2, 1, 3) for x in names}
    first_values |= {"table": normal(2, 10, 3)} if "table" in names else {}
    pairs = [(exe.session(first_values), first_values)]
    for _ in range(150):
        session, state = pairs.pop(rng.integers(len(pairs)))
        action = rng.choice(["step", "step", "step", "copy", "copy", "cut", "reset", "drop"])
        if action == "step":
            x, at, late = stateful.step(int(rng.choice([1, 1, 2, 9])))
            with pytest.raises(anyshape.ExecutionError):
                session(x + 1, at, late + 1)
            session(x, at, late)
            state = dict(zip(names, anyshape.interpret(program, x, at, *state.values(), late)))
        elif action == "copy":
            pairs.append((session.copy(), state))
        elif action == "cut" and "cache" in names:
            session.truncate(length := rng.integers(state["cache"].shape[1] + 1))
            state = {name: x if name == "fixed" else x[:, :length] for name, x in state.items()}
        elif action == "reset":
            session.reset()
            state = first_values
        pairs += [(session, state)] * (action != "drop" or not pairs)
        for session, state in pairs:
            for name, found in session.state.items():
                assert_close(found, state[name], atol=1e-5, message=name)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_sessions_leak_nothing():
    exe, (x, at, late) = stateful.every_kind(ragged=True), stateful.step(3)

    def pages_after(count):
        for _ in range(count):
            session = exe.session({"tail": x})
            session(x, at, late)
            other = session.copy()
            with suppress(anyshape.ExecutionError):
                exe.map([(x, at, late), (x, at, late + 1)], sessions=[session, other])
            exe.map([(x, at, late)] * 2, sessions=[session, other])
            exe(x, at, *other.state.values(), late)
            other.reset()
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = pages_after(500)
    assert pages_after(10_000) - before < 60  # 32 bytes in each round would be 78 pages.


def test_a_child_that_is_forked_during_a_call_has_a_whole_state():
    b = anyshape.NetBuilder()
    count, table, x = b.input("count", [1]), b.input("table", [4]), b.input("x", ["n", "n"])
    changed = b.op("put_along_axis", table, b.constant([2]), count + 1, axis=0)
    program = b.build(b.sum((x * b.sum(changed)) @ x), count + 1, changed)
    session = anyshape.compile(program, state={"count": "out_1", "table": "out_2"}).session()
    x, stop = normal(400, 400), threading.Event()

    def keep_calling():
        while not stop.is_set():
            session(x)

    def child():
        for _ in range(2):
            assert session.state["table"][2] == session.state["count"][0]
            session(x)

    (caller := threading.Thread(target=keep_calling)).start()
    try:
        for _ in range(5):
            in_child(child, patience=30)
    finally:
        stop.set()
        caller.join()


def test_sessions_run_on_several_threads(exe):
    def run(count):
        session = exe.session(first())
        return [session(**step(1 + n % 3, n))[0] for n in range(count)][-1]

    with ThreadPoolExecutor(4) as pool:
        for count, found in zip(range(60, 68), list(pool.map(run, range(60, 68)))):
            assert_close(found, run(count), 0, 0)


def test_state_is_saved_and_survives_a_new_compile(exe, tmp_path, monkeypatch):
    exe.save(tmp_path / "m.anyshape")
    follow(anyshape.load_executable(tmp_path / "m.anyshape").session(first()), first(), [3, 20])
    monkeypatch.setattr("anyshape.runtime.image.Image.obstacle", lambda _: "is old")
    with pytest.warns(UserWarning, match="compiled again"):
        again = anyshape.load_executable(tmp_path / "m.anyshape")
    follow(again.session(first()), first(), [3, 20])


def test_the_cache_is_bf16_if_the_precision_is():
    session = anyshape.compile(model(), state=STATE, precision="bf16").session()
    session(**step(3))
    kept = {x.name: x.dtype.name for x in session._executable._image.inputs}
    assert kept["cache"] == "bfloat16"
    assert_close(session.state["cache"], 2 * step(3)["x"], 2**-8)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"cash": "longer"}, '"cash" -> "longer": there is no input "cash"'),
        ({"cache": "lunger"}, '"cache" -> "lunger": there is no output "lunger"'),
        ({"cache": "total"}, r"the output total: f32\[2, 3\] cannot become the input cache"),
        ({"at": "same"}, "the output same: f32.* cannot become the input at: i64"),
        (["cache"], "state must map names"),
    ],
)
def test_a_state_that_does_not_fit_names_both_ends(state, message):
    with pytest.raises(anyshape.InputError, match=message):
        anyshape.compile(model(), state=state)


def test_bad_first_values(exe):
    for state, message in [({"x": 0}, '"x" is no state'), ({"sum": np.zeros((2, 3))}, "float32")]:
        with pytest.raises(anyshape.InputError, match=message):
            exe.session(state)
    with pytest.raises(anyshape.InputError, match="no state"):
        anyshape.compile(model()).session()


def test_a_streaming_lstm_matches_one_long_call():
    b = anyshape.NetBuilder()
    x, hidden, memory = b.input("x", ["t", 2, 5]), b.input("h", [2, 8]), b.input("c", [2, 8])
    weights = [b.constant(normal(*shape) / 3) for shape in [(32, 5), (32, 8), (64,)]]
    functions = [("sigmoid",), ("tanh",), ("tanh",)]
    outputs = b.op(
        "recurrent_sweep",
        x,
        None,
        *weights,
        hidden,
        memory,
        None,
        mode="LSTM",
        activations=functions,
    )
    program, signal = b.build(outputs, names=["y", "h1", "c1"]), normal(50, 2, 5)
    session = anyshape.compile(program, state={"h": "h1", "c": "c1"}).session()
    pieces = [session(part)[0] for part in np.split(signal, [1, 2, 9, 30])]
    assert_close(
        np.concatenate(pieces), anyshape.interpret(program, signal, *np.zeros((2, 2, 8), "f"))[0]
    )


def test_a_loop_appends_in_place():
    b = anyshape.NetBuilder()
    x, count = b.input("x", ["n", 4]), b.input("count", [], "i64")

    def body(rows):
        rows = b.op("concat", [rows, rows[-1:] + rows[:1]], b.constant(0))
        return [b.op("shape64", rows)[0] < count, rows]

    program = b.build(b.while_loop(b.constant(True), [x], body))
    passes = "to-primitives,cpu-optimise,cinn-lower-groups,host-plan-memory"
    loop = str(anyshape.run_passes(program, passes)).partition("host.while")[2]
    assert "host.grow" in loop and "host.copy" not in loop
    checked = anyshape.compile(program, check=True)
    for run, count in ((checked, 5), (anyshape.compile(program), 300_000)):
        (found,) = run(np.float32([[1, 2, 3, 4], [0, 0, 0, 0]]), np.int64(count))
        assert_close(found[1:], (np.arange(count - 1)[:, None] * [1, 2, 3, 4]).astype("f"))
    assert not checked.findings


def test_a_sliding_window_keeps_only_its_rows():
    b = anyshape.NetBuilder()
    joined = b.concat([b.input("past", [2, "p", 256]), b.input("x", [2, "n", 256])], 1)
    picked = b.gather(b.sum(joined, [1]), b.input("at", [1], "i64"), 0)
    program = b.build(picked, joined[:, -5:], names=["y", "window"])
    session = anyshape.compile(program, state={"past": "window"}).session()
    window = np.zeros((2, 0, 256), np.float32)
    for call in range(600):
        x = normal(2, (1, 0, 7)[call % 3], 256, seed=call)
        with pytest.raises(anyshape.ExecutionError):
            session(x + 1, np.array([2]))
        window = np.concatenate([window, x], 1)
        assert_close(session(x, np.array([1]))[0], window.sum(1)[1:], 1e-4, 1e-4)
        window = window[:, -5:]
        assert buffer_of(session, "past")[1][1] < 100
    assert_close(session.state["past"], window)
