"""One executable serves many threads and forked processes, and its idle pool sleeps."""

import ctypes
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyshape
import numpy as np
import pytest
from command import CORPUS, output_of, python
from harness import assert_close, in_child, normal


@pytest.fixture(scope="module")
def program():
    b = anyshape.NetBuilder()
    x, ids = b.input("x", ["m", "n"]), b.input("ids", ["k"], "int64")
    return b.build(b.transpose(x, [1, 0]) @ x, b.sum(x, [0]), b.sum(x), b.gather(x, ids))


@pytest.fixture(scope="module")
def run(program):
    return anyshape.compile(program, threads=4)


def inputs(rows):
    return normal(rows, 67), np.array([rows - 1, 0])


def bits(outputs):
    return [x.tobytes() for x in outputs]


def test_the_same_inputs_give_the_same_bits(run):
    x, ids = inputs(9001)
    first, wide = run(x, ids), x.astype(np.float64)
    for found, expected in zip(first, [wide.T @ wide, wide.sum(0), wide.sum(), x[ids]]):
        assert_close(found, expected.astype(np.float32), atol=2e-3)
    for offset in range(1, 17):
        moved = np.empty(x.size + offset, x.dtype)[offset:].reshape(x.shape)
        moved[...] = x
        assert bits(run(moved, ids)) == bits(first)


def test_many_threads_call_at_once_and_a_failure_stays_with_its_caller(run):
    cases = [inputs(rows) for rows in (1, 17, 700, 3001, 5003)]
    expected = [bits(run(*xs)) for xs in cases]

    def call(number):
        x, ids = cases[number % len(cases)]
        if number % 7 == 0:
            with pytest.raises(anyshape.ExecutionError, match="gather"):
                run(x, ids + 1)
        assert bits(run(x, ids)) == expected[number % len(cases)]

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(call, range(300)))


def test_threads_compile_at_once():
    def work(factor):
        b = anyshape.NetBuilder()
        run = anyshape.compile(b.build(b.sum(b.input("x", ["m", "n"]) * factor, [1])))
        assert_close(*run(np.ones((3, 5), np.float32)), np.full(3, 5 * factor, np.float32))

    with ThreadPoolExecutor(4) as compilers:
        list(compilers.map(work, range(2, 6)))


def test_a_child_runs_though_it_was_forked_in_the_middle_of_a_call(run):
    xs, stop = inputs(3001), threading.Event()
    expected = bits(run(*xs))

    def keep_calling():
        while not stop.is_set():
            run(*xs)

    def child(generations):
        assert bits(run(*xs)) == expected
        if generations:
            in_child(child, generations - 1)

    (caller := threading.Thread(target=keep_calling)).start()
    try:
        for generations in (0, 0, 0, 0, 1):
            in_child(child, generations)
    finally:
        stop.set()
        caller.join()
    assert bits(run(*xs)) == expected


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it asks Linux about threads")
def test_an_idle_pool_sleeps(run):
    def others():
        """Each other thread's state, and how often it has been given a processor."""
        own, keys = str(threading.get_native_id()), ("State", "voluntary", "nonvoluntary")
        tasks = [x for x in Path("/proc/self/task").iterdir() if x.name != own]
        lines = [(x / "status").read_text().splitlines() for x in tasks]
        return [[line for line in status if line.startswith(keys)] for status in lines]

    def child():
        anyshape.release_memory()  # While much is kept, one more thread watches over it.
        run(*inputs(9001))
        assert len(others()) == 3
        while not all("sleeping" in state for state, *_ in others()):
            time.sleep(0.01)
        time.sleep(0.02)
        before = others()
        time.sleep(0.2)
        assert others() == before

    in_child(child, patience=60)


def test_a_child_loads_and_compiles_whenever_it_was_forked(tmp_path):
    """The other thread starts cold, so it also imports the compiler."""
    script = """
        import faulthandler, os, sys, threading, time
        import anyshape
        def work():
            anyshape.compile(anyshape.load(sys.argv[1])).save(sys.argv[2])
            anyshape.load_executable(sys.argv[2])
        def keep_working():
            while True:
                work()
        threading.Thread(target=keep_working, daemon=True).start()
        for pause in (0.05, 0.01, 0.02, 0.05, 0.1):
            time.sleep(pause)
            if not (child := os.fork()):
                faulthandler.dump_traceback_later(100, exit=True)
                work()
                os._exit(0)
            print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert output_of(python(script, CORPUS / "softmax", tmp_path / "m")).split() == ["0"] * 5


def test_linking_beside_large_arrays(run, tmp_path):
    script = """
        import sys, anyshape, numpy as np
        kept = [np.empty(3 << 30, np.uint8)]
        for _ in range(20):
            kept += [np.empty(1 << 18, np.uint8) for _ in range(300)]
            kept += [anyshape.load_executable(sys.argv[1]), np.empty(1 << 30, np.uint8)]
            print(kept[-2](np.ones((2, 3), "f"), np.array([0]))[2])
    """
    run.save(path := tmp_path / "m")
    assert output_of(python(script, path)).split() == ["6.0"] * 20


def test_ctrl_c_stops_a_call_between_kernels():
    """A call that reached its last kernel would fail there before Python saw the signal."""
    b = anyshape.NetBuilder()
    y = x = b.input("x", ["n", "n"])
    for _ in range(60):
        y = b.tanh(y @ x)
    run = anyshape.compile(b.build(b.gather(x, b.cast(y[0] * 1e9, "int64"))), threads=1)

    def child():
        with pytest.raises(anyshape.ExecutionError):
            run(np.ones((2, 2), "f"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt) as caught:
            run(np.ones((1000, 1000), "f"))
        assert caught.value.__context__ is None

    in_child(child)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets glibc's default")
def test_workers_do_not_take_the_default_stack():
    b = anyshape.NetBuilder()
    q = b.input("q", [8, "n", 128])
    program = b.build(b.softmax(b.matmul(q, q, transpose_y=True)) @ q)
    run, x = anyshape.compile(program, threads=3), normal(8, 300, 128) / 4
    (expected,) = anyshape.interpret(program, x)

    def child():
        libc, options = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_attr_init(options)
        libc.pthread_attr_setstacksize(options, ctypes.c_size_t(32 << 10))
        assert libc.pthread_setattr_default_np(options) == 0
        for _ in range(20):
            assert_close(*run(x), expected, atol=1e-5)

    in_child(child)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_compile_without_memory_raises_an_error():
    script = """
        import os, resource, anyshape, numpy as np
        os.environ["ANYSHAPE_CACHE_SIZE"] = "0"
        b, compile = anyshape.NetBuilder(), anyshape.compile
        weight = b.constant(np.ones((2048, 2048), "f"))
        program = b.build(b.softmax(b.input("x", ["n", 2048]) @ weight))
        for megabytes in (8, 32, 48, 64, 96, 192, 400):
            if not (child := os.fork()):
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
                try:
                    compile(program)(np.ones((2, 2048), "f"))
                except anyshape.ExecutionError:
                    os._exit(3)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    """
    statuses = output_of(python(script)).split()
    assert statuses == sorted(statuses, reverse=True) and set(statuses) == {"3", "0"}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's topology")
def test_hardware_threads_of_one_core_count_once(tmp_path, monkeypatch):
    from anyshape.runtime.system import posix

    for cpu in range(8):
        (folder := tmp_path / f"cpu{cpu}" / "topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
    monkeypatch.setattr(posix, "CPUS", tmp_path)
    monkeypatch.setattr(posix, "OWN_GROUPS", tmp_path / "absent")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 4, 5})
    assert posix.usable_cores() == 3
