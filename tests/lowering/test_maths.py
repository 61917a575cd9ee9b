"""The expansions of `lowering/maths`, through compiled code, against NumPy in a wider type."""

import math
from functools import cache

import anyshape
import ml_dtypes
import numpy as np
import pytest
from harness import CPUS

MOST_ULPS = 4
FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan")},
    "atan": np.arctan,
    "erf": lambda x: np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64)).astype(x.dtype),
}
FLOAT_DIVISIONS = {"floor_divide": np.floor_divide, "remainder": np.remainder, "fmod": np.fmod}
HALVES = [np.float16, ml_dtypes.bfloat16]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def compiled(function, *dtypes, cpu="host"):
    """`function` takes a builder and one vector of each type."""
    b = anyshape.NetBuilder()
    xs = [b.input(f"x{n}", ["n"], dtype) for n, dtype in enumerate(dtypes)]
    return anyshape.compile(b.build(function(b, *xs)), cpu=cpu)


def random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def corners(dtype):
    info = np.finfo(dtype)
    sizes = [0, 1e-5, 0.1, 0.5, 1, 2, 3, 104, 1e6, np.inf, np.nan]
    sizes += [info.smallest_subnormal, info.smallest_normal, info.max]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


@cache
def arguments(dtype):
    """Every magnitude, the usual ones densely, and where results overflow, vanish or cancel."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    usual = [rng.uniform(-end, end, 5000) for end in (1, 4, 20, 110, 750, 1e5)]
    turns = np.concatenate(
        [np.arange(1000), rng.integers(2**45, size=1000) >> np.arange(1000) % 32]
    )
    edges = np.log([info.max, info.smallest_normal, info.smallest_subnormal, 1, np.e, 1 / np.e])
    near = np.append(turns * (np.pi / 2), edges).astype(dtype)
    near = [near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)]
    return np.concatenate([corners(dtype), random_bits(dtype, 20000), *usual, *near], dtype=dtype)


def wide(x):
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


def assert_accurate(found, exact, *xs):
    """Within `MOST_ULPS`, and right in sign, at 0, Inf and NaN."""
    rounded, top = exact.astype(found.dtype), np.finfo(found.dtype).max
    spacing = np.spacing(np.minimum(abs(rounded), np.nextafter(top, 0)))
    close = (abs(found - exact) <= MOST_ULPS * wide(spacing)) & (exact != 0)
    good = (close | (found == rounded)) & (np.signbit(found) == np.signbit(rounded))
    bad = np.flatnonzero(~np.where(np.isnan(rounded), np.isnan(found), good))[:5]
    assert not bad.size, f"at {[x[bad] for x in xs]}: {found[bad]}, not {rounded[bad]}"


def assert_identical(found, expected, *xs):
    """The same bits, except that all NaNs count as one."""
    assert found.dtype == expected.dtype
    same = found.view(f"u{found.itemsize}") == expected.view(f"u{found.itemsize}")
    bad = np.flatnonzero(~(same | ((found != found) & (expected != expected))))[:5]
    assert not bad.size, f"at {[x[bad] for x in xs]}: {found[bad]}, not {expected[bad]}"


def pairs(values):
    return [x.ravel() for x in np.meshgrid(values, values)]


@pytest.mark.parametrize("name", FUNCTIONS)
@on_floats
def test_functions(name, dtype):
    x = arguments(dtype)
    exact = FUNCTIONS[name](wide(x))
    for cpu in CPUS:
        (found,) = compiled(lambda b, x: getattr(b, name)(x), dtype, cpu=cpu)(x)
        assert_accurate(found, exact, x)
        assert name not in ("tanh", "erf", "sin", "cos") or not (abs(found) > 1).any()


@on_floats
def test_pow(dtype):
    rng, limit = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    bases = np.append(abs(random_bits(dtype, 9000)), rng.uniform(0.5, 2, 9000)).astype(dtype)
    spanning = bases, rng.uniform(-1.2 * limit, 1.05 * limit, bases.size) / np.log(bases)
    whole = rng.uniform(-9, 9, 3000), rng.integers(-30, 30, 3000)
    sides = zip(pairs(corners(dtype)), spanning, whole)
    x, y = (np.concatenate(side, dtype=dtype, casting="unsafe") for side in sides)
    x[np.isnan(x)] = np.nan  # C lets `pow(x, 0)` be NaN if `x` is a signalling one.
    for cpu in CPUS:
        (found,) = compiled(lambda b, x, y: x**y, dtype, dtype, cpu=cpu)(x, y)
        assert_accurate(found, np.power(wide(x), wide(y)), x, y)


@on_floats
def test_float_division_is_that_of_numpy(dtype):
    usual = np.random.default_rng(0).uniform(-1, 1, (2, 3000)) * [[1000], [3]]
    sides = zip(pairs(corners(dtype)), random_bits(dtype, 6000).reshape(2, -1), usual)
    x, y = (np.concatenate(side, dtype=dtype) for side in sides)
    run = compiled(lambda b, x, y: [b.op(name, x, y) for name in FLOAT_DIVISIONS], dtype, dtype)
    for found, function in zip(run(x, y), FLOAT_DIVISIONS.values(), strict=True):
        assert_identical(found, function(x, y), x, y)


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGER_OPS = {
    "floor_divide": lambda a, b, bits: b and a // b,
    "remainder": lambda a, b, bits: b and a % b,
    "divide": lambda a, b, bits: b and _truncated(a, b),
    "fmod": lambda a, b, bits: b and a - _truncated(a, b) * b,
    "bitwise_left_shift": lambda a, b, bits: a << (b if 0 <= b < bits else bits),
    "bitwise_right_shift": lambda a, b, bits: a >> (b if 0 <= b < bits else bits),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integers_divide_and_shift_as_python_does_and_never_trap(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -8, -7, -1, 0, 1, 3, 4, 15, info.bits, info.max]
    values += [n for n in (-(2**31) - 1, -(2**31), 2**31 - 2, 2**31 - 1, 2**31) if n < info.max]
    x, y = pairs(np.array([n for n in values if n >= info.min], dtype))
    constants = [n for n in (info.min, -7, -1, 0, 1, 3, 4) if n >= info.min]

    def every_op(b, x, y):
        divisors = [y, *(b.fill_constant([], n, dtype) for n in constants)]
        return [b.op(name, x, divisor) for name in INTEGER_OPS for divisor in divisors]

    results = iter(compiled(every_op, dtype, dtype)(x, y))
    for rule in INTEGER_OPS.values():
        for z in [y, *(np.full_like(y, n) for n in constants)]:
            exact = [rule(a, b, info.bits) % 2**64 for a, b in zip(x.tolist(), z.tolist())]
            assert_identical(next(results), np.array(exact, np.uint64).astype(dtype), x, z)


def nearest_half(x, half):
    """Rounds once, by search among all finite values of `half` and the one that would come next."""
    sizes = np.arange(2**15, dtype=np.uint16).view(half).astype(np.longdouble)
    sizes = sizes[np.isfinite(sizes)]
    sizes = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    ties, size = (sizes[1:] + sizes[:-1]) / 2, abs(x.astype(np.longdouble))
    below, above = (np.searchsorted(ties, size, side) for side in ("left", "right"))
    word = np.where(below % 2, above, below) | np.signbit(x) << 15
    return np.where(x != x, half(np.nan), word.astype(np.uint16).view(half))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("half", HALVES)
def test_halves_widen_exactly_and_round_once_to_even(half, cpu):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    ties = (every[1:].astype(np.float64) + every[:-1].astype(np.float64)) / 2
    ties = np.append(ties, corners(np.float32))
    floats = [ties.astype(dtype) for dtype in (np.float32, np.float64)]
    sources = [
        np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)]) for x in floats
    ]
    whole = np.where(abs(ties) < 2.0**62, ties, 0).astype(np.int64)
    sources.append(np.concatenate([whole, whole + 1, whole - 1]))
    every = np.resize(every, sources[0].shape)

    def casts(b, narrow, *xs):
        return [b.cast(narrow, dtype="float32"), *(b.cast(x, dtype=np.dtype(half)) for x in xs)]

    widened, *rounded = compiled(casts, half, *(x.dtype for x in sources), cpu=cpu)(every, *sources)
    assert_identical(widened, every.astype(np.float32), every)
    for found, x in zip(rounded, sources, strict=True):
        assert_identical(found, nearest_half(x, half), x)


@pytest.mark.parametrize("cpu", CPUS)
def test_floats_saturate_to_wide_integers(cpu):
    edges = np.float32([0, 0.99, 1.5, 2**31, 2**32, 2**63, 1e30, np.inf])
    edges = np.concatenate([edges, np.nextafter(edges, np.float32(0))])
    x = np.concatenate([np.float32([np.nan]), edges, -edges, np.arange(-20, 20, dtype=np.float32)])
    run = compiled(lambda b, x: [b.cast(x, dtype=y) for y in ("i32", "i64")], np.float32, cpu=cpu)
    for found in run(x):
        info, finite = np.iinfo(found.dtype), np.nan_to_num(x).tolist()
        assert found.tolist() == [min(max(int(n), info.min), info.max) for n in finite]
