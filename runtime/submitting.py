"""The queue behind `Executable.submit`: dynamic batching that never waits for a batch to fill."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ..errors import ExecutionError
from .calls import Call, Chunk, commit_calls, holding, run_together

if TYPE_CHECKING:
    from .executable import Executable

MAX_WAITING = 1024

Outputs = Future[tuple[Any, ...]]


class CallQueue:
    """One thread runs all that waits, a chunk at a time. It ends when the queue is collected."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Call, Outputs] = {}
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
            self._waiting[call] = future

    def _take(self, executable: Executable) -> dict[Call, Outputs]:
        """The oldest calls that fit a chunk. A session's later calls stay, in their order."""
        chunk, sessions = Chunk(executable), set()
        with self._changed:
            for call in self._waiting:
                if call.session is None or call.session not in sessions:
                    if not chunk.add(call):
                        break
                    sessions.add(call.session)
            self._is_draining = bool(chunk.calls)
            self._changed.notify_all()
            return {call: self._waiting.pop(call) for call in chunk.calls}

    def _drain(self, executable: Executable) -> None:
        self._worker_id = threading.get_ident()
        while taken := self._take(executable):
            _run(executable, {x: y for x, y in taken.items() if y.set_running_or_notify_cancel()})


def _run(executable: Executable, futures: dict[Call, Outputs]) -> None:
    """The sessions are free again when a future's callbacks run."""
    calls, failure = list(futures), None

    def run() -> None:
        run_together(executable, calls, stop_at_error=False)
        commit_calls(calls)

    try:
        holding([x.session for x in calls], run)
    except Exception as error:
        failure = error
    for call, future in futures.items():
        if error := call.error or failure:
            future.set_exception(error)
        else:
            future.set_result(call.outputs)
