"""The dialects and passes that other packages offer through xDSL's entry point, or register."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from xdsl.ir import Dialect
from xdsl.passes import ModulePass


@cache
def _universes() -> dict[str, Any]:
    """A plug-in that does not load is left out, so that it stops no program that needs none."""
    found = {}
    for entry in sorted(entry_points(group="xdsl.universe"), key=lambda x: x.name):
        if entry.module.partition(".")[0] in ("xdsl", "anyshape"):
            continue
        try:
            universe = entry.load()
            found[entry.name] = dict(universe.all_dialects), dict(universe.all_passes)
        except Exception as error:
            warnings.warn(f"the plug-in {entry.name} did not load: {error!r}", stacklevel=1)
    return found


_registered: dict[str, Dialect] = {}


def add_dialect(dialect: Dialect) -> None:
    _registered[dialect.name] = dialect


def plugin_dialects() -> dict[str, Callable[[], Dialect]]:
    installed = {name: x for dialects, _ in _universes().values() for name, x in dialects.items()}
    return installed | {name: lambda x=x: x for name, x in _registered.items()}


def plugin_passes() -> dict[str, Callable[[], type[ModulePass]]]:
    return {name: x for _, passes in _universes().values() for name, x in passes.items()}
