"""Fills the cache on another thread, so that a first result does not wait for the disk.

The process does not end or fork until that thread has.
"""

import threading
from collections.abc import Callable

from ...runtime.forking import hold_during_fork
from ...runtime.headroom import has_headroom
from .background import THREADS_HEADROOM

MIN_BYTES = 32 << 20
"""Less is stored at once."""

_busy = threading.Lock()
hold_during_fork(_busy)


def _finish(job: Callable[[], None]) -> None:
    try:
        job()
    finally:
        _busy.release()


def store(size: int, job: Callable[[], None]) -> None:
    """`job` writes about `size` bytes. It must not enter a section of `delaying_fork`."""
    _busy.acquire()
    if size >= MIN_BYTES and has_headroom(THREADS_HEADROOM):
        try:
            threading.Thread(
                target=_finish, args=[job], name="anyshape-cache", daemon=False
            ).start()
            return
        except RuntimeError:  # No thread can start.
            pass
    _finish(job)


def wait() -> None:
    """Returns once all that was begun is stored."""
    with _busy:
        pass
