"""The part of Python that this package is written in.

Every value is one 64-bit word. `//` and `%` truncate as in C, `>>` is logical, and sums wrap.
Anything but an `int` or a `bool` is an address, which is false if it is null:

| Type | Points at |
|---|---|
| a dataclass | a word for each field |
| `list[T]` | the length, and then a word for each item |
| `Array[T]` | a word for each item; as a constant it is a tuple |
| `str`, `Bytes` | bytes; a `str` ends in a zero |

Statements are assignments, `if`, `while`, `for` over a `range`, a list or its `enumerate`, `break`,
`continue` and `return`. The built-in functions are `len`, `min`, `max`, `cast` and those below,
which only the translator implements.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

WORD = 8
NULL: Any = 0
TEXT, NUMBER, GROUPED_NUMBER = range(3)
"""The kinds of the pieces of a `Text`."""


class Array(Generic[T]):
    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...


class Bytes(Array[int]):
    """Its items are unsigned bytes."""


Inline = Annotated[Array[int], "inline"]
"""A record's last field, whose words lie in the record itself."""
Text = Annotated[str, "text"]
"""A parameter for an f-string. It gets a `list[int]` with a kind and a value for each piece."""
Int32 = Annotated[int, "i32"]
Pointer = Annotated[Any, "ptr"]
"""Like `Int32`, the type of a `native` function's parameter or result that is no `i64`."""


@dataclass(frozen=True)
class Symbol:
    """The address of something that LLVM IR defines."""

    name: str
    kind: Any = int


def symbol(name: str, kind: type[T]) -> T:
    return cast(T, Symbol(name, kind))


def native(name: str) -> Callable[[F], F]:
    """Links a function by name, with C's types. One whose body is `...` is defined elsewhere."""

    def mark(function: F) -> F:
        function.__dict__["symbol"] = name
        return function

    return mark


def address(value: Any) -> int:
    """`value` as a number."""
    raise NotImplementedError


def local(record: type[T]) -> T:
    """A record of zeros on the stack."""
    raise NotImplementedError


def scratch(words: int) -> Array[int]:
    """A constant number of zeros on the stack."""
    raise NotImplementedError


def size_of(record: type) -> int:
    """In bytes."""
    raise NotImplementedError


def place_of(field: int) -> int:
    """The address of a record's field."""
    raise NotImplementedError
