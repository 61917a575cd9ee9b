"""A compiled program, ready to be called."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, ShapeError
from . import artifact, frame, linking, system
from .files import replacing
from .forking import delaying_fork
from .image import Image
from .keys import Keys, without_key
from .session import Session, call_with_state
from .signature import TensorSpec, as_input, order_arguments

Array = np.ndarray[Any, Any]
_NONE: Mapping[str, Any] = {}


def thread_count(threads: int | None) -> int:
    """`threads`, or by default as many as this process may run at once."""
    if threads is None:
        return min(system.usable_cores(), frame.MAX_THREADS)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= frame.MAX_THREADS:
        raise InputError(f"threads must be from 1 to {frame.MAX_THREADS}, not {threads!r}")
    return int(threads)


def release_memory() -> None:
    """Gives back the buffers that are kept for later calls, on the CPU and the GPU."""
    linking.trim()
    if cuda := sys.modules.get(f"{__package__}.cuda.device"):
        cuda.release_memory()


class Executable:
    """Call it with arrays, by position, by name or in a dict. It returns a tuple of new arrays.

    It may be called from many threads at once and after `fork`, and it pickles.
    """

    def __init__(
        self,
        image: Image,
        weights: Sequence[Array],
        threads: int | None = None,
        seed: int | None = None,
    ) -> None:
        self._image, self._weights, self._threads = image, list(weights), thread_count(threads)
        self._artifact = artifact.Artifact(image, self._weights, threads and self._threads)
        self._inputs = without_key(image.inputs)
        self._is_random = len(self._inputs) < len(image.inputs)
        self.reseed(seed)
        self._recipe: Any = None
        """What the compiler needs to give this code other weights."""
        if image.target != "cpu":
            from .cuda.program import DeviceProgram

            self._run = DeviceProgram(image, self._weights).run
            return
        self._library = linking.link(image.code, [frame.ENTRY])
        self._addresses = np.array([x.ctypes.data for x in weights], np.uint64)
        specs = [*image.inputs, *image.outputs]
        table = [self._library[frame.ENTRY], self._addresses.ctypes.data, self._threads]
        table += [len(image.inputs), len(image.outputs), sum(len(x.shape) + 1 for x in specs)]
        table += [id(np.ndarray)]
        table += [word for x in specs for word in (id(x.dtype), len(x.shape))]
        self._run = linking.python_entry(np.array(table, np.uint64))

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._image.state.inputs if self._image.state else self._inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list((self._image.state or self._image).outputs)

    @property
    def threads(self) -> int:
        return self._threads

    def reseed(self, seed: int | None) -> None:
        """Starts the random numbers of the next calls from `seed`, or else from the system's."""
        self._keys = Keys(seed)
        self._artifact = self._artifact._replace(seed=self._keys.seed)

    @delaying_fork()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the code and the weights to one file, which `load_executable` opens."""
        with replacing(path) as file:
            artifact.write(file, self._artifact)

    def session(self, state: Mapping[str, Any] | None = None) -> Session:
        """Starts a series of calls, from the first value of each state by the name of its input.

        One that is left out starts as in the model, or as zeros with no rows.
        """
        if self._image.state is None:
            raise InputError("this executable has no state\n  help: compile it with state=")
        return Session(self, self._image.state, {} if state is None else state)

    def __call__(self, /, *args: Any, **named: Any) -> tuple[Array, ...]:
        if len(args) == 1 and type(args[0]) is dict and not named:
            args, named = (), args[0]
        if self._image.state:
            return call_with_state(self, self._image.state, args, named)
        return self._call(args, named)

    def _call(self, args: Sequence[Any], named: Mapping[str, Any] = _NONE) -> tuple[Array, ...]:
        if self._is_random:
            given = order_arguments(self._inputs, args, named)
            args, named = self._keys.inserted(self._image.inputs, given), _NONE
        try:
            result = None if named else self._run(*args)
            if type(result) is tuple:
                return result
            if result is None:
                specs = self._image.inputs
                if self._image.target != "cpu":
                    return self._run(*order_arguments(specs, args, named))
                given = zip(specs, order_arguments(specs, args, named))
                result = self._run(*[as_input(spec, x).view(spec.dtype) for spec, x in given])
        except ValueError as error:
            raise ShapeError(f"an output's shape needs more than 64 bits: {error}") from None
        if type(result) is tuple:
            return result
        status, first, second = result
        raise self._image.error(
            status, first, second, order_arguments(self._image.inputs, args, named)
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Executable ({inputs}) -> ({outputs})>"
