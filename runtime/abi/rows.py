"""Views of some rows of a state, along the axis on which it grows."""

from dataclasses import dataclass
from typing import cast

from . import system
from .language import WORD, Array, Bytes
from .records import State, Tensor
from .tensors import at, product


@dataclass
class Rows:
    """`runs` runs of `width` bytes, which start `stride` bytes apart."""

    data: int
    runs: int
    width: int
    stride: int


def view(rows: Rows, state: State, tensor: Tensor, start: int, count: int) -> Rows:
    """Fills in `rows`, and gives it. A state that does not grow has one row."""
    row = product(tensor.dims, state.axis + 1, len(state.buffer.axes)) * state.buffer.itemsize
    rows.data = tensor.data + start * row
    rows.runs = product(tensor.dims, 0, state.axis)
    rows.width = count * row
    rows.stride = tensor.dims[state.axis] * row if state.axis >= 0 else row
    return rows


def packed(rows: Rows, like: Rows, data: int) -> Rows:
    """As many rows as `like` has, with no room between them."""
    rows.data = data
    rows.runs = like.runs
    rows.width = like.width
    rows.stride = like.width
    return rows


def length_of(state: State, io: Array[int]) -> int:
    if state.length:
        return at(io, state.length).dims[0]
    return at(io, state.buffer).dims[state.axis] if state.axis >= 0 else 1


def offset_of(state: State, io: Array[int]) -> int:
    return at(io, state.offset).dims[0] if state.offset else 0


def visible(rows: Rows, state: State, io: Array[int]) -> Rows:
    return view(rows, state, at(io, state.buffer), offset_of(state, io), length_of(state, io))


def replaceable(rows: Rows, state: State, io: Array[int]) -> Rows:
    """The last rows, which a call may write anew."""
    length = length_of(state, io)
    count = min(at(io, state.backup).dims[0], length)
    return view(rows, state, at(io, state.buffer), offset_of(state, io) + length - count, count)


def copy(target: Rows, source: Rows) -> None:
    if source.width:
        for n in range(source.runs):
            system.move(
                target.data + n * target.stride, source.data + n * source.stride, source.width
            )


def are_equal(a: Rows, b: Rows) -> bool:
    """Compares bits."""
    if a.runs != b.runs or a.width != b.width:
        return False
    for run in range(a.runs):
        first = cast(Bytes, a.data + run * a.stride)
        second = cast(Bytes, b.data + run * b.stride)
        for n in range(a.width // WORD):
            if cast(Array[int], first)[n] != cast(Array[int], second)[n]:
                return False
        for n in range(a.width & -WORD, a.width):
            if first[n] != second[n]:
                return False
    return True


def to_bf16(target: Bytes, source: Bytes, count: int) -> None:
    """Rounds f32 values to the nearest, ties to even. A NaN stays one."""
    for n in range(count):
        high = source[4 * n + 2] | source[4 * n + 3] << 8
        bits = source[4 * n] | source[4 * n + 1] << 8 | high << 16
        is_nan = bits & 0x7FFFFFFF > 0x7F800000
        half = high | 0x40 if is_nan else bits + 0x7FFF + (high & 1) >> 16
        target[2 * n] = half
        target[2 * n + 1] = half >> 8


def from_bf16(target: Bytes, source: Rows) -> None:
    count = source.width // 2
    system.clear(target, 4 * count * source.runs)
    for run in range(source.runs):
        halves = cast(Bytes, source.data + run * source.stride)
        for n in range(count):
            target[4 * (run * count + n) + 2] = halves[2 * n]
            target[4 * (run * count + n) + 3] = halves[2 * n + 1]
