"""Spreads work that releases the GIL over the cores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ...runtime.executable import thread_count

T = TypeVar("T")


@contextmanager
def in_background(
    function: Callable[..., T], *columns: Sequence[Any], most: int | None = None
) -> Iterator[Iterable[T]]:
    """Like `map`, on at `most` so many threads. Leaving early drops the calls not yet begun."""
    if most == 1:
        yield map(function, *columns)
        return
    pool = ThreadPoolExecutor(min(cores := thread_count(None), most or cores))
    try:
        try:
            results = pool.map(function, *columns)
        except RuntimeError:  # No thread can start, or the main one has ended.
            pool.shutdown(cancel_futures=True)
            results = map(function, *columns)
        yield results
    finally:
        pool.shutdown(cancel_futures=True)
