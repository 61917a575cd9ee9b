"""The reference-counted memory of states."""

from typing import cast

from . import system, tensors
from .language import NULL, address, place_of, size_of
from .messages import no_memory
from .records import Block

MIN_MAPPED = 1 << 16


def new_block(size: int, has_spare_rows: bool) -> Block:
    """Null, with a message, if there is no memory.

    With spare rows it is a mapping of its own, so that they take no memory until they are written.
    """
    if not (block := cast(Block, tensors.zeros(size_of(Block)))):
        return NULL
    block.users = 1
    if has_spare_rows and size >= MIN_MAPPED:
        block.mapped_bytes = size
        block.data = system.map_pages(size)
    else:
        block.data = tensors.new_buffer(size)
    if block.data:
        return block
    system.free(block)
    no_memory(size)
    return NULL


def around(buffer: int) -> Block:
    """Takes `buffer` from the run that owns it, unless that gives null with a message."""
    if block := cast(Block, tensors.zeros(size_of(Block))):
        system.disown(buffer)
        block.users = 1
        block.data = buffer
    return block


def share(block: Block) -> None:
    if block:
        system.atomic_add(place_of(block.users), 1)


def is_shared(block: Block) -> bool:
    return address(block) != 0 and system.atomic_add(place_of(block.users), 0) > 1


def drop(block: Block) -> None:
    if not block or system.atomic_add(place_of(block.users), -1) > 1:
        return
    if block.mapped_bytes:
        system.unmap_pages(block.data, block.mapped_bytes)
    else:
        system.release(block.data)
    system.free(block)
