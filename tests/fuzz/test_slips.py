"""A slip in the IR of any stage is a located error, or leaves a program that compiles."""

import os

import pytest
import slips

COUNT = int(os.environ.get("ANYSHAPE_FUZZ", "120")) // 2


@pytest.mark.parametrize("first", [0, COUNT])
def test_slips(first):
    tally = slips.fuzz(COUNT, first)
    assert not tally["faults"]
    assert tally["errors"] > COUNT // 2 and tally["programs"]
