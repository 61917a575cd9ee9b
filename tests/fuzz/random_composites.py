"""Steps of a random graph that NumPy lacks. Each is interpreted alone, in f64 at fixed sizes."""

import anyshape
import numpy as np
from random_graphs import MOST_ELEMENTS, is_float, need, step


def _add(g, build, *xs, growth=1, **options):
    """`build(builder, *xs)`, whose work is at most `growth` times the first operand's size."""
    need(all(y.size * growth <= 4 * MOST_ELEMENTS for y in xs[0].arrays))

    def compute(*arrays):
        b = anyshape.NetBuilder()
        inputs = [b.input(f"x{n}", y.shape, y.dtype) for n, y in enumerate(arrays)]
        try:
            return anyshape.interpret(b.build(build(b, *inputs)), *arrays)[0]
        except anyshape.ShapeError as error:
            raise ValueError from error

    return g.add(lambda *values: build(g.b, *values), compute, *xs, **options)


@step(3)
def spread(g, rng, x):
    axis, count, start = g.axis(x), rng.choice([1, 2, 3, 8, 16]), rng.choice([0, 1, 3])

    def expand(b, y):
        shape = [*y.shape[: axis + 1], count, *y.shape[axis + 1 :]]
        return b.expand(b.unsqueeze(y, [axis + 1]), shape)

    def rows(b, y):
        """Padded while flat, so that a guard depends on two axes."""
        flat = b.flatten(expand(b, y), axis, axis + 1)
        widths = [start * count * (n // 2 == axis) for n in range(2 * y.rank)]
        shape = [*y.shape[:axis], y.shape[axis] + 2 * start, count, *y.shape[axis + 1 :]]
        return b.reshape(b.pad(flat, 1, widths), shape)

    def stack(b, y):
        return b.stack([y, b.flip(y, [axis]), y][: count % 3 + 1], axis + start % 2)

    need(all(y.size for y in x.arrays))
    return _add(g, rng.choice([expand, expand, rows, stack]), x, growth=4 * count)


@step()
def wrap(g, rng, x):
    need(x.rank)
    mode, widths = rng.choice(["reflect", "circular"]), rng.choices([0, 0, 1, 2], k=2 * x.rank)
    return _add(g, lambda b, y: b.pad(y, None, widths, mode), x, growth=8)


@step(2)
def statistic(g, rng, x):
    axis, name = g.axis(x), rng.choice(["mean", "logsumexp", "log_softmax", "p_norm", "gelu"])
    need(is_float(x) and x.peak < 60)
    arguments = {"log_softmax": [axis], "p_norm": [2.0, axis], "gelu": []}.get(name, [[axis]])
    return _add(g, lambda b, y: getattr(b, name)(y, *arguments), x, rounds=True)


@step(2)
def einsum(g, rng, x):
    need(1 <= x.rank <= 4 and x.dtype != np.bool_ and x.peak < 10)
    left = "ijkl"[: x.rank]
    right = [*rng.sample(left, rng.randint(0, x.rank)), *rng.choice(["", "m", "m", "mn"])]
    rng.shuffle(right)
    out = [k for k in sorted({*left, *right}) if k not in right or k > "l" or rng.random() < 0.3]
    out = rng.sample(out, len(out)) if rng.random() < 0.5 else out
    dims = [g.dim(x, left.index(k)) if k in left else rng.choice([2, 3, 17]) for k in right]
    growth = np.prod([n for k, n in zip(right, dims) if k not in left])
    need(all(y.size * growth <= 4 * MOST_ELEMENTS for y in x.arrays))
    equation = f"{left},{''.join(right)}->{''.join(out)}"
    return _add(g, lambda b, *ys: b.einsum(list(ys), equation), x, g.operand(dims, x.dtype))


@step(3)
def image(g, rng, x):
    need(x.rank == 4 and is_float(x) and x.peak < 60 and all(y.size for y in x.arrays))
    n, size = rng.choice([1, 2, 2, 3]), [rng.choice([1, 2, 5]), rng.choice([1, 4, 19])]
    kind, corners = rng.choice(["max", "avg"]), rng.random() < 0.5
    builds = [
        lambda b, y: b.nearest_interp(y, scale=[2.0, 2.0]),
        lambda b, y: b.bilinear_interp(y, scale=[2.0, 2.0]),
        lambda b, y: b.bilinear_interp(y, size, align_corners=corners),
        lambda b, y: b.pool2d(y, size, kind, adaptive=True),
        lambda b, y: b.pool2d(y, [3, 3], kind, [n, n], [1, 1], ceil_mode=True, trim_last=True),
        lambda b, y: b.pixel_shuffle(y, 2),
        lambda b, y: b.channel_shuffle(y, n),
        lambda b, y: b.group_norm(y, groups=n, epsilon=0.5),
        lambda b, y: y * b.sigmoid(b.pool2d(y, [1, 1], "avg", adaptive=True)),
    ]
    if isinstance(x.shape[1], int) and rng.random() < 0.3:
        filters = g.constant([x.shape[1], rng.choice([1, 4, 17]), *[n + corners] * 2], x.dtype)
        return _add(
            g, lambda b, y, w: b.conv2d_transpose(y, w, strides=[n, n]), x, filters, growth=20,
            rounds=True,
        )  # fmt: skip
    return _add(g, rng.choice(builds), x, growth=8, rounds=True)
