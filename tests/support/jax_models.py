"""Small JAX models with seeded weights: (function, the symbolic shapes of its inputs)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _weights(seed):
    rng = np.random.default_rng(seed)
    return lambda *shape: jnp.asarray(
        rng.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[:-1]), dtype="f")
    )


def _norm(x, scale, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + bias


def transformer(width=32, heads=4, depth=2):
    """A causal decoder over embedded tokens, f32[batch, seq, width]."""
    new = _weights(0)
    sizes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)] + [(width,)] * 4
    layers = [[new(*shape) for shape in sizes] for _ in range(depth)]

    def run(x):
        batch, seq, _ = x.shape
        causal = jnp.arange(seq)[:, None] >= jnp.arange(seq)
        for *projections, out, up, down, scale1, bias1, scale2, bias2 in layers:
            y = _norm(x, scale1, bias1)
            q, k, v = ((y @ w).reshape(batch, seq, heads, width // heads) for w in projections)
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(width // heads, dtype="f")
            weights = jax.nn.softmax(jnp.where(causal, scores, -jnp.inf))
            x = x + jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ out
            x = x + jax.nn.gelu(_norm(x, scale2, bias2) @ up) @ down
        return x

    return run, [f"batch, seq, {width}"]


def cnn(width=8):
    """Strided and residual convolutions and a pool, on f32[batch, height, width, 3]."""
    new = _weights(1)
    filters = [new(3, 3, a, b) for a, b in [(3, width), (width, width), (width, 2 * width)]]
    biases, head = [new(w.shape[-1]) for w in filters], new(2 * width, 10)

    def layer(x, n, stride):
        layouts = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, filters[n], (stride,) * 2, "SAME", None, None, layouts)
        return jax.nn.relu(y + biases[n])

    def run(x):
        x = layer(x, 0, 2)
        x = lax.reduce_window(x + layer(x, 1, 1), -jnp.inf, lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
        return jax.nn.log_softmax(layer(x, 2, 1).mean((1, 2)) @ head)

    return run, ["batch, 4 * height, 4 * width, 3"]


def rnn(width=16):
    """A GRU in `lax.scan`, on f32[steps, batch, width]."""
    new = _weights(2)
    from_input, from_state = new(width, 3 * width), new(width, 3 * width)

    def step(state, x):
        a, b = jnp.split(x @ from_input, 3, -1), jnp.split(state @ from_state, 3, -1)
        reset, keep = (jax.nn.sigmoid(a[n] + b[n]) for n in range(2))
        state = keep * state + (1 - keep) * jnp.tanh(a[2] + reset * b[2])
        return state, state

    return lambda xs: lax.scan(step, jnp.zeros(xs.shape[1:]), xs)[1], [f"steps, batch, {width}"]


def gradient(model):
    """That of the squares of a model's output, for its input."""
    run, shapes = model
    return jax.grad(lambda x: (run(x) ** 2).sum()), shapes


def exported(function, shapes, dtypes=(), constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype)
        for shape, dtype in zip(shapes, [*dtypes, *["float32"] * len(shapes)])
    ]
    return jax.export.export(jax.jit(function))(*specs)
