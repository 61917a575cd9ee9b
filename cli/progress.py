"""A line on the terminal that says what a long compile is doing."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE = 0.5
"""Seconds before anything is shown."""
_ERASE = "\r\x1b[K"


class _Status(logging.Handler):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.text, self.done = text, threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()

    def show(self) -> None:
        start = time.monotonic()
        if not self.done.wait(PATIENCE):
            while not self.done.wait(0.1):
                line = f"{time.monotonic() - start:5.1f} s  {self.text}"
                print(f"{_ERASE}{line}\r", end="", file=sys.stderr, flush=True)
            print(_ERASE, end="", file=sys.stderr, flush=True)


@contextmanager
def progress(text: str) -> Iterator[None]:
    """Shows `text`, and then whatever the compiler logs. It leaves no trace."""
    if not sys.stderr.isatty():
        yield
        return
    log, status = logging.getLogger("anyshape"), _Status(text)
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(status)
    (thread := threading.Thread(target=status.show, daemon=True)).start()
    try:
        yield
    finally:
        status.done.set()
        thread.join()
        log.removeHandler(status)
        log.setLevel(level)
