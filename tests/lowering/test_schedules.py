"""Every path of the CPU's schedules gives NumPy's results, on guarded memory.

The inputs are small whole numbers, so a sum is the same in any order. A long fuzzing run takes
every element type and instruction set.
"""

import itertools

import anyshape
import numpy as np
import pytest
from anyshape.lowering.cpu.tuning import Tuning
from anyshape.runtime.dtypes import DType
from fuzzing import LONG
from harness import CPUS, fenced, in_child

TAILS = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 47, 63, 64, 65, 79, 129]
DEPTHS = [0, 1, *(passes * Tuning.kc + more for passes in (1, 2, 5) for more in (-1, 0, 1))]
BLOCK_ROWS = Tuning.mc * Tuning.mr
ROWS = [
    1,
    Tuning.small_m,
    Tuning.small_m + 1,
    BLOCK_ROWS,
    BLOCK_ROWS + 1,
    2 * BLOCK_ROWS + Tuning.mr + 1,
]
NUMBERS = [x for x in DType if x is not DType.bool]
VARIANTS = list(zip(CPUS, [DType.f32] * 2, [5, 2]))
if LONG:
    pairs = itertools.product(CPUS, NUMBERS)
    VARIANTS = [(*pair, count) for pair, count in zip(pairs, itertools.cycle(range(1, 6)))]

pytestmark = pytest.mark.parametrize(("cpu", "dtype", "threads"), VARIANTS)


def numbers(shape, dtype, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return rng.integers(-2 * (dtype.numpy.kind != "u"), 3, shape, np.int8).astype(dtype.numpy)


def product(x, y):
    return np.matmul(x, y, dtype=np.float64).astype(np.int64)


def sweep(build, compute, shapes, names, sizes, cpu, dtype, threads):
    """One compile runs at each of `sizes`, which give values to `names`."""
    b = anyshape.NetBuilder()
    xs = [b.input(f"x{n}", list(shape), dtype.numpy) for n, shape in enumerate(shapes)]
    run = anyshape.compile(b.build(build(b, *xs)), cpu=cpu, threads=threads)

    def compare():
        for number, size in enumerate(sizes):
            at = dict(zip(names, size, strict=True))
            xs = [numbers([at.get(d, d) for d in x], dtype, n) for n, x in enumerate(shapes)]
            found = run(*(fenced(x, before=number % 4 == 3) for x in xs))
            expected = compute(*(x.astype(np.int64) for x in xs))
            for n, (y, z) in enumerate(zip(found, expected, strict=True)):
                assert np.array_equal(y, z.astype(y.dtype)), f"output {n} at {at}"

    in_child(compare)


def test_products_of_inputs(cpu, dtype, threads):
    sizes = [(m, 5, n) for m in range(2 * Tuning.mr + 2) for n in TAILS]
    sizes += [(Tuning.mr + 1, k, n) for k in DEPTHS for n in (1, 70)]
    sizes += [(m, k, 130) for m in ROWS for k in (0, 67, 2 * Tuning.kc + 1)]
    sweep(
        lambda b, x, y, z: [x @ y, b.matmul(x, z, transpose_y=True)],
        lambda x, y, z: [product(x, y), product(x, z.T)],
        ["mk", "kn", "nk"], "mkn", sizes, cpu, dtype, threads,
    )  # fmt: skip


def test_batched_products_with_a_transposed_left_operand(cpu, dtype, threads):
    sizes = list(itertools.product([0, 1, 3], [1, 4, 50], [0, 9, 300], [1, 17, 100]))
    sweep(
        lambda b, x, y: [b.transpose(b.matmul(x, y, transpose_x=True), [1, 0, 2])],
        lambda x, y: [product(x.swapaxes(1, 2), y).swapaxes(0, 1)],
        ["bkm", "bkn"], "bmkn", sizes, cpu, dtype, threads,
    )  # fmt: skip


def test_batched_products_of_one_row(cpu, dtype, threads):
    sweep(
        lambda b, x, y: [x @ y],
        lambda x, y: [product(x, y)],
        [("b", 1, "k"), "bkn"], "bkn",
        list(itertools.product([0, 1, 3], [0, 1, 16, 17, 300], [1, 17, 2000])), cpu, dtype, threads,
    )  # fmt: skip


def test_products_that_stream_a_weight(cpu, dtype, threads):
    shapes = [(17, 8208), (411, 400)]
    sweep(
        lambda b, x, y, v, w: [x @ v, y @ w + w[0]],
        lambda x, y, v, w: [product(x, v), product(y, w) + w[0]],
        [*(("m", k) for k, _ in shapes), *shapes], "m",
        [(m,) for m in (0, 5, 7, Tuning.streamed_m, Tuning.streamed_m + 1, 19, 80, *ROWS)],
        cpu, dtype, threads,
    )  # fmt: skip


def test_products_with_packed_weights(cpu, dtype, threads):
    shapes = [
        (14 * Tuning.kc + 20, 70),
        (3 * Tuning.kc // 2 + 1, 17),
        (17, 128),
        (64, 1100),
        (9, 200),
        (Tuning.kc + 3, 72),
    ]
    weights = [numbers(shape, dtype) for shape in shapes]
    sweep(
        lambda b, *xs: [b.relu(x @ w) for x, w in zip(xs, weights)],
        lambda *xs: [
            product(x, w.astype(np.int64)).astype(w.dtype).astype(np.float64).clip(0)
            if dtype.is_float
            else product(x, w).astype(w.dtype).clip(0)
            for x, w in zip(xs, weights)
        ],
        [("m", len(w)) for w in weights], "m", [(m,) for m in (0, Tuning.mr, *ROWS)],
        cpu, dtype, threads,
    )  # fmt: skip


def test_products_with_weights_where_they_lie(cpu, dtype, threads):
    shapes = [
        (Tuning.mc_swapped * Tuning.mr, 1),
        (Tuning.mc_swapped * Tuning.mr + 1, 19),
        (3 * Tuning.mc_swapped * Tuning.mr - 5, 2 * Tuning.kc + 1),
    ]
    sweep(
        lambda b, *xs: [
            b.transpose(b.matmul(x, w, transpose_y=True) + w[:, 0], [1, 0, 2])
            for x, w in zip(xs[:3], xs[3:])
        ],
        lambda *xs: [(product(x, w.T) + w[:, 0]).swapaxes(0, 1) for x, w in zip(xs[:3], xs[3:])],
        [("b", "m", depth) for _, depth in shapes] + shapes, "bm",
        [(1, m) for m in TAILS] + [(3, 70)], cpu, dtype, threads,
    )  # fmt: skip


def test_reductions(cpu, dtype, threads):
    sizes = [(m, n) for m in (1, 2, 17, 65, 130) for n in TAILS[1:]]
    sizes += [(1, 300_001), (100_003, 3), (70, 4100), (517, 531)]

    def build(b, x):
        sums = [b.sum(x, axes, dtype=x.dtype) for axes in ([0], [1], [0, 1])]
        return *sums, b.min(x + x, [0]), x - b.max(x, [1], keepdim=True), b.max(x) - x

    def compute(x):
        sums = [x.sum(axes) for axes in (0, 1, None)]
        return *sums, 2 * x.min(0), x - x.max(1, keepdims=True), x.max() - x

    sweep(build, compute, ["mn"], "mn", sizes, cpu, dtype, threads)


def test_transposes_joins_and_broadcasts(cpu, dtype, threads):
    sizes = [(2, m, n, k) for m in TAILS for n in TAILS[::3] for k in {1, n}]
    sizes += [(1, 517, 531, 531), (3, 3, 30_001, 1), (2, 20_001, 5, 5), (0, 3, 3, 3)]

    def build(b, x, y):
        padded = b.pad(b.concat([x, y], 2), 1, [0, 0, 1, 0, 2, 1])
        return b.transpose(x, [0, 2, 1]), b.transpose(x * y, [2, 1, 0]), x + y, padded

    def compute(x, y):
        padded = np.pad(np.concatenate([x, y], 2), [(0, 0), (1, 0), (2, 1)], constant_values=1)
        return x.swapaxes(1, 2), (x * y).T, x + y, padded

    sweep(build, compute, ["bmn", "bmk"], "bmnk", sizes, cpu, dtype, threads)


def test_short_rows_that_take_their_passes_in_groups(cpu, dtype, threads):
    def build(b, x):
        below = b.max(x, [2], keepdim=True) - x
        return [below - b.min(below * x, [2], keepdim=True)]

    def compute(x):
        below = x.max(2, keepdims=True) - x
        return [below - (below * x).astype(dtype.numpy).min(2, keepdims=True)]

    most = Tuning.grouped_elements // 2
    lengths = [1, 7, 8, 9, 33, most // 16, most // 2, most // 2 + 1]
    sizes = [(2, m, n) for m in (0, 1, 15, 16, 17, 50) for n in lengths] + [(3, 2001, 11)]
    sweep(build, compute, ["bmn"], "bmn", sizes, cpu, dtype, threads)


def test_streamed_outputs_and_rows_that_threads_share(cpu, dtype, threads):
    count = Tuning.streamed_bytes // 2 // dtype.size
    sizes = [(3, count // 3 + 2), (count // 1001 + 1, 1001), (3, 40_001)]
    sweep(
        lambda b, x, y: [x + y, b.max(x, [1], keepdim=True) - x],
        lambda x, y: [x + y, x.max(1, keepdims=True) - x],
        ["mn", "n"], "mn", sizes, cpu, dtype, threads,
    )  # fmt: skip
