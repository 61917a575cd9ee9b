"""Unmodified libraries give what they give on ONNX Runtime. Each run has a process of its own."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnxruntime_clients
import pytest


@pytest.mark.parametrize("client", onnxruntime_clients.CLIENTS)
def test_client(client, tmp_path):
    if client in ("onnx_asr", "optimum") and not onnxruntime_clients.OPTIMUM.exists():
        pytest.skip("optimum-onnx is not installed")
    if client != "optimum" and not find_spec(client):
        pytest.skip(f"{client} is not installed")
    results = []
    for engine in ("onnxruntime", "anyshape"):
        path = tmp_path / f"{engine}.npz"
        command = [sys.executable, onnxruntime_clients.__file__, client, engine, path]
        subprocess.run(command, check=True, cwd=tmp_path)
        results.append(list(np.load(path).values()))
    assert results[0]
    for expected, found in zip(*results, strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
        else:
            np.testing.assert_array_equal(found, expected)
