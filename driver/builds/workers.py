"""Spreads work in Python over the cores, in forked copies of this process.

A copy starts with all modules and all IR, so only results are sent. The processes take numbers from
one pipe until it is empty, so none outlives its work, even if the parent is killed.
"""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Pipe, wait
from typing import Any, TypeVar

from ...runtime.executable import thread_count
from ...runtime.forking import may_fork_at_once
from ...runtime.headroom import has_headroom
from .background import THREADS_HEADROOM

T = TypeVar("T")

ITEMS_PER_PROCESS = 6
"""Fewer do not pay for a fork."""
MAX_PROCESSES = 8
MAX_SHARED = 2048
"""So many numbers fit the smallest pipe. The parent does any further items."""


def _numbers(queue: int) -> Iterator[int]:
    while data := os.read(queue, 2):
        yield int.from_bytes(data)


def _stop(child: int) -> None:
    with suppress(ChildProcessError, ProcessLookupError):  # The host may reap children itself.
        if os.waitpid(child, os.WNOHANG)[0] == 0:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _fork(function: Callable[[int], Any], queue: int, stack: ExitStack) -> Any:
    """The connection that the new process sends its results to."""
    results, sender = Pipe(duplex=False)
    stack.enter_context(results)
    with sender, warnings.catch_warnings(action="ignore"):  # Libraries warn of their own threads.
        if (child := os.fork()) == 0:
            try:
                results.close()
                sender.send({number: function(number) for number in _numbers(queue)})
            finally:
                os._exit(0)
    stack.callback(_stop, child)
    return results


@contextmanager
def in_processes(function: Callable[[int], T], count: int) -> Iterator[Iterator[T]]:
    """`function` of each number below `count`, in any order. The others start on entry.

    What another process fails to deliver is computed here, where an error is raised as usual.
    """
    processes = min(thread_count(None), count // ITEMS_PER_PROCESS, MAX_PROCESSES)
    is_main = sys.platform == "linux" and threading.current_thread() is threading.main_thread()
    if processes < 2 or not is_main or not has_headroom(THREADS_HEADROOM):
        yield map(function, range(count))
        return

    def results() -> Iterator[T]:
        missing = set(range(count))
        for number in _numbers(queue):
            missing.remove(number)
            yield function(number)
        while others:
            ready: Any = wait(others)[0]
            others.remove(ready)
            with suppress(EOFError, OSError):
                missing -= (found := ready.recv()).keys()
                yield from found.values()
        yield from map(function, sorted(missing))

    with ExitStack() as stack:
        (queue, filler), others = os.pipe(), list[Any]()
        stack.callback(os.close, queue)
        os.write(filler, b"".join(n.to_bytes(2) for n in range(min(count, MAX_SHARED))))
        os.close(filler)
        with may_fork_at_once() as is_alone, suppress(OSError):
            others.extend(_fork(function, queue, stack) for _ in range((processes - 1) * is_alone))
        yield results()
