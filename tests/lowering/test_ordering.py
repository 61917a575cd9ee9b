"""Sorts, compaction, suppression and FFTs, at the sizes at which their steps change."""

import anyshape
import numpy as np
import pytest
from harness import assert_close, check, normal
from simulated_gpu import simulation

RNG = np.random.default_rng(0)
LENGTHS = 0, 1, 7, 63, 64, 65, 160, 161, 1000, 40_001


def patterns(length, dtype):
    wide = RNG.integers(-(2**30), 2**30, length) * (2**31 if np.dtype(dtype).itemsize == 8 else 1)
    rising = np.arange(length)
    return np.array([wide, wide % 3, 0 * wide, rising, -rising, rising % 32]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint32"])
def test_sorts_are_stable(dtype):
    b = anyshape.NetBuilder()
    x, k = b.input("x", ["m", "n"], dtype), b.input("k", [], "int64")
    program = b.build(b.argsort(x)[1], b.topk(x, k, largest=False)[1])
    cases = [
        ([x, np.array(k)], [order := np.argsort(x, kind="stable"), order[:, :k]])
        for x in (patterns(n, dtype) for n in LENGTHS)
        for k in {min(k, x.shape[1]) for k in (0, 1, 15, 16, 200, 9000)}
    ]
    check(program, cases, narrower=True)


def test_compaction():
    b = anyshape.NetBuilder()
    masks = [
        RNG.random((3, n, 2)) < share for n in (*LENGTHS, 200_000) for share in (0, 0.001, 0.5, 1)
    ]
    check(
        b.build(b.nonzero(b.input("x", [3, "n", "k"], "bool"))),
        [([x], [np.argwhere(x)]) for x in masks],
    )


def test_the_gpu_gives_the_same():
    b = anyshape.NetBuilder()
    boxes, scores = b.input("boxes", [2, "n", 4]), b.input("scores", [2, 3, "n"])
    kept = b.select_boxes(boxes, scores, b.constant(9), 0.2, 0.0)
    program = b.build(
        kept, b.topk(scores, 3), b.argsort(b.cast(scores, dtype="float64")), b.nonzero(scores > 0)
    )
    with simulation():
        executable = anyshape.compile(program, "cuda")
        for n in 3, 50:
            inputs = normal(2, n, 4), normal(2, 3, n)
            for pair in zip(executable(*inputs), anyshape.interpret(program, *inputs), strict=True):
                assert_close(*pair)


@pytest.mark.parametrize("length", [1, 30, 127, 131, 400, 37 * 41, 4096, "n"])
def test_fourier_transforms(length):
    b = anyshape.NetBuilder()
    x = b.input("x", ["m", length, 2])
    half = b.fourier(x[..., :1], axis=1, onesided=True)
    whole = b.fourier(x, axis=1)
    back = b.fourier(half, x.shape[1], axis=1, inverse=True, onesided=True)
    cases = []
    for rows, n in zip((3, 1, 2, 0), (1, 64, 1000, 7) if length == "n" else [length] * 4):
        x = normal(rows, n, 2)
        spectra = np.fft.fft(np.float64(x) @ [1, 1j]), np.fft.rfft(np.float64(x[..., 0]))
        cases.append(
            ([x], [*(np.float32(np.stack([z.real, z.imag], -1)) for z in spectra), x[..., :1]])
        )
    check(b.build(whole, half, back), cases, atol=1e-4)


def test_running_sums_down_columns():
    b = anyshape.NetBuilder()
    x = b.input("x", [2, "n", "k"])
    inputs = [normal(2, *shape) for shape in [(0, 3), (3, 1), (4, 17), (11, 2049), (6, 4500)]]
    cases = [([x], [np.float32(np.cumsum(np.float64(x), 1))]) for x in inputs]
    check(b.build(b.cumsum(x, 1)), cases)
