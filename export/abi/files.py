"""Reads the weights from a file, into memory of the model's own."""

from typing import cast

from ...runtime.abi import records, system
from ...runtime.abi.language import Array, Bytes, Int32, Pointer, local, native, scratch, size_of
from ...runtime.abi.messages import fail, is_null
from ...runtime.abi.records import MODEL_ERROR
from . import models, platform
from .tables import ALIGNMENT, Header, OpenModel, Weight

SEEK_SET, SEEK_END = 0, 2
HUGE_PAGE = 1 << 21
CHUNK = 1 << 18
"""Small enough that a chunk is still in the CPU's cache when it is checksummed."""


def _system_error(path: str) -> int:
    number = cast(Bytes, platform.errno_address())
    cause = cast(str, platform.strerror(number[0] | number[1] << 8))
    return fail(MODEL_ERROR, f"{path}: {cause}")


def _read_weight(path: str, file: int, weight: Weight, target: int) -> int:
    if platform.seek(file, weight.offset, SEEK_SET) != weight.offset:
        return _system_error(path)
    sums = scratch(2)
    done = 0
    while done < weight.size:
        size = min(CHUNK, weight.size - done)
        if platform.fread(target + done, 1, size, file) != size:
            if platform.ferror(file):
                return _system_error(path)
            return fail(MODEL_ERROR, f"{path}: the weights were truncated while they were read")
        models.accumulate(sums, cast(Array[int], target + done), size)
        done += size
    return models.check_sums(path, weight, sums)


def _read(model: OpenModel, path: str, file: int) -> int:
    header = local(Header)
    platform.fread(header, 1, size_of(Header), file)
    if platform.ferror(file) or (size := platform.seek(file, 0, SEEK_END)) < 0:
        return _system_error(path)
    if status := models.check_header(path, header, size):
        return status
    total = 0
    for weight in model.build.weights:
        total += weight.size
    step = HUGE_PAGE if total >= HUGE_PAGE else ALIGNMENT
    model.page_bytes = total + step
    model.pages = system.map_pages(model.page_bytes)
    if not model.pages:
        return fail(records.NO_MEMORY, f"{path}: out of memory for the weights")
    target = model.pages + (-model.pages & step - 1)
    if step == HUGE_PAGE:
        platform.prefer_huge_pages(target, total & -HUGE_PAGE)
    for n, weight in enumerate(model.build.weights):
        if status := _read_weight(path, file, weight, target):
            return status
        model.weights[n] = target
        target += weight.size
    return 0


def _load(model: OpenModel, path: str) -> int:
    if not path:
        return is_null("weights_path")
    if not (file := platform.open_file(path)):
        return _system_error(path)
    status = _read(model, path, file)
    platform.fclose(file)
    return status


@native("api.open")
def open_path(path: str, threads: Int32, result: Array[OpenModel]) -> Int32:
    return models.create(threads, result) or models.finish(_load(result[0], path), result)


@native("api.open_memory")
def open_memory(weights: Pointer, size: int, threads: Int32, result: Array[OpenModel]) -> Int32:
    if status := models.create(threads, result):
        return status
    return models.finish(models.attach(result[0], "the mapped weights", weights, size), result)
