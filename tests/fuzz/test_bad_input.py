"""Limits, damaged files, exhausted memory and Ctrl-C."""

import json
import os
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import anyshape
import mutations
import numpy as np
import pytest
from anyshape.dialects import limits
from anyshape.driver.builds import background
from anyshape.driver.ir.files import parse_program
from anyshape.lowering.cpu import objects
from anyshape.shape_infer.parser import parse_dim
from command import CORPUS, output_of, python
from harness import assert_close, in_child
from soak import soak

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it asks Linux about memory")
NAMES = [f"a{n}" for n in range(2000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(" * 99 + "n" + ")" * 99, "nested more than 40 deep"),
        ("+".join(NAMES), "more than 1000 operands"),
        ("//".join(NAMES[:99]), "more than 40 factors"),
        (f"max({','.join(NAMES[:200])})", "more than 100 operands"),
        ("*".join(f"({x} + 1)" for x in NAMES[:30]), "more than 512 terms"),
        ("*".join(["9" * 40] * 30), "more than 1024 bits"),
    ],
    ids=lambda x: x[:20],
)
def test_limits_on_sizes(text, message):
    with pytest.raises(anyshape.ShapeError, match=message):
        parse_dim(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%0 = pd_op.exp %1\n" * (limits.MAX_OPS + 1), "more than 200,000 ops"),
        ("builtin.module {" * 50_000, "nested too deeply"),
        (f'%0 = pd_op.data {{name = "x"}} : !sym.tensor<{[1] * 17}, f32>', "rank 17 is above"),
        ('%0 = pd_op.data {name = "never closed' + " and long" * 20, "closing string literal"),
        ("%0 = arith.constant dense<1.0> : tensor<999999999xf32>", "at most 1,048,576 elements"),
    ],
    ids=lambda x: x[:20],
)
def test_limits_on_ir(text, message):
    with pytest.raises(anyshape.Error, match=f"(?s)bad.mlir.*{message}"):
        parse_program(text, "bad.mlir")


def test_limits_on_a_paddle_program(tmp_path, monkeypatch):
    document = json.loads((CORPUS / "softmax" / "model.json").read_text())
    for _ in range(limits.MAX_DEPTH + 1):
        ops = [{"#": "1.while", "regions": document["program"]["regions"]}]
        document["program"]["regions"] = [{"blocks": [{"ops": ops}]}]
    (tmp_path / "deep.json").write_text(json.dumps(document))
    with pytest.raises(anyshape.UnsupportedError, match=r"deep\.json: .* nested more than 32 deep"):
        anyshape.load(tmp_path)
    monkeypatch.setattr(limits, "MAX_OPS", 10)
    with pytest.raises(anyshape.UnsupportedError, match=r"model\.json: .* more than 10 ops"):
        anyshape.load(CORPUS / "mlp")


def loops(depth):
    b = anyshape.NetBuilder()
    x, again = b.input("x", ["n"]), b.input("again", [], "bool")

    def nested(x, depth):
        return b.while_loop(again, [x], lambda y: [again, nested(y, depth - 1)])[0] if depth else -x

    return b.build(nested(x, depth))


def test_the_limit_on_nested_loops():
    assert loops(limits.MAX_DEPTH).outputs[0].name
    with pytest.raises(anyshape.UnsupportedError, match="nested more than 32 deep"):
        loops(limits.MAX_DEPTH + 1)


def test_overflow_and_exhausted_memory_are_errors():
    b = anyshape.NetBuilder()
    (n, _) = b.input("x", ["n", 0]).shape
    run = anyshape.compile(b.build(b.fill_constant([n, n], 1.0)))
    with pytest.raises(anyshape.ShapeError, match="needs more than 64 bits"):
        run(np.empty((1 << 32, 0), np.float32))
    with pytest.raises(anyshape.ExecutionError, match="out of memory"):
        run(np.empty((1 << 28, 0), np.float32))
    assert_close(*run(np.empty((2, 0), np.float32)), np.ones((2, 2), np.float32))


def test_a_huge_constant_is_not_folded():
    b = anyshape.NetBuilder()
    run = anyshape.compile(b.build(b.exp(b.fill_constant([1 << 55], 1.0))))
    with pytest.raises(anyshape.ExecutionError, match="out of memory"):
        run()


def _interrupt_a_loop():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    run, x = anyshape.compile(loops(1)), np.ones(3, np.float32)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        run(x, np.array(True))
    assert_close(*run(x, np.array(False)), x)


def test_ctrl_c_stops_an_endless_loop():
    in_child(_interrupt_a_loop, patience=60)


def test_ctrl_c_stops_code_generation(monkeypatch, request):
    # A background job starts with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    started, main, real = [], threading.get_ident(), objects.code_generator

    def interrupt(job):
        if not started:
            signal.pthread_kill(main, signal.SIGINT)
        started.append(job)
        return job()

    monkeypatch.setattr(background, "thread_count", lambda _: 1)
    monkeypatch.setattr(objects, "code_generator", lambda *xs: partial(interrupt, real(*xs)))
    with pytest.raises(KeyboardInterrupt):
        anyshape.compile(anyshape.load(CORPUS / "mlp"))
    assert 1 <= len(started) < 4


@LINUX
def test_mutated_inputs_give_a_result_or_an_error():
    count = 4 * int(os.environ.get("ANYSHAPE_FUZZ", "25"))
    script = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    tally = json.loads(output_of(python(script, Path(mutations.__file__), count), None))
    assert tally["results"] > 0 and tally["errors"] + tally["results"] == count


@LINUX
def test_memory_stays_flat_over_many_calls_from_many_threads():
    resident = list(soak(20 * int(os.environ.get("ANYSHAPE_FUZZ", "200"))))
    assert resident[-1] - resident[4] < 4


def test_a_thread_compiles_after_the_main_one_has_ended():
    script = """
        import threading
        import anyshape, numpy as np
        compile, b = anyshape.compile, anyshape.NetBuilder()
        def work():
            threading.main_thread().join()
            print(*compile(b.build(-b.input("x", [])))(np.float32(2)))
        threading.Thread(target=work).start()
    """
    assert output_of(python(script)) == "-2.0\n"
