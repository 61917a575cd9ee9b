"""Real Paddle exports give Paddle's outputs, at every size, from one compile."""

import json
from pathlib import Path

import anyshape
import numpy as np
import pytest
from harness import check

CORPUS = Path(__file__).parent / "corpus" / "paddle"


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
    check(anyshape.load(CORPUS / name), runs(CORPUS / name), case["rtol"], case["atol"])
