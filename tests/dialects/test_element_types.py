"""Ops give NumPy's results in every element type."""

import anyshape
import numpy as np
import pytest
from anyshape.runtime.dtypes import DType
from harness import check


def scattered(x, y):
    result = x.copy()
    result[:, 0] += y.sum(1, y.dtype)
    return result


# The kinds of element that an op takes, the op, and the same in NumPy.
OPS = [
    ("biuf", lambda b, x, y: x + y, np.add),
    ("iuf", lambda b, x, y: x * y - x, lambda x, y: x * y - x),
    ("iuf", lambda b, x, y: x // y, np.floor_divide),
    ("iuf", lambda b, x, y: x % y, np.remainder),
    ("f", lambda b, x, y: x / y, np.divide),
    ("iu", lambda b, x, y: x ** abs(y), lambda x, y: x ** abs(y)),
    ("iuf", lambda b, x, y: b.sign(x) + b.clip(y, 1, 3), lambda x, y: np.sign(x) + y.clip(1, 3)),
    ("biuf", lambda b, x, y: b.where(x < y, x, b.maximum(x, y)), lambda x, y: x),
    ("biu", lambda b, x, y: (x & ~y) ^ (x | y), lambda x, y: (x & ~y) ^ (x | y)),
    ("biuf", lambda b, x, y: b.logical_xor(x, y), np.logical_xor),
    ("f", lambda b, x, y: b.silu(x), lambda x, y: x / (1 + np.exp(-x))),
    ("f", lambda b, x, y: b.softmax(x), lambda x, y: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    ("iuf", lambda b, x, y: b.sum(x, [1], dtype=x.dtype), lambda x, y: x.sum(1, x.dtype)),
    ("biuf", lambda b, x, y: b.min(x, [0]), lambda x, y: x.min(0)),
    ("iuf", lambda b, x, y: b.cumsum(x, 1), lambda x, y: x.cumsum(1, x.dtype)),
    ("iuf", lambda b, x, y: b.argmax(x, 1), lambda x, y: x.argmax(1)),
    ("iuf", lambda b, x, y: b.argsort(x)[1], lambda x, y: x.argsort(stable=True)),
    ("iuf", lambda b, x, y: b.matmul(x, y, transpose_y=True), lambda x, y: x @ y.T),
    (
        "biuf",
        lambda b, x, y: b.pad(b.concat([x, y], 1), 1, [0, 1, 1, 0]),
        lambda x, y: np.pad(np.hstack([x, y]), [(0, 1), (1, 0)], constant_values=1),
    ),
    ("biuf", lambda b, x, y: b.masked_select(x, x < y), lambda x, y: x[x < y]),
    (
        "iuf",
        lambda b, x, y: b.put_along_axis(x, b.fill_constant(x.shape, 0, "int64"), y, 1, "add"),
        scattered,
    ),
    ("biuf", lambda b, x, y: b.cast(x, dtype="float64"), lambda x, y: x),
]


@pytest.mark.parametrize("dtype", DType)
def test_ops(dtype):
    kind, b = dtype.numpy.kind.replace("V", "f"), anyshape.NetBuilder()
    x, y = (b.input(name, ["m", "n"], dtype.numpy) for name in "xy")
    ops = [pair for kinds, *pair in OPS if kind in kinds]
    outputs, cases = [build(b, x, y) for build, _ in ops], []
    for shape in [(1, 1), (3, 17), (2, 67)]:
        numbers = np.random.default_rng(0).integers(-4 * (kind in "if"), 5, (2, *shape))
        inputs = (numbers % 2 if kind == "b" else numbers).astype(dtype.numpy)
        with np.errstate(all="ignore"):
            wide = inputs.astype(np.float64) if kind == "f" else inputs
            expected = [compute(*wide).astype(z.dtype) for (_, compute), z in zip(ops, outputs)]
        cases.append((inputs, expected))
    assert {z.dtype for z in outputs} <= {dtype.numpy, *map(np.dtype, ("?", "i8", "f8"))}
    rtol = {DType.f16: 2**-10, DType.bf16: 2**-7, DType.f32: 1e-6}.get(dtype, 1e-14)
    check(b.build(outputs), cases, rtol, atol=1e-7 * (dtype is DType.f16))


@pytest.mark.parametrize("dtype", [DType.i64, DType.u64, DType.u32, DType.f64, DType.f32])
def test_sorting_spans_the_whole_range(dtype):
    b = anyshape.NetBuilder()
    x = b.input("x", [2, "n"], dtype.numpy)
    program, cases = b.build(b.argsort(x), b.topk(x, x.shape[1] // 2)[0]), []
    for size in (0, 1, 2, 3, 64, 1025):
        x = np.frombuffer(np.random.default_rng(0).bytes(2 * size * dtype.size), dtype.numpy)
        x = x.reshape(2, size)
        cases.append(
            ([x], [np.sort(x), x.argsort(stable=True), np.sort(x)[:, ::-1][:, : size // 2]])
        )
    with np.errstate(invalid="ignore"):
        check(program, cases, rtol=0, atol=0)
