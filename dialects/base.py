"""The syntax that all of anyshape's ops share.

%out = dialect.op %a, [%b, %c], none {name = literal} : type { region }
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import LocationAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from ..errors import Error, ModelError
from .sym import Literal, parse_literal, type_of

_LAYOUT = "layout"
"""Present when an operand is omitted (`none`) or a list (its length); -1 is one tensor."""


def nested_map(function: Callable[[Any], Any], arguments: Sequence[Any]) -> list[Any]:
    """Applies `function` to each value among arguments that may be lists or omitted."""
    return [
        None
        if x is None
        else list(map(function, x))
        if isinstance(x, list | tuple)
        else function(x)
        for x in arguments
    ]


def flatten(arguments: Sequence[Any]) -> list[Any]:
    lists = (x if isinstance(x, list | tuple) else [x] for x in arguments if x is not None)
    return [value for values in lists for value in values]


@lru_cache(maxsize=1024)
def location_of(label: str) -> LocationAttr:
    return NameLoc(StringAttr(label.encode(errors="backslashreplace").decode()), NoneAttr())


def label_of(op: Operation) -> str:
    """The op's place in the source model, in the user's words."""
    return op.location.desc.data if isinstance(op.location, NameLoc) else op.name


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Starts the message of an error from inside with `label`, unless it names a place already."""
    try:
        yield
    except Error as error:
        if not hasattr(error, "place"):
            error.args = (f"{label}: {error}",)
            vars(error)["place"] = label
        raise


@lru_cache(maxsize=1)
def _line_starts(text: str) -> list[int]:
    return [0, *(found.end() for found in re.finditer("\n", text))]


class Op(Operation):
    """An op whose attributes are Python literals."""

    traits = traits_def()
    implied: ClassVar[tuple[str, ...]] = ()
    """Which of the attributes `shape` and `dtype` are read from the result's type."""
    region_count: ClassVar[int] = 0

    @classmethod
    def make(
        cls,
        arguments: Sequence[Any] = (),
        types: Sequence[Attribute] = (),
        attrs: Mapping[str, Any] | None = None,
        location: LocationAttr | None = None,
        regions: Sequence[Region] = (),
    ) -> Self:
        properties: dict[str, Attribute] = {
            name: Literal.of(value)
            for name, value in (attrs or {}).items()
            if name not in cls.implied
        }
        if not all(isinstance(x, SSAValue) for x in arguments):
            sizes = [
                x if x is None else -1 if isinstance(x, SSAValue) else len(x) for x in arguments
            ]
            properties[_LAYOUT] = Literal.of(sizes)
            arguments = flatten(arguments)
        return cls.create(
            operands=arguments,
            result_types=types,
            properties=properties,
            regions=regions,
            location=location,
        )

    @property
    def attrs(self) -> dict[str, Any]:
        found = {k: v.data for k, v in self.properties.items() if isinstance(v, Literal)}
        found.pop(_LAYOUT, None)
        for name in self.implied:
            found[name] = getattr(type_of(self.results[0]), name)
        return found

    @property
    def arguments(self) -> list[Any]:
        """The operands, grouped as they were given."""
        if not isinstance(layout := self.properties.get(_LAYOUT), Literal):
            return list(self.operands)
        values = iter(self.operands)
        return [
            n if n is None else next(values) if n < 0 else [next(values) for _ in range(n)]
            for n in layout.data
        ]

    def check(self) -> None:
        """Raises an `Error` if the op is malformed."""

    def verify_(self) -> None:
        try:
            if len(self.regions) != self.region_count:
                raise ModelError(f"expected {self.region_count} regions, found {len(self.regions)}")
            if any(len(region.blocks) != 1 for region in self.regions):
                raise ModelError("each region must have one block")
            if self.implied and not self.results:
                raise ModelError("expected a result")
            self.check()
        except Error as error:
            raise VerifyException(f"{label_of(self)}: {error}") from None

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def argument() -> Any:
            if parser.parse_optional_keyword("none"):
                return None
            values = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, operand)
            return operand() if values is None else values

        def operand() -> SSAValue:
            if (value := parser._parse_optional_operand_without_type()) is None:
                parser.raise_error("expected an operand")
            return value

        def attribute() -> tuple[str, Any]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parse_literal(parser)

        source = parser.lexer.input
        start = source.content.rfind(cls.name, 0, parser.pos)
        line = bisect.bisect(starts := _line_starts(source.content), start)
        label = f"{source.name}:{line}:{start - starts[line - 1] + 1}: {cls.name}"
        arguments, types = [], []
        if source.content.startswith(("%", "[", "none"), parser.pos):
            arguments = parser.parse_comma_separated_list(parser.Delimiter.NONE, argument)
        attrs = parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, attribute)
        if parser.parse_optional_punctuation(":") and not parser.parse_optional_keyword("none"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions = [parser.parse_region() for _ in range(cls.region_count)]
        for name in {_LAYOUT, *cls.implied} & dict(attrs or ()).keys():
            parser.raise_error(f"{cls.name} has no attribute {name}", start)
        return cls.make(arguments, types, dict(attrs or ()), location_of(label), regions)

    def print(self, printer: Printer) -> None:
        for position, argument in enumerate(self.arguments):
            printer.print_string(", " if position else " ")
            if isinstance(argument, list):
                with printer.in_square_brackets():
                    printer.print_list(argument, printer.print_ssa_value)
            elif argument is None:
                printer.print_string("none")
            else:
                printer.print_ssa_value(argument)
        shown = [(k, v) for k, v in self.properties.items() if k != _LAYOUT]
        if texts := [f"{k} = {v.text}" for k, v in shown if isinstance(v, Literal)]:
            printer.print_string(f" {{{', '.join(texts)}}}")
        if self.results or self.regions:
            printer.print_string(" : " if self.results else " : none")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)


def define_op(name: str, base: type[Any] = Op, *traits: OpTrait, **members: Any) -> Any:
    """A subclass of `base` called `name`, for families of ops that a table describes."""
    if traits:
        members["traits"] = traits_def(*traits)
    return type(name, (base,), {"name": name, **members})
