"""Lets a convolution store its result channels-first, where its only user would transpose it."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ....dialects import cinn, scalar
from ....dialects.cinn.structure import GroupKind, outer_operands, yielded
from ....dialects.interfaces import role_of
from ....dialects.sym import type_of
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....transforms.fusion.groups import LIGHT_ROLES, body_of, is_final, join_groups, swap_in
from ....transforms.fusion.planner import accesses_to
from ....transforms.rewriting import blocks_of
from ...stages import inverse_index

MIN_FILTERS = 8


def _is_light(group: Operation) -> bool:
    if not isinstance(group, cinn.Group) or is_final(group) or len(group.results) != 1:
        return False
    return all(
        role_of(op) in LIGHT_ROLES and not getattr(op, "in_memory", ()) for op in body_of(group)
    )


def _is_convolution(group: Operation) -> bool:
    """Whether `group` ends in a product of windows and a weight, with enough filters."""
    if not isinstance(group, cinn.Group) or is_final(group) or len(group.results) != 1:
        return False
    product = yielded(group.body)[0].owner
    if not isinstance(product, cinn.Contract) or not isinstance(
        product.operands[0].owner, cinn.Window
    ):
        return False
    has_weight = any(isinstance(x.owner, cinn.Parameter) for x in outer_operands(group))
    is_f32 = all(type_of(x).dtype is DType.f32 for x in product.operands)
    filters = product.type.shape[-1]
    return has_weight and is_f32 and isinstance(filters, int) and filters >= MIN_FILTERS


def _fuse(user: cinn.Group) -> None:
    loops, index = scalar.spatial_axes(result := type_of(user.results[0]).shape)
    for x in outer_operands(user):
        source = x.owner
        if not isinstance(source, Operation) or source.parent is not user.parent:
            continue
        if not _is_convolution(source) or any(
            use.operation.parent_op() is not user for use in x.uses
        ):
            continue
        reads, shape = set(accesses_to(x, body_of(user), yielded(user.body))), type_of(x).shape
        if len(reads) != 1 or dx.product(shape) != dx.product(result):
            continue
        (read,) = reads
        is_channels_first = dx.symbols(read[-1]) == dx.symbols(index[1])
        if is_channels_first and inverse_index(read, shape, loops) is not None:
            joined, kept = join_groups([source, user], **user.attrs | {"kind": GroupKind.PINNED})
            joined.location = source.location
            return swap_in(joined, kept, [source, user], user)


@dataclass(frozen=True)
class FuseTransposedResultsPass(ModulePass):
    """Joins a convolution to the elementwise work and the transpose that follow it."""

    name = "cpu-fuse-transposed-results"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            for x in list(block.ops):
                if isinstance(x, cinn.Group) and _is_light(x) and type_of(x.results[0]).rank > 2:
                    _fuse(x)
