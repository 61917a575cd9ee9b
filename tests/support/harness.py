"""What the numerical tests share."""

import ctypes
import mmap
import multiprocessing
import os
import sys
import traceback
import warnings
from functools import partial

import anyshape
import numpy as np
from anyshape.lowering.cpu.families import NAMES, cpu_named

CPUS = [name for name in NAMES if name != "host" and cpu_named(name).runs_here]
"""The instruction sets that run here, the widest first."""


def engines(program, narrower=False):
    """Each way to run `program`, by name. Compiling happens once, here.

    `narrower` adds the next narrower vectors than the host's, on an odd number of threads.
    """
    found = {
        "interpreted": partial(anyshape.interpret, program),
        "compiled": anyshape.compile(program),
    }
    for cpu in CPUS[1:2] if narrower else ():
        found[f"compiled for {cpu}"] = anyshape.compile(program, cpu=cpu, threads=3)
    return found


def assert_close(found, expected, rtol=1e-5, atol=1e-6, message=""):
    """Shapes and element types must be equal; floats may differ by the tolerances."""
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), message
    if found.dtype.kind in "fV":
        wide = found.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=rtol, atol=atol, err_msg=message)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=message)


def check(program, cases, rtol=1e-5, atol=1e-6, narrower=False):
    """Runs `program` on every engine, for each pair of (inputs, expected outputs)."""
    cases = list(cases)
    assert cases
    for name, run in engines(program, narrower).items():
        for inputs, outputs in cases:
            message = f"{name}, on inputs of {[np.shape(x) for x in inputs]}"
            for found, expected in zip(run(*inputs), outputs, strict=True):
                assert_close(found, expected, rtol, atol, message)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def check_shapes(program, cases, open_outputs=()):
    """Inferred output shapes are closed forms, but for `open_outputs`, and give the real sizes."""
    for inputs, outputs in cases:
        axes = [
            pair for spec, x in zip(program.inputs, inputs) for pair in zip(spec.shape, x.shape)
        ]
        sizes = {str(dim): size for dim, size in axes}
        for n, (spec, output) in enumerate(zip(program.outputs, outputs, strict=True)):
            closed = [isinstance(dim, int) or dim.symbols <= sizes.keys() for dim in spec.shape]
            assert all(closed) != (n in open_outputs), spec
            for dim, size, known in zip(spec.shape, output.shape, closed, strict=True):
                assert not known or size == (dim if isinstance(dim, int) else dim.evaluate(sizes))


def _protect(address, count, readable):
    where = ctypes.c_void_p(address), ctypes.c_size_t(count)
    if sys.platform == "win32":  # 1 is PAGE_NOACCESS, and 2 is PAGE_READONLY.
        before = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(*where, 2 if readable else 1, before)
    else:
        assert ctypes.CDLL(None).mprotect(*where, mmap.PROT_READ if readable else 0) == 0


def fenced(x, before=False):
    """A read-only copy of `x` that ends, or begins, at a page which may not be touched."""
    page = mmap.PAGESIZE
    size = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    start = page if before else page + size - x.nbytes
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...], copy.flags.writeable = x, False
    _protect(memory.ctypes.data, len(memory), readable=False)
    if size:
        _protect(memory.ctypes.data + page, size, readable=True)
    return copy


def in_child(function, *args, patience=300):
    """Calls `function` after a `fork`, so that a crash or a hang is a failure like any other."""
    if "ANYSHAPE_NO_FORK" in os.environ:  # Then a crash ends the whole run.
        function(*args)
        return
    reader, writer = multiprocessing.Pipe(duplex=False)

    def work():
        try:
            function(*args)
        except Exception:
            writer.send(traceback.format_exc()[-4000:])

    child = multiprocessing.get_context("fork").Process(target=work)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(patience)
    status = child.exitcode
    child.kill()
    assert not reader.poll(), reader.recv()
    assert status == 0, "it never ended" if status is None else f"it ended with status {status}"
