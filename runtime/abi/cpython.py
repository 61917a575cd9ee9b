"""What the runtime's Python client uses of CPython's and NumPy's C interfaces."""

from dataclasses import dataclass
from typing import cast

from .language import WORD, Array, Int32, Pointer, native

TYPE_OFFSET = object.__basicsize__ - WORD
DENSE, WRITABLE = 0x1, 0x501
"""NumPy's flags: C order, and that with alignment and leave to write."""


@dataclass
class NdArray:
    """A NumPy array, from its type on. `rank` and `flags` are the low halves of their words."""

    type: int
    data: int
    rank: int
    dims: Array[int]
    strides: int
    base: int
    descr: int
    flags: int


def as_array(value: int) -> NdArray:
    return cast(NdArray, value + TYPE_OFFSET)


@native("PyEval_SaveThread")
def release_gil() -> Pointer: ...
@native("PyEval_RestoreThread")
def take_gil(state: Pointer) -> None: ...
@native("PyThread_get_thread_ident")
def thread_number() -> Int32: ...  # Its low 32 bits, which on Windows are all.
@native("PyErr_CheckSignals")
def check_signals() -> Int32: ...
@native("PyErr_Occurred")
def has_exception() -> Pointer: ...
@native("PyErr_Clear")
def clear_exception() -> None: ...
@native("PyErr_SetObject")
def set_exception(kind: Pointer, value: Pointer) -> None: ...
@native("Py_IncRef")
def retain(value: Pointer) -> None: ...
@native("Py_DecRef")
def release(value: Pointer) -> None: ...
@native("PyObject_CallNoArgs")
def call(function: Pointer) -> Pointer: ...
@native("PyLong_AsLongLong")
def from_int(value: Pointer) -> int: ...
@native("PyLong_FromLongLong")
def to_int(value: int) -> Pointer: ...
@native("PyUnicode_DecodeUTF8")
def to_str(text: Pointer, length: int, errors: Pointer) -> Pointer: ...
@native("PyTuple_New")
def new_tuple(length: int) -> Pointer: ...
@native("PyTuple_Size")
def tuple_length(values: Pointer) -> int: ...
@native("PyTuple_GetItem")
def item(values: Pointer, position: int) -> Pointer: ...
@native("PyTuple_SetItem")
def give_item(values: Pointer, position: int, value: Pointer) -> Int32: ...
@native("PyCapsule_New")
def new_capsule(pointer: Pointer, name: Pointer, destructor: Pointer) -> Pointer: ...
@native("PyCapsule_GetPointer")
def pointer_in(capsule: Pointer, name: Pointer) -> Pointer: ...
@native("PyCapsule_GetContext")
def context_of(capsule: Pointer) -> Pointer: ...
@native("PyCapsule_SetContext")
def set_context(capsule: Pointer, context: Pointer) -> Int32: ...
@native("PyArray_SetBaseObject")
def give_base(array: Pointer, base: Pointer) -> Int32: ...
@native("PyArray_NewFromDescr")
def new_array(
    kind: Pointer, descr: Pointer, rank: Int32, dims: Pointer, strides: Pointer, data: Pointer,
    flags: Int32, prototype: Pointer,
) -> Pointer: ...  # fmt: skip
