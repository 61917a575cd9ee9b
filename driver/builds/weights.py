"""Gives compiled code its weights: the program's own, and those that recipes derive from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import cinn
from ...errors import ExecutionError, ModelError
from ...frontend.weights import DeferredArray, unread
from ...reference.interpreter import Interpreter
from ...runtime.signature import TensorSpec
from ...runtime.weights import lay_out
from .background import in_background
from .streaming import Compile, Streams, copy_rows

Array = np.ndarray[Any, Any]

THREADED_BYTES = 8 << 20
MAX_THREADS = 4
"""Each may hold the intermediate values of one piece of a weight."""


@contextmanager
def _refusing_out_of_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ExecutionError("out of memory for the weights") from None


class _Weights(dict[str, Array]):
    """Reads or derives a weight each time that it is asked for, so that none is held for long."""

    def __init__(
        self, given: Mapping[str, Array], recipes: Mapping[str, cinn.Derive], streams: Streams
    ) -> None:
        self._given, self._recipes, self._streams = given, recipes, streams

    def __contains__(self, name: object) -> bool:
        return name in self._recipes or name in self._given

    def __missing__(self, name: str) -> Array:
        if name in self._given:
            return self._given[name]
        if name not in self._recipes:
            raise ModelError(f'the weight "{name}" is missing')
        return Interpreter(self).derive(self._recipes[name])

    def _stored(self, spec: TensorSpec) -> Array | DeferredArray:
        found = unread(self._given, spec.name) if spec.name in self._given else self[spec.name]
        if (found.shape, found.dtype) != (spec.shape, spec.dtype):
            described = f"{found.dtype}{list(found.shape)}"
            raise ModelError(f'the weight "{spec.name}" is {described}, but is used as {spec}')
        return found

    def copy_to(self, spec: TensorSpec, array: Array) -> None:
        if spec.name in self._streams:
            sources = list(map(self._stored, self._streams.inputs(spec.name)))
            self._streams.fill(spec.name, sources, array)
        else:
            copy_rows(self._stored(spec), array)


@dataclass(frozen=True)
class Recipe:
    """The weights that some code reads, and the `cinn_op.derive` ops that make them."""

    specs: Sequence[TensorSpec]
    derived: ModuleOp
    compile: Compile | None = None
    """Makes native code for recipes with much arithmetic. Without it, NumPy does all."""

    @contextmanager
    def preparing(self, given: Mapping[str, Array]) -> Iterator[Callable[[], list[Array]]]:
        """Starts `prepare` in the background, and gives a function that waits for its result."""
        recipes = {x.props.name: x for x in self.derived.ops if isinstance(x, cinn.Derive)}
        recipes = {name: x for name, x in recipes.items() if name not in given}
        streamed = [x for x in self.specs if x.name in recipes]
        weights = _Weights(given, recipes, Streams(streamed, recipes, self.compile))
        with ExitStack() as stack:
            with _refusing_out_of_memory():
                arrays = stack.enter_context(lay_out(self.specs))
            most = MAX_THREADS if sum(x.nbytes for x in arrays) > THREADED_BYTES else 1
            with _refusing_out_of_memory():
                work = in_background(weights.copy_to, self.specs, arrays, most=most)
                copies = stack.enter_context(work)

            def wait() -> list[Array]:
                with _refusing_out_of_memory():
                    list(copies)
                return arrays

            yield wait

    def prepare(self, given: Mapping[str, Array]) -> list[Array]:
        """Aligned copies, so that a later change to `given` does not reach an executable."""
        with self.preparing(given) as wait:
            return wait()
