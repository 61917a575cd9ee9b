"""Applies the folds that ops of other dialects offer through xDSL's own traits."""

from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.traits import HasCanonicalizationPatternsTrait, HasFolder

from ..dialects import cinn
from ..dialects.cinn.structure import graph_ops
from ..dialects.interfaces import PrimitiveInterface
from ..dialects.literals import value_of
from ..dialects.verifier import blaming_author, verify_op
from ..errors import ModelError
from .rewriting import erase, insert

MAX_ROUNDS = 100
"""Patterns that undo each other would never end."""


@cache
def _has_folds(kind: type[Operation]) -> bool:
    is_offered = kind.has_trait(HasFolder) or kind.has_trait(HasCanonicalizationPatternsTrait)
    return is_offered and issubclass(kind, PrimitiveInterface)


def _constant(op: PrimitiveInterface, attribute: Attribute) -> SSAValue:
    """The tensor for a fold's attribute: one number for all elements, or a list of them."""
    value, like = value_of(attribute), {"shape": op.type.shape, "dtype": op.type.dtype}
    if isinstance(value, tuple):
        return insert(op, cinn.Constant, values=value, **like).results[0]
    return insert(op, cinn.Fill, value=value, **like).results[0]


def _fold(op: PrimitiveInterface) -> bool:
    """Whether `op` was folded or rewritten."""
    if (folder := op.get_trait(HasFolder)) and (folded := folder.fold(op)):
        (result,) = folded
        op.results[0].replace_all_uses_with(
            result if isinstance(result, SSAValue) else _constant(op, result)
        )
        erase(op)
        return True
    trait = op.get_trait(HasCanonicalizationPatternsTrait)
    for pattern in trait.get_patterns(type(op)) if trait else ():
        rewriter = PatternRewriter(op)
        pattern.match_and_rewrite(op, rewriter)
        if rewriter.has_done_action:
            return True
    return False


def apply_own_folds(function: FuncOp) -> None:
    """What they leave is verified, since they are not the compiler's own."""
    applied: dict[str, None] = {}
    for _ in range(MAX_ROUNDS):
        ops = [x for x in graph_ops(function.body.block) if _has_folds(type(x))]
        changed = [
            x.name for x in ops if x.parent and isinstance(x, PrimitiveInterface) and _fold(x)
        ]
        if not changed:
            break
        applied |= dict.fromkeys(changed)
    else:
        raise ModelError(f"the folds of {', '.join(applied)} do not converge")
    if applied:
        with blaming_author(f"the folds of {', '.join(applied)}"):
            verify_op(function)
