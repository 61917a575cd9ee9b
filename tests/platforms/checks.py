"""What must work on every platform. `run` gives this file to pytest on the foreign ones."""

import json
import os
import platform
import signal
import threading
import time

import anyshape
import numpy as np
import pytest
from anyshape.cli import main, opt
from anyshape.lowering.cpu.families import cpu_named
from harness import assert_close, normal
from paddle_corpus import CORPUS, NAMES, runs


def check_runs(name, run):
    case = json.loads((CORPUS / name / "case.json").read_text())
    for inputs, outputs in runs(CORPUS / name):
        for found, expected in zip(run(*inputs), outputs, strict=True):
            assert_close(found, expected, case["rtol"], case["atol"])


@pytest.mark.parametrize("name", NAMES)
def test_corpus(name):
    check_runs(name, anyshape.compile(anyshape.load(CORPUS / name), threads=2))


def test_an_executable_from_x86_linux():
    with pytest.warns(UserWarning, match="compil"):
        check_runs("softmax", anyshape.load_executable(os.environ["ANYSHAPE_SAVED"]))


def test_products_on_threads_with_tails():
    b = anyshape.NetBuilder()
    run = anyshape.compile(b.build(b.input("x", ["m", "k"]) @ b.input("y", ["k", "n"])), threads=2)
    for m, k, n in [(1, 1, 1), (7, 5, 3), (101, 67, 131)]:
        x, y = normal(m, k), normal(k, n)
        assert_close(run(x, y)[0], (x.astype("f8") @ y).astype("f"), 1e-4, 1e-4)


def test_saving_over_a_file_that_is_loaded_and_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(cache := tmp_path / "cache"))
    monkeypatch.delenv("ANYSHAPE_CACHE_SIZE")
    path, program = tmp_path / "modèle.anyshape", anyshape.load(CORPUS / "swiglu")
    anyshape.compile(program).save(path)
    loaded, entries = anyshape.load_executable(path), {x: x.stat().st_ino for x in cache.rglob("*")}
    anyshape.compile(program).save(path)
    assert entries and entries == {x: x.stat().st_ino for x in cache.rglob("*")}
    check_runs("swiglu", loaded)
    check_runs("swiglu", anyshape.load_executable(path))


def test_ctrl_c_stops_a_loop():
    b = anyshape.NetBuilder()
    x = b.input("x", [])
    run = anyshape.compile(b.build(b.while_loop(x > 0, [x], lambda y: (y > 0, y + 1))))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        run(np.float32(1))
    assert time.monotonic() - start > 0.2 and run(np.float32(-1))[0] == -1


def test_the_commands(tmp_path, capsys):
    model, text = str(CORPUS / "swiglu"), str(tmp_path / "m.mlir")
    assert main.main(["import", model, "-o", text]) == 0
    assert opt.main([text, "-p", "to-primitives"]) == 0
    assert main.main(["run", text]) == 0
    assert main.main(["explain", text, "-o", str(tmp_path / "r.html")]) == 0
    assert "cinn_op." in capsys.readouterr().out and (tmp_path / "r.html").stat().st_size


@pytest.mark.skipif(platform.machine() != "aarch64", reason="these are Arm's instructions")
@pytest.mark.parametrize(("cpu", "instruction"), [("neon_dot", "sdot"), ("neon_bf16", "bfdot")])
def test_dot_product_instructions(cpu, instruction):
    """QEMU's default CPU has both."""
    assert cpu_named().name == "neon_bf16"
    rng, b = np.random.default_rng(0), anyshape.NetBuilder()
    weight = rng.integers(-128, 128, (70, 37)).astype("f" if instruction == "bfdot" else "i1")
    x = b.input("x", ["n", 70], weight.dtype)
    wide = [
        b.cast(y, "float32" if instruction == "bfdot" else "int32") for y in (x, b.constant(weight))
    ]
    program = b.build(wide[0] @ wide[1])
    options = {"cpu": cpu, "precision": "bf16" if instruction == "bfdot" else None}
    assert instruction in anyshape.emit(program, "asm", **options)
    run = anyshape.compile(program, threads=2, **options)
    for rows in 1, 13:
        x = rng.integers(-128, 128, (rows, 70)).astype(weight.dtype)
        np.testing.assert_array_equal(run(x)[0], x.astype("i8") @ weight.astype("i8"))
