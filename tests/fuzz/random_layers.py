"""Steps of a random graph that are layers of a network: products, windows, norms and attention."""

import math
from functools import partial

import numpy as np
from anyshape.lowering.cpu.gemm.winograd import WinogradPass
from numpy.lib.stride_tricks import sliding_window_view
from random_graphs import DTYPES, FLOATS, MOST_ELEMENTS, is_float, need, scene, step

COLUMNS = [1, 2, 3, 7, 8, 15, 16, 17, 24, 32, 40, 48, 63, 64, 65, 80, 128, 130]
WINOGRAD = [WinogradPass().channels + more for more in (0, 0, 2, 8)]
MOST_PRODUCTS = 60_000_000


@scene(3)
def matrices(rng):
    depth = rng.choice([*"bbbbb", 1, 3, 16, 64, 100, 1024, 1100, 2500, 4200, 9000])
    rows = rng.choice([*"aaaaaa", 1, 3, 4, 7, 13])
    lead = rng.choice([[], [], ["c"], ["c"], [2], ["c", 2]])
    return [*lead, rows, depth], FLOATS + DTYPES, [product]


@scene(3)
def images(rng):
    channels, last = rng.choice([1, 3, 8, 17, 32, 64, 64, 72, 128, 256]), rng.random() < 0.3
    places = rng.choice([["b", "c"]] * 5 + [["b", "b"], [7, 9], ["b", 4], ["b"], ["b", "c", 3]])
    dims = [rng.choice(["a", "a", 1, 2]), *([*places, channels] if last else [channels, *places])]
    return dims, FLOATS, [convolution, convolution, convolution, pooling, batch_norm]


@scene(1)
def feature_maps(rng):
    """The middle of a residual network, where Winograd's method applies."""
    channels = rng.choice(WINOGRAD)
    dims = [channels, "b", "c"] if rng.random() < 0.7 else ["b", "c", channels]
    return [rng.choice(["a", 1]), *dims], FLOATS[:1], [partial(convolution, dense=True)]


@scene(2)
def sequences(rng):
    lead = rng.choice([[], ["a"], ["a", 1], ["a", 2], ["a", 4], [1, "a"]])
    return [*lead, "b", rng.choice([1, 4, 8, 16, 20, 64, 80, "c"])], FLOATS, [attention]


@step(3)
def product(g, rng, x):
    need(x.rank and x.dtype != np.bool_ and x.peak < 60)
    rows = [max(math.prod(y.shape[:-1]), y.shape[-1], 1) for y in x.arrays]
    free = g.free_dim([MOST_ELEMENTS // n for n in rows])
    columns = rng.choice([rng.choice(COLUMNS), rng.choice(COLUMNS), free, free, rng.choice("abc")])
    lead = [g.dim(x, n) if rng.random() < 0.8 else 1 for n in range(x.rank - 2)] * rng.randrange(2)
    form = rng.choice(["plain"] * 4 + ["transposed"] * 2 + ["swapped", "square", "vector"])
    depth = g.dim(x, -1)
    dims = {"plain": [*lead, depth, columns], "vector": [depth]}.get(form, [*lead, columns, depth])
    y = x if form == "square" else g.operand(dims, x.dtype)
    left, right = (y, x) if form == "swapped" else (x, y)
    turns = form not in ("plain", "vector")

    def compute(a, b):
        b = b.swapaxes(-1, -2) if turns and b.ndim > 1 else b
        batch = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
        count = batch * math.prod(a.shape[-2:-1]) * (b.shape[-1] if b.ndim > 1 else 1)
        need(count <= MOST_ELEMENTS and count * a.shape[-1] <= MOST_PRODUCTS)
        need(a.shape[-1] * x.peak * y.peak < 2**24)
        result = np.matmul(a, b, dtype=np.float64)
        return result if is_float(x) else result.astype(np.int64)

    result = g.add(lambda a, b: g.b.matmul(a, b, transpose_y=turns), compute, left, right)
    return _with_epilogue(g, rng, result)


def _with_epilogue(g, rng, x):
    if x.rank and (x.exact or x.dtype.itemsize > 2) and rng.random() < 0.4:
        x = g.add(g.b.add, np.add, x, g.operand([g.dim(x, -1)], x.dtype))
        x = g.add(g.b.relu, lambda y: np.maximum(y, 0), x) if rng.random() < 0.5 else x
    return x


class _Window:
    """A random window over the spatial axes of `x`, whose channels come first or last."""

    def __init__(self, rng, x, usual):
        need(3 <= x.rank <= 5 and is_float(x) and x.peak < 60)
        self.count = count = x.rank - 2
        self.last = isinstance(x.shape[-1], int) and (
            not isinstance(x.shape[1], int) or x.shape[-1] > max(x.shape[1], 9)
        )
        self.channels = x.shape[-1 if self.last else 1]

        def draw(common, *others):
            return [common if usual else rng.choice([common, *others]) for _ in range(count)]

        self.size, self.strides = draw(3, 1, 1, 2, 3, 5), draw(1, 1, 2, 2, 3)
        self.gaps = draw(1, 1, 1, 1, 2)
        self.spans = [gap * (n - 1) + 1 for gap, n in zip(self.gaps, self.size)]
        self.pads = [[n // 2 if rng.random() < 0.85 else 0] * 2 for n in self.spans]
        self.pads[0][1] -= self.pads[0][1] > 0 and rng.random() < 0.1
        places = ["L", "HW", "DHW"][count - 1]
        self.layout = {
            "strides": self.strides,
            "dilations": self.gaps,
            "paddings": [n for pair in self.pads for n in pair],
            "data_format": f"N{places}C" if self.last else f"NC{places}",
        }

    def over(self, y, fill):
        """The windows of `y`, as [batch, *places, channels, *window]."""
        y = y if self.last else np.moveaxis(y, 1, -1)
        y = np.pad(y, [(0, 0), *self.pads, (0, 0)], constant_values=fill)
        y = sliding_window_view(y, self.spans, range(1, self.count + 1))
        places, offsets = ([slice(None, None, n) for n in ns] for ns in (self.strides, self.gaps))
        return y[:, *places, :, *offsets]

    def laid_out(self, y):
        return y if self.last else np.moveaxis(y, -1, 1)


@step(2)
def convolution(g, rng, x, dense=False):
    w = _Window(rng, x, dense or rng.random() < 0.3)
    need(isinstance(w.channels, int) and w.channels)
    groups = 1 if dense else rng.choice([1, 1, 1, 1, 2, 4, w.channels, w.channels])
    each = rng.choice([1, 1, 2] if groups == w.channels > 1 else WINOGRAD if dense else COLUMNS)
    need(w.channels % groups == 0)
    filters = g.operand([groups * each, w.channels // groups, *w.size], x.dtype)

    def compute(y, weight):
        y = w.over(y, 0)
        outer, depth = y.shape[: w.count + 1], weight[0].size
        need(y.size <= 10 * MOST_ELEMENTS and y.size * each <= 3 * MOST_PRODUCTS)
        y = y.reshape(math.prod(outer), groups, depth).swapaxes(0, 1)
        y = y @ weight.reshape(groups, each, depth).swapaxes(1, 2)
        return w.laid_out(y.swapaxes(0, 1).reshape(*outer, groups * each))

    def build(y, weight):
        return g.b.conv2d(y, weight, groups=groups, **w.layout)

    # Winograd's algorithm divides, so it does not keep whole numbers whole.
    rounds = w.size == [3, 3] and w.strides == [1, 1] and w.channels // groups > 8
    y = g.add(build, compute, x, filters, rounds=rounds)
    if (y.exact or y.dtype.itemsize > 2) and rng.random() < 0.3:
        return batch_norm(g, rng, y, w.last)
    return _with_epilogue(g, rng, y)


@step()
def pooling(g, rng, x):
    w, kind = _Window(rng, x, rng.random() < 0.2), rng.choice(["max", "avg"])
    axes = tuple(range(-w.count, 0))

    def compute(y):
        if kind == "max":
            return w.laid_out(w.over(y, -np.inf).max(axes))
        return w.laid_out(w.over(y, 0).sum(axes) / w.over(np.ones_like(y), 0).sum(axes))

    return g.add(
        lambda y: g.b.pool2d(y, w.size, kind, **w.layout), compute, x, rounds=kind == "avg"
    )


@step()
def batch_norm(g, rng, x, last=None):
    last = rng.random() < 0.5 if last is None else last
    need(x.rank >= 2 and is_float(x) and isinstance(count := x.shape[-1 if last else 1], int))
    statistics = [g.constant([count], x.dtype, low) for low in (-4, 1, -4, -4)]

    def compute(y, *xs):
        mean, variance, scale, bias = (
            v.reshape(count, *[1] * (y.ndim - 2) * (not last)) for v in xs
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + bias

    def build(*xs):
        return g.b.batch_norm(*xs, data_format="NHWC" if last else "NCHW")

    return g.add(build, compute, x, *statistics, rounds=True)


@step(2)
def norm(g, rng, x):
    first, name = g.axis(x), rng.choice(["layer_norm", "rms_norm"])
    first = first if rng.random() < 0.3 else x.rank - 1
    need(is_float(x) and x.peak < 60)

    def mean(y):
        total = y.sum(tuple(range(first, y.ndim)), keepdims=True)
        return total / math.prod(y.shape[first:])

    def compute(y, scale):
        y = y - mean(y) if name == "layer_norm" else y
        return y / np.sqrt(mean(y * y) + 0.5) * scale

    def build(y, scale):
        return getattr(g.b, name)(y, scale, epsilon=0.5, begin_norm_axis=first)

    scale = g.operand([g.dim(x, n) for n in range(first, x.rank)], x.dtype)
    return g.add(build, compute, x, scale, rounds=True)


@step()
def attention(g, rng, x):
    """As one op, or spelt out as exports have it."""
    need(2 <= x.rank <= 4 and is_float(x) and x.peak < 30)
    spelt = x.dtype.itemsize > 2 and rng.random() < 0.6
    lead, scale = [g.dim(x, n) for n in range(x.rank - 2)], rng.choice([1, 0.25, 0.1])
    scale = scale if x.exact else 0.01  # Steep scores would multiply the query's rounding errors.
    queries = [max(y.size // max(min(y.shape[-2:]), 1), 1) for y in x.arrays]
    keys = rng.choice([g.free_dim([MOST_ELEMENTS // n for n in queries], 1)] * 4 + [5, 64, 70])
    keys = g.dim(x, -2) if rng.random() < 0.15 else keys
    if lead and rng.random() < 0.25:
        lead[-1] = 2 if lead[-1] == 4 and not spelt else 1
    width = rng.choice([g.dim(x, -1), g.dim(x, -1), rng.choice(COLUMNS)])
    swapped = x.rank == 4 and rng.random() < 0.4
    k, v = (_heads(g, [*lead, keys, n], x.dtype, swapped) for n in (g.dim(x, -1), width))
    masking = rng.choice(["none", "none", "causal", "added", "chosen"])
    dims = rng.choice([[keys], [g.dim(x, -2), keys], [*lead[:1], *[1] * len(lead[1:]), 1, keys]])
    dims = dims[-2:] if x.rank == 3 else dims
    mask = {"added": x.dtype, "chosen": np.dtype(bool)}.get(masking)
    masks = [] if mask is None else [g.input(dims, mask)]

    def compute(q, k, v, mask=None):
        need(k.shape[-2] * math.prod(q.shape[:-1]) <= 4 * MOST_ELEMENTS)
        if q.ndim > 2 and k.shape[-3] not in (1, q.shape[-3]):
            k, v = (y.repeat(2, -3) for y in (k, v))
        scores = q @ k.swapaxes(-1, -2) * scale + (mask if masking == "added" else 0)
        seen = np.tri(*scores.shape[-2:], dtype=bool) if masking == "causal" else True
        seen = mask if masking == "chosen" else seen
        scores = np.where(seen, scores, -1e9 if spelt else -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
        return powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ v

    def build(q, k, v, mask=None, b=g.b):
        if not spelt:
            return b.scaled_dot_product_attention(q, k, v, mask, masking == "causal", scale)
        scores = b.matmul(q, k, transpose_y=True) * scale
        if masking == "causal":
            mask = b.tril(b.fill_constant(scores.shape[-2:], True, "bool"))
        if masking != "none":
            scores = scores + mask if masking == "added" else b.where(mask, scores, -1e9)
        return b.softmax(scores) @ v

    y = g.add(build, compute, x, k, v, *masks, rounds=True)
    if swapped and y.dtype.itemsize > 2:
        return g.add(lambda z: g.b.transpose(z, [0, 2, 1, 3]), lambda z: z.swapaxes(1, 2), y)
    return y


def _heads(g, dims, dtype, swapped):
    """An input of `dims`, which may lie as a projection leaves it: positions before heads."""
    if not swapped:
        return g.input(dims, dtype)
    x = g.input([dims[n] for n in (0, 2, 1, 3)], dtype)
    return g.add(lambda y: g.b.transpose(y, [0, 2, 1, 3]), lambda y: y.swapaxes(1, 2), x)
