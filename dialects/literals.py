"""The values that ops hold: numbers, strings, sizes, element types and lists of them.

A value is stored as a builtin attribute where one fits, and else as a `#sym.literal`. Either is
read wherever a value is wanted.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Data, Operation
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..errors import ModelError, ShapeError, UnsupportedError
from ..runtime.dtypes import DType
from ..runtime.forking import cached_property
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr
from ..shape_infer.parser import parse_dim
from .xdsl_internals import parse_string, resume_at

MAX_LITERAL_NESTING = 8

_DIM_END = re.compile(r"[(),\]>]")
_NUMBER = re.compile(r"-?(?:inf\b|nan\b|\d{1,400}(\.\d*)?([eE][-+]?\d+)?)")
_BUILTIN = re.compile(r"[#@]|(?:array|dense)\s*<|(?:ui\d+|i1|index)\b|[-+\w.]+\s*:")
"""The start of an attribute in MLIR's own syntax, such as `0 : i64`."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_KEYWORDS: dict[str, Any] = {"true": True, "false": False, "none": None, **DType.__members__}


def dim_text(dim: Dim | None) -> str:
    """`//` would start a comment in IR, so it is spelt as in MLIR's affine maps."""
    return "?" if dim is None else str(dim).replace("//", "floordiv").replace("%", "mod")


def parse_size(parser: AttrParser) -> Dim | None:
    if parser.parse_optional_characters("?"):
        return None
    text, depth, end = parser.lexer.input.content, 0, parser.pos
    for mark in _DIM_END.finditer(text, parser.pos):
        end = mark.start()
        if depth == 0 and mark[0] != "(":
            break
        depth += (mark[0] == "(") - (mark[0] == ")")
    try:
        dim = _cached_dim(text[parser.pos : end])
    except ShapeError as error:
        parser.raise_error(str(error))
    resume_at(parser, end)
    return dim


_cached_dim = lru_cache(maxsize=4096)(parse_dim)


def plain(value: Any) -> Any:
    """`value` made of tuples and Python's own numbers."""
    if type(value) in (int, str, DimExpr):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    return int(value) if isinstance(value, dx.Constant) else value


def _escaped(found: re.Match[str]) -> str:
    """MLIR writes a character that cannot be printed as the bytes of its UTF-8."""
    if found[0] in _ESCAPES or found[0].isprintable():
        return _ESCAPES.get(found[0], found[0])
    return "".join(f"\\{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))


def literal_text(value: Any) -> str:
    match value:
        case tuple():
            return f"[{', '.join(map(literal_text, value))}]"
        case None | bool():
            return str(value).lower()
        case DimExpr():
            return f"<{dim_text(value)}>"
        case str():
            return '"' + re.sub("[^ !#-Z^-~]", _escaped, value) + '"'
        case int() | float() | DType():
            return repr(value)
        case _:
            raise UnsupportedError(f"an attribute cannot hold a {type(value).__name__}")


def parse_literal(parser: AttrParser, depth: int = 0) -> Any:
    text = parser.lexer.input.content
    if _BUILTIN.match(text, parser.pos):
        return value_of(parser.parse_attribute())
    if found := _NUMBER.match(text, parser.pos):
        resume_at(parser, found.end())
        return int(found[0]) if found[0].lstrip("-").isdigit() else float(found[0])
    if (string := parse_string(parser)) is not None:
        return string
    if text.startswith("<", parser.pos):
        with parser.in_angle_brackets():
            return parse_size(parser)
    if text.startswith("[", parser.pos):
        if depth == MAX_LITERAL_NESTING:
            parser.raise_error(f"lists are nested more than {depth} deep")
        items = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parse_literal(parser, depth + 1)
        )
        return tuple(items)
    if (word := parser.parse_optional_identifier()) not in _KEYWORDS:
        parser.raise_error("expected a number, string, list, <size>, element type or none")
    return _KEYWORDS[word]


class Literal(Data[Any]):
    """A number, string, size, element type or list of them.

    Two are equal when their text is, so `0.0` differs from `-0.0` and NaN equals NaN.
    """

    name = "sym.literal"

    @staticmethod
    def of(value: Any) -> Literal:
        return Literal.new(plain(value))

    @cached_property
    def text(self) -> str:
        return literal_text(self.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_literal(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text}>")


BUILTIN_TYPES: dict[DType, Attribute] = {
    DType.bool: builtin.i1,
    **{x: IntegerType(x.bits) for x in DType if x.is_signed},
    **{
        x: IntegerType(x.bits, builtin.Signedness.UNSIGNED)
        for x in DType
        if x.is_integer and not x.is_signed
    },
    DType.f16: builtin.f16,
    DType.bf16: builtin.bf16,
    DType.f32: builtin.f32,
    DType.f64: builtin.f64,
}
_DTYPES = {kind: dtype for dtype, kind in BUILTIN_TYPES.items()}
_DTYPES |= {IntegerType(x.bits, builtin.Signedness.SIGNED): x for x in DType if x.is_signed}
_DTYPES[IndexType()] = DType.i64


def dtype_of(kind: Attribute) -> DType:
    """The element type that a builtin type stands for."""
    if kind not in _DTYPES:
        raise UnsupportedError(f"element type {kind} is not supported")
    return _DTYPES[kind]


def _is_i64(value: Any) -> bool:
    return type(value) is int and -(1 << 63) <= value < 1 << 63


@lru_cache(maxsize=1 << 12, typed=True)
def _builtin(value: bool | int | str | tuple[int, ...]) -> Attribute:
    if isinstance(value, tuple):
        return DenseArrayBase.from_list(builtin.i64, value)
    if isinstance(value, str):
        return StringAttr(str(value))
    return IntegerAttr(int(value), builtin.i1 if isinstance(value, bool) else builtin.i64)


def to_attribute(value: Any) -> Attribute:
    """`value` as an op stores it. An attribute stays as it is."""
    if isinstance(value, Attribute):
        return value
    value = plain(value)
    if isinstance(value, tuple):
        is_builtin = all(map(_is_i64, value))
    elif isinstance(value, str):
        is_builtin = not _SURROGATE.search(value)
    elif isinstance(value, float) and math.isfinite(value):
        return FloatAttr(value, builtin.f64)
    else:
        is_builtin = isinstance(value, bool) or _is_i64(value)
    return _builtin(value) if is_builtin else Literal.new(value)


def _elements(attribute: Any) -> tuple[Any, ...]:
    values = attribute.get_values()
    return tuple(map(bool, values) if attribute.get_element_type() == builtin.i1 else values)


def _integer(attribute: Any) -> int:
    is_bool = isinstance(attribute.type, IntegerType) and attribute.type.bitwidth == 1
    return bool(attribute.value.data) if is_bool else attribute.value.data


_READERS: dict[type, Callable[[Any], Any]] = {
    Literal: lambda x: x.data,
    StringAttr: lambda x: x.data,
    IntegerAttr: _integer,
    FloatAttr: lambda x: x.value.data,
    DenseArrayBase: lambda x: tuple(x.get_values()),
    DenseIntOrFPElementsAttr: _elements,
    ArrayAttr: lambda x: tuple(map(value_of, x.data)),
    SymbolRefAttr: lambda x: x.string_value(),
    UnitAttr: lambda x: True,
    builtin.NoneAttr: lambda x: None,
    **dict.fromkeys(map(type, _DTYPES), dtype_of),
}


def value_of(attribute: Attribute) -> Any:
    """The Python value of a literal or a builtin attribute. Lists are tuples."""
    if (read := _READERS.get(type(attribute))) is None:
        raise ModelError(f"expected a number, string, list, size or type, found {attribute}")
    return read(attribute)


def literal(attributes: Mapping[str, Attribute], name: str, default: Any = None) -> Any:
    """The value of the attribute called `name`."""
    return value_of(attributes[name]) if name in attributes else default


def map_sizes(value: Any, change: Callable[[DimExpr], Any]) -> Any:
    """`value` with each symbolic size in it passed through `change`."""
    if isinstance(value, tuple):
        return tuple(map_sizes(x, change) for x in value)
    return change(value) if isinstance(value, DimExpr) else value


def symbols_in(value: Any) -> frozenset[str]:
    if isinstance(value, tuple):
        return frozenset().union(*map(symbols_in, value))
    return value.symbols if isinstance(value, DimExpr) else frozenset()


def map_op_sizes(op: Operation, change: Callable[[DimExpr], Any]) -> None:
    """Passes each symbolic size in the properties of `op` through `change`."""

    def mapped(attribute: Attribute) -> Attribute:
        if isinstance(attribute, ArrayAttr):
            return ArrayAttr(list(map(mapped, attribute.data)))
        if isinstance(attribute, Literal) and symbols_in(attribute.data):
            return Literal.of(map_sizes(attribute.data, change))
        return attribute

    op.properties = {name: mapped(attribute) for name, attribute in op.properties.items()}


def _leaves(attribute: Attribute) -> Iterator[Attribute]:
    if isinstance(attribute, ArrayAttr):
        for item in attribute.data:
            yield from _leaves(item)
    else:
        yield attribute


def op_symbols(op: Operation) -> frozenset[str]:
    """The symbols in the properties of `op`."""
    leaves = (x for attribute in op.properties.values() for x in _leaves(attribute))
    return symbols_in(tuple(x.data for x in leaves if isinstance(x, Literal)))
