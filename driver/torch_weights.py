"""Keeps an executable's packed weights in step with the tensors that they were packed from."""

import ctypes
import operator
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from ..frontend.program import Program
from ..frontend.torch.importer import traced
from ..frontend.torch.tensors import Array, as_array
from ..runtime.executable import Executable
from . import compiler

_SAMPLES = 16
_COMPARED_BYTES = 16 << 10
_version = operator.attrgetter("_version")
_address = torch.Tensor.data_ptr


def choose_weights(nodes: Sequence[Node], tensors: Sequence[Any], facts: Any) -> set[Node]:
    """The placeholders worth holding as constants: parameters, and batch norm's statistics.

    Other buffers are often state that changes from call to call, and a table is best read in place.
    """

    def gains(node: Node, x: Any) -> bool:
        uses = {user.target for user in node.users}
        if type(x) is torch.nn.Parameter:
            return uses != {torch.ops.aten.embedding.default}
        return torch.ops.aten._native_batch_norm_legit_no_training.default in uses

    steady = set(facts.static_input_indices).difference(facts.mutated_inp_runtime_indices)
    return {
        nodes[n]
        for n in steady
        if gains(nodes[n], tensors[n]) and all(type(size) is int for size in traced(nodes[n]).shape)
    }


def _sampled_addresses(x: Array) -> Array:
    """Those of the bytes of the first element, the last, and others that are spread between."""
    spread = np.append(np.arange(_SAMPLES - 1) * (5**0.5 - 1) / 2 % 1, 1)
    index = np.unravel_index((spread * (x.size - 1)).round().astype(np.intp), x.shape)
    return (x.ctypes.data + np.dot(x.strides, index)[:, None] + np.arange(x.itemsize)).ravel()


class _Contents:
    """Notices writes through `.data` or NumPy, which PyTorch does not count.

    Small arrays are compared whole, and large ones at a few elements, which one gather reads.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays  # Keeps the addresses valid.
        self._whole, places = [], []
        for x in arrays:
            if x.nbytes <= _COMPARED_BYTES and x.flags.c_contiguous:
                self._whole.append(x.reshape(-1).view(np.uint8).data)
            else:
                places.append(_sampled_addresses(x))
        addresses = np.concatenate(places) if places else np.zeros(0, np.intp)
        low, end = (int(addresses.min()), int(addresses.max()) + 1) if places else (1, 1)
        span = (ctypes.c_uint8 * (end - low)).from_address(low)
        self._memory, self._offsets = np.frombuffer(memoryview(span), np.uint8), addresses - low
        self._seen = self._read()

    def _read(self) -> bytes:
        return b"".join([*self._whole, self._memory[self._offsets].data])

    def unchanged(self) -> bool:
        return self._read() == self._seen


class _Bound(NamedTuple):
    executable: Executable
    stamp: list[int]
    contents: _Contents
    watchers: list[Any]


def _stamp(weights: Sequence[torch.Tensor]) -> list[int]:
    try:
        return [*map(_address, weights), *map(_version, weights)]
    except RuntimeError:  # Tensors that were made in inference mode count no writes.
        return [*map(_address, weights), *(x._version for x in weights if not x.is_inference())]


class Executables:
    """One program's code, with each set of weights that it is called with.

    Dynamo reuses a graph for every module of the same structure, such as the layers of a model.
    """

    def __init__(self, program: Program, names: Sequence[str], threads: int) -> None:
        self._program, self._names, self._threads = program, names, threads
        self._bound: dict[tuple[int, ...], _Bound] = {}
        self._lock = threading.Lock()

    def holding(self, *weights: torch.Tensor) -> Executable:
        """The executable for these weights, as they are now."""
        found = self._bound.get(key := tuple(map(id, weights)))
        if found and (
            not weights or (found.stamp == _stamp(weights) and found.contents.unchanged())
        ):
            return found.executable
        with self._lock:
            return self._bind(key, weights)

    def _bind(self, key: tuple[int, ...], weights: Sequence[torch.Tensor]) -> Executable:
        arrays, bound = list(map(as_array, weights)), self._bound
        stamp, contents = _stamp(weights), _Contents(arrays)
        named = self._program.weights | dict(zip(self._names, arrays, strict=True))
        if other := next(iter(list(bound.values())), None):
            executable = compiler.rebind(other.executable, named)
        else:
            program = Program(self._program.module, named)
            executable = compiler.compile(program, threads=self._threads)
        watchers = [weakref.ref(x, lambda _: bound.pop(key, None)) for x in weights]
        bound[key] = _Bound(executable, stamp, contents, watchers)
        return executable
