"""A compiled program, ready to be called."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from ..errors import Error, InputError
from . import artifact, frame, linking, system
from .calls import call_of, map_calls
from .client import Engine, NativeEngine
from .files import replacing
from .forking import PerProcess, delaying_fork
from .image import Image
from .keys import Keys, without_key
from .session import Session
from .signature import TensorSpec
from .submitting import CallQueue

Array = np.ndarray[Any, Any]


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
        self._queue = PerProcess(CallQueue)
        self.reseed(seed)
        self._recipe: Any = None
        """What the compiler needs to give this code other weights."""
        native = NativeEngine(image, self._weights, self._threads)
        self._engine: Engine = native
        if image.target != "cpu":
            from .cuda.engine import DeviceEngine

            self._engine = DeviceEngine(image, self._weights, native)
        self._run = self._engine.run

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
        if not named and (outputs := self._run(*args)) is not None:
            return outputs
        call = call_of(self, args, named)
        outputs = self._engine.step(None, call.key, *call.inputs)
        assert outputs is not None
        return outputs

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
            call = call_of(self, args, named, session)
            copies = [x.copy() if isinstance(x, np.ndarray) else x for x in call.inputs]
            self._queue().put(self, call._replace(inputs=copies), future)
        except Error as error:
            future.set_exception(error)
        return future

    def _next_key(self) -> Array | None:
        """The hidden input of the next call, if the program draws random numbers."""
        return self._keys.draw() if self._is_random else None

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Executable ({inputs}) -> ({outputs})>"
