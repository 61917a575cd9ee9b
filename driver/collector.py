"""Pauses Python's cycle collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection(keeps_all: bool = False) -> Iterator[None]:
    """Imports and passes make many objects that all stay alive, so searching them is waste.

    After a step that `keeps_all`, they count as old, and the next young collection skips them.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled and keeps_all and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()
