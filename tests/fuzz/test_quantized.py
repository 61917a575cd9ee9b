"""Random quantised products give what the interpreter gives for their floats."""

import random

import anyshape
import numpy as np
from fuzzing import budget
from harness import CPUS, assert_close, fenced
from hypothesis import given
from hypothesis import strategies as st


def codes(rng, dtype, shape):
    limits, spread = np.iinfo(dtype), rng.choice([1, 1, 2])
    found = np.random.default_rng(rng.getrandbits(32)).integers(limits.min, limits.max + 1, shape)
    return (found // spread).astype(dtype)


def dequantized(b, rng, x):
    """Per tensor, along any axis, or in blocks along any axis; with a zero point or without."""
    fixed = [n for n, size in enumerate(x.shape) if isinstance(size, int)]
    axis, attrs, shape = rng.choice(fixed), {}, ()
    if (kind := rng.randrange(4)) == 1:
        attrs, shape = {"axis": axis}, (x.shape[axis],)
    elif kind == 2 and len(fixed) == x.rank:
        attrs = {"axis": axis, "block_size": (block := rng.choice([3, 4, 8, 16]))}
        shape = [-(-size // block) if n == axis else size for n, size in enumerate(x.shape)]
    scale = b.constant((codes(rng, np.int8, shape) / 4000).astype(np.float32))
    zero = [b.constant(codes(rng, x.dtype, shape))] * rng.randrange(2)
    return b.op("dequantize_linear", x, scale, *zero, **attrs)


@budget(25, per_graph=0.2)
@given(st.integers(0, 2**32))
def test_random_quantised_products(seed):
    rng, b = random.Random(seed), anyshape.NetBuilder()
    depth, columns = (rng.choice([1, 2, 3, 8, 20, 33, 64]) for _ in range(2))
    dtype, groups = rng.choice([np.uint8, np.int8, np.float32]), rng.choice([1, 1, 2])
    window, flips = rng.choice([0, 0, 1, 2, 3]), [rng.random() < 0.3 for _ in range(2)]
    if window:
        left, right = [2, depth * groups, "n", 5], [columns * groups, depth, window, window]
    else:
        left, right = (
            ["n", depth][:: -1 if flips[0] else 1],
            [depth, columns][:: -1 if flips[1] else 1],
        )
    x, w = b.input("x", left, dtype), b.constant(codes(rng, rng.choice([np.uint8, np.int8]), right))
    x, w = x if dtype is np.float32 else dequantized(b, rng, x), dequantized(b, rng, w)
    if window:
        y = b.op("conv2d", x, w, groups=groups, paddings=(1, rng.randrange(2)), strides=(1, 2))
    else:
        y = b.op("matmul", x, w, transpose_x=flips[0], transpose_y=flips[1])
    program = b.build(y, x * 2)
    exe = anyshape.compile(program, cpu=rng.choice(CPUS), threads=rng.randint(1, 3))
    for size in (1, 7, rng.randrange(2, 120)):
        shape = [size if n == "n" else n for n in left]
        x = codes(rng, np.int8 if dtype is np.float32 else dtype, shape).astype(dtype)
        for found, expected in zip(exe(fenced(x)), anyshape.interpret(program, x), strict=True):
            assert_close(found, expected, 0, 2e-5 * np.abs(expected).max() + 1e-4)
