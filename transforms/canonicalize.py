"""Simplifies a graph in one forward sweep. Each op that a rule adds is simplified in its turn."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker

from ..dialects import cinn
from ..dialects.base import expect, structure_key
from ..dialects.interfaces import PrimitiveInterface
from .folding import apply_own_folds
from .patterns import PATTERNS, Simplification
from .rewriting import blocks_of, checked_functions, erase, insert, remove_unused, replace


@cache
def _patterns_for(kind: type[Operation]) -> list[Simplification]:
    return [pattern for pattern in PATTERNS if issubclass(kind, pattern.roots)]


class _Simplifier:
    """A driver that visits each op once, with value numbering. xDSL's revisits users."""

    def __init__(self, simplifies: bool = True) -> None:
        self._simplifies = simplifies
        self._seen: dict[Any, SSAValue] = {}

    def visit(self, op: PrimitiveInterface) -> SSAValue:
        key = (*op.operands, *structure_key(op))
        if (found := self._seen.get(key) or self._simplify(op)) is not None:
            replace(op, [found])
        return self._seen.setdefault(key, op.results[0] if found is None else found)

    def _simplify(self, op: PrimitiveInterface) -> SSAValue | None:
        def make(kind: type[cinn.Primitive], *xs: SSAValue, **attrs: Any) -> SSAValue:
            return self.visit(insert(op, kind, *xs, **attrs))

        for pattern in _patterns_for(type(op)) if self._simplifies else ():
            if (found := pattern.simplify(op, make)) is not None:
                return found
        return None


def share_equal_ops(module: ModuleOp) -> None:
    """Common subexpression elimination alone."""
    for block in blocks_of(module):
        simplifier = _Simplifier(simplifies=False)
        for op in [x for x in block.ops if isinstance(x, PrimitiveInterface)]:
            simplifier.visit(op)


def _hoist_requirements(block: Block) -> None:
    """Checks sizes as soon as they are known, so that no check stands between two kernels."""
    first: Operation | None = None
    for op in list(block.ops):
        if isinstance(op, cinn.Group):
            for inner in [x for x in op.walk() if isinstance(x, cinn.Require)]:
                inner.detach()
                block.insert_op_before(inner, first or op)
        if isinstance(op, cinn.Bind | cinn.If | cinn.While):
            first = None
        elif not isinstance(op, cinn.Require):
            first = first or op
        elif first is not None:
            op.detach()
            block.insert_op_before(op, first)


def hoist_requirements(module: ModuleOp) -> None:
    for block in blocks_of(module):
        _hoist_requirements(block)


@dataclass(frozen=True)
class CanonicalizePass(ModulePass):
    """Composes views, cancels transposes across other ops, and shares equal ops.

    Before that, it applies the folds and canonicalization patterns that ops bring with them.
    With `only=ComposeViews`, that pattern alone runs, in one sweep of xDSL's driver.
    """

    name = "cinn-canonicalize"
    only: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.only is not None:
            patterns = {type(x).__name__: x for x in PATTERNS}
            expect(self.only in patterns, f"{self.name}: only must be one of {', '.join(patterns)}")
            PatternRewriteWalker(patterns[self.only], apply_recursively=False).rewrite_module(op)
            remove_unused(op)
            return
        for function in checked_functions(op):
            apply_own_folds(function)
        for block in blocks_of(op, groups=True):
            simplifier, asserted = _Simplifier(), set()
            for x in list(block.ops):
                if isinstance(x, PrimitiveInterface):
                    simplifier.visit(x)
                elif isinstance(x, cinn.Assert):
                    erase(x) if x.operands[0] in asserted else asserted.add(x.operands[0])
        remove_unused(op)
