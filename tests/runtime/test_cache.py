"""The disk cache."""

import os
import shutil
import signal
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape.driver import compiler
from anyshape.driver.builds import codegen
from anyshape.lowering.cpu import objects
from anyshape.lowering.cpu.schedule import ScheduleCpuPass
from anyshape.runtime import cache
from command import output_of, python
from harness import assert_close, normal


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ANYSHAPE_CACHE_SIZE")
    return tmp_path / "cache"


@pytest.fixture
def generated(monkeypatch):
    """The texts that LLVM is given."""
    texts, real = [], objects.code_generator
    monkeypatch.setattr(objects, "code_generator", lambda x, cpu: texts.append(x) or real(x, cpu))
    return texts


def compile_and_check(scale=2.0, seed=0, **options):
    b, weight, x = anyshape.NetBuilder("net"), normal(8, 4, seed=seed), normal(3, 8)
    y = b.input("x", ["n", 8], "float32")
    exe = anyshape.compile(b.build([y @ b.constant(weight), y * scale]), **options)
    for found, expected in zip(exe(x), [x @ weight, x * np.float32(scale)], strict=True):
        assert_close(found, expected, atol=1e-5)
    return exe


def test_a_second_compile_lowers_nothing_and_takes_the_new_weights(folder, monkeypatch):
    compile_and_check()
    monkeypatch.setattr(codegen, "generate", None)
    exe = compile_and_check(seed=1)
    assert not compiler.rebind(exe, {"constant_0": np.zeros((8, 4), np.float32)})(normal(3, 8))[
        0
    ].any()


def test_only_a_changed_kernel_is_generated_again(folder, generated):
    compile_and_check(2.0)
    assert len(generated) > 2
    generated.clear()
    compile_and_check(3.0)
    assert len(generated) == 1


def test_programs_share_kernels_before_they_are_scheduled(folder, monkeypatch):
    scheduled, real = [], ScheduleCpuPass.rewrite
    monkeypatch.setattr(ScheduleCpuPass, "rewrite", lambda *xs: scheduled.append(1) or real(*xs))
    compile_and_check(2.0)
    assert len(scheduled) == 2
    shared = compile_and_check(3.0)._image.code
    assert len(scheduled) == 3
    cache.clear()
    assert compile_and_check(3.0)._image.code == shared


def test_a_new_kernel_and_a_cached_one_call_the_same_routines(folder):
    weight, x = normal(64, 64), normal(30, 64, seed=1)
    for count in 1, 2, 3:
        b = anyshape.NetBuilder("net")
        y = b.input("x", ["n", 64], "float32")
        exe = anyshape.compile(
            b.build([y @ b.constant(n * weight) + n for n in range(1, count + 1)])
        )
        for n, found in enumerate(exe(x), 1):
            assert_close(found, x @ (n * weight) + n, atol=1e-4)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs two instruction sets")
def test_options_and_cpu_are_part_of_the_key(folder, monkeypatch):
    usual = compile_and_check()._image
    assert compile_and_check(passes=[])._image.code != usual.code
    monkeypatch.setenv("ANYSHAPE_CPU", "sse2")
    assert compile_and_check()._image.features == "+sse2"


def test_an_edit_to_the_compiler_changes_the_key(tmp_path):
    home = Path(anyshape.__file__).parent
    shutil.copytree(home / "runtime", tmp_path / "copy_of_anyshape" / "runtime")
    (tmp_path / "copy_of_anyshape" / "driver" / "builds").mkdir(parents=True)
    for name in (
        "errors.py",
        "driver/__init__.py",
        "driver/builds/__init__.py",
        "driver/builds/fingerprint.py",
    ):
        shutil.copy(home / name, tmp_path / "copy_of_anyshape" / name)
    script = """
        import sys, time
        from pathlib import Path
        sys.path.append(sys.argv[1])
        from copy_of_anyshape.driver.builds import fingerprint as module
        module.IMPORTED_AT = time.time()
        first, again = module.fingerprint.__wrapped__(), module.fingerprint.__wrapped__()
        Path(module.__file__).with_name("__init__.py").write_text("edited = True")
        module.IMPORTED_AT = time.time()
        print(first == again, first == module.fingerprint.__wrapped__())
    """
    assert output_of(python(script, tmp_path)) == "True False\n"


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:99] + x[98:]])
def test_damaged_entries_are_rebuilt(folder, generated, damage):
    compile_and_check()
    count = len(generated)
    for path in folder.glob("*.entry"):
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        compile_and_check()
        assert len(generated) == 2 * count


def test_entries_are_private_and_bound_to_their_keys(folder):
    cache.put(key := cache.key_of("a"), b"code")
    (path,) = folder.glob("*.entry")
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    shutil.copy(path, path.with_stem(other := cache.key_of("b")))
    assert (cache.get(key), cache.get(other)) == (b"code", None)
    path.chmod(0o666)
    assert cache.get(key) is None


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_SIZE", "100K")
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    for n in range(100):
        cache.put(cache.key_of(n), bytes(5000))
        os.utime(folder / f"{cache.key_of(n)}.entry", (n, n))
        assert cache.get(cache.key_of(0))
        assert sum(x.stat().st_size for x in folder.iterdir()) <= 100 << 10
    assert cache.get(cache.key_of(98)) and not cache.get(cache.key_of(1))
    assert (folder / "notes.txt").exists()


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_SIZE", "0")
    compile_and_check()
    assert not folder.exists()
    monkeypatch.setenv("ANYSHAPE_CACHE_SIZE", "lots")
    with pytest.raises(anyshape.Error, match="ANYSHAPE_CACHE_SIZE must be a size"):
        compile_and_check()


def test_a_folder_that_cannot_be_made_only_costs_time(folder, generated):
    folder.write_text("a file is in the way")
    compile_and_check()
    count = len(generated)
    compile_and_check()
    assert len(generated) == 2 * count > 0


def test_a_full_disk_leaves_nothing_behind(folder):
    script = """
        import resource
        from anyshape.runtime import cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(len(cache.fetch(cache.key_of(), lambda: bytes(5000))))
    """
    assert output_of(python(script)) == "5000\n"
    assert not list(folder.iterdir())


def test_processes_share_it_and_may_be_killed(folder, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_SIZE", "2M")
    script = """
        import random
        from anyshape.runtime import cache
        for step in range(20_000):
            value = bytes([n := random.randrange(40)]) * 100_000
            assert cache.fetch(cache.key_of(n), lambda: value) == value
            if step == 200:
                print(flush=True)
    """
    for process in [python(script) for _ in range(4)]:
        with process:
            assert process.stdout.readline() == "\n"
            process.kill()
        assert process.returncode in (-signal.SIGKILL, 0)
    found = {n: cache.get(cache.key_of(n)) for n in range(40)}
    assert any(found.values())
    assert all(x in (None, bytes([n]) * 100_000) for n, x in found.items())
