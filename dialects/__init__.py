"""The xDSL dialects, and the builders of graphs and scalar bodies."""

import importlib
from collections.abc import Callable
from functools import partial

from xdsl.ir import Dialect


def _load(module: str) -> Dialect:
    return importlib.import_module(f".{module}", __name__).dialect()


def all_dialects() -> dict[str, Callable[[], Dialect]]:
    """A lazy factory for each of anyshape's dialects, by name."""
    names = ("sym", "pd_op", "cinn_op", "kernel", "host", "native", "device", "check")
    return {name: partial(_load, name.removesuffix("_op")) for name in names}
