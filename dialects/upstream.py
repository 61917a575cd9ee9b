"""Ops of upstream MLIR that xDSL 0.75 lacks, or holds to narrower types than MLIR does.

They are parsed into `UpstreamOp`s, which have no verifier: what translates them checks them.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from xdsl.dialects import arith, builtin, memref, scf
from xdsl.dialects.builtin import ContainerType, DenseArrayBase, IntegerAttr, StringAttr
from xdsl.ir import Attribute, Block, Data, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from .native import FLOAT_PREDICATES, INTEGER_PREDICATES
from .xdsl_internals import parse_operand, parse_optional_operand

CONVERSIONS = (
    "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui", "index_cast", "index_castui"
)  # fmt: skip
_SCALAR_ONLY = {
    op.name: op
    for op in arith.Arith.operations
    if op.name.partition(".")[2] in (*CONVERSIONS, "cmpi", "cmpf", "select")
}
"""xDSL's own op stands for each of these unless it works on vectors or tensors."""
_WITHOUT_SYNTAX = {
    op.name: op for op in (memref.CastOp, memref.CopyOp, memref.GlobalOp, scf.ParallelOp)
}
"""xDSL has these, in the generic form only."""
_NAMED_SYNTAX = re.compile(
    r"(indexing_maps|\{[^}]*cast)|(?:\{[^}]*\}\s*)?(ins\s*\([^)]*\)\s*outs\s*\([^)]*)"
)
_SEGMENTS = "operandSegmentSizes"


class ElementwiseKind(Data[str]):
    name = "linalg.elementwise_kind"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class TypeFunction(ElementwiseKind):
    name = "linalg.type_fn"


@dataclass
class _Parts:
    """What a custom syntax gives."""

    operands: list[SSAValue] = field(default_factory=list)
    result_types: list[Attribute] = field(default_factory=list)
    properties: dict[str, Attribute] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)


def with_element(kind: Attribute, element: Attribute) -> Attribute:
    """`element`, in the vector or tensor that `kind` may be."""
    if isinstance(kind, builtin.VectorType | builtin.TensorType):
        return type(kind)(element, kind.get_shape())
    return element


def segments(*counts: int) -> dict[str, Attribute]:
    return {_SEGMENTS: DenseArrayBase.from_list(builtin.i32, counts)}


def _flags(parser: Parser, parts: _Parts) -> None:
    """Flags only allow optimisations, so they are dropped."""
    for keyword in ("fastmath", "overflow"):
        if parser.parse_optional_keyword(keyword):
            parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier)
    parts.attributes |= parser.parse_optional_attr_dict()


def _operands(parser: Parser) -> list[SSAValue]:
    found = parser.parse_optional_undelimited_comma_separated_list(
        lambda: parse_optional_operand(parser), lambda: parse_operand(parser)
    )
    return found or []


def _types(parser: Parser) -> list[Attribute]:
    parser.parse_punctuation(":")
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def _plain(parser: Parser, name: str) -> _Parts:
    """`%a, %b : type`, where the last type is the result's. One after `to` or `into` is too."""
    _flags(parser, parts := _Parts(_operands(parser)))
    parts.result_types = _types(parser)[-1:]
    if parser.parse_optional_keyword("to") or parser.parse_optional_keyword("into"):
        parts.result_types = [parser.parse_type()]
    return parts


def _test(parser: Parser, name: str) -> _Parts:
    parts = _plain(parser, name)
    parts.result_types = [with_element(parts.result_types[0], builtin.i1)]
    return parts


def _comparison(parser: Parser, name: str) -> _Parts:
    known = INTEGER_PREDICATES if name == "arith.cmpi" else FLOAT_PREDICATES
    predicate = parser.parse_optional_str_literal() or parser.parse_identifier()
    if predicate not in known:
        parser.raise_error(f"the predicate is one of {', '.join(known)}")
    parser.parse_punctuation(",")
    parts = _test(parser, name)
    parts.properties["predicate"] = IntegerAttr(known.index(predicate), builtin.i64)
    return parts


def _to_elements(parser: Parser, name: str) -> _Parts:
    parts = _plain(parser, name)
    (vector,) = parts.result_types
    assert isinstance(vector, builtin.VectorType)
    parts.result_types = [vector.element_type] * vector.element_count()
    return parts


def _interleave(parser: Parser, name: str) -> _Parts:
    parts = _plain(parser, name)
    parser.parse_punctuation("->")
    parts.result_types = [parser.parse_type()]
    return parts


def _constant_mask(parser: Parser, name: str) -> _Parts:
    sizes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
    parts = _plain(parser, name)
    parts.properties["mask_dim_sizes"] = DenseArrayBase.from_list(builtin.i64, sizes)
    return parts


def _indexed(parser: Parser, name: str) -> _Parts:
    """`%base[%i][%offsets], %mask, %value : types`, of a gather or a scatter."""
    operands = [parse_operand(parser)]
    for _ in range(2):
        with parser.in_square_brackets():
            operands += _operands(parser)
    parser.parse_punctuation(",")
    parts = _plain(parser, name)
    parts.operands[:0] = operands
    parts.result_types = parts.result_types if name == "vector.gather" else []
    return parts


def _generate(parser: Parser, name: str) -> _Parts:
    sizes, body = _operands(parser), parser.parse_region()
    return _Parts(sizes, _types(parser), regions=[body])


def _reshape(parser: Parser, name: str) -> _Parts:
    """xDSL's own verifier refuses most dynamic shapes."""
    source = parse_operand(parser)
    with parser.in_parens():
        parts = _Parts([source, parse_operand(parser)])
    parts.attributes |= parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    parts.result_types = list(parser.parse_function_type().outputs)
    return parts


def _copy(parser: Parser, name: str) -> _Parts:
    return _Parts(_plain(parser, name).operands)


def _global(parser: Parser, name: str) -> _Parts:
    found: Any = {"sym_visibility": StringAttr(parser.parse_optional_str_literal() or "public")}
    if parser.parse_optional_keyword("constant"):
        found["constant"] = builtin.UnitAttr()
    found["sym_name"] = parser.parse_symbol_name()
    (found["type"],) = _types(parser)
    parser.parse_punctuation("=")
    parser.parse_keyword("dense")
    kind = builtin.TensorType(found["type"].element_type, found["type"].get_shape())
    found["initial_value"] = parser.parse_dense_int_or_fp_elements_attr(kind)
    return _Parts(properties=found | parser.parse_optional_attr_dict())


def _parallel(parser: Parser, name: str) -> _Parts:
    """Without reductions."""
    axes = parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False)
    )
    parts = _Parts(properties=segments(len(axes), len(axes), len(axes), 0))
    for word in ("=", "to", "step"):
        parser.parse_characters(word)
        with parser.in_parens():
            parts.operands += _operands(parser)
    parts.regions = [body := parser.parse_region([x.resolve(builtin.IndexType()) for x in axes])]
    if not isinstance(body.block.last_op, scf.ReduceOp):
        body.block.add_op(scf.ReduceOp([], []))
    return parts


def _group(parser: Parser, keyword: str) -> list[SSAValue]:
    if not parser.parse_optional_keyword(keyword):
        return []
    with parser.in_parens():
        operands = _operands(parser)
        if operands and _types(parser) != [x.type for x in operands]:
            parser.raise_error(f"the types in {keyword} are not those of its operands")
    return operands


def _short_body(parser: Parser, name: str, payload: str, ins: Any, outs: Any) -> Region:
    """The region that `{ arith.addf }` stands for."""
    elements = [x.type.get_element_type() for x in (*ins, *outs)]
    block = Block(arg_types=elements if name == "linalg.reduce" else elements[: len(ins)])
    operands = block.args[::-1] if name == "linalg.reduce" else block.args
    kind = op_named(payload, parser) or parser.ctx.get_op(payload)
    block.add_op(op := kind.create(operands=operands, result_types=elements[-1:]))
    block.add_op(parser.ctx.get_op("linalg.yield").create(operands=op.results))
    return Region(block)


def _structured(parser: Parser, name: str) -> _Parts:
    """`ins(...) outs(...)`, with the attributes and the region that some named ops add."""
    parts, has_body = _Parts(), name in ("linalg.map", "linalg.reduce")
    payload = None
    if has_body and parser.parse_optional_punctuation("{"):
        payload = parser.parse_identifier()
        parser.parse_optional_attr_dict()
        parser.parse_punctuation("}")
    if parser.parse_optional_keyword("dimension"):
        with parser.in_parens():
            parts.properties["dimension"] = IntegerAttr(parser.parse_integer(), builtin.i64)
    if parser.parse_optional_keyword("kind"):
        parser.parse_punctuation("=")
        parts.properties["kind"] = parser.parse_attribute()
    if parser.parse_optional_keyword("indexing_maps"):
        parser.parse_punctuation("=")
        parts.properties["indexing_maps"] = parser.parse_attribute()
    parts.attributes |= parser.parse_optional_attr_dict()
    ins, outs = _group(parser, "ins"), _group(parser, "outs")
    parts.operands = ins + outs
    parts.result_types = [x.type for x in outs if isinstance(x.type, builtin.TensorType)]
    if parser.parse_optional_keyword("dimensions"):
        parser.parse_punctuation("=")
        axes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        parts.properties["dimensions"] = DenseArrayBase.from_list(builtin.i64, axes)
    if parser.parse_optional_punctuation("->"):
        parser.parse_type()
    if payload:
        parts.regions = [_short_body(parser, name, payload, ins, outs)]
    elif has_body:
        parts.attributes |= parser.parse_optional_attr_dict()
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        parts.regions = [parser.parse_region(args)]
    return parts


_SYNTAX: dict[str, Callable[[Parser, str], _Parts]] = {
    **{f"arith.{x}": _plain for x in (*CONVERSIONS, "select", "remf")},
    **dict.fromkeys(("arith.cmpi", "arith.cmpf"), _comparison),
    **{f"math.{x}": _test for x in ("isnan", "isinf", "isfinite")},
    **dict.fromkeys(("math.erfc", "tensor.bitcast", "vector.step", "vector.from_elements"), _plain),
    **dict.fromkeys(("vector.splat", "vector.shape_cast"), _plain),
    **dict.fromkeys(("vector.gather", "vector.scatter"), _indexed),
    "vector.to_elements": _to_elements,
    "vector.interleave": _interleave,
    "vector.constant_mask": _constant_mask,
    "tensor.generate": _generate,
    **dict.fromkeys(("tensor.reshape", "memref.reshape"), _reshape),
    "memref.cast": _plain,
    "memref.copy": _copy,
    "memref.global": _global,
    "scf.parallel": _parallel,
    "linalg.reduce": _structured,
}


class UpstreamOp(Operation):
    """It prints in the generic form, which MLIR reads."""

    traits = traits_def()

    @classmethod
    def create(cls, **parts: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        first = next(iter(parts.get("operands", ())), None)
        if cls.name in _SCALAR_ONLY and not (first and isinstance(first.type, ContainerType)):
            return _SCALAR_ONLY[cls.name].create(**parts)
        if cls.name in _WITHOUT_SYNTAX:
            return _WITHOUT_SYNTAX[cls.name].create(**parts)
        return super().create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        syntax = _SYNTAX.get(cls.name, _structured if cls.dialect_name() == "linalg" else None)
        if syntax is None:
            parser.raise_error(f"{cls.name} can only be read in the generic form")
        return cls.create(**vars(syntax(parser, cls.name)))

    def verify_(self) -> None:
        pass


class _NamedOp(UpstreamOp):
    """A named op of `linalg`. Its generic form needs a body, which its custom one leaves out."""

    def print(self, printer: Printer) -> None:
        found = {k: x for k, x in (self.properties | self.attributes).items() if k != _SEGMENTS}
        if isinstance(axis := found.pop("dimension", None), IntegerAttr):
            printer.print_string(f" dimension({axis.value.data})")
        if kind := found.pop("kind", None):
            printer.print_string(f" kind={kind}")
        if maps := found.pop("indexing_maps", None):
            printer.print_string(f" indexing_maps = {maps}")
        printer.print_op_attributes(found)
        for keyword, operands in (("ins", self.operands[:-1]), ("outs", self.operands[-1:])):
            printer.print_string(f" {keyword}(")
            printer.print_list(operands, printer.print_ssa_value)
            printer.print_string(f" : {', '.join(str(x.type) for x in operands)})")
        for result in self.result_types:
            printer.print_string(f" -> {result}")


@cache
def upstream_op(name: str) -> type[Operation]:
    is_named = re.match(r"linalg\.(?!map$|reduce$)", name)
    base: Any = _NamedOp if is_named else UpstreamOp
    return type(name, (base,), {"name": name})


def _is_beyond_xdsl(name: str, parser: Parser) -> bool:
    """xDSL's named ops take no indexing maps, casts or mixed types, and need their strides."""
    if not parser.ctx.get_optional_op(name) or re.match(r"linalg\.(conv|pooling)_", name):
        return True
    found = _NAMED_SYNTAX.match(parser.lexer.input.content, parser.pos)
    if not found or name in ("linalg.generic", "linalg.select", "linalg.quantized_matmul"):
        return False
    return bool(found[1]) or len(set(re.findall(r"([a-z]+\d+)>", found[2]))) > 1


def op_named(name: str, parser: Parser) -> type[Operation] | None:
    """The class to parse `name` with, if it is not xDSL's. `parser` stands after the name."""
    is_own = name in _SYNTAX or (name.startswith("linalg.") and _is_beyond_xdsl(name, parser))
    return upstream_op(name) if is_own else None
