"""A compiled module of `te` functions, which finds them by name."""

from dataclasses import dataclass

from ..errors import InputError
from ..runtime.executable import Executable


@dataclass(frozen=True)
class Library:
    name: str
    functions: dict[str, Executable]

    def lookup(self, name: str) -> Executable:
        if name not in self.functions:
            known = ", ".join(self.functions) or "none"
            raise InputError(f"module {self.name} has no function {name!r}; it has {known}")
        return self.functions[name]
