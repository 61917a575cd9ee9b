"""Writes ops of the loop dialects. It knows types and regions, and nothing of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects import arith, builtin, func, math, memref, scf, vector
from xdsl.dialects.builtin import DenseArrayBase, FloatAttr, IntegerAttr, MemRefType, VectorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import native
from ...dialects.sym import Literal
from ...runtime.dtypes import DType

INDEX = builtin.IndexType()
BOOL = builtin.i1
_OPS = {op.name.partition(".")[2]: op for x in (math.Math, arith.Arith) for op in x.operations}
_literal = cache(Literal.of)


@cache
def element_type(dtype: DType) -> Attribute:
    """The type of a value in a register. Halves are their bits."""
    if dtype in (DType.f32, DType.f64):
        return builtin.f32 if dtype is DType.f32 else builtin.f64
    return BOOL if dtype is DType.bool else builtin.IntegerType(dtype.bits)


@cache
def memory_type(dtype: DType) -> MemRefType[Any]:
    stored = DType.i8 if dtype is DType.bool else dtype
    return MemRefType(element_type(stored), [builtin.DYNAMIC_INDEX])


WORDS = MemRefType(INDEX, [builtin.DYNAMIC_INDEX])
BYTES = memory_type(DType.i8)


@cache
def shaped(element: Attribute, lanes: int) -> Attribute:
    """A vector of `element`, or with no lanes `element` itself."""
    return VectorType(element, [lanes]) if lanes else element


def lanes_of(x: SSAValue) -> int:
    return x.type.shape.data[0].data if isinstance(x.type, VectorType) else 0


def element_of(x: SSAValue) -> Attribute:
    return x.type.element_type if isinstance(x.type, VectorType | MemRefType) else x.type


class Code:
    """One function. Ops go to the end of `block`; constants, to the function's start."""

    def __init__(self, types: Sequence[Attribute]) -> None:
        self.entry = self.block = Block(arg_types=types)
        self._constants: dict[Any, SSAValue] = {}
        self._early: list[Operation] = []

    def function(self, name: str, **attrs: Any) -> func.FuncOp:
        self.entry.add_op(func.ReturnOp())
        assert self.entry.first_op is not None
        self.entry.insert_ops_before(self._early, self.entry.first_op)
        op = func.FuncOp(name, (self.entry.arg_types, ()), Region(self.entry))
        op.attributes.update({key: Literal.of(value) for key, value in attrs.items()})
        return op

    def add(
        self,
        kind: Any,
        xs: Sequence[SSAValue],
        result: Attribute | None = None,
        /,
        **properties: Any,
    ) -> Any:
        types = () if result is None else (result,)
        self.block.add_op(op := kind.create(operands=xs, result_types=types, properties=properties))
        return op.results[0] if types else None

    def native(
        self, kind: Any, xs: Sequence[SSAValue], result: Attribute | None = None, /, **attrs: Any
    ) -> Any:
        return self.add(kind, xs, result, **{key: _literal(x) for key, x in attrs.items()})

    def constant(self, value: Any, element: Any = INDEX, lanes: int = 0) -> SSAValue:
        if (key := (repr(value), element, lanes)) not in self._constants:
            if lanes:
                xs, types = [self.constant(value, element)], [shaped(element, lanes)]
                op = vector.BroadcastOp.create(operands=xs, result_types=types)
            else:
                is_float = element in (builtin.f32, builtin.f64)
                attr = FloatAttr(value, element) if is_float else IntegerAttr(int(value), element)
                op = arith.ConstantOp.create(result_types=[element], properties={"value": attr})
            self._early.append(op)
            self._constants[key] = op.results[0]
        return self._constants[key]

    def number(self, value: Any, dtype: DType, lanes: int = 0) -> SSAValue:
        if dtype.working is not dtype:
            value = int(np.array(value, dtype.numpy).view(np.int16))
        return self.constant(value, element_type(dtype), lanes)

    def like(self, value: Any, x: SSAValue) -> SSAValue:
        return self.constant(value, element_of(x), lanes_of(x))

    def alloca(self, size: int, of: Attribute) -> SSAValue:
        return self.native(native.Alloca, (), of, size=size)

    def op(self, name: str, *xs: SSAValue) -> SSAValue:
        """The `arith` or `math` op `name`, whose result has its operands' type."""
        return self.add(_OPS[name], xs, xs[0].type)

    def compare(self, predicate: str, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.native(native.Compare, (a, b), shaped(BOOL, lanes_of(a)), predicate=predicate)

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.add(native.Select, (condition, a, b), a.type)

    def convert(self, kind: str, x: SSAValue, element: Attribute) -> SSAValue:
        return self.native(native.Convert, (x,), shaped(element, lanes_of(x)), kind=kind)

    def splat(self, x: SSAValue, lanes: int) -> SSAValue:
        if not lanes or lanes_of(x):
            return x
        return self.add(vector.BroadcastOp, (x,), shaped(x.type, lanes))

    def step(self, lanes: int, element: Attribute = INDEX) -> SSAValue:
        return self.add(native.Step, (), shaped(element, lanes))

    def mask(self, count: SSAValue, lanes: int) -> SSAValue:
        return self.add(vector.CreateMaskOp, (count,), shaped(BOOL, lanes))

    def any(self, x: SSAValue) -> SSAValue:
        if not (lanes := lanes_of(x)):
            return x
        bits = self.native(native.Convert, (x,), builtin.IntegerType(lanes), kind="bitcast")
        return self.compare("ne", bits, self.like(0, bits))

    def shuffle(self, a: SSAValue, b: SSAValue, picks: Sequence[int]) -> SSAValue:
        mask = DenseArrayBase.from_list(builtin.i64, list(picks))
        return self.add(vector.ShuffleOp, (a, b), shaped(element_of(a), len(picks)), mask=mask)

    def extract(self, x: SSAValue, lane: int) -> SSAValue:
        position = DenseArrayBase.from_list(builtin.i64, [lane])
        return self.add(vector.ExtractOp, (x,), element_of(x), static_position=position)

    def offset(self, base: SSAValue, count: SSAValue) -> SSAValue:
        return self.add(native.Offset, (base, count), base.type)

    def load(
        self, base: SSAValue, at: SSAValue, lanes: int = 0, mask: SSAValue | None = None
    ) -> SSAValue:
        """Consecutive elements, or with a vector of offsets any. Lanes that are off give 0."""
        result = shaped(element := element_of(base), lanes)
        if lanes_of(at):
            return self.add(
                native.Gather, (base, at, mask or self.constant(1, BOOL, lanes)), result
            )
        if lanes and mask:
            zero = self.constant(0, element, lanes)
            return self.add(vector.MaskedLoadOp, (base, at, mask, zero), result)
        return self.add(vector.LoadOp if lanes else memref.LoadOp, (base, at), result)

    def store(
        self, x: SSAValue, base: SSAValue, at: SSAValue, mask: SSAValue | None = None
    ) -> None:
        if lanes := lanes_of(at):
            self.add(native.Scatter, (base, at, mask or self.constant(1, BOOL, lanes), x))
        elif mask:
            self.add(vector.MaskedStoreOp, (base, at, mask, x))
        else:
            self.add(vector.StoreOp if lanes_of(x) else memref.StoreOp, (x, base, at))

    def call(self, callee: str, *xs: SSAValue, result: Attribute | None = None) -> Any:
        return self.native(native.Call, xs, result, callee=callee)

    def structure(
        self, kind: Any, xs: Sequence[SSAValue], types: Sequence[Attribute], *blocks: Block
    ) -> list[SSAValue]:
        regions = [Region(block) for block in blocks]
        self.block.add_op(op := kind.create(operands=xs, result_types=types, regions=regions))
        return list(op.results)

    def close(self, block: Block, xs: Sequence[SSAValue] = ()) -> None:
        block.add_op(scf.YieldOp.create(operands=xs))
