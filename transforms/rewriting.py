"""What passes over primitives share: walking blocks, adding ops, and removing dead ones."""

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cinn
from ..dialects.base import AnyOp
from ..dialects.cinn.structure import RegionOp
from ..dialects.function import graph_functions
from ..dialects.graph import Graph
from ..dialects.interfaces import CHECKED, PrimitiveInterface
from ..dialects.literals import plain
from ..dialects.sym import type_of
from ..dialects.xdsl_internals import ops_in
from ..errors import ModelError
from .shapes.facts import facts_at


def checked_functions(module: ModuleOp) -> list[FuncOp]:
    functions = graph_functions(module)
    for function in functions:
        if CHECKED not in function.attributes:
            raise ModelError(f"@{function.sym_name.data} must go through pd-decompose first")
    return functions


def blocks_of(module: ModuleOp, groups: bool = False) -> Iterator[Block]:
    """The blocks of the module's graphs, outer ones first. Those of `groups` are optional."""

    def nested(block: Block) -> Iterator[Block]:
        yield block
        for op in ops_in(block):
            if isinstance(op, RegionOp) and (groups or not isinstance(op, cinn.Group)):
                for region in op.regions:
                    yield from nested(region.block)

    for function in checked_functions(module):
        yield from nested(function.body.block)


def ops_of(module: ModuleOp, kind: type[AnyOp]) -> list[AnyOp]:
    """The ops of one class in the module's graphs, but for those in groups."""
    return [op for block in blocks_of(module) for op in ops_in(block) if isinstance(op, kind)]


def graph_before(op: Operation) -> Graph:
    """A graph whose ops go before `op`, and whose prover knows the facts that hold there."""
    graph = Graph.before_op(op)
    graph.env = facts_at(op).env
    return graph


def build(
    kind: type[cinn.Primitive],
    xs: Sequence[SSAValue],
    attrs: dict[str, Any],
    location: LocationAttr,
) -> cinn.Primitive:
    attrs = {name: plain(value) for name, value in attrs.items()}
    return kind.make(xs, [kind.infer(*map(type_of, xs), **attrs)], attrs, location)


def insert(before: Operation, kind: type[cinn.Primitive], *xs: SSAValue, **attrs: Any) -> Any:
    """Adds one primitive, whose requirements must hold already."""
    op = build(kind, xs, attrs, before.location)
    assert before.parent is not None
    before.parent.insert_op_before(op, before)
    return op


def erase(op: Operation) -> None:
    assert op.parent is not None
    op.parent.erase_op(op)


def replace(op: Operation, values: Sequence[SSAValue]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    erase(op)


def remove_dead(block: Block) -> None:
    for op in reversed(ops_in(block)):
        if isinstance(op, (PrimitiveInterface, cinn.Group)) and not any(
            x.first_use for x in op.results
        ):
            erase(op)
        elif isinstance(op, (RegionOp, FuncOp)):
            for region in op.regions:
                for inner in region.blocks:
                    remove_dead(inner)


def remove_unused(module: ModuleOp) -> None:
    for function in checked_functions(module):
        remove_dead(function.body.block)
