"""The module that replaces `onnxruntime`. The tests that take `ort` also run on the real one."""

import importlib
import queue
import subprocess
import sys

import anyshape
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
g (float[n] x, float[1] w) => (float[n] y, float[n] z) <float[1] w = {2}> {
    y = Mul(x, w)
    z = Neg(x)
}""").SerializeToString()
X = np.float32([0, 1, -3])
OURS = "anyshape.hosts.onnxruntime"


@pytest.fixture(params=[OURS, "onnxruntime"])
def ort(request):
    return pytest.importorskip(request.param)


def errors_of(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


def test_later_imports_get_anyshapes():
    code = """
import anyshape, importlib.metadata, importlib.util
anyshape.replace_onnxruntime()
anyshape.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert InvalidArgument is onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument
assert importlib.util.find_spec("onnxruntime.quantization") is None
print(onnxruntime.__name__, TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [OURS, "float64"]


def test_feeds_and_descriptions(ort):
    with pytest.warns(UserWarning, match="CoreML"):
        session = ort.InferenceSession(
            MODEL, providers=[("CoreMLExecutionProvider", {}), "CPUExecutionProvider"]
        )
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    session.get_inputs()[0].shape[0] = 5
    assert session.get_inputs()[0].shape == ["n"]
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X), "w": None}
    assert session.run(["y"], feed)[0].tolist() == [0, 2, -6]
    session.run_async(["z"], {"x": X}, lambda *args: done.put(args), done := queue.Queue())
    (z,), _, message = done.get(timeout=60)
    assert z.tolist() == [0, -1, 3] and not message


def test_io_binding(ort):
    session, x, y = ort.InferenceSession(MODEL), X.copy(), np.zeros(3, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [3], x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, [3], y.ctypes.data)
    x[0] = 4
    session.run_with_iobinding(binding)
    z = binding.get_outputs()[0]
    assert y.tolist() == [8, 2, -6] and z.numpy().tolist() == [-4, -1, 3]
    assert (z.shape(), z.data_type(), z.device_name()) == ([3], "tensor(float)", "cpu")
    binding.bind_cpu_input("x", X[:2])
    with pytest.raises((RuntimeError, anyshape.Error)):
        session.run_with_iobinding(binding)


def test_options_and_errors(ort, tmp_path):
    errors, options, stop = errors_of(ort), ort.SessionOptions(), ort.RunOptions()
    options.add_free_dimension_override_by_name("n", 3)
    options.add_initializer("w", weight := ort.OrtValue.ortvalue_from_numpy(np.float32([5])))
    session = ort.InferenceSession(MODEL, options)
    assert session.get_inputs()[0].shape == [3]
    assert session.run(["y"], {"x": X})[0].tolist() == (X * weight.numpy()).tolist()
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})
    for bad in (X[:2], X.astype(np.int32)):
        with pytest.raises(errors.InvalidArgument):
            session.run(None, {"x": bad})
    stop.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, {"x": X}, stop)
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"no model")


def test_an_option_that_changes_results_is_refused():
    ort = importlib.import_module(OURS)
    (options := ort.SessionOptions()).add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(anyshape.UnsupportedError, match="set_denormal_as_zero"):
        ort.InferenceSession(MODEL, options)
