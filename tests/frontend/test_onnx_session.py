"""`anyshape.InferenceSession` answers as ONNX Runtime's does."""

from concurrent.futures import ThreadPoolExecutor

import anyshape
import numpy as np
import pytest
from anyshape.driver import compiler
from harness import assert_close, normal

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")

from onnx_text import model  # noqa: E402


def sessions(source, **options):
    data = source.SerializeToString()
    return [x.InferenceSession(data, **options) for x in (anyshape, ort)]


def assert_same(pair, names, feed):
    for found, expected in zip(*(x.run(names, feed) for x in pair), strict=True):
        assert_close(found, expected)


def test_it_describes_the_model(tmp_path):
    source = model(
        "(float[n, 3, ?] x, int64 k) => (float[n, 3, ?] y, double z)"
        "{ y = Relu (x)  z = Cast <to = 11> (k) }"
    )
    onnx.helper.set_model_props(source, {"character": "é\nb"})
    source.producer_name, source.doc_string, source.model_version = "maker", "words", 7
    onnx.save(source, path := tmp_path / "m.onnx")
    (options := ort.SessionOptions()).intra_op_num_threads = 1
    ours, theirs = pair = [
        x.InferenceSession(path, options, ["CPUExecutionProvider"]) for x in (anyshape, ort)
    ]
    for side in "get_inputs", "get_outputs":
        described = [[(x.name, x.type, x.shape) for x in getattr(each, side)()] for each in pair]
        assert described[0] == described[1]
    for name, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == theirs.get_providers()
    feed = {"x": normal(2, 3, 4).tolist(), "k": np.array(3)}
    for names in None, [], ["z"], ["z", "y"]:
        assert_same(pair, names, feed)
    with pytest.raises(anyshape.InputError, match='no output "w"'):
        ours.run(["w"], feed)
    with pytest.raises(anyshape.ShapeError):
        ours.run(None, feed | {"x": normal(2, 5, 4)})


def test_sizes_with_one_name_may_differ():
    pair = sessions(model("(float[n, n] x, float[n] y) => (float[?, ?] z) { z = Add (x, y) }"))
    for rows, columns, count in (3, 3, 3), (2, 5, 5), (4, 4, 1), (3, 3, 3):
        assert_same(pair, None, {"x": normal(rows, columns), "y": normal(count)})
    with pytest.raises(anyshape.ShapeError, match="broadcast"):
        pair[0].run(None, {"x": normal(2, 3), "y": normal(4)})


def test_initializers_are_overridden_and_ranks_come_from_the_call():
    source = model(
        "(float[2] x, float[2] w) => (float[] y) <float[2] w = {1, 2}> { y = Mul (x, w) }"
    )
    source.graph.input[0].type.tensor_type.ClearField("shape")
    pair = sessions(source)
    assert [x.name for x in pair[0].get_overridable_initializers()] == ["w"]
    for feed in {"x": normal(2)}, {"x": normal(3, 2), "w": normal(2)}, {"x": normal()}:
        assert_same(pair, None, feed)


def test_a_provider_that_is_missing_is_reported():
    data = model("(float x) => (float y) { y = Neg (x) }").SerializeToString()
    with pytest.warns(UserWarning, match="Acme is not available"):
        session = anyshape.InferenceSession(data, anyshape.SessionOptions(), [("Acme", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(anyshape.ModelError, match="not an ONNX model"):
        anyshape.InferenceSession(b"\xff\xff")


def test_random_nodes():
    source = model("""(float[n] x, bool on)
        => (float[n] a, float[n] b, float[n] c, float[n] e, int32[1, 9000] f, float[n] d) {
        a = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
        b = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
        c = RandomUniformLike <low = 1.0, high = 2.0, seed = 5.0> (x)  d = Bernoulli (x)
        p = Constant <value = float {0.4}> ()  e = Dropout (x, p, on)
        logs = Constant <value = float[1, 3] {0, 1, 2}> ()
        f = Multinomial <sample_size = 9000> (logs) }""")
    feed, pair = {"x": np.full(90_000, 0.3, "f"), "on": np.array(True)}, sessions(source)
    ours, theirs = (x.run(None, feed) for x in pair)
    assert ours.pop().mean() == pytest.approx(0.3, abs=0.01)  # ONNX Runtime draws with 1 - p.
    for both in zip(ours, theirs):
        np.testing.assert_allclose(*([y.mean(), y.std()] for y in both), rtol=0.05)
    assert abs(np.corrcoef(ours[0], ours[1])[0, 1]) < 0.025
    again, other = (
        pair[0].run(None, feed | {"on": np.array(False)}),
        sessions(source)[0].run(None, feed),
    )
    assert (
        (again[2] != ours[2]).any() and (other[2] == ours[2]).all() and (other[0] != ours[0]).any()
    )
    assert (again[3] == feed["x"]).all()


TIED = "(float[n, k] x, float[n, k] y) => (float[] z) { s = Add (x, y)  z = MatMul (s, w) }"


def save_tied(path, external):
    source = model(TIED)
    source.graph.output[0].type.tensor_type.ClearField("shape")
    source.graph.initializer.append(onnx.numpy_helper.from_array(normal(200, 100), "w"))
    onnx.save(source, path, save_as_external_data=external, location="data")


@pytest.fixture
def compiles(monkeypatch):
    found, real = [], compiler.executable_of
    monkeypatch.setattr(compiler, "executable_of", lambda *xs: found.append(1) or real(*xs))
    return found


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("has_disk", [False, True])
def test_the_model_stays_what_was_loaded(tmp_path, monkeypatch, external, has_disk):
    save_tied(path := tmp_path / "m.onnx", external)
    if not has_disk:
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    session = anyshape.InferenceSession(path)
    assert session.get_outputs()[0].shape == ["n", 100]
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    for rows in 3, 1:
        x, y = normal(3, 200), normal(rows, 200, seed=1)
        assert_close(*session.run(None, {"x": x, "y": y}), (x + y) @ normal(200, 100), atol=1e-4)


def test_a_bad_request_compiles_nothing(tmp_path, compiles):
    save_tied(path := tmp_path / "m.onnx", False)
    session, x = anyshape.InferenceSession(path), normal(3, 200)
    for y in normal(2, 200), normal(3, 5), normal(200), normal(1, 200, dtype="f8"), None:
        with pytest.raises(anyshape.Error):
            session.run(None, {"x": x} | ({} if y is None else {"y": y}))
        assert_close(*session.run(None, {"x": x, "y": x}), 2 * x @ normal(200, 100), atol=1e-4)
    assert len(compiles) == 1


def test_threads_share_the_compile_of_a_variant(compiles):
    source = model("(float[n] x, float[n] y) => (float[?] z) { z = Concat <axis = 0> (x, y) }")
    session, feed = sessions(source)[0], {"x": normal(2), "y": normal(3)}
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: session.run(None, feed)[0], range(8)))
    assert all(x.tolist() == [*feed["x"], *feed["y"]] for x in found) and len(compiles) == 2


def test_a_scalar_input_takes_any_rank():
    pair = sessions(model("(float x, float y) => (float z) { z = Mul (x, y) }"))
    for shape in (), (1,), (1, 1), (3,):
        assert_same(pair, None, {"x": normal(*shape), "y": np.array(2, "f")})


@pytest.mark.parametrize("library", [anyshape, ort])
def test_an_added_initializer_replaces_the_weight(library, tmp_path):
    source = model("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul (x, w) }")
    options, value = library.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(normal(2))
    options.add_initializer("w", value)
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    session = anyshape.InferenceSession(source.SerializeToString(), options)
    assert_close(*session.run(None, {"x": np.ones(2, "f")}), normal(2))
    assert options.optimized_model_filepath and not list(tmp_path.iterdir())
