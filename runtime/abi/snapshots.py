"""Makes the snapshots of a session from the values of its states, and gives those back."""

from typing import cast

from .. import frame
from . import blocks, rows, system, tensors
from .language import NULL, WORD, Array, Bytes, address, local, scratch, size_of
from .messages import fail, say
from .records import (
    INPUT_ERROR,
    NO_MEMORY,
    SHAPE_ERROR,
    Block,
    DLTensor,
    Interface,
    Managed,
    Model,
    Snapshot,
    Spec,
    State,
)
from .rows import Rows
from .tensors import at


def _empty(interface: Interface) -> Snapshot:
    """Null, with a message, if there is no memory."""
    head = size_of(Snapshot) + interface.argument_words * WORD
    if snapshot := cast(Snapshot, tensors.zeros(head + len(interface.arguments) * WORD)):
        snapshot.interface = interface
        snapshot.blocks = cast(Array[Block], address(snapshot) + head)
    return snapshot


def delete(snapshot: Snapshot) -> None:
    if snapshot:
        for n in range(len(snapshot.interface.arguments)):
            blocks.drop(snapshot.blocks[n])
        system.free(snapshot)


def clone(snapshot: Snapshot) -> Snapshot:
    """It shares all blocks, and may not append to them. Null, with a message, without memory."""
    interface = snapshot.interface
    if other := _empty(interface):
        other.shortest = snapshot.shortest
        system.move(other.io, snapshot.io, interface.argument_words * WORD)
        for n in range(len(interface.arguments)):
            other.blocks[n] = snapshot.blocks[n]
            blocks.share(other.blocks[n])
    return other


def replace(snapshot: Snapshot, argument: Spec, block: Block) -> None:
    blocks.drop(snapshot.blocks[argument.number])
    snapshot.blocks[argument.number] = block
    at(snapshot.io, argument).data = block.data if block else 0


def longest(snapshot: Snapshot) -> int:
    """Of the states that grow; -1 if none does."""
    most = -1
    for state in snapshot.interface.states:
        if state.axis >= 0:
            most = max(most, rows.length_of(state, snapshot.io))
    return most


def _fill(snapshot: Snapshot, state: State, source: int) -> int:
    """Copies the state's value from `source`, or clears it. Its dims are set."""
    tensor = at(snapshot.io, state.buffer)
    size = tensors.byte_count(state.buffer, tensor.dims)
    if not (block := blocks.new_block(size, False)):
        return NO_MEMORY
    replace(snapshot, state.buffer, block)
    if not source:
        system.clear(block.data, size)
    elif state.buffer.dtype == state.input.dtype:
        system.move(block.data, source, size)
    else:
        rows.to_bf16(cast(Bytes, block.data), cast(Bytes, source), size // 2)
    if state.length:
        at(snapshot.io, state.length).dims[0] = tensor.dims[state.axis]
    return 0


def _load(model: Model, snapshot: Snapshot, number: int, given: DLTensor) -> int:
    """A state that is not `given` gets the model's own first value, or else zeros."""
    state = model.interface.states[number]
    tensor = at(snapshot.io, state.buffer)
    if given:
        owner = scratch(frame.WORDS)
        status = tensors.bind(owner, tensor, state.input, given)
        status = status or _fill(snapshot, state, tensor.data)
        system.abandon(owner)
        return status
    if not state.first_shape:
        return fail(INPUT_ERROR, f"the session needs a first value for {state.input.text}")
    tensors.set_dims(tensor, state.input, state.first_shape)
    weight = model.version.initial[number]
    return _fill(snapshot, state, model.weights[weight] if weight >= 0 else 0)


def _check_axis(snapshot: Snapshot, state: State, axis: int) -> int:
    """A fixed size must be the model's, and sizes with one name must be equal."""
    name = state.input.name
    dim = state.input.axes[axis]
    size = at(snapshot.io, state.buffer).dims[axis]
    if dim.size >= 0:
        if size == dim.size:
            return 0
        return fail(SHAPE_ERROR, f'axis {axis} of the state "{name}" is {size}, not {dim.size}')
    for other in snapshot.interface.states:
        for k, first in enumerate(other.input.axes):
            if first.symbol != dim.symbol:
                continue
            if (expected := at(snapshot.io, other.buffer).dims[k]) == size:
                return 0
            fail(SHAPE_ERROR, f'axis {axis} of the state "{name}" is {size}, but must equal ')
            say(f'axis {k} of the state "{other.input.name}", {expected}')
            return SHAPE_ERROR
    return 0


def _load_all(model: Model, snapshot: Snapshot, given: Array[DLTensor]) -> int:
    for n in range(len(model.interface.states)):
        if status := _load(model, snapshot, n, given[n] if given else NULL):
            return status
    for state in model.interface.states:
        for axis in range(len(state.input.axes)):
            if status := _check_axis(snapshot, state, axis):
                return status
        # Nothing tells when a state without rows got its value.
        if state.axis < 0 and (state.positions or (state.carried and not state.is_kept)):
            snapshot.shortest = max(longest(snapshot), 0)
    return 0


def create(model: Model, given: Array[DLTensor], result: Array[Snapshot]) -> int:
    """From a copy of `given`, which is null or has a pointer for each state."""
    if not (snapshot := _empty(model.interface)):
        return NO_MEMORY
    if status := _load_all(model, snapshot, given):
        delete(snapshot)
        return status
    result[0] = snapshot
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
