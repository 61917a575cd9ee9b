"""Saved and pickled executables."""

import io
import json
import os
import pickle
import shutil
import struct
import sys
import warnings
import zipfile
from pathlib import Path

import anyshape
import ml_dtypes
import numpy as np
import pytest
from command import CORPUS, cli, output_of, python
from harness import assert_close, normal

VERSION_1 = Path(__file__).parents[1] / "corpus" / "format_1"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "modèle 1.anyshape"
    anyshape.compile(anyshape.load(CORPUS / "mlp")).save(path)
    return path


def check_case(executable, folder):
    for path in sorted(folder.glob("io_*.npz")):
        case = np.load(path)
        found = executable(*(case[f"in_{n}"] for n in range(len(executable.inputs))))
        for n, x in enumerate(found):
            assert_close(x, case[f"out_{n}"], rtol=1e-4, atol=1e-4)
    assert path


def edited(source, target, **changes):
    """A copy of an artifact, with these entries in its manifest."""
    with (
        zipfile.ZipFile(io.BytesIO(source.read_bytes())) as old,
        zipfile.ZipFile(target, "w") as new,
    ):
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, json.dumps(json.loads(data) | changes) if "json" in name else data)
    return target


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_llvm_leaves_memory_after_a_load_and_still_works(saved):
    script = """
        import re, sys
        import anyshape, numpy as np
        loaded = anyshape.load_executable(sys.argv[1])
        mappings = open("/proc/self/smaps").read()
        sizes = re.findall(r"(?s)libllvmlite.so.*?Rss: *([0-9]+)", mappings)
        assert sizes and sum(map(int, sizes)) < 10_000, sizes
        x = np.load(sys.argv[2] + "/io_0.npz")["in_0"]
        assert np.array_equal(anyshape.compile(anyshape.load(sys.argv[2]))(x)[0], loaded(x)[0])
    """
    output_of(python(script, saved, CORPUS / "mlp"))


def test_a_new_process_runs_it_without_the_compiler(saved):
    script = """
        import pickle, sys
        import anyshape, numpy as np
        exe = pickle.loads(pickle.dumps(anyshape.load_executable(sys.argv[1])))
        case = np.load(sys.argv[2])
        np.testing.assert_allclose(exe(case["in_0"])[0], case["out_0"], atol=1e-4)
        from anyshape.cli.main import main
        main(["run", sys.argv[1]])
        print("imported:", *{"xdsl", "sympy"} & sys.modules.keys())
    """
    process = python(script, saved, CORPUS / "mlp" / "io_1.npz")
    assert output_of(process).endswith("imported:\n")


def test_saving_again_gives_the_same_bytes(saved, tmp_path):
    anyshape.load_executable(saved).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()
    assert os.listdir(tmp_path) == ["again"]


def test_types_names_threads_and_messages_survive(tmp_path):
    b = anyshape.NetBuilder("net")
    x, weight = b.input("é {x}", ["n", 3], "bfloat16"), normal(3, dtype=ml_dtypes.bfloat16)
    outputs = x * b.constant(weight), b.constant(np.zeros((0, 2), np.int8)), b.constant(np.True_)
    first = anyshape.compile(b.build(outputs), threads=3)
    first.save(tmp_path / "m")
    value = normal(5, 3, dtype=ml_dtypes.bfloat16)
    for exe in anyshape.load_executable(tmp_path / "m"), pickle.loads(pickle.dumps(first)):
        assert (exe.inputs, exe.outputs, exe.threads) == (first.inputs, first.outputs, 3)
        for found, expected in zip(exe(value), [value * weight, np.zeros((0, 2), np.int8), True]):
            assert_close(found, expected)
        with pytest.raises(anyshape.ShapeError, match=r'axis 1 of input "é \{x\}" is 2, not 3'):
            exe(value[:, :2])
    assert anyshape.load_executable(tmp_path / "m", threads=1).threads == 1


@pytest.mark.parametrize(
    ("changes", "notice"),
    [({"features": "+sse2,+avx9000"}, "needs avx9000"), ({"runtime": "0"}, "another release")],
)
def test_foreign_code_is_rebuilt_and_never_linked(saved, tmp_path, changes, notice):
    with pytest.warns(UserWarning, match=notice):
        exe = anyshape.load_executable(edited(saved, tmp_path / "m", code=[], **changes))
    check_case(exe, CORPUS / "mlp")
    exe.save(tmp_path / "m")
    with warnings.catch_warnings(action="error"):
        check_case(anyshape.load_executable(tmp_path / "m"), CORPUS / "mlp")


@pytest.mark.parametrize("name", ["mlp", "control_flow"])
def test_weights_packed_for_another_architecture_are_rebuilt(tmp_path, name):
    other = "neon" if os.uname().machine == "x86_64" else "avx2"
    shutil.copytree(CORPUS / name, tmp_path, dirs_exist_ok=True)
    model = (tmp_path / "model.json").rename(tmp_path / 'modèle "1".json')
    (tmp_path / "model.pdiparams").rename(model.with_suffix(".pdiparams"))
    cli("compile", model, "--cpu", other, "-o", tmp_path / "m")
    with pytest.warns(UserWarning, match="which this machine lacks"):
        check_case(anyshape.load_executable(tmp_path / "m"), CORPUS / name)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"version": 3}, anyshape.UnsupportedError, "format version 3 needs a later"),
        ({"inputs": 3}, anyshape.ModelError, "damaged"),
        (
            {"weights": [{"name": "w", "dtype": "float32", "shape": [1 << 40]}]},
            anyshape.ModelError,
            r"the weight w: f32\[1099511627776\] has \d+ bytes",
        ),
    ],
)
def test_a_bad_manifest_is_refused(saved, tmp_path, changes, error, message):
    with pytest.raises(error, match=f"bad.anyshape: .*{message}"):
        anyshape.load_executable(edited(saved, tmp_path / "bad.anyshape", **changes))


@pytest.mark.parametrize("mmap", [False, True])
def test_a_flipped_bit_in_any_member_is_noticed(saved, tmp_path, mmap):
    for member in zipfile.ZipFile(saved).infolist():
        for place in 0, member.file_size - 1:
            data = bytearray(saved.read_bytes())
            lengths = struct.unpack_from("<26xHH", data, member.header_offset)
            data[member.header_offset + 30 + sum(lengths) + place] ^= 1
            (tmp_path / "m").write_bytes(data)
            message = f"CRC-32 for file '{member.filename}'" + "|bad checksum" * mmap
            with pytest.raises(anyshape.ModelError, match=message):
                anyshape.load_executable(tmp_path / "m", mmap=mmap)


def test_mapped_weights_are_aligned_views_that_outlive_the_file(saved, tmp_path):
    shutil.copy(saved, path := tmp_path / "m")
    exe = anyshape.load_executable(path, mmap=True)
    assert exe._weights
    assert all(x.ctypes.data % 64 == 0 and not x.flags.writeable for x in exe._weights)
    exe.save(path)
    assert path.read_bytes() == saved.read_bytes()
    path.unlink()
    check_case(exe, CORPUS / "mlp")
    check_case(pickle.loads(pickle.dumps(exe)), CORPUS / "mlp")


def test_a_repacked_archive_is_copied_instead_of_mapped(saved, tmp_path):
    exe = anyshape.load_executable(edited(saved, tmp_path / "m"), mmap=True)
    assert all(x.ctypes.data % 64 == 0 for x in exe._weights)
    check_case(exe, CORPUS / "mlp")


def test_by_default_the_file_may_be_overwritten(saved, tmp_path):
    shutil.copy(saved, path := tmp_path / "m")
    exe = anyshape.load_executable(path)
    path.write_bytes(b"")
    check_case(exe, CORPUS / "mlp")


def test_a_full_disk_leaves_the_old_file(saved, tmp_path):
    script = """
        import resource, sys
        import anyshape
        exe = anyshape.load_executable(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            exe.save(sys.argv[2])
        except anyshape.Error as error:
            print(error)
    """
    (path := tmp_path / "m").write_text("old")
    assert output_of(python(script, saved, path)) == f"{path}: File too large\n"
    assert (os.listdir(tmp_path), path.read_text()) == (["m"], "old")


@pytest.mark.filterwarnings("ignore:.*compiled again")
def test_files_of_format_version_1_still_open():
    check_case(anyshape.load_executable(VERSION_1 / "model.anyshape"), VERSION_1)
    check_case(anyshape.compile(anyshape.load(VERSION_1 / "model.mlir")), VERSION_1)


@pytest.mark.filterwarnings("ignore:.*compiled again")
def test_version_1_opens_when_mapped_or_pickled():
    check_case(anyshape.load_executable(VERSION_1 / "model.anyshape", mmap=True), VERSION_1)
    data = (VERSION_1 / "model.anyshape").read_bytes()
    call = b"canyshape.driver.artifacts\n_unpickle\n(B%b%btR." % (
        struct.pack("<I", len(data)),
        data,
    )
    check_case(pickle.loads(call), VERSION_1)
