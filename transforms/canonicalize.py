"""Simplifies a graph in one forward sweep. Each op that a rule adds is simplified in its turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.base import structure_key
from ..dialects.cinn import Role
from ..dialects.interfaces import PrimitiveInterface, role_of
from ..dialects.scalar import Opcode
from ..dialects.sym import type_of
from ..shape_infer.rules import reshape_runs
from .folding import apply_own_folds
from .rewriting import (
    blocks_of,
    checked_functions,
    erase,
    insert,
    remove_unused,
    replace,
)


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
    follow, places = op.attrs["follow"], op.operands[1].owner
    if (
        len(op.operands) != 2
        or len(follow) != op.type.rank
        or not isinstance(places, cinn.Broadcast)
    ):
        return False
    return all(n in (None, axis) for axis, n in enumerate(follow)) and places.attrs["axes"] == (
        follow.index(None),
    )


def _is_one(value: SSAValue) -> bool:
    return isinstance(value.owner, cinn.Fill) and value.owner.attrs["value"] == 1


class _Simplifier:
    def __init__(self) -> None:
        self._seen: dict[Any, SSAValue] = {}

    def visit(self, op: PrimitiveInterface) -> SSAValue:
        key = (*op.operands, *structure_key(op))
        if (found := self._seen.get(key) or self._simplify(op)) is not None:
            replace(op, [found])
        return self._seen.setdefault(key, op.results[0] if found is None else found)

    def _make(
        self, at: Operation, kind: type[cinn.Primitive], *xs: SSAValue, **attrs: Any
    ) -> SSAValue:
        return self.visit(insert(at, kind, *xs, **attrs))

    def _simplify(self, op: PrimitiveInterface) -> SSAValue | None:
        if not op.operands:
            return None
        x, attrs = op.operands[0], op.attrs
        source = x.owner
        match op:
            case cinn.Reshape() | cinn.Broadcast() | cinn.Cast() if x.type == op.type:
                return x
            case cinn.Transpose() if list(attrs["perm"]) == sorted(attrs["perm"]):
                return x
            case cinn.Reshape() if isinstance(source, cinn.Reshape):
                return self._make(op, cinn.Reshape, source.operands[0], **attrs)
            case cinn.Reshape() if isinstance(source, cinn.Transpose):
                return self._reshape_first(op, source)
            case cinn.Transpose() if isinstance(source, cinn.Transpose):
                perm = [source.attrs["perm"][axis] for axis in attrs["perm"]]
                return self._make(op, cinn.Transpose, source.operands[0], perm=perm)
            case cinn.Broadcast() if isinstance(source, cinn.Broadcast):
                axes = [attrs["axes"][axis] for axis in source.attrs["axes"]]
                return self._make(
                    op, cinn.Broadcast, source.operands[0], axes=axes, shape=attrs["shape"]
                )
            case cinn.Gather() if isinstance(source, cinn.Transpose) and _picks_slices(op):
                return self._gather_first(op, source)
            case cinn.Cast() if isinstance(source, cinn.Cast):
                first = source.operands[0]
                if first.type == op.type and type_of(x).dtype is op.type.dtype.working:
                    return first
            case cinn.Elementwise() if op.opcode is Opcode.ADD and op.type.dtype.size > 2:
                for one, other in (op.operands, op.operands[::-1]):
                    tanh = other.owner
                    is_tanh = isinstance(tanh, cinn.Elementwise) and tanh.opcode is Opcode.TANH
                    if is_tanh and _is_one(one):
                        return self._one_plus_tanh(op, one, tanh.operands[0])  # pyright: ignore
            case cinn.Elementwise() if op.right_identity is not None:
                other = op.operands[1].owner
                if isinstance(other, cinn.Fill) and other.attrs["value"] == op.right_identity:
                    return x if not str(other.attrs["value"]).startswith("-") else None
            case _:
                pass
        return self._sink_broadcast(op) or self._sink_transpose(op)

    def _sink_broadcast(self, op: PrimitiveInterface) -> SSAValue | None:
        """Does arithmetic on indices before they are expanded, so that none is stored expanded."""
        spread = [x.owner for x in op.operands if isinstance(x.owner, cinn.Broadcast)]
        is_uniform = all(isinstance(x.owner, cinn.Broadcast | cinn.Fill) for x in op.operands)
        is_exact = not any(type_of(x).dtype.is_float for x in (*op.operands, *op.results))
        if not (isinstance(op, cinn.Elementwise) and is_uniform and is_exact):
            return None
        forms = {(x.attrs["axes"], type_of(x.operands[0]).shape) for x in spread}
        if len(forms) != 1:
            return None
        ((axes, shape),) = forms
        small = [
            x.operands[0]
            if x in spread
            else self._make(op, cinn.Fill, **x.attrs | {"shape": shape})
            for x in (cast(cinn.Primitive, y.owner) for y in op.operands)
        ]
        y = self._make(op, type(op), *small, **op.attrs)
        return self._make(op, cinn.Broadcast, y, axes=axes, shape=op.type.shape)

    def _one_plus_tanh(self, op: PrimitiveInterface, one: SSAValue, x: SSAValue) -> SSAValue:
        """`2 / (1 + exp(-2*x))`, which does not cancel in the negative tail of a GELU."""
        like = {"shape": op.type.shape, "dtype": op.type.dtype}
        two, minus_two = (self._make(op, cinn.Fill, value=n, **like) for n in (2.0, -2.0))
        x = self._make(op, cinn.ELEMENTWISE["multiply"], x, minus_two)
        x = self._make(op, cinn.ELEMENTWISE["add"], self._make(op, cinn.ELEMENTWISE["exp"], x), one)
        return self._make(op, cinn.ELEMENTWISE["divide"], two, x)

    def _reshape_first(self, op: cinn.Reshape, source: cinn.Transpose) -> SSAValue | None:
        """Moves a transpose past a reshape that only joins axes which were neighbours before it."""
        x, shape, perm = source.operands[0], op.type.shape, source.attrs["perm"]
        places = [axis for axis, n in enumerate(type_of(x).shape) if n != 1]
        runs = [
            ([places.index(perm[axis]) for axis in old], new)
            for old, new in reshape_runs(source.type.shape, shape)
        ]
        if not all(old and old == list(range(old[0], old[0] + len(old))) for old, _ in runs):
            return None
        moved = iter(axis for _, new in sorted(runs) for axis in new)
        order = [axis if n == 1 else next(moved) for axis, n in enumerate(shape)]
        x = self._make(op, cinn.Reshape, x, shape=[shape[axis] for axis in order])
        return self._make(op, cinn.Transpose, x, perm=_inverse(order))

    def _gather_first(self, op: cinn.Gather, source: cinn.Transpose) -> SSAValue:
        """A resize of an image that lies channels-first needs no other layout."""
        perm = source.attrs["perm"]
        places = self._transposed(op, op.operands[1], _inverse(perm))
        follow = [
            None if op.attrs["follow"][n] is None else axis for axis, n in enumerate(_inverse(perm))
        ]
        return self._make(
            op,
            cinn.Transpose,
            self._make(op, cinn.Gather, source.operands[0], places, follow=follow),
            perm=perm,
        )

    def _sink_transpose(self, op: PrimitiveInterface) -> SSAValue | None:
        """Moves a transpose past `op`, towards its inverse or the program's end."""
        perms = {x.owner.attrs["perm"] for x in op.operands if isinstance(x.owner, cinn.Transpose)}
        movable = all(isinstance(x.owner, cinn.Transpose) or _has_no_layout(x) for x in op.operands)
        if (
            len(perms) != 1
            or not movable
            or _pads_windows(op)
            or not isinstance(op, cinn.Primitive)
        ):
            return None
        perm, attrs = perms.pop(), op.attrs
        back = _inverse(perm)
        if isinstance(op, cinn.Concat):
            attrs["axis"] = perm[attrs["axis"]]
        elif isinstance(op, cinn.Pad | cinn.Slice):
            lists = ("low", "high") if isinstance(op, cinn.Pad) else ("start", "step", "shape")
            attrs |= {name: [attrs[name][axis] for axis in back] for name in lists}
        elif isinstance(op, cinn.Reduce):
            kept = [axis for n, axis in enumerate(perm) if n not in attrs["axes"]]
            attrs["axes"] = sorted(perm[axis] for axis in attrs["axes"])
            perm = [sorted(kept).index(axis) for axis in kept]
        elif not isinstance(op, cinn.Elementwise):
            return None
        xs = [self._transposed(op, x, back) for x in op.operands]
        return self._make(op, cinn.Transpose, self._make(op, type(op), *xs, **attrs), perm=perm)

    def _transposed(self, at: Operation, x: SSAValue, perm: list[int]) -> SSAValue:
        """`x` transposed, with a broadcast or fill kept outermost, where it has no layout."""
        source, shape = x.owner, [type_of(x).shape[axis] for axis in perm]
        if isinstance(source, cinn.Fill):
            return self._make(at, cinn.Fill, **source.attrs | {"shape": shape})
        if not isinstance(source, cinn.Broadcast):
            return self._make(at, cinn.Transpose, x, perm=perm)
        targets = [perm.index(axis) for axis in source.attrs["axes"]]
        small = self._make(at, cinn.Transpose, source.operands[0], perm=_inverse(targets))
        return self._make(at, cinn.Broadcast, small, axes=sorted(targets), shape=shape)


def _hoist_requirements(block: Block) -> None:
    """Checks sizes as soon as they are known, so that no check stands between two kernels."""
    first: Operation | None = None
    for op in list(block.ops):
        if isinstance(op, cinn.Group):
            for inner in [x for x in op.walk() if isinstance(x, cinn.Require)]:
                inner.detach()
                block.insert_op_before(inner, first or op)
        if isinstance(op, cinn.Bind | cinn.If | cinn.While):
            first = None
        elif not isinstance(op, cinn.Require):
            first = first or op
        elif first is not None:
            op.detach()
            block.insert_op_before(op, first)


def hoist_requirements(module: ModuleOp) -> None:
    for block in blocks_of(module):
        _hoist_requirements(block)


@dataclass(frozen=True)
class CanonicalizePass(ModulePass):
    """Composes views, cancels transposes across other ops, and shares equal ops.

    Before that, it applies the folds and canonicalization patterns that ops bring with them.
    """

    name = "cinn-canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in checked_functions(op):
            apply_own_folds(function)
        for block in blocks_of(op, groups=True):
            simplifier, asserted = _Simplifier(), set()
            for x in list(block.ops):
                if isinstance(x, PrimitiveInterface):
                    simplifier.visit(x)
                elif isinstance(x, cinn.Assert):
                    erase(x) if x.operands[0] in asserted else asserted.add(x.operands[0])
        remove_unused(op)
