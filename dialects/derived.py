"""Derives an op's IRDL definition from the signature of its rule, so that nothing is said twice.

Positional parameters are operands, and keyword-only ones are properties of their annotated types.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple, Self

from xdsl import irdl
from xdsl.dialects import builtin
from xdsl.dialects.builtin import DenseArrayBase, LocationAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue, SSAValues
from xdsl.irdl import traits_def
from xdsl.irdl.operations import get_accessors_from_op_def
from xdsl.traits import OpTrait

from ..errors import Error, ModelError
from .base import LISTS, SEGMENTS, Op, blaming, expect, flatten, nested_map
from .constraints import TENSOR, Holds
from .literals import literal, literal_text, plain, to_attribute, value_of
from .sym import type_of


class Arity(enum.Enum):
    ONE = "one tensor"
    OPTIONAL = "one tensor or none"
    LIST = "a list of tensors"
    ANY = "a tensor, a list of tensors or none"
    REST = "any number of tensors"


class Slot(NamedTuple):
    """An operand of a rule. If it `has_default`, it may be left out at the end."""

    name: str
    arity: Arity
    has_default: bool


_OPERAND_DEFS = {Arity.ONE: irdl.OperandDef, Arity.OPTIONAL: irdl.OptOperandDef}
_TENSORS = irdl.RangeOf(TENSOR)


@cache
def signature_of(rule: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(rule, eval_str=True)
    except NameError:  # It has annotations for a type checker alone, which admit anything here.
        return inspect.signature(rule)


def check_call(rule: Callable[..., Any], arguments: list[Any], attrs: dict[str, Any]) -> None:
    """Checks that `rule` takes these operands and attributes."""
    _check_form(rule, len(arguments), tuple(attrs))


@lru_cache(maxsize=4096)
def _check_form(rule: Callable[..., Any], operands: int, attributes: tuple[str, ...]) -> None:
    try:
        signature_of(rule).bind(*range(operands), **dict.fromkeys(attributes))
    except TypeError as error:
        raise ModelError(str(error).replace("keyword argument", "attribute")) from None


def _is_plain_class(annotation: Any) -> bool:
    is_class = isinstance(annotation, type) and typing.get_origin(annotation) is None
    return is_class and annotation not in (Any, inspect.Parameter.empty, list, tuple)


def _arity(parameter: inspect.Parameter, takes_lists: bool) -> Arity:
    annotation = parameter.annotation
    if parameter.kind is parameter.VAR_POSITIONAL:
        return Arity.REST
    if typing.get_origin(annotation) is list:
        return Arity.LIST
    if not takes_lists or _is_plain_class(annotation):
        return Arity.ONE if parameter.default is parameter.empty else Arity.OPTIONAL
    alternatives = typing.get_args(annotation)
    is_optional = type(None) in alternatives and all(map(_is_plain_class, alternatives))
    return Arity.OPTIONAL if is_optional else Arity.ANY


class _AnyProperty(dict[str, Any]):
    """The properties of an op whose rule takes `**attrs`."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Any:
        return irdl.OptPropertyDef(Holds(Any))


class _ArgumentAccessor(NamedTuple):
    """Gives an operand of any arity as a value, several values or `None`."""

    position: int

    def __get__(self, op: DerivedOp | None, owner: Any = None) -> Any:
        if op is None:
            return self
        found = op.segments()[self.position]
        return SSAValues(found) if isinstance(found, list) else found


class DerivedOp(Op):
    """A subclass that has a `name` is declared from its rule, which `declare` is given."""

    implied: ClassVar[tuple[str, ...]] = ()
    """Which of the attributes `shape` and `dtype` are read from the result's type."""
    slots: ClassVar[tuple[Slot, ...]] = ()
    is_segmented: ClassVar[bool] = False
    """Whether the operands need properties that say how they are grouped."""

    @classmethod
    def declare(
        cls,
        parameters: Sequence[inspect.Parameter],
        *,
        one_result: bool,
        is_composite: bool,
        traits: Iterable[OpTrait],
    ) -> None:
        """A composite's rule may take lists of operands, and a size where it asks for a number."""
        by_class = {type(trait): trait for trait in (*cls.traits, *traits)}
        definition = irdl.OpDef(cls.name, traits=traits_def(*by_class.values()))
        if any(x.kind is x.VAR_KEYWORD for x in parameters):
            definition.properties = _AnyProperty()
        operands = [x for x in parameters if x.kind <= x.VAR_POSITIONAL]
        cls.slots = tuple(
            Slot(cls._accessor(x.name), _arity(x, is_composite), x.default is not x.empty)
            for x in operands
        )
        cls.is_segmented = any(x.arity not in (Arity.ONE, Arity.REST) for x in cls.slots)
        for slot in cls.slots:
            kind = _OPERAND_DEFS.get(slot.arity, irdl.VarOperandDef)
            definition.operands.append(
                (slot.name, kind(TENSOR if slot.arity is Arity.ONE else _TENSORS))
            )
        for x in parameters:
            if x.kind is x.KEYWORD_ONLY and x.name not in cls.implied:
                kind = irdl.PropertyDef if x.default is x.empty else irdl.OptPropertyDef
                has_default = x.default is not x.empty and x.default is not None
                default = _default_attribute(x.default) if has_default else None
                annotation = x.annotation if x.default is not None else _or_none(x.annotation)
                definition.properties[x.name] = kind(Holds(annotation, is_composite), default)
                definition.accessor_names[cls._accessor(x.name)] = x.name, "property"
        if cls.is_segmented:
            definition.options.append(irdl.AttrSizedOperandSegments(as_property=True))
            definition.properties[SEGMENTS] = irdl.PropertyDef(irdl.base(DenseArrayBase))
            definition.properties[LISTS] = irdl.OptPropertyDef(Holds(tuple[int, ...]))
        result = irdl.ResultDef(TENSOR) if one_result else irdl.VarResultDef(_TENSORS)
        definition.results.append(("result" if one_result else "outputs", result))
        members = get_accessors_from_op_def(definition, Op.verify_)
        for position, slot in enumerate(cls.slots):
            if slot.arity is Arity.ANY:
                members[slot.name] = _ArgumentAccessor(position)
        cls._accessors = cls._accessors | members.keys()
        for name, member in members.items():
            setattr(cls, name, member)

    _accessors: ClassVar[Set[str]] = frozenset()

    @classmethod
    def _accessor(cls, name: str) -> str:
        """`name`, with an underscore after it if an op has another member that is called so."""
        is_member = any(name in vars(x) for x in cls.__mro__) and name not in cls._accessors
        is_taken = is_member or name in _RESERVED
        return f"{name}_" if is_taken else name

    def __init__(
        self,
        *arguments: Any,
        result_types: Sequence[Attribute] | None = None,
        location: LocationAttr | None = None,
        **attrs: Any,
    ) -> None:
        """Takes what the rule takes. Unless they are given, the result types are inferred."""
        values = nested_map(SSAValue.get, arguments)
        attrs = {k: value_of(x) if isinstance(x, Attribute) else plain(x) for k, x in attrs.items()}
        with blaming(self.name):
            types = self.infer_types(values, attrs) if result_types is None else result_types
            operands, properties = self._parts(values, attrs)
        Operation.__init__(
            self, operands=operands, result_types=types, properties=properties, location=location
        )

    @classmethod
    def infer_types(cls, arguments: list[Any], attrs: dict[str, Any]) -> Sequence[Attribute]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        """Operands that come with no grouping fill the slots in order, as from a PDL pattern."""
        if self.is_segmented and SEGMENTS not in self.properties:
            left, sizes = len(self.operands), []
            for position, slot in enumerate(self.slots):
                later = sum(not x.has_default for x in self.slots[position + 1 :])
                takes_rest = (
                    slot.arity in (Arity.LIST, Arity.REST) or left > len(self.slots) - position
                )
                is_list = takes_rest and slot.arity not in (Arity.ONE, Arity.OPTIONAL)
                sizes.append(max(left - later, 0) if is_list else min(left, 1))
                left -= sizes[-1]
            self.properties[SEGMENTS] = _segment_sizes(tuple(sizes))

    @classmethod
    def _parts(
        cls, arguments: Sequence[Any], attrs: Mapping[str, Any]
    ) -> tuple[Sequence[SSAValue], dict[str, Attribute]]:
        properties = {k: to_attribute(x) for k, x in attrs.items() if k not in cls.implied}
        if not cls.is_segmented:
            return arguments, properties
        return flatten(arguments), properties | cls.grouping(arguments)

    @classmethod
    def grouping(cls, arguments: Sequence[Any]) -> dict[str, Attribute]:
        """The properties that say how `arguments` are grouped."""
        count = len(cls.slots)
        if cls.slots[-1].arity is Arity.REST:
            arguments = [*arguments[: count - 1], flatten(arguments[count - 1 :])]
        expect(len(arguments) <= count, f"expected at most {count} operands")
        sizes, lists = [0] * count, []
        for position, (slot, x) in enumerate(zip(cls.slots, arguments)):
            if not isinstance(x, list | tuple):
                sizes[position] = int(x is not None)
                continue
            is_single = slot.arity in (Arity.ONE, Arity.OPTIONAL)
            expect(not is_single, f"operand {slot.name} must be {slot.arity.value}")
            sizes[position] = len(x)
            if slot.arity is Arity.ANY and len(x) < 2:
                lists.append(position)
        found = {SEGMENTS: _segment_sizes(tuple(sizes))}
        return found | {LISTS: to_attribute(lists)} if lists else found

    @classmethod
    def make(
        cls,
        arguments: Sequence[Any] = (),
        types: Sequence[Attribute] = (),
        attrs: Mapping[str, Any] | None = None,
        location: LocationAttr | None = None,
        regions: Sequence[Region] = (),
    ) -> Self:
        operands, properties = cls._parts(arguments, attrs or {})
        return cls.create(
            operands=operands, result_types=types, properties=properties, location=location
        )

    @classmethod
    def check_syntax(cls, arguments: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        for name in (x for x in (SEGMENTS, LISTS, *cls.implied) if x in attrs):
            raise ModelError(f"it has no attribute {name}, since the syntax or the type says that")
        if not cls.is_segmented:
            super().check_syntax(arguments, attrs)

    def check_attributes(self) -> None:
        super().check_attributes()
        required = [x.name for x in self.slots if x.arity is Arity.ONE]
        for name in required[len(self.operands) :]:
            raise ModelError(f"missing a required argument: {name!r}")

    @property
    def attrs(self) -> dict[str, Any]:
        found = {k: value_of(x) for k, x in self.properties.items() if k not in (SEGMENTS, LISTS)}
        for name in self.implied:
            found[name] = getattr(type_of(self.results[0]), name)
        return found

    def segments(self) -> list[Any]:
        """For each slot: its value, a list of its values, or `None`."""
        sizes, lists = (literal(self.properties, name, ()) for name in (SEGMENTS, LISTS))
        found, start = [], 0
        for position, (slot, size) in enumerate(zip(self.slots, sizes)):
            values = list(self.operands[start : start + size])
            is_list = slot.arity in (Arity.LIST, Arity.REST) or size > 1 or position in lists
            found.append(values if is_list else values[0] if values else None)
            start += size
        return found

    @property
    def arguments(self) -> list[Any]:
        if not self.is_segmented:
            return list(self.operands)
        found = self.segments()
        if self.slots[-1].arity is Arity.REST:
            found += found.pop()
        while found and found[-1] is None and self.slots[len(found) - 1].has_default:
            found.pop()
        return found


_RESERVED = {"result", "outputs", *(x.name for x in dataclasses.fields(Operation))}


@cache
def _segment_sizes(sizes: tuple[int, ...]) -> Attribute:
    return DenseArrayBase.from_list(builtin.i32, sizes)


def _or_none(annotation: Any) -> Any:
    return (
        annotation | None if _is_plain_class(annotation) or typing.get_origin(annotation) else Any
    )


def _default_attribute(value: Any) -> Attribute | None:
    """What the accessor gives for a property that is left out, if IR can hold it."""
    with suppress(Error):
        literal_text(plain(value))
        return to_attribute(value)
    return None


def class_name(op_name: str) -> str:
    """`Conv2dTranspose` for `pd_op.conv2d_transpose`."""
    return "".join(word.capitalize() for word in op_name.partition(".")[2].split("_"))


def define_op(name: str, base: type[Any], **members: Any) -> Any:
    """A subclass of `base` for the op `name`, for families of ops that a table describes."""
    return type(class_name(name), (base,), {"name": name, "__module__": base.__module__, **members})
