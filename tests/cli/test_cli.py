"""The `anyshape` command."""

import json
import logging
import pty
import subprocess
import sys
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape.cli import progress
from anyshape.cli.main import COMMANDS
from command import CORPUS, cli
from harness import assert_close

MLP = CORPUS / "mlp"


def test_the_installed_command_runs():
    command = Path(sys.executable).with_name("anyshape")
    done = subprocess.run([command, "--version"], capture_output=True, text=True, check=True)
    assert done.stdout == f"anyshape {anyshape.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example(name):
    assert f"\n  anyshape {name} " in cli(name, "--help")


def test_imported_ir_keeps_its_weights(tmp_path):
    cli("import", MLP, "-o", path := tmp_path / "modèle 1.mlir")
    assert cli("import", path) == cli("import", MLP) == path.read_text()
    cli("run", path, "--inputs", MLP / "io_0.npz", "-o", tmp_path / "out")
    expected = np.load(MLP / "io_0.npz")["out_0"]
    assert_close(np.load(tmp_path / "out")["out_0"], expected, atol=1e-5)


def test_shapes_are_named_and_bounded():
    words = "shapes", CORPUS / "exp_reshape_subtract", "--shape", "x=rows<=9,2"
    found = json.loads(cli(*words, "--json", "--all"))
    assert found["outputs"] == [{"name": "out_0", "dtype": "float32", "shape": ["2*rows", "S1", 2]}]
    assert [x["holds"] for x in found["constraints"]] == ["rows <= 9"]
    assert "pd_op.exp" in [x["op"] for x in found["values"]]
    assert "out_0    float32  [2*rows, S1, 2]" in cli(*words).splitlines()


def test_random_inputs_take_their_sizes_from_flags_and_files(tmp_path):
    words = "run", CORPUS / "exp_reshape_subtract", "--json", "--threads", "1"
    found = cli(*words, "--shape", "x=4*n,2", "--dim", "n=3", "--dim", "S1=0")
    assert json.loads(found)["outputs"][0]["shape"] == [24, 0, 2]
    np.save(path := tmp_path / "x.npy", np.zeros((5, 2), np.float32))
    found = cli(*words, "--input", f"x={path}", "--dim", "S1=7")
    assert json.loads(found)["outputs"][0]["shape"] == [10, 7, 2]


@pytest.mark.parametrize(("cpu", "word"), [("avx2", "ymm"), ("neon", ".4s")])
def test_code_is_emitted_for_any_cpu(cpu, word):
    assert word in cli("compile", CORPUS / "broadcast_add", "--emit", "asm", "--cpu", cpu)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["run", "nowhere.json"], 1, "error: nowhere.json: No such file"),
        (["run", MLP, "--dim", "typo=1"], 1, "there is no size typo"),
        (["run", MLP, "--dim", "S0=999999999999999999"], 1, "cannot have shape"),
        (["run", MLP, "--inputs", MLP / "model.json"], 1, "model.json: not an .npz file"),
        (["run", MLP, "--input", f"x={MLP / 'io_0.npz'}"], 1, "give it with --inputs"),
        (["run", MLP, "--inputs", "nowhere.npz"], 1, "nowhere.npz: No such file"),
        (["run", MLP, "--cpu", "z80"], 1, "there is no CPU 'z80'"),
        (["shapes", MLP, "--shape", "x=1,2,3,4,5"], 1, "sizes for x"),
        (["import", MLP, "-o", "nowhere/m.mlir"], 1, "nowhere/m."),
        (["run", MLP, "--dim", "S0=-1"], 2, "expected a whole number"),
        (["run", MLP, "--shape", "x"], 2, "expected NAME=VALUE"),
        (["compile", MLP, "-o", "nowhere/m.anyshape"], 1, "nowhere/m.anyshape: No such file"),
        (["run", "nowhere.anyshape"], 1, "nowhere.anyshape: No such file"),
        (["compile", MLP], 2, "-o FILE"),
        ([], 2, "usage:"),
    ],
)
def test_bad_input_is_explained(words, status, message):
    assert message in cli(*words, status=status)


def test_a_saved_executable_runs_whatever_it_is_called(tmp_path):
    cli("compile", MLP, "--shape", "x=batch,1,14,14", "-o", path := tmp_path / "my model.bin")
    assert "[batch, 10]" in cli("shapes", path)
    assert "[3, 10]" in cli("run", path, "--dim", "batch=3")
    assert "would overwrite the model" in cli("run", path, "-o", path, status=2)
    assert "it can only be run" in cli("import", path, status=1)


def test_names_cannot_steer_the_terminal(tmp_path):
    b = anyshape.NetBuilder("net")
    (path := tmp_path / "m.mlir").write_text(str(b.build(b.input("\x1b[2Jx", [2], "float32"))))
    assert "\\x1b[2Jx" in cli("shapes", path)


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    reader, writer = pty.openpty()
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with open(reader, "rb", 0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        with progress.progress("starting"):
            logging.getLogger("anyshape").debug("running a pass")
            while b"s  running a pass" not in screen.read(1000):
                pass
        terminal.write("$")
        terminal.flush()
        rest = b""
        while not rest.endswith(b"$"):
            rest += screen.read(1000)
    assert rest.endswith(b"\r\x1b[K$")
