"""Turns scalar expressions into ops. What depends on a vector loop's axis becomes a vector."""

from __future__ import annotations

import math

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects import scalar
from ...dialects.loop_types import lanes_of
from ...dialects.scalar import (
    DOTS,
    Apply,
    Choose,
    Const,
    Index,
    Interleave,
    Load,
    LoadWord,
    Opcode,
    Prefetch,
    Reduce,
    Scalar,
    StoreThrough,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..maths import expand
from .dots import add_dot
from .memory import Address, Memory
from .operations import convert, interleave, operate
from .reductions import Reductions
from .scopes import Values
from .sizes import Sizes

_NAN_PASSING = {Opcode.MAXIMUM: Opcode.LARGER, Opcode.MINIMUM: Opcode.SMALLER}
_CONVERSIONS = (Opcode.CAST, Opcode.BITCAST, Opcode.TRUNCATE)


class Expressions:
    """`native_lanes` is the width of a masked step. `features` says which operations are basic.

    A target with operations of its own overrides `apply`.
    """

    max_shuffled_stride = 4
    """Up to this stride, a load is made of dense ones, which need not be aligned."""

    def __init__(self, sizes: Sizes, native_lanes: int, features: frozenset[str]) -> None:
        self.sizes, self.scopes, self.code = sizes, sizes.scopes, sizes.code
        self.native_lanes, self.features = native_lanes, features
        self.memory = Memory(sizes, self.value, self.max_shuffled_stride)
        self.reductions = Reductions(sizes, self.value, self.accumulate, native_lanes)

    def value(self, node: Scalar, width: int = 0) -> SSAValue:
        """The value of `node`, broadcast to `width` lanes if it is a scalar."""
        if isinstance(node, Const):
            return self.code.number(node.value, node.dtype, width)
        x = self.scopes.once(node, node.axes, lambda: self._compute(node), node.buffers)
        return x if not width or lanes_of(x) else self._broadcast(node, x, width)

    def _broadcast(self, node: Scalar, x: SSAValue, width: int) -> SSAValue:
        """The broadcast stands with its operand, and so outside the same loops."""
        around = self.scopes.current.outwards()
        *_, home = (s for s in around if x in (s.values.get(node), s.pinned.get(node)))
        if (x, width) not in home.values:
            before = self.scopes.move_to(home)
            home.values[x, width] = self.code.splat(x, width)
            self.scopes.move_to(before)
        return home.values[x, width]

    def _compute(self, node: Scalar) -> SSAValue:
        width = self.scopes.width(node.axes)
        match node:
            case Apply():
                return self.apply(node, width)
            case Load():
                return self.memory.load(Address(node.buffer, node.offset, node.dynamic), width)
            case LoadWord():
                return self.memory.load_word(node, width)
            case Index():
                index = self.sizes.value(node.value, self.scopes.current.lanes)
                return self.code.convert("index", index, builtin.i64)
            case Reduce():
                return self.reductions.reduce([node])[0]
            case Choose():
                return self._choose(node, width)
            case StoreThrough():
                x = self.value(node.args[0], width)
                self.memory.store(Address(node.buffer, node.offset), x)
                return x
            case Prefetch():
                self.memory.prefetch(node.buffer, node.offset, width)
                return self.value(node.args[0], width)
            case _:
                assert isinstance(node, Interleave)
                a, b = (self.value(x, width) for x in node.args)
                return interleave(self.code, a, b, node.high)

    def apply(self, node: Apply, width: int) -> SSAValue:
        opcode, args = node.opcode, node.args
        if opcode is Opcode.LAZY_SELECT:
            return self._lazy_select(*args, width=width)
        if self._is_native_dot(node, width):
            a, b = (self.value(x, width) for x in args)
            return add_dot(self.code, opcode, a, b, self.code.number(0, node.dtype, width))
        features = self.features if width else self.features | {"saturate"}
        if (expanded := expand(node, features)) is not node:
            return self.value(expanded, width)
        if opcode in _NAN_PASSING and node.dtype.is_float:
            # Against a number, one instruction propagates the other operand's NaN.
            for a, b in (args, args[::-1]):
                if isinstance(a, Const) and not math.isnan(a.value):
                    opcode, args = _NAN_PASSING[opcode], (a, b)
                    break
        xs = [self.value(x, width) for x in args]
        if opcode in _CONVERSIONS:
            return convert(self.code, opcode, xs[0], args[0].dtype, node.dtype)
        return operate(self.code, opcode, args[-1].dtype, *xs)

    def _is_native_dot(self, node: Scalar, width: int) -> bool:
        is_dot = node.opcode in DOTS or node.opcode is Opcode.DOT_PAIRS
        return is_dot and node.opcode in self.features and width % self.native_lanes == 0 < width

    def accumulate(self, combiner: Opcode, total: SSAValue, term: Scalar) -> SSAValue:
        """One step of a reduction. Products and dot products are added by their own instruction."""
        code, width = self.code, lanes_of(total)
        if combiner is Opcode.ADD and term.opcode is Opcode.MULTIPLY and term.dtype.is_float:
            return code.op("fma", *[self.value(x, width) for x in term.args], total)
        parts = term.args if term.opcode is combiner else (term,)
        adds = Opcode.ADD_PAIRS if parts[0].opcode is Opcode.DOT_PAIRS else Opcode.ADD
        if combiner is adds and all(self._is_native_dot(x, width) for x in parts):
            for x in parts:
                assert x.opcode is not None
                a, b = (self.value(y, width) for y in x.args)
                total = add_dot(code, x.opcode, a, b, total)
            return total
        return operate(code, combiner, term.dtype, total, self.value(term, width))

    def _lazy_select(self, condition: Scalar, slow: Scalar, fast: Scalar, width: int) -> SSAValue:
        needed, usual = self.value(condition, width), self.value(fast, width)

        def mixed() -> Values:
            self.scopes.current.closed = True
            return [self.code.select(needed, self.value(slow, lanes_of(usual)), usual)]

        return self.scopes.branch(self.code.any(needed), mixed, lambda: [usual])[0]

    def _choose(self, node: Choose, width: int) -> SSAValue:
        """A branch if all lanes agree, and else both arms, each under its mask."""
        code, lanes = self.code, self.scopes.current.lanes
        if not lanes or not self.scopes.width(dx.symbols(node.condition.slack)):
            arms = [lambda x=x: [self.value(x, width)] for x in node.args]
            return self.scopes.branch(self.sizes.holds(node.condition), *arms)[0]
        holds, results = self.sizes.holds(node.condition, lanes), []
        for arm, when in zip(node.args, (True, False)):
            mask = holds if when else operate(code, Opcode.NOT, DType.bool, holds)
            mask = code.op("andi", mask, lanes.mask) if lanes.mask else mask
            masked = lanes._replace(mask=mask, guarded=True)
            with self.scopes.inside(lanes=masked, conditional=True):
                results.append(self._masked_arm(arm, width, mask))
        return code.select(holds, *results)

    def _masked_arm(self, arm: Scalar, width: int, mask: SSAValue) -> SSAValue:
        """No mask stops a load that all lanes share, so that needs a lane that is on."""
        loads = (x for x in scalar.walk(arm) if isinstance(x, Load | LoadWord))
        if not any(x.axes and not self.scopes.width(x.axes) for x in loads):
            return self.value(arm, width)
        unused = self.code.number(0, arm.dtype, width)
        arms = lambda: [self.value(arm, width)], lambda: [unused]
        return self.scopes.branch(self.code.any(mask), *arms)[0]
