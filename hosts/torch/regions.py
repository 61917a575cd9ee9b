"""Runs one compiled region on PyTorch's tensors, which it reads and writes where they lie."""

import operator
import threading
import weakref
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...dialects.function import entry_function
from ...dialects.graph.input_sizes import input_axes, solve_symbols
from ...dialects.graph.program import Program
from ...driver import compiler
from ...driver.targets import Target
from ...errors import ExecutionError, ShapeError
from ...frontend.torch.importer import traced
from ...frontend.torch.regions import Region, layout
from ...frontend.torch.tensors import Array, borrow
from ...runtime.executable import Executable
from ...runtime.forking import delaying_fork
from ...runtime.keys import Keys
from ...shape_infer import dim_expr as dx

Shape = tuple[int, ...]

_CACHED_CALLS = 256
_address = torch.Tensor.data_ptr
_shape = operator.attrgetter("shape")


class TorchExecutionError(ExecutionError, RuntimeError, IndexError):
    """Also has the classes that eager raises for a bad value, so that its handlers catch it."""


class TorchShapeError(ShapeError, RuntimeError, IndexError):
    """Also has the classes that eager raises for a bad size."""


class _TorchKeys(Keys):
    """From PyTorch's generator, so that `torch.manual_seed` repeats the numbers."""

    def entropy(self, call: int) -> bytes:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_()).to_bytes(8, "little")


class _Result(NamedTuple):
    dtype: torch.dtype
    order: list[int]
    """The axes from outermost to innermost, which is how the program gives them."""
    is_argument: bool
    """Whether the executable writes into a tensor that it is given."""

    def allocate(self, shape: Shape) -> torch.Tensor:
        """A tensor whose memory has `shape`, and which is no view."""
        size = [shape[self.order.index(axis)] for axis in range(len(shape))]
        return torch.empty_permuted(size, self.order, dtype=self.dtype, device="cpu")


class _Packed(NamedTuple):
    executable: Executable
    stamp: list[int]
    watchers: list[Any]


def _checksum(x: torch.Tensor) -> int:
    return zlib.crc32(borrow(x, (x.numel(),)).view(np.uint8).data)


def _stamp(weights: Sequence[torch.Tensor]) -> list[int]:
    """Changes with each write that PyTorch counts. Tensors from inference mode count none."""
    versions = (_checksum(x) if x.is_inference() else x._version for x in weights)
    return [*map(_address, weights), *versions]


class CompiledRegion:
    """Takes a region's weights, and then its other inputs, as tensors or arrays.

    PyTorch allocates the results, since a tensor over foreign memory could never be resized.
    Dynamo reuses a graph for all modules of one structure, so the weights differ between calls.
    """

    def __init__(self, region: Region, target: Target, threads: int) -> None:
        self._program, self._target, self._threads = region.program, target, threads
        self._weight_names = [node.name for node in region.weights]
        self._weight_shapes = [
            tuple(traced(node).shape[axis] for axis in layout(node) or range(traced(node).ndim))
            for node in region.weights
        ]
        self._frozen = region.frozen
        self._layouts = list(map(layout, region.outputs))
        self._symbols = solve_symbols(input_axes(entry_function(self._program.module)))
        self._result_specs = self._program.outputs
        self._results: list[_Result] = []
        self._executable: Executable | None = None
        self._packed: dict[tuple[int, ...], _Packed] = {}
        self._views: dict[tuple[int, ...], list[Array]] = {}
        self._result_shapes = lru_cache(_CACHED_CALLS)(self._find_result_shapes)
        self._lock = threading.Lock()

    def run(self, weights: Sequence[torch.Tensor], *inputs: Any) -> list[torch.Tensor]:
        tensors = [x.contiguous() if isinstance(x, torch.Tensor) else x for x in inputs]
        arrays = [borrow(x) if isinstance(x, torch.Tensor) else x for x in tensors]
        shapes = tuple(map(_shape, arrays))
        if self._frozen:
            executable = self._holding(weights)
        else:
            executable = self._executable or self._compile_once()
            arrays += self._borrow_weights(weights)
        results: list[Any] = []
        for result, shape in zip(self._results, self._result_shapes(shapes)):
            results.append(x := result.allocate(shape) if result.is_argument else None)
            if x is not None:
                arrays.append(borrow(x, shape))
        try:
            returned = iter(executable(*arrays))
        except ExecutionError as error:
            raise TorchExecutionError(*error.args) from None
        except ShapeError as error:
            raise TorchShapeError(*error.args) from None
        for n, result in enumerate(self._results):
            if not result.is_argument:
                array = next(returned)
                results[n] = result.allocate(array.shape)
                np.copyto(borrow(results[n], array.shape), array)
        return results

    def _borrow_weights(self, weights: Sequence[torch.Tensor]) -> list[Array]:
        """Dynamo guards their types and shapes, so their addresses say which arrays they are."""
        if (views := self._views.get(key := tuple(map(_address, weights)))) is None:
            if len(self._views) >= _CACHED_CALLS:
                self._views.clear()
            views = self._views[key] = list(map(borrow, weights, self._weight_shapes))
        return views

    def _find_result_shapes(self, shapes: tuple[Shape, ...]) -> list[Shape]:
        """Those of the results that are arguments. The executable checks them, and the inputs'."""
        sizes: dict[str, int] = {}
        for s in self._symbols:
            size = shapes[s.source.position][s.source.axis]
            sizes[str(s.symbol)] = max((size - dx.evaluate(s.offset, sizes)) // s.scale, 0)
        return [
            tuple(max(dx.evaluate(dim, sizes), 0) for dim in spec.shape if result.is_argument)
            for spec, result in zip(self._result_specs, self._results)
        ]

    def _compile(self, weights: dict[str, Array]) -> Executable:
        program = Program(self._program.module, {**self._program.weights, **weights})
        executable = compiler.build(program, self._target).executable(self._threads)
        executable._keys = _TorchKeys()
        returned = {x.name for x in executable.outputs}
        self._results = [
            _Result(
                getattr(torch, spec.dtype.name),
                order or list(range(len(spec.shape))),
                spec.name not in returned,
            )
            for spec, order in zip(self._result_specs, self._layouts)
        ]
        return executable

    def _compile_once(self) -> Executable:
        with delaying_fork(), self._lock:
            self._executable = self._executable or self._compile({})
            return self._executable

    def _holding(self, weights: Sequence[torch.Tensor]) -> Executable:
        """The executable that has packed copies of `weights`."""
        found = self._packed.get(key := tuple(map(id, weights)))
        if found and found.stamp == _stamp(weights):
            return found.executable
        with delaying_fork(), self._lock:
            packed, stamp = self._packed, _stamp(weights)
            arrays = dict(zip(self._weight_names, self._borrow_weights(weights), strict=True))
            if other := next(iter(list(packed.values())), None):
                executable = compiler.rebind(other.executable, {**self._program.weights, **arrays})
                executable._keys = other.executable._keys
            else:
                executable = self._compile(arrays)
            watchers = [weakref.ref(x, lambda _: packed.pop(key, None)) for x in weights]
            packed[key] = _Packed(executable, stamp, watchers)
            return executable
