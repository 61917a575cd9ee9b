"""What each release printed at each stage, and what it saved, gives the same results today."""

import io
import zipfile
from pathlib import Path

import anyshape
import numpy as np
import pytest
import safetensors.numpy
from harness import CPUS, assert_close
from simulated_gpu import compile_simulated


def files_of(release):
    with zipfile.ZipFile(Path(__file__).parents[1] / "corpus" / release / "stages.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


RELEASES = {name: files_of(name) for name in ("format_1", "release_0_2")}
STAGES = [
    (release, x.removesuffix("-custom.mlir"))
    for release, files in RELEASES.items()
    for x in files
    if x.endswith("-custom.mlir")
]


def check(files, executable):
    for name in ("io_0.npz", "io_1.npz"):
        case = np.load(io.BytesIO(files[name]))
        found = executable(*(case[f"in_{n}"] for n in range(4)))
        assert len(found) == len(case.files) - 4
        for n, x in enumerate(found):
            tolerance = 3e-3 if x.dtype == np.float16 else 1e-4
            assert_close(x, case[f"out_{n}"], tolerance, tolerance, f"output {n}")


@pytest.mark.parametrize(("release", "stage"), STAGES)
def test_ir(release, stage):
    files = RELEASES[release]
    weights = safetensors.numpy.load(files["model.safetensors"])
    program, generic = (
        anyshape.parse(files[f"{stage}-{form}.mlir"].decode(), weights)
        for form in ("custom", "generic")
    )
    assert str(generic) == str(program)
    if stage.startswith("cuda"):
        check(files, compile_simulated(program))
    else:
        check(files, anyshape.compile(program, cpu=CPUS[-1]))


@pytest.mark.parametrize("release", RELEASES)
def test_a_saved_executable_with_tensor_expressions(release, tmp_path):
    files = RELEASES[release]
    (path := tmp_path / "model.anyshape").write_bytes(files["model.anyshape"])
    with pytest.warns(UserWarning, match="compiled again"):
        check(files, anyshape.load_executable(path))
