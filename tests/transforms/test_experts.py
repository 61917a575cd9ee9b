"""Products with a gathered matrix for each token, against NumPy."""

from dataclasses import replace

import anyshape
import numpy as np
import pytest
from harness import assert_close, normal

EXPERTS = normal(5, 64, 40) / 8


def routed(is_transposed=False):
    b = anyshape.NetBuilder()
    x, chosen = b.input("x", ["n", 2, 64]), b.input("chosen", ["n"], "i64")
    table = EXPERTS.transpose(0, 2, 1).copy() if is_transposed else EXPERTS
    matrices = b.op("index_select", b.constant(table), chosen)
    if is_transposed:
        return b.build(b.op("transpose", b.matmul(matrices, x, transpose_y=True), perm=[0, 2, 1]))
    return b.build(x @ matrices)


def check(exe, tolerance):
    many = np.random.default_rng(0).choice([0, 1, 4], 200)
    for chosen in map(np.int64, ([], [4], [2, 2, 2], [4, 3, 2, 1, 0], many)):
        x = normal(len(chosen), 2, 64)
        expected = (x.astype(np.float64) @ EXPERTS[chosen]).astype(np.float32)
        assert_close(*exe(x, chosen), expected, 0, tolerance)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_each_token_meets_its_expert(is_transposed):
    check(exe := anyshape.compile(routed(is_transposed)), 1e-5)
    assert "cinn_op.while" in exe._image.program
    with pytest.raises(anyshape.ExecutionError, match="out of range"):
        exe(normal(1, 2, 64), np.array([5]))


@pytest.mark.parametrize(
    ("weights", "bits", "tolerance"), [("bf16", 16, 0.02), ("int8", 8, 0.04), ("int4", 4, 0.6)]
)
def test_experts_are_narrow(weights, bits, tolerance):
    check(exe := anyshape.compile(routed(), weights=weights), tolerance)
    padded = EXPERTS.size * 64 // 40
    assert sum(x.nbytes for x in exe._weights) <= padded * (bits + 1) / 8


def test_experts_are_compiled_again_from_their_ir(tmp_path):
    exe = anyshape.compile(routed(), weights="int8")
    anyshape.Executable(replace(exe._image, runtime="older"), exe._weights).save(tmp_path / "old")
    with pytest.warns(UserWarning, match="compiled again"):
        check(anyshape.load_executable(tmp_path / "old"), 0.04)
