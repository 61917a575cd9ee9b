"""`map` and `submit` mean a loop of calls, with and without `ragged=True`."""

import asyncio
import gc
import hashlib
import itertools
import json
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import anyshape
import numpy as np
import pytest
from anyshape.cli.main import main
from anyshape.runtime import submitting
from anyshape.runtime.abi.batches import MAX_CALLS, MAX_ROWS
from anyshape.runtime.calls import call_of, run_calls
from anyshape.runtime.keys import Keys
from harness import assert_close, in_child, normal
from stateful import buffer_of

WIDTH, VOCABULARY = 32, 20
STATE = {"past": "present"}
TABLE, UP, DOWN = normal(VOCABULARY, WIDTH), normal(WIDTH, 2 * WIDTH) / 6, normal(WIDTH, WIDTH) / 6


def decoder():
    """Attention over a cache between two products. A bad `pick` fails after all is written."""
    b = anyshape.NetBuilder()
    ids, pick = b.input("ids", ["n"], "i64"), b.input("pick", [1], "i64")
    past = b.input("past", ["p", WIDTH])
    x = b.op("index_select", b.constant(TABLE), ids)
    both = b.tanh(x @ b.constant(UP))
    present = b.concat([past, both[:, WIDTH:]])
    scores = b.softmax(b.matmul(both[:, :WIDTH], present, transpose_y=True))
    y = (scores @ present) @ b.constant(DOWN) + x
    late = pick + b.op("cast", b.op("sum", y) * 0, dtype="i64")
    return b.build(b.op("index_select", y, late, axis=1), present, names=["y", "present"])


def expected(ids, pick, past):
    x = TABLE[ids].astype(np.float64)
    both = np.tanh(x @ UP)
    present = np.concatenate([past, both[:, WIDTH:]])
    scores = np.exp(both[:, :WIDTH] @ present.T)
    y = scores / scores.sum(1, keepdims=True) @ present @ DOWN + x
    return y[:, pick].astype("f"), present.astype("f")


@cache
def compiled(is_ragged, has_state=True):
    return anyshape.compile(decoder(), state=STATE if has_state else None, ragged=is_ragged)


@pytest.fixture(params=[False, True], ids=["loop", "ragged"])
def exe(request):
    return compiled(request.param)


def call(n, pick=3):
    return np.random.default_rng(n).integers(0, VOCABULARY, n), np.array([pick])


def started(exe, lengths):
    pasts = [normal(n, WIDTH) for n in lengths]
    return [exe.session({"past": x}) for x in pasts], pasts


def assert_outputs(found, wanted):
    for x, y in zip(found, wanted, strict=True):
        assert_close(x, y, 1e-4, 1e-4)


def chunk_sizes(exe, calls, sessions=None):
    """The number of calls in each run, as the queue of `submit` makes them."""
    pairs = zip(calls, sessions or itertools.repeat(None))
    pending, counts = [call_of(exe, inputs, {}, session) for inputs, session in pairs], []
    while pending:
        counts.append(len(run_calls(exe, pending, is_partial=True)))
        del pending[: counts[-1]]
    return counts


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("sizes", [[], [4], [0], [1, 0, 7, 1, 33, 0], [0, 0]])
def test_map_is_a_loop(sizes, has_state):
    calls = [(*call(n), normal(k + 1, WIDTH)) for k, n in enumerate(sizes)]
    for exe in compiled(True, has_state), compiled(False):
        for found, inputs in zip(exe.map(iter(calls)), calls, strict=True):
            assert_outputs(found, expected(*inputs))


def test_calls_take_every_form_of_a_plain_call(exe):
    ids, pick, past = *call(6), normal(WIDTH, 4).T
    named = {"past": past, "ids": ids[::2], "pick": pick}
    for found in exe.map([named, (named,), [ids[::2], pick, past]]):
        assert_outputs(found, expected(ids[::2], pick, past))
    with pytest.raises(anyshape.InputError, match=r"call 0: expected a tuple or a dict"):
        exe.map([ids])
    with pytest.raises(anyshape.InputError, match="calls must be a list, not a dict"):
        exe.map(named)


def test_long_lists_go_in_chunks():
    exe = compiled(True, False)
    sizes = [100] * 6 + [MAX_ROWS + 1] + [1] * (MAX_CALLS + 2)
    calls = [(*call(n), normal(1, WIDTH)) for n in sizes]
    for found, inputs in zip(exe.map(calls), calls, strict=True):
        assert_outputs(found, expected(*inputs))
    assert chunk_sizes(exe, calls) == [5, 1, 1, MAX_CALLS, 2]


def test_prompts_and_single_tokens_mix(exe):
    sessions, pasts = started(exe, [0, 5, 40])
    for sizes in [9, 1, 1], [1, 30, 0], [1, 1, 1], [50, 1, 70]:
        calls = list(map(call, sizes))
        for k, (y,) in enumerate(exe.map(calls, sessions=sessions)):
            wanted, pasts[k] = expected(*calls[k], pasts[k])
            assert_outputs([y, sessions[k].state["past"]], [wanted, pasts[k]])


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (call(2, pick=WIDTH), anyshape.ExecutionError),
        ((np.array([VOCABULARY]), np.array([0])), anyshape.ExecutionError),
        ((np.array([1]), np.array([0, 0])), anyshape.ShapeError),
        ((np.array([1.0]), np.array([0])), anyshape.InputError),
    ],
)
def test_the_first_failure_is_named_and_no_session_changes(exe, bad, error):
    sessions, pasts = started(exe, [1, 2, 3, 4, 5])
    calls = [call(600), call(3), bad, (np.array([-99]), np.array([0])), ()]
    with pytest.raises(error, match=r"^call 2: "):
        exe.map(calls, sessions=sessions)
    for session, past in zip(sessions, pasts):
        np.testing.assert_array_equal(session.state["past"], past)
        assert_outputs(session(*call(2)), expected(*call(2), past)[:1])


def test_ctrl_c_in_any_function_steps_all_sessions_or_none():
    def trace(frame, event, _):
        if "runtime" in frame.f_code.co_filename and next(counter) == moment:
            raise KeyboardInterrupt

    exe, moment = compiled(True), 0
    while True:
        (sessions, _), counter = started(exe, [1, 2]), itertools.count()
        sys.settrace(trace)
        try:
            exe.map([call(3)] * 2, sessions=sessions)
            break
        except KeyboardInterrupt:
            moment += 1
        finally:
            sys.settrace(None)
        assert [len(x.state["past"]) for x in sessions] in ([1, 2], [4, 5])
    assert moment > 5


def test_sessions_are_checked(exe):
    (a, b), _ = started(exe, [1, 1])
    for sessions, message in [
        ([a, b, a], "calls 0 and 2 have the same session"),
        ([a, b], "a session for each of 3 calls, not 2"),
        ([a, b, "c"], "call 2: expected a session, not a str"),
        ([a, b, pickle.loads(pickle.dumps(a))], "call 2: the session belongs to another"),
    ]:
        with pytest.raises(anyshape.InputError, match=message):
            exe.map([call(1)] * 3, sessions=sessions)
    assert len(a.state["past"]) == 1


def test_maps_that_name_sessions_in_any_order_take_turns(exe):
    sessions, _ = started(exe, [0, 0, 0])
    with ThreadPoolExecutor(4) as pool:
        orders = [sessions, sessions[::-1]] * 20
        list(pool.map(lambda order: exe.map([call(1)] * 3, sessions=order), orders))
    assert [len(x.state["past"]) for x in sessions] == [40] * 3


def test_random_numbers_are_those_of_the_loop():
    b = anyshape.NetBuilder()
    y = b.input("x", ["n", WIDTH]) @ b.constant(DOWN)
    exe = anyshape.compile(b.build(y + b.op("uniform", b.op("shape", y))), ragged=True, seed=1)
    calls = [(normal(n, WIDTH),) for n in (2, 2, 5)]
    together = exe.map(calls)
    exe.reseed(1)
    for found, inputs in zip(together, calls):
        assert_outputs(found, exe(*inputs))
    assert not np.allclose(together[0], together[1])


@pytest.mark.parametrize("seed", [0, -7, 2**64, 10**125, 10**126, 10**300])
def test_a_seed_gives_the_same_keys_in_every_release(seed):
    for number in 0, 12345:
        wanted = hashlib.blake2b(f"{seed} {number}".encode(), digest_size=8).digest()
        assert Keys(seed).entropy(number) == wanted


@pytest.mark.parametrize("weights", ["bf16", "int8", "int4"])
def test_narrow_weights_are_merged_and_kept_once(weights):
    plain, exe = (anyshape.compile(decoder(), weights=weights, ragged=x) for x in (False, True))
    assert sum(x.nbytes for x in exe._weights) == sum(x.nbytes for x in plain._weights)
    calls = [(*call(n), TABLE) for n in (1, 9, 0, 2)]
    for found, inputs in zip(exe.map(calls), calls):
        assert_outputs(found, plain(*inputs))
    assert chunk_sizes(exe, calls) == [4]


def test_saved_and_rebuilt_executables_stay_ragged(tmp_path):
    (exe := compiled(True)).save(tmp_path / "new.anyshape")
    old = anyshape.Executable(replace(exe._image, runtime="older"), exe._weights)
    old.save(tmp_path / "old.anyshape")
    with pytest.warns(UserWarning, match="compiled again"):
        rebuilt = anyshape.load_executable(tmp_path / "old.anyshape")
    exe.submit(*call(1), TABLE).result()
    saved = anyshape.load_executable(tmp_path / "new.anyshape")
    for other in saved, rebuilt, pickle.loads(pickle.dumps(exe)):
        sessions, pasts = started(other, [2, 3])
        for found, past in zip(other.map([call(4)] * 2, sessions=sessions), pasts):
            assert_outputs(found, expected(*call(4), past)[:1])
        assert chunk_sizes(other, [call(4)] * 2, sessions) == [2]


def stalled(exe):
    """A lock that keeps the queue's thread busy until it is released."""
    (lock := threading.Lock()).acquire()
    exe._queue()._worker.submit(lock.acquire)
    return lock


def test_waiting_calls_run_together_and_fail_alone(monkeypatch):
    def counted(exe, calls, is_partial):
        counts.append(len(calls))
        return run_calls(exe, calls, is_partial)

    monkeypatch.setattr(submitting, "run_calls", counted)
    counts, (sessions, pasts) = [], started(exe := compiled(True), [1] * 4)
    lock, (ids, pick) = stalled(exe), call(3)
    first = exe.submit(ids, pick, session=sessions[0])
    ids[:] = 0
    again = exe.submit(*call(2), session=sessions[0])
    bad = exe.submit(*call(2, pick=99), session=sessions[1])
    cancelled = exe.submit(*call(2), session=sessions[2])
    last = exe.submit(ids=call(5)[0], pick=pick, session=sessions[3])
    assert isinstance(exe.submit(ids).exception(), anyshape.InputError)
    assert cancelled.cancel()
    lock.release()
    y, past = expected(*call(3), pasts[0])
    assert_outputs(first.result(), [y])
    assert_outputs(again.result(), expected(*call(2), past)[:1])
    assert_outputs(last.result(), expected(*call(5), pasts[3])[:1])
    assert "out of range" in str(bad.exception())
    assert [len(x.state["past"]) for x in sessions] == [6, 1, 1, 6]
    assert counts[0] == 3


def test_the_queue_is_bounded(exe, monkeypatch):
    monkeypatch.setattr(submitting, "MAX_WAITING", 2)
    lock, inputs = stalled(exe), (*call(2), TABLE)
    futures = [exe.submit(*inputs) for _ in range(2)]
    (third := threading.Thread(target=lambda: futures.append(exe.submit(*inputs)))).start()
    third.join(0.05)
    assert len(futures) == 2
    futures[0].add_done_callback(lambda _: futures.extend(exe.submit(*inputs) for _ in range(4)))
    lock.release()
    third.join()
    exe.submit(*inputs).result()
    for future in futures:
        assert_outputs(future.result(), expected(*inputs))


def test_submit_from_threads_and_asyncio(exe):
    calls = [(*call(n), TABLE) for n in range(24)]

    async def serve():
        return await asyncio.gather(*(asyncio.wrap_future(exe.submit(*x)) for x in calls))

    with ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(lambda x: exe.submit(*x).result(), calls))
    for found, inputs in zip(threaded + asyncio.run(serve()), calls * 2, strict=True):
        assert_outputs(found, expected(*inputs))


def test_a_forked_child_has_its_own_queue(exe):
    lock, inputs = stalled(exe), (*call(2), TABLE)
    try:
        in_child(lambda: assert_outputs(exe.submit(*inputs).result(60), expected(*inputs)))
    finally:
        lock.release()


def test_the_queue_keeps_no_executable_alive():
    exe = pickle.loads(pickle.dumps(compiled(True)))
    exe.submit(*call(1), TABLE).result()
    exe._queue()._worker.submit(int).result()
    alive, exe = weakref.ref(exe), None
    gc.collect()
    assert alive() is None


def test_a_copy_shares_its_rows_until_they_are_written(exe):
    (first,), (past,) = started(exe, [3])
    first(*call(2))
    _, past = expected(*call(2), past)
    second, third = first.copy(), first.copy()
    first(*call(4))
    assert buffer_of(first, "past") == buffer_of(second, "past")
    first.truncate(1)
    exe.map([call(7), call(6)], sessions=[first, second])
    assert_outputs([first.state["past"]], expected(*call(7), past[:1])[1:])
    assert_outputs([second.state["past"]], expected(*call(6), past)[1:])
    assert_outputs([third.state["past"]], [past])


def test_the_option_is_checked():
    with pytest.raises(anyshape.InputError, match="ragged must be True or False"):
        anyshape.compile(decoder(), ragged="yes")
    with pytest.raises(anyshape.UnsupportedError, match="needs the target cpu"):
        anyshape.compile(decoder(), "cuda", ragged=True)


def test_explain_says_what_is_merged(tmp_path, capsys):
    (path := tmp_path / "model.mlir").write_text(
        """func.func @main(%x: !sym.tensor<[n, 2], f32>) -> !sym.tensor<[n, 2], f32> {
          %w = cinn_op.constant {values = [1.0, 2.0, 3.0, 4.0]} : !sym.tensor<[2, 2], f32>
          %0 = pd_op.matmul %x, %w : !sym.tensor<[n, 2], f32>
          %1 = pd_op.softmax %0 {axis = 0} : !sym.tensor<[n, 2], f32>
          func.return %1 : !sym.tensor<[n, 2], f32>
        }"""
    )
    main(["explain", str(path), "--ragged", "--dim", "n=3", "--json", "-o", f"{tmp_path}/r.html"])
    first, second, *_ = json.loads(capsys.readouterr().out)["ragged"]
    assert first["runs"] == "once for all calls"
    assert (second["runs"], second["why"]) == ("for each call", "it reduces over a dynamic size")
