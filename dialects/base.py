"""The base and the syntax that all of anyshape's ops share.

%out = dialect.op %a, [%b, %c], none {name = value, other.dialect = attribute} : type { region }
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Self, TypeVar

from xdsl.dialects.builtin import LocationAttr, NameLoc, NoneAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, OptionalDef, VerificationContext
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..errors import Error, ModelError
from ..shape_infer.dim_expr import DimExpr
from .literals import (
    Literal,
    literal_text,
    map_op_sizes,
    op_symbols,
    parse_literal,
    to_attribute,
    value_of,
)
from .properties import Props
from .xdsl_internals import QuickOperation, parse_operand, parse_string

AnyOp = TypeVar("AnyOp", bound=Operation)
SEGMENTS, LISTS = "operandSegmentSizes", "operandLists"
"""The properties that group an op's operands, which the syntax shows by brackets and `none`."""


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


def expect(condition: Any, message: str) -> None:
    """For a verifier: fails with `message` unless `condition` is true."""
    if not condition:
        raise ModelError(message)


def is_discardable(name: str) -> bool:
    """As in MLIR, an attribute that is not the op's own carries its dialect's name."""
    return "." in name


class Op(QuickOperation, IRDLOperation):
    """An IRDL op whose properties hold Python values. Passes make one with `make`."""

    def __post_init__(self) -> None:
        """xDSL's fills in required properties that have defaults, and there are none."""

    @classmethod
    def make(
        cls,
        arguments: Sequence[Any] = (),
        types: Sequence[Attribute] = (),
        attrs: Mapping[str, Any] | None = None,
        location: LocationAttr | None = None,
        regions: Sequence[Region] = (),
    ) -> Self:
        """An op from its parts, of which nothing is inferred or verified."""
        return cls.create(
            operands=arguments,
            result_types=types,
            properties={name: to_attribute(value) for name, value in (attrs or {}).items()},
            regions=regions,
            location=location,
        )

    @property
    def props(self) -> Props:
        """Each property's Python value, by name."""
        return Props(self)

    @property
    def attrs(self) -> dict[str, Any]:
        """The Python values of all properties, as keywords for the op's rules."""
        return {name: value_of(attribute) for name, attribute in self.properties.items()}

    @property
    def arguments(self) -> list[Any]:
        """The operands, grouped as the syntax shows them."""
        return list(self.operands)

    def check(self) -> None:
        """Raises an `Error` if the op is malformed in a way that its declaration does not show."""

    def check_attributes(self) -> None:
        """What IRDL checks of properties, with errors that name them, and no stray attribute."""
        declared = self.get_irdl_definition().properties
        for name in (x for x in self.attributes if not is_discardable(x)):
            expect(name not in declared, f"{name} must be a property, and not an attribute")
            raise _unexpected(name, declared)
        for name, attribute in self.properties.items():
            if name not in declared:
                raise _unexpected(name, declared)
            try:
                declared[name].constr.verify(attribute, VerificationContext())
            except VerifyException as error:
                raise ModelError(f"attribute {name}: {error}") from None
        for name, definition in declared.items():
            is_given = name in self.properties or isinstance(definition, OptionalDef)
            expect(is_given, f"expected the attribute {name}")

    def verify(self, verify_nested_ops: bool = True) -> None:
        with verifying(self):
            self.check_attributes()
        super().verify(verify_nested_ops)

    def verify_(self) -> None:
        with verifying(self):
            self.check()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def argument() -> Any:
            if parser.parse_optional_keyword("none"):
                return None
            values = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, operand)
            return operand() if values is None else values

        def operand() -> SSAValue:
            return parse_operand(parser)

        def attribute() -> None:
            name = parse_string(parser) or parser.parse_identifier()
            if name in attrs or name in discardable:
                parser.raise_error(f"the attribute {name} is given twice", start)
            if is_discardable(name):
                has_value = parser.parse_optional_punctuation("=")
                discardable[name] = parser.parse_attribute() if has_value else UnitAttr()
            else:
                parser.parse_punctuation("=")
                attrs[name] = parse_literal(parser)

        source = parser.lexer.input
        start = source.content.rfind(cls.name, 0, parser.pos)
        line = bisect.bisect(starts := _line_starts(source.content), start)
        label = f"{source.name}:{line}:{start - starts[line - 1] + 1}: {cls.name}"
        arguments, types, regions, attrs, discardable = [], [], [], {}, {}
        if source.content.startswith(("%", "[", "none"), parser.pos):
            arguments = parser.parse_comma_separated_list(parser.Delimiter.NONE, argument)
        parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, attribute)
        if parser.parse_optional_punctuation(":") and not parser.parse_optional_keyword("none"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        for _ in cls.get_irdl_definition().regions:
            if (region := parser.parse_optional_region()) is not None:
                regions.append(region)
        try:
            cls.check_syntax(arguments, attrs)
            op = cls.make(arguments, types, attrs, location_of(label), regions)
        except Error as error:
            parser.raise_error(f"{cls.name}: {error}", start)
        op.attributes |= discardable
        return op

    @classmethod
    def check_syntax(cls, arguments: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        """Refuses what `make` would drop or could not hold."""
        expect(all(isinstance(x, SSAValue) for x in arguments), "expected plain operands")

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
        own = [(k, v) for k, v in self.properties.items() if k not in (SEGMENTS, LISTS)]
        if entries := [*own, *self.attributes.items()]:
            printer.print_string(" {")
            printer.print_list(entries, lambda entry: _print_entry(printer, *entry))
            printer.print_string("}")
        if self.results or self.regions:
            printer.print_string(" : " if self.results else " : none")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)


def _unexpected(name: str, declared: Iterable[str]) -> ModelError:
    known = [x for x in declared if x not in (SEGMENTS, LISTS)]
    help_ = f"\n  help: its attributes are {', '.join(known)}" if known else ""
    return ModelError(f"got an unexpected attribute {name!r}{help_}")


def _print_entry(printer: Printer, name: str, attribute: Attribute) -> None:
    if not is_discardable(name):
        # What has no value is printed as it is, so that a malformed op can still be shown.
        with suppress(Error):
            text = (
                attribute.text if type(attribute) is Literal else literal_text(value_of(attribute))
            )
            printer.print_string(f"{name} = {text}")
            return
    printer.print_identifier_or_string_literal(name)
    if not isinstance(attribute, UnitAttr):
        printer.print_string(" = ")
        printer.print_attribute(attribute)


class LabelledFailure(VerifyException):
    """A verifier's failure, whose message starts with the label of the op to blame."""


@contextmanager
def verifying(op: Operation) -> Iterator[None]:
    """Turns an `Error` from inside into the exception that xDSL expects of a verifier."""
    try:
        with blaming(label_of(op)):
            yield
    except Error as error:
        raise LabelledFailure(str(error)) from None


def region_key(op: Operation) -> tuple[Any, ...]:
    """Equal for ops with equal regions, which must use no outer value."""
    inner = [x for region in op.regions for x in region.walk()]
    numbers: dict[SSAValue, int] = {
        value: n for n, value in enumerate(value for x in inner for value in x.results)
    }
    return tuple((*map(numbers.get, x.operands), *own_key(x)) for x in inner)


def own_key(op: Operation) -> tuple[Any, ...]:
    """All of `op` but its operands, its regions and its location."""
    return op.name, op.result_types, *op.properties.items(), *op.attributes.items()


def structure_key(op: Operation) -> tuple[Any, ...]:
    """Equal for ops that do the same to their operands."""
    return (*own_key(op), *region_key(op)) if op.regions else own_key(op)


def copy_of(
    op: AnyOp, operands: Sequence[SSAValue], types: Sequence[Attribute], location: LocationAttr
) -> AnyOp:
    """`op` on other operands. Its regions must use no outer value."""
    return op.create(
        operands=operands,
        result_types=types,
        properties=op.properties,
        attributes=op.attributes,
        location=location,
        regions=[region.clone() for region in op.regions],
    )


def with_sizes(op: AnyOp, change: Callable[[DimExpr], Any]) -> AnyOp:
    """`op`, or if its properties hold sizes, a copy without operands in which those are changed."""
    if not op_symbols(op):
        return op
    map_op_sizes(copy := copy_of(op, (), op.result_types, op.location), change)
    return copy
