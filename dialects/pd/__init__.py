"""The `pd_op` dialect: framework ops. Each is a Python function that decomposes it."""

import importlib
import pkgutil

from xdsl.ir import Dialect

from .registry import OPS, Composite, op
from .structure import Data, Fetch, If, While

__all__ = ["OPS", "Composite", "Data", "Fetch", "If", "While", "op"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_family.name}", __name__)


def dialect() -> Dialect:
    return Dialect("pd_op", [Data, Fetch, If, While, *OPS.values()], [])
