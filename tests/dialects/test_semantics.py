"""What results must be in the corners.

Threads, `fork` and repeatability are in test_processes.py, and 64-bit offsets in
models/test_large_tensors.py.
"""

from functools import partial

import anyshape
import harness
import ml_dtypes
import numpy as np
import pytest
from anyshape.shape_infer import DimExpr
from anyshape.shape_infer.dim_expr import ceildiv
from harness import assert_close, normal

NAN, INF = np.nan, np.inf
check, engines = (partial(x, narrower=True) for x in (harness.check, harness.engines))


def program(build, **inputs):
    """Each input is `(dtype, *shape)`."""
    b = anyshape.NetBuilder()
    return b.build(
        *build(b, *(b.input(name, shape, dtype) for name, (dtype, *shape) in inputs.items()))
    )


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def at_each_place(*vectors):
    """The vectors as they are, then tiled so that they meet vector bodies, tails and threads."""
    return [[np.tile(x, count) for x in vectors] for count in (1, 37, 20011)]


def test_sizes_are_pythons_integers():
    x, n = DimExpr.symbol("x"), DimExpr.symbol("n")
    assert ((128 * (x % 3)) % 356).evaluate({"x": 2}) == 256
    assert (n + (-n) % 4).evaluate({"n": 10}) == 12
    assert ceildiv(n - 1, 2) == n // 2
    sizes = program(
        lambda b, x: [b.constant([(128 * (n % 3)) % 356, n + (-n) % 4, (n - 11) // 4])],
        x=("float32", "n"),
    )
    check(sizes, [([normal(2)], [i64([256, 4, -3])]), ([normal(10)], [i64([128, 12, -1])])])


def test_a_size_past_64_bits_is_an_error():
    n = DimExpr.symbol("n")
    huge = program(lambda b, x: [b.fill_constant([n * n * n * n], 1.0)], x=("float32", "n"))
    for run in engines(huge).values():
        assert_close(*run(normal(2)), np.ones(16, np.float32))
        with pytest.raises(anyshape.Error):
            run(np.zeros(2**16, np.float32))
    with pytest.raises(anyshape.ShapeError):
        anyshape.NetBuilder().input("x", [2**63])


def test_size_zero():
    def build(b, x, v):
        return b.sum(x, [0]), b.prod(x), x @ v, b.transpose(x, [1, 0]) @ x, b.softmax(x, axis=0)

    expected = [f32([0, 0]), f32(1), f32([]), np.zeros((2, 2), np.float32), normal(0, 2)]
    check(
        program(build, x=("float32", "n", 2), v=("float32", 2)),
        [([normal(0, 2), normal(2)], expected)],
    )


def test_a_derived_size_may_be_one_and_broadcast():
    product = program(
        lambda b, x, y: [b.reshape(x, [-1, 4]) * b.reshape(y, [-1, 4])],
        x=("float32", None),
        y=("float32", None),
    )
    pairs = [(normal(m), normal(n, seed=1)) for m, n in [(4, 8), (8, 4), (8, 8), (4, 0), (4, 4)]]
    check(product, [([x, y], [x.reshape(-1, 4) * y.reshape(-1, 4)]) for x, y in pairs])


def test_slices_clamp():
    def build(b, x, start, end):
        bounds = [([-9], [2]), ([3], [1]), (start, end)]
        return [b.slice(x, *pair, axes=[0]) for pair in bounds]

    slices = program(build, x=("int64", "n"), start=("int64", 1), end=("int64", 1))
    bounds = [(-9, 2), (3, 1), (1, 99), (-2, -1), (-(2**63), 2**63 - 1)]
    check(
        slices,
        [
            ([x, i64([start]), i64([end])], [x[-9:2], x[3:1], x[start:end]])
            for x in map(np.arange, (4, 0, 1, 12))
            for start, end in bounds
        ],
    )


def test_ceil_mode_follows_its_source_and_padding_never_wins():
    def build(b, x):
        window = {"strides": [2], "paddings": [1], "ceil_mode": True, "data_format": "NCL"}
        return b.pool2d(x, [3], **window), b.pool2d(x, [2], trim_last=True, **window)

    pools = program(build, x=("float32", 1, 1, "n"))
    cases = [
        ([-5, -4, -3, -6], [-4, -3, -6], [-5, -3, -6]),
        ([-5, -4, -3, -6, -7], [-4, -3, -6], [-5, -3, -6]),
    ]
    check(pools, [([f32([[x]])], [f32([[y]]) for y in ys]) for x, *ys in cases])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_floors_and_never_traps(dtype):
    low = np.iinfo(dtype).min
    division = program(lambda b, x, y: [x // y, x % y, -(x // 3)], x=(dtype, "n"), y=(dtype, "n"))
    table = [
        [-7, low, 15, -8, 7],
        [3, -1, 4, 0, -2],
        [-3, low, 3, 0, -4],
        [2, 0, 3, 0, -1],
        [3, -(low // 3), -5, 3, -2],
    ]
    check(division, [(xs[:2], xs[2:]) for xs in at_each_place(*np.array(table, dtype))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_floor_division_is_numpys(dtype):
    x, y = np.array([[1, -1, 5, 5, 0, 7, 1e30], [0.1, 0.1, 0, -INF, 0, -2, 3]], dtype)
    with np.errstate(all="ignore"):
        table = at_each_place(x, y, x // y, x % y)
    assert table[0][2][0] == 9
    division = program(lambda b, x, y: [x // y, x % y], x=(dtype, "n"), y=(dtype, "n"))
    check(division, [(xs[:2], xs[2:]) for xs in table], rtol=0, atol=0)


def test_nan_passes_through():
    def build(b, x, y):
        elementwise = b.maximum(x, y), b.minimum(x, y), b.relu(x), b.clip(x, 2, 3), b.relu6(x)
        return *elementwise, b.max(y), b.min(y), b.sum(y), b.prod(y)

    table = at_each_place(
        *f32([[NAN, 1], [1, NAN], [NAN, NAN], [NAN, NAN], [NAN, 1], [NAN, 2], [NAN, 1]])
    )
    passing = program(build, x=("float32", "n"), y=("float32", "n"))
    check(passing, [(xs[:2], xs[2:] + [f32(NAN)] * 4) for xs in table])


def test_one_nan_anywhere_decides_a_reduction():
    def build(b, x):
        return b.max(x, [1]), b.min(x, [0]), b.argmax(x, 1), b.argmin(x, 0)

    inputs = [np.where(np.eye(n), f32(NAN), normal(n, n)) for n in (1, 15, 67)]
    check(
        program(build, x=("float32", "n", "n")),
        [([x], [x.diagonal()] * 2 + [np.arange(len(x))] * 2) for x in inputs],
    )


def test_the_first_of_equal_values_wins_and_nan_is_the_extreme():
    def build(b, x):
        return b.argmax(x), b.argmin(x), b.topk(x, 2)[1], b.argsort(x, descending=True)[1]

    table = [
        ([2, NAN, 7], 1, 1, [1, 2, 0]),
        ([3, 7, 7], 1, 0, [1, 2, 0]),
        ([-0.0, 0.0, -INF, -INF], 0, 2, [0, 1, 2, 3]),
        ([INF, -NAN, NAN, INF], 1, 1, [1, 2, 0, 3]),
    ]
    check(
        program(build, x=("float32", "n")),
        [
            ([f32(x)], list(map(i64, (high, low, order[:2], order))))
            for x, high, low, order in table
        ],
    )


def test_fast_maths_keeps_infinities_and_softmaxs_maximum():
    softmax = program(lambda b, x: [b.softmax(x), b.softmax(x * 1.1)], x=("float32", "n"))
    table = [([-INF, 0], [0, 1]), ([3e30, 3e30, 1e30], [0.5, 0.5, 0]), ([-INF, -INF], [NAN, NAN])]
    cases = [(x, y / np.sum(y)) for row in table for x, y in at_each_place(*map(f32, row))]
    check(softmax, [([x], [y] * 2) for x, y in cases], atol=0)


def test_maths_functions_are_within_4_ulp():
    names = ["exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tan", "atan", "tanh", "sqrt"]
    functions = program(
        lambda b, x, y: [*(getattr(b, name)(x) for name in names), x**y],
        x=("float32", "n"),
        y=("float32", "n"),
    )
    rng = np.random.default_rng(0)
    x = np.concatenate([
        f32([-2, 1e6, -104, 1e-5, 0, -0.0, INF, -INF, NAN, 1, -1, 88.7, 1e-45]),
        rng.integers(0, 2**32, 20000, np.uint32).view(np.float32),
        rng.uniform(-20, 20, 20000).astype(np.float32),
    ])  # fmt: skip
    y = np.resize(f32([3, 0.5, -2, 0, 1.5, -1, 7.25]), len(x))
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        expected = [*(getattr(np, name)(wide) for name in names), wide**y]
        expected = [z.astype(np.float32) for z in expected]
        assert expected[-1][0] == -8
        for engine, run in engines(functions).items():
            for name, found, want in zip([*names, "pow"], run(x, y), expected, strict=True):
                close = abs(found - want) <= 4 * np.spacing(abs(want))
                right = close | (found == want) | (np.isnan(found) & np.isnan(want))
                assert right.all(), (engine, name, x[~right][:4], found[~right][:4])


def test_variance_does_not_cancel():
    norm = program(lambda b, x: [b.layer_norm(x)], x=("float32", "n"))
    table = at_each_place(
        f32([40000, 40001, 40002, 40003]), f32([-1.3416, -0.4472, 0.4472, 1.3416])
    )
    check(norm, [([x], [y]) for x, y in table[:2]], atol=1e-4)


def test_long_sums_are_blocked():
    def build(b, x, columns, half, brain):
        return b.sum(x), b.sum(columns, [0]), b.sum(half), b.sum(brain)

    sums = program(
        build,
        x=("float32", "n"),
        columns=("float32", "n", 3),
        half=("float16", "m"),
        brain=("bfloat16", "k"),
    )
    threes = np.full(2000, 3, np.float16), np.full(2048, 3, ml_dtypes.bfloat16)
    inputs = [np.full(10**6, 0.1, np.float32), np.full((10**6, 3), 0.1, np.float32), *threes]
    expected = [f32(1e5), f32([1e5] * 3), np.float16(6000), ml_dtypes.bfloat16(6144)]
    check(sums, [(inputs, expected)], rtol=1e-6, atol=0)


def test_halves_accumulate_in_f32_and_a_cast_to_them_rounds():
    def build(b, x, y):
        rounded = b.cast(b.cast(y, dtype="float16"), dtype="float32")
        return x @ x, b.mean(x), b.cumsum(x), rounded - y

    x, y = np.full(2000, 3, np.float16), normal(37)
    sums = (3 * np.arange(1, 2001)).astype(np.float16)
    expected = [np.float16(18000), np.float16(3), sums, y.astype(np.float16) - y]
    check(program(build, x=("float16", "n"), y=("float32", "m")), [([x, y], expected)], 0, 0)


def test_a_long_sum_is_blocked_along_any_axes():
    axes = [(1,), (1, 3), (0, 1, 2)]
    sums = program(lambda b, x: [b.sum(x, k) for k in axes], x=("float32", "a", "b", "c", "d"))
    x = np.full((2, 100_000, 2, 5), 0.1, np.float32)
    check(sums, [([x], [f32(x.sum(k, np.float64)) for k in axes])], rtol=1e-6, atol=0)


@pytest.mark.parametrize("op", ["embedding", "gather", "scatter", "one_hot", "take_along_axis"])
def test_an_index_out_of_range_names_the_op(op):
    def build(b, ids, x):
        arguments = {
            "embedding": (ids, b.unsqueeze(x, [1])),
            "scatter": (x, ids, b.cast(ids, "float32")),
            "one_hot": (ids, x.shape[0]),
        }
        return [getattr(b, op)(*arguments.get(op, (x, ids, 0)))]

    for run in engines(program(build, ids=("int64", "k"), x=("float32", "n"))).values():
        for ids, size in [([0, 4], 4), ([-5], 4), ([0], 0), ([1] * 40 + [2**40], 4)]:
            with pytest.raises(anyshape.Error, match=op):
                run(i64(ids), normal(size))
        assert len(run(i64([0, 1, 2, 3]), normal(4))[0]) == 4


@pytest.fixture(scope="module")
def doubling():
    return engines(program(lambda b, x: [x + x, x, b.sum(x)], x=("float32", "m", "n"))).values()


def test_any_layout_of_input_works_and_is_not_written(doubling):
    x = normal(5, 19)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for run in doubling:
        for view in (x.T, x[::-1, ::2], np.broadcast_to(x[0], (3, 19)), unaligned, x.astype(">f4")):
            before = view.astype(np.float32)
            assert_close(run(view)[0], before * 2)
            np.testing.assert_array_equal(view, before)


def test_a_wrong_dtype_or_rank_is_an_error(doubling):
    for run in doubling:
        with pytest.raises(anyshape.InputError, match="float32, not float64"):
            run(np.zeros((2, 2)))
        with pytest.raises(anyshape.InputError, match="rank 2"):
            run(normal(4))


def test_results_belong_to_the_caller(doubling):
    for run in doubling:
        x = normal(5, 19)
        first, row = run(x), run(x)[0][1]
        for seed in range(1, 4):
            run(normal(5, 19, seed=seed))
        assert not np.shares_memory(first[1], x)
        assert_close(first[0], x * 2)
        assert_close(row, x[1] * 2)
