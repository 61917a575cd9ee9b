"""Python values as constants of LLVM IR, laid out as `abi/language.py` describes."""

from typing import Any

from ..abi.language import Symbol
from .layout import bytes_of, words_of


def signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


class Constants:
    def __init__(self, pointer_bytes: int) -> None:
        self.lines: list[str] = []
        self._is_narrow = pointer_bytes == 4
        self._names: dict[Any, tuple[Any, str]] = {}
        """The values are kept, so that no other takes the `id` of one."""

    def name_of(self, value: Any) -> str:
        """The global that holds `value`, which is defined on first use."""
        if isinstance(value, Symbol):
            return f"@{value.name}"
        key = value if isinstance(value, str) else id(value)
        if key not in self._names:
            self._names[key] = value, f"@constant.{len(self._names)}"
            self.define(self._names[key][1], value)
        return self._names[key][1]

    def define(self, name: str, value: Any) -> None:
        if isinstance(value, str):
            data = bytes_of(value)
            text = "".join(f"\\{byte:02X}" for byte in data)
            self.lines.append(f'{name} = private constant [{len(data)} x i8] c"{text}", align 1')
            return
        fields = [field for word in words_of(value) for field in self._fields(word)]
        types = ", ".join(x.split()[0] for x in fields)
        self.lines.append(
            f"{name} = private constant <{{ {types} }}> <{{ {', '.join(fields)} }}>, align 8"
        )

    def _fields(self, word: Any) -> list[str]:
        if isinstance(word, int):
            return [f"i64 {signed(word)}"]
        pointer = f"ptr {self.name_of(word)}"
        return [pointer, "i32 0"] if self._is_narrow else [pointer]
