"""Tells xDSL's `cse` and `dce` which framework ops they may share or remove."""

from collections.abc import Iterable, Set

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation
from xdsl.traits import EffectInstance, MemoryEffect

from ..shape_infer import dim_expr as dx
from .sym import TensorType


def _symbols(types: Iterable[Attribute]) -> set[str]:
    dims = (dim for t in types if isinstance(t, TensorType) for dim in t.shape if dim is not None)
    return {name for dim in dims for name in dx.symbols(dim)}


class PureUnlessBinding(MemoryEffect):
    """No effect, unless the op is random, is a check without results, or names a new size.

    A later op may use that name without using the result.
    """

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        if getattr(op, "is_random", False):
            return None
        new = _symbols(op.result_types) - _symbols(op.operand_types)
        outer = op.parent_op()
        while new and outer is not None:
            if isinstance(outer, FuncOp):
                new -= _symbols(outer.function_type.inputs)
            outer = outer.parent_op()
        return frozenset() if op.results and not new else None
