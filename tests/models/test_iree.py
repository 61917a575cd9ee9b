"""The linalg form of each corpus model: in `mlir-opt`, in IREE, and read back, against Paddle."""

import json

import anyshape
import pytest
from harness import assert_close, in_child
from paddle_corpus import CORPUS, NAMES, OPEN_OUTPUTS, runs
from upstream_tools import iree_function, mlir_opt, needs_mlir

BEYOND_IREE = {
    "detection_detr": "its results are wrong",
    "language_experts": "it does not finish",
    "ocr_attention_decoder": "an index in the loop is wrong",
    "ops_convolution": "a flip of a weight does not compile",
    "ops_integer": "one of its results is wrong",
}
"""What IREE 3.14 does with text that `mlir-opt` accepts, and that is right when it is read back."""


def check_runs(name, run):
    case = json.loads((CORPUS / name / "case.json").read_text())
    for inputs, outputs in runs(CORPUS / name):
        for found, expected in zip(run(*inputs), outputs, strict=True):
            assert_close(found, expected, case["rtol"], case["atol"])


def linalg_of(name):
    return anyshape.emit(anyshape.load(CORPUS / name), "linalg")


@needs_mlir
@pytest.mark.parametrize("name", NAMES)
def test_through_mlir_and_back(name):
    check_runs(name, anyshape.compile(anyshape.parse(mlir_opt(linalg_of(name), "--canonicalize"))))


@pytest.mark.parametrize("name", [x for x in NAMES if x not in OPEN_OUTPUTS | BEYOND_IREE])
def test_in_iree(name):
    pytest.importorskip("iree.compiler")
    in_child(lambda: check_runs(name, iree_function(linalg_of(name))), patience=100)
