"""Every use of xDSL's private API. `pyproject.toml` pins the version that these were read from."""

import math
import re
import struct
from collections.abc import Sequence
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues, Use
from xdsl.parser import AttrParser, Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, StringLiteral

MAX_DENSE = 1 << 20
"""The elements of one `dense` attribute, unless the text is longer: few characters ask for many."""
_NO_LOCATION = builtin.UnknownLoc()


def append_op(
    block: Block,
    kind: type[Operation],
    operands: Sequence[SSAValue],
    result: Attribute | None,
    properties: dict[str, Attribute],
) -> Any:
    """`block.add_op(kind.create(...))` in a third of the time, for an op without regions.

    It gives the result, if there is one.
    """
    op = kind.__new__(kind)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, n) for n in range(len(operands))])
    for operand, use in zip(operands, uses):
        operand.add_use(use)
    value = None if result is None else OpResult(result, op, 0)
    op.results = SSAValues(() if value is None else (value,))
    op.properties, op.attributes, op.location, op.parent = properties, {}, _NO_LOCATION, block
    op.__post_init__()
    if (last := block._last_op) is None:
        block._first_op = op
    else:
        last._next_op, op._prev_op = op, last
    block._last_op = op
    return value


def resume_at(parser: AttrParser, position: int) -> None:
    """Moves the parser past text that the caller has read by itself."""
    parser._resume_from(position)


def parse_optional_operand(parser: Parser) -> SSAValue | None:
    return parser._parse_optional_operand_without_type()


def parse_operand(parser: Parser) -> SSAValue:
    """A use of a value, with no type after it."""
    if (value := parse_optional_operand(parser)) is None:
        parser.raise_error("expected an operand")
    return value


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


class _Lexer(MLIRLexer):
    # xDSL's own pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


def _float_from_bits(bits: int, element: Any) -> float:
    data = bits.to_bytes(element.compile_time_size, "little")
    if isinstance(element, builtin.BFloat16Type):
        return struct.unpack("<f", bytes(2) + data)[0]
    return element.unpack(data, 1)[0]


class MendedParser(Parser):
    """xDSL's parser with its faults mended."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, "", name)
        self._parser_state.lexer = _Lexer(Input(text, name))
        self._resume_from(0)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        return self.own_op(name) or super()._get_op_by_name(name)

    def own_op(self, name: str) -> type[Operation] | None:
        """The class for `name`, if not the context's."""
        return None

    def parse_comma_separated_list(self, delimiter: Any, parse: Any, context_msg: str = "") -> Any:
        """Types after `->` may have parentheses or not, but xDSL's ops each expect one of those."""
        before = self.lexer.input.content[max(self.pos - 9, 0) : self.pos]
        if parse in (self.parse_type, self.parse_attribute) and before.rstrip().endswith("->"):
            if self._current_token.text == "(":
                delimiter = self.Delimiter.PAREN
            elif delimiter is self.Delimiter.PAREN:
                return [parse()]
        return super().parse_comma_separated_list(delimiter, parse, context_msg)

    def parse_optional_str_literal(self) -> str | None:
        return parse_string(self)

    def _parse_dense_literal_type(self) -> Any:
        found = super()._parse_dense_literal_type()
        if math.prod(found.get_shape()) > (most := max(MAX_DENSE, self.lexer.input.len)):
            self.raise_error(f"a dense attribute may have at most {most:,} elements")
        return found

    def _parse_tensor_literal_element(self) -> Any:
        found = super()._parse_tensor_literal_element()
        is_hexadecimal = found.span.text.lower().startswith("0x")
        return _Hexadecimal(found.is_negative, found.value, found.span) if is_hexadecimal else found


class _Hexadecimal(AttrParser._TensorLiteralElement):
    """In a tensor of floats it gives their bits, as for `-inf`. xDSL takes it for a number."""

    def to_type(self, parser: AttrParser, type: Any) -> Any:
        if isinstance(type, AnyFloat) and isinstance(self.value, int):
            return _float_from_bits(self.value, type)
        return super().to_type(parser, type)
