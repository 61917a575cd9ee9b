"""Compiles a module of `te` functions, and finds them by name."""

from dataclasses import dataclass
from typing import Any

from .. import te
from ..errors import InputError
from ..runtime.executable import Executable
from .compiler import compile


@dataclass(frozen=True)
class Library:
    name: str
    functions: dict[str, Executable]

    def lookup(self, name: str) -> Executable:
        if name not in self.functions:
            known = ", ".join(self.functions) or "none"
            raise InputError(f"module {self.name} has no function {name!r}; it has {known}")
        return self.functions[name]


def link(module: te.Module, target: str = "cpu", **options: Any) -> Library:
    """Native code for each function of `module`. The options are those of `compile`."""
    if not isinstance(module, te.Module):
        raise InputError(f"expected what te.ModuleBuilder builds, not a {type(module).__name__}")
    functions = {name: compile(x, target, **options) for name, x in module.functions.items()}
    return Library(module.name, functions)
