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
from anyshape.dialects import cinn
from numpy.lib.stride_tricks import sliding_window_view

SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 65, 131]
DTYPES = [
    np.dtype(x)
    for x in [
        "f4",
        "f4",
        "f4",
        "f4",
        "f4",
        "f4",
        "f8",
        "f2",
        "i8",
        "i4",
        "i4",
        "i2",
        "i1",
        "u1",
        "u2",
        "u4",
        "u8",
        "?",
    ]
]
DTYPES.append(np.dtype(ml_dtypes.bfloat16))
MOST_ELEMENTS = 150_000
RUNS = 4
STEPS = []


class Unfit(Exception):
    """A step does not apply to the values that it drew."""


@dataclass
class Twin:
    value: object
    arrays: list
    exact: bool = True
    peak: float = 1.0
    """The largest magnitude on the way here, which rounding errors are in proportion to."""

    def __getattr__(self, name):
        return getattr(self.value, name)


def is_float(x):
    return x.dtype.kind in "fV"


def wide(x):
    return x.astype(np.float64) if is_float(x) else x


def need(condition):
    if not condition:
        raise Unfit


class Graph:
    def __init__(self, seed, steps):
        self.b, self.pool, self.used, self.inputs = anyshape.NetBuilder(), [], set(), []
        self.rng = rng = random.Random(seed)
        self.sizes = [{k: rng.choice(SIZES[2 * (run > 0) :]) for k in "abc"} for run in range(RUNS)]
        self.sizes[-1][rng.choice("abc")] = rng.choice([1, 257, 1031])
        dims = [
            rng.choice([*"abcabc", 1, 2, 3, 8, 16, 17])
            for _ in range(rng.choice([1, 2, 2, 3, 3, 4]))
        ]
        while max(math.prod(at.get(d, d) for d in dims) for at in self.sizes) > MOST_ELEMENTS:
            dims.pop(0)
        self.pool.append(self.input(dims, rng.choice(DTYPES)))
        for step in steps:
            self.rng = random.Random(step)
            for _ in range(20):
                try:
                    self.pool.append(self.rng.choice(STEPS)(self, self.rng, self.pick()))
                    break
                except Unfit:
                    pass
        self.outputs = [x for x in self.pool if id(x) not in self.used or rng.random() < 0.1]
        self.program = self.b.build([x.value for x in self.outputs])

    def numbers(self, shape, dtype):
        low, high = (0, 2) if dtype == np.bool_ else (0, 7) if dtype.kind == "u" else (-4, 5)
        return (
            np.random.default_rng(self.rng.getrandbits(32)).integers(low, high, shape).astype(dtype)
        )

    def input(self, dims, dtype):
        """A dim is a name, a number, or a list with its size in each run."""
        shapes = [
            [d[n] if isinstance(d, list) else at.get(d, d) for d in dims]
            for n, at in enumerate(self.sizes)
        ]
        need(max(map(math.prod, shapes)) <= MOST_ELEMENTS)
        declared = [None if isinstance(d, list) else d for d in dims]
        self.inputs.append([self.numbers(shape, dtype) for shape in shapes])
        return Twin(self.b.input(f"x{len(self.inputs)}", declared, dtype), self.inputs[-1])

    def constant(self, shape, dtype):
        array = self.numbers(shape, dtype)
        return Twin(self.b.constant(array), [array] * RUNS)

    def pick(self):
        return self.pool[-1] if self.rng.random() < 0.6 else self.rng.choice(self.pool)

    def dim(self, x, axis):
        """An axis of `x` as a dim of a new input: by its name or number, or as an unnamed size."""
        dim = x.shape[axis]
        if isinstance(dim, int) or (str(dim) in "abc" and self.rng.random() < 0.7):
            return dim if isinstance(dim, int) else str(dim)
        return [array.shape[axis] for array in x.arrays]

    def partner(self, x):
        """A value of the same type that is likely to broadcast with `x`."""
        rng = self.rng
        if rng.random() < 0.5:
            return rng.choice([y for y in self.pool if y.dtype == x.dtype] or [x])
        dims = [
            self.dim(x, n) if rng.random() < 0.8 else 1
            for n in range(rng.randint(0, x.rank), x.rank)
        ]
        if all(isinstance(dim, int) for dim in dims) and rng.random() < 0.6:
            return self.constant(dims, x.dtype)
        return self.input(
            [[rng.choice([n, n, 1]) for n in d] if isinstance(d, list) else d for d in dims],
            x.dtype,
        )

    def axis(self, x):
        need(x.rank)
        return self.rng.randrange(x.rank)

    def add(self, build, compute, *xs, dtype=None, rounds=False, jumps=False):
        """Both forms of one step, unless NumPy refuses it or its result is too large."""
        dtype, exact = np.dtype(dtype or xs[0].dtype), all(x.exact for x in xs)
        need(exact or not jumps)
        need((exact and not rounds) or dtype in (np.float32, np.float64))
        try:
            with np.errstate(all="ignore"):
                found = [
                    np.asarray(compute(*map(wide, run))) for run in zip(*(x.arrays for x in xs))
                ]
        except (ValueError, IndexError, MemoryError):
            raise Unfit from None
        need(all(y.size <= MOST_ELEMENTS and y.ndim <= 5 for y in found))
        peak = max(float(np.max(abs(y.astype(np.float64)), initial=1)) for y in found)
        finite = all(np.isfinite(y).all() for y in found)
        need(dtype.kind in "iub" or (finite and peak <= (256 if dtype.itemsize == 2 else 2**16)))
        value = build(*(x.value for x in xs))
        self.used.update(map(id, xs))
        peak = max(peak, *(x.peak for x in xs))
        return Twin(value, [y.astype(dtype) for y in found], exact and not rounds, peak)

    def check(self, run, engine):
        for n in range(RUNS):
            inputs = [arrays[n] for arrays in self.inputs]
            for k, (found, x) in enumerate(zip(run(*inputs), self.outputs, strict=True)):
                where = f"{engine}, output {k}, inputs {[y.shape for y in inputs]}:\n{self.program}"
                assert (found.shape, found.dtype) == (x.arrays[n].shape, x.dtype), where
                if x.exact:
                    np.testing.assert_array_equal(wide(found), wide(x.arrays[n]), where)
                else:
                    np.testing.assert_allclose(
                        found, x.arrays[n], 1e-4, 1e-4 * x.peak, err_msg=where
                    )


def step(weight=1):
    def register(function):
        STEPS.extend([function] * weight)

    return register


def pairwise(function):
    """`function`, refused before it makes a huge result by broadcasting."""

    def guarded(*xs):
        need(math.prod(np.broadcast_shapes(*(x.shape for x in xs))) <= MOST_ELEMENTS)
        return function(*xs)

    return guarded


@step(8)
def arithmetic(g, rng, x):
    name = rng.choice(["add", "add", "subtract", "multiply", "maximum", "minimum"])
    need(name != "subtract" or x.dtype != np.bool_)
    return g.add(getattr(g.b, name), pairwise(getattr(np, name)), *rng.sample([x, g.partner(x)], 2))


@step()
def division(g, rng, x):
    name = rng.choice(["floor_divide", "remainder"])
    need(x.dtype != np.bool_)
    return g.add(getattr(g.b, name), pairwise(getattr(np, name)), x, g.partner(x), jumps=True)


@step(2)
def choice(g, rng, x):
    name, compare = rng.choice(
        [("less_than", np.less), ("equal", np.equal), ("greater_equal", np.greater_equal)]
    )
    mask = g.add(getattr(g.b, name), pairwise(compare), x, g.partner(x), dtype=bool, jumps=True)
    if rng.random() < 0.3:
        return mask
    return g.add(g.b.where, pairwise(np.where), mask, x, g.partner(x), dtype=x.dtype)


@step(2)
def unary(g, rng, x):
    need(x.dtype != np.bool_)
    name, compute = rng.choice(
        [
            ("abs", abs),
            ("negative", np.negative),
            ("square", np.square),
            ("relu", lambda y: np.maximum(y, 0)),
        ]
    )
    return g.add(getattr(g.b, name), compute, x)


@step(2)
def function(g, rng, x):
    need(x.peak < 30)
    build, compute = rng.choice(
        [
            (g.b.exp, np.exp),
            (g.b.tanh, np.tanh),
            (g.b.sin, np.sin),
            (g.b.sigmoid, lambda y: 1 / (1 + np.exp(-y))),
            (lambda y: g.b.rsqrt(y * y + 1), lambda y: (y * y + 1) ** -0.5),
            (lambda y: y / 3, lambda y: y / 3),
        ]
    )
    need(is_float(x))
    return g.add(build, compute, x, rounds=True)


@step(2)
def cast(g, rng, x):
    dtype = rng.choice(DTYPES)
    need(x.peak < 128 and (dtype.kind != "u" or not is_float(x)))
    return g.add(
        lambda y: g.b.cast(y, dtype=dtype),
        lambda y: y.astype(dtype),
        x,
        dtype=dtype,
        jumps=dtype.kind != "f",
    )


@step(5)
def reduction(g, rng, x):
    axes, keep = (
        tuple({g.axis(x), g.axis(x)} if rng.random() < 0.4 else [g.axis(x)]),
        rng.random() < 0.6,
    )
    if x.dtype == np.bool_ or rng.random() < 0.4:
        name = rng.choice(["max", "min"])
        limit = np.inf if is_float(x) else None
        ends = (
            (-limit, limit)
            if limit
            else (False, True)
            if x.dtype == np.bool_
            else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
        compute = lambda y: getattr(np, name)(y, axes, keepdims=keep, initial=ends[name == "min"])  # noqa: E731
        result = g.add(lambda y: getattr(g.b, name)(y, axes, keepdim=keep), compute, x)
    else:
        need(x.exact or x.peak < 30)
        need(not is_float(x) or max(abs(wide(y)).sum() for y in x.arrays) < 2**24)
        result = g.add(
            lambda y: g.b.sum(y, axes, keepdim=keep, dtype=x.dtype),
            lambda y: y.sum(axes, y.dtype, keepdims=keep),
            x,
        )
    if keep and x.dtype != np.bool_ and rng.random() < 0.6:
        return g.add(g.b.subtract, np.subtract, x, result)
    return result


@step()
def softmax(g, rng, x):
    axis = g.axis(x)
    need(is_float(x) and (x.exact or x.peak < 30))

    def compute(y):
        powers = np.exp(y - y.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)

    return g.add(lambda y: g.b.softmax(y, axis), compute, x, rounds=True)


@step()
def order(g, rng, x):
    axis = g.axis(x)
    need(x.dtype != np.bool_ and x.peak < 128)
    build, compute, dtype = rng.choice(
        [
            (lambda y: g.b.argmax(y, axis), lambda y: y.argmax(axis), np.int64),
            (lambda y: g.b.argsort(y, axis)[1], lambda y: y.argsort(axis, stable=True), np.int64),
            (
                lambda y: g.b.topk(y, 2, axis, False)[0],
                lambda y: np.sort(y, axis).take([0, 1], axis),
                None,
            ),
            (lambda y: g.b.cumsum(y, axis), lambda y: y.cumsum(axis, y.dtype), None),
        ]
    )
    need(all(y.shape[axis] >= 2 for y in x.arrays) or dtype)
    return g.add(build, compute, x, dtype=dtype, jumps=True)


@step(3)
def transpose(g, rng, x):
    perm = rng.sample(range(x.rank), x.rank)
    return g.add(lambda y: g.b.transpose(y, perm), lambda y: y.transpose(perm), x)


@step(4)
def reshape(g, rng, x):
    axis, part = g.axis(x), rng.choice([1, 2, 4])

    def shape(y, form=rng.randrange(4)):  # noqa: B008
        before, (size, *after) = list(y.shape[:axis]), y.shape[axis:]
        merged = [*before, size * math.prod(after[:1]), *after[1:]]
        return [merged, merged, [*before, size // part, part, *after], y.shape[::-1]][form]

    return g.add(
        lambda y: g.b.op(cinn.Reshape, y, shape=shape(y)), lambda y: y.reshape(shape(y)), x
    )


@step(3)
def part(g, rng, x):
    axis, stride = g.axis(x), rng.choice([1, 1, 1, 2, 3, -1, -2])
    start, end = (rng.choice([0, 1, 2, 5, -1, -3, 2**40, -(2**40)]) for _ in range(2))
    if rng.random() < 0.7:
        start, end = rng.choice([(0, -1), (1, 2**40), (-3, 2**40), (0, 9)])[
            :: 1 if stride > 0 else -1
        ]
    where = (*[slice(None)] * axis, slice(start, end, stride))

    def written(y):
        y = y.copy()
        y[where] = 1
        return y

    if rng.random() < 0.2:
        return g.add(
            lambda y: g.b.set_value(y, [start], [end], [stride], [axis], [1], []), written, x
        )
    return g.add(
        lambda y: g.b.strided_slice(y, [start], [end], [stride], [axis]), lambda y: y[where], x
    )


@step(2)
def join(g, rng, x):
    axis = g.axis(x)
    dims = [rng.choice([*"abc", 1, 3]) if n == axis else g.dim(x, n) for n in range(x.rank)]
    other = g.input(dims, x.dtype) if rng.random() < 0.5 else g.partner(x)
    xs = rng.sample([x, other, x], rng.randint(2, 3))
    return g.add(lambda *ys: g.b.concat(ys, axis), lambda *ys: np.concatenate(ys, axis), *xs)


@step(2)
def rearrange(g, rng, x):
    axis, count = g.axis(x), rng.randint(1, 3)
    widths = [[rng.choice([0, 0, 1, 2]) for _ in range(2)] for _ in range(x.rank)]
    build, compute = rng.choice(
        [
            (
                lambda y: g.b.pad(y, count, np.ravel(widths)),
                lambda y: np.pad(y, widths, constant_values=count),
            ),
            (
                lambda y: g.b.pad(y, None, np.ravel(widths), "replicate"),
                lambda y: np.pad(y, widths, "edge"),
            ),
            (lambda y: g.b.roll(y, [count], [axis]), lambda y: np.roll(y, count, axis)),
            (lambda y: g.b.tile(y, [count, 1]), lambda y: np.tile(y, [count, 1])),
            (lambda y: g.b.repeat_interleave(y, count, axis), lambda y: y.repeat(count, axis)),
            (lambda y: g.b.unsqueeze(y, [axis]), lambda y: np.expand_dims(y, axis)),
            (lambda y: g.b.tril(y, count - 2), lambda y: need(y.ndim > 1) or np.tril(y, count - 2)),
        ]
    )
    return g.add(build, compute, x)


@step(3)
def product(g, rng, x):
    need(x.rank and x.dtype != np.bool_ and x.peak < 60)
    columns = rng.choice([*"abc", 1, 3, 16, 17, 40])
    if isinstance(x.shape[-1], int) and isinstance(columns, int) and rng.random() < 0.7:
        y = g.constant([x.shape[-1], columns], x.dtype)
    else:
        lead = [g.dim(x, n) for n in range(x.rank - 2)] * rng.randrange(2)
        y = g.input([*lead, g.dim(x, -1), columns], x.dtype)
    need(
        all(
            math.prod(a.shape[:-1]) * b.shape[-1] <= MOST_ELEMENTS
            for a, b in zip(x.arrays, y.arrays)
        )
    )
    return g.add(g.b.matmul, np.matmul, x, y)


@step(2)
def window(g, rng, x):
    need(x.rank == 3 and is_float(x) and x.peak < 60)
    size, stride, last = rng.randint(1, 3), rng.randint(1, 2), rng.random() < 0.5
    layout = {"strides": [stride], "paddings": [size // 2], "data_format": "NLC" if last else "NCL"}

    def windows(y, fill):
        y = np.pad(
            y if last else y.swapaxes(1, 2),
            [(0, 0), (size // 2,) * 2, (0, 0)],
            constant_values=fill,
        )
        return sliding_window_view(y, size, 1)[:, ::stride]

    def laid_out(y):
        return y if last else y.swapaxes(1, 2)

    if not isinstance(channels := x.shape[2 if last else 1], int):
        return g.add(
            lambda y: g.b.pool2d(y, [size], **layout),
            lambda y: laid_out(windows(y, -np.inf).max(3)),
            x,
        )
    filters = g.constant([rng.choice([1, 5, 16]), channels, size], x.dtype)
    return g.add(
        lambda *ys: g.b.conv2d(*ys, **layout),
        lambda y, w: laid_out(np.einsum("nlck,fck->nlf", windows(y, 0), w)),
        x,
        filters,
    )


@step(2)
def index(g, rng, x):
    axis = g.axis(x)
    need(all(y.shape[axis] for y in x.arrays))
    raw = g.input([rng.choice([*"abc", 3])], np.dtype(np.int64))
    need(
        all(
            y.size // y.shape[axis] * at.size <= MOST_ELEMENTS
            for y, at in zip(x.arrays, raw.arrays)
        )
    )
    return g.add(
        lambda y, at: g.b.index_select(y, at % y.shape[axis], axis),
        lambda y, at: y.take(at, axis, mode="wrap"),
        x,
        raw,
    )


@step()
def from_sizes(g, rng, x):
    axis = g.axis(x)
    return g.add(
        lambda y: g.b.arange(1, y.shape[axis] + 1) * (y.shape[0] // 2),
        lambda y: np.arange(1, y.shape[axis] + 1) * (y.shape[0] // 2),
        x,
        dtype=np.int64,
        jumps=True,
    )


@step()
def selection(g, rng, x):
    need(x.rank)
    if rng.random() < 0.3:
        return g.add(g.b.nonzero, np.argwhere, x, dtype=np.int64, jumps=True)
    return g.add(
        lambda y: g.b.masked_select(y, g.b.cast(y, dtype="bool")),
        lambda y: y[y != 0],
        x,
        jumps=True,
    )


@step()
def branch(g, rng, x):
    axis, b = g.axis(x), g.b

    def build(y):
        return b.cond(b.constant(y.shape[axis]) > 7, lambda: y * y, lambda: b.concat([y, y], axis))[
            0
        ]

    need(not isinstance(x.shape[axis], int))
    return g.add(build, lambda y: y * y if y.shape[axis] > 7 else np.concatenate([y, y], axis), x)


@step()
def loop(g, rng, x):
    axis, grows, b = g.axis(x), rng.random() < 0.5, g.b

    def build(y):
        def body(left, z):
            z = b.concat([y, z + z], axis) if grows else b.flip(z, [axis]) + y
            return [left > 1, left - 1, z]

        count = b.constant(y.shape[axis] % 4, "int64")
        return b.while_loop(count > 0, [count, y], body)[1]

    def compute(y):
        z = y
        for _ in range(y.shape[axis] % 4):
            z = np.concatenate([y, z + z], axis) if grows else np.flip(z, axis) + y
        return z

    need(x.peak < 30)
    return g.add(build, compute, x)
