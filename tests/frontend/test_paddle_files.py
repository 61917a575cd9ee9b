"""Exports as users keep them, and damaged ones."""

import json
import random
import shutil
from pathlib import Path

import anyshape
import numpy as np
import pytest
from harness import assert_close

CORPUS = Path(__file__).parents[1] / "corpus" / "paddle"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(CORPUS / "mlp", tmp_path / "mon modèle.v2"))


def edit(folder, change):
    document = json.loads((folder / "model.json").read_text())
    change(document, document["program"]["regions"][0]["blocks"][0]["ops"])
    (folder / "model.json").write_text(json.dumps(document))


def first(ops, kind):
    return next(op for op in ops if op["#"] == kind)


def assert_is_mlp(path):
    with np.load(CORPUS / "mlp" / "io_2.npz") as arrays:
        assert_close(
            *anyshape.interpret(anyshape.load(path), arrays["in_0"]), arrays["out_0"], 1e-4, 5e-5
        )


@pytest.mark.parametrize("name", ["", "model", "model.json", "model.pdiparams"])
def test_any_name_of_an_export_loads_it(folder, name):
    assert_is_mlp(str(folder / name))


def test_a_reformatted_program_loads(folder):
    text = json.dumps(json.loads((folder / "model.json").read_text()), indent=1)
    (folder / "model.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert_is_mlp(folder)


def test_parameters_in_files_of_their_own(folder):
    data = (folder / "model.pdiparams").read_bytes()
    for name, array in sorted(anyshape.load(folder).weights.items()):
        end = data.index(array.tobytes()) + array.nbytes
        (folder / name).write_bytes(data[:end])
        data = data[end:]
    (folder / "model.pdiparams").unlink()
    assert_is_mlp((folder / "model.json").rename(folder / "__model__.json"))


def test_unsupported_ops_are_refused_together(folder):
    def change(document, ops):
        first(ops, "1.relu")["#"], first(ops, "1.tanh")["#"] = "1.eigh", "1.bessel"

    edit(folder, change)
    with pytest.raises(anyshape.UnsupportedError, match=r"model\.json: .*: bessel, eigh"):
        anyshape.load(folder)


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("1.matmul", "fused", True, r"matmul %\d+ in .*Linear.*attribute fused is not supported"),
        ("1.dropout", "mode", "sometimes", "mode 'sometimes' is not supported"),
        ("1.matmul", "transpose_y", True, "contracted sizes.* 196 is never 128|128 is never 196"),
    ],
)
def test_an_attribute_is_never_ignored(folder, kind, name, value, message):
    attribute = {
        "N": name,
        "AT": {"#": "0.a_str" if isinstance(value, str) else "0.a_bool", "D": value},
    }
    edit(folder, lambda document, ops: first(ops, kind)["A"].append(attribute))
    with pytest.raises(anyshape.Error, match=message):
        anyshape.load(folder)


def test_a_later_version_is_refused(folder):
    edit(folder, lambda document, ops: document["base_code"].update(version=99))
    with pytest.raises(anyshape.UnsupportedError, match="version 99"):
        anyshape.load(folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", lambda data: data[:-9], "not JSON"),
        ("model.json", lambda data: b"\xff\x00\xfe", "not JSON"),
        ("model.json", lambda data: b"[" * 10**5, "not JSON"),
        ("model.json", lambda data: b'{"layers": 3}', "not a Paddle export"),
        ("model.json", lambda data: data.replace(b"t_f32", b"t_c64"), "c64 is not supported"),
        ("model.pdiparams", lambda data: data[:-1], 'cut short at the weight "linear_2.w_0"'),
        ("model.pdiparams", lambda data: b"", "cut short"),
        ("model.pdiparams", lambda data: b"\xff" * 99, "damaged"),
        ("model.pdiparams", lambda data: data + data, "more weights"),
        (
            "model.pdiparams",
            lambda data: (CORPUS / "resnet/model.pdiparams").read_bytes(),
            "should be",
        ),
    ],
)
def test_a_damaged_file_is_named(folder, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(anyshape.Error, match=f"{name}: .*{message}"):
        anyshape.load(folder / "model.json")


def test_a_missing_file_is_named(folder):
    (folder / "model.pdiparams").unlink()
    with pytest.raises(anyshape.ModelError, match=r"model\.pdiparams: No such file"):
        anyshape.load(folder)
    (folder / "model.json").unlink()
    with pytest.raises(anyshape.ModelError, match="expected one Paddle program"):
        anyshape.load(folder)


def places(item):
    """Each (container, key) inside a JSON value."""
    for key in (
        range(len(item)) if isinstance(item, list) else item if isinstance(item, dict) else ()
    ):
        yield item, key
        yield from places(item[key])


@pytest.mark.parametrize("name", ["ocr_crnn", "control_flow", "ops_arrays"])
def test_a_random_change_loads_or_is_an_error(tmp_path, name):
    folder, rng, refused = shutil.copytree(CORPUS / name, tmp_path / name), random.Random(0), 0

    def change(document, ops):
        container, key = rng.choice(list(places(ops)))
        container[key] = rng.choice([None, -1, 0, 3, 10**20, 1.5, "x", [], {}, [0, 9]])

    for _ in range(40):
        shutil.copy(CORPUS / name / "model.json", folder)
        edit(folder, change)
        try:
            str(anyshape.load(folder))
        except anyshape.Error as error:
            assert "model." in str(error)
            refused += 1
    assert refused > 10
