"""IRDL constraints that are written as Python types, such as `tuple[Dim, ...]`."""

import enum
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from xdsl.dialects import builtin
from xdsl.ir import Attribute
from xdsl.irdl import AttrConstraint, base, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import DimExpr
from . import sym
from .literals import literal_text, value_of

TENSOR = base(sym.TensorType) | base(builtin.TensorType)
"""Shape inference replaces a builtin tensor type by a `!sym.tensor`."""


class Symbol:
    """As a type in a declaration: a size that is one name."""


_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    DimExpr: "a size",
    Symbol: "a symbol",
    DType: "an element type",
    types.NoneType: "none",
}


def _alternatives(kind: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
    return typing.get_args(kind) if is_union else ()


def _is_sequence(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in (tuple, list, Sequence)


def _item_types(kind: Any, count: int) -> tuple[Any, ...]:
    args = typing.get_args(kind) or (Any, ...)
    is_fixed = typing.get_origin(kind) is tuple and args[-1] is not ...
    return args if is_fixed else args[:1] * count


def fits(value: Any, kind: Any, sizes_are_numbers: bool = False) -> bool:
    """Whether `value` has the type `kind`. One that IR has no spelling for admits any value."""
    if kind in (int, float) and sizes_are_numbers and isinstance(value, DimExpr):
        return True
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind is float:
        return isinstance(value, int | float)
    if kind is Symbol:
        return dx.is_symbol(value)
    if alternatives := _alternatives(kind):
        return any(fits(value, x, sizes_are_numbers) for x in alternatives)
    if _is_sequence(kind):
        if not isinstance(value, tuple):
            return False
        items = _item_types(kind, len(value))
        return len(items) == len(value) and all(
            fits(x, item, sizes_are_numbers) for x, item in zip(value, items)
        )
    if choices := _choices(kind):
        return value in choices
    return kind not in _NAMES or isinstance(value, kind)


def _choices(kind: Any) -> tuple[Any, ...]:
    if isinstance(kind, type) and issubclass(kind, enum.StrEnum):
        return tuple(map(str, kind))
    return typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()


def describe(kind: Any) -> str:
    if alternatives := _alternatives(kind):
        named = [x for x in alternatives if x is not int or DimExpr not in alternatives]
        return " or ".join(map(describe, named))
    if _is_sequence(kind):
        items = _item_types(kind, 1)
        if len(items) > 1:
            return f"[{', '.join(map(describe, items))}]"
        item = next(iter(items), Any)
        return "a list" if item is Any else f"a list of which each is {describe(item)}"
    if choices := _choices(kind):
        return f"one of {', '.join(map(str, choices))}"
    return _NAMES.get(kind, "any value")


@dataclass(frozen=True)
class Holds(AttrConstraint):
    """A builtin attribute or a literal, whose value has the Python type `kind`."""

    kind: Any
    sizes_are_numbers: bool = False

    def verify(self, attr: Attribute, constraint_context: Any) -> None:
        try:
            value = value_of(attr)
        except Error:
            raise VerifyException(f"expected {describe(self.kind)}, found {attr}") from None
        if not fits(value, self.kind, self.sizes_are_numbers):
            found = literal_text(value)
            raise VerifyException(f"expected {describe(self.kind)}, found {found:.200}")

    def mapping_type_vars(self, type_var_mapping: Any) -> Self:
        return self


def value_def(kind: Any, ir_name: str | None = None) -> Any:
    """Declares a property that holds a value of the Python type `kind`."""
    return prop_def(Holds(kind), prop_name=ir_name)


def opt_value_def(kind: Any, ir_name: str | None = None) -> Any:
    return opt_prop_def(Holds(kind), prop_name=ir_name)
