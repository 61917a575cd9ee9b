"""An exported object file gives the results and the messages of the executable."""

import ctypes
import mmap
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anyshape
import numpy as np
import pytest
from command import cli
from exported import DRIVERS, Failure, Library, run_driver, sanitized_driver, tensor_of
from harness import assert_close, normal

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
TABLE, NAME = normal(10, 3), 'ids */ "é" ??/'
STATUSES = {anyshape.InputError: 1, anyshape.ShapeError: 2, anyshape.ExecutionError: 3}
MODEL_ERROR, UNSUPPORTED, NO_MEMORY, CANCELLED = range(4, 8)
IDS, X, SIDE = np.array([9, 0, 4, 4]), normal(4, 3), np.array([2])


@pytest.fixture(scope="module")
def exe():
    b = anyshape.NetBuilder()
    ids, x, side = b.input(NAME, ["n"], "i64"), b.input("x", ["n", 3]), b.input("side", [1], "i64")
    y = b.op("index_select", b.constant(TABLE), ids) * x
    square = b.op("expand", b.sum(x), b.op("concat", [side, side], b.constant(0)))
    return anyshape.compile(b.build(y, x > 0, square, x))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exporté") / "new folder"


@pytest.fixture(scope="module")
def net(exe, folder):
    return Library(exe, folder / "net")


@pytest.fixture(scope="module")
def driver(net, folder):
    return sanitized_driver(folder)


def assert_results(found, ids, x):
    expected = TABLE[ids] * x, x > 0, np.full((2, 2), x.sum()), x
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, atol=1e-3)


@pytest.mark.parametrize("count", [0, 1, 100_000])
def test_from_four_threads_under_address_sanitizer(driver, folder, count):
    ids, x = np.arange(count) % 10, normal(count, 3)
    assert_results(run_driver(driver, folder, [ids, x, SIDE]), ids, x)


def test_a_failure_leaks_nothing(driver, folder):
    with pytest.raises(Failure, match="range") as caught:
        run_driver(driver, folder, [IDS + 1, X, SIDE])
    assert caught.value.status == 3 and "Sanitizer" not in str(caught.value)


def test_any_strides_and_alignment(net):
    shifted = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(4, 3)
    for x in (
        np.asfortranarray(X),
        X[::-1],
        np.broadcast_to(X[0], (4, 3)),
        normal(4, 5)[:, 1:4],
        shifted,
    ):
        assert_results(net(IDS, x, SIDE), IDS, x)
    offset = tensor_of(X[:2])
    offset.byte_offset, offset.strides = 24, None
    assert_results(net(IDS[:2], offset, SIDE), IDS[:2], X[2:])


@pytest.mark.parametrize(
    "arrays",
    [
        (IDS.astype(np.uint8), X, SIDE),
        (IDS, X.astype(np.float64), SIDE),
        (IDS, X > 0, SIDE),
        (IDS, X[0], SIDE),
        (IDS, X[:3], SIDE),
        (IDS, normal(5, 5), np.array([2, 2])),
        (IDS + 1, X, SIDE),
        (IDS, X, np.array([1 << 40])),
    ],
)
def test_bad_inputs_get_the_messages_of_python(exe, net, arrays):
    with pytest.raises(anyshape.Error) as expected:
        exe(*arrays)
    with pytest.raises(Failure) as found:
        net(*arrays)
    assert (found.value.status, str(found.value)) == (STATUSES[expected.type], str(expected.value))


def test_no_memory(exe, net):
    arrays = IDS, X, np.array([1 << 28])
    with pytest.raises(anyshape.ExecutionError, match="out of memory") as expected:
        exe(*arrays)
    with pytest.raises(Failure) as found:
        net(*arrays)
    assert (found.value.status, str(found.value)) == (NO_MEMORY, str(expected.value))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("data", None, "has no data"),
        ("shape", None, "has no shape"),
        ("ndim", -1, "has no shape"),
        ("shape", (ctypes.c_int64 * 2)(-4, 3), "axis 0 .* is -4"),
        ("shape", (ctypes.c_int64 * 2)(1 << 62, 4), "more elements than memory"),
        ("device", (ctypes.c_int32 * 2)(2, 0), "not on device 2"),
        ("lanes", 4, "not float32 in 4 lanes"),
    ],
)
def test_malformed_tensors(net, field, value, message):
    setattr(tensor := tensor_of(X), field, value)
    with pytest.raises(Failure, match=message):
        net(IDS, tensor, SIDE)


def test_each_thread_has_its_own_message(net):
    with pytest.raises(Failure, match="dtype") as caught:
        net(X, X, SIDE)
    with ThreadPoolExecutor(1) as pool:
        assert "rank" in str(pool.submit(net, IDS, X[0], SIDE).exception())
    assert net.function("error")().decode() == str(caught.value)


def test_map_gives_all_outputs_or_none(net):
    calls = [(IDS[:n], X[:n], SIDE) for n in (4, 0, 1)]
    for found, (ids, x, _) in zip(net.map(calls), calls, strict=True):
        assert_results(found, ids, x)
    with pytest.raises(Failure, match=r"^call 3: .*range"):
        net.map([*calls, (IDS + 1, X, SIDE)])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x[:-1], "truncated: expected [0-9,]+ bytes, but got"),
        (lambda x: b"", "truncated"),
        (lambda x: b"PK" + x[2:], "not the weights of an exported model"),
        (lambda x: x[:16] + bytes(8) + x[24:], "of another model"),
        (lambda x: x[:64] + x[72:80] + x[64:72] + x[80:], "damaged after byte 64"),
    ],
)
def test_bad_weights(net, tmp_path, damage, message):
    (path := tmp_path / "poids é").write_bytes(damage(net.weights.read_bytes()))
    with pytest.raises(Failure, match=f"poids é: .*{message}") as caught:
        net.open(path)
    assert caught.value.status == MODEL_ERROR


def test_bad_arguments_of_open(net, tmp_path):
    for args, message in [
        ((tmp_path / "none",), "none: No such file or directory"),
        ((tmp_path,), "Is a directory"),
        ((net.weights, -1), "threads must be from 1 to 1024, not -1"),
    ]:
        with pytest.raises(Failure, match=message):
            net.open(*args)
    with pytest.raises(Failure, match="no state"):
        net.session()


def test_mapped_weights(net, monkeypatch):
    with net.weights.open("rb") as file:
        memory = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    address = ctypes.c_void_p(memory.ctypes.data)
    with pytest.raises(Failure, match="truncated"):
        net.make("open_memory", address, ctypes.c_size_t(len(memory) - 1), 1)
    monkeypatch.setattr(
        net, "model", net.make("open_memory", address, ctypes.c_size_t(len(memory)), 1)
    )
    assert_results(net(IDS, X, SIDE), IDS, X)


@pytest.fixture(scope="module")
def other(folder):
    """Adds random numbers to `x` for so many turns."""
    b = anyshape.NetBuilder()
    x, turns = b.input("x", ["n"]), b.input("turns", [], "i64")
    noise = b.op("uniform", b.op("shape64", x), b.constant(0.0), b.constant(1.0), dtype="f32")
    _, total = b.while_loop(turns > 0, [turns, x], lambda left, y: [left > 1, left - 1, y + noise])
    exe = anyshape.compile(b.build(total), seed=2**70)
    return exe, Library(exe, folder / "other")


def test_a_seed_gives_the_numbers_of_python(other):
    exe, library = other
    for seed in None, -5:
        if seed:
            exe.reseed(seed)
            library.function("seed")(library.model, ctypes.c_int64(seed))
        for _ in range(12):
            assert_close(*library(X[0], np.array(1)), *exe(X[0], np.array(1)), 0, 0)


def test_cancelling_stops_a_call_and_no_later_one(other):
    _, library = other
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(library, X[0], np.array(1 << 62))
        while not endless.done():
            library.function("cancel")(library.model)
    assert endless.exception().status == CANCELLED
    assert_close(*library(X[0], np.array(0)), X[0])


def test_two_models_share_one_pool_in_cpp(net, other, folder):
    flags = ["-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I.", "-pthread"]
    sources = [DRIVERS / "two_models.cpp", "net.o", "other.o"]
    subprocess.run(["g++", *flags, *sources, "-o", "both"], cwd=folder, check=True)
    printed = subprocess.check_output(["./both"], cwd=folder, text=True).splitlines()
    assert printed == [
        "other.weights: the weights of another model, or of another export",
        "3",
        "3",
    ]


def test_the_header_describes_the_model(net, folder):
    text = (folder / "net.h").read_text("ascii")
    assert " *   1  x: f32[n, 3]\n" in text and " *   1  out_1: bool[n, 3]\n" in text


def test_the_command_refuses_what_it_cannot_make(tmp_path):
    words = "export", DRIVERS.parent / "corpus/paddle/softmax", "-o", tmp_path / "net"
    assert "cannot export for the triple" in cli(*words, "--triple", "riscv64-linux", status=1)
    assert "avx2 is no CPU of aarch64" in cli(
        *words, "--triple=aarch64-linux", "--cpu=avx2", status=1
    )
    assert "no CPU 'z80'" in cli(*words, "--cpu", "z80", status=1)
    assert "do not apply" in cli(*words, "--target", "wasm", "--cpu", "avx2", status=1)
    tuned = "--tune", "calls.npz", "--triple=aarch64-linux", "--cpu=neon_bf16"
    assert "would not have" in cli(*words, *tuned, status=2)
    assert "names no files" in cli(*words[:3], f"{tmp_path}/", status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs QEMU on x86-64"
)
def test_the_code_is_picked_at_run_time(exe, net, folder, tmp_path):
    for suffix in "o", "weights":  # An earlier export's files are replaced.
        shutil.copy(folder / f"net.{suffix}", tmp_path)
    exe.export(tmp_path / "net", cpu="avx2,avx512")
    link = ["gcc", "-I.", DRIVERS / "driver.c", "net.o", "-lm", "-pthread", "-o", "driver"]
    subprocess.run(link, cwd=tmp_path, check=True)
    haswell, nehalem = (["qemu-x86_64", "-cpu", x, "./driver"] for x in ("Haswell", "Nehalem"))
    assert_results(run_driver(haswell, tmp_path, [IDS, X, SIDE]), IDS, X)
    with pytest.raises(Failure, match=r"needs avx, avx2, .*, which this machine lacks") as caught:
        run_driver(nehalem, tmp_path, [IDS, X, SIDE])
    assert caught.value.status == UNSUPPORTED


@pytest.mark.parametrize("name", ["net.h", "net.o", "net.weights"])
def test_files_of_others_are_not_replaced(exe, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(anyshape.Error, match=f"{name}: it exists, and is not from an export"):
        exe.export(tmp_path / "net.o")
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]
