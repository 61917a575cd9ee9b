"""Gives a snapshot memory that a call may write: its own (copy-on-write), and enough of it."""

from typing import cast

from . import blocks, rows, snapshots, system, tensors
from .language import NULL, WORD, Array, local
from .records import Block, Snapshot, Spec, State
from .rows import Rows
from .tensors import at, times

MIN_CAPACITY = 16


def _is_shared(snapshot: Snapshot, argument: Spec) -> bool:
    return blocks.is_shared(snapshot.blocks[argument.number])


def _move_group(snapshot: Snapshot, member: State, capacity: int) -> bool:
    """Gives all states of a group new blocks with their rows at the start, or gives none."""
    io = snapshot.io
    states = snapshot.interface.states
    capacity = max(capacity, MIN_CAPACITY)
    if not (fresh := cast(Array[Block], tensors.zeros(len(states) * WORD))):
        return False
    has_room = True
    for n, state in enumerate(states):
        if has_room and state.length is member.length:
            row = rows.view(local(Rows), state, at(io, state.buffer), 0, 1)
            fresh[n] = blocks.new_block(times(row.runs * row.width, capacity), True)
            has_room = fresh[n] is not NULL
    for n, state in enumerate(states):
        if not has_room:
            blocks.drop(fresh[n])
        elif fresh[n]:
            tensor = at(io, state.buffer)
            old = rows.visible(local(Rows), state, io)
            tensor.dims[state.axis] = capacity
            new = rows.view(local(Rows), state, tensor, 0, rows.length_of(state, io))
            new.data = fresh[n].data
            rows.copy(new, old)
            snapshots.replace(snapshot, state.buffer, fresh[n])
    if has_room and member.offset:
        at(io, member.offset).dims[0] = 0
    system.free(fresh)
    return has_room


def _resize_journal(snapshot: Snapshot, state: State, length: int) -> bool:
    """It is empty between calls."""
    positions = blocks.new_block(times(length, WORD), False)
    values = blocks.new_block(times(length, state.values.itemsize), False)
    if not positions or not values:
        blocks.drop(positions)
        blocks.drop(values)
        return False
    snapshots.replace(snapshot, state.positions, positions)
    snapshots.replace(snapshot, state.values, values)
    at(snapshot.io, state.positions).dims[0] = length
    at(snapshot.io, state.values).dims[0] = length
    return True


def grow(snapshot: Snapshot, state: State, needed: int) -> bool:
    """Doubles the capacity of a KV cache, or makes a journal long enough."""
    io = snapshot.io
    if not state.length:
        return _resize_journal(snapshot, state, needed)
    used = rows.length_of(state, io) if state.offset else at(io, state.buffer).dims[state.axis]
    return _move_group(snapshot, state, max(needed - rows.offset_of(state, io), 2 * used))


def shrink(snapshot: Snapshot) -> None:
    """A sliding window keeps only its window, and some room."""
    for state in snapshot.interface.states:
        length = rows.length_of(state, snapshot.io)
        if rows.offset_of(state, snapshot.io) > 2 * length + MIN_CAPACITY:
            _move_group(snapshot, state, 2 * length)


def own(snapshot: Snapshot, argument: Spec) -> bool:
    """Copies the argument's block, if it is shared."""
    if not _is_shared(snapshot, argument):
        return True
    tensor = at(snapshot.io, argument)
    size = tensors.byte_count(argument, tensor.dims)
    if not (block := blocks.new_block(size, False)):
        return False
    system.move(block.data, tensor.data, size)
    snapshots.replace(snapshot, argument, block)
    return True


def _own_counts(snapshot: Snapshot, counts: Spec) -> bool:
    if snapshot.blocks[counts.number]:
        return own(snapshot, counts)
    length = counts.axes[0].size
    if not (block := blocks.new_block(length * WORD, False)):
        return False
    system.clear(block.data, length * WORD)
    snapshots.replace(snapshot, counts, block)
    at(snapshot.io, counts).dims[0] = length
    return True


def _own_state(snapshot: Snapshot, state: State) -> bool:
    if state.positions:
        is_own = own(snapshot, state.buffer)
        return is_own and own(snapshot, state.positions) and own(snapshot, state.values)
    only_appends = snapshot.may_append and not state.backup
    if not state.length or only_appends or not _is_shared(snapshot, state.buffer):
        return True
    return _move_group(snapshot, state, 2 * rows.length_of(state, snapshot.io))


def unshare(snapshot: Snapshot) -> bool:
    """Copies what a call would write in place while another snapshot reads it."""
    for state in snapshot.interface.states:
        if not _own_state(snapshot, state):
            return False
    snapshot.may_append = True
    return not snapshot.interface.counts or _own_counts(snapshot, snapshot.interface.counts)
