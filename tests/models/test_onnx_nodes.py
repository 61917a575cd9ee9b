"""Each of ONNX's node tests passes through `compile(load(path))`, or is refused by name."""

import re
import unittest

import anyshape
import numpy as np
import pytest
from harness import assert_close

pytest.importorskip("onnx", minversion="1.24")

import onnx_nodes
from anyshape.driver.onnx_backend import Backend
from onnx.backend.test import BackendTest
from onnx.reference import ReferenceEvaluator
from onnx_text import load

REFUSED = {
    "DequantizePacked": "dequantizepacked_.*",
    "Det": "det_.*",
    "ImageDecoder": "image_decoder_.*",
    "MelWeightMatrix": "melweightmatrix",
    "TfIdfVectorizer": "tfidfvectorizer_.*",
    "Scan": "scan_sum",
    "If": "affine_grid_3d_align_corners(_expanded)?",
    "AveragePool": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
INEXACT = [
    "test_attention_4d_causal_fp16",
    "test_attention_4d_causal_fp16_expanded",
    "test_attention_4d_gqa_with_past_and_present_fp16",
    "test_attention_4d_gqa_with_past_and_present_fp16_expanded",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
]
"""Their stored outputs hold more rounding error than ours, so they are compared with f64."""


def test_none_is_wrong_and_the_rest_are_refused_by_name():
    results = onnx_nodes.outcomes()
    faults = [
        f"{verdict} {name}: {message}"
        for name, (verdict, message) in results.items()
        if (verdict == "wrong" and name not in INEXACT)
        or (verdict == "refused" and not is_refused_by_name(name, message))
    ]
    assert not faults, "\n".join(faults)
    assert sum(verdict == "passed" for verdict, _ in results.values()) >= 1900


def is_refused_by_name(name, message):
    return any(op in message and re.fullmatch(f"test_{x}", name) for op, x in REFUSED.items())


@pytest.mark.parametrize("name", INEXACT)
def test_agrees_with_the_reference_in_f64(name, tmp_path):
    case, whole = (onnx_nodes.cases()[x] for x in (name, name.removesuffix("_expanded")))
    inputs, (stored, *_) = case.data_sets[0]
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    names = [x.name for x in whole.model.graph.input]
    exact, *_ = ReferenceEvaluator(whole.model).run(None, dict(zip(names, wide)))
    found, *_ = anyshape.compile(load(tmp_path, case.model))(*inputs)
    assert_close(found.astype(np.float64), exact, case.rtol, case.atol)
    assert np.abs(found - exact).sum() <= np.abs(stored - exact).sum()


def test_the_standard_runner_drives_the_backend():
    runner = BackendTest(Backend).include("test_(add|if|cast_FLOAT_to_FLOAT16)_cpu")
    result = runner.test_suite.run(unittest.TestResult())
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) == 3
