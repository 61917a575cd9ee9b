"""Shows what the compiler logs in the terminal's status line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..driver.progress import has_terminal, status_line

PATIENCE = 0.5
"""Seconds before anything is shown."""


class _Status(logging.Handler):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


@contextmanager
def progress(text: str) -> Iterator[None]:
    """Shows `text`, and then whatever the compiler logs."""
    if not has_terminal():
        yield
        return
    log, status = logging.getLogger("anyshape"), _Status(text)
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(status)
    try:
        with status_line(lambda: status.text, PATIENCE):
            yield
    finally:
        log.removeHandler(status)
        log.setLevel(level)
