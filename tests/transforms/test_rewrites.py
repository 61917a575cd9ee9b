"""Rewrites that only particular graphs meet keep their results."""

import anyshape
import numpy as np
import pytest
from anyshape import emit
from anyshape.driver.compiler import primitives_of
from anyshape.driver.pipeline import cpu_optimisations, run_passes
from anyshape.lowering.cpu.gemm.winograd import WinogradPass
from anyshape.runtime import artifact
from harness import assert_close, check, engines, normal


@pytest.mark.parametrize("read_later", [False, True])
def test_a_loop_of_scatters_changes_no_value_that_is_still_needed(read_later):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", 3])
    doubled, count = x * 2, b.constant(x.shape[0])

    def step(i, rows, total):
        place = b.reshape(i, [1])
        new = b.scatter(rows, place, b.sum(rows, [0], keepdim=True))
        return [i + 1 < count, i + 1, new, total + b.sum(rows if read_later else new, [0])]

    first = [b.constant(0), doubled, b.sum(x, [0]) * 0]
    _, rows, total = b.while_loop(count > 0, first, step)

    def expected(x):
        rows, total = x * 2, np.zeros(3, np.float32)
        for i in range(len(x)):
            before = rows.sum(0)
            rows[i] = before
            total += before if read_later else rows.sum(0)
        return [x * 2, rows, total]

    inputs = [normal(n, 3) for n in (1, 2, 9)]
    check(b.build(doubled, rows, total), [([x], expected(x)) for x in inputs], rtol=1e-4)


def test_a_product_writes_into_its_padding():
    b = anyshape.NetBuilder()
    w = normal(24, 40)
    y = b.relu(b.input("x", ["n", "m", 24]) @ b.constant(w))
    inputs = [normal(n, m, 24) for n, m in [(0, 2), (1, 1), (5, 0), (7, 13)]]
    sides = [(1, 2), (0, 3), (2, 0)]
    cases = [([x], [np.pad(np.maximum(x @ w, 0), sides, constant_values=7)]) for x in inputs]
    check(b.build(b.pad(y, 7, np.ravel(sides).tolist())), cases, atol=1e-5, narrower=True)


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_a_window_far_larger_than_its_input(kind):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", 5, "h", "w"])
    y = b.pool2d(x, [1280, 1280], pooling_type=kind, ceil_mode=True)
    inputs = [normal(n, 5, h, w) for n, h, w in [(1, 1, 1), (2, 7, 7), (1, 3, 40)]]
    pool = np.mean if kind == "avg" else np.max
    check(b.build(y), [([x], [pool(x, (2, 3), keepdims=True)]) for x in inputs])


def test_a_transpose_moves_past_views():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", "h", "w", 6])
    n, h, w, _ = x.shape
    tokens = b.reshape(b.transpose(x, [0, 3, 1, 2]), [n, 2, 3, 1, h * w])
    inputs = [normal(*shape, 6) for shape in [(0, 2, 2), (1, 1, 1), (2, 3, 5)]]
    moved = [
        x.transpose(0, 3, 1, 2).reshape(len(x), 2, 3, 1, x.shape[1] * x.shape[2]) for x in inputs
    ]
    cases = [([x], [y[..., 1:]]) for x, y in zip(inputs, moved)]
    check(b.build(b.slice(tokens, [1], [2**63 - 1], axes=[4])), cases)


def convolved(x, w):
    """A 3 x 3 convolution with a padding of 1, in f64."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwxy,fcxy->nfhw", windows, w)


def test_winograd_gives_a_number_wherever_the_plain_sum_does():
    channels = WinogradPass().channels
    b, w = anyshape.NetBuilder(), normal(channels + 8, channels, 3, 3) / 34
    y = b.conv2d(b.input("x", ["n", channels, "h", "w"]), w, paddings=[1, 1])
    program = b.build(b.tanh(y))
    assert "size = [4, 4]" in str(run_passes(cpu_optimisations(), primitives_of(program)))
    inputs = [normal(n, channels, h, w) for n, h, w in [(1, 1, 1), (2, 4, 6), (1, 7, 9), (1, 5, 5)]]
    inputs[1][1, 3, 0, 5], inputs[2][0, 3, 3, 3], inputs[2][0, 9, 6, 0] = np.inf, -np.inf, np.nan
    inputs[3][0, 5, 1:4, 1:4] = np.finfo(np.float32).min
    cases = [([x], [np.tanh(convolved(x, w)).astype(np.float32)]) for x in inputs]
    check(program, cases, atol=2e-5, narrower=True)


def unusual_filters():
    """Each of the first filters has something that its transform alone would lose."""
    w = normal(40, 32, 3, 3) / 17
    w[0, 3, 1, 1], w[1, 3, 1, 1], w[2, 3, 0, 1], w[3, 3, 1, 2] = 1e-20, -1e-20, 1e-30, -1e-12
    w[4, 3], w[5, 3, 1, 1], w[6, 3, 2, 1], w[7, 3, :, 1] = 0, 0, np.inf, 3e38
    return w


@pytest.mark.parametrize("stage", ["to-primitives,cpu-optimise", "to-primitives,cinn-winograd"])
def test_winograd_recovers_each_tap_from_the_transform(stage):
    b, w = anyshape.NetBuilder(), unusual_filters()
    program = b.build(b.conv2d(b.input("x", ["n", 32, "h", "w"]), w))
    rewritten = anyshape.run_passes(program, stage.replace(",", ",cinn-canonicalize,"))
    assert "cinn_op.winograd_taps" in str(rewritten)
    inputs = [normal(n, 32, h, w) / 8 for n, h, w in [(1, 3, 3), (2, 6, 7), (1, 9, 8)]]
    inputs[1][1, 3, 2, 3], inputs[2][0, 3, 4, 4] = np.inf, -np.inf
    exe = anyshape.compile(rewritten)
    for x in inputs:
        windows = np.lib.stride_tricks.sliding_window_view(np.float64(x), (3, 3), (2, 3))
        with np.errstate(invalid="ignore"):
            expected = np.einsum("nchwxy,fcxy->nfhw", windows, np.float64(w)).astype(np.float32)
            for (found,) in (exe(x), anyshape.interpret(rewritten, x)):
                assert_close(found, expected, 1e-4, 1e-5)


def test_winograd_stores_its_filters_once(tmp_path):
    b, w = anyshape.NetBuilder(), normal(128, 128, 3, 3)
    y = b.conv2d(b.input("x", ["n", 128, "h", "w"]), w)
    anyshape.compile(b.build(y)).save(path := tmp_path / "model.anyshape")
    with path.open("rb") as file:
        weights = artifact.read(file, path.name).weights
    assert sum(x.nbytes for x in weights) < 17 / 9 * w.nbytes


@pytest.mark.parametrize(
    ("window", "stride", "gap"), [(3, 2, 1), (2, 3, 1), (4, 2, 1), (3, 1, 2), (3, 2, 2), (4, 3, 2)]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_transposed_convolution_spreads_inf_only_under_its_taps(window, stride, gap, dynamic):
    def expected(x, w):
        sides = [(n - 1) * stride + (k - 1) * gap + 1 for n, k in zip(x.shape[2:], w.shape[2:])]
        y = np.zeros((len(x), 2, *sides), np.float32)
        for i, j in np.ndindex(w.shape[2:]):
            place = y[:, :, i * gap :: stride, j * gap :: stride][..., : x.shape[2], : x.shape[3]]
            place += np.einsum("nchw,cf->nfhw", x, w[:, :, i, j])
        return y

    b = anyshape.NetBuilder()
    xs = b.input("x", ["n", 3, "h", "w"]), b.input("f", [3, 2, window, "k" if dynamic else 3])
    program = b.build(b.conv2d_transpose(*xs, strides=[stride] * 2, dilations=[gap] * 2))
    sizes = [(1, 1, 1), (2, 4, 3), (3, 5, 6)]
    inputs = [[normal(2, 3, h, w), normal(3, 2, window, k if dynamic else 3)] for h, w, k in sizes]
    inputs[1][0][0, 1, 1, 2] = np.inf
    check(program, [(xs, [expected(*xs)]) for xs in inputs], atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_multiply_is_not_fused_into_another_ops_add(dtype):
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["n"], dtype), b.input("y", ["n"], dtype)
    program = b.build(x * x + -(x * x), x * x + y, y + x * x)
    x = normal(67, dtype=dtype) * 1e4
    check(program, [([x, -(x * x)], [0 * x] * 3)], atol=0, narrower=True)
    code = emit(program, "ptx", "cuda")
    assert "fma" not in code and "mul.rn.f" in code and "add.rn.f" in code


def test_a_branch_that_a_stated_size_dooms_fails_only_when_taken(tmp_path):
    b = anyshape.NetBuilder()
    x, flag = b.input("x", ["n"]), b.input("flag", [], "bool")
    program = b.build(b.cond(flag, lambda: x + x[5], lambda: -x))
    (path := tmp_path / "m.mlir").write_text(str(program))
    for run in engines(anyshape.load(path, shapes={"x": [2]})).values():
        assert run(np.float32([1, 2]), np.array(False))[0].tolist() == [-1, -2]
        with pytest.raises(anyshape.ExecutionError, match="index 5 must be in range"):
            run(np.float32([1, 2]), np.array(True))


def test_winograd_layers_with_changing_filters_share_their_loops_sizes():
    b = anyshape.NetBuilder()
    x, w = b.input("x", ["n", 32, "h", "w"]), b.input("filters", [32, 32, 3, 3])
    program = b.build(b.conv2d(b.relu(b.conv2d(x, w, paddings=[1, 1])), w, paddings=[1, 1]))
    optimised = anyshape.run_passes(program, "to-primitives,cpu-optimise")
    assert str(optimised).count("cinn_op.finite_or_convolve") == 2
    run = anyshape.compile(anyshape.parse(str(optimised)))
    for shape in [(0, 32, 4, 4), (1, 32, 1, 3), (3, 32, 41, 38)]:
        inputs = normal(*shape), normal(32, 32, 3, 3) / 17
        assert_close(run(*inputs)[0], anyshape.interpret(program, *inputs)[0], 1e-4, 1e-5)


@pytest.mark.parametrize("filters", [32, 41])
def test_winograd_packs_changing_filters_in_each_run(filters):
    b = anyshape.NetBuilder()
    x, w = b.input("x", ["n", 35, "h", "w"]), b.input("filters", [filters, 35, 3, 3])
    program = b.build(b.conv2d(x, w, paddings=[1, 1]))
    assert "cinn_op.panels" in str(anyshape.run_passes(program, "to-primitives,cpu-optimise"))
    inputs = [
        (normal(n, 35, h, 5), normal(filters, 35, 3, 3, seed=h) / 17) for n, h in [(1, 1), (2, 6)]
    ]
    inputs[1][0][1, 4, 2, 2] = np.inf
    check(program, [(xs, [np.float32(convolved(*xs))]) for xs in inputs], atol=2e-5)


def test_a_product_that_a_loop_does_not_change_is_right_for_any_number_of_steps():
    b = anyshape.NetBuilder()
    x, steps = b.input("x", ["n", "n"]), b.input("steps", [], "int64")

    def step(i, y):
        return [i + 1 < steps, i + 1, b.tanh(y @ (x @ x))]

    def expected(x, count):
        y = np.float64(x)
        for _ in range(count):
            y = np.tanh(y @ x @ x)
        return np.float32(y)

    _, y = b.while_loop(steps > 0, [b.constant(0), x], step)
    cases = [(normal(n, n) / n, count) for n, count in [(3, 0), (1, 1), (17, 4)]]
    check(
        b.build(y), [([x, np.int64(count)], [expected(x, count)]) for x, count in cases], rtol=1e-4
    )


def test_a_sum_over_transposed_terms_runs_along_their_rows():
    b = anyshape.NetBuilder()
    x, scale = b.input("x", ["n", 12, "c"]), b.input("scale", ["n", 12])
    inputs = [(normal(n, 12, c), normal(n, 12)) for n, c in [(1, 1), (9, 7), (130, 33)]]
    cases = [(xs, [np.float32(np.einsum("nkc,nk->cn", *map(np.float64, xs)))]) for xs in inputs]
    check(b.build(b.sum(b.transpose(x, [2, 0, 1]) * scale, [2])), cases, atol=1e-5)


def test_many_sizes_are_joined():
    b = anyshape.NetBuilder()
    program = b.build(b.concat([b.input(f"x{k}", [f"n{k}", 3]) for k in range(30)], 0))
    inputs = [[normal((k * step) % 11, 3, seed=k) for k in range(30)] for step in (0, 1, 7)]
    check(program, [(xs, [np.concatenate(xs)]) for xs in inputs])


@pytest.mark.parametrize("is_input", [False, True])
def test_an_input_under_zero_taps_has_no_influence(is_input):
    filters, b = normal(32, 32, 3, 3), anyshape.NetBuilder()
    filters[:, :, 2] = 0
    x = b.input("x", [1, 32, "h", "w"])
    weight = b.input("filters", filters.shape) if is_input else b.constant(filters)
    exe = anyshape.compile(b.build(b.conv2d(x, weight, paddings=[1, 1])))
    found = []
    for below in (0, 1e9):
        image = normal(1, 32, 12, 12)
        image[:, :, 7:] = below
        found.append(exe(image, *[filters] * is_input)[0][:, :, :7])
    assert_close(*found, 1e-4, 1e-4)


def test_a_loop_of_no_steps_needs_no_memory_for_its_scores():
    b = anyshape.NetBuilder()
    count, q = b.input("count", [], "int64"), b.input("q", ["n", 4])

    def step(i, v):
        return [i + 1 < count, i + 1, b.softmax(b.matmul(q, q, transpose_y=True)) @ v]

    exe = anyshape.compile(b.build(b.while_loop(count > 0, [b.constant(0), q], step)[1]))
    x = normal(1_000_000, 4)  # The scores would take 4 TB.
    assert_close(exe(np.array(0), x)[0], x)


def test_a_row_that_a_second_mask_hides_averages_all_values():
    b, lowest = anyshape.NetBuilder(), float(np.finfo("f").min)
    q, shown = b.input("q", ["n", 16]), b.input("shown", ["n", 1], "bool")
    at = b.arange(b.constant(0), b.constant(q.shape[0]))
    causal = b.where(at <= b.unsqueeze(at, [1]), b.matmul(q, q, transpose_y=True), lowest)
    exe = anyshape.compile(b.build(b.softmax(b.where(shown, causal, lowest)) @ q))
    for n in (7, 200):
        (y,) = exe(x := normal(n, 16), np.arange(n)[:, None] >= 5)
        assert_close(y[:5], np.broadcast_to(x.mean(0), (5, 16)), 1e-4, 1e-5)
