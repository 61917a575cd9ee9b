"""WebAssembly's heap, and the functions that only `templates/module.mjs` calls."""

from dataclasses import dataclass
from typing import cast

from ...runtime.abi.language import NULL, Array, Int32, Pointer, address, native, scratch, symbol
from . import api, models
from .tables import ALIGNMENT, EXPORT, Feature, OpenModel

PAGE = 1 << 16
MAX_BYTES = (1 << 32) - PAGE
MIN_GROWTH = 16
"""In pages."""
LOW_HALF = 0xFFFFFFFF


@dataclass
class Block:
    """Lies in the `ALIGNMENT` bytes before its memory. The free ones are listed by address."""

    size: int
    next: "Block"


FREE = symbol("wasm.heap", Block)
"""The head of that list."""


@native("wasm.grow")
def grow(pages: Int32) -> Int32: ...  # Gives the old number of pages, or -1.


@native("free")
def free(memory: Pointer) -> None:
    """Joins the block with its free neighbours."""
    if not memory:
        return
    block = cast(Block, address(memory) - ALIGNMENT)
    before = FREE
    while before.next and address(before.next) < address(block):
        before = before.next
    block.next = before.next
    before.next = block
    _join_next(block)
    _join_next(before)


def _join_next(block: Block) -> None:
    if address(block) + block.size == address(block.next):
        block.size += block.next.size
        block.next = block.next.next


@native("wasm.pages")
def page_count() -> Int32: ...


def _extend(size: int) -> bool:
    """Grows the memory until its last free block has `size` bytes."""
    last = FREE
    while last.next:
        last = last.next
    end = page_count() * PAGE
    lacking = size - last.size if address(last) + last.size == end else size
    pages = max((lacking + PAGE - 1) // PAGE, MIN_GROWTH)
    if end + pages * PAGE > MAX_BYTES or grow(pages) < 0:
        return False
    cast(Block, end).size = pages * PAGE
    free(end + ALIGNMENT)
    return True


@native("malloc")
def malloc(size: int) -> Pointer:
    """First fit."""
    if not 0 <= size <= MAX_BYTES:
        return NULL
    size = size + 2 * ALIGNMENT - 1 & -ALIGNMENT
    before = FREE
    while before.next and before.next.size < size:
        before = before.next
    if not (block := before.next):
        return malloc(size - ALIGNMENT) if _extend(size) else NULL
    before.next = block.next
    if block.size > size:
        rest = cast(Block, address(block) + size)
        rest.size = block.size - size
        rest.next = block.next
        before.next = rest
        block.size = size
    return address(block) + ALIGNMENT


@native("wasm.high_product")
def high_product(a: int, b: int) -> int:
    """The upper 64 bits of an unsigned product."""
    middle = (a >> 32) * (b & LOW_HALF) + ((a & LOW_HALF) * (b & LOW_HALF) >> 32)
    other = (a & LOW_HALF) * (b >> 32) + (middle & LOW_HALF)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32)


@native("system.map")
def map_pages(size: int) -> Pointer:
    return malloc(size)


@native("system.unmap")
def unmap_pages(pages: Pointer, size: int) -> None:
    free(pages)


@native("system.prefer_huge_pages")
def prefer_huge_pages(pages: Pointer, size: int) -> None:
    """All pages have one size."""


@native("system.yield")
def yield_thread() -> None:
    """There is no other thread."""


@native("system.sleep")
def sleep(seconds: Int32) -> None:
    """Only a thread that never starts would call it."""


@native("system.watch_forks")
def watch_forks() -> None:
    """There is no fork."""


@native("pool.generation")
def fork_count() -> int:
    return 0


@native("system.cores")
def usable_cores() -> int:
    return 1


@native("system.has")
def has_feature(feature: Feature) -> bool:
    """An engine without SIMD refuses the whole module."""
    return True


@native("system.entropy")
def entropy() -> int:
    return random_word()


@native("wasm.random")
def random_word() -> int: ...


@native("api.identity")
def identity() -> int:
    return EXPORT.identity


@native("api.allocate")
def allocate(size: int) -> int:
    return malloc(size)


@native("api.free")
def deallocate(memory: int) -> None:
    free(memory)


@native("api.delete")
def delete(tensor: int) -> None:
    api.delete(tensor)


def _verify(model: OpenModel, name: str) -> int:
    for n, weight in enumerate(model.build.weights):
        sums = scratch(2)
        models.accumulate(sums, cast(Array[int], model.weights[n]), weight.size)
        if status := models.check_sums(name, weight, sums):
            return status
    return 0


@native("api.open")
def open_read(name: str, weights: int, size: int, result: Array[OpenModel]) -> Int32:
    """JavaScript has read the file `name` into `weights`."""
    if status := models.create(1, result):
        return status
    status = models.attach(result[0], name, weights, size) or _verify(result[0], name)
    return models.finish(status, result)
