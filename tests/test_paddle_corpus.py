"""Real Paddle exports give Paddle's outputs, at every size, from one compile."""

import json
from pathlib import Path

import anyshape
import numpy as np
import pytest
from harness import check, check_shapes

CORPUS = Path(__file__).parent / "corpus" / "paddle"

# The outputs with a size that the data, or a number of iterations, decides.
OPEN_OUTPUTS = {
    "detection_nms": [0, 1],
    "language_generation": [0],
    "language_tagger": [0],
    "nonzero_masked_select": [0, 1],
    "ocr_crnn": [1],
    "ops_arrays": [0, 1, 2, 3, 4],
    "ops_creation": [2, 11, 12],
    "ops_indexing": [22, 23, 24, 25],
    "ops_movement": [2, 3, 12, 21, 22],
    "ops_padding": [8],
    "ops_reduction": [30, 31],
    "ops_resizing": [3, 10, 11],
    "ops_slicing": [8, 9, 12, 13],
    "speech_synthesis": [0],
}


def runs(folder):
    for file in sorted(folder.glob("io_*.npz")):
        with np.load(file) as arrays:
            yield [
                [arrays[f"{side}_{n}"] for n in range(sum(k.startswith(side) for k in arrays))]
                for side in ("in", "out")
            ]


@pytest.mark.parametrize("name", sorted(x.name for x in CORPUS.iterdir()))
def test_matches_paddle(name):
    case = json.loads((CORPUS / name / "case.json").read_text())
    program, cases = anyshape.load(CORPUS / name), list(runs(CORPUS / name))
    check_shapes(program, cases, OPEN_OUTPUTS.get(name, []))
    check(program, cases, case["rtol"], case["atol"])
