"""A compiled program, ready to be called."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from ..errors import Error, InputError, ShapeError
from . import artifact, frame, linking, system
from .calls import Call, map_calls
from .files import replacing
from .forking import PerProcess, delaying_fork
from .image import Image
from .keys import KEY, Keys, without_key
from .ragged import RaggedEntry
from .session import Session, session_for_call, with_state
from .signature import TensorSpec, as_input, order_arguments
from .submitting import CallQueue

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


def _entry(
    head: Sequence[int], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> Callable[..., Any]:
    """`head` has the addresses of a function and of its weights, and the number of threads."""
    specs = [*inputs, *outputs]
    table = [*head, len(inputs), len(outputs), sum(len(x.shape) + 1 for x in specs), id(np.ndarray)]
    table += [word for x in specs for word in (id(x.dtype), len(x.shape))]
    return linking.python_entry(np.array(table, np.uint64))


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
        self._key_position = [*(x.name for x in image.inputs), KEY.name].index(KEY.name)
        self._queue = PerProcess(CallQueue)
        self._ragged: RaggedEntry | None = None
        self.reseed(seed)
        self._recipe: Any = None
        """What the compiler needs to give this code other weights."""
        if image.target != "cpu":
            from .cuda.program import DeviceProgram

            self._run = DeviceProgram(image, self._weights).run
            return
        entries = [frame.ENTRY, frame.RAGGED_ENTRY] if image.ragged else [frame.ENTRY]
        self._library = linking.link(image.code, entries)
        self._addresses = np.array([x.ctypes.data for x in weights], np.uint64)
        shared = self._addresses.ctypes.data, self._threads
        self._run = _entry([self._library[frame.ENTRY], *shared], image.inputs, image.outputs)
        if image.ragged:
            head = [self._library[frame.RAGGED_ENTRY], *shared]
            self._ragged = RaggedEntry(image, partial(_entry, head))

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

    def export(
        self,
        path: str | os.PathLike[str],
        target: str = "cpu",
        *,
        triple: str | None = None,
        cpu: str | None = None,
    ) -> list[os.PathLike[str]]:
        """Writes files that run without Python, and gives their paths: `path` with `.h`, `.o` and
        `.weights`, or for the target `"wasm"` with `.mjs`, `.d.mts`, `.wasm` and `.weights`.

        `triple` names another machine. `cpu` lists instruction sets, as in `"avx2,avx512"`.
        """
        # The code is generated again, so this alone of the methods loads the compiler.
        files = importlib.import_module("..export.files", __package__)
        return files.export_artifact(self._artifact, path, target, triple, cpu)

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
            session, given = session_for_call(self, self._image.state, args, named)
            return with_state(session, session(**given))
        if self._is_random:
            given = order_arguments(self._inputs, args, named)
            return self._enter(self._with_key(given, self._next_key()))
        return self._enter(args, named)

    def map(
        self,
        calls: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        sessions: Iterable[Session | None] | None = None,
    ) -> list[tuple[Array, ...]]:
        """The outputs of each call, which is a tuple or a dict of inputs, as from a loop.

        With `sessions`, each call steps its own. The error of the first call that fails names its
        index, and leaves every session as it was. With `ragged=True`, the calls run as one.
        """
        return map_calls(self, calls, sessions)

    def submit(
        self, /, *args: Any, session: Session | None = None, **named: Any
    ) -> Future[tuple[Array, ...]]:
        """A future of the call's outputs. Calls that arrive while others run are run together next.

        It copies the inputs, and blocks while the queue is full. A session's calls stay in order.
        """
        future: Future[tuple[Array, ...]] = Future()
        try:
            call = Call(self, args, named, session)
            call.copy_inputs()
            self._queue().put(self, call, future)
        except Error as error:
            future.set_exception(error)
        return future

    def _next_key(self) -> list[Array]:
        """The hidden input of the next call, if the program draws random numbers."""
        return self._keys.inserted([KEY], []) if self._is_random else []

    def _with_key(self, args: list[Any], key: list[Array]) -> list[Any]:
        return [*args[: self._key_position], *key, *args[self._key_position :]] if key else args

    def _enter(self, args: Sequence[Any], named: Mapping[str, Any] = _NONE) -> tuple[Array, ...]:
        """Runs the compiled function on all of its inputs."""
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
