"""Steps of a random graph: arithmetic, reductions, movement, indexing and control flow."""

import math

import numpy as np
from anyshape.dialects import cinn
from random_graphs import DTYPES, MOST_ELEMENTS, is_float, need, step, wide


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


@step(2)
def scatter(g, rng, x):
    axis, adds = g.axis(x), rng.random() < 0.6 and x.dtype != np.bool_
    need(all(y.shape[axis] for y in x.arrays) and x.peak < 30)
    dims = [g.free_dim(8) if n == axis else g.dim(x, n) for n in range(x.rank)]
    raw, values = g.input(dims, np.dtype(np.int64)), g.input(dims, x.dtype)

    def compute(y, at, new):
        y, where = y.copy(), list(np.indices(at.shape))
        where[axis] = at % y.shape[axis]
        np.add.at(y, tuple(where), new) if adds else np.put_along_axis(y, where[axis], new, axis)
        return y

    def build(y, at, new):
        return g.b.put_along_axis(y, at % y.shape[axis], new, axis, "add" if adds else "assign")

    return g.add(build, compute, x, raw, values)


@step()
def halves(g, rng, x):
    """As rotary embeddings and gated units take their input apart."""
    axis, gated = g.axis(x), rng.random() < 0.5
    need(x.dtype != np.bool_)

    def build(y):
        half = y.shape[axis] // 2
        low, high = (g.b.slice(y, [n], [n + half], axes=[axis]) for n in (0, half))
        return low * high if gated else g.b.concat([-high, low], axis)

    def compute(y):
        half = y.shape[axis] // 2
        low, high = (y.take(range(n, n + half), axis) for n in (0, half))
        return low * high if gated else np.concatenate([-high, low], axis)

    return g.add(build, compute, x)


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
