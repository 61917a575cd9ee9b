"""The reader of StableHLO, its attributes, and the patterns that span several ops."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from xdsl.dialects.builtin import UnregisteredAttr
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.base import expect
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import tensor_type
from ...errors import UnsupportedError
from ...shape_infer.dim_expr import Dim
from ..mlir.reader import Reader, attribute, filled_with, name_of
from ..weights import Array

Pattern = tuple[Any, ...] | str | int
"""An op's short name and the patterns of its operands; or a name to bind; or a constant."""


def text_of(op: Operation, name: str) -> str:
    """What stands between the brackets of an attribute of StableHLO's own."""
    found = attribute(op, name)
    return found.value.data if isinstance(found, UnregisteredAttr) else ""


def short_name(op: Operation) -> str:
    """Without its dialect. A comparison is called by its direction, such as `GE`."""
    name = name_of(op).partition(".")[2]
    return text_of(op, "comparison_direction").split()[-1] if name == "compare" else name


def dimension_numbers(op: Operation, name: str) -> Callable[[str], list[int]]:
    """Looks up the fields of `#stablehlo.gather<...>` and its like. Empty lists are left out."""
    expect(attribute(op, name) is not None, f"the attribute {name} is missing")
    fields = dict(re.findall(r"(\w+) = (\[[^\]]*\]|\d+)", text_of(op, name)))
    return lambda field: list(map(int, re.findall(r"\d+", fields.get(field, ""))))


def static_shape(op: Operation) -> list[Dim]:
    shape = tensor_type(op.result_types[0]).shape
    if None in shape:
        raise UnsupportedError("the result must have a fixed shape; use the dynamic form of the op")
    return list(shape)


def formula(value: SSAValue, names: Sequence[str]) -> str:
    """The expression of a value in a small region, with `names` for the region's arguments."""
    if isinstance(op := value.owner, Block):
        return names[op.args.index(value)] if value in op.args[: len(names)] else "?"
    if not op.operands:
        return str(attribute(op, "value"))
    return f"{short_name(op)}({','.join(formula(x, names) for x in op.operands)})"


class Origin(NamedTuple):
    name: str
    operands: list[Tensor]


class StableHloReader(Reader):
    """A handler takes the reader, the op and its operands. `origins` sees through calls."""

    handlers: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, graph: Graph, weights: dict[str, Array] | None) -> None:
        super().__init__(graph, weights)
        self.origins: dict[Tensor, Origin] = {}

    def handle(self, op: Operation) -> Any:
        xs = self.tensors(op.operands)
        found = self.handler(op)(self, op, *xs)
        if isinstance(found, Tensor) and not any(found is x for x in xs):
            self.origins.setdefault(found, Origin(short_name(op), xs))
        return found

    def results(self, block: Block, args: Sequence[Tensor] = ()) -> list[Tensor]:
        return self.tensors(self.block(block, args))

    def apply(self, block: Block, args: Sequence[Tensor]) -> list[Tensor]:
        """Runs a region over scalars on each element of `args`."""
        outer, self.is_mapping = self.is_mapping, True
        results = self.results(block, args)
        self.is_mapping = outer
        return [x.broadcast(args[0].shape) for x in results]

    def match(self, x: Tensor, pattern: Pattern, found: dict[str, Tensor]) -> bool:
        """Whether `x` was computed so. `found` gets the tensors that the pattern names."""
        if isinstance(pattern, str):
            return found.setdefault(pattern, x) is x
        if isinstance(pattern, int):
            return filled_with(x) == pattern
        name, operands = self.origins.get(x, Origin("", []))
        return name == pattern[0] and all(map(self.match, operands, pattern[1:], [found] * 3))


def reads(*names: str) -> Any:
    return StableHloReader.reads(*(x if "." in x else f"stablehlo.{x}" for x in names))
