"""The Python values that traced code can read, other than through a layer's attributes."""

import dis
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...frontend.paddle.live import map_leaves, paddle

Reader = Callable[[], Any]
"""Gives what one variable or field holds now."""

_LIBRARIES = sys.stdlib_module_names | {"anyshape", "numpy", "paddle"}
_MISSING = object()


def _is_users(module: str) -> bool:
    return module == "__main__" or module.partition(".")[0] not in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    """Its globals and attributes, and its strings, which `getattr` may take."""
    yield from code.co_names
    for x in code.co_consts:
        if isinstance(x, CodeType):
            yield from _names_in(x)
        elif isinstance(x, str):
            yield x


def _globals_in(code: CodeType) -> Iterator[str]:
    """`self.step` must not count as a script's `step`, which changes all the time."""
    if "globals" in code.co_names:
        yield from _names_in(code)
    reads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (x.argval for x in dis.get_instructions(code) if x.opname in reads)
    for x in code.co_consts:
        if isinstance(x, CodeType):
            yield from _globals_in(x)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class _Search:
    """A field counts as read if any function that was reached spells its name."""

    def __init__(self) -> None:
        self.readers: list[Reader] = []
        self._names = {"forward", "__call__", "__getattr__", "__getitem__"}
        self._seen: dict[int, Any] = {}
        self._unread: list[tuple[set[str], Callable[[str], Any]]] = []
        """For each object: the names of its fields that have no reader, and how to read one."""

    def run(self, roots: Iterable[Any]) -> list[Reader]:
        map_leaves(self._visit, list(roots))
        while found := [(x, read) for x, read in self._unread if x & self._names]:
            for fields, read in found:
                for name in sorted(fields & self._names):
                    fields.remove(name)
                    self._add(partial(read, name))
        return self.readers

    def _add(self, reader: Reader) -> None:
        self.readers.append(reader)
        map_leaves(self._visit, reader())

    def _add_fields(self, table: Any) -> None:
        self._unread.append((set(table), lambda name: table.get(name, _MISSING)))

    def _visit(self, x: Any) -> None:
        if id(x) in self._seen or isinstance(x, paddle.Tensor):
            return
        self._seen[id(x)] = x
        if isinstance(x, FunctionType):
            self._visit_function(x)
        elif isinstance(x, MethodType | partial | property | staticmethod | classmethod):
            parts = ("__func__", "__self__", "func", "args", "keywords", "fget")
            map_leaves(self._visit, [getattr(x, name, None) for name in parts])
        elif isinstance(x, ModuleType):
            self._add_fields(vars(x) if _is_users(x.__name__) else {})
        elif isinstance(x, type):
            self._add_fields(vars(x) if _is_users(x.__module__) else {})
            map_leaves(self._visit, x.__bases__)
        else:
            self._visit(kind := type(x))
            if not isinstance(x, paddle.nn.Layer):
                self._add_fields(getattr(x, "__dict__", {}))
                slots = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
                self._unread.append((slots, lambda name: getattr(x, name, _MISSING)))

    def _visit_function(self, function: FunctionType) -> None:
        self._visit(getattr(function, "__wrapped__", None))
        if not _is_users(function.__globals__.get("__name__", "")):
            return
        self._names.update(_names_in(function.__code__))
        for name in sorted(function.__globals__.keys() & _globals_in(function.__code__)):
            self._add(partial(function.__globals__.get, name, _MISSING))
        for cell in function.__closure__ or ():
            self._add(partial(_contents, cell))
        if function.__defaults__ or function.__kwdefaults__:
            self._add(lambda: (function.__defaults__, function.__kwdefaults__))


def readers_from(roots: Iterable[Any]) -> list[Reader]:
    """For the globals, closed-over variables and fields that code can get to from `roots`.

    It does not look inside Python's own library, NumPy or Paddle.
    """
    return _Search().run(roots)
