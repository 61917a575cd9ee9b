"""The phases of a call: `prepare`, a run, `stage`, and then `commit`. Until that, `undo` works."""

from typing import cast

from .. import frame
from . import blocks, calls, capacity, messages, rows, snapshots, system, tensors
from .language import NULL, WORD, Array, local
from .records import NO_MEMORY, Call, Message, Model, Snapshot, State, Tensor
from .rows import Rows
from .tensors import at


def _back_up(call: Call) -> int:
    for n, state in enumerate(call.model.interface.states):
        if state.backup:
            old = rows.replaceable(local(Rows), state, call.session.now.io)
            backup = system.alloc(call.frame, old.runs * old.width)
            if not backup:
                return messages.no_memory(old.runs * old.width)
            rows.copy(rows.packed(local(Rows), old, backup), old)
            call.backups[n] = backup
    return 0


def prepare(call: Call) -> int:
    """Puts the arguments into `io`, unless they are there."""
    if call.is_ready:
        return 0
    call.frame[frame.STATUS] = 0
    if session := call.session:
        if not capacity.unshare(session.now):
            return messages.fail(NO_MEMORY, "out of memory for the state of a session")
        system.move(call.io, session.now.io, call.model.interface.argument_words * WORD)
        session.call = call
    status = calls.bind_inputs(call) or (_back_up(call) if session else 0)
    call.is_ready = not status
    return status


def _counts(snapshot: Snapshot) -> Array[int]:
    return cast(Array[int], at(snapshot.io, snapshot.interface.counts).data)


def roll_back(call: Call) -> None:
    """Undoes what the call wrote in place."""
    now = call.session.now
    for n, state in enumerate(now.interface.states):
        if call.backups[n]:
            written = rows.replaceable(local(Rows), state, now.io)
            rows.copy(written, rows.packed(local(Rows), written, call.backups[n]))
            call.backups[n] = 0
        if state.positions:
            size = state.buffer.itemsize
            elements = at(now.io, state.buffer).data
            positions = cast(Array[int], at(now.io, state.positions).data)
            values = at(now.io, state.values).data
            for k in range(_counts(now)[state.journal]):
                system.move(elements + positions[k] * size, values + k * size, size)
            _counts(now)[state.journal] = 0
    call.session.call = NULL


def undo(call: Call) -> None:
    """The call can then be prepared again. Its frame still says why it failed."""
    if call.session and call.session.call is call:
        roll_back(call)
    snapshots.delete(call.next)
    system.abandon(call.frame)
    call.next = NULL
    call.is_ready = False


def lack_of_room(model: Model, words: Array[int]) -> Message:
    """The failure in the frame `words`, if more capacity mends it."""
    number = words[frame.STATUS] - frame.MESSAGES
    if number < 0 or not model.version.messages[number].cramped:
        return NULL
    return model.version.messages[number]


def make_room(call: Call, message: Message, needed: int) -> int:
    state = message.cramped
    if message.is_about_backup:
        at(call.session.now.io, state.backup).dims[0] = needed
        return 0
    needed = max(needed, capacity.MIN_CAPACITY)
    if capacity.grow(call.session.now, state, needed):
        return 0
    return messages.fail(
        NO_MEMORY, f'out of memory: "{state.input.name}" cannot grow to {needed:,}'
    )


def _begins_with(state: State, new: Tensor, io: Array[int]) -> bool:
    old = at(io, state.buffer)
    for axis in range(len(state.buffer.axes)):
        is_longer = axis == state.axis and new.dims[axis] > old.dims[axis]
        if new.dims[axis] != old.dims[axis] and not is_longer:
            return False
    start = rows.view(local(Rows), state, new, 0, rows.length_of(state, io))
    return rows.are_equal(start, rows.visible(local(Rows), state, io))


def _loses_past(call: Call) -> bool:
    """Whether the call did more to the state than add rows."""
    now = call.session.now
    for n, state in enumerate(now.interface.states):
        if state.positions and _counts(now)[state.journal]:
            return True
        if state.offset and at(call.io, state.new_offset).dims[0] != rows.offset_of(state, now.io):
            return True
        if call.backups[n]:
            written = rows.replaceable(local(Rows), state, now.io)
            if not rows.are_equal(written, rows.packed(local(Rows), written, call.backups[n])):
                return True
        is_unproved = state.carried and not state.is_kept
        if is_unproved and not _begins_with(state, at(call.io, state.carried), now.io):
            return True
    return False


def _advance(call: Call, state: State) -> bool:
    io = call.next.io
    if state.carried:
        result = at(call.io, state.carried)
        if not (block := blocks.around(result.data)):
            return False
        snapshots.replace(call.next, state.buffer, block)
        tensors.set_dims(at(io, state.buffer), state.buffer, result.dims)
    if state.length:
        at(io, state.length).dims[0] = at(call.io, state.new_length).dims[0]
    if state.offset:
        at(io, state.offset).dims[0] = at(call.io, state.new_offset).dims[0]
    if call.is_plain:
        call.outputs[state.output.number] = snapshots.value_of(state, io)
        return call.outputs[state.output.number] is not NULL
    return True


def stage(call: Call) -> int:
    """After a run that succeeded: gives the outputs, and makes the session's next snapshot."""
    status = calls.take_outputs(call)
    if status or not call.session:
        return status
    call.next = snapshots.clone(call.session.now)
    if not call.next:
        return NO_MEMORY
    call.next.may_append = True
    for state in call.model.interface.states:
        if not _advance(call, state):
            return NO_MEMORY
    if snapshots.longest(call.next) >= 0 and not call.is_plain and _loses_past(call):
        call.next.shortest = snapshots.longest(call.next)
    return 0


def commit(call: Call) -> None:
    """Cannot fail."""
    session = call.session
    snapshots.delete(session.now)
    session.now = call.next
    session.call = NULL
    call.next = NULL
    for state in call.model.interface.states:
        if state.positions:
            _counts(session.now)[state.journal] = 0
    capacity.shrink(session.now)
