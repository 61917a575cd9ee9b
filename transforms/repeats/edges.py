"""Where a graph can be cut without a loss: at places that only values in memory pass."""

from collections.abc import Iterable, Sequence, Set

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn
from ...dialects.cinn import Role
from ...dialects.interfaces import PrimitiveInterface, role_of
from ..fusion.attention import is_weight
from ..fusion.planner import is_repeated_by_readers
from ..precision.views import Views

MAX_CARRIED = 16


def users_of(x: SSAValue) -> list[Operation]:
    """The ops in the block of `x` that read it, or whose regions do."""
    block = x.owner if isinstance(x.owner, Block) else x.owner.parent
    assert block is not None
    users = (block.find_ancestor_op_in_block(use.operation) for use in x.uses)
    return [op for op in users if op is not None]


def _is_opaque(owner: Operation | Block) -> bool:
    """Whether fusion cannot see into it."""
    return not isinstance(owner, PrimitiveInterface | cinn.Group)


def _meets_weight(x: SSAValue) -> bool:
    """Whether `x` or a view of it is multiplied by a weight, which reads it from memory."""
    for op in (use.operation for use in x.uses):
        if isinstance(op, cinn.BlockProduct):
            return True
        if role_of(op) is Role.VIEW and _meets_weight(op.results[0]):
            return True
        if isinstance(op, cinn.Contract):
            other = Views.behind(op.operands[1]).source
            if is_weight(other) or isinstance(other.owner, cinn.Decode):
                return True
    return False


def ends_kernel(x: SSAValue) -> bool:
    """Whether `x` is stored, whatever fusion decides."""
    if _is_opaque(x.owner) or any(map(_is_opaque, users_of(x))):
        return True
    is_computed = role_of(x.owner) not in (None, Role.VIEW, Role.ENCODING)
    return is_computed and _meets_weight(x)


def is_edge(values: Iterable[SSAValue], earlier: Set[Operation]) -> bool:
    """Whether `values` may be all that later ops take from the `earlier` ones.

    One must end a kernel. The others may be read on both sides of that, as a residual is.
    """

    def is_read_twice(x: SSAValue) -> bool:
        is_stored = isinstance(op := x.owner, PrimitiveInterface) and not is_repeated_by_readers(op)
        return is_stored and not earlier.isdisjoint(users_of(x))

    ends = {x: ends_kernel(x) for x in values}
    return any(ends.values()) and all(end or is_read_twice(x) for x, end in ends.items())


def first_edge(ops: Sequence[Operation], period: int) -> int | None:
    """Its place within a period. It is sought in the second, where each value has its source."""
    positions = {op: n for n, op in enumerate(ops[: 3 * period])}
    earlier: set[Operation] = set()
    last_uses: dict[SSAValue, int] = {}
    for place, op in enumerate(ops[: 2 * period]):
        if place >= period and len(last_uses) <= MAX_CARRIED and is_edge(last_uses, earlier):
            return place - period
        earlier.add(op)
        for x in op.results:
            last = max((positions.get(user, 0) for user in users_of(x)), default=0)
            if last <= place + period:  # Else all layers share it.
                last_uses[x] = last
        last_uses = {x: last for x, last in last_uses.items() if last > place}
    return None
