"""On a device: the tensors and streams of PyTorch and CuPy, errors, threads and the tools."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyshape
import numpy as np
import pytest
from gpu_cases import program_of
from harness import assert_close, normal
from paddle_corpus import CORPUS
from stateful import check_device_sessions


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return module


@pytest.fixture(scope="module")
def softmax():
    return anyshape.compile(program_of("softmax", "f32"), "cuda")


def test_torch_tensors_stay_on_the_device(torch, softmax):
    x = torch.randn(37, 1000, device="cuda")
    shifted = torch.randn(1 + 8 * 64, device="cuda")[1:].view(8, 64)
    for given in (x, x, x.T, x[:, 1:], shifted, x[:0], torch.nn.Parameter(x), x):
        (y,) = softmax(given)
        torch.testing.assert_close(y, given.softmax(-1))


def test_bf16_tensors_and_numpy_arrays_mix(torch):
    run = anyshape.compile(program_of("elementwise", "bf16"), "cuda")
    x = torch.randn(5, 64, device="cuda").bfloat16()
    (y,) = run(x, x1=np.ones(64, run.inputs[1].dtype))
    torch.testing.assert_close(y, (x.float().exp() - 1).bfloat16())


def test_work_runs_on_the_current_stream(torch):
    """The input is not ready until its stream has slept, so any other stream would read zeros."""
    run = anyshape.compile(program_of("transposed product", "f32"), "cuda")
    ones = torch.ones(2, 64, 64, device="cuda")
    run(ones, ones)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros_like(ones)
        run(x, ones)
        torch.cuda._sleep(100_000_000)
        (y,) = run(x.add_(2), ones)
        assert y.unique().tolist() == [128]


def test_cupy_arrays_stay_on_the_device(softmax):
    cupy = pytest.importorskip("cupy")
    x = normal(9, 300)
    with cupy.cuda.Stream(non_blocking=True):
        for given in (x, x.T):
            (y,) = softmax(cupy.asarray(given))
            assert isinstance(y, cupy.ndarray)
            assert_close(y.get(), softmax(given)[0])


def test_an_output_keeps_its_memory_until_it_dies(torch, softmax):
    x = torch.randn(64, 4096, device="cuda")
    (first,), (second,) = softmax(x), softmax(-x)
    torch.testing.assert_close(first, x.softmax(-1))
    address = second.data_ptr()
    del second
    assert softmax(x)[0].data_ptr() == address


def test_wrong_tensors_are_refused(torch, softmax):
    softmax(torch.ones(2, 2, device="cuda"))
    with pytest.raises(anyshape.InputError, match="must have dtype float32, not float16"):
        softmax(torch.ones(2, 2, device="cuda").half())
    with pytest.raises(anyshape.InputError, match="must have rank 2"):
        softmax(torch.ones(2, device="cuda"))


def test_out_of_memory_is_an_error_that_passes():
    run = anyshape.compile(program_of("undecided broadcast", "f32"), "cuda")
    column = np.ones((1 << 20, 1), np.float32)
    with pytest.raises(anyshape.ExecutionError, match=r"out of memory on GPU \d+: 4,398,046"):
        run(column, column.T)
    assert run(column[:3], column[:2].T)[0].tolist() == [[1, 1]] * 3


def test_tensors_past_2_to_the_31_elements(torch):
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("it needs 16 GB of free device memory")
    x = torch.zeros(1 << 19 | 1, 4096, device="cuda", dtype=torch.bfloat16)
    x[-1, -1] = 100
    (y,) = anyshape.compile(program_of("softmax", "bf16"), "cuda")(x)
    assert (y[-1, -1].item(), y[-2, -1].item()) == (1, 2**-12)


def test_threads_and_pickles(softmax):
    inputs = [normal(n + 1, 50 * n + 3) for n in range(16)]
    copy = pickle.loads(pickle.dumps(softmax))
    with ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(inputs, pool.map(copy, inputs)):
            assert_close(y, np.exp(x) / np.exp(x).sum(-1, keepdims=True))


def test_the_accuracy_checker_takes_device_tensors(torch):
    from anyshape.checking.executable import CheckedExecutable

    run = CheckedExecutable(anyshape.load(CORPUS / "mlp"), "cuda", log=False)
    with np.load(CORPUS / "mlp" / "io_1.npz") as arrays:
        (y,) = run(torch.from_numpy(arrays["in_0"]).cuda())
        assert_close(y.cpu().numpy(), arrays["out_0"], 1e-4, 1e-5)
    assert run.findings == []


def test_sessions():
    check_device_sessions(partial(anyshape.compile, target="cuda"))
