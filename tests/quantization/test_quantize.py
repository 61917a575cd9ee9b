"""`anyshape.quantize`, held against NumPy in f64 and the interpreter on the original program."""

import json
import re

import anyshape
import numpy as np
import pytest
from anyshape.lowering.cpu.families import cpu_named
from anyshape.quantization import calibration, layer_reports, schemes
from anyshape.quantization.layers import layers_of
from anyshape.quantization.rewriting import Rewriter
from anyshape.quantization.rounding import round_weight
from anyshape.transforms.precision.formats import INT4
from command import cli
from harness import assert_close, normal

WIDTH = 96
MIXING = normal(12, WIDTH) / 3
FIRST, SECOND = normal(WIDTH, 160) / 10, normal(160, 128) / 12


def error(found, exact):
    return np.linalg.norm(np.float64(found) - exact) / np.linalg.norm(np.float64(exact))


def tokens(seed, rows=64):
    """Correlated channels with a mean, of which one is an outlier, as in a transformer."""
    x = normal(rows, 12, seed=seed) @ MIXING + normal(rows, WIDTH, seed=seed) / 4 + 1
    x[:, 5] *= 20
    return x


SAMPLES = [tokens(n, 40 + 8 * n) for n in range(8)]


def mlp():
    b = anyshape.NetBuilder()
    hidden = b.relu(b.input("x", ["rows", WIDTH]) @ b.constant(FIRST))
    return b.build(hidden @ b.constant(SECOND))


def exact_mlp(x):
    return np.maximum(np.float64(x) @ FIRST, 0) @ SECOND


def precisions(program):
    return [x.precision for x in layer_reports(program)]


@pytest.fixture(scope="module")
def quantized():
    return anyshape.quantize(mlp(), SAMPLES, max_error=0.03, cpu="avx2")


@pytest.fixture(scope="module")
def executable(quantized):
    return anyshape.compile(quantized)


def test_the_budget_holds_at_other_sizes(quantized, executable):
    assert (quantized.inputs, quantized.outputs) == (mlp().inputs, mlp().outputs)
    assert precisions(quantized) == ["int8 x small sums"] * 2
    assert sum(x.share for x in layer_reports(quantized)) == pytest.approx(1, abs=1e-4)
    assert sum(x.nbytes for x in quantized.weights.values()) < 0.3 * (FIRST.nbytes + SECOND.nbytes)
    for rows in (1, 7, 301):
        x = tokens(99, rows)
        assert 1e-4 < error(executable(x)[0], exact_mlp(x)) < 0.03
    assert executable(tokens(0, 0))[0].shape == (0, 128)


def test_a_tighter_budget_gets_wider_arithmetic():
    program, x = anyshape.quantize(mlp(), SAMPLES, max_error=0.002, cpu="avx2"), tokens(99)
    assert precisions(program) == ["int16"] * 2
    assert error(anyshape.compile(program)(x)[0], exact_mlp(x)) < 0.002


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("avx2", "vpmaddubsw"), ("avx512_vnni", "vpdpbusd"), ("neon_dot", "sdot")],
)
def test_the_integer_instructions_are_used(quantized, cpu, instruction):
    assert instruction in anyshape.emit(quantized, "asm", cpu=cpu)


def test_costs_are_those_of_the_cpu():
    assert precisions(anyshape.quantize(mlp(), SAMPLES, 0.03, cpu="avx512_vnni")) == ["int8"] * 2
    with pytest.warns(UserWarning, match="would be faster in less precision on neon"):
        anyshape.quantize(mlp(), [tokens(0, 500)], 0.03, cpu="neon")


def test_inputs_far_from_the_samples_are_not_clipped(executable):
    x = tokens(99, 6) * np.float32([1e-20, 1e-4, 1, 1e4, 1e20, -300])[:, None]
    for found, exact in zip(executable(x)[0], exact_mlp(x)):
        assert error(found, exact) < 0.04
    x = normal(20, WIDTH)
    x[:, 17] *= 1000
    assert error(executable(x)[0], exact_mlp(x)) < 0.06


def test_zeros_stay_zeros_and_a_nan_stays_in_its_row(executable):
    x = tokens(99, 4)
    x[0], x[1, 3], x[2, 3] = 0, np.nan, np.inf
    (y,) = executable(x)
    assert not y[0].any() and np.isnan(y[1]).all() and not np.isfinite(y[2]).any()
    assert_close(y[3:], executable(x[3:])[0])


def test_it_prints_and_saves(quantized, executable, tmp_path):
    again, x = anyshape.parse(str(quantized), quantized.weights), tokens(99)
    assert layer_reports(again) == layer_reports(quantized)
    anyshape.compile(again).save(tmp_path / "m.anyshape")
    assert_close(anyshape.load_executable(tmp_path / "m.anyshape")(x)[0], executable(x)[0])
    assert error(anyshape.interpret(again, x)[0], executable(x)[0]) < 1e-3


def test_the_sensitive_layer_stays_wider():
    """The first output is the small difference of two products."""
    b = anyshape.NetBuilder()
    x = b.input("x", ["rows", WIDTH])
    near = FIRST + normal(WIDTH, 160, seed=1) / 200
    program = b.build(x @ b.constant(FIRST) - x @ b.constant(near), x @ b.constant(FIRST * 2))
    found, x = anyshape.quantize(program, SAMPLES, 0.02, cpu="avx2"), tokens(99)
    assert [x[:5] for x in precisions(found)] == ["int16", "int16", "int8 "]
    assert error(anyshape.compile(found)(x)[0], x @ np.float64(FIRST - near)) < 0.02


def test_a_metric_takes_the_place_of_the_norm():
    def largest(exact, found):
        return np.abs(exact[0] - found[0]).max()

    program, x = anyshape.quantize(mlp(), SAMPLES, 0.02, metric=largest, cpu="avx2"), tokens(99)
    assert set(precisions(program)) == {"int16"}
    assert largest([exact_mlp(x)], anyshape.compile(program)(x)) < 0.02


def test_a_budget_that_nothing_meets_leaves_the_program():
    program = mlp()
    text = str(program)
    with pytest.warns(
        UserWarning, match="no narrower layer keeps the error within 1e-09.*unchanged"
    ):
        assert anyshape.quantize(program, SAMPLES, 1e-9, cpu="avx2") is program
    assert str(program) == text


@pytest.mark.parametrize(("weights", "ratio"), [("int4", 0.5), ("int8", 1)])
def test_samples_give_better_codes_of_the_same_size(weights, ratio):
    calibrated = anyshape.compile(anyshape.quantize(mlp(), SAMPLES, weights=weights))
    plain, x = anyshape.compile(mlp(), weights=weights), tokens(99, 200)
    assert sum(x.nbytes for x in calibrated._weights) == sum(x.nbytes for x in plain._weights)
    errors = [error(run(x)[0], exact_mlp(x)) for run in (calibrated, plain)]
    # Most of the error at 8 bits is that of the activations, which no codes can lessen.
    assert errors[0] < ratio * errors[1]


def test_compile_searches_its_scales_without_samples():
    """The identity's rows round exactly, so they give back the weight."""
    b, weight = anyshape.NetBuilder(), np.concatenate([FIRST[:32], np.zeros((32, 1), "f")], 1)
    program = b.build(b.input("x", ["rows", 32]) @ b.constant(weight))
    (found,) = anyshape.compile(program, weights="int4")(np.eye(32, dtype=np.float32))
    scales = FIRST[np.abs(FIRST[:32]).argmax(0), np.arange(160)] / -8
    nearest = np.minimum(np.rint(FIRST[:32] / scales), 7) * scales
    assert not found[:, -1].any()
    assert error(found, weight) < 0.98 * error(nearest, FIRST[:32])


def test_error_feedback_corrects_the_bias():
    x = np.concatenate(SAMPLES)
    statistics = calibration.Statistics(np.abs(x).max(0)[None], (x.T @ x)[None, None], len(x))
    mean, weight = tokens(99, 2000).mean(0), FIRST[None, None]
    fed, plain = (round_weight(weight, INT4, x).decoded() - weight for x in (statistics, None))
    assert np.linalg.norm(mean @ fed) < 0.5 * np.linalg.norm(mean @ plain)


def test_statistics_keep_within_their_memory(monkeypatch):
    monkeypatch.setattr(calibration, "MAX_GRAM_BYTES", 1)
    monkeypatch.setattr(calibration, "MIN_GRAM_WIDTH", 64)
    seen, rounding = [], "anyshape.quantization.quantizer.round_weight"
    monkeypatch.setattr(rounding, lambda *args: seen.append(args[2]) or round_weight(*args))
    anyshape.quantize(mlp(), SAMPLES, weights="int4")
    hidden = np.pad(np.maximum(np.concatenate(SAMPLES) @ FIRST, 0), [(0, 0), (0, 2)])
    blocks = hidden.reshape(-1, 3, 54)
    assert_close(seen[1].gram[0], np.einsum("rbi,rbj->bij", blocks, blocks), 1e-3, 1e-3)
    assert_close(seen[1].peaks[0], hidden.max(0)[:160], 1e-4, 1e-5)
    assert seen[1].rows == len(hidden)


def test_a_large_model_is_calibrated_in_eight_bits(monkeypatch):
    usual = anyshape.quantize(mlp(), SAMPLES, weights="int4")
    monkeypatch.setattr(calibration, "MAX_FLOAT_BYTES", 0)
    lean, x = anyshape.quantize(mlp(), SAMPLES, weights="int4"), tokens(99, 200)
    errors = [error(anyshape.interpret(program, x)[0], exact_mlp(x)) for program in (lean, usual)]
    assert errors[0] != errors[1] and errors[0] < 1.1 * errors[1]


def spellings():
    """Products and convolutions in many forms, and inputs for them."""
    b = anyshape.NetBuilder()
    x, image = b.input("x", ["b", 3, 37]), b.input("image", ["n", 36, "h", 7])
    outputs = [
        b.matmul(x, b.constant(normal(20, 37)), transpose_y=True),
        b.constant(normal(9, 37)) @ b.transpose(x, perm=(0, 2, 1)),
        b.transpose(x, perm=(1, 0, 2)) @ b.constant(normal(3, 37, 10)),
        b.cast(x, dtype="f16") @ b.constant(normal(37, 11, dtype=np.float16)),
        b.conv2d(image, b.constant(normal(10, 36, 3, 2)), paddings=(1, 2), strides=(2, 1)),
        b.conv2d(image, b.constant(normal(10, 36, 1, 1))),
        b.conv2d(image, b.constant(normal(12, 18, 3, 3)), paddings=(1, 1), groups=2),
        b.conv2d(image, b.constant(normal(12, 6, 3, 3)), paddings=(1, 1), groups=6),
    ]
    sizes = np.float32([1, 1000])[:, None, None, None]
    return b.build(outputs), [normal(5, 3, 37) + 1, (normal(2, 36, 6, 7) + 1) * sizes]


def rewritten(program, scheme, smooths=True):
    program = anyshape.run_passes(program, ["to-primitives"])
    rewriter, layers = Rewriter(program.weights), layers_of(program.module)
    for layer in layers:
        weight = layer.weight_array(program.weights)
        smoothing = np.random.default_rng(0).uniform(0.7, 1, weight.shape[::2]).astype(np.float32)
        smoothing = smoothing if smooths else None
        rewriter.rewrite(layer, scheme, round_weight(weight, scheme, None, smoothing))
    return anyshape.Program(program.module, {**program.weights, **rewriter.weights}), len(layers)


@pytest.mark.parametrize(
    ("scheme", "most"),
    [(schemes.BF16, 0.005), (schemes.INT16, 0.001), (schemes.INT16_INT8, 0.012),
     (schemes.INT8, 0.02), (schemes.INT8_INT7, 0.03), (INT4, 0.15)],
    ids=lambda x: getattr(x, "name", x),
)  # fmt: skip
def test_each_scheme_takes_each_spelling(scheme, most):
    program, inputs = spellings()
    narrow, count = rewritten(program, scheme)
    assert count == 8
    is_compiled = scheme in (schemes.INT16, schemes.INT8_INT7)
    found = (
        anyshape.compile(narrow)(*inputs) if is_compiled else anyshape.interpret(narrow, *inputs)
    )
    for y, exact in zip(found, anyshape.interpret(program, *inputs), strict=True):
        assert (y.shape, y.dtype) == (exact.shape, exact.dtype)
        assert max(map(error, y, exact)) < most


@pytest.mark.parametrize("scheme", [schemes.INT16, schemes.INT16_INT8, schemes.INT8])
@pytest.mark.parametrize("depth", [2, 2048, schemes.MAX_DEPTH])
def test_the_largest_sums_fit(scheme, depth):
    b, x = anyshape.NetBuilder(), np.ones((1, depth), np.float32)
    program = b.build(
        b.input("x", ["m", depth]) @ b.constant(np.tile(np.float32([1, -1]), (depth, 1)))
    )
    (y,) = anyshape.interpret(rewritten(program, scheme)[0], x)
    assert_close(y, np.float32([[depth, -depth]]), rtol=0.01)


@pytest.mark.parametrize("cpu", ["host", "avx2", "sse2"])
def test_small_sums_hold_the_largest_activations(cpu):
    """Weights of one sign by codes of 255 fill each i16. The depths take one pass and several."""
    if cpu == "avx2" and not cpu_named(cpu).runs_here:
        pytest.skip("needs AVX2")
    b, depths = anyshape.NetBuilder(), (16, 48, 3344)
    weights = [np.hstack([normal(k, 20), abs(normal(k, 7)), -np.ones((k, 2), "f")]) for k in depths]
    xs = [b.input(f"x{k}", ["m", k]) for k in depths]
    program = b.build([b.relu(x) @ b.constant(w) for x, w in zip(xs, weights)])
    narrow, _ = rewritten(program, schemes.INT8_SMALL_SUMS, smooths=False)
    assert "_chain4" in anyshape.emit(narrow, "llvm", cpu="avx2")
    executable = anyshape.compile(narrow, cpu=cpu)
    for rows in (0, 1, 2, 3, 50):
        inputs = [np.vstack([np.ones((1, k), "f"), normal(rows, k)])[:rows] for k in depths]
        results = zip(executable(*inputs), anyshape.interpret(narrow, *inputs), inputs, weights)
        for y, same, x, w in results:
            assert_close(y, same, rtol=1e-5, atol=1e-5)
            assert not rows or error(y, np.maximum(np.float64(x), 0) @ w) < 0.03


def test_error_feedback_keeps_sums_small():
    x, weight = np.float32(tokens(0, 400)), FIRST.reshape(1, 1, WIDTH, -1)
    statistics = calibration.Statistics(abs(x).max(0)[None], (x.T @ x)[None, None], len(x))
    codes = round_weight(weight, schemes.INT8_SMALL_SUMS, statistics).codes.astype(int)
    runs = codes.reshape(-1, 4, 2, 2, codes.shape[-1])
    assert max(np.maximum(x, 0).sum((1, 3)).max() for x in (runs, -runs)) == 128


def test_it_runs_ragged(quantized, executable):
    calls = [(tokens(n, rows),) for n, rows in enumerate((3, 0, 17, 1))]
    for (y,), call in zip(anyshape.compile(quantized, ragged=True).map(calls), calls, strict=True):
        assert_close(y, executable(*call)[0])


def test_a_network_of_convolutions():
    b = anyshape.NetBuilder()
    x = b.relu(
        b.conv2d(
            b.input("x", ["n", 32, "h", "w"]), b.constant(normal(64, 32, 3, 3)), paddings=(1, 1)
        )
    )
    program = b.build(b.conv2d(x, b.constant(normal(96, 64, 1, 1))))
    samples = [{"x": normal(1, 32, 9, 8 + n) + 1} for n in range(4)]
    found, x = anyshape.quantize(program, samples, 0.05, cpu="avx2"), normal(2, 32, 5, 13) + 1
    assert precisions(found) == ["int8 x small sums"] * 2
    assert error(anyshape.compile(found)(x)[0], anyshape.interpret(program, x)[0]) < 0.05


@pytest.mark.parametrize("goal", [{"max_error": 0.03}, {"weights": "int8"}])
def test_it_takes_state_and_keeps_a_tied_table(goal):
    b = anyshape.NetBuilder()
    table = b.constant(normal(700, WIDTH))
    x = b.index_select(table, b.input("ids", ["n"], "i64")) @ b.constant(FIRST[:, :WIDTH].copy())
    present = b.concat([b.input("past", ["p", WIDTH]), x], axis=0)
    scores = b.matmul(b.mean(present, axis=(0,), keepdim=True), table, transpose_y=True)
    program = b.build(scores, present)
    samples = [(np.arange(n, 700, 9), normal(n, WIDTH)) for n in range(4)]
    found = anyshape.quantize(program, samples, **goal)
    assert "f32" not in precisions(found)
    session = anyshape.compile(found, state={"past": found.outputs[1].name}).session()
    session(np.array([3, 4]))
    exact = anyshape.interpret(program, np.array([3, 4, 5]), normal(0, WIDTH))[0]
    assert error(session(np.array([5]))[0], exact) < 0.036
    if "weights" in goal:
        assert sum(x.nbytes for x in found.weights.values()) < 1.2 * (700 + WIDTH) * WIDTH


def test_four_bit_layers_with_one_input_merge_under_state():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", WIDTH])
    present = b.concat([b.input("past", ["p", 160]), x @ b.constant(FIRST)], axis=0)
    program = b.build(x @ b.constant(normal(WIDTH, 24)), present)
    found = anyshape.quantize(program, [(x, normal(0, 160)) for x in SAMPLES], weights="int4")
    state, x = {"past": found.outputs[1].name}, tokens(9, 5)
    merged = anyshape.run_passes(found, ["cinn-merge-products"])
    assert str(merged).count("block_product") == 1
    (y,) = anyshape.compile(found, state=state).session()(x)
    assert_close(y, anyshape.interpret(found, x, normal(0, 160))[0], rtol=1e-3, atol=1e-3)


def test_a_layer_in_a_loop_from_one_sample():
    b, weight = anyshape.NetBuilder(), FIRST[:, :WIDTH].copy()
    x, count, w = b.input("x", ["rows", WIDTH]), b.input("count", [], "i64"), b.constant(weight)
    _, y = b.while_loop(count > 0, [count, x], lambda n, x: [n > 1, n - 1, x @ w])
    found = anyshape.quantize(b.build(y), [(tokens(0), np.array(2))], 0.02, cpu="avx2")
    assert precisions(found)[0].startswith("int")
    x = tokens(99)
    assert error(anyshape.compile(found)(x, np.array(2))[0], np.float64(x) @ weight @ weight) < 0.02


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "there are no samples"),
        (None, {}, "there are no samples"),
        (SAMPLES[0], {}, "samples must be a list of calls, not a ndarray"),
        ([tokens(0, 0)], {}, "the inputs of all samples are empty"),
        ([SAMPLES[0], SAMPLES[0] * np.nan], {}, 'sample 1: input "x" holds NaN'),
        ([np.float64(SAMPLES[0])], {}, 'sample 0: input "x" must have dtype float32'),
        ([normal(3, 95)], {}, "sample 0: .*95"),
        ([{"y": SAMPLES[0]}], {}, 'sample 0: expected 1 input .x., but "y"'),
        (SAMPLES, {"max_error": None}, "give either max_error= or weights="),
        (SAMPLES, {"weights": "int4"}, "give either max_error= or weights="),
        (SAMPLES, {"max_error": None, "weights": "int3"}, "there is no weights='int3'"),
        (SAMPLES, {"max_error": -1}, "max_error must be a finite number"),
        (SAMPLES, {"max_error": np.nan}, "max_error must be a finite number"),
        (SAMPLES, {"metric": "kl"}, "metric must be a function"),
        (SAMPLES, {"metric": lambda *_: None}, "metric must give one number"),
        (SAMPLES, {"cpu": "z80"}, "there is no CPU 'z80'"),
    ],
)
def test_bad_input(samples, options, message):
    with pytest.raises(anyshape.Error, match=message):
        anyshape.quantize(mlp(), samples, **{"max_error": 0.03, "cpu": "avx2"} | options)


def test_outputs_that_are_not_floats_need_a_metric():
    b = anyshape.NetBuilder()
    program = b.build(b.argmax(b.input("x", ["rows", WIDTH]) @ b.constant(FIRST), axis=1))
    with pytest.raises(anyshape.InputError, match="no float output"):
        anyshape.quantize(program, SAMPLES, 0.1)
    found = anyshape.quantize(program, SAMPLES, 0.1, metric=lambda x, y: np.mean(x[0] != y[0]))
    x = tokens(99, 400)
    assert precisions(found) != ["f32"]
    assert np.mean(anyshape.compile(found)(x)[0] != (x @ FIRST).argmax(1)) < 0.12


def test_the_command(tmp_path):
    from anyshape.driver.ir.files import write_program

    write_program(mlp(), model := tmp_path / "modèle.mlir")
    (folder := tmp_path / "my calls").mkdir()
    words = "quantize", model, "--samples", folder, "--max-error", 0.03, "--cpu", "avx2"
    words += "-o", (small := tmp_path / "small.mlir")
    assert "this folder has no .npz file" in cli(*words, status=1)
    for n, x in enumerate(SAMPLES):
        np.savez(folder / f"{n}.npz", x=x)
    assert re.search(r"PRECISION +PERCENT OF ERROR\n.*int8 x small sums +\d", cli(*words))
    layers = json.loads(cli("explain", small, "--json"))["layers"]
    assert [x["precision"] for x in layers] == ["int8 x small sums"] * 2
    x = tokens(99)
    assert error(anyshape.compile(anyshape.load(small))(x)[0], exact_mlp(x)) < 0.03
    np.savez(folder / "bad.npz", x=x * np.nan)
    assert 'bad.npz: input "x" holds NaN' in cli(*words, status=1)
