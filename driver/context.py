"""The xDSL context in which IR is parsed and passes run."""

import importlib
from functools import partial

from xdsl.context import Context
from xdsl.ir import Dialect

from ..dialects import all_dialects

_XDSL_DIALECTS = {
    "builtin": "Builtin",
    "func": "Func",
    "arith": "Arith",
    "math": "Math",
    "memref": "MemRef",
    "scf": "Scf",
    "vector": "Vector",
}


def _load(name: str) -> Dialect:
    return getattr(importlib.import_module(f"xdsl.dialects.{name}"), _XDSL_DIALECTS[name])


def new_context() -> Context:
    context = Context()
    for name, factory in ({x: partial(_load, x) for x in _XDSL_DIALECTS} | all_dialects()).items():
        context.register_dialect(name, factory)
    return context
