"""A second start takes the whole executable from the cache, and never a stale one."""

import json
import os
import pickle
import shutil
import signal
import threading

import anyshape
import numpy as np
import pytest
from anyshape.driver import compiler
from anyshape.driver.builds import sources, storing
from anyshape.runtime import cache
from command import CORPUS, cli, output_of, python
from harness import assert_close, normal

onnx = pytest.importorskip("onnx")

from onnx_text import model  # noqa: E402

PLAIN = "(float[n, 200] x, float[200] y) => (float[n, 100] z) { s = Add (x, y) z = MatMul (s, w) }"
TIED = "(float[n, k] x, float[n, k] y) => (float[n, 100] z) { s = Add (x, y) z = MatMul (s, w) }"
W, X = normal(200, 100), normal(3, 200, seed=1)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def folder(kernels, monkeypatch):
    """The tests share code, which saves time, but start with no executables."""
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(kernels))
    monkeypatch.delenv("ANYSHAPE_CACHE_SIZE")
    for path in large_entries(kernels):
        path.unlink()
    return kernels


@pytest.fixture
def builds(monkeypatch):
    found, real = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *xs: found.append(1) or real(*xs))
    return found


def large_entries(folder):
    return [*folder.glob("*.program"), *folder.glob("*.model")]


def save(folder, text=PLAIN, external=False):
    source = model(text)
    source.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.helper.set_model_props(source, {"character": "é"})
    path = folder / "modèle 1.onnx"
    onnx.save(source, path, save_as_external_data=external, location="data")
    return path


def double(path, array):
    """Changes `array` where it lies in a file, which keeps its size and its date."""
    before, data = path.stat(), path.read_bytes()
    assert array.tobytes() in data
    path.write_bytes(data.replace(array.tobytes(), (2 * array).tobytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def check(session, y=X[0], weight=W):
    assert_close(*session.run(None, {"x": X, "y": y}), (X + y) @ weight, atol=2e-4)


def test_a_new_process_imports_neither_the_compiler_nor_onnx(tmp_path):
    session = anyshape.InferenceSession(path := save(tmp_path, TIED, external=True))
    check(session, X), check(session, X[:1])
    commands = [["run", str(x), "--json"] for x in (CORPUS / "mlp", path)]
    first = "".join(cli(*words) for words in commands)
    np.savez(tmp_path / "io.npz", x=X, w=W)
    script = """
        import json, sys
        import anyshape, numpy as np
        from anyshape.cli.main import main
        session, (x, w) = anyshape.InferenceSession(sys.argv[1]), np.load(sys.argv[2]).values()
        for y in x, x[:1]:
            np.testing.assert_allclose(*session.run(None, {"x": x, "y": y}), (x + y) @ w, atol=2e-4)
        for words in json.loads(sys.argv[3]):
            main(words)
        anyshape.get_available_providers()
        print(session.get_inputs(), session.get_outputs(), session.get_modelmeta())
        print(*{"xdsl", "sympy", "onnx", "google.protobuf"} & sys.modules.keys())
    """
    about = f"{session.get_inputs()} {session.get_outputs()} {session.get_modelmeta()}"
    process = python(script, path, tmp_path / "io.npz", json.dumps(commands))
    assert output_of(process) == f"{first}{about}\n\n"


@pytest.mark.parametrize(("text", "y"), [(PLAIN, X[0]), (TIED, X)], ids=["plain", "tied"])
@pytest.mark.parametrize("external", [False, True])
def test_a_change_of_equal_size_and_date_is_noticed(tmp_path, builds, text, y, external):
    path = save(tmp_path, text, external)
    old = [anyshape.InferenceSession(path) for _ in range(2)]
    assert len(builds) == 1
    double(tmp_path / "data" if external else path, W)
    for _ in range(2):
        check(anyshape.InferenceSession(path), y, 2 * W)
    assert len(builds) == 2
    for session in old:
        check(session, y)


@pytest.mark.parametrize("external", [False, True])
def test_a_recalled_session_outlives_its_files_and_the_cache(tmp_path, folder, external):
    anyshape.InferenceSession(path := save(tmp_path, TIED, external))
    session = anyshape.InferenceSession(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    for file in large_entries(folder):
        file.unlink()
    check(session, X), check(session, X[:1])


def test_a_pickled_session_takes_its_model_along(tmp_path):
    session = anyshape.InferenceSession(save(tmp_path, TIED))
    check(pickle.loads(pickle.dumps(session)), X[:1])


def test_data_that_changes_during_a_compile_is_not_stored(tmp_path, monkeypatch):
    path, real = save(tmp_path, external=True), compiler.build
    original = (tmp_path / "data").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "build", lambda *xs: double(tmp_path / "data", W) or real(*xs))
        anyshape.InferenceSession(path)
    (tmp_path / "data").write_bytes(original)
    check(anyshape.InferenceSession(path))


@pytest.mark.parametrize("text", [PLAIN, TIED])
def test_a_model_in_bytes_leaves_no_weights_on_the_disk(text, tmp_path, folder):
    session = anyshape.InferenceSession(save(tmp_path, text).read_bytes())
    y = X if text == TIED else X[0]
    assert_close(session.run(None, {"x": X, "y": y})[0], (X + y) @ W, 1e-4, 1e-4)
    assert not large_entries(folder)


def test_added_initializers_are_part_of_the_key(tmp_path, builds):
    path = save(tmp_path)
    for scale in 1, 2, 3, 2, 1:
        options = anyshape.SessionOptions()
        if scale > 1:
            options.add_initializer("w", scale * W)
        check(anyshape.InferenceSession(path, options), weight=scale * W)
    assert len(builds) == 3


@pytest.mark.parametrize("suffix", ["program", "model"])
@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped"])
def test_a_damaged_entry_is_made_again(tmp_path, folder, builds, suffix, damage):
    anyshape.InferenceSession(path := save(tmp_path, TIED))
    (entry,) = folder.glob(f"*.{suffix}")
    data = bytearray(whole := entry.read_bytes())
    data[-30_000] ^= 0x40
    entry.unlink()
    entry.write_bytes({"cut": whole[:-1000], "emptied": b"", "flipped": data}[damage])
    entry.chmod(0o600)
    check(session := anyshape.InferenceSession(path), X)
    assert entry.read_bytes() == whole and len(builds) == 1 + (suffix == "program")
    check(session, X[:1])


def test_the_command_line_follows_options_and_parameters(tmp_path, builds):
    shutil.copytree(CORPUS / "mlp", export := tmp_path / "mlp")
    plain, narrow = cli("run", export), cli("run", export, "--weights", "bf16")
    assert cli("run", export / "model.json", "--threads", 1) == plain != narrow
    cli("compile", export, "-o", saved := tmp_path / "m.anyshape", "--threads", 3)
    assert len(builds) == 2
    assert anyshape.load_executable(saved).threads == 3 and cli("run", saved) == plain
    weight = max(anyshape.load(export).weights.values(), key=np.size)
    double(export / "model.pdiparams", weight)
    assert cli("run", export) != plain


def test_the_command_line_follows_external_data(tmp_path):
    words = "run", save(tmp_path, external=True), "-o", tmp_path / "out.npz"
    cli(*words)
    first = np.load(tmp_path / "out.npz")["z"]
    double(tmp_path / "data", W)
    cli(*words)
    assert_close(np.load(tmp_path / "out.npz")["z"], 2 * first)
    (tmp_path / "data").unlink()
    assert 'the external data "data" is not in' in cli(*words, status=1)


def test_a_cache_that_is_too_small_only_costs_time(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(small := tmp_path / "small"))
    monkeypatch.setenv("ANYSHAPE_CACHE_SIZE", "64K")
    check(anyshape.InferenceSession(save(tmp_path, TIED)), X)
    assert not large_entries(small)


def test_a_full_disk_or_a_kill_leaves_no_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(home := tmp_path / "own"))
    script = """
        import os, resource
        from anyshape.runtime import cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        cache.put_file(cache.key_of(), cache.PROGRAM, 5000, lambda file: file.write(bytes(5000)))
        print(cache.files(), flush=True)
        cache.put_file(cache.key_of(), cache.PROGRAM, 1, lambda file: os.kill(os.getpid(), 9))
    """
    process = python(script)
    assert (process.communicate()[0], process.returncode) == ("[]\n", -signal.SIGKILL)
    assert cache.open_file(cache.key_of(), cache.PROGRAM) is None
    (abandoned,) = home.iterdir()
    os.utime(abandoned, (0, 0))
    cache.put_file(cache.key_of(), cache.PROGRAM, 1, lambda file: file.write(b"x"))
    assert [x.suffix for x in home.iterdir()] == [".program"]


def test_the_cache_command_shows_and_clears(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(home := tmp_path / "own"))
    assert f"{home}\nsize         0 B of 10.0 GiB" in cli("cache")
    cache.put(cache.key_of(), bytes(68))
    cache.put_file(cache.key_of(), cache.PROGRAM, 1, lambda file: file.write(bytes(2008)))
    (home / "notes.txt").write_text("mine")
    assert "executables  1, 2.0 KiB\ncode         1, 100 B" in cli("cache")
    assert json.loads(cli("cache", "clear", "--json"))["bytes"] == 0
    assert os.listdir(home) == ["notes.txt"]


@pytest.mark.parametrize("size", [0, 1, 1000, 1001, 3500])
def test_a_digest_covers_every_piece(tmp_path, monkeypatch, size):
    monkeypatch.setattr(sources, "PIECE", 1000)
    (path := tmp_path / "file").write_bytes(data := np.random.default_rng(0).bytes(size))
    assert sources.file_digest(path) == sources.digest_of(data)
    places = range(size - 1, -1, -500)
    others = {sources.digest_of(data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :]) for n in places}
    assert len(others | {sources.digest_of(data)}) == len(places) + 1


def test_a_large_model_is_stored_behind_its_first_result(tmp_path, folder, builds, monkeypatch):
    monkeypatch.setattr(storing, "MIN_BYTES", 0)
    release, put_file = threading.Event(), cache.put_file
    monkeypatch.setattr(cache, "put_file", lambda *xs: release.wait(60) and put_file(*xs))
    session = anyshape.InferenceSession(path := save(tmp_path, TIED))
    double(path, W)
    check(session, X)
    assert not large_entries(folder)
    release.set()
    check(session, X[:1])
    check(anyshape.InferenceSession(path), X, 2 * W)
    check(anyshape.InferenceSession(save(tmp_path, TIED)), X)
    assert len(builds) == 3


def test_a_process_stores_its_model_before_it_forks_or_ends(tmp_path, folder):
    script = """
        import glob, os, sys, time
        import anyshape
        from anyshape.driver.builds import programs, storing
        storing.MIN_BYTES, remember = 0, programs.remember
        programs.remember = lambda *xs: time.sleep(0.3) or remember(*xs)
        anyshape.InferenceSession(sys.argv[1])
        if os.fork() == 0:
            storing.wait()
            print(len(glob.glob(sys.argv[3] + "/*.program")), flush=True)
            os._exit(0)
        os.wait()
        anyshape.InferenceSession(sys.argv[2])
    """
    (other := tmp_path / "other").mkdir()
    assert output_of(python(script, save(tmp_path), save(other, TIED), folder)) == "1\n"
    assert len(list(folder.glob("*.program"))) == 2
