"""A line on the terminal that says what a long compile is doing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_ERASE = "\r\x1b[K"


def has_terminal() -> bool:
    """A host may have closed standard error, or put its own object there."""
    with suppress(AttributeError, ValueError):
        return sys.stderr.isatty()
    return False


def _show(text: Callable[[], str], patience: float, done: threading.Event) -> None:
    start = time.monotonic()
    if not done.wait(patience):
        while not done.wait(0.1):
            line = f"{time.monotonic() - start:5.1f} s  {text()}"
            print(f"{_ERASE}{line}\r", end="", file=sys.stderr, flush=True)
        print(_ERASE, end="", file=sys.stderr, flush=True)


@contextmanager
def status_line(text: Callable[[], str], patience: float) -> Iterator[None]:
    """After `patience` seconds a terminal shows the time and what `text` gives, until the end."""
    done = threading.Event()
    thread = threading.Thread(target=_show, args=(text, patience, done), daemon=True)
    if has_terminal():
        with suppress(RuntimeError):  # No thread can start.
            thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
