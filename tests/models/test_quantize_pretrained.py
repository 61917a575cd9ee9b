"""Quantised pretrained models keep to their budgets on unseen text, against ONNX Runtime in f32."""

import anyshape
import exports
import numpy as np
import pytest
import real_data
from anyshape.quantization import layer_reports

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("tokenizers")


def calls(count, length, unseen=False):
    return [
        {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}
        for x in real_data.tokens(exports.MINILM, count, length, unseen)
    ]


@pytest.mark.parametrize("budget", [0.01, 0.05])
def test_minilm(budget):
    program = anyshape.quantize(anyshape.load(exports.minilm()), calls(16, 64), budget, cpu="avx2")
    assert all(x.precision.startswith("int") for x in layer_reports(program))
    exe, peer = anyshape.compile(program), onnxruntime.InferenceSession(exports.minilm())
    for length in (24, 160):
        unseen = calls(8, length, unseen=True)
        found, exact = np.array([[exe(x)[0], peer.run(None, x)[0]] for x in unseen]).swapaxes(0, 1)
        assert np.linalg.norm(found - exact) <= 1.2 * budget * np.linalg.norm(exact)
