"""What format version 1 printed at each stage, and what it saved, gives the same results today."""

import io
import zipfile
from pathlib import Path

import anyshape
import numpy as np
import pytest
import safetensors.numpy
from harness import CPUS, assert_close
from simulated_gpu import compile_simulated

with zipfile.ZipFile(Path(__file__).parents[1] / "corpus" / "format_1" / "stages.zip") as archive:
    FILES = {name: archive.read(name) for name in archive.namelist()}
STAGES = [x.removesuffix("-custom.mlir") for x in FILES if x.endswith("-custom.mlir")]


def check(executable):
    for name in ("io_0.npz", "io_1.npz"):
        case = np.load(io.BytesIO(FILES[name]))
        found = executable(*(case[f"in_{n}"] for n in range(4)))
        assert len(found) == len(case.files) - 4
        for n, x in enumerate(found):
            tolerance = 3e-3 if x.dtype == np.float16 else 1e-4
            assert_close(x, case[f"out_{n}"], tolerance, tolerance, f"output {n}")


@pytest.mark.parametrize("stage", STAGES)
def test_ir(stage):
    weights = safetensors.numpy.load(FILES["model.safetensors"])
    program, generic = (
        anyshape.parse(FILES[f"{stage}-{form}.mlir"].decode(), weights)
        for form in ("custom", "generic")
    )
    assert str(generic) == str(program)
    if stage.startswith("cuda"):
        check(compile_simulated(program))
    else:
        check(anyshape.compile(program, cpu=CPUS[-1]))


def test_a_saved_executable_with_tensor_expressions(tmp_path):
    (path := tmp_path / "model.anyshape").write_bytes(FILES["model.anyshape"])
    with pytest.warns(UserWarning, match="compiled again"):
        check(anyshape.load_executable(path))
