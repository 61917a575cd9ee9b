"""Work on weights and constants alone, which is done once instead of in every run.

Nothing is computed here. A folded value becomes a new weight with a `cinn_op.derive` recipe, so
the IR stays whole without it, and a changed weight needs no new compile.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.cinn import Role
from ..dialects.interfaces import PrimitiveInterface
from ..dialects.sym import symbols_used, type_of
from .rewriting import blocks_of, checked_functions, insert, remove_unused, replace

MAX_FOLDED = 1 << 20
"""A folded value may have this many elements, or as many as the weights that it is made from."""


def _size(value: SSAValue) -> int:
    return int(type_of(value).size)  # pyright: ignore[reportArgumentType]


def _fits(value: SSAValue, budget: int) -> bool:
    return _size(value) <= max(2 * budget, MAX_FOLDED)


class Constants:
    """Knows which values of a module are constant, and turns them into weights."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._budgets: dict[SSAValue, int | None] = {}
        ops = list(module.walk())
        self._names = {name for x in ops if isinstance(x, cinn.Parameter) for name in x.names}
        self._names |= {x.props.name for x in ops if isinstance(x, cinn.Derive)}
        self._derived: dict[SSAValue, str] = {}
        for block in blocks_of(module, groups=True):
            for op in block.ops:
                for value in op.results:
                    self._budget(value)

    def _budget(self, value: SSAValue) -> int | None:
        """How many stored elements `value` is made from, if it is constant and worth computing."""
        if value not in self._budgets:
            self._budgets[value] = self._new_budget(value)
        return self._budgets[value]

    def _new_budget(self, value: SSAValue) -> int | None:
        if not isinstance(op := value.owner, PrimitiveInterface) or op.role is Role.ENCODING:
            return None
        parts = [self._budget(x) for x in op.operands]
        if (None in parts and op.role is not Role.MEMORY) or symbols_used(op):
            return None
        if op.role is Role.MEMORY:
            return None if isinstance(op, cinn.Parameter) and op.varies else _size(value)
        budget = sum(filter(None, parts))
        # A fill or a view costs nothing until an op computes with it.
        is_free = op.role is Role.VIEW or isinstance(op, cinn.Fill)
        return budget if is_free or all(_fits(x, budget) for x in (value, *op.operands)) else None

    def __contains__(self, value: SSAValue) -> bool:
        return (budget := self._budget(value)) is not None and _fits(value, budget)

    def as_weight(self, value: SSAValue, before: Operation) -> SSAValue:
        """A parameter, placed before `before`, that holds the constant `value`."""
        if value not in self._derived:
            self._derived[value] = self._add_recipe(value)
        return _parameter(self._derived[value], value, before)

    def as_weight_like(self, other: SSAValue, source: SSAValue, before: Operation) -> SSAValue:
        """The weight that `as_weight` has given as `other`, but made from `source`."""
        assert isinstance(other.owner, cinn.Parameter)
        return _parameter(self._add_recipe(source, like=other.owner.props.name), other, before)

    def _add_recipe(self, value: SSAValue, **attrs: str) -> str:
        number = len(self._names)
        while (name := f"derived_{number}") in self._names:
            number += 1
        self._names.add(name)
        derive = cinn.Derive.make(attrs={"name": name, **attrs}, regions=[recipe(value)])
        self._module.body.block.add_op(derive)
        return name


def _parameter(name: str, like: SSAValue, before: Operation) -> SSAValue:
    shape, dtype = type_of(like).data
    return insert(before, cinn.Parameter, name=name, shape=shape, dtype=dtype).results[0]


def recipe(value: SSAValue) -> Region:
    """A region that computes the constant `value` on its own."""
    block, copies, stack = Block(), {}, [value]
    while stack:
        op = stack[-1].owner
        assert isinstance(op, Operation)
        if missing := [x for x in op.operands if x not in copies]:
            stack += missing
        elif stack.pop() not in copies:
            block.add_op(op.clone(copies))
    block.add_op(cinn.Yield.make([copies[value]]))
    return Region(block)


def hoist_literals(module: ModuleOp) -> None:
    """Makes each `cinn_op.constant` a weight, since kernels read constants from memory."""
    literals = [
        x for f in checked_functions(module) for x in f.walk() if isinstance(x, cinn.Constant)
    ]
    constants = Constants(module) if literals else None
    for op in literals:
        assert constants is not None
        replace(op, [constants.as_weight(op.results[0], op)])


@dataclass(frozen=True)
class FoldConstantsPass(ModulePass):
    """Turns views of a fill into fills, and arithmetic on weights into new weights."""

    name = "cinn-fold-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [x for block in blocks_of(op, groups=True) for x in block.ops]
        for x in ops:
            source = x.operands[0].owner if x.operands else None
            if (
                isinstance(x, PrimitiveInterface)
                and x.role is Role.VIEW
                and isinstance(source, cinn.Fill)
            ):
                replace(x, insert(x, cinn.Fill, **source.attrs | {"shape": x.type.shape}).results)
        constants = Constants(op)
        needed: set[SSAValue] = set()
        for x in reversed([x for x in ops if x.parent is not None]):
            if (
                not isinstance(x, PrimitiveInterface)
                or x.results[0] not in constants
                or (x.results[0] in needed and x.role in (Role.VIEW, Role.SOURCE, Role.MEMORY))
            ):
                needed.update(x.operands)
            elif x.results[0] in needed:
                replace(x, [constants.as_weight(x.results[0], x)])
        remove_unused(op)
