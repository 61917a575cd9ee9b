"""Lets a module be imported under a second name.

The repository's root is the package, so a folder `paddle` there would hide Paddle itself from any
program that starts in it. `anyshape.paddle` is therefore another name for `anyshape.hosts.paddle`.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Aliases:
    """A finder and loader for `sys.meta_path`. It serves the package `alias` from `home`."""

    def __init__(self, alias: str, home: str) -> None:
        self.alias, self.home = alias, home

    def _real_name(self, name: str) -> str:
        return self.home + name.removeprefix(self.alias)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.alias and not name.startswith(f"{self.alias}."):
            return None
        from importlib.util import find_spec

        loader: Any = self
        return ModuleSpec(name, loader) if find_spec(self._real_name(name)) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._real_name(module.__name__))


def add_alias(alias: str, home: str) -> None:
    finder: Any = Aliases(alias, home)
    sys.meta_path.insert(0, finder)
