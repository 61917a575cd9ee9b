"""Calls exported models: an object file through `ctypes`, and a module through Node."""

import base64
import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np
from anyshape.runtime.dtypes import DType

DRIVERS = Path(__file__).parents[1] / "export"
CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
WORDS = ctypes.POINTER(ctypes.c_int64)


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", WORDS),
        ("strides", WORDS),
        ("byte_offset", ctypes.c_uint64),
    ]


class Managed(ctypes.Structure):
    _fields_ = [
        ("tensor", Tensor),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
    ]


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def code_of(dtype):
    return CODES[dtype.name.rstrip("0123456789")]


def tensor_of(array):
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    strides = (ctypes.c_int64 * array.ndim)(*(x // array.itemsize for x in array.strides))
    kind = code_of(array.dtype), 8 * array.itemsize, 1
    return Tensor(array.ctypes.data, (1, 0), array.ndim, *kind, shape, strides, 0)


def dtype_of(code, bits):
    name = next(name for name, x in CODES.items() if x == code)
    return DType(name if name == "bool" else f"{name}{bits}").numpy


def taken(pointer):
    """A copy of an output, which is then freed."""
    x = pointer.contents.tensor
    array = np.empty(x.shape[: x.ndim], dtype_of(x.code, x.bits))
    assert not array.size or np.ndarray(array.shape, array.dtype).strides == tuple(
        n * array.itemsize for n in x.strides[: x.ndim]
    )
    ctypes.memmove(array.ctypes.data, x.data, array.nbytes)
    pointer.contents.deleter(pointer)
    return array


class Library:
    """The files that `executable` exports to `stem`, linked and loaded."""

    def __init__(self, executable, stem, **options):
        executable.export(stem, **options)
        link = ["gcc", "-shared", "-Wl,-z,defs,-z,nodelete", f"{stem}.o", "-o", f"{stem}.so"]
        subprocess.run([*link, "-lm", "-pthread"], check=True)
        self.library, self.name = ctypes.CDLL(f"{stem}.so"), stem.name
        self.weights, self.outputs = Path(f"{stem}.weights"), len(executable.outputs)
        self.states = executable._image.state.states if executable._image.state else ()
        self.function("error").restype = ctypes.c_char_p
        self.model = self.open(self.weights)

    def function(self, name):
        return getattr(self.library, f"{self.name}_{name}")

    def check(self, name, *args):
        if status := self.function(name)(*args):
            raise Failure(status, self.function("error")().decode())

    def make(self, name, *args):
        self.check(name, *args, ctypes.byref(handle := ctypes.c_void_p()))
        return handle

    def open(self, path, threads=0):
        return self.make("open", bytes(path), threads)

    def results(self, count, name, *args):
        outputs = (ctypes.POINTER(Managed) * count)()
        try:
            self.check(name, *args, outputs)
        except Failure:
            assert not any(outputs)
            raise
        return tuple(map(taken, outputs))

    def __call__(self, *arrays):
        return self.results(self.outputs, "run", self.model, listed(arrays))

    def map(self, calls, sessions=None):
        count = self.outputs - (len(self.states) if sessions else 0)
        handles = sessions and (ctypes.c_void_p * len(calls))(*(x.handle for x in sessions))
        inputs, size = listed([x for call in calls for x in call]), ctypes.c_size_t(len(calls))
        flat = self.results(count * len(calls), "map", self.model, size, inputs, handles)
        return [flat[n : n + count] for n in range(0, len(flat), count)]

    def pointers(self, state):
        if state is None:
            return None
        given = [
            x.input in state and ctypes.pointer(tensor_of(state[x.input])) for x in self.states
        ]
        return (ctypes.POINTER(Tensor) * len(given))(*(x or None for x in given))

    def session(self, state=None):
        return Session(self, self.make("session_open", self.model, self.pointers(state)))


def listed(arrays):
    return (Tensor * len(arrays))(*(x if isinstance(x, Tensor) else tensor_of(x) for x in arrays))


class Session:
    """With the methods of Python's."""

    def __init__(self, library, handle):
        self.library, self.handle = library, handle

    def __call__(self, *arrays):
        count = self.library.outputs - len(self.library.states)
        return self.library.results(count, "session_run", self.handle, listed(arrays))

    @property
    def state(self):
        names = [x.input for x in self.library.states]
        return dict(zip(names, self.library.results(len(names), "session_state", self.handle)))

    def reset(self, state=None):
        self.library.check("session_reset", self.handle, self.library.pointers(state))

    def truncate(self, length):
        self.library.check("session_truncate", self.handle, ctypes.c_int64(length))

    def copy(self):
        return Session(self.library, self.library.make("session_copy", self.handle))


def run_driver(command, folder, arrays, threads=4):
    """The outputs that a build of `driver.c` gives, which are equal on each of its threads."""
    with open(folder / "inputs.bin", "wb") as file:
        for x in arrays:
            file.write(np.int64([code_of(x.dtype), 8 * x.itemsize, x.ndim, *x.shape]).tobytes())
            file.write(x.tobytes())
    done = subprocess.run([*command, str(threads)], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise Failure(done.returncode, done.stderr.strip())
    outputs = []
    with open(folder / "outputs.bin", "rb") as file:
        while head := file.read(24):
            code, bits, rank = np.frombuffer(head, np.int64)
            array = np.empty(np.frombuffer(file.read(8 * rank), np.int64), dtype_of(code, bits))
            file.readinto(array.reshape(-1).view(np.uint8))
            outputs.append(array)
    return outputs


def sanitized_driver(folder):
    """The command of `driver.c` on `folder/net.o`, under AddressSanitizer."""
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsanitize=address", "-I."]
    sources = [DRIVERS / "driver.c", "net.o", "-lm", "-pthread"]
    subprocess.run(["gcc", *flags, *sources, "-o", "driver"], cwd=folder, check=True)
    return ["./driver"]


def _encoded(array):
    storage = {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}
    name = storage.get(array.dtype.name, array.dtype.name).capitalize()
    kind = f"{'Big' * (name.endswith('64') and name != 'Float64')}{name}Array"
    return {"array": kind, "bytes": base64.b64encode(array.tobytes()).decode(), "dims": array.shape}


def _decoded(fields):
    if "bytes" not in fields:
        return fields
    dtype = fields["array"].removeprefix("Big").removesuffix("Array").lower()
    return np.frombuffer(base64.b64decode(fields["bytes"]), dtype).reshape(fields["dims"])


def in_node(module, body, given=None):
    """What the async function `body` returns. It sees `open`, `given` and `failure`."""
    done = subprocess.run(
        ["node", DRIVERS / "driver.mjs", Path(module).as_uri(), body],
        input=json.dumps(given, default=_encoded),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, object_hook=_decoded)
