"""Both schedules of attention against NumPy in f64, for each kind of mask and on guarded memory."""

import anyshape
import numpy as np
import pytest
from anyshape.lowering.cpu.tuning import Tuning
from emulated_cpu import emulating
from harness import CPUS, assert_close, fenced, normal

CHUNK, FEW = Tuning.chunk_keys, Tuning.small_m
SIZES = [
    (1, 1),
    (1, CHUNK + 1),
    (FEW, 3 * CHUNK),
    (FEW + 1, 9),
    (5, 0),
    (0, 3),
    (70, 70),
    (131, 450),
]
LOWEST = float(np.finfo(np.float32).min)


def softmax_product(scores, v):
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return (powers / powers.sum(-1, keepdims=True)) @ v


def masked(kind, scores, i, j, given, where, tanh):
    """`i` and `j` are the positions of queries and keys. It takes arrays or a builder's values."""
    match kind:
        case "causal":
            return where(j <= i, scores, -np.inf)
        case "sliding":
            return scores + where((j <= i) & (j > i - 20), 0.0, LOWEST)
        case "padded":
            return scores + where((j > 2) & (j < 200), 0.0, LOWEST)
        case "given":
            return where(given > 1, scores, LOWEST)
        case "biased":
            return scores + given
        case _:
            return tanh(scores / 2) * 2


@pytest.mark.parametrize(
    ("kind", "cpu"),
    [(kind, CPUS[0]) for kind in ("causal", "sliding", "padded", "given", "biased", "capped")]
    + [("sliding", CPUS[-1])]
    + [("given", "avx512")] * ("sse2" in CPUS),
)
def test_spelt_out_attention(kind, cpu):
    b = anyshape.NetBuilder()
    q, given = b.input("q", ["b", 6, "s", 20]), b.input("given", ["b", 1, "s", "t"])
    k, v = b.input("k", ["b", 2, "t", 20]), b.input("v", ["b", 2, "t", 37])
    k, v = (b.op("repeat_interleave", x, repeats=3, axis=1) for x in (k, v))
    zero, s, t = b.constant(0), *(b.constant(x.shape[2], "i64") for x in (q, k))
    i, j = b.op("arange", zero, s)[:, None] + (t - s), b.op("arange", zero, t)

    def where(condition, *xs):
        return b.op(
            "where",
            condition,
            *(b.constant(np.float32(x)) if isinstance(x, float) else x for x in xs),
        )

    scores = b.op("matmul", q, k, transpose_y=True)
    scores = masked(kind, scores, i, j, given, where, lambda x: b.op("tanh", x))
    program = b.build(b.op("softmax", scores) @ v)
    text = str(anyshape.run_passes(program, "to-primitives,cpu-optimise"))
    assert "cinn_op.attention" in text and ("key_range" in text) == (kind != "capped")
    with emulating(cpu):
        exe = anyshape.compile(program, cpu=cpu, threads=3)
    for s, t in SIZES:
        q, k, v, given = (
            normal(2, 6, s, 20),
            normal(2, 2, t, 20),
            normal(2, 2, t, 37),
            normal(2, 1, s, t),
        )
        given[0, ..., : t // 3] = given[1, ..., t // 2 :] = given[1, :, 3:5] = -1
        scores = q.astype("d") @ k.repeat(3, 1).swapaxes(2, 3)
        i, j = np.arange(s)[:, None] + t - s, np.arange(t)
        scores = masked(kind, scores, i, j, given, np.where, np.tanh)
        expected = softmax_product(
            np.where(scores < -1e30, scores.astype("f"), scores), v.repeat(3, 1)
        )
        assert_close(
            *exe(*map(fenced, (q, given, k, v))), expected.astype("f"), 1e-4, 1e-5, f"{s} x {t}"
        )


@pytest.mark.parametrize("queries", [1, 40])
def test_values_that_are_not_finite_or_nearly_so(queries):
    b = anyshape.NetBuilder()
    operands = [b.input(name, [3, size, 8]) for name, size in zip("qkv", "stt")]
    exe = anyshape.compile(b.build(b.op("scaled_dot_product_attention", *operands, scale=1.0)))
    q, k, v = normal(3, queries, 8) / 9, normal(3, 700, 8), normal(3, 700, 8)
    k[0, 400, 0], v[1], q[2, :, 0], k[2, :300, 0] = np.nan, 2e38, 1, -np.inf
    expected = softmax_product(q.astype("d") @ k.swapaxes(1, 2), v)
    assert_close(*exe(q, k, v), expected.astype("f"), 1e-4, 1e-5)


def test_a_guard_on_whole_rows_gives_zeros():
    """ONNX defines its `Attention` so, for the queries whose keys are all hidden."""
    b = anyshape.NetBuilder()
    q, k, v = (b.input(name, ["b", length, 16]) for name, length in zip("qkv", "stt"))
    bias = b.input("bias", ["s", "t"])
    weights = b.op("softmax", b.op("matmul", q, k, transpose_y=True) + bias)
    is_hidden = b.max(bias, [1], keepdim=True) < LOWEST
    program = b.build(b.op("where", is_hidden, b.constant(np.float32(0)), weights) @ v)
    assert '"mixed' in str(
        anyshape.run_passes(program, "to-primitives,cpu-optimise,cinn-lower-groups,cpu-schedule")
    )
    exe = anyshape.compile(program)
    for s, t in (2, 5), (70, 131):
        q, k, v, bias = normal(2, s, 16), normal(2, t, 16), normal(2, t, 16, seed=1), normal(s, t)
        bias[1::3] = -np.inf
        expected = softmax_product(q.astype("d") @ k.swapaxes(1, 2) + bias, v)
        assert_close(*exe(q, k, v, bias), np.nan_to_num(expected).astype("f"), 1e-4, 1e-5)
