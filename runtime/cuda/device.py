"""One GPU: its context, the driver's calls with their statuses checked, and its native services."""

from __future__ import annotations

import ctypes
import re
import string
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from ...errors import Error, ExecutionError, UnsupportedError
from .. import frame, linking
from ..cache import fetch, key_of

DRIVER_FAILED, BLAS_FAILED = -1, -2
"""The statuses of a run that a library stopped."""

_EXTRA = "pip install cuda-bindings cuda-pathfinder nvidia-cublas-cu12"
_NO_MEMORY, _NO_DEVICE, _CAPTURING = 2, 100, 900
_API_VERSION = 12000
_OLDEST = 8
_FASTCALL = 0x80
_NO_HALF_SUMS = 16
"""cuBLAS's mode in which partial sums are never rounded to the result's type."""

_lock = threading.RLock()
_opened: list[Device] = []


class _Record(ctypes.Structure):
    """`%device` of services.ll."""

    _fields_ = [
        ("context", ctypes.c_void_p),
        ("kind", ctypes.c_int32),
        ("ordinal", ctypes.c_int32),
        ("most_kept", ctypes.c_int64),
        *((name, ctypes.c_void_p) for name in ("blas", "set_stream", "gemm", "set_workspace")),
        ("workspace_bytes", ctypes.c_int64),
    ]


@cache
def _bindings() -> Any:
    try:
        from cuda.bindings import driver  # pyright: ignore
    except ImportError:
        raise UnsupportedError(f"the cuda target needs NVIDIA's bindings: {_EXTRA}") from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise UnsupportedError(
            "the cuda target needs NVIDIA's driver, and none was found"
        ) from None
    if status:
        cause = "no GPU was found" if status == _NO_DEVICE else f"its driver gave {status.name}"
        raise UnsupportedError(f"the cuda target needs an NVIDIA GPU, but {cause}")
    return driver


def _native_source() -> str:
    text = "".join((Path(__file__).parent / f"{x}.ll").read_text() for x in ("services", "entry"))
    own = {"DRIVER_FAILED": DRIVER_FAILED, "BLAS_FAILED": BLAS_FAILED, "NO_MEMORY": _NO_MEMORY}
    return string.Template(text).substitute(
        vars(frame) | own, CAPTURING=_CAPTURING, MAX_BYTES=1 << 56
    )


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Device:
    """`api` has the functions of `cuda.bindings.driver`. A device is never closed."""

    kind = 2
    """DLPack's number for where its memory is."""

    def __init__(self, api: Any, ordinal: int) -> None:
        self.api, self.ordinal = api, ordinal
        handle = self.call("cuDeviceGet", ordinal)
        wanted = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        if (major := self.call("cuDeviceGetAttribute", wanted, handle)) < _OLDEST:
            raise UnsupportedError(
                f"GPU {ordinal} has compute capability {major}.x, which is below {_OLDEST}.0"
            )
        self._context = self.call("cuDevicePrimaryCtxRetain", handle)
        self.services = self._link()
        self._record = _Record.from_address(self.services["anyshape_cuda_device"])
        self._record.context, self._record.kind = int(self._context), self.kind
        self._record.ordinal = ordinal
        self._record.most_kept = self.call("cuDeviceTotalMem", handle) // 4
        # The sizes that NVIDIA recommends.
        self._record.workspace_bytes = (32 if major >= 9 else 4) << 20
        self._name = ctypes.create_string_buffer(b"run")
        words = ctypes.addressof(self._name), self.services["anyshape_cuda_call"], _FASTCALL, 0
        self._method = (ctypes.c_size_t * 4)(*words)
        # Live tensors point into the library until the process ends.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        _opened.append(self)

    def _link(self) -> dict[str, int]:
        source, machine = _native_source(), linking.target_machine(linking.process_triple())
        key = key_of(source, machine.triple, llvm.llvm_version_info)
        code = fetch(key, lambda: machine.emit_object(llvm.parse_assembly(source)))
        imports = {
            name: _address(getattr(ctypes.pythonapi, name))
            for name in set(re.findall(r"@(Py\w+)", source))
        }
        for name in set(re.findall(r"@(cu[A-Z]\w+)", source)):
            imports[name] = int(self.call("cuGetProcAddress", name.encode(), _API_VERSION, 0) or 0)
            if not imports[name]:
                raise UnsupportedError(f"NVIDIA's driver lacks {name}; it needs CUDA 12 or later")
        imports["anyshape_yield"] = linking.runtime_address("anyshape_yield")
        exports = set(re.findall(r"@(anyshape_cuda_\w+)", source))
        self._library = linking.link([code], exports, imports)
        return {name: self._library[name] for name in exports}

    def call(self, name: str, *args: Any) -> Any:
        """The first result of the driver's function `name`."""
        status, *results = getattr(self.api, name)(*args)
        if status:
            raise self.error(DRIVER_FAILED, int(status), name)
        return results[0] if results else None

    def error(self, status: int, code: int, doing: str = "the run") -> Error:
        if status == BLAS_FAILED:
            return ExecutionError(f"cuBLAS stopped {doing} with status {code}")
        if code == _NO_MEMORY:
            return ExecutionError(f"out of memory on GPU {self.ordinal}, in {doing}")
        if code == _CAPTURING:
            return UnsupportedError("a call cannot be captured in a CUDA graph")
        text = self.api.cuGetErrorString(self.api.CUresult(code))[1] or b"an unknown status"
        return ExecutionError(f"NVIDIA's driver stopped {doing}: {text.decode()} (status {code})")

    @contextmanager
    def current(self) -> Iterator[None]:
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def entry(self, table: Sequence[int]) -> tuple[Callable[..., Any], object]:
        """The function that entry.ll describes, and what must live as long as it is called."""
        words, pointer = (ctypes.c_uint64 * len(table))(*table), ctypes.c_void_p
        wrap = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, pointer, pointer)
        create = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.py_object, pointer)
        capsule = wrap(("PyCapsule_New", ctypes.pythonapi))(words, None, None)
        return create(("PyCFunction_NewEx", ctypes.pythonapi))(self._method, capsule, None), words

    def trim(self) -> None:
        """Returns the arena's unused memory to the driver."""
        words = (ctypes.c_int64 * frame.WORDS)()
        with self.current():
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.services["anyshape_cuda_trim"])(words)
        if words[0]:
            raise self.error(words[0], words[frame.FIRST], "the release of memory")

    def load_blas(self) -> Any:
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib  # pyright: ignore

            return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except (ImportError, RuntimeError, OSError):
            raise UnsupportedError(f"matrix products need NVIDIA's cuBLAS: {_EXTRA}") from None

    def open_blas(self) -> None:
        with _lock, self.current():
            if self._record.blas:
                return
            blas, handle = self.load_blas(), ctypes.c_void_p()
            code = blas.cublasCreate_v2(ctypes.byref(handle))
            if code := code or blas.cublasSetMathMode(handle, _NO_HALF_SUMS):
                raise self.error(BLAS_FAILED, code, "its own start")
            self._record.set_stream = _address(blas.cublasSetStream_v2)
            self._record.set_workspace = _address(blas.cublasSetWorkspace_v2)
            self._record.gemm = _address(blas.cublasGemmStridedBatchedEx_64)
            self._record.blas = handle


_device = cache(Device)


def release_memory() -> None:
    for device in _opened:
        device.trim()


def current_device() -> Device:
    """The GPU whose context this thread has, as PyTorch and CuPy set it; else the first."""
    with _lock:
        status, handle = (api := _bindings()).cuCtxGetDevice()
        return _device(api, 0 if status else int(handle))
