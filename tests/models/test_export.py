"""Exported models: the whole corpus, other machines, other toolchains and the examples."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyshape
import numpy as np
import pytest
from command import cli
from exported import DRIVERS, Failure, in_node, run_driver, sanitized_driver
from harness import assert_close, normal
from paddle_corpus import CORPUS, NAMES, runs

EXAMPLES = Path(__file__).parents[2] / "examples"
ZIG_CC = sys.executable, "-m", "ziglang", "cc", "-O2", "-I."


def require(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def assert_matches(name, found, outputs):
    case = json.loads((CORPUS / name / "case.json").read_text())
    for x, expected in zip(found, outputs, strict=True):
        assert x.itemsize == expected.itemsize
        is_bits = x.dtype.kind == "u" and expected.dtype.kind in "bfV"
        assert_close(x.view(expected.dtype) if is_bits else x, expected, case["rtol"], case["atol"])


@pytest.mark.parametrize("name", NAMES)
def test_the_corpus_from_c(name, tmp_path):
    anyshape.compile(anyshape.load(CORPUS / name)).export(tmp_path / "net")
    command = sanitized_driver(tmp_path)
    for inputs, outputs in runs(CORPUS / name):
        assert_matches(name, run_driver(command, tmp_path, inputs), outputs)


@pytest.mark.parametrize("name", NAMES)
def test_the_corpus_from_node(name, tmp_path):
    cli("export", CORPUS / name, "-o", tmp_path / "net", "--target", "wasm")
    cases = list(runs(CORPUS / name))
    body = """
        const model = await open();
        const named = (call) => Object.fromEntries(model.inputs.map((x, n) => [x.name, call[n]]));
        const results = await model.map(given.map(named));
        return results.map((outputs) => model.outputs.map((x) => outputs[x.name]));"""
    results = in_node(tmp_path / "net.mjs", body, [inputs for inputs, _ in cases])
    for found, (_, outputs) in zip(results, cases, strict=True):
        assert_matches(name, found, outputs)


@pytest.mark.parametrize("weights", ["bf16", "int8", "int4"])
def test_narrow_weights(weights, tmp_path):
    b, matrix = anyshape.NetBuilder(), normal(256, 96)
    exe = anyshape.compile(b.build(b.input("x", ["n", 256]) @ b.constant(matrix)), weights=weights)
    exe.export(tmp_path / "net")
    command, module = sanitized_driver(tmp_path), exe.export(tmp_path / "web", "wasm")[0]
    assert (tmp_path / "web.weights").stat().st_size < 0.6 * matrix.nbytes
    for x in normal(1, 256), normal(37, 256):
        assert_close(*run_driver(command, tmp_path, [x]), *exe(x), atol=1e-4)
        found = in_node(module, "return (await open()).run(given)", {"x": x})
        assert_close(found["out_0"], *exe(x), atol=1e-4)


@pytest.mark.parametrize(
    ("triple", "cpus", "launcher"),
    [
        ("aarch64-linux-gnu", "neon,neon_dot", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
        ("x86_64-windows-gnu", "sse2,avx2", ["wine"]),
    ],
)
def test_other_machines(triple, cpus, launcher, tmp_path, monkeypatch):
    require(launcher[0])
    monkeypatch.setenv("WINEDEBUG", "-all")
    monkeypatch.setenv("WINEPREFIX", os.environ.get("WINEPREFIX", str(tmp_path / "wine")))
    name = "transformer_encoder"
    cli("export", CORPUS / name, "-o", tmp_path / "net", "--triple", triple, "--cpu", cpus)
    link = [*ZIG_CC, "-target", triple, DRIVERS / "driver.c", "net.o", "-o", "driver.exe"]
    subprocess.run(link, cwd=tmp_path, check=True)
    command = [*launcher, "./driver.exe"]
    for inputs, outputs in runs(CORPUS / name):
        assert_matches(name, run_driver(command, tmp_path, inputs), outputs)
    (tmp_path / "net.weights").unlink()
    with pytest.raises(Failure, match=r"net\.weights: No such file"):
        run_driver(command, tmp_path, inputs)


@pytest.mark.parametrize(
    ("triple", "target"),
    [("arm64-apple-darwin", "aarch64-macos"), ("x86_64-apple-darwin", "x86_64-macos")],
)
def test_two_objects_link_for_macos(triple, target, tmp_path):
    for name in "net", "other":
        cli("export", CORPUS / "softmax", "-o", tmp_path / name, "--triple", triple)
    link = [*ZIG_CC, "-target", target, DRIVERS / "driver.c", "net.o", "other.o", "-o", "driver"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert (tmp_path / "driver").read_bytes().startswith(b"\xcf\xfa\xed\xfe")


def test_the_header_coexists_with_dlpack_in_either_order(tmp_path):
    torch = importlib.util.find_spec("torch") or pytest.skip("needs the dlpack.h of torch")
    dlpack = Path(torch.origin).parent / "include/ATen/dlpack.h"
    cli("export", CORPUS / "softmax", "-o", tmp_path / "net")
    for names in ["net.h", dlpack], [dlpack, "net.h"]:
        lines = [*(f'#include "{x}"' for x in names), "DLManagedTensorVersioned tensor;", ""]
        (tmp_path / "both.c").write_text("\n".join(lines))
        for compiler in ["gcc", "-std=c99"], ["g++", "-std=c++17"]:
            for path in [], [f"-I{dlpack.parent}"]:
                command = [*compiler, *path, "-Wall", "-Werror", "-fsyntax-only", "both.c"]
                subprocess.run(command, cwd=tmp_path, check=True)


def test_the_types_accept_a_right_call_only(tmp_path):
    compiler = require("tsc")
    cli("export", EXAMPLES / "encoder", "-o", tmp_path / "net", "--target", "wasm")
    (tmp_path / "use.mts").write_text("""
        import { open } from "./net.mjs";
        const model = await open();
        const input_ids = { data: BigInt64Array.of(5n), dims: [1, 1] };
        const { out_1 } = await model.run({ input_ids });
        const pooled: Float32Array = out_1.data;
        // @ts-expect-error
        await model.run({ input_ids: { data: pooled, dims: [1, 1] } });""")
    flags = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"]
    subprocess.run([compiler, *flags, "use.mts"], cwd=tmp_path, check=True)


def test_the_c_example(tmp_path):
    subprocess.run([require("cmake"), "-S", EXAMPLES / "c", "-B", tmp_path], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    printed = subprocess.check_output(["./encode", "net.weights", "3", "1", "4"], cwd=tmp_path)
    _, pooled = anyshape.interpret(anyshape.load(EXAMPLES / "encoder"), np.array([[3, 1, 4]]))
    assert_close(np.float32(printed.split()), pooled[0], atol=1e-5)


def test_the_page_searches_in_chromium(tmp_path):
    sync_api, browser = pytest.importorskip("playwright.sync_api"), require("chromium")
    subprocess.run([sys.executable, EXAMPLES / "search/build.py", tmp_path], check=True)
    assert (tmp_path / "net.wasm").stat().st_size <= 300_000
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        sync_api.sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(
            executable_path=browser, args=flags, chromium_sandbox=os.geteuid() != 0
        ).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        best = sync_api.expect(page.locator("li").first)
        best.to_contain_text("Knead the dough", timeout=120_000)
        page.fill("#question", "Which planet has many satellites?")
        best.to_contain_text("Jupiter", timeout=120_000)
        server.shutdown()
