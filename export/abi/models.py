"""Opens and closes a model: picks the code for this CPU, and checks the weights."""

from typing import cast

from ...runtime import frame
from ...runtime.abi import records, system
from ...runtime.abi.language import NULL, WORD, Array, address, place_of, size_of, symbol
from ...runtime.abi.messages import fail, is_null, say
from ...runtime.abi.records import MODEL_ERROR
from ...runtime.abi.tensors import zeros
from . import platform
from .tables import ABI, EXPORT, MAGIC, Build, Header, OpenModel, Weight

OPEN_MODELS = symbol("shared.models", Array[int])
WATCHES_FORKS = symbol("shared.watches_forks", Array[int])
DIGIT_WORDS = 4


def _runs_here(build: Build) -> bool:
    for feature in build.features:  # noqa: SIM110
        if not platform.has_feature(feature):
            return False
    return True


def _best_build() -> Build:
    """Null, with a message, if none fits."""
    for build in EXPORT.builds:
        if _runs_here(build):
            return build
    fail(records.UNSUPPORTED, "the model needs ")
    separator = ""
    for feature in EXPORT.builds[len(EXPORT.builds) - 1].features:
        if not platform.has_feature(feature):
            say(f"{separator}{feature.name}")
            separator = ", "
    say(", which this machine lacks\n  help: export it for older CPUs too, with --cpu")
    return NULL


def create(threads: int, result: Array[OpenModel]) -> int:
    """A model whose weights have no addresses yet."""
    if not result:
        return is_null("model")
    result[0] = NULL
    if not 0 <= threads <= frame.MAX_THREADS:
        return fail(
            records.INPUT_ERROR, f"threads must be from 1 to {frame.MAX_THREADS}, not {threads}"
        )
    if not (build := _best_build()):
        return records.UNSUPPORTED
    head = size_of(OpenModel) + DIGIT_WORDS * WORD
    if not (model := cast(OpenModel, zeros(head + len(build.weights) * WORD))):
        return records.NO_MEMORY
    model.interface = EXPORT.interface
    model.version = build.version
    model.build = build
    model.threads = threads or EXPORT.threads or min(platform.usable_cores(), frame.MAX_THREADS)
    model.users = 1
    model.weights = cast(Array[int], address(model) + head)
    model.seed = EXPORT.seed
    system.atomic_add(OPEN_MODELS, 1)
    if not system.atomic_swap(WATCHES_FORKS, 1):
        platform.watch_forks()
    result[0] = model
    return 0


def drop(model: OpenModel) -> None:
    """Frees the model with its last user."""
    if system.atomic_add(place_of(model.users), -1) != 1:
        return
    if model.pages:
        system.unmap_pages(model.pages, model.page_bytes)
    system.free(model)
    system.atomic_add(OPEN_MODELS, -1)
    system.trim()


def finish(status: int, result: Array[OpenModel]) -> int:
    if status:
        drop(result[0])
        result[0] = NULL
    return status


def check_header(name: str, header: Header, size: int) -> int:
    """`size` is that of the whole file."""
    if size >= WORD and header.magic != MAGIC:
        return fail(MODEL_ERROR, f"{name}: not the weights of an exported model")
    if size >= size_of(Header) and (header.abi != ABI or header.identity != EXPORT.identity):
        return fail(MODEL_ERROR, f"{name}: the weights of another model, or of another export")
    if size < EXPORT.file_bytes:
        fail(MODEL_ERROR, f"{name}: the weights are truncated: ")
        say(f"expected {EXPORT.file_bytes:,} bytes, but got {size:,}")
        return MODEL_ERROR
    return 0


def accumulate(sums: Array[int], words: Array[int], size: int) -> None:
    """Continues Fletcher's two sums, over 64-bit words."""
    low = sums[0]
    high = sums[1]
    for n in range(size // WORD):
        low += words[n]
        high += low
    sums[0] = low
    sums[1] = high


def check_sums(name: str, weight: Weight, sums: Array[int]) -> int:
    if sums[0] != weight.low_sum or sums[1] != weight.high_sum:
        return fail(MODEL_ERROR, f"{name}: the weights are damaged after byte {weight.offset:,}")
    return 0


def attach(model: OpenModel, name: str, memory: int, size: int) -> int:
    """Uses the weights where they lie, and reads only their header."""
    if not memory:
        return is_null("weights")
    if memory % WORD:
        return fail(records.INPUT_ERROR, f"{name}: the address must be a multiple of {WORD}")
    if status := check_header(name, cast(Header, memory), size):
        return status
    for n, weight in enumerate(model.build.weights):
        model.weights[n] = memory + weight.offset
    return 0
