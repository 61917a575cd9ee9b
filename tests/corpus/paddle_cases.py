"""What the scripts that export the corpus share: declaring a case, and parts of models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import paddle
from paddle import nn

CORPUS = Path(__file__).resolve().parent / "paddle"
TIGHT, MODEL, DEEP = (1e-5, 1e-5), (1e-4, 5e-5), (1e-3, 5e-4)  # (rtol, atol)


# ---------------------------------------------------------------- declaring cases


@dataclass
class Input:
    """Each letter in `dims` is a dynamic dim; `draw(rng, shape)` makes a value."""

    name: str
    dims: list
    dtype: str
    draw: Callable

    @property
    def shape(self):
        return [-1 if isinstance(d, str) else d for d in self.dims]

    def sample(self, rng, size):
        return np.asarray(self.draw(rng, [size.get(d, d) for d in self.dims]), self.dtype)


@dataclass
class Case:
    name: str
    folder: Path
    build: Callable
    inputs: list
    sizes: list
    tolerance: tuple


CASES = []


def case(folder, name, inputs, letters, sizes, tolerance=MODEL):
    """Register a model; each of the three `sizes` gives a value to every letter."""

    def register(build):
        named = [dict(zip(letters, size, strict=True)) for size in sizes]
        CASES.append(Case(name, folder / name, build, inputs, named, tolerance))
        return build

    return register


def floats(name, *dims, mean=0.0, std=1.0):
    return Input(name, list(dims), "float32", lambda rng, s: rng.normal(mean, std, s))


def ints(name, *dims, high):
    return Input(name, list(dims), "int64", lambda rng, s: rng.integers(0, high, s))


def image(name, *dims):
    """Noise over a per-channel offset, so that pooled features differ by sample."""

    def draw(rng, shape):
        return rng.normal(0, 1, shape) + rng.normal(0, 0.5, shape[:2] + [1, 1])

    return Input(name, list(dims), "float32", draw)


def padded(name, *dims, high, pad=0, dtype="int64"):
    """Rows of values in (pad, high); all rows but the first end in padding."""

    def draw(rng, shape):
        lengths = rng.integers(1, max(shape[1], 2), shape[0])
        lengths[0] = shape[1]
        keep = np.arange(shape[1]) < lengths[:, None]
        return np.where(keep, rng.integers(pad + 1, high, shape), pad)

    return Input(name, list(dims), dtype, draw)


# ---------------------------------------------------------------- common model parts


def rotate(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + paddle.concat([-x[..., half:], x[..., :half]], axis=-1) * sin


def heads(x, count):
    return x.reshape([0, 0, count, x.shape[-1] // count]).transpose([0, 2, 1, 3])


def merge_heads(x):
    return x.transpose([0, 2, 1, 3]).flatten(2)


def conv_bn(cin, cout, kernel=3, stride=1, act=nn.ReLU):
    conv = nn.Conv2D(cin, cout, kernel, stride, kernel // 2, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(cout), act())


def encoder(width, depth, **options):
    layer = nn.TransformerEncoderLayer(width, 4, 2 * width, **options)
    return nn.TransformerEncoder(layer, depth)


# ---------------------------------------------------------------- weights and runs

BATCH_NORMS = (nn.BatchNorm1D, nn.BatchNorm2D)


def randomise(model, rng, calibration):
    """Give every parameter a value that matters and keeps activations near unit scale."""
    for layer in model.sublayers(include_self=True):
        for name, p in layer.named_parameters(include_sublayers=False):
            if isinstance(layer, nn.PReLU):
                value = rng.uniform(0.05, 0.5, p.shape)
            elif p.ndim == 1:
                is_scale = name in ("weight", "scale")
                value = rng.uniform(0.6, 1.4, p.shape) if is_scale else rng.normal(0, 0.2, p.shape)
            elif isinstance(layer, nn.Linear):
                value = rng.normal(0, p.shape[0] ** -0.5, p.shape)
            elif isinstance(layer, nn.Embedding):
                value = rng.normal(0, 0.5, p.shape)
            else:
                value = rng.normal(0, math.prod(p.shape[1:]) ** -0.5, p.shape)
            p.set_value(value.astype("float32"))

    def fit_statistics(
        layer, args
    ):  # near the real ones, or deep nets stop depending on their input
        x = args[0].numpy().swapaxes(0, 1).reshape(args[0].shape[1], -1)
        variance = (x.var(axis=1) + 0.1) * rng.uniform(0.8, 1.4, len(x))
        mean = x.mean(axis=1) + rng.normal(0, 0.2, len(x)) * np.sqrt(variance)
        layer._mean.set_value(mean.astype("float32"))
        layer._variance.set_value(variance.astype("float32"))

    hooks = [
        l.register_forward_pre_hook(fit_statistics)
        for l in model.sublayers()
        if isinstance(l, BATCH_NORMS)
    ]
    run(model, calibration)
    for hook in hooks:
        hook.remove()


def run(model, arrays):
    with paddle.no_grad():
        result = model(*[paddle.to_tensor(a) for a in arrays])
    return [t.numpy() for t in paddle.utils.flatten(result)]


def run_in_float64(spec, model, feeds):
    paddle.set_default_dtype("float64")
    try:
        twin = spec.build()
        twin.eval()
        for layer in twin.sublayers(include_self=True):
            for name, buffer in list(layer.named_buffers(include_sublayers=False)):
                if buffer.dtype == paddle.float32:
                    setattr(layer, name, buffer.astype("float64"))
        twin.set_state_dict({name: t.astype("float64") for name, t in model.state_dict().items()})
        return [
            run(twin, [a.astype("float64") if a.dtype.kind == "f" else a for a in f]) for f in feeds
        ]
    finally:
        paddle.set_default_dtype("float32")


def tolerance_used(got, want, tolerance):
    """The worst error as a fraction of what `tolerance` allows."""
    rtol, atol = tolerance
    worst = 0.0
    for g, w in zip(got, want, strict=True):
        assert g.shape == w.shape, (g.shape, w.shape)
        if w.dtype.kind == "f":
            assert np.isfinite(g).all() and np.isfinite(w).all()
            worst = max(worst, np.max(np.abs(g - w) / (atol + rtol * np.abs(w)), initial=0.0))
        else:
            np.testing.assert_array_equal(g, w)
    return worst
