"""The passes that put primitives into groups, each of which becomes one kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeGuard, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn import Role
from ...dialects.cinn.structure import GroupKind, outer_operands, yielded
from ...dialects.interfaces import PrimitiveInterface, role_of
from ...dialects.literals import to_attribute
from ...dialects.sym import type_of
from ...dialects.xdsl_internals import ops_in
from ..canonicalize import hoist_requirements
from ..constants import hoist_literals
from ..rewriting import blocks_of, erase, remove_unused, replace
from .planner import Planner, fits_one_kernel

MERGE_WINDOW = 32
MAX_RESULTS = 8
"""More streams of stores gain nothing, and each merge costs as much as the whole group."""
LIGHT_ROLES = frozenset({Role.VIEW, Role.SOURCE, Role.ELEMENTWISE})
"""Those of ops that have no loop or guard of their own."""
_MAIN_ROLES = (Role.CONTRACTION, Role.REDUCTION)


def body_of(group: Operation) -> list[Operation]:
    """The ops of `group` that do its work."""
    return [x for x in ops_in(group.regions[0].block)[:-1] if not isinstance(x, cinn.Stage)]


def is_final(group: cinn.Group) -> bool:
    """Whether a pass has shaped the group for lowering, so that the planner need not agree."""
    return group.group_kind not in (None, GroupKind.FUSED)


def make_group(
    ops: Sequence[Operation], results: Sequence[SSAValue], **attrs: object
) -> cinn.Group:
    """A group of copies of `ops`."""
    copies: dict[SSAValue, SSAValue] = {}
    block = Block([op.clone(copies) for op in ops])
    block.add_op(cinn.Yield.make([copies[x] for x in results]))
    location = next((x for x in ops if role_of(x) in _MAIN_ROLES), ops[-1]).location
    return cinn.Group.make((), [x.type for x in results], attrs, location, [Region(block)])


def pin(op: Operation, why: str) -> SSAValue:
    """Gives `op` a kernel of its own, so that its result is stored as it is."""
    group = make_group([op], op.results, kind=GroupKind.PINNED, why=why)
    assert op.parent is not None
    op.parent.insert_op_before(group, op)
    replace(op, group.results)
    return group.results[0]


def add_stages(group: cinn.Group, values: Sequence[SSAValue]) -> None:
    """Marks `values` as the ends of the group's stages, in this order."""
    terminator = group.body.block.last_op
    assert terminator is not None
    stages = [cinn.Stage.make([x], location=group.location) for x in values]
    group.body.block.insert_ops_before(stages, terminator)


def dissolve(group: Operation) -> None:
    """Puts the ops of `group` in its place."""
    results = yielded(group.regions[0])
    assert group.parent is not None
    for op in body_of(group):
        op.detach()
        group.parent.insert_op_before(op, group)
    replace(group, results)


def _settle_groups(block: Block) -> None:
    """Keeps the hand-written groups that make one kernel, and leaves the others to the planner."""
    for group in [op for op in block.ops if isinstance(op, cinn.Group)]:
        for inner in [op for op in group.walk() if isinstance(op, cinn.Group)][:0:-1]:
            dissolve(inner)
        for op in [op for op in body_of(group) if isinstance(op, cinn.Parameter)]:
            op.detach()
            block.insert_op_before(op, group)
        if is_final(group):
            continue
        if fits_one_kernel(body_of(group), yielded(group.body)):
            group.kind = to_attribute(GroupKind.FUSED)
        else:
            dissolve(group)


def _fuse(ops: list[Operation], everything: bool, is_stored: Callable[[Operation], bool]) -> None:
    """Groups a run of ops in which no size is bound."""
    inside = set(ops)
    primitives = [op for op in ops if isinstance(op, PrimitiveInterface)]
    stored = [
        op.results[0]
        for op in primitives
        if not everything
        or is_stored(op)
        or any(
            use.operation not in inside or not isinstance(use.operation, PrimitiveInterface)
            for use in op.results[0].uses
        )
    ]
    plan = Planner(ops, stored).run()
    groups = {}
    for cluster in plan.clusters:
        root = cluster.roots[0]
        groups[root] = make_group(
            cluster.ops[::-1], root.results, kind=GroupKind.FUSED, why=plan.refusals[root]
        )
        assert root.parent is not None
        root.parent.insert_op_before(groups[root], root)
    for root, group in groups.items():
        replace(root, group.results)


def _ends_run(op: Operation) -> bool:
    return isinstance(op, cinn.Bind | cinn.If | cinn.While)


def _repeat_views(block: Block) -> None:
    """Gives each later run its own copy of a view or a source, which would else be stored."""
    runs: dict[Operation, int] = {}
    starts: list[Operation | None] = [None]
    for op in block.ops:
        runs[op] = len(starts) - 1
        starts += [op] if _ends_run(op) else []
    for op in reversed(ops_in(block)) if len(starts) > 1 else ():
        copies: dict[int, Operation] = {}
        for use in list(op.results[0].uses) if role_of(op) in (Role.VIEW, Role.SOURCE) else ():
            run = runs.get(use.operation, 0)
            if run > runs[op] and isinstance(use.operation, PrimitiveInterface):
                if run not in copies:
                    block.insert_op_after(
                        copies.setdefault(run, op.clone()), cast(Operation, starts[run])
                    )
                    runs[copies[run]] = run
                use.operation.operands[use.index] = copies[run].results[0]


def form_groups(
    module: ModuleOp, fuse: bool, is_stored: Callable[[Operation], bool] = lambda _: False
) -> None:
    """Leaves only groups, parameters, reshapes of memory, checks and control flow in `module`."""
    hoist_literals(module)
    for block in blocks_of(module):
        _settle_groups(block)
    hoist_requirements(module)
    for block in blocks_of(module):
        _repeat_views(block)
    remove_unused(module)
    for block in blocks_of(module):
        run: list[Operation] = []
        for op in ops_in(block):
            run.append(op)
            if _ends_run(op) or op is block.last_op:
                _fuse(run, fuse, is_stored)
                run = []
    remove_unused(module)


@dataclass(frozen=True)
class OpFusionPass(ModulePass):
    """Computes each op inside the kernel of its users, wherever that repeats no real work."""

    name = "cinn-op-fusion"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        form_groups(op, fuse=True)


def join_groups(
    groups: Sequence[Operation],
    repeated: Sequence[Operation] = (),
    op_class: type[cinn.Group] = cinn.Group,
    /,
    **attrs: object,
) -> tuple[cinn.Group, list[SSAValue]]:
    """One group that does the work of `groups`, and those of their results that it stands for.

    It first computes for itself what the `repeated` groups and views do.
    """
    copies: dict[SSAValue, SSAValue] = {}
    block = Block()
    for group in [*repeated, *groups]:
        if not group.regions:
            block.add_op(group.clone(copies))
            continue
        block.add_ops(op.clone(copies) for op in body_of(group))
        copies |= {x: copies[y] for x, y in zip(group.results, yielded(group.regions[0]))}
    kept: list[SSAValue] = [
        x
        for group in groups
        for x in group.results
        if any(use.operation.parent_op() not in groups for use in x.uses)
    ]
    block.add_op(cinn.Yield.make([copies[x] for x in kept]))
    types = [x.type for x in kept]
    return op_class.make((), types, attrs, groups[-1].location, [Region(block)]), kept


def swap_in(
    joined: Operation, kept: list[SSAValue], groups: Sequence[Operation], at: Operation
) -> None:
    assert at.parent is not None
    at.parent.insert_op_before(joined, at)
    for old, new in zip(kept, joined.results, strict=True):
        old.replace_all_uses_with(new)
    for group in reversed(groups):
        erase(group)


def _is_plain(op: Operation) -> TypeGuard[cinn.Group]:
    if not isinstance(op, cinn.Group) or not op.results or is_final(op):
        return False
    return {Role.CONTRACTION, Role.OPAQUE}.isdisjoint(map(role_of, ops_in(op.body.block)))


def _merge(first: cinn.Group, between: list[Operation], second: cinn.Group) -> cinn.Group | None:
    """Merges two groups of one shape, if one feeds the other or both read one large tensor.

    Shapes may differ if earlier merges have left `first` with `second` as its only user.
    """
    if type_of(first.results[0]).shape != type_of(second.results[0]).shape:
        users = {use.operation.parent_op() for x in first.results for use in x.uses}
        if users != {second} or len(second.results) == 1:
            return None
    if len(first.results) + len(second.results) > MAX_RESULTS:
        return None
    wanted = set(outer_operands(second))
    shared = {x for x in outer_operands(first) if not isinstance(x.owner, cinn.Parameter)}
    if not wanted & {*first.results, *shared}:
        return None
    if not any(x in first.results for op in between for x in outer_operands(op)):
        place = second
    elif not any(x in wanted for op in between for x in op.results):
        place = first
    else:
        return None
    joined, kept = join_groups([first, second], **second.attrs)
    if not fits_one_kernel(body_of(joined), yielded(joined.regions[0])):
        joined.erase()
        return None
    swap_in(joined, kept, [first, second], place)
    return joined


@dataclass(frozen=True)
class FusionMergePass(ModulePass):
    """Merges nearby groups over one shape into a kernel with several results.

    Vertically, a value that is needed in memory is stored by its user's kernel. Horizontally,
    groups that read the same tensor read it once.
    """

    name = "cinn-fusion-merge"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            for second in ops_in(block):
                while second is not None and _is_plain(second):
                    second = self._merge_back(second)

    def _merge_back(self, second: cinn.Group) -> cinn.Group | None:
        between: list[Operation] = []
        first = second.prev_op
        while first is not None and len(between) < MERGE_WINDOW:
            if _ends_run(first) or isinstance(first, cinn.Require | cinn.Repeat | cinn.EndRepeat):
                break
            if _is_plain(first) and (joined := _merge(first, between, second)):
                return joined
            between.append(first)
            first = first.prev_op
        return None
