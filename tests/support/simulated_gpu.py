"""A GPU on the CPU, in place of NVIDIA's driver and cuBLAS.

It runs the LLVM IR that would become PTX, under the real host function and runtime. Every thread is
a coroutine, which stops at each shuffle and barrier.
"""

import ctypes
import itertools
import mmap
import os
import re
import threading
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int, c_int64, c_uint, c_void_p
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import anyshape
import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
from anyshape.lowering.cpu.families import cpu_named
from anyshape.lowering.cuda import ptx
from anyshape.runtime import linking
from anyshape.runtime.cuda import device

MEMORY = 1 << 30
INVALID_VALUE, OUT_OF_MEMORY, OUT_OF_RESOURCES = 1, 2, 701
PER_THREAD_STREAM = 2
_TEXTS = {
    1: b"invalid argument",
    701: b"too many resources",
    716: b"misaligned address",
    719: b"threads diverged",
}
_BLAS_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_KERNEL = re.compile(
    r"define ptx_kernel void @(\w+)\((.*?)\) [^\n]*\nstart:\n(.*?)\n}\n", re.DOTALL
)
_PROLOGUE = """start:
  %id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %size = call i64 @llvm.coro.size.i64()
  %frame = call ptr @gpu.frame(i64 %size)
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)"""
_END = "void" if llvm.llvm_version_info[0] >= 22 else "i1"
_EPILOGUE = f"""pause:
  call {_END} @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle"""
_DECLARATIONS = f"""
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
declare {_END} @llvm.coro.end(ptr, i1, token)
declare float @exp2f(float)
"""
_REWRITES = [
    (r"call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x\(\)", "load i32, ptr @gpu.block"),
    (r"call i32 @llvm.nvvm.read.ptx.sreg.tid.(.)\(\)", r"load i32, ptr @gpu.\1"),
    (r"@llvm.nvvm.ex2.approx[.\w]*", "@exp2f"),
    (r"@llvm.nvvm.rcp.approx[.\w]*", "@gpu.reciprocal"),
    (
        r"(.*(?:load|store) <.*, ptr (\S+), align )(\d+)",
        r"call void @gpu.aligned(ptr \2, i64 \3)\n\g<1>1",
    ),
    ("ret void", "call void @gpu.wait(i8 4)\nbr label %pause"),
]


def _meeting(name, args):
    """What a lane offers its warp for the intrinsic `name`, and the call that gives its result."""
    if name.startswith("shfl.sync.bfly"):
        return args[1:2], f"i32 @gpu.shuffle({args[2]})"
    if name.startswith("ldmatrix"):
        return args, f"{{ i32, i32, i32, i32 }} @gpu.fragments(i1 {int('trans' in name)})"
    if name.startswith("mma.m16n8k16.row.col"):
        return args, f"{{ float, float, float, float }} @gpu.mma(i1 {int('bf16' in name)})"
    assert name == "barrier0"
    return [], None


def _coroutine(found):
    """A kernel as a coroutine, and the function that starts it on a launch's arguments."""
    name, parameters, body = found.groups()
    for pattern, replacement in _REWRITES:
        body = re.sub(pattern, replacement, body)
    lines, label, ends = [], "start", {}
    for n, line in enumerate(body.splitlines()):
        label = line[:-1] if line.endswith(":") else label
        if not (call := re.search(r"(?:(%\w+) = )?call .*@llvm.nvvm.([\w.]+)\((.*)\)", line)):
            lines.append(line)
            continue
        offers, answer = _meeting(call[2], call[3].split(", "))
        for k, offer in enumerate(offers):
            lines.append(f"%own{n}.{k} = call ptr @gpu.own(i32 {k})")
            lines.append(f"store {offer}, ptr %own{n}.{k}, align 4")
        lines.append(f"call void @gpu.wait(i8 {2 if answer else 3})")
        lines.append(f"%how{n} = call i8 @llvm.coro.suspend(token none, i1 false)")
        lines += [f"switch i8 %how{n}, label %pause [i8 0, label %again{n}]", f"again{n}:"]
        lines += [f"{call[1]} = call {answer}"] * bool(answer)
        ends[label] = f"again{n}"
    body = re.sub(r", %(\w+)\]", lambda x: f", %{ends.get(x[1], x[1])}]", "\n".join(lines))
    kinds = [x.split()[0] for x in parameters.split(", ") if x]
    reads = "".join(
        f"%at{n} = getelementptr ptr, ptr %args, i64 {n}\n%p{n} = load ptr, ptr %at{n}\n"
        f"%x{n} = load {kind}, ptr %p{n}\n"
        for n, kind in enumerate(kinds)
    )
    args = ", ".join(f"{kind} %x{n}" for n, kind in enumerate(kinds))
    return (
        f"define internal ptr @{name}.thread({parameters}) presplitcoroutine {{\n"
        f"{_PROLOGUE}\n{body}\n{_EPILOGUE}\n}}\n"
        f"define ptr @{name}(ptr %args) {{\n{reads}"
        f"%handle = call ptr @{name}.thread({args})\nret ptr %handle\n}}\n"
    )


def _object_code(text):
    text = re.sub(r"target triple.*|declare .*@llvm.nvvm.*", "", _KERNEL.sub(_coroutine, text))
    text += _DECLARATIONS + Path(__file__).with_suffix(".ll").read_text()
    cpu = cpu_named()
    machine = linking.target_machine(cpu.triple, cpu.model, cpu.flags, opt=1)
    module = llvm.parse_assembly(f'target triple = "{cpu.triple}"\n{text}', llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _matrices(address, kind, count, step, rows, columns, lead, flipped):
    """A batch of column-major matrices, or None if cuBLAS would refuse their strides."""
    dtype = np.dtype(_BLAS_TYPES[kind])
    if lead < max(columns if flipped else rows, 1) or step < 0:
        return None
    shape, steps = (count, rows, columns), (step, *((lead, 1) if flipped else (1, lead)))
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address or 16), dtype)
    strides = [n * dtype.itemsize for n in steps]
    bits = np.lib.stride_tricks.as_strided(first.view(f"u{dtype.itemsize}"), shape, strides)
    return bits.view(dtype)


class Driver:
    """The functions of `cuda.bindings.driver` that the runtime calls, and what they were asked."""

    CUdevice_attribute = SimpleNamespace(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=75)
    CUresult = int

    def __init__(self):
        self.memory, self.modules, self.kernels, self.callbacks = {}, {}, [], []
        self.launches, self.products, self.allocations = [], [], 0
        self.capturing, self._workspace, self._registers = set(), None, {}
        self._thread, self._ids = threading.local(), itertools.count(1 << 32)
        self._frames, self._lock = np.empty(1 << 24, np.uint8), threading.Lock()

    def __getattr__(self, name):
        """The functions that have nothing to do, since all work is done at once."""
        answers = {"cuDeviceGetAttribute": 8, "cuDeviceTotalMem": MEMORY}
        if not name.startswith(("cuCtx", "cuDevice", "cuStream")):
            raise AttributeError(name)
        return lambda *_: (0, answers.get(name, 1))

    def cuGetErrorString(self, status):
        return 0, _TEXTS[status]

    def cuMemAlloc(self, size):
        """Memory full of NaNs, which ends at a page that may not be touched."""
        page, size = mmap.PAGESIZE, -(-size // 16) * 16
        if size + sum(n for _, n in self.memory.values()) > MEMORY:
            return OUT_OF_MEMORY, 0
        pages = np.frombuffer(
            mmap.mmap(-1, -(-size // page) * page + page, mmap.MAP_PRIVATE), np.uint8
        )
        pages[:-page], end = 255, pages.ctypes.data + len(pages) - page
        assert ctypes.CDLL(None).mprotect(c_void_p(end), page, 0) == 0
        self.memory[end - size], self.allocations = (pages, size), self.allocations + 1
        return 0, end - size

    def cuMemFree(self, address):
        return (0 if self.memory.pop(address, None) else INVALID_VALUE,)

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        ctypes.memmove(to, source, size)
        return (0,)

    cuMemcpyDtoHAsync = cuMemcpyDtoDAsync = cuMemcpyHtoDAsync

    def cuModuleLoadData(self, data):
        text = data[:-1].decode()
        names = ["gpu_launch", *(x[0] for x in _KERNEL.findall(text))]
        library = linking.link([_object_code(text)], names)
        self.modules[id(library)] = library
        limits = dict(re.findall(r'ptx_kernel void @(\w+).*"nvvm.maxnreg"="(\d+)"', text))
        self._registers[id(library)] = {name: int(limits.get(name, 255)) for name in names}
        return 0, id(library)

    def cuModuleUnload(self, module):
        del self.modules[module]
        return (0,)

    def cuModuleGetFunction(self, module, name):
        library, name = self.modules[module], name.decode()
        launch = CFUNCTYPE(c_int64, *[c_void_p] * 3, c_int, c_int, c_int64)(library["gpu_launch"])
        self.kernels.append((name, launch, library[name], self._registers[module][name]))
        return 0, len(self.kernels)

    def _launch(self, kernel, blocks, _y, _z, width, height, _depth, _shared, stream, args, _extra):
        name, launch, start, registers = self.kernels[kernel - 1]
        if blocks >= 1 << 31 or width * height % 32 or not 0 < width * height <= ptx.MAX_THREADS:
            return INVALID_VALUE
        if -(-registers // 8) * 8 * -(-width * height // 128) * 128 > 65536:
            return OUT_OF_RESOURCES
        self.launches.append((name, blocks, width, height))
        with self._lock:
            frames = -(-self._frames.ctypes.data // 64) * 64
            return launch(start, args, frames, blocks, width, width * height)

    def _allocate(self, result, size):
        status, c_void_p.from_address(result).value = self.cuMemAlloc(size)
        return status

    def _stream_id(self, stream, result):
        own = vars(self._thread).setdefault("stream", next(self._ids))
        c_int64.from_address(result).value = own if stream == PER_THREAD_STREAM else stream
        return 0

    def _is_capturing(self, stream, result):
        c_int.from_address(result).value = stream in self.capturing
        return 0

    def _clear(self, address, pitch, byte, width, height, _stream):
        for row in range(height):
            ctypes.memset(address + row * pitch, byte, width)
        return 0

    def _lend(self, _, address=None, _size=0):
        self._workspace = address
        return 0

    def _gemm(self, _, a_op, b_op, m, n, k, _one, *rest):
        (a, a_type, lda, a_step), (b, b_type, ldb, b_step) = rest[:4], rest[4:8]
        c, c_type, ldc, c_step, count, compute, _ = rest[9:]
        a = _matrices(a, a_type, count, a_step, m, k, lda, a_op)
        b = _matrices(b, b_type, count, b_step, k, n, ldb, b_op)
        c = _matrices(c, c_type, count, c_step, m, n, ldc, False)
        if a is None or b is None or c is None or not self._workspace:
            return 7
        if k == 0:
            return 0
        wide = np.float64 if a_type == 1 else np.float32
        with np.errstate(all="ignore"):
            c[...] = a.astype(wide) @ b.astype(wide)
        self.products.append((count, m, n, k, compute))
        return 0

    def callback(self, function, *kinds):
        self.callbacks.append(CFUNCTYPE(c_int, *kinds)(function))
        return self.callbacks[-1]

    def cuGetProcAddress(self, name, *_):
        native = {
            b"cuLaunchKernel": (self._launch, c_int64, *[c_uint] * 7, *[c_void_p] * 3),
            b"cuMemAlloc": (self._allocate, c_void_p, c_int64),
            b"cuStreamGetId": (self._stream_id, c_int64, c_void_p),
            b"cuStreamIsCapturing": (self._is_capturing, c_int64, c_void_p),
            b"cuMemsetD2D8Async": (self._clear, *[c_int64] * 2, ctypes.c_uint8, *[c_int64] * 3),
        }
        call = getattr(self, name.decode(), None)
        count = 4 if b"Memcpy" in name else 1
        found = native.get(name, (lambda *xs: call(*xs)[0], *[c_int64] * count))
        return 0, ctypes.cast(self.callback(*found), c_void_p).value

    def blas(self):
        matrix = c_int64, c_int, c_int64, c_int64
        kinds = c_int64, c_int, c_int, *[c_int64] * 4, *matrix * 2, c_int64, *matrix

        def create(handle):
            handle._obj.value = 1
            return 0

        return SimpleNamespace(
            cublasCreate_v2=create,
            cublasSetMathMode=lambda *_: 0,
            cublasSetStream_v2=self.callback(self._lend, c_int64),
            cublasSetWorkspace_v2=self.callback(self._lend, *[c_int64] * 3),
            cublasGemmStridedBatchedEx_64=self.callback(self._gemm, *kinds, c_int64, c_int, c_int),
        )


class SimulatedDevice(device.Device):
    kind = 1
    """Its memory is the host's, so any library can make a tensor on it."""

    def load_blas(self):
        return self.api.blas()


@contextmanager
def exact_allocations():
    """A device opened here gives each buffer its exact size and never reuses one."""
    source = device._native_source()
    changes = {
        "@cuMemAlloc(ptr %result, i64 %capacity)": "@cuMemAlloc(ptr %result, i64 %exact)",
        "%last = sub": "%exact = call i64 @llvm.umax.i64(i64 %bytes, i64 1)\n%last = sub",
        "(ptr %list, i64 4, ptr %stream)": "(ptr %list, i64 1, ptr null)",
    }
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    with mock.patch.object(device, "_native_source", lambda: source):
        yield


@cache
def simulated_device(exact=False):
    if not exact:
        return SimulatedDevice(Driver(), 0)
    with exact_allocations():
        return SimulatedDevice(Driver(), 0)


@contextmanager
def simulation(exact=False):
    """Programs that are compiled for `cuda` in here run on the CPU. Gives their driver."""
    gpu = simulated_device(exact)
    with (
        mock.patch.object(device, "current_device", lambda: gpu),
        mock.patch.object(ptx, "ptx", lambda text: text),
        mock.patch.dict(os.environ, ANYSHAPE_CACHE_SIZE="0"),
    ):
        yield gpu.api


def compile_simulated(program, target="cuda", exact=False, **options):
    with simulation(exact):
        return anyshape.compile(program, target, **options)
