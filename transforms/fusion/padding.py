"""Saves the copy that pads the image of a convolution or a pool."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import cinn, scalar
from ...dialects.cinn.structure import GroupKind, outer_operands, yielded
from ...dialects.sym import type_of
from ...shape_infer import dim_expr as dx
from ..rewriting import blocks_of
from .groups import add_stages, body_of, is_final, join_groups, swap_in
from .planner import accesses_to, fits_one_kernel

MIN_PLANES = 8
"""Fewer planes would leave threads idle."""


def _is_product_for(op: object, user: Operation) -> bool:
    if not isinstance(op, cinn.Group) or op.parent is not user.parent or is_final(op):
        return False
    only = all(use.operation.parent_op() is user for x in op.results for use in x.uses)
    return only and any(isinstance(x, cinn.Contract) for x in body_of(op))


def _fuse(last: cinn.Group, pad: cinn.Pad) -> None:
    owners = [x.owner for x in outer_operands(last)]
    choices = [[x, last] for x in owners if isinstance(x, Operation) and _is_product_for(x, last)]
    # Without guards, a transposition can work in squares.
    if isinstance(pad.operands[0].owner, cinn.Transpose):
        choices.append([last])
    for groups in choices:
        joined, kept = join_groups(groups, **last.attrs | {"kind": GroupKind.BORDERED})
        *inner, root = body_of(joined)
        if fits_one_kernel(inner, root.operands):
            joined.location = groups[0].location
            return swap_in(joined, kept, groups, last)
        joined.erase()


def _fuse_planes(user: cinn.Group) -> None:
    """Lets a window over each channel's plane pad that plane itself, so that it stays in cache."""
    shape = type_of(user.results[0]).shape
    if len(shape) < 3 or dx.hint(shape[1]) < MIN_PLANES:
        return
    _, index = scalar.spatial_axes(shape)
    for x in outer_operands(user):
        source = x.owner
        if not isinstance(source, cinn.Group) or source.group_kind is not GroupKind.PINNED:
            continue
        only = all(use.operation.parent_op() is user for use in x.uses)
        is_pad = [type(op) for op in body_of(source)] == [cinn.Pad]
        if not (
            only and is_pad and source.parent is user.parent and type_of(x).shape[:2] == shape[:2]
        ):
            continue
        if all(i[:2] == index[:2] for i in accesses_to(x, body_of(user), yielded(user.body))):
            attrs = user.attrs | {"kind": GroupKind.ROWS, "row_axes": 2}
            joined, kept = join_groups([source, user], **attrs)
            add_stages(joined, body_of(joined)[0].results)
            return swap_in(joined, kept, [source, user], user)


def _is_planar_window(op: Operation) -> bool:
    return isinstance(op, cinn.Window) and min(op.props.axes) >= 2


@dataclass(frozen=True)
class FusePaddingPass(ModulePass):
    """Joins a product to a group that ends in padding, whose border then gets loops of its own.

    Also joins the padding of a channels-first image to the window that reads it.
    """

    name = "cinn-fuse-padding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            for x in [x for x in block.ops if isinstance(x, cinn.Group) and len(x.results) == 1]:
                if x.parent is not None and not is_final(x):
                    root = yielded(x.regions[0])[0].owner
                    if isinstance(root, cinn.Pad) and body_of(x)[-1:] == [root]:
                        _fuse(x, root)
                    elif any(map(_is_planar_window, body_of(x))):
                        _fuse_planes(x)
