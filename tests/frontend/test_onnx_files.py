"""ONNX files: their inputs, their external data, and the errors for those that cannot be read."""

import os
import subprocess
import sys

import anyshape
import numpy as np
import pytest
from harness import check, normal

pytest.importorskip("onnx")

import onnx
from onnx_text import load, model

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'
WEIGHT = normal(5, 7)


def with_inputs(*shapes):
    source = model("(float[1] x0) => (float[] y) { y = Identity (x0) }")
    del source.graph.input[:]
    for n, shape in enumerate(shapes):
        source.graph.input.append(onnx.helper.make_tensor_value_info(f"x{n}", 1, shape))
    return source


def product():
    source = model("(float[n, 5] x, float[5, 7] w) => (float[] y) { y = MatMul (x, w) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return source


def external(location, **fields):
    source = product()
    (tensor,) = source.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return source


def test_names_become_symbols(tmp_path):
    written = [
        [None, "S0", "?", -1, 0],
        ["batch size", "batch_size", "batch size", "min", "é"],
        ["past + seq", "past + 1", "past", "seq", "p2o.Dim.0"],
    ]
    assert [str(x) for x in load(tmp_path, with_inputs(*written)).inputs] == [
        "x0: f32[S1, S0, S2, S3, 0]",
        "x1: f32[batch_size1, batch_size, batch_size1, min1, S]",
        "x2: f32[past + seq, past_1, past, seq, p2o_Dim_0]",
    ]


def test_stated_shapes_give_a_missing_rank_and_fix_a_name_everywhere(tmp_path):
    source = with_inputs(["n", "m"], ["n"], None)
    with pytest.raises(anyshape.UnsupportedError, match=r'input "x2": the model gives no rank'):
        load(tmp_path, source)
    program = load(tmp_path, source, shapes={"x0": [4, "k"], "x2": ["k", 3]})
    assert [str(x) for x in program.inputs] == ["x0: f32[4, k]", "x1: f32[4]", "x2: f32[k, 3]"]


@pytest.mark.parametrize("offset", [0, 3])
def test_external_data_is_mapped_and_compiled_code_keeps_its_own(tmp_path, offset):
    (folder := tmp_path / "mö del" / "data").mkdir(parents=True)
    (file := folder / "w.bin").write_bytes(bytes(offset) + WEIGHT.tobytes())
    program = load(folder.parent, external("data/w.bin", offset=offset))
    assert [x.name for x in program.inputs] == ["x"] and not program.weights["w"].flags.owndata
    x, run = normal(3, 5), anyshape.compile(program)
    check(program, [([x], [x @ WEIGHT])])
    file.write_bytes(b"")
    np.testing.assert_allclose(run(x)[0], x @ WEIGHT, atol=1e-5)


def test_external_data_stays_in_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    (folder / "link.bin").symlink_to(outside)
    for location in ("../w.bin", outside, "link.bin"):
        with pytest.raises(anyshape.ModelError, match="outside the model's folder"):
            load(folder, external(location))


def test_a_model_and_its_data_may_both_be_links_into_one_store(tmp_path):
    store, view = tmp_path / "blobs", tmp_path / "snapshot"
    for name, data in [("m.onnx", external("w").SerializeToString()), ("w", WEIGHT.tobytes())]:
        store.mkdir(exist_ok=True), view.mkdir(exist_ok=True)
        (store / f"{name}.blob").write_bytes(data)
        (view / name).symlink_to(store / f"{name}.blob")
    np.testing.assert_array_equal(anyshape.load(view / "m.onnx").weights["w"], WEIGHT)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (external("gone.bin"), '"gone.bin" is not in'),
        (external("w.bin", offset=4), 'cut short at the weight "w"'),
        (external("w.bin", length=8), r'"w" does not fit f32\[5, 7\]'),
        (external("w.bin", offset="x"), r'"w" does not fit f32\[5, 7\]'),
    ],
    ids=["missing", "short", "length", "offset"],
)
def test_bad_external_data(tmp_path, source, message):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(anyshape.ModelError, match=f"model.onnx, MatMul node.*{message}"):
        load(tmp_path, source)


def test_sparse_weights(tmp_path):
    source, dense = product(), np.zeros((5, 7), "f4")
    dense[[0, 3], [2, 6]] = 1.5, -2
    values = onnx.numpy_helper.from_array(dense[dense != 0], "w")
    del source.graph.initializer[:]
    for places in (np.argwhere(dense), np.flatnonzero(dense)):
        del source.graph.sparse_initializer[:]
        places = onnx.numpy_helper.from_array(places)
        source.graph.sparse_initializer.add(values=values, indices=places, dims=dense.shape)
        np.testing.assert_array_equal(load(tmp_path, source).weights["w"], dense)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not an ONNX model"),
        (b"<html>404</html>", "not an ONNX model"),
        (product().SerializeToString()[:-90], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["empty", "page", "cut", "pointer"],
)
def test_files_that_are_no_model(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(anyshape.ModelError, match=f"m.onnx: .*{message}"):
        anyshape.load(tmp_path / "m.onnx")


def test_unsupported_ops_are_listed_together(tmp_path):
    text = f"""(float[2, 2] x, bool b) => (float[] z) {{
        y = Det (x)
        n = acme.Fused (y)
        z = If (b) <
            then_branch = a () => (float[] r) {{ r = StringNormalizer (x) }},
            else_branch = b () => (float[] r) {{ r = local.Noise (x) }}>
    }}
    {FUNCTION} Noise (x) => (y) {{ y = RegexFullMatch (x) }}"""
    with pytest.raises(anyshape.UnsupportedError) as caught:
        load(tmp_path, text)
    listed = "Det, RegexFullMatch, StringNormalizer, acme.Fused"
    assert str(caught.value) == f"model.onnx: these ops are not supported: {listed}"


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("[proj] y = MatMul (x, x)", "Shape", 'MatMul node "proj": .* 3 is never 2'),
        ("y = Relu <slope = 1> (x)", "Unsupported", 'Relu node for "y": the attribute slope'),
        ("y = Celu <beta = 1> (x)", "Unsupported", "the attribute beta"),
        ("y = Cast <to = 8> (x)", "Unsupported", "the element type STRING"),
        ('y = Gelu <approximate = "fast"> (x)', "Unsupported", "the approximation 'fast'"),
        ("y = Relu (z)", "Model", '"z" is used before it is defined'),
        ("y = Concat (x, x)", "Model", "malformed.*axis"),
        ("y, z = Relu (x)", "Unsupported", 'the output "z"'),
        ("y = SequenceConstruct (x)", "Unsupported", 'the output "y" is not a tensor'),
    ],
)
def test_errors_name_the_file_and_the_node(tmp_path, body, kind, message):
    with pytest.raises(getattr(anyshape, f"{kind}Error"), match=f"^model.onnx.*{message}"):
        load(tmp_path, f"(float[2, 3] x) => (float[] y) {{ {body} }}")


def test_limits(tmp_path):
    graph = "(float[2] x) => (float[] y) { y = local.F0 (x) }"
    doubling = [
        f"F{n} (x) => (z) {{ y = local.F{n + 1} (x)  z = local.F{n + 1} (y) }}" for n in range(25)
    ]
    for functions, message in [
        (["F0 (x) => (y) { y = local.F0 (x) }"], "nest at most 32 deep"),
        ([*doubling, "F25 (x) => (y) { y = Neg (x) }"], "at most 200000 nodes"),
    ]:
        with pytest.raises(anyshape.UnsupportedError, match=message):
            load(tmp_path, f" {FUNCTION} ".join([graph, *functions]))
    with pytest.raises(anyshape.UnsupportedError, match="opset 999 needs a newer onnx"):
        load(tmp_path, model("(float[2] x) => (float[] y) { y = Neg (x) }", 999))


def test_damaged_files_give_errors(tmp_path):
    source = model(
        """(float[n, 2, h, 5] x) => (float[] y) <float[2, 2, 1, 1] w = {1, 2, 3, 4},
        int64[2] s = {0, -1}> { a = Conv <strides = [2, 1]> (x, w)  b = Reshape (a, s)
        c, d = Split <axis = 1, num_outputs = 2> (b)  y = Softsign (d) }"""
    )
    whole, rng, refused = source.SerializeToString(), np.random.default_rng(0), 0
    for _ in range(300):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            assert str(anyshape.load(tmp_path / "m.onnx"))
        except anyshape.Error as error:
            assert "m.onnx" in str(error)
            refused += 1
    assert 150 < refused < 300


def test_a_missing_package_is_named():
    code = "import sys, anyshape; sys.modules['onnx'] = None; anyshape.load('m.onnx')"
    found = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True)
    assert "UnsupportedError: ONNX models need the onnx package: pip install" in found.stderr


@pytest.mark.parametrize("change", ["shrinks", "is rewritten", "is deleted"])
def test_external_data_that_changes_after_loading(tmp_path, change):
    source, weight = model("(float[n, 64] x) => (float[] y) { y = MatMul (x, w) }"), np.eye(64)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f"), "w"))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="data")
    os.utime(data := tmp_path / "data", (0, 0))
    program = anyshape.load(tmp_path / "m.onnx")
    if change == "is deleted":
        data.unlink()
        np.testing.assert_array_equal(anyshape.compile(program)(weight.astype("f"))[0], weight)
        return
    data.write_bytes(bytes(10 if change == "shrinks" else data.stat().st_size))
    for use in (anyshape.compile, lambda x: anyshape.interpret(x, weight.astype("f"))):
        with pytest.raises(anyshape.ModelError, match="data: the external data has changed"):
            use(program)
