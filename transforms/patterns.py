"""The local rewrites of `cinn-canonicalize`. Each is an xDSL pattern, and also runs alone."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ..dialects import cinn
from ..dialects.cinn import Role
from ..dialects.interfaces import PrimitiveInterface, role_of
from ..dialects.scalar import Opcode
from ..dialects.sym import type_of
from ..shape_infer.rules import reshape_runs
from .rewriting import build

Make = Callable[..., SSAValue]
"""`(op class, *operands, **properties)`: adds an op before the matched one."""


class Simplification(RewritePattern):
    """Replaces one primitive by a value. `roots` has the classes that it can match."""

    roots: ClassVar[tuple[type[Operation], ...]]

    @abstractmethod
    def simplify(self, op: Any, make: Make) -> SSAValue | None:
        """The replacement. None, with nothing made, if the pattern does not match."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        def make(kind: type[cinn.Primitive], *xs: SSAValue, **attrs: Any) -> SSAValue:
            return rewriter.insert(build(kind, xs, attrs, op.location)).results[0]

        if isinstance(op, self.roots) and (found := self.simplify(op, make)) is not None:
            rewriter.replace(op, [], [found])


def _inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def _has_no_layout(value: SSAValue) -> bool:
    """Whether `value` is so small or so cheap that any order of reading it is as good."""
    owner = value.owner
    return isinstance(owner, cinn.Broadcast) or role_of(owner) is Role.SOURCE


def _pads_windows(op: PrimitiveInterface) -> bool:
    """Such a copy is made anyway, and so had better be in the layout that the windows ask for."""
    users = [use.operation for use in op.results[0].uses]
    return isinstance(op, cinn.Pad) and any(isinstance(x, cinn.Window) for x in users)


def _picks_slices(op: cinn.Gather) -> bool:
    """Whether `op` takes whole slices along one axis, at a vector of places."""
    follow, places = op.props.follow, op.operands[1].owner
    if (
        len(op.operands) != 2
        or len(follow) != op.type.rank
        or not isinstance(places, cinn.Broadcast)
    ):
        return False
    return all(n in (None, axis) for axis, n in enumerate(follow)) and places.props.axes == (
        follow.index(None),
    )


def _is_one(value: SSAValue) -> bool:
    return isinstance(value.owner, cinn.Fill) and value.owner.props.value == 1


def _transposed(make: Make, x: SSAValue, perm: list[int]) -> SSAValue:
    """`x` transposed, with a broadcast or fill kept outermost, where it has no layout."""
    source, shape = x.owner, [type_of(x).shape[axis] for axis in perm]
    if isinstance(source, cinn.Fill):
        return make(cinn.Fill, **source.attrs | {"shape": shape})
    if isinstance(source, cinn.Transpose) and _inverse(source.props.perm) == perm:
        return source.operands[0]
    if not isinstance(source, cinn.Broadcast):
        return make(cinn.Transpose, x, perm=perm)
    targets = [perm.index(axis) for axis in source.props.axes]
    small = make(cinn.Transpose, source.operands[0], perm=_inverse(targets))
    return make(cinn.Broadcast, small, axes=sorted(targets), shape=shape)


class DropIdentities(Simplification):
    """Drops views and casts that change nothing, and `x * 1`, `x / 1` and `x - 0`."""

    roots = cinn.Reshape, cinn.Broadcast, cinn.Transpose, cinn.Elementwise

    def simplify(self, op: cinn.Primitive, make: Make) -> SSAValue | None:
        x = op.operands[0]
        match op:
            case cinn.Transpose() if list(op.props.perm) == sorted(op.props.perm):
                return x
            case cinn.Reshape() | cinn.Broadcast() | cinn.Cast() if x.type == op.type:
                return x
            case cinn.Cast() if isinstance(x.owner, cinn.Cast):
                first = x.owner.operands[0]
                is_widened = type_of(x).dtype is op.type.dtype.working
                return first if first.type == op.type and is_widened else None
            case cinn.Elementwise() if op.right_identity is not None:
                other = op.operands[1].owner
                if isinstance(other, cinn.Fill) and other.props.value == op.right_identity:
                    return None if str(other.props.value).startswith("-") else x  # x - -0.0
        return None


class ComposeViews(Simplification):
    """Joins two reshapes, two transposes or two broadcasts."""

    roots = cinn.Reshape, cinn.Transpose, cinn.Broadcast

    def simplify(self, op: cinn.Primitive, make: Make) -> SSAValue | None:
        source, attrs = op.operands[0].owner, op.attrs
        if not isinstance(source, type(op)):
            return None
        if isinstance(op, cinn.Transpose):
            attrs["perm"] = [source.props.perm[axis] for axis in op.props.perm]
        elif isinstance(op, cinn.Broadcast):
            attrs["axes"] = [op.props.axes[axis] for axis in source.props.axes]
        return make(type(op), source.operands[0], **attrs)


class ReshapeBeforeTranspose(Simplification):
    """Moves a transpose past a reshape that only joins axes which were neighbours before it."""

    roots = (cinn.Reshape,)

    def simplify(self, op: cinn.Reshape, make: Make) -> SSAValue | None:
        if not isinstance(source := op.operands[0].owner, cinn.Transpose):
            return None
        x, shape, perm = source.operands[0], op.type.shape, source.props.perm
        places = [axis for axis, n in enumerate(type_of(x).shape) if n != 1]
        runs = [
            ([places.index(perm[axis]) for axis in old], new)
            for old, new in reshape_runs(source.type.shape, shape)
        ]
        if not all(old and old == list(range(old[0], old[0] + len(old))) for old, _ in runs):
            return None
        moved = iter(axis for _, new in sorted(runs) for axis in new)
        order = [axis if n == 1 else next(moved) for axis, n in enumerate(shape)]
        x = make(cinn.Reshape, x, shape=[shape[axis] for axis in order])
        return make(cinn.Transpose, x, perm=_inverse(order))


class GatherBeforeTranspose(Simplification):
    """Gathers slices in the source's layout, so that resizing an NCHW image needs no other."""

    roots = (cinn.Gather,)

    def simplify(self, op: cinn.Gather, make: Make) -> SSAValue | None:
        source = op.operands[0].owner
        if not isinstance(source, cinn.Transpose) or not _picks_slices(op):
            return None
        back = _inverse(source.props.perm)
        places = _transposed(make, op.operands[1], back)
        follow = [None if op.props.follow[n] is None else axis for axis, n in enumerate(back)]
        gathered = make(cinn.Gather, source.operands[0], places, follow=follow)
        return make(cinn.Transpose, gathered, perm=source.props.perm)


class OnePlusTanh(Simplification):
    """`1 + tanh(x)` becomes `2 / (1 + exp(-2*x))`, which does not cancel in a GELU's tail."""

    roots = (cinn.ELEMENTWISE["add"],)

    def simplify(self, op: cinn.Elementwise, make: Make) -> SSAValue | None:
        for one, other in (op.operands, op.operands[::-1]):
            tanh = other.owner
            is_tanh = isinstance(tanh, cinn.Elementwise) and tanh.opcode is Opcode.TANH
            if is_tanh and _is_one(one) and op.type.dtype.size > 2:
                like = {"shape": op.type.shape, "dtype": op.type.dtype}
                two, minus_two = (make(cinn.Fill, value=n, **like) for n in (2.0, -2.0))
                x = make(cinn.ELEMENTWISE["multiply"], cast(Operation, tanh).operands[0], minus_two)
                x = make(cinn.ELEMENTWISE["add"], make(cinn.ELEMENTWISE["exp"], x), one)
                return make(cinn.ELEMENTWISE["divide"], two, x)
        return None


class SinkBroadcast(Simplification):
    """Does arithmetic on indices before they are expanded, so that none is stored expanded."""

    roots = (cinn.Elementwise,)

    def simplify(self, op: cinn.Elementwise, make: Make) -> SSAValue | None:
        sources = [x.owner for x in op.operands if isinstance(x.owner, cinn.Broadcast | cinn.Fill)]
        is_exact = not any(type_of(x).dtype.is_float for x in (*op.operands, *op.results))
        spread = [x for x in sources if isinstance(x, cinn.Broadcast)]
        forms = {(x.props.axes, type_of(x.operands[0]).shape) for x in spread}
        if len(sources) != len(op.operands) or not is_exact or len(forms) != 1:
            return None
        ((axes, shape),) = forms
        small = [
            x.operands[0] if x in spread else make(cinn.Fill, **x.attrs | {"shape": shape})
            for x in sources
        ]
        y = make(type(op), *small, **op.attrs)
        return make(cinn.Broadcast, y, axes=axes, shape=op.type.shape)


class SinkTranspose(Simplification):
    """Moves a transpose past an op, towards its inverse or the program's end."""

    roots = cinn.Concat, cinn.Pad, cinn.Slice, cinn.Reduce, cinn.Elementwise

    def simplify(self, op: cinn.Primitive, make: Make) -> SSAValue | None:
        perms = {x.owner.props.perm for x in op.operands if isinstance(x.owner, cinn.Transpose)}
        movable = all(isinstance(x.owner, cinn.Transpose) or _has_no_layout(x) for x in op.operands)
        if len(perms) != 1 or not movable or _pads_windows(op):
            return None
        perm, attrs = perms.pop(), op.attrs
        back = _inverse(perm)
        if isinstance(op, cinn.Concat):
            attrs["axis"] = perm[op.props.axis]
        elif isinstance(op, cinn.Pad | cinn.Slice):
            lists = ("low", "high") if isinstance(op, cinn.Pad) else ("start", "step", "shape")
            attrs |= {name: [attrs[name][axis] for axis in back] for name in lists}
        elif isinstance(op, cinn.Reduce):
            kept = [axis for n, axis in enumerate(perm) if n not in op.props.axes]
            attrs["axes"] = sorted(perm[axis] for axis in op.props.axes)
            perm = [sorted(kept).index(axis) for axis in kept]
        xs = [_transposed(make, x, back) for x in op.operands]
        return make(cinn.Transpose, make(type(op), *xs, **attrs), perm=perm)


PATTERNS = (
    DropIdentities(),
    ComposeViews(),
    ReshapeBeforeTranspose(),
    GatherBeforeTranspose(),
    OnePlusTanh(),
    SinkBroadcast(),
    SinkTranspose(),
)
"""In the order in which they are tried."""
