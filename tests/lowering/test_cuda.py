"""The GPU target without a GPU: its code in simulation and under `ptxas`, and its runtime."""

import ctypes
import gc
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anyshape
import numpy as np
import pytest
from anyshape.driver.compiler import lower
from anyshape.driver.ir.files import parse_program
from anyshape.driver.pass_names import named_passes
from anyshape.driver.pipeline import run_passes
from anyshape.driver.targets import CudaTarget
from anyshape.lowering.cuda import expressions, ptx, vectors
from anyshape.lowering.loops.code import Code
from anyshape.runtime.cuda import device
from command import cli, output_of, python
from fuzzing import LONG
from gpu_cases import CASES, check_assembles, check_case, check_graph, check_model, program_of
from harness import assert_close, in_child, normal
from paddle_corpus import CORPUS
from random_schedules import random_case
from simulated_gpu import PER_THREAD_STREAM, compile_simulated, simulation
from stateful import check_device_sessions

exactly = partial(compile_simulated, exact=True)
SLOW = (
    "attention",
    "masked attention",
    "layer norm",
    "total",
    "softmax with hidden parts",
    "column softmax",
)
"""These run in models/test_cuda_simulated.py."""


@pytest.mark.parametrize("name", [x for x in CASES if x not in SLOW])
def test_kernels(name):
    """A stray access meets a page that may not be touched, which only a child may do."""
    in_child(check_case, exactly, name, CASES[name].types.split()[0])


@pytest.mark.parametrize("name", ["control_flow", "mlp", "nonzero_masked_select"])
def test_matches_paddle(name):
    check_model(compile_simulated, name)


@pytest.mark.parametrize("seed", range(LONG or 4))
def test_random_graphs(seed):
    in_child(check_graph, exactly, seed)


@pytest.mark.parametrize("seed", range(LONG // 10 or 3))
def test_tensor_expressions_with_random_schedules(seed):
    function, cases = random_case(seed)
    run = compile_simulated(function)
    for inputs, (expected,) in cases:
        assert_close(run(*inputs)[0], expected, 0, 0, str(function))


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize("name", ["static softmax", "column sum"])
def test_ptx_assembles_without_spills(name, tmp_path):
    check_assembles(program_of(name, "bf16"), tmp_path)


def test_the_simulation_shows_a_missing_barrier(monkeypatch):
    add = Code.add
    skip = lambda code, kind, /, *xs, **more: (  # noqa: E731
        None if kind.name == "gpu.barrier" else add(code, kind, *xs, **more)
    )
    monkeypatch.setattr(Code, "add", skip)
    with pytest.raises(AssertionError, match="Not equal"):
        check_case(compile_simulated, "transpose", "f32")


def test_the_simulation_shows_a_vector_that_is_not_aligned(monkeypatch):
    def assume(widening, size):
        return size // widening.lanes

    def aligned_wrongly(widening, offset):
        return offset

    monkeypatch.setattr(vectors._Widening, "whole", assume)
    monkeypatch.setattr(vectors._Widening, "_aligned", aligned_wrongly)
    monkeypatch.setattr(expressions, "divisor", lambda _: 0)
    with pytest.raises(anyshape.ExecutionError, match=r"misaligned address \(status 716\)"):
        compile_simulated(program_of("elementwise", "f32"))(normal(2, 5), normal(5))


@pytest.fixture(scope="module")
def row_sum():
    with simulation() as driver:
        return anyshape.compile(program_of("row sum", "f32"), "cuda"), driver


def test_sizes_pick_the_launches(row_sum):
    run, driver = row_sum
    for shape, expected in {
        (1000, 16): [(8, 1, 128)],
        (10, 1024): [(5, 64, 2)],
        (2, 40_960): [(20, 256, 1), (2, 256, 1)],
        (0, 16): [],
    }.items():
        driver.launches.clear()
        run(normal(*shape))
        assert [launch[1:] for launch in driver.launches] == expected


def test_a_repeated_call_allocates_nothing(row_sum):
    run, driver = row_sum
    run(x := normal(2, 50_000))
    before = driver.allocations
    run(x0=x)
    assert driver.allocations == before


class Foreign:
    """A tensor of some library that speaks DLPack. The simulated device's memory is the host's."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(x):
        return Foreign(np.from_dlpack(x))


def test_device_tensors_pass_without_a_copy(row_sum, monkeypatch):
    run, driver = row_sum
    x = normal(6, 40)
    monkeypatch.setattr(ctypes, "memmove", None)
    (first,), (second,) = run(Foreign(x)), run(Foreign(-x))
    assert_close(first.array, x.sum(1), atol=1e-5)
    assert (address := second.array.ctypes.data) in driver.memory
    del second
    assert run(Foreign(x))[0].array.ctypes.data == address


def test_a_device_tensor_that_is_not_aligned_is_copied(row_sum):
    x = normal(1 + 3 * 8)[1:].reshape(3, 8)
    assert_close(row_sum[0](Foreign(x))[0].array, x.sum(1), atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([Foreign(normal(4, 6).T)], "must be dense and in row-major order"),
        ([Foreign(np.ones((2, 2)))], "must have dtype float32, not float64"),
        ([Foreign(normal(4))], "must have rank 2"),
        ([np.ones((2, 2), np.int8)], "must have dtype float32, not int8"),
        ([], "expected 1 input"),
    ],
)
def test_wrong_inputs_are_refused(row_sum, inputs, message):
    with pytest.raises(anyshape.InputError, match=message):
        row_sum[0](*inputs)


def test_failed_runs_leave_the_program_usable():
    run = compile_simulated(program_of("undecided broadcast", "f32"))
    column = np.ones((1 << 16, 1), np.float32)
    with pytest.raises(anyshape.ExecutionError, match="out of memory on GPU 0: 17,179,869,184"):
        run(column, column.T)
    with pytest.raises(anyshape.ShapeError, match="broadcast"):
        run(normal(2, 3), normal(2, 4))
    assert run(column[:3], column[:2].T)[0].tolist() == [[1, 1]] * 3


def test_weights_stay_resident_until_the_executable_dies():
    with simulation() as driver:
        gc.collect()
        before = set(driver.memory), set(driver.modules)
        run = anyshape.compile(anyshape.load(CORPUS / "mlp"), "cuda")
        assert len(driver.memory.keys() - before[0]) == 1
        del run
        gc.collect()
        assert (set(driver.memory), set(driver.modules)) == before


def test_tf32_is_used_only_on_request():
    with simulation() as driver:
        for target in ("cuda", "cuda-tf32"):
            anyshape.compile(program_of("product", "f32"), target)(normal(2, 3), normal(3, 4))
        assert driver.products[-2:] == [(1, 4, 2, 3, 68), (1, 4, 2, 3, 77)]


def test_saved_and_pickled_executables_run(row_sum, tmp_path):
    x = normal(3, 10)
    with simulation():
        row_sum[0].save(tmp_path / "sum.anyshape")
        copies = (
            anyshape.load_executable(tmp_path / "sum.anyshape"),
            pickle.loads(pickle.dumps(row_sum[0])),
        )
    for run in copies:
        assert_close(run(x)[0], x.sum(1))


def test_each_stage_prints_parses_and_runs():
    program = program_of("causal attention of groups", "bf16")
    passes = named_passes("to-primitives,cuda-optimise,cinn-lower-groups,cuda-schedule")
    scheduled = anyshape.Program(run_passes(passes, program.module.clone()))
    loops = anyshape.Program(lower(program_of("scatter", "f32"), CudaTarget()))
    for stage, case in (
        (scheduled, ("causal attention of groups", "bf16")),
        (loops, ("scatter", "f32")),
    ):
        parsed = parse_program(text := str(stage))
        assert str(parsed) == text
        check_case(lambda _, parsed=parsed: compile_simulated(parsed), *case)


def test_the_commands_check_results_on_the_device():
    with simulation() as driver:
        driver.launches.clear()
        cli(
            "e2e",
            "--matmul",
            "i8:i32",
            "--size",
            "13x29x7",
            "--filter",
            "acc_dynamic",
            "--target",
            "cuda",
        )
        assert driver.launches
        cli("run", CORPUS / "swiglu", "--check", "--target", "cuda", warning="agree")


def test_ptx_needs_neither_a_gpu_nor_the_bindings():
    script = """
        import sys
        sys.modules["cuda"] = None
        from anyshape.cli.main import main
        main(["compile", sys.argv[1], "--target", "cuda", "--emit", "ptx"])
        sys.stderr = sys.stdout
        main(["run", sys.argv[1], "--target", "cuda"])
    """
    output = output_of(python(script, CORPUS / "swiglu"))
    assert ".target sm_80" in output
    assert "needs NVIDIA's bindings: pip install cuda-bindings" in output


@pytest.mark.parametrize(
    ("status", "message"),
    [(None, "needs NVIDIA's driver, and none was found"), (100, "no GPU was found")],
)
def test_a_missing_driver_or_device_is_named(status, message, monkeypatch):
    driver = pytest.importorskip("cuda.bindings.driver")

    def start(flags):
        if status is None:
            raise RuntimeError("Failed to dlopen libcuda.so.1")
        return (driver.CUresult(status),)

    monkeypatch.setattr(driver, "cuInit", start)
    monkeypatch.setattr(device, "_bindings", device._bindings.__wrapped__)
    with pytest.raises(anyshape.UnsupportedError, match=message):
        anyshape.compile(program_of("row sum", "f32"), "cuda")


def test_registers_are_limited_for_a_block_that_is_rounded_up():
    assert [ptx.most_registers(n) for n in (416, 512, 544, 1024)] == [128, 128, 96, 64]


def test_products_without_terms_and_with_flipped_batches():
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["b", "m", "k"]), b.input("y", ["b", "k", "n"])
    run = compile_simulated(b.build(b.flip(x, [0]) @ y))
    for k in (5, 0):
        x, y = normal(3, 4, k), normal(3, k, 6)
        assert_close(run(x, y)[0], x[::-1] @ y)


class OnStream(Foreign):
    """What CuPy's arrays do."""

    stream = SimpleNamespace(ptr=0)


@pytest.fixture
def cupy(monkeypatch):
    module = SimpleNamespace(
        ndarray=OnStream,
        cuda=SimpleNamespace(get_current_stream=lambda: OnStream.stream),
        asarray=lambda x, order: OnStream(np.asarray(x.array, order=order)),
        from_dlpack=lambda x: OnStream(np.from_dlpack(x)),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    return module


def test_a_scalar_from_cupy_keeps_its_rank(cupy):
    b = anyshape.NetBuilder()
    run = compile_simulated(b.build(-b.input("x", [])))
    assert run(OnStream(np.array(2, np.float32)))[0].array.tolist() == -2


def test_threads_do_not_share_the_memory_of_their_own_streams(row_sum, cupy, monkeypatch):
    monkeypatch.setattr(OnStream.stream, "ptr", PER_THREAD_STREAM)
    run, x = row_sum[0], OnStream(normal(3, 16))

    def address():
        return run(x)[0].array.ctypes.data

    with ThreadPoolExecutor(1) as other:
        assert address() == address() != other.submit(address).result()


def test_a_captured_call_is_refused(row_sum, cupy, monkeypatch):
    run, driver = row_sum
    monkeypatch.setattr(OnStream.stream, "ptr", 77)
    monkeypatch.setattr(driver, "capturing", {77})
    with pytest.raises(anyshape.UnsupportedError, match="captured in a CUDA graph"):
        run(OnStream(normal(3, 16)))


def test_the_arena_can_be_emptied(row_sum):
    run, driver = row_sum
    anyshape.release_memory()
    before = len(driver.memory)
    run(normal(2, 50_000))
    assert len(driver.memory) > before
    anyshape.release_memory()
    assert len(driver.memory) == before


def test_the_gpu_tests_fail_when_they_are_required_and_cannot_run():
    script = "import pytest, sys; print(int(pytest.main(['-q', sys.argv[1]])))"
    hidden = {"ANYSHAPE_NEED_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    tests = Path(__file__).parents[1] / "gpu" / "test_runtime.py"
    command = [sys.executable, "-c", script, tests]
    ran = subprocess.run(command, env=os.environ | hidden, capture_output=True, text=True)
    assert ran.stdout.split()[-1] == "1"


def test_sessions():
    check_device_sessions(compile_simulated)
