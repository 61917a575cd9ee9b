"""Lets a kernel change its operand where it lies. Without this, a loop of scatters is quadratic."""

from collections import defaultdict
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import cinn, host, kernel, scalar
from ...dialects.kernel import Kernel
from ...dialects.scalar import Load, Loop, Store
from ...dialects.sym import type_of
from .. import rewriting
from .memory import home_of, last_uses


def _copied_operand(found: Kernel) -> int | None:
    """The buffer that the kernel first copies to its last one, and then never reads again."""
    first, *rest = found.body
    while isinstance(first, Loop) and len(first.body) == 1:
        (first,) = first.body
    if (
        not isinstance(first, Store)
        or first.dynamic is not None
        or first.buffer != found.buffers[-1]
    ):
        return None
    x = scalar.without_cast(first.value)
    if not isinstance(x, Load) or x.dynamic is not None or x.offset != first.offset:
        return None
    if x.buffer in scalar.read_in(tuple(rest)) or x.dtype is not first.buffer.dtype:
        return None
    return found.buffers.index(x.buffer)


def _may_overwrite(op: host.Launch, number: int, ends: dict[SSAValue, Operation]) -> bool:
    if len(op.results) != 1 or number >= len(op.operands):
        return False
    x = home_of(op.operands[number])
    if isinstance(x.owner, Block):
        is_own = x.owner is op.parent and isinstance(op.parent_op(), cinn.While)
    else:
        is_own = x.owner.parent is op.parent and not isinstance(x.owner, cinn.Parameter)
    is_alone = ends[x] is op and list(map(home_of, op.operands)).count(x) == 1
    return is_own and is_alone and type_of(x).size == type_of(op.results[0]).size


def _overwrite(op: host.Launch, number: int) -> None:
    x = op.operands[number]
    launch = host.Launch.make([*op.operands, x], [], op.attrs, op.location)
    assert op.parent is not None
    op.parent.insert_op_before(launch, op)
    view = rewriting.insert(op, cinn.Reshape, x, shape=type_of(op.results[0]).shape)
    rewriting.replace(op, view.results)


@dataclass(frozen=True)
class UpdateInPlacePass(ModulePass):
    """Drops the copy that a kernel starts with, if each launch is the last to use its source."""

    name = "host-update-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        launches: dict[str, list[host.Launch]] = defaultdict(list)
        for x in (x for block in rewriting.blocks_of(op) for x in block.ops):
            if isinstance(x, host.Launch):
                launches[x.props.kernel].append(x)
        for function in [x for x in op.ops if isinstance(x, kernel.Func)]:
            users, ops = launches[function.props.name], function.regions[0].block.ops
            if not users or len(ops) < 2 or "schedule" in function.attrs:
                continue
            if (
                len((found := function.read()).body) < 2
                or (number := _copied_operand(found)) is None
            ):
                continue
            ends = {block: last_uses(block) for block in {x.parent for x in users} if block}
            if all(x.parent and _may_overwrite(x, number, ends[x.parent]) for x in users):
                for x in users:
                    _overwrite(x, number)
                Rewriter.replace_op(function, kernel.Func.of(replace(found, body=found.body[1:])))
