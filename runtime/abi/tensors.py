"""Checks and copies the caller's tensors, and makes those that the caller gets."""

from typing import cast

from .. import frame
from . import host, system
from .language import NULL, WORD, Array, address, scratch, size_of
from .messages import fail, no_memory, say
from .records import (
    BFLOAT,
    BOOL,
    COMPLEX,
    CPU,
    FLOAT,
    INPUT_ERROR,
    INT,
    PINNED_CPU,
    UINT,
    DLTensor,
    Managed,
    Spec,
    Tensor,
)

LOW_HALF = 0xFFFFFFFF
TOO_LARGE = 1 << 62


def at(io: Array[int], spec: Spec) -> Tensor:
    return cast(Tensor, address(io) + WORD * spec.place)


def nth(tensors: DLTensor, n: int) -> DLTensor:
    return cast(DLTensor, address(tensors) + n * size_of(DLTensor))


def times(a: int, b: int) -> int:
    """The product of two sizes, which stops at `TOO_LARGE`."""
    return TOO_LARGE if (a | b) >> 31 and b and a > TOO_LARGE // b else a * b


def product(dims: Array[int], start: int, stop: int) -> int:
    total = 1
    for axis in range(start, stop):
        total = times(total, dims[axis])
    return total


def byte_count(spec: Spec, dims: Array[int]) -> int:
    return times(product(dims, 0, len(spec.axes)), spec.itemsize)


def zeros(size: int) -> int:
    """Memory for `free`, or null with a message."""
    memory = system.malloc(max(size, 1))
    if memory:
        system.clear(memory, size)
    else:
        no_memory(size)
    return memory


def new_buffer(size: int) -> int:
    """Memory for `release`, or null with a message."""
    owner = scratch(frame.WORDS)
    buffer = system.alloc(owner, size)
    if buffer:
        system.disown(buffer)
    else:
        no_memory(size)
    return buffer


def _say_dtype(dtype: int) -> None:
    code = dtype & 255
    bits = dtype >> 8 & 255
    if code == BOOL and bits == 8:
        say("bool")
    elif code in (INT, UINT):
        say(f"{'u' if code == UINT else ''}int{bits}")
    elif code in (FLOAT, BFLOAT):
        say(f"{'b' if code == BFLOAT else ''}float{bits}")
    elif code == COMPLEX:
        say(f"complex{bits}")
    else:
        say(f"DLPack's type {code} of {bits} bits")
    if dtype >> 16 != 1:
        say(f" in {dtype >> 16} lanes")


def _say_shape(given: DLTensor) -> None:
    say("[")
    for axis in range(given.rank_and_dtype & LOW_HALF):
        say(f"{', ' if axis else ''}{given.shape[axis]}")
    say("]")


def check(spec: Spec, given: DLTensor) -> int:
    rank = given.rank_and_dtype & LOW_HALF
    device = given.device & LOW_HALF
    if given.rank_and_dtype >> 32 != spec.dtype:
        fail(INPUT_ERROR, f'input "{spec.name}" must have dtype {spec.dtype_name}, not ')
        _say_dtype(given.rank_and_dtype >> 32)
        return INPUT_ERROR
    if rank >> 31 or (rank and not given.shape):
        return fail(INPUT_ERROR, f'input "{spec.name}" has no shape')
    if rank != len(spec.axes):
        fail(INPUT_ERROR, f'input "{spec.name}" must have rank {len(spec.axes)} ({spec.text}), ')
        say("but has shape ")
        _say_shape(given)
        return INPUT_ERROR
    if device != CPU and device != PINNED_CPU:
        return fail(INPUT_ERROR, f'input "{spec.name}" must be on kDLCPU, not on device {device}')
    for axis in range(rank):
        if given.shape[axis] < 0:
            return fail(INPUT_ERROR, f'axis {axis} of input "{spec.name}" is {given.shape[axis]}')
    size = byte_count(spec, given.shape)
    if size >= TOO_LARGE:
        return fail(INPUT_ERROR, f'input "{spec.name}" has more elements than memory can hold')
    if size and not given.data:
        return fail(INPUT_ERROR, f'input "{spec.name}" has no data')
    return 0


def _is_dense_from(given: DLTensor, first: int) -> bool:
    if not given.strides:
        return True
    rank = given.rank_and_dtype & LOW_HALF
    for axis in range(first, rank):
        if given.shape[axis] != 1 and given.strides[axis] != product(given.shape, axis + 1, rank):
            return False
    return True


def _gather(spec: Spec, given: DLTensor, axis: int, target: int, source: int) -> None:
    size = product(given.shape, axis, len(spec.axes)) * spec.itemsize
    if _is_dense_from(given, axis):
        system.move(target, source, size)
        return
    step = size // given.shape[axis]
    stride = given.strides[axis] * spec.itemsize
    for n in range(given.shape[axis]):
        _gather(spec, given, axis + 1, target + n * step, source + n * stride)


def copy_dense(spec: Spec, given: DLTensor, target: int) -> None:
    if byte_count(spec, given.shape):
        _gather(spec, given, 0, target, given.data + given.byte_offset)


def set_dims(tensor: Tensor, spec: Spec, dims: Array[int]) -> None:
    for axis in range(len(spec.axes)):
        tensor.dims[axis] = dims[axis]


def bind(owner: Array[int], tensor: Tensor, spec: Spec, given: DLTensor) -> int:
    """Makes `given` an argument. If it is not dense, the frame `owner` gets a copy."""
    if status := check(spec, given):
        return status
    set_dims(tensor, spec, given.shape)
    tensor.data = given.data + given.byte_offset
    if given.data and _is_dense_from(given, 0):
        return 0
    size = byte_count(spec, given.shape)
    tensor.data = system.alloc(owner, size)
    if not tensor.data:
        return no_memory(size)
    copy_dense(spec, given, tensor.data)
    return 0


def delete(tensor: Managed) -> None:
    if tensor:
        if tensor.buffer:
            system.release(tensor.buffer)
        system.free(tensor)


def delete_all(tensors: Array[Managed], count: int) -> None:
    for n in range(count):
        delete(tensors[n])
        tensors[n] = NULL


def describe(spec: Spec, dims: Array[int]) -> Managed:
    """A tensor that has no buffer yet, or null with a message."""
    rank = len(spec.axes)
    tensor = cast(Managed, zeros(size_of(Managed) + 2 * rank * WORD))
    if tensor:
        tensor.device = CPU
        tensor.rank_and_dtype = rank | spec.dtype << 32
        tensor.deleter = address(host.delete)
        tensor.shape = tensor.dims
        tensor.strides = cast(Array[int], address(tensor.dims) + rank * WORD)
        for axis in range(rank):
            tensor.shape[axis] = dims[axis]
            tensor.strides[axis] = product(dims, axis + 1, rank)
    return tensor


def adopt(tensor: Managed, buffer: int) -> None:
    tensor.buffer = buffer
    tensor.data = buffer


def new_tensor(spec: Spec, dims: Array[int]) -> Managed:
    """With elements to be filled in, or null with a message."""
    if tensor := describe(spec, dims):
        adopt(tensor, new_buffer(byte_count(spec, dims)))
        if tensor.buffer:
            return tensor
        delete(tensor)
    return NULL
