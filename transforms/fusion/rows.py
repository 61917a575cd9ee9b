"""Fuses a product, row-wise work and a second product, so that what is between stays in cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn, scalar
from ...dialects.cinn import Role
from ...dialects.cinn.structure import GroupKind, outer_operands, yielded
from ...dialects.interfaces import PrimitiveInterface, role_of
from ...dialects.sym import type_of
from ..rewriting import ops_of, remove_unused
from .attention import is_weight, multiplies_rows
from .groups import LIGHT_ROLES, add_stages, body_of, is_final, join_groups, swap_in
from .planner import accesses_to

MAX_REPEATED = 2
"""How many elementwise ops a right operand may repeat each time that it is packed."""
MAX_MASK_GROUPS = 32

_HEAVY = {Role.REDUCTION, Role.CONTRACTION, Role.OPAQUE}


def _roles(group: Operation) -> list[Role]:
    return [op.role for op in body_of(group) if isinstance(op, PrimitiveInterface)]


def _product(group: Operation) -> cinn.Contract | None:
    """The contraction of `group`, if it keeps the leading axes of its left operand."""
    found = [op for op in body_of(group) if isinstance(op, cinn.Contract)]
    is_alone = len(found) == 1 and Role.REDUCTION not in _roles(group)
    return found[0] if is_alone and multiplies_rows(found[0]) else None


def _source(x: SSAValue, group: Operation) -> SSAValue:
    """What `x` is a view of, outside `group` if it is no more than that."""
    while role_of(x.owner) is Role.VIEW and x.owner.parent_op() is group:
        assert isinstance(x.owner, Operation)
        x = x.owner.operands[0]
    return x


def _feeder(x: SSAValue, user: Operation) -> cinn.Group | None:
    """The group that computes `x` for `user` alone, with nothing between them that binds a size."""
    group = x.owner
    if not isinstance(group, cinn.Group) or is_final(group) or len(group.results) > 1:
        return None
    if group.parent is not user.parent or any(u.operation.parent_op() is not user for u in x.uses):
        return None
    return group


def _only_elementwise_after(op: Operation) -> bool:
    users = [use.operation for use in op.results[0].uses]
    return all(
        isinstance(x, cinn.Yield)
        or (isinstance(x, cinn.Elementwise | cinn.KeyRange) and _only_elementwise_after(x))
        for x in users
    )


def _stays_in_row(group: Operation, x: SSAValue) -> bool:
    """Whether each row of the result of `group` reads only the same row of `x`."""
    shape = type_of(group.results[0]).shape
    _, index = scalar.spatial_axes(shape)
    found = accesses_to(x, body_of(group), yielded(group.regions[0]))
    return type_of(x).shape[:-1] == shape[:-1] and all(i[:-1] == index[:-1] for i in found)


def _last_alone(x: SSAValue, stop: SSAValue) -> SSAValue:
    """Follows `x` through the elementwise ops that are its only users: a product's epilogue."""
    while len(users := {use.operation for use in x.uses}) == 1:
        user = users.pop()
        others = [y for y in user.operands if y is not x]
        if (
            not isinstance(user, cinn.Elementwise)
            or user.results[0] is stop
            or any(map(_reduces, others))
        ):
            break
        x = user.results[0]
    return x


def _reduces(x: SSAValue) -> bool:
    """Whether a reduction of the same group goes into `x`."""
    stack, seen = [x.owner], set()
    while stack:
        if isinstance(op := stack.pop(), PrimitiveInterface) and op not in seen:
            seen.add(op)
            stack += [y.owner for y in op.operands]
    return any(op.role is Role.REDUCTION for op in seen)


def _scores_from(x: SSAValue, user: Operation) -> tuple[cinn.Group, cinn.Contract] | None:
    """The group that computes `x` for `user` alone, if that is a product and its epilogue."""
    start = _feeder(x, user)
    first = start and _product(start)
    return (start, first) if start and first and _only_elementwise_after(first) else None


def _masks_of(
    groups: list[Operation], products: list[Operation], scores: SSAValue
) -> list[Operation]:
    """The groups and views that compute a mask or a bias with an element for each score.

    Storing one would take more memory than all else, so each user computes it again.
    """
    size, found = set(type_of(scores).shape[-2:]), {}
    factors = {_source(y, x.parent_op() or x) for x in products for y in x.operands}

    def add(x: SSAValue) -> None:
        op = x.owner
        is_light = isinstance(op, cinn.Group) and not is_final(op) and not _HEAVY & set(_roles(op))
        is_new = op not in found and op not in groups and len(found) < MAX_MASK_GROUPS
        is_large = 1 not in size and set(type_of(x).shape[-2:]) == size
        if is_new and is_large and (is_light or isinstance(op, cinn.Reshape)):
            assert isinstance(op, Operation)
            for y in _inlined_operands(op):
                add(y)
            found[op] = None

    for x in (x for group in groups for x in _inlined_operands(group) if x not in factors):
        add(x)
    return list(found)


def _inlined_operands(group: Operation) -> list[SSAValue]:
    """Those that need not lie in memory, as the table of a gather must."""
    ops = [x for x in group.walk() if isinstance(x, PrimitiveInterface)]
    tables = {x.operands[n] for x in ops for n in x.in_memory}
    return [x for x in outer_operands(group) if x not in tables]


def _operand_feeders(first: Operation, second: Operation) -> tuple[list[Operation], bool]:
    """The groups of cheap work on the products' operands, and whether the queries' is one."""
    found = []
    for product, position in ((first, 1), (second, 1), (first, 0)):
        group = product.parent_op()
        assert group is not None
        x = _source(product.operands[position], group)
        if not x.has_one_use() or (feeder := _feeder(x, group)) is None:
            continue
        roles = _roles(feeder)
        if position == 0 and set(roles) <= LIGHT_ROLES | {Role.GUARDED}:
            return [*found, feeder], True
        is_direct = _inlined_operands(feeder) == outer_operands(feeder)
        if (
            is_direct
            and set(roles) <= LIGHT_ROLES
            and roles.count(Role.ELEMENTWISE) <= MAX_REPEATED
        ):
            found.append(feeder)
    return found, False


def _fuse_attention(last: cinn.Group, second: cinn.SoftmaxContract) -> None:
    scores = _source(second.operands[0], last)
    groups: list[Operation] = [last]
    # The epilogue of the first product may have been cut, at a value that two ops read.
    while (found := _scores_from(scores, groups[0])) is None:
        middle = _feeder(scores, groups[0])
        if middle is None or _HEAVY & set(_roles(middle)):
            return
        groups.insert(0, middle)
        reached = (x for x in outer_operands(middle) if _scores_from(x, middle))
        if (scores := next(reached, None)) is None:
            return
    start, first = found
    groups = [*_operand_feeders(first, second)[0], start, *groups]
    masks = _masks_of(groups[groups.index(start) : -1], [first], scores)
    attrs = last.attrs | {"kind": GroupKind.PINNED}
    swap_in(*join_groups(groups, masks, cinn.Attention, **attrs), groups, last)


def _fuse_stages(last: cinn.Group, second: cinn.Contract) -> None:
    middle = _feeder(second.operands[0], last) if second.operands[0].has_one_use() else None
    if middle is None or {Role.CONTRACTION, Role.OPAQUE} & set(_roles(middle)):
        return
    for x in outer_operands(middle):
        if (found := _scores_from(x, middle)) is None or not _stays_in_row(middle, x):
            continue
        start, first = found
        if is_weight(_source(first.operands[1], start)) or is_weight(
            _source(second.operands[1], last)
        ):
            continue
        feeders, has_queries = _operand_feeders(first, second)
        groups = [*feeders, start, middle, last]
        ops = [op for group in groups for op in body_of(group)]
        attrs = last.attrs | {"kind": GroupKind.ROWS, "row_axes": type_of(x).rank - 1}
        joined, kept = join_groups(groups, _masks_of([start, middle], [first], x), **attrs)
        copies = dict(zip(ops, body_of(joined)[-len(ops) :]))
        scores, weights = (copies[body_of(y)[-1]].results[0] for y in (start, middle))
        queries = [copies[first].operands[0]] if has_queries else []
        add_stages(joined, [*queries, _last_alone(scores, weights), weights])
        return swap_in(joined, kept, groups, last)


@dataclass(frozen=True)
class FuseRowsPass(ModulePass):
    """Joins two products of activations and the work between them, where rows are independent.

    Masks and cheap work on the operands join too. A raised attention becomes a `cinn_op.attention`.
    In any other group, a `cinn_op.stage` marks each value that passes from stage to stage.
    """

    name = "cinn-fuse-rows"
    fuses_stages: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for group in ops_of(op, cinn.Group):
            if group.parent is None or is_final(group):
                continue
            if raised := [x for x in body_of(group) if isinstance(x, cinn.SoftmaxContract)]:
                _fuse_attention(group, raised[0])
            elif self.fuses_stages and (second := _product(group)):
                _fuse_stages(group, second)
        remove_unused(op)
