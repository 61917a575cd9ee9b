"""Loop-invariant code motion for graphs."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.interfaces import PrimitiveInterface, Role, role_of
from ..dialects.sym import symbols_in, symbols_used, type_of
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim
from .rewriting import blocks_of, checked_functions, remove_dead

_COSTLY = (Role.CONTRACTION, Role.REDUCTION, Role.OPAQUE)
MAX_GROWTH = 16
"""A hoisted result is stored, so it may be only this many times as large as what it comes from."""
ALWAYS_SMALL = 1 << 16


def _sizes(op: Operation) -> frozenset[str]:
    return symbols_used(op) | symbols_in(tuple(type_of(x).shape for x in op.operands))


def _stored_sizes(value: SSAValue, body: Block, known: dict[SSAValue, set[Dim]]) -> set[Dim]:
    """The sizes of the tensors that lie in memory anyway, of which `value` is computed."""
    if value not in known:
        op = value.owner
        is_free = role_of(op) in (Role.VIEW, Role.SOURCE)
        is_made = is_free or (op.parent is body and role_of(op) is not Role.MEMORY)
        if isinstance(op, PrimitiveInterface) and is_made:
            known[value] = set().union(*(_stored_sizes(x, body, known) for x in op.operands))
        else:
            known[value] = {type_of(value).size}
    return known[value]


def _is_small(value: SSAValue, body: Block, known: dict[SSAValue, set[Dim]]) -> bool:
    limits = [ALWAYS_SMALL, *(MAX_GROWTH * size for size in _stored_sizes(value, body, known))]
    return any(dx.bounds(limit - type_of(value).size)[0] >= 0 for limit in limits)


def _invariants(loop: cinn.While) -> list[PrimitiveInterface]:
    """The ops that give the same in each iteration, and that no check in the loop guards.

    A large product stays, as the scores of an attention do, since its users may never store it.
    """
    body = loop.body.block
    before = symbols_in(tuple(type_of(x).shape for x in loop.first))
    unsafe = set(symbols_in(tuple(type_of(x).shape for x in body.args)) - before)
    varying: set[SSAValue] = set(body.args)
    found, known = [], {}
    for op in body.ops:
        if isinstance(op, cinn.Require) and not symbols_used(op):
            break
        is_pure = isinstance(op, PrimitiveInterface) and not isinstance(
            op, cinn.InPlace | cinn.Grow
        )
        is_invariant = is_pure and varying.isdisjoint(op.operands) and unsafe.isdisjoint(_sizes(op))
        if is_invariant and (role_of(op) not in _COSTLY or _is_small(op.results[0], body, known)):
            found.append(op)
            continue
        varying.update(op.results)
        if isinstance(op, cinn.Require | cinn.Bind | cinn.If | cinn.While):
            unsafe |= symbols_used(op)
    return found


def _hoist(loop: cinn.While) -> None:
    """Cheap ops are copied and not moved, so that they can still fuse with their other users."""
    assert loop.parent is not None
    invariants, copies = _invariants(loop), {}
    for op in invariants:
        loop.parent.insert_op_before(op.clone(copies), loop)
    for op in invariants:
        if op.role in _COSTLY:
            op.results[0].replace_all_uses_with(copies[op.results[0]])


@dataclass(frozen=True)
class HoistInvariantsPass(ModulePass):
    """Computes the products, reductions and sorts that do not change in a loop before it."""

    name = "cinn-hoist-invariants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        loops = [x for block in blocks_of(op) for x in block.ops if isinstance(x, cinn.While)]
        for loop in reversed(loops):
            _hoist(loop)
        for function in checked_functions(op) if loops else ():
            remove_dead(function.body.block)
