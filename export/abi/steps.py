"""One call of a session, in two phases: `attempt`, and then `commit` or `roll_back`."""

from typing import cast

from ...runtime import frame
from . import calls, messages, rows, states, system, tensors
from .language import WORD, Array, local
from .records import INTERFACE, NO_MEMORY, Call, DLTensor, Session, State, Tensor
from .rows import Rows
from .tensors import at, times

MIN_CAPACITY = 16


def _back_up(session: Session, call: Call) -> int:
    for n, state in enumerate(INTERFACE.states):
        if state.backup:
            old = rows.replaceable(local(Rows), state, session.io)
            call.backups[n] = system.alloc(call.frame, old.runs * old.width)
            if not call.backups[n]:
                return messages.report(call)
            rows.copy(rows.packed(local(Rows), old, call.backups[n]), old)
    return 0


def _counts(session: Session) -> Array[int]:
    return cast(Array[int], at(session.io, INTERFACE.counts).data)


def roll_back(session: Session, call: Call) -> None:
    """Undoes what the call wrote in place."""
    for n, state in enumerate(INTERFACE.states):
        if call.backups[n]:
            now = rows.replaceable(local(Rows), state, session.io)
            rows.copy(now, rows.packed(local(Rows), now, call.backups[n]))
            call.backups[n] = 0
        if state.positions:
            size = state.buffer.itemsize
            elements = at(session.io, state.buffer).data
            positions = cast(Array[int], at(session.io, state.positions).data)
            values = at(session.io, state.values).data
            for k in range(_counts(session)[state.journal]):
                system.move(elements + positions[k] * size, values + k * size, size)
            _counts(session)[state.journal] = 0


def _replace_buffer(tensor: Tensor, buffer: int) -> None:
    if tensor.data:
        system.release(tensor.data)
    tensor.data = buffer


def _move_group(io: Array[int], member: State, capacity: int) -> bool:
    """Gives all states of a group new buffers with their rows at the start, or gives none."""
    capacity = max(capacity, MIN_CAPACITY)
    if not (buffers := cast(Array[int], tensors.zeros(len(INTERFACE.states) * WORD))):
        return False
    has_room = True
    for n, state in enumerate(INTERFACE.states):
        if has_room and state.length is member.length:
            row = rows.view(local(Rows), state, at(io, state.buffer), 0, 1)
            buffers[n] = tensors.new_buffer(times(row.runs * row.width, capacity))
            has_room = buffers[n] != 0
    for n, state in enumerate(INTERFACE.states):
        if buffers[n] and not has_room:
            system.release(buffers[n])
        elif buffers[n]:
            tensor = at(io, state.buffer)
            old = rows.visible(local(Rows), state, io)
            tensor.dims[state.axis] = capacity
            new = rows.view(local(Rows), state, tensor, 0, rows.length_of(state, io))
            new.data = buffers[n]
            rows.copy(new, old)
            _replace_buffer(tensor, buffers[n])
    if has_room and member.offset:
        at(io, member.offset).dims[0] = 0
    system.free(buffers)
    return has_room


def _grow(io: Array[int], state: State, needed: int) -> bool:
    """Doubles the capacity of a KV cache, or makes a journal long enough."""
    if state.length:
        used = rows.length_of(state, io) if state.offset else at(io, state.buffer).dims[state.axis]
        return _move_group(io, state, max(needed - rows.offset_of(state, io), 2 * used))
    if not (positions := tensors.new_buffer(times(needed, WORD))):
        return False
    if not (values := tensors.new_buffer(times(needed, state.values.itemsize))):
        system.release(positions)
        return False
    _replace_buffer(at(io, state.positions), positions)
    _replace_buffer(at(io, state.values), values)
    at(io, state.positions).dims[0] = needed
    at(io, state.values).dims[0] = needed
    return True


def _make_room(session: Session, call: Call) -> int:
    """0 if the call failed for want of capacity, which it now has."""
    number = call.frame[frame.STATUS] - frame.MESSAGES
    if number < 0 or not (state := call.model.version.messages[number].cramped):
        return messages.report(call)
    needed = call.frame[frame.SECOND]
    if call.model.version.messages[number].is_about_backup:
        at(session.io, state.backup).dims[0] = needed
        return 0
    needed = max(needed, MIN_CAPACITY)
    if _grow(session.io, state, needed):
        return 0
    return messages.fail(
        NO_MEMORY, f'out of memory: "{state.input.name}" cannot grow to {needed:,}'
    )


def attempt(session: Session, call: Call, inputs: DLTensor, has_states: bool) -> int:
    while True:
        system.move(call.io, session.io, INTERFACE.argument_words * WORD)
        if status := calls.bind_inputs(call, inputs, has_states) or _back_up(session, call):
            return status
        if calls.launch(call):
            return 0
        roll_back(session, call)
        if status := _make_room(session, call):
            return status
        system.abandon(call.frame)
        call.frame[frame.STATUS] = 0


def _begins_with(state: State, new: Tensor, io: Array[int]) -> bool:
    old = at(io, state.buffer)
    for axis in range(len(state.buffer.axes)):
        is_longer = axis == state.axis and new.dims[axis] > old.dims[axis]
        if new.dims[axis] != old.dims[axis] and not is_longer:
            return False
    start = rows.view(local(Rows), state, new, 0, rows.length_of(state, io))
    return rows.are_equal(start, rows.visible(local(Rows), state, io))


def _loses_past(session: Session, call: Call) -> bool:
    """Whether the call did more to the state than add rows."""
    io = session.io
    for n, state in enumerate(INTERFACE.states):
        if state.positions and _counts(session)[state.journal]:
            return True
        if state.offset and at(call.io, state.new_offset).dims[0] != rows.offset_of(state, io):
            return True
        if call.backups[n]:
            now = rows.replaceable(local(Rows), state, io)
            if not rows.are_equal(now, rows.packed(local(Rows), now, call.backups[n])):
                return True
        is_unproved = state.carried and not state.is_kept
        if is_unproved and not _begins_with(state, at(call.io, state.carried), io):
            return True
    return False


def commit(session: Session, call: Call) -> None:
    """Cannot fail."""
    io = session.io
    loses_past = states.longest(io) >= 0 and _loses_past(session, call)
    for state in INTERFACE.states:
        if state.carried:
            result = at(call.io, state.carried)
            system.disown(result.data)
            _replace_buffer(at(io, state.buffer), result.data)
            tensors.set_dims(at(io, state.buffer), state.buffer, result.dims)
        if state.length:
            at(io, state.length).dims[0] = at(call.io, state.new_length).dims[0]
        if state.offset:
            at(io, state.offset).dims[0] = at(call.io, state.new_offset).dims[0]
        if state.positions:
            _counts(session)[state.journal] = 0
    if loses_past:
        session.shortest = states.longest(io)
    for state in INTERFACE.states:  # A sliding window keeps only its window, and some room.
        length = rows.length_of(state, io)
        if rows.offset_of(state, io) > 2 * length + MIN_CAPACITY:
            _move_group(io, state, 2 * length)
