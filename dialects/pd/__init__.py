"""The `pd_op` dialect: framework ops. Each is a Python function that decomposes it."""

import importlib
import pkgutil

from xdsl.ir import Dialect

from .registry import OPS, Composite, op
from .structure import Data, Fetch, If, MatchShapes, While

__all__ = ["OPS", "Composite", "Data", "Fetch", "If", "MatchShapes", "While", "op"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_family.name}", __name__)


_CLASSES = {kind.__name__: kind for kind in OPS.values()}


def __getattr__(name: str) -> type[Composite]:
    """Each op's class, such as `pd.Conv2d` for `pd_op.conv2d`."""
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_CLASSES])


def dialect() -> Dialect:
    return Dialect("pd_op", [Data, Fetch, If, MatchShapes, While, *OPS.values()], [])
