"""Files as people have them: optimised transformers, voices, and a package that runs its own."""

import subprocess
import sys
from pathlib import Path

import anyshape
import exports
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("transformers")


def sessions(source):
    return [x.InferenceSession(source) for x in (anyshape, onnxruntime)]


def error(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize(
    ("export", "kind"), [(exports.minilm, "bert"), (exports.bert, "bert"), (exports.gpt2, "gpt2")]
)
def test_optimised_transformers(export, kind, halves):
    path = exports.optimised(export(), kind, halves)
    assert "com.microsoft" in {x.domain for x in onnx.load(path).graph.node}
    ours, theirs = sessions(path)
    for batch, length in (1, 1), (3, 40), (2, 129):
        ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
        values = ids, np.arange(length) < length - np.arange(batch)[:, None], ids % 2
        feed = {x.name: y.astype(x.type[7:-1]) for x, y in zip(theirs.get_inputs(), values)}
        assert error(ours.run(None, feed)[0], theirs.run(None, feed)[0]) < (
            1e-2 if halves else 1e-4
        )


def test_a_piper_voice():
    ours, theirs = sessions(exports.piper())
    for length in 3, 20, 61:
        ids = np.random.default_rng(length).integers(14, 60, (1, length))
        feed = {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}
        assert error(ours.run(None, feed)[0], theirs.run(None, feed)[0]) < 2e-3
    feed["scales"] = np.float32([0.667, 1, 0.8])
    first, second, other = (x.run(None, feed)[0].ravel() for x in (ours, ours, theirs))
    assert not np.array_equal(first[:999], second[:999])
    assert 0.6 < len(first) / len(other) < 1.6 and 0.4 < first.std() / other.std() < 2.5


def test_kokoro_in_int8():
    """Its phase is ill-conditioned, so the input of its STFT is compared.

    One activation that is rounded the other way changes the whole utterance, so some inputs differ.
    """
    model = onnx.load(exports.kokoro())
    (source,) = [x.input[0] for x in model.graph.node if x.op_type == "STFT"]
    model.graph.output.append(onnx.ValueInfoProto(name=source))
    pair, agreeing = sessions(model.SerializeToString()), 0
    for length in 3, 4, 5, 6, 8, 12:
        rng = np.random.default_rng(length)
        style, speed = np.float32(rng.normal(0, 0.1, (1, 256))), np.float32([1])
        feed = {"input_ids": rng.integers(43, 70, (1, length)), "style": style, "speed": speed}
        (wave, found), (_, expected) = (x.run(None, feed) for x in pair)
        assert np.isfinite(wave).all() and wave.any()
        agreeing += found.shape == expected.shape and error(found, expected) < 1e-2
    assert agreeing >= 3


def test_rapidocr_reads_the_same_text():
    pytest.importorskip("rapidocr")
    command = [sys.executable, Path(__file__).parents[2] / "examples/read_text.py"]
    lines = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()
    theirs, ours = (line.partition(" ms: ")[2] for line in lines)
    assert ours == theirs and "Invoice 2041" in ours
