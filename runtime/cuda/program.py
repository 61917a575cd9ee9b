"""A compiled program on a GPU: its kernels, its resident weights, and its call."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from ...errors import Error, ExecutionError
from .. import frame, linking
from ..client import NativeEngine
from ..dtypes import DType
from ..image import Image
from ..signature import order_arguments
from ..tables import dlpack_type
from . import device as devices
from .device import Device
from .tensors import Library, download, library_of, out_of_memory, take

WEIGHT_ALIGNMENT = 256


def _release(device: Device, owned: list[tuple[str, Any]]) -> None:
    """A device that has failed, or that a parent process opened, frees nothing."""
    with suppress(Error), device.current():
        device.call("cuCtxSynchronize")
        for name, handle in owned:
            device.call(name, handle)


class DeviceProgram:
    """Runs on the stream of its first device tensor, and gives tensors of that one's library.

    With none, it copies NumPy arrays in and out.
    """

    def __init__(
        self, image: Image, weights: Sequence[np.ndarray[Any, Any]], native: NativeEngine
    ) -> None:
        self._native = native
        self._image, self._device = image, (device := devices.current_device())
        self._owned: list[tuple[str, Any]] = []
        weakref.finalize(self, _release, device, self._owned).atexit = False
        if any(b"anyshape_cuda_gemm" in code for code in image.code):
            device.open_blas()
        with device.current():
            self._tables = [np.array(x, np.uint64) for x in (self._upload(weights), self._load())]
        self._library = linking.link(image.code, [frame.ENTRY], device.services)
        specs = [*image.inputs, *image.outputs]
        table = [self._library[frame.ENTRY], *(x.ctypes.data for x in self._tables)]
        table += [len(image.inputs), len(image.outputs), sum(len(x.shape) + 1 for x in specs)]
        table += [word for x in specs for word in (dlpack_type(DType.of(x.dtype)), len(x.shape))]
        self._entry, self._words = device.entry(table)
        self._usual: dict[tuple[type, ...], Library] = {}
        """The library for the types of arguments that have passed as they were."""

    def _upload(self, weights: Sequence[np.ndarray[Any, Any]]) -> list[int]:
        sizes = (-(-x.nbytes // WEIGHT_ALIGNMENT) * WEIGHT_ALIGNMENT for x in weights)
        *starts, total = itertools.accumulate(sizes, initial=0)
        if not total:
            return starts
        try:
            base = self._device.call("cuMemAlloc", total)
        except ExecutionError as error:
            raise ExecutionError(f"{error}, for {total:,} bytes of weights") from None
        self._owned.append(("cuMemFree", base))
        for x, start in zip(weights, starts):
            if x.nbytes:
                self._device.call(
                    "cuMemcpyHtoDAsync", int(base) + start, x.ctypes.data, x.nbytes, 0
                )
        self._device.call("cuStreamSynchronize", 0)
        return [int(base) + start for start in starts]

    def _load(self) -> list[int]:
        if not self._image.kernels:
            return []
        call = self._device.call
        module = call("cuModuleLoadData", self._image.ptx.encode() + b"\0")
        self._owned.append(("cuModuleUnload", module))
        return [int(call("cuModuleGetFunction", module, x.encode())) for x in self._image.kernels]

    def run(self, *args: Any) -> tuple[Any, ...]:
        if library := self._usual.get(tuple(map(type, args))):
            stream, export, _, adopt = library
            try:
                result = self._entry(stream(), *map(export, args))
            except (BufferError, RuntimeError, TypeError, ValueError):
                result = None
            if type(result) is tuple:
                return tuple(map(adopt, result))  # pyright: ignore[reportArgumentType]
            if result:
                self._fail(result, args)
        return self._run_any(args)

    def _run_any(self, args: Sequence[Any]) -> tuple[Any, ...]:
        device, image = self._device, self._image
        libraries = [library_of(device, x) for x in order_arguments(image.inputs, args, {})]
        library = next(filter(None, libraries), None)
        stream = library.stream() if library else 0
        with device.current():
            capsules = [take(device, stream, spec, x) for spec, x in zip(image.inputs, args)]
            if type(result := self._entry(stream, *capsules)) is not tuple:
                self._fail(result, args)
            if library and library.adopt:
                kinds = tuple(map(type, args))
                if len(set(kinds)) == 1 or all(x and x.export is library.export for x in libraries):
                    self._usual[kinds] = library
                return tuple(map(library.adopt, result))
            arrays = tuple(download(device, stream, *pair) for pair in zip(image.outputs, result))
            device.call("cuStreamSynchronize", stream)
        return arrays

    def _fail(self, failure: Any, args: Sequence[Any]) -> NoReturn:
        status, first, _ = failure
        if status == frame.OUT_OF_MEMORY:
            raise out_of_memory(self._device, first)
        if status < 0:
            raise self._device.error(status, first)
        self._native.raise_failure(failure, [np.shape(x) for x in args])
