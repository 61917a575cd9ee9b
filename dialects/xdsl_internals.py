"""Every use of xDSL's private API. `pyproject.toml` pins the version that these were read from."""

import math
import re
import struct
from abc import ABCMeta
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.parser import AttrParser, Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, StringLiteral

MAX_DENSE = 1 << 20
"""The elements of one `dense` attribute, unless the text is longer: few characters ask for many."""
AnyOp = TypeVar("AnyOp", bound=Operation)
_NO_LOCATION = builtin.UnknownLoc()


def _new_op(
    kind: type[AnyOp],
    operands: Sequence[SSAValue],
    types: Iterable[Attribute],
    properties: dict[str, Attribute],
) -> AnyOp:
    """What `Operation.__init__` does for an op without regions, in a third of the time."""
    op = kind.__new__(kind)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, n) for n in range(len(operands))])
    for operand, use in zip(operands, uses):
        operand.add_use(use)
    op.results = SSAValues([OpResult(x, op, n) for n, x in enumerate(types)])
    op.properties, op.attributes, op.location = properties, {}, _NO_LOCATION
    op.__post_init__()
    return op


def append_op(
    block: Block,
    kind: type[Operation],
    operands: Sequence[SSAValue],
    result: Attribute | None,
    properties: dict[str, Attribute],
) -> Any:
    """Like `block.add_op(kind.create(...))`. It gives the result, if there is one."""
    op = _new_op(kind, operands, () if result is None else (result,), properties)
    op.parent = block
    if (last := block._last_op) is None:
        block._first_op = op
    else:
        last._next_op, op._prev_op = op, last
    block._last_op = op
    return None if result is None else op.results[0]


def ops_in(block: Block) -> list[Operation]:
    """`list(block.ops)` walks the block twice, with two calls for each step."""
    ops, op = [], block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


class _WithoutVirtualSubclasses(ABCMeta):
    """Passes ask `isinstance` of ops a million times, and an ABC's own answer is slow."""

    __instancecheck__ = type.__instancecheck__


class QuickOperation(Operation, metaclass=_WithoutVirtualSubclasses):
    """An op that is quicker to make and to copy."""

    @classmethod
    def create(
        cls,
        *,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        attributes: Mapping[str, Attribute] = {},
        location: builtin.LocationAttr | None = None,
        successors: Sequence[Block] = (),
        regions: Sequence[Region] = (),
    ) -> Self:
        op = _new_op(cls, tuple(operands), result_types, dict(properties))
        op.attributes.update(attributes)
        if location is not None:
            op.location = location
        if successors:
            op.successors = successors
        for region in regions:
            op.add_region(region)
        return op

    def clone(
        self,
        value_mapper: dict[SSAValue, SSAValue] | None = None,
        block_mapper: dict[Block, Block] | None = None,
        **options: bool,
    ) -> Self:
        if self.regions or self.successors or not options.get("clone_name_hints", True):
            return super().clone(value_mapper, block_mapper, **options)
        value_mapper = {} if value_mapper is None else value_mapper
        kept = self._operands if options.get("clone_operands", True) else ()
        operands = [value_mapper.get(x, x) for x in kept]
        op = _new_op(type(self), operands, [x.type for x in self.results], self.properties.copy())
        op.attributes, op.location = self.attributes.copy(), self.location
        for old, new in zip(self.results, op.results):
            value_mapper[old], new._name = new, old._name
        return op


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
