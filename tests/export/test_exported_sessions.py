"""A session of an object file does what Python's does."""

import shutil

import anyshape
import numpy as np
import pytest
from exported import Failure, Library
from harness import assert_close, normal
from stateful import every_kind, step

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
FIRST = {"tail": normal(2, 2, 3), "table": normal(2, 10, 3), "cache": normal(2, 4, 3)[:, ::-2]}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    exe = every_kind()
    return exe, Library(exe, tmp_path_factory.mktemp("state") / "net")


def outcome(action, session):
    try:
        return action(session) or ()
    except (anyshape.Error, Failure) as error:
        return str(error)


def do_on_both(sessions, action):
    """Gives the message, if it fails."""
    expected, found = (outcome(action, x) for x in sessions)
    if isinstance(expected, str) or isinstance(found, str):
        assert found == expected
    else:
        for results in zip(found, expected, strict=True):
            assert_close(*results, atol=1e-4)
    for name, state in sessions[1].state.items():
        assert_close(state, sessions[0].state[name], atol=1e-5, message=name)
    return found if isinstance(found, str) else None


def follow(sessions, counts):
    for count in counts:
        assert not do_on_both(sessions, lambda x, count=count: x(*step(count)))


def test_the_program_has_every_kind_of_state(pair):
    kinds = [(x.mode, x.slides, x.rewrites) for x in pair[0]._image.state.states]
    assert kinds[:3] == [
        ("appended", False, False),
        ("appended", True, False),
        ("appended", False, True),
    ]
    assert [x[0] for x in kinds[3:]] == ["overwritten", "carried", "carried", "unchanged"]


def test_growth_and_rollback(pair):
    sessions = [x.session(FIRST) for x in pair]
    for count in [1, 3, 40, 1, 100]:
        assert "range" in do_on_both(sessions, lambda x, count=count: x(*step(count, late=2)))
        follow(sessions, [count])
    follow(sessions, [2] * 30)


def test_copy_and_reset(pair):
    sessions = [x.session(FIRST) for x in pair]
    follow(sessions, [5, 1])
    copies = [x.copy() for x in sessions]
    follow(sessions, [20])
    follow(copies, [2])
    for state in None, {"tail": normal(2, 7, 3)}:
        assert not do_on_both(copies, lambda x, state=state: x.reset(state))
        follow(copies, [1])
    for bad in normal(2, 9, 3), normal(2, 10), np.zeros((2, 10, 3)):
        assert "table" in do_on_both(copies, lambda x, bad=bad: x.reset({"table": bad}))
    assert "held then is gone" in do_on_both(sessions, lambda x: x.truncate(3))


def test_a_plain_call_takes_and_gives_the_states(pair):
    x, at, late = step(3)
    arrays = x, at, *pair[0].session(FIRST).state.values(), late
    for results in zip(pair[1](*arrays), pair[0](*arrays), strict=True):
        assert_close(*results, atol=1e-5)


def test_map_steps_all_sessions_or_none(pair):
    first, second = ([x.session(FIRST) for x in pair] for _ in range(2))
    mapped = [first[1], second[1]]
    with pytest.raises(Failure, match="range"):
        pair[1].map([step(30), step(2, late=2)], mapped)
    with pytest.raises(Failure, match=r"^calls 0 and 1 have the same session$"):
        pair[1].map([step(1), step(1)], [first[1]] * 2)
    results = pair[1].map([step(3), step(1)], mapped)
    for sessions, count, (found,) in zip((first, second), (3, 1), results, strict=True):
        assert_close(found, *sessions[0](*step(count)), atol=1e-4)
        follow(sessions, [1])


def test_truncate_with_a_cache_of_bf16_after_the_model_is_closed(tmp_path):
    exe = every_kind(["cache", "rows"], precision="bf16")
    library, first = Library(exe, tmp_path / "net"), normal(2, 2, 3)
    sessions = [x.session({"cache": first, "rows": first}) for x in (exe, library)]
    library.function("close")(library.model)
    follow(sessions, [3, 20])
    assert "from 0 to 25, not 26" in do_on_both(sessions, lambda x: x.truncate(26))
    for length in 25, 4, 0:
        assert not do_on_both(sessions, lambda x, length=length: x.truncate(length))
        follow(sessions, [1])


def test_a_ragged_program_runs_its_calls_as_one(tmp_path):
    b, weight = anyshape.NetBuilder(), normal(32, 48)
    present = b.concat([b.input("past", ["p", 48]), b.input("x", ["n", 32]) @ b.constant(weight)])
    program = b.build(b.sum(present, [0]), present, names=["y", "present"])
    exe = anyshape.compile(program, state={"past": "present"}, ragged=True)
    library, xs = Library(exe, tmp_path / "net"), [normal(n, 32) for n in (3, 0, 600, 1, 40)]
    assert b"anyshape_ragged" in (tmp_path / "net.o").read_bytes()
    sessions = [library.session() for _ in xs]
    with pytest.raises(Failure, match=r'^call 4: axis 1 of input "x"'):
        library.map([(x,) for x in (*xs[:4], normal(1, 31))], sessions)
    for steps in 1, 2:
        for (y,), x in zip(library.map([(x,) for x in xs], sessions), xs, strict=True):
            assert_close(y, np.float32(steps * (np.float64(x) @ weight).sum(0)), 1e-4, 1e-2)
