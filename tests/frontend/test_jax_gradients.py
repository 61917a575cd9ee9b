"""`anyshape.grad` of JAX's exports against `jax.grad`, at kinks, seams and ties."""

import anyshape
import numpy as np
import pytest
from gradient_sweep import differences, weights_like
from harness import normal

jax = pytest.importorskip("jax")
jnp, lax, nn = jax.numpy, jax.lax, jax.nn


@jax.custom_vjp
def reversed_gradient(x):
    return x


reversed_gradient.defvjp(lambda x: (x, None), lambda _, grad: (-grad,))


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda xs, changes: (jnp.round(*xs), *changes))


def applying(module, names):
    return lambda x: sum(getattr(module, name)(x) for name in names.split())


CASES = {
    "smooth": applying(jnp, "sinh cosh arctan arcsinh expm1 tanh abs sign square"),
    "kinks": applying(nn, "relu relu6 hard_tanh hard_sigmoid hard_swish leaky_relu elu selu"),
    "activations": applying(nn, "gelu silu mish softplus log_sigmoid softmax log_softmax"),
    "exact gelu": lambda x: nn.gelu(x, approximate=False),
    "atan2": lambda x: jnp.arctan2(x, x[::-1]),
    "clip": lambda x: jnp.clip(x, -1, 0.5) + x.max(1, keepdims=True) + lax.cummax(x, 1),
    "pool": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (1, 2), "SAME"),
    "stop_gradient": lambda x: x * lax.stop_gradient(x),
    "custom_vjp": lambda x: reversed_gradient(x * x),
    "custom_jvp": lambda x: straight_through(x) * x,
    "scan": lambda x: lax.scan(lambda h, row: (nn.relu(h * row + 1),) * 2, x[0], x)[1],
    "norm": lambda x: jnp.linalg.norm(x, axis=1),
}


def exported(function, *examples):
    return anyshape.load(jax.export.export(jax.jit(function))(*examples))


@pytest.mark.parametrize("name", CASES)
def test_matches_jax(name):
    def loss(x):
        y = CASES[name](x)
        return (y * weights_like(y.shape)).sum()

    oracle, x = jax.jit(jax.value_and_grad(loss)), normal(4, 6)
    assert not differences(exported(loss, x), lambda x: map(np.array, oracle(x)), [x], 1e-4)


def test_dynamic_sizes_and_integer_inputs():
    def loss(x, index):
        return (reversed_gradient(x[index]) ** 2).sum()

    sizes = jax.export.symbolic_shape("n, m")
    specs = [jax.ShapeDtypeStruct((n,), dtype) for n, dtype in zip(sizes, "fi")]
    exe = anyshape.compile(anyshape.grad(exported(loss, *specs)))
    for n in (1, 5):
        x, index = normal(n), np.int32([0, n - 1, 0])
        np.testing.assert_allclose(exe(x, index)[1], jax.grad(loss)(x, index), 1e-5)


def test_a_second_derivative():
    def loss(x):
        return x * x * x * lax.stop_gradient(x)

    x = np.float32(2)
    first = anyshape.grad(exported(loss, x))
    second = anyshape.grad(first, of=first.outputs[1].name)
    assert anyshape.interpret(second, x)[-1] == jax.grad(jax.grad(loss))(x)
