"""Every candidate config of a random problem gives the reference's result."""

from dataclasses import replace

import anyshape
import numpy as np
import pytest
from anyshape.dialects import kernel
from anyshape.driver import compiler, pipeline
from anyshape.driver.targets import target_named
from anyshape.lowering.cpu.schedule import ScheduleCpuPass
from anyshape.lowering.schedule.strategy import Choices
from fuzzing import LONG
from harness import assert_close, fenced
from xdsl.rewriter import Rewriter


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def linear(b, rng):
    k, n = map(int, rng.integers(130, 400, 2))
    return b.relu(b.input("x", ["m", k]) @ normal(rng, k, n) + normal(rng, n))


def product(b, rng):
    return b.input("x", [2, "m", "k"]) @ b.input("y", [2, "k", "n"])


def weight_as_input(b, rng):
    k, n = map(int, rng.integers(50, 400, 2))
    return b.matmul(b.input("x", ["m", k]), b.input("w", [n, k]), transpose_y=True)


def convolution(b, rng):
    channels, filters = map(int, rng.integers(1, 30, 2))
    x = b.input("x", [1, channels, "m", 9])
    return b.conv2d(x, normal(rng, filters, channels, 3, 3), paddings=[1, 1])


def pointwise_convolution(b, rng):
    channels, filters = map(int, rng.integers(9, 90, 2))
    return b.conv2d(b.input("x", [2, channels, "m", 9]), normal(rng, filters, channels, 1, 1))


def pixels(b, rng):
    k, n = int(rng.integers(1, 97)), 16 * int(rng.integers(1, 6))
    x = b.input("x", [2, "m", 3, k])
    return b.relu(x @ normal(rng, k, n) + b.input("y", [2, 1, 3, n]))


def depthwise(b, rng):
    channels = int(rng.integers(2, 30))
    x = b.input("x", [1, channels, "m", "n"])
    return b.conv2d(x, normal(rng, channels, 1, 3, 3), paddings=[1, 1], groups=channels)


def attention(b, rng):
    width = int(rng.integers(1, 40))
    q, k = b.input("q", [2, "m", width]), b.input("k", [2, "n", width])
    return b.op("scaled_dot_product_attention", q, k, k, causal=bool(rng.integers(2)))


def two_products(b, rng):
    x, y = b.input("x", [2, "m", 16]), b.input("y", [2, "n", 16])
    return b.relu(b.matmul(x, y, transpose_y=True)) @ y


def rows(b, rng):
    return b.softmax(b.input("x", ["m", "n"]) * 3, axis=-1)


PROBLEMS = [(x, None) for x in (linear, product, weight_as_input, convolution, depthwise)]
PROBLEMS += [(x, None) for x in (attention, two_products, rows)]
PROBLEMS += [(linear, x) for x in ("int8", "int4", "bf16")]
PROBLEMS += [(pointwise_convolution, None), (pixels, None)]


def with_each_config(program):
    """`program` has kernels without schedules."""
    for position, function in enumerate(program.module.ops):
        if not isinstance(function, kernel.Func):
            continue
        old = function.read()
        for config in Choices.alternatives(ScheduleCpuPass().candidates(old)):
            copy = anyshape.run_passes(program, [])
            new = kernel.Func.of(replace(old, config=config))
            Rewriter.replace_op(list(copy.module.ops)[position], new)
            yield config, copy


@pytest.mark.parametrize("seed", range(10 if LONG else 1))
@pytest.mark.parametrize(("problem", "weights"), PROBLEMS)
def test_every_candidate(problem, weights, seed):
    rng, b = (
        np.random.default_rng([seed, PROBLEMS.index((problem, weights))]),
        anyshape.NetBuilder(),
    )
    program, target = b.build(problem(b, rng)), target_named(weights=weights)
    steps = compiler.Steps.of(program, target)
    program = anyshape.run_passes(program, steps.decomposition + steps.optimisations)
    cases = []
    for most in (2, 30, 400):
        sizes = {name: int(rng.integers(most // 2, most)) for name in "mnk"}
        xs = [normal(rng, *(sizes.get(str(n), n) for n in x.shape)) for x in program.inputs]
        cases.append((list(map(fenced, xs)), anyshape.interpret(program, *xs)[0]))
    early = [x for x in pipeline.cpu_lowering() if x.name == "cinn-lower-groups"]
    tried = 0
    for config, configured in with_each_config(anyshape.run_passes(program, early)):
        run, tried = anyshape.compile(configured, passes=[], threads=3), tried + 1
        for xs, expected in cases:
            assert_close(run(*xs)[0], expected, 1e-4, 2e-5 * np.abs(expected).max(), config)
    assert tried
