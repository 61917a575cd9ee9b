"""Spreads work that releases the GIL over the cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from ...runtime.executable import thread_count
from ...runtime.headroom import has_headroom

T = TypeVar("T")

THREADS_HEADROOM = 2 << 30
"""With less memory left, one thread could take what another has just found free for LLVM."""


def _started(pool: ThreadPoolExecutor, function: Callable[..., T], args: Any) -> Callable[[], T]:
    try:
        return pool.submit(function, *args).result
    except RuntimeError:  # No thread can start, or the main one has ended.
        pool.shutdown(wait=False)
        return partial(function, *args)


@contextmanager
def in_background(
    function: Callable[..., T], *columns: Iterable[Any], most: int | None = None
) -> Iterator[Iterable[T]]:
    """Like `map`, on at `most` so many threads. Leaving early drops the calls not yet begun.

    Each call starts as soon as `columns` give its arguments.
    """
    if most == 1 or not has_headroom(THREADS_HEADROOM):
        yield list(map(function, *columns))
        return
    pool = ThreadPoolExecutor(min(cores := thread_count(None), most or cores))
    try:
        futures = [_started(pool, function, args) for args in zip(*columns)]
        yield (result() for result in futures)
    finally:
        pool.shutdown(cancel_futures=True)
