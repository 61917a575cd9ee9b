"""Fuses product, row-wise work and product, as in attention, so that the scores stay in cache."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn, scalar
from ...dialects.cinn import Role
from ...dialects.cinn.reduction import parse_spec
from ...dialects.cinn.structure import GroupKind, outer_operands, yielded
from ...dialects.interfaces import PrimitiveInterface, role_of
from ...dialects.scalar import Opcode
from ...dialects.sym import type_of
from ..rewriting import blocks_of, checked_functions, remove_dead
from .groups import add_stages, body_of, is_final, join_groups, swap_in
from .planner import accesses_to

MAX_REPEATED = 2
"""How many elementwise ops a right operand may repeat each time that it is packed."""
MAX_PACKED = 1 << 16
"""An input matrix of fixed size with more elements than this counts as a weight."""
MAX_MASK_OPS = 32

_LIGHT = {Role.VIEW, Role.SOURCE, Role.ELEMENTWISE}
_CHEAP = {
    None, Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.ABS, Opcode.NEGATE, Opcode.AND,
    Opcode.OR, Opcode.NOT, Opcode.MINIMUM, Opcode.MAXIMUM, *scalar.COMPARISONS,
}  # fmt: skip
"""Casts and selects have no opcode."""
_SOFTMAX = cinn.REDUCTIONS["max"], cinn.ELEMENTWISE["exp"], cinn.REDUCTIONS["sum"]


def _roles(group: Operation) -> list[Role]:
    return [op.role for op in body_of(group) if isinstance(op, PrimitiveInterface)]


def _product(group: Operation) -> cinn.Contract | None:
    """The contraction of `group`, if it keeps the leading axes of its left operand."""
    found = [op for op in body_of(group) if isinstance(op, cinn.Contract)]
    if len(found) != 1 or Role.REDUCTION in _roles(group):
        return None
    left, right, out = parse_spec(found[0].attrs["spec"])
    by_rows = len(left) > 1 and left[:-1] == out[:-1] and left[-1] in right and left[-1] != out[-1]
    return found[0] if by_rows and left[-2] not in right else None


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


def _is_weight(x: SSAValue, group: Operation) -> bool:
    """A parameter, or an input that is a large matrix of fixed size. No task should pack those."""
    source = _source(x, group)
    found, is_input = type_of(source), not isinstance(source.owner, Operation)
    is_large = found.rank == 2 and isinstance(found.size, int) and found.size > MAX_PACKED
    return isinstance(source.owner, cinn.Parameter) or (is_input and is_large)


def _only_elementwise_after(op: Operation) -> bool:
    users = [use.operation for use in op.results[0].uses]
    return all(
        isinstance(x, cinn.Yield)
        or (isinstance(x, cinn.Elementwise) and _only_elementwise_after(x))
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


def _fuse(last: cinn.Group) -> None:
    if is_final(last) or not (second := _product(last)):
        return
    middle = _feeder(second.operands[0], last) if second.operands[0].has_one_use() else None
    if middle is None or {Role.CONTRACTION, Role.OPAQUE} & set(_roles(middle)):
        return
    for x in dict.fromkeys(x for op in body_of(middle) for x in op.operands):
        start = _feeder(x, middle)
        if start and (first := _product(start)) and _only_elementwise_after(first):
            shared = _is_weight(first.operands[1], start) or _is_weight(second.operands[1], last)
            if not shared and _stays_in_row(middle, x):
                _join(start, first, middle, last, second)
                return


def _has_softmax(group: Operation) -> bool:
    ops = body_of(group)
    return all(any(isinstance(x, kind) for x in ops) for kind in _SOFTMAX)


def _add_mask(x: SSAValue, masks: dict[Operation, None]) -> None:
    """Adds what makes `x`, if that is cheap work on positions or on smaller tensors.

    A stored mask has an element for each query and key, which is more than all else in attention.
    """
    op, size = x.owner, type_of(x).shape[-2:]
    is_group = isinstance(op, cinn.Group) and not is_final(op) and len(op.results) == 1
    if not isinstance(op, Operation) or op in masks or 1 in size:
        return
    if is_group:
        ops = body_of(op)
        is_light = all(role_of(y) is not Role.ELEMENTWISE or _is_cheap(y) for y in ops)
        if len(ops) > MAX_MASK_OPS or not is_light or not set(_roles(op)) <= _LIGHT:
            return
    elif not isinstance(op, cinn.Reshape) or type_of(op.operands[0]).shape[-2:] != size:
        return
    for y in outer_operands(op):
        if type_of(y).shape[-2:] == size and len(masks) < MAX_MASK_OPS:
            _add_mask(y, masks)
    masks[op] = None


def _is_cheap(op: Operation) -> bool:
    return isinstance(op, cinn.Elementwise) and op.opcode in _CHEAP


def _join(
    start: Operation, first: Operation, middle: Operation, last: cinn.Group, second: Operation
) -> None:
    feeders: dict[Operation, None] = {}
    for product, group in ((first, start), (second, last)):
        x = _source(product.operands[1], group)
        if x.has_one_use() and (feeder := _feeder(x, group)):
            roles = _roles(feeder)
            direct = not any(getattr(op, "in_memory", ()) for op in body_of(feeder))
            if direct and set(roles) <= _LIGHT and roles.count(Role.ELEMENTWISE) <= MAX_REPEATED:
                feeders[feeder] = None
    x = _source(first.operands[0], start)
    left = _feeder(x, start) if x.has_one_use() and first.operands[0].has_one_use() else None
    if left and set(_roles(left)) <= _LIGHT | {Role.GUARDED}:
        feeders[left] = None
    groups = [*feeders, start, middle, last]
    ops = [op for group in groups for op in body_of(group)]
    lead = type_of(middle.results[0]).rank - 1
    masks: dict[Operation, None] = {}
    for x in (x for group in (start, middle) for x in outer_operands(group)):
        if x.owner not in groups and type_of(x).shape[-2:] == type_of(middle.results[0]).shape[-2:]:
            _add_mask(x, masks)
    op_class = cinn.Attention if _has_softmax(middle) else cinn.Group
    attrs = last.attrs | {"kind": GroupKind.ROWS, "row_axes": lead}
    joined, kept = join_groups(groups, list(masks), op_class, **attrs)
    copies = dict(zip(ops, body_of(joined)[-len(ops) :]))
    scores, weights = (copies[yielded(x.regions[0])[0].owner].results[0] for x in (start, middle))  # pyright: ignore[reportArgumentType]
    rows = [copies[first].operands[0]] if left in feeders else []
    rows += [_last_alone(scores, weights), weights]
    add_stages(joined, rows)
    swap_in(joined, kept, groups, last)


@dataclass(frozen=True)
class FuseRowsPass(ModulePass):
    """Joins two products of activations and the work between them, where rows are independent.

    Cheap work on their operands joins too. A `cinn_op.stage` marks each value that passes from
    one stage to the next a few rows at a time. With a softmax between the products, the result is
    a `cinn_op.attention`.
    """

    name = "cinn-fuse-rows"

    def wants(self, last: cinn.Group) -> bool:
        return True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            for group in list(block.ops):
                if isinstance(group, cinn.Group) and group.parent is not None and self.wants(group):
                    _fuse(group)
        for function in checked_functions(op):
            remove_dead(function.body.block)
