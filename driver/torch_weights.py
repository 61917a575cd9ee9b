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
_version = operator.attrgetter("_version")
_address = torch.Tensor.data_ptr


def choose_weights(nodes: Sequence[Node], tensors: Sequence[Any], facts: Any) -> set[Node]:
    """The placeholders worth holding as constants: parameters, and batch norm's statistics.

    Other buffers are often state, which changes from call to call.
    """
    norm = torch.ops.aten._native_batch_norm_legit_no_training.default
    return {
        node
        for position, (node, x) in enumerate(zip(nodes, tensors, strict=True))
        if position in facts.static_input_indices
        and position not in facts.mutated_inp_runtime_indices
        and (type(x) is torch.nn.Parameter or any(user.target is norm for user in node.users))
        and all(isinstance(size, int) for size in traced(node).shape)
    }


class _Samples:
    """A few elements of each array, read at once. PyTorch does not count writes through `.data`."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays  # Keeps the addresses valid.
        spread = np.append(np.arange(_SAMPLES - 1) * (5**0.5 - 1) / 2 % 1, 1)
        places = []
        for x in (np.atleast_1d(x) for x in arrays if x.size):
            index = np.unravel_index((spread * (x.size - 1)).round().astype(np.intp), x.shape)
            starts = x.ctypes.data + np.dot(x.strides, index)
            places.append((starts[:, None] + np.arange(x.itemsize)).ravel())
        addresses = np.concatenate(places or [np.zeros(0, np.intp)])
        low, high = (int(addresses.min()), int(addresses.max())) if places else (1, 0)
        span = (ctypes.c_uint8 * (high + 1 - low)).from_address(low)
        self._memory, self._offsets = np.frombuffer(span, np.uint8), addresses - low
        self._seen = self._memory[self._offsets].tobytes()

    def unchanged(self) -> bool:
        return self._memory[self._offsets].tobytes() == self._seen


class _Bound(NamedTuple):
    executable: Executable
    stamp: list[int]
    samples: _Samples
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
            not weights or (found.stamp == _stamp(weights) and found.samples.unchanged())
        ):
            return found.executable
        with self._lock:
            return self._bind(key, weights)

    def _bind(self, key: tuple[int, ...], weights: Sequence[torch.Tensor]) -> Executable:
        arrays, bound = list(map(as_array, weights)), self._bound
        stamp, samples = _stamp(weights), _Samples(arrays)
        named = self._program.weights | dict(zip(self._names, arrays, strict=True))
        if other := next(iter(list(bound.values())), None):
            executable = compiler.rebind(other.executable, named)
        else:
            program = Program(self._program.module, named)
            executable = compiler.compile(program, threads=self._threads)
        watchers = [weakref.ref(x, lambda _: bound.pop(key, None)) for x in weights]
        bound[key] = _Bound(executable, stamp, samples, watchers)
        return executable
