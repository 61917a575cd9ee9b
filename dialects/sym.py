"""The `sym` dialect: tensor types with symbolic dims, and the literals that ops hold."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Data, Dialect, SSAValue, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import StringLiteral

from ..errors import ShapeError, UnsupportedError
from ..runtime.dtypes import DType
from ..runtime.forking import cached_property
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.parser import parse_dim

MAX_RANK = 16
MAX_LITERAL_NESTING = 8

_DIM_END = re.compile(r"[(),\]>]")
_NUMBER = re.compile(r"-?(?:inf\b|nan\b|\d{1,400}(\.\d*)?([eE][-+]?\d+)?)")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_KEYWORDS: dict[str, Any] = {"true": True, "false": False, "none": None, **DType.__members__}


def dim_text(dim: Dim | None) -> str:
    """`//` would start a comment in IR, so it is spelt as in MLIR's affine maps."""
    return "?" if dim is None else str(dim).replace("//", "floordiv").replace("%", "mod")


def _parse_dim(parser: AttrParser) -> Dim | None:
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
    parser._resume_from(end)
    return dim


_cached_dim = lru_cache(maxsize=4096)(parse_dim)


class TensorType(Data[tuple[tuple[Any, ...], DType]], TypeAttribute):
    """`!sym.tensor<[batch, 2*seq, 8], f32>`. A `?` is a dim that inference will fill in."""

    name = "sym.tensor"

    @staticmethod
    def of(shape: Iterable[Dim | None], dtype: DType) -> TensorType:
        return _tensor_type(tuple(shape), dtype)

    @property
    def shape(self) -> Shape:
        return self.data[0]

    @property
    def dtype(self) -> DType:
        return self.data[1]

    @property
    def rank(self) -> int:
        return len(self.data[0])

    @cached_property
    def size(self) -> Dim:
        return dx.product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def describe(self) -> str:
        """The type as messages spell it: `f32[batch, 8]`."""
        return f"{self.dtype}[{', '.join('?' if d is None else str(d) for d in self.shape)}]"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[tuple[Any, ...], DType]:
        with parser.in_angle_brackets():
            dims = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: _parse_dim(parser)
            )
            parser.parse_punctuation(",")
            if (name := parser.parse_identifier()) not in DType.__members__:
                parser.raise_error(f"element type {name} is not supported")
            try:
                return TensorType.of(dims, DType[name]).data
            except (ShapeError, UnsupportedError) as error:
                parser.raise_error(str(error))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<[{', '.join(map(dim_text, self.shape))}], {self.dtype}>")


@lru_cache(maxsize=1 << 14)
def _tensor_type(shape: tuple[Any, ...], dtype: DType) -> TensorType:
    if not isinstance(dtype, DType):
        raise ShapeError(f"{dtype!r} cannot be an element type")
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
    dims = tuple(int(d) if isinstance(d, int | np.integer) else d for d in shape)
    for dim in dims:
        if not isinstance(dim, int | DimExpr | None) or (isinstance(dim, int) and dim >> 63):
            raise ShapeError(f"{dim!r} cannot be a size")
    return TensorType.new((dims, dtype))


def type_of(value: SSAValue) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise ShapeError(f"expected a !sym.tensor, found {value.type}")
    return value.type


def plain(value: Any) -> Any:
    """`value` made of tuples and Python's own numbers."""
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


def parse_string(parser: AttrParser) -> str | None:
    """xDSL's own parser refuses a string that has both an escape and a character beyond ASCII."""
    if not isinstance(span := parser._current_token.span, StringLiteral):
        return None
    try:
        value = span.bytes_contents.decode(errors="surrogatepass")
    except UnicodeError:
        parser.raise_error("a string must be UTF-8")
    parser._consume_token()
    return value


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
    if found := _NUMBER.match(text, parser.pos):
        parser._resume_from(found.end())
        return int(found[0]) if found[0].lstrip("-").isdigit() else float(found[0])
    if (string := parse_string(parser)) is not None:
        return string
    if text.startswith("<", parser.pos):
        with parser.in_angle_brackets():
            return _parse_dim(parser)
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


def literal(attributes: dict[str, Attribute], name: str, default: Any = None) -> Any:
    """The value of the literal called `name` among an op's attributes."""
    found = attributes.get(name)
    return found.data if isinstance(found, Literal) else default


def dialect() -> Dialect:
    return Dialect("sym", [], [TensorType, Literal])
