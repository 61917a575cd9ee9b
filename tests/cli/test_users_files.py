"""No command replaces a file that the user did not name, or leaves files that do not match."""

import os
import shutil
import stat

import anyshape
import numpy as np
import pytest
import safetensors.numpy
from anyshape.cli.opt import main as opt
from command import CORPUS, cli

MLP, OTHER = CORPUS / "mlp", CORPUS / "layer_norm"


def contents(folder):
    return {x.name: x.read_bytes() for x in folder.iterdir()}


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_weights_of_the_users_are_not_replaced(tmp_path, metadata):
    safetensors.numpy.save_file({"w": np.arange(9.0)}, tmp_path / "m.safetensors", metadata)
    before = contents(tmp_path)
    assert "did not write" in cli("import", MLP, "-o", tmp_path / "m.mlir", status=1)
    assert contents(tmp_path) == before


def test_weights_are_replaced_only_for_their_own_ir_and_while_unchanged(tmp_path):
    cli("import", OTHER, "-o", tmp_path / "a.mlir")
    cli("import", MLP, "-o", tmp_path / "a.txt", status=1)
    for suffix in (".mlir", ".safetensors"):
        (tmp_path / f"a{suffix}").rename(tmp_path / f"m{suffix}")
    cli("import", MLP, "-o", path := tmp_path / "m.mlir")
    assert str(anyshape.load(path)) == str(anyshape.load(MLP))
    with (tmp_path / "m.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"1234")
    cli("import", OTHER, "-o", path, status=1)
    cli("import", MLP, "-o", tmp_path / "n.safetensors", status=1)


def test_ir_is_refused_beside_other_weights_of_the_same_shapes(tmp_path):
    cli("import", MLP, "-o", path := tmp_path / "m.mlir")
    assert opt([str(path), "-p", "to-primitives", "-o", str(path)]) == 0
    weights = anyshape.load(path).weights
    safetensors.numpy.save_file({k: -x for k, x in weights.items()}, tmp_path / "m.safetensors")
    with pytest.raises(anyshape.ModelError, match=r"not the weights that m\.mlir was written with"):
        anyshape.load(path)


@pytest.mark.parametrize("failing", range(3))
def test_a_failed_rename_leaves_the_old_pair(tmp_path, monkeypatch, failing):
    cli("import", OTHER, "-o", path := tmp_path / "m.mlir")
    before, replace, count = contents(tmp_path), os.replace, iter(range(99))

    def unreliable(*paths):
        if next(count) == failing:
            raise OSError(28, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(os, "replace", unreliable)
    assert "No space left" in cli("import", MLP, "-o", path, status=1)
    assert contents(tmp_path) == before


def test_saving_over_a_file_keeps_its_permissions(tmp_path):
    cli("import", MLP, "-o", ir := tmp_path / "m.mlir")
    writers = {
        "m.mlir": lambda path: cli("import", OTHER, "-o", path),
        "m.safetensors": lambda path: cli("import", MLP, "-o", ir),
        "m.anyshape": anyshape.compile(anyshape.load(MLP)).save,
        "out.npz": lambda path: cli("run", MLP, "-o", path),
        "out.mlir": lambda path: opt([str(ir), "-o", str(path)]),
    }
    for mode, (name, write) in zip([0o640, 0o604, 0o600, 0o664, 0o400], writers.items()):
        (path := tmp_path / name).touch()
        path.chmod(mode)
        before = path.read_bytes()
        write(path)
        assert path.read_bytes() != before
        assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_reproducer_does_not_replace_the_users_inputs(tmp_path):
    b = anyshape.NetBuilder()
    (path := tmp_path / "m.mlir").write_text(str(b.build(b.sqrt(b.input("x", ["n"])))))
    np.savez(inputs := tmp_path / "in.npz", x=np.float32([-1, 4]))
    before, run = inputs.read_bytes(), ["run", path, "--inputs", inputs, "--reproducer"]
    assert "would replace" in cli(*run, tmp_path / "in.mlir", status=1)
    assert inputs.read_bytes() == before
    for _ in range(2):
        assert "to see it again" in cli(*run, tmp_path / "fault", status=1)


def test_letter_case_does_not_matter(tmp_path):
    cli("import", MLP, "-o", tmp_path / "m.mlir")
    shutil.copytree(MLP, tmp_path, dirs_exist_ok=True)
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_name(file.name.upper()))
    expected = anyshape.load(MLP)
    for name in ("M.MLIR", "MODEL.JSON", "MODEL.PDIPARAMS", "MODEL", ""):
        assert anyshape.load(tmp_path / name).weights.keys() == expected.weights.keys()


@pytest.mark.parametrize("name", ["m.gguf", "m.xml", "m.ort", "m", "config.json", ""])
def test_another_format_is_told_which_there_are(tmp_path, name):
    (tmp_path / (name or "m.bin")).write_text('{"a": 1}' if "json" in name else "GGUF <net>")
    with pytest.raises(anyshape.ModelError, match=r"reads ONNX \(\.onnx\).*\.pt2.*\.mlir"):
        anyshape.load(tmp_path / name)
