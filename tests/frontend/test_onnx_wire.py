"""Large weights are split off before protobuf parses a model. Protobuf itself is the reference."""

import anyshape
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

WEIGHT = np.random.default_rng(0).standard_normal((300, 100), np.float32)


def model_bytes():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> main (float[n, 300] x) => (float[n, 100] y)'
        "{ z = MatMul(x, w)  y = Add(z, b) }"
    )
    arrays = {"b": WEIGHT[0], "w": WEIGHT}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in arrays.items())
    model.graph.initializer[1].doc_string = "a field after the data"
    return model.SerializeToString()


def test_payloads_are_views_and_all_else_is_kept():
    from anyshape.frontend.onnx import wire

    model, (payload,) = wire.parse(memoryview(data := model_bytes()))
    assert payload.obj is data
    tensor = model.graph.initializer[1]
    tensor.raw_data = bytes(payload)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    assert model == onnx.load_from_string(data)


def test_a_file_may_change_after_it_is_loaded(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model_bytes())
    program = anyshape.load(path)
    path.write_bytes(b"")
    x = np.ones((2, 300), np.float32)
    np.testing.assert_allclose(anyshape.compile(program)(x)[0], x @ WEIGHT + WEIGHT[0], atol=1e-4)


@pytest.mark.parametrize("length", [3, 200, 1000, 70_000, 120_000])
def test_a_model_that_is_cut_short_is_refused(length):
    with pytest.raises(anyshape.Error, match="cut short"):
        anyshape.load(model_bytes()[:length])
