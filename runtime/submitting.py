"""The queue behind `Executable.submit`: dynamic batching that never waits for a batch to fill."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ..errors import ExecutionError
from .calls import Call, run_calls

if TYPE_CHECKING:
    from .executable import Executable

MAX_WAITING, MAX_TAKEN = 1024, 128

Outputs = Future[tuple[Any, ...]]


class CallQueue:
    """One thread runs all that waits, a chunk at a time. It ends when the queue is collected."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Outputs, Call] = {}
        """In the order of their arrival."""
        self._is_draining = False
        self._worker = ThreadPoolExecutor(1, "anyshape-submit")
        self._worker_id: int | None = None

    def put(self, executable: Executable, call: Call, future: Outputs) -> None:
        with self._changed:
            if threading.get_ident() != self._worker_id:  # A callback must not wait for itself.
                self._changed.wait_for(lambda: len(self._waiting) < MAX_WAITING)
            if not self._is_draining:
                try:
                    self._worker.submit(self._drain, executable)
                except RuntimeError as error:
                    raise ExecutionError(f"the call cannot be started: {error}") from None
                self._is_draining = True
            self._waiting[future] = call

    def _take(self, taken: dict[Outputs, Call], most: int) -> bool:
        """Adds the oldest calls to `taken`. A session's later calls stay, in their order."""
        sessions, found = {x.session for x in taken.values()}, []
        with self._changed:
            for future, call in self._waiting.items():
                if len(taken) + len(found) == most:
                    break
                if call.session is None or call.session not in sessions:
                    sessions.add(call.session)
                    found.append(future)
            calls = list(map(self._waiting.pop, found))
            self._is_draining = has_work = bool(taken or found)
            self._changed.notify_all()
        taken |= {x: call for x, call in zip(found, calls) if x.set_running_or_notify_cancel()}
        return has_work

    def _drain(self, executable: Executable) -> None:
        self._worker_id, taken = threading.get_ident(), {}
        while self._take(taken, MAX_TAKEN if executable._image.ragged else 1):
            _run_some(executable, taken)


def _run_some(executable: Executable, taken: dict[Outputs, Call]) -> None:
    """Ends the first calls, which run as one. Their sessions are free when the callbacks run."""
    futures = list(taken)
    try:
        results = run_calls(executable, list(taken.values()), is_partial=True)
    except Exception as error:
        del taken[futures[0]]
        futures[0].set_exception(error)
        return
    for future, outputs in zip(futures, results):
        del taken[future]
        future.set_result(outputs)
