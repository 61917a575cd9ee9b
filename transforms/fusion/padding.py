"""Lets a product write straight into the padded tensor that the next convolution reads."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn.structure import GroupKind, outer_operands, yielded
from ..rewriting import blocks_of
from .groups import body_of, is_final, join_groups, swap_in
from .planner import fits_one_kernel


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


@dataclass(frozen=True)
class FusePaddingPass(ModulePass):
    """Joins a product to a group that ends in padding, whose border then gets loops of its own."""

    name = "cinn-fuse-padding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            for x in [x for x in block.ops if isinstance(x, cinn.Group) and len(x.results) == 1]:
                if x.parent is not None and not is_final(x):
                    root = yielded(x.regions[0])[0].owner
                    if isinstance(root, cinn.Pad) and body_of(x)[-1:] == [root]:
                        _fuse(x, root)
