"""Calls the native runtime, through the functions of `abi/python.py`."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np

from .. import errors
from . import frame, linking, system
from .abi import records
from .dtypes import DType
from .image import Image
from .signature import TensorSpec, as_input
from .tables import Tables, dlpack_type
from .translation.layout import in_memory

Array = np.ndarray[Any, Any]
Outputs = tuple[Any, ...]
Handle = Any
"""What holds the state of a session."""

_FASTCALL = 0x80
_PAUSE = partial(time.sleep, 1e-4)
_ERRORS = {
    records.INPUT_ERROR: errors.InputError,
    records.SHAPE_ERROR: errors.ShapeError,
}
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Engine(Protocol):
    """Runs a program and keeps its sessions, on some device.

    A run gives `None` unless it has the right number of inputs, each as `convert` gives it.
    `keys` is a `KEY` for each call, or `None`. States are in the order of the `StateLayout`.
    """

    def convert(self, spec: TensorSpec, value: Any) -> Any: ...
    def run(self, *inputs: Any) -> Outputs | None: ...
    def step(self, session: Handle, keys: Array | None, /, *inputs: Any) -> Outputs | None: ...
    def map(
        self, sessions: tuple[Handle, ...], keys: Array | None, is_partial: bool, /, *inputs: Any
    ) -> Sequence[Outputs]:
        """`records.Batch` says what it does. It gives the outputs of the calls that are done."""
        ...

    def open(self, *states: Array | None) -> Handle: ...
    def copy(self, session: Handle, /) -> Handle: ...
    def reset(self, session: Handle, /, *states: Array | None) -> None: ...
    def read(self, session: Handle, /) -> Sequence[Array]: ...
    def truncate(self, session: Handle, length: int, /) -> None: ...
    def shortest(self, session: Handle, /, *new: int) -> int:
        """Gives or sets `records.Snapshot.shortest`, while no other thread has the session."""
        ...


class _Process:
    """What all programs share. The runtime points into it until the process ends."""

    def __init__(self) -> None:
        usual_first = dict.fromkeys([DType.f32, DType.i64, *DType])
        dtypes = [records.KnownType(id(x.numpy), dlpack_type(x)) for x in usual_first]
        classes = (_ERRORS.get(n, errors.ExecutionError) for n in range(records.CANCELLED + 1))
        main = threading.main_thread().ident or 0
        raised: Any = tuple(map(id, classes))
        self.record = in_memory(
            records.Process(main, id(None), id(np.ndarray), dtypes, raised, id(_PAUSE))
        )
        self.methods: dict[str, Any] = {}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        start = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(linking.runtime_address("anyshape_start"))
        start(self.record.ctypes.data)
        system.on_fork(after_in_child=lambda: self.record.put(0, threading.get_ident()))

    def function(self, name: str, table: Array) -> Callable[..., Any]:
        """A built-in function, whose `self` is a model's `table`."""
        if name not in self.methods:
            label = ctypes.create_string_buffer(name.encode())
            words = ctypes.addressof(label), linking.runtime_address(f"anyshape_{name}"), _FASTCALL
            self.methods.setdefault(name, ((ctypes.c_size_t * 4)(*words), label))
        return _new_function(self.methods[name][0], table, None)


_process = linking.once(_Process)


class NativeEngine:
    """An `Engine` for the CPU. For a GPU's image, it only holds states and has messages."""

    def __init__(self, image: Image, weights: Sequence[Array], threads: int) -> None:
        main = ragged = 0
        if image.target == "cpu":
            entries = [frame.ENTRY, frame.RAGGED_ENTRY] if image.ragged else [frame.ENTRY]
            self._library = linking.link(image.code, entries)
            main, ragged = self._library[entries[0]], self._library[entries[-1]]
        tables, addresses = Tables(image), tuple(x.ctypes.data for x in weights)
        version = tables.version(image, main, ragged if image.ragged else 0)
        model = records.Model(tables.interface(), version, threads, addresses)  # pyright: ignore[reportArgumentType]
        bind = partial(_process().function, table=in_memory(model))
        self.run, self.step, self.map = bind("run"), bind("step"), bind("map")
        self.open, self.copy, self.reset = bind("open"), bind("copy"), bind("reset")
        self.read, self.truncate, self.shortest = bind("read"), bind("truncate"), bind("shortest")
        self._raise = bind("raise")

    def convert(self, spec: TensorSpec, value: Any) -> Array:
        return as_input(spec, value)

    def raise_failure(self, words: Sequence[int], shapes: Sequence[Sequence[int]]) -> NoReturn:
        """For a run on arguments of these shapes, whose frame starts with `words`."""
        io = [word for shape in shapes for word in (0, *shape)]
        self._raise(np.array(words, np.int64), np.array(io, np.int64))
        raise AssertionError("the runtime has raised nothing")
