"""Real Paddle exports, each with Paddle's outputs at several sizes."""

import json
from pathlib import Path

import anyshape
import numpy as np
from harness import check, check_shapes

CORPUS = Path(__file__).parents[1] / "corpus" / "paddle"
NAMES = sorted(x.name for x in CORPUS.iterdir())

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
    "ops_rarer": [18, 19],
    "ops_reduction": [30, 31],
    "ops_resizing": [2, 3, 10, 11, 16],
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


def check_case(name, narrower=False):
    case = json.loads((CORPUS / name / "case.json").read_text())
    program, cases = anyshape.load(CORPUS / name), list(runs(CORPUS / name))
    check_shapes(program, cases, OPEN_OUTPUTS.get(name, []))
    check(program, cases, case["rtol"], case["atol"], narrower)
