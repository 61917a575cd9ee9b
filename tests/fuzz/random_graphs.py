"""Random programs, each built twice: with `NetBuilder`, and in NumPy at several sizes.

Inputs are small whole numbers, so most results are exact. A value that is not exact is kept away
from ops that jump, such as comparisons.
"""

import math
import random
from dataclasses import dataclass

import anyshape
import ml_dtypes
import numpy as np

SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 131]
FLOATS = [np.dtype(x) for x in [*["f4"] * 7, "f8", "f2", ml_dtypes.bfloat16]]
DTYPES = FLOATS + [np.dtype(x) for x in ["i8", "i4", "i2", "i1", "u1", "u2", "u4", "u8", "?"]]
MOST_ELEMENTS = 300_000
RUNS = 5
STEPS, SCENES = [], []


class Unfit(Exception):
    """A step does not apply to the values that it drew."""


@dataclass
class Twin:
    value: object
    arrays: list
    exact: bool = True
    peak: float = 1.0
    """The largest magnitude since the last exact value. Rounding errors are in proportion to it."""

    def __getattr__(self, name):
        return getattr(self.value, name)


def is_float(x):
    return x.dtype.kind in "fV"


def wide(x):
    return x.astype(np.float64) if is_float(x) else x


def need(condition):
    if not condition:
        raise Unfit


def step(weight=1, kinds=STEPS):
    """Registers `function(graph, rng, x)`, which gives a new value."""

    def register(function):
        kinds.extend([function] * weight)
        return function

    return register


def scene(weight=1):
    """Registers `function(rng)`: the first input's dims and type, and the steps that suit it."""
    return step(weight, SCENES)


@scene(7)
def anything(rng):
    rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
    return [rng.choice([*"abcabc", 1, 2, 3, 8, 16, 17]) for _ in range(rank)], DTYPES, []


def _sizes(rng, dims, run):
    """The first run is tiny. The last two are large enough for threads, along one dim or all."""
    at = {name: rng.choice(SIZES if run else [0, 1, 1, 1, 2, 3]) for name in "abc"}
    names, most = sorted(at.keys() & set(dims)), rng.randint(30_000, 100_000)

    def count():
        return math.prod(at.get(dim, dim) for dim in dims)

    growing = [] if run < RUNS - 2 or not names else names if run % 2 else [rng.choice(names)]
    while growing and count() < most / 2:
        name = rng.choice(growing)
        at[name] += rng.randint(1, at[name])
    while count() > most and any(at[name] > 1 for name in names):
        at[max(names, key=at.get)] //= 2
    return at


class Graph:
    """Each of `steps` seeds one step, so that a failing graph shrinks by losing some.

    A `fixed` graph has numbers for the sizes of its first input, and one run.
    """

    def __init__(self, seed, steps):
        self.b, self.pool, self.used, self.inputs = anyshape.NetBuilder(), [], set(), []
        self.rng = rng = random.Random(seed)
        dims, dtypes, suited = rng.choice(SCENES)(rng)
        self.sizes = self.runs(rng, dims)
        self.fixed = random.Random(-seed).random() < 0.25
        if self.fixed:
            self.sizes = [rng.choice(self.sizes)]
            dims = [self.sizes[0].get(dim, dim) for dim in dims]
        self.pool.append(self.input(dims, rng.choice(self.input_types(dtypes))))
        for number, key in enumerate(steps):
            self.rng = random.Random(f"{seed} {key}")
            for _ in range(20):
                likely = suited and self.rng.random() < (0.3 if number else 0.8)
                function = self.rng.choice(suited if likely else STEPS)
                try:
                    self.pool.append(function(self, self.rng, self.pick()))
                    break
                except Unfit:
                    pass
        self.outputs = [x for x in self.pool if id(x) not in self.used or rng.random() < 0.1]
        self.outputs += [self.pool[-1]] * all(x is not self.pool[-1] for x in self.outputs)
        self.program = self.b.build([x.value for x in self.outputs])

    def input_types(self, dtypes):
        return dtypes

    def runs(self, rng, dims):
        return [_sizes(rng, dims, run) for run in range(RUNS)]

    def numbers(self, shape, dtype, low=-4):
        low, high = (0, 2) if dtype == np.bool_ else (0, 7) if dtype.kind == "u" else (low, 5)
        rng = np.random.default_rng(self.rng.getrandbits(32))
        return rng.integers(low, high, shape, np.int8).astype(dtype)

    def input(self, dims, dtype):
        """A dim is a name, a number, or a list with its size in each run."""
        shapes = [
            [d[n] if isinstance(d, list) else at.get(d, d) for d in dims]
            for n, at in enumerate(self.sizes)
        ]
        need(max(map(math.prod, shapes)) <= MOST_ELEMENTS)
        declared = [None if isinstance(d, list) else d for d in dims]
        self.inputs.append([self.numbers(shape, dtype) for shape in shapes])
        return Twin(self.b.input(f"x{len(self.inputs)}", declared, dtype), self.inputs[-1], peak=6)

    def constant(self, shape, dtype, low=-4):
        need(math.prod(shape) <= 4 * MOST_ELEMENTS)
        array = self.numbers(shape, dtype, low)
        return Twin(self.b.constant(array), [array] * len(self.sizes), peak=6)

    def operand(self, dims, dtype):
        """A weight or an input."""
        fixed = all(isinstance(dim, int) for dim in dims) and self.rng.random() < 0.7
        return self.constant(dims, dtype) if fixed else self.input(dims, dtype)

    def pick(self):
        """Most often the latest value. A half that has been rounded goes no further."""
        pool = [x for x in self.pool if x.exact or x.dtype.itemsize > 2]
        return pool[-1] if self.rng.random() < 0.6 else self.rng.choice(pool)

    def dim(self, x, axis):
        """An axis of `x` as a dim of a new input: by its name or number, or as an unnamed size."""
        dim = x.shape[axis]
        if isinstance(dim, int) or (str(dim) in "abc" and self.rng.random() < 0.7):
            return dim if isinstance(dim, int) else str(dim)
        return [array.shape[axis] for array in x.arrays]

    def free_dim(self, most, least=0):
        """A new size, which is up to `most`: a number, or one for each run."""
        limits = most if isinstance(most, list) else [most] * RUNS
        if self.fixed:
            return max(min(self.rng.choice(SIZES), limits[0]), least)
        choices = [[least, 1, 2], *[[*SIZES, 200, 257]] * (RUNS - 1)]
        return [max(min(self.rng.choice(x), n), least) for x, n in zip(choices, limits)]

    def partner(self, x):
        """A value of the same type that is likely to broadcast with `x`."""
        rng = self.rng
        if rng.random() < 0.5:
            known = [y for y in self.pool if y.exact or y.dtype.itemsize > 2]
            return rng.choice([y for y in known if y.dtype == x.dtype] or [x])
        axes = range(rng.randint(0, x.rank), x.rank)
        dims = [self.dim(x, n) if rng.random() < 0.8 else 1 for n in axes]
        dims = [[rng.choice([n, n, 1]) for n in d] if isinstance(d, list) else d for d in dims]
        return self.operand(dims, x.dtype)

    def axis(self, x):
        need(x.rank)
        return self.rng.randrange(x.rank)

    def add(self, build, compute, *xs, dtype=None, rounds=False, jumps=False):
        """Both forms of one step, unless NumPy refuses it or its result is too large."""
        dtype, exact = np.dtype(dtype or xs[0].dtype), all(x.exact for x in xs)
        need(exact or not jumps)
        need(exact or dtype in (np.float32, np.float64))
        try:
            with np.errstate(all="ignore"):
                runs = zip(*(x.arrays for x in xs))
                found = [np.asarray(compute(*map(wide, run))) for run in runs]
        except (ValueError, IndexError, MemoryError):
            raise Unfit from None
        need(all(y.size <= MOST_ELEMENTS and y.ndim <= 5 for y in found))
        peaks = [np.max(abs(y.astype(np.float64, copy=False)), initial=1) for y in found]
        need(dtype.kind in "iub" or all(peak <= 2**15 for peak in peaks))
        value = build(*(x.value for x in xs))
        self.used.update(map(id, xs))
        peak = max(peaks + [x.peak for x in xs if not x.exact])
        # A kernel need not round a half that it never stores.
        rounds = rounds or (dtype in FLOATS and dtype.itemsize == 2 and peak > 256)
        return Twin(value, [y.astype(dtype) for y in found], exact and not rounds, peak)

    def check(self, run, place=lambda x: x, runs=RUNS):
        """`place` puts an input where `run` is to find it."""
        for n in range(min(runs, len(self.sizes))):
            inputs = [place(arrays[n]) for arrays in self.inputs]
            for k, (found, x) in enumerate(zip(run(*inputs), self.outputs, strict=True)):
                where, expected = f"output {k}, inputs {[y.shape for y in inputs]}", x.arrays[n]
                assert (found.shape, found.dtype) == (expected.shape, x.dtype), where
                if not x.exact:
                    slack = max(1e-4, 2 * float(ml_dtypes.finfo(x.dtype).eps))
                    pair = wide(found), wide(expected)
                    np.testing.assert_allclose(*pair, 0, slack * x.peak, err_msg=where)
                elif not np.array_equal(found, expected):
                    np.testing.assert_array_equal(wide(found), wide(expected), where)
