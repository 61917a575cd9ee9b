"""Each engine, set up as its documentation advises for low latency.

An engine takes a workload and a thread count. It gives a function from input arrays to a call
without arguments, so that converting inputs to the engine's own tensors is not timed.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial

clock = {"start": time.perf_counter()}
"""When the engine began to work. PyTorch's import and its loading of a model are not counted."""


def anyshape(workload, threads):
    import anyshape

    program = anyshape.load(workload.onnx())
    exe = anyshape.compile(program, threads=threads, precision=workload.precision)
    return lambda xs: partial(exe, *xs)


def anyshape_fixed(workload, threads):
    import anyshape

    names = [spec.name for spec in anyshape.load(workload.onnx()).inputs]

    def bind(xs):
        program = anyshape.load(workload.onnx(), {n: list(x.shape) for n, x in zip(names, xs)})
        return partial(anyshape.compile(program, threads=threads), *xs)

    return bind


def onnxruntime(workload, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(workload.onnx(), options, ["CPUExecutionProvider"])
    inputs, outputs = (
        [x.name for x in side] for side in (session.get_inputs(), session.get_outputs())
    )
    return lambda xs: partial(session.run, outputs, dict(zip(inputs, xs)))


def openvino(workload, threads):
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": workload.precision,
        "KV_CACHE_PRECISION": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(workload.onnx(), "CPU", settings).create_infer_request()
    return lambda xs: lambda: request.infer(xs, share_inputs=True, share_outputs=True).to_tuple()


def _in_bf16(torch, module):
    def call(*xs):
        return module(*(x.to(torch.bfloat16) if x.is_floating_point() else x for x in xs)).float()

    return call


def _torch(workload, threads, compiled):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module = workload.module()
    clock["start"] = time.perf_counter()
    if workload.precision == "bf16":
        module = _in_bf16(torch, module.to(torch.bfloat16))
    if compiled:
        module = torch.compile(module, dynamic=True, options={"freezing": True})
    return lambda xs: partial(module, *map(torch.from_numpy, xs))


def iree(workload, threads):
    import iree.compiler
    import iree.runtime

    iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    with tempfile.NamedTemporaryFile(suffix=".mlir") as text:
        command = [sys.executable, "-m", "iree.compiler.tools.import_onnx", workload.onnx()]
        subprocess.run([*command, "-o", text.name], check=True, capture_output=True)
        flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-opt-data-tiling"]
        code = iree.compiler.compile_file(text.name, target_backends=["llvm-cpu"], extra_args=flags)
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-task")
    entry = module[next(x for x in module.vm_module.function_names if "$" not in x and x[0] != "_")]
    device = module._context.config.device
    return lambda xs: partial(entry, *(iree.runtime.asdevicearray(device, x) for x in xs))


ENGINES = {
    "eager": partial(_torch, compiled=False),
    "anyshape": anyshape,
    "fixed": anyshape_fixed,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "inductor": partial(_torch, compiled=True),
    "iree": iree,
}
"""The first that runs gives the results that the others must match."""
REFERENCES = {
    "exact": lambda workload, threads: onnxruntime(replace(workload, onnx=workload.exact), threads)
}
OWN = ("anyshape", "fixed")
