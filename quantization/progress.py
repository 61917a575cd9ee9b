"""Tells the log, and a terminal that has waited, what a long run is doing."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

PATIENCE = 2.0
"""Seconds before a terminal is shown anything."""
_ERASE = "\r\x1b[K"
_T = TypeVar("_T")


class Progress:
    """A context that leaves no trace. The terminal is left to whoever listens to the log."""

    def __init__(self) -> None:
        self._log, self._start, self._is_shown = (
            logging.getLogger("anyshape"),
            time.monotonic(),
            False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            print(_ERASE, end="", file=sys.stderr, flush=True)

    def show(self, text: str) -> None:
        if self._log.isEnabledFor(logging.INFO):
            self._log.info("%s", text)
        elif time.monotonic() - self._start > PATIENCE and sys.stderr and sys.stderr.isatty():
            print(f"{_ERASE}quantize: {text}", end="", file=sys.stderr, flush=True)
            self._is_shown = True

    def each(self, text: str, items: Sequence[_T]) -> Iterator[_T]:
        for count, item in enumerate(items, 1):
            self.show(f"{text} {count} of {len(items)}")
            yield item
