"""Saving and explaining a program for the GPU."""

import json

import numpy as np
from command import CORPUS, cli
from harness import assert_close

MODEL = CORPUS / "control_flow"


def test_a_saved_executable_runs(tmp_path):
    cli("compile", MODEL, "--target", "cuda", "-o", tmp_path / "m.anyshape")
    cli("run", tmp_path / "m.anyshape", "--inputs", MODEL / "io_2.npz", "-o", tmp_path / "out.npz")
    found, expected = (np.load(x)["out_0"] for x in (tmp_path / "out.npz", MODEL / "io_2.npz"))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_kernels_are_timed():
    found = cli("explain", MODEL, "--target", "cuda", "--inputs", MODEL / "io_2.npz", "--json")
    assert 99 < sum(x["percent"] or 0 for x in json.loads(found)["kernels"]) < 101
