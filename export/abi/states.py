"""Moves the values of states into a session and out of it. It follows `runtime/session.py`."""

from typing import cast

from . import rows, system, tensors
from .language import NULL, WORD, Array, Bytes, address, local
from .messages import fail, say
from .records import INPUT_ERROR, INTERFACE, NO_MEMORY, SHAPE_ERROR, DLTensor, Managed, Model, State
from .rows import Rows
from .tensors import at


def new_values() -> Array[Managed]:
    return cast(Array[Managed], tensors.zeros(len(INTERFACE.states) * WORD))


def delete_values(values: Array[Managed]) -> None:
    if values:
        tensors.delete_all(values, len(INTERFACE.states))
        system.free(values)


def _check_axis(values: Array[Managed], number: int, axis: int) -> int:
    """A fixed size must be the model's, and sizes with one name must be equal."""
    spec = INTERFACE.states[number].input
    dim = spec.axes[axis]
    size = values[number].shape[axis]
    if dim.size >= 0:
        if size == dim.size:
            return 0
        return fail(
            SHAPE_ERROR, f'axis {axis} of the state "{spec.name}" is {size}, not {dim.size}'
        )
    for n, other in enumerate(INTERFACE.states):
        for k, first in enumerate(other.input.axes):
            if first.symbol != dim.symbol:
                continue
            if values[n].shape[k] == size:
                return 0
            fail(SHAPE_ERROR, f'axis {axis} of the state "{spec.name}" is {size}, but must equal ')
            say(f'axis {k} of the state "{other.input.name}", {values[n].shape[k]}')
            return SHAPE_ERROR
    return 0


def complete(model: Model, given: Array[DLTensor], values: Array[Managed]) -> int:
    """Copies `given` to `values`. What it lacks is the model's own first value, or else zeros."""
    for n, state in enumerate(INTERFACE.states):
        source = given[n] if given else NULL
        if source and (status := tensors.check(state.input, source)):
            return status
        if not source and not state.first_shape:
            return fail(INPUT_ERROR, f"the session needs a first value for {state.input.text}")
        value = tensors.new_tensor(state.input, source.shape if source else state.first_shape)
        if not value:
            return NO_MEMORY
        values[n] = value
        size = tensors.byte_count(state.input, value.shape)
        if source:
            tensors.copy_dense(state.input, source, value.data)
        elif model.version.initial[n] >= 0:
            system.move(value.data, model.weights[model.version.initial[n]], size)
        else:
            system.clear(value.data, size)
    for n, state in enumerate(INTERFACE.states):
        for axis in range(len(state.input.axes)):
            if status := _check_axis(values, n, axis):
                return status
    return 0


def delete_io(io: Array[int]) -> None:
    if io:
        for spec in INTERFACE.arguments:
            if buffer := at(io, spec).data:
                system.release(buffer)
        system.free(io)


def _load(io: Array[int], state: State, value: Managed) -> bool:
    tensor = at(io, state.buffer)
    size = tensors.byte_count(state.buffer, value.shape)
    tensor.data = tensors.new_buffer(size)
    if not tensor.data:
        return False
    tensors.set_dims(tensor, state.buffer, value.shape)
    if state.buffer.dtype == state.input.dtype:
        system.move(tensor.data, value.data, size)
    else:
        rows.to_bf16(cast(Bytes, tensor.data), cast(Bytes, value.data), size // 2)
    if state.length:
        at(io, state.length).dims[0] = value.shape[state.axis]
    return True


def loaded(values: Array[Managed]) -> Array[int]:
    """The arguments of a session that holds `values`, or null with a message."""
    if not (io := cast(Array[int], tensors.zeros(INTERFACE.argument_words * WORD))):
        return NULL
    for n, state in enumerate(INTERFACE.states):
        if not _load(io, state, values[n]):
            delete_io(io)
            return NULL
    if INTERFACE.counts:
        counts = at(io, INTERFACE.counts)
        counts.dims[0] = INTERFACE.counts.axes[0].size
        counts.data = tensors.new_buffer(counts.dims[0] * WORD)
        if not counts.data:
            delete_io(io)
            return NULL
        system.clear(counts.data, counts.dims[0] * WORD)
    return io


def longest(io: Array[int]) -> int:
    """Of the states that grow; -1 if none does."""
    most = -1
    for state in INTERFACE.states:
        if state.axis >= 0:
            most = max(most, rows.length_of(state, io))
    return most


def first_shortest(io: Array[int]) -> int:
    """Nothing tells when a state without rows got its value."""
    for state in INTERFACE.states:
        if state.axis < 0 and (state.positions or (state.carried and not state.is_kept)):
            return max(longest(io), 0)
    return 0


def value_of(state: State, io: Array[int]) -> Managed:
    """A copy, or null with a message."""
    if not (shape := cast(Array[int], tensors.zeros(len(state.input.axes) * WORD))):
        return NULL
    system.move(shape, at(io, state.buffer).dims, len(state.input.axes) * WORD)
    if state.length:
        shape[state.axis] = rows.length_of(state, io)
    value = tensors.new_tensor(state.input, shape)
    system.free(shape)
    source = rows.visible(local(Rows), state, io)
    if value and state.buffer.dtype == state.input.dtype:
        rows.copy(rows.packed(local(Rows), source, value.data), source)
    elif value:
        rows.from_bf16(cast(Bytes, value.data), source)
    return value


def read_all(io: Array[int], values: Array[Managed]) -> int:
    system.clear(address(values), len(INTERFACE.states) * WORD)
    for n, state in enumerate(INTERFACE.states):
        values[n] = value_of(state, io)
        if not values[n]:
            tensors.delete_all(values, n)
            return NO_MEMORY
    return 0
