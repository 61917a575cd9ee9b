"""An exported module in Node, against NumPy and Python's sessions."""

import shutil

import anyshape
import numpy as np
import pytest
from exported import in_node
from harness import assert_close, normal
from stateful import every_kind, step

pytest.importorskip("ziglang")
pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
WEIGHT = normal(3, 20)
GOOD = {"x": normal(7, 3), "wide": np.float64([0, 1, -1e22, 355]), "side": np.array([2])}


@pytest.fixture(scope="module")
def exe():
    b = anyshape.NetBuilder()
    x, wide, side = (
        b.input("x", ["n", 3]),
        b.input("wide", ["m"], "f64"),
        b.input("side", [1], "i64"),
    )
    square = b.op("expand", b.sum(x), b.op("concat", [side, side], b.constant(0)))
    outputs = x @ b.constant(WEIGHT), b.op("exp", x * 20), b.op("sin", wide), square
    return anyshape.compile(b.build(outputs, names=["product", "exp", "sin", "square"]))


@pytest.fixture(scope="module")
def module(exe, tmp_path_factory):
    paths = exe.export(tmp_path_factory.mktemp("wasm") / "réseau #1", "wasm")
    assert [x.name.partition(".")[2] for x in paths] == ["mjs", "d.mts", "wasm", "weights"]
    return paths[0]


def test_results_at_several_sizes(module):
    calls = [GOOD | {"x": normal(n, 3)} for n in (0, 1, 3000)]
    for call, found in zip(
        calls, in_node(module, "return (await open()).map(given)", calls), strict=True
    ):
        assert_close(found["product"], call["x"] @ WEIGHT, atol=1e-5)
        assert_close(found["exp"], np.exp((call["x"] * 20).astype("d")).astype("f"), 3e-7, 1e-37)
        assert_close(found["sin"], np.sin(call["wide"]), 5e-16, 0)


def test_bad_inputs_get_the_messages_of_python(exe, module):
    changes = [{"x": normal(2, 4)}, {"x": normal(3)}, {"x": np.zeros((1, 3))}, {"y": normal(1)}]
    calls = [*(GOOD | x for x in changes), {"x": GOOD["x"]}, GOOD | {"side": np.array([1 << 40])}]
    body = "const model = await open(); return Promise.all(given.map((x) => failure(model.run(x))))"
    for call, (_, message) in zip(calls, in_node(module, body, calls), strict=True):
        with pytest.raises(anyshape.Error) as expected:
            exe(**call)
        assert message == str(expected.value)


def test_the_limit_of_memory_and_the_end_of_a_model(module):
    body = """
        const model = await open(), found = [];
        const side = { data: BigInt64Array.of(40000n), dims: [1] };
        found.push(await failure(model.run({ ...given, side })));
        found.push(await failure(model.run({ ...given, x: { data: given.x.data, dims: [8, 3] } })));
        const { square } = await model.run(given);
        model.close();
        return [...found, await failure(model.run(given)), square];"""
    memory, short, closed, square = in_node(module, body, GOOD)
    assert memory[0] == 6 and "6,400,000,000 bytes" in memory[1] and "at most 4 GiB" in memory[1]
    assert short[1] == 'input "x" has 21 elements, but its dims are [8, 3]'
    assert closed[1] == "the model is closed"
    assert_close(square, np.full((2, 2), GOOD["x"].sum()))


def test_bad_files(module):
    body = """
        const bytes = given.data, flipped = bytes.map((x, n) => x ^ (n === 70));
        const sources = [bytes, bytes.subarray(0, 100), flipped, "no.weights"];
        const files = [...sources.map((weights) => ({ weights })), { wasm: bytes }];
        return Promise.all(files.map((x) => failure(open(x))));"""
    whole, *found = in_node(module, body, np.fromfile(module.with_suffix(".weights"), np.uint8))
    assert whole is None
    for (status, message), cause in zip(
        found, ["truncated", "damaged", "no.weights", "magic"], strict=True
    ):
        assert status == 4 and cause in message


def test_sessions(tmp_path):
    exe, first = every_kind(["cache", "window", "table"]), {"cache": normal(2, 2, 3)}
    calls = [dict(zip(["x", "at", "late"], step(n))) for n in (3, 40, 1)]
    body = """
        const session = await (await open()).session(given.first), outputs = [];
        for (const call of given.calls) {
          await failure(session.run({ ...call, late: { data: BigInt64Array.of(2n), dims: [1] } }));
          outputs.push((await session.run(call)).y);
        }
        const copy = await session.copy();
        await session.reset();
        const refusal = await failure(copy.truncate(1));
        return [outputs, await copy.state(), await session.state(), refusal];"""
    module = exe.export(tmp_path / "net", "wasm")[0]
    outputs, last, reset, refusal = in_node(module, body, {"first": first, "calls": calls})
    session = exe.session(first)
    for call, found in zip(calls, outputs, strict=True):
        assert_close(found, *session(**call), atol=1e-4)
    for name, state in session.state.items():
        assert_close(last[name], state)
    assert_close(reset["cache"], first["cache"])
    assert "held then is gone" in refusal[1]


def test_a_quantised_ragged_program(tmp_path):
    b = anyshape.NetBuilder()
    program = b.build(b.input("x", ["n", 256]) @ b.constant(normal(256, 128)))
    samples = [normal(64, 256, seed=n) for n in range(4)]
    exe = anyshape.compile(anyshape.quantize(program, samples, 0.05, cpu="avx2"), ragged=True)
    calls = [{"x": normal(n, 256)} for n in (3, 0, 17)]
    body = "return (await (await open()).map(given)).map((x) => x.out_0);"
    found = in_node(exe.export(tmp_path / "net", "wasm")[0], body, calls)
    for y, call in zip(found, calls, strict=True):
        assert_close(y, *exe(call), atol=1e-4)
