"""Checks indices and divisors in the kernel that uses them, while they are in the cache."""

from dataclasses import dataclass
from typing import TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn.structure import GroupKind, checked_values, outer_operands
from ...dialects.interfaces import role_of
from ...dialects.sym import type_of
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Shape
from ..rewriting import ops_of
from .groups import LIGHT_ROLES, body_of, is_final, join_groups, swap_in

MIN_ROW = 128
"""Shorter rows are checked faster all at once."""


def _is_light(ops: list[Operation]) -> bool:
    return all(role_of(x) in LIGHT_ROLES for x in ops)


def _is_user(op: Operation | None, check: cinn.Group, shape: Shape) -> TypeGuard[cinn.Group]:
    """Whether `op` has the shape that is checked, and reads what the check does."""
    if not isinstance(op, cinn.Group) or is_final(op) or not _is_light(body_of(op)):
        return False
    operands = set(outer_operands(op))
    is_shared = any(x in operands and type_of(x).shape == shape for x in outer_operands(check))
    return is_shared and check.results[0] not in operands and type_of(op.results[0]).shape == shape


def _fuse(check: cinn.Group) -> None:
    holds = checked_values(check) if len(check.results) == 1 and not is_final(check) else None
    if holds is None or not _is_light(body_of(check)[:-1]):
        return
    shape, after = type_of(holds).shape, check.next_op
    while isinstance(after, cinn.Assert):
        after = after.next_op
    for user in (after, check.prev_op) if dx.hint(shape[-1]) >= MIN_ROW else ():
        if _is_user(user, check, shape):
            joined, kept = join_groups([user, check], **user.attrs | {"kind": GroupKind.CHECKED})
            joined.location = user.location
            return swap_in(joined, kept, [user, check], check)


@dataclass(frozen=True)
class FuseChecksPass(ModulePass):
    """Joins a test of every element of a tensor to the elementwise kernel beside it.

    That kernel runs before the test is asserted, which is safe since no primitive traps.
    """

    name = "cinn-fuse-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for group in ops_of(op, cinn.Group):
            if group.parent is not None:
                _fuse(group)
