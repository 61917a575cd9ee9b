"""Writes ops of the loop dialects. It knows types and regions, and nothing of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith, builtin, func, math, memref, scf, vector
from xdsl.dialects.builtin import (
    AnyFloat,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    MemRefType,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import native
from ...dialects.literals import Literal, to_attribute
from ...dialects.loop_types import BOOL, INDEX, element_of, element_type, lanes_of, shaped
from ...dialects.native import FLOAT_PREDICATES, INTEGER_PREDICATES
from ...dialects.xdsl_internals import append_op
from ...runtime.dtypes import DType

_OPS = {op.name.partition(".")[2]: op for x in (math.Math, arith.Arith) for op in x.operations}
_SCALAR_CONVERSIONS: dict[str, type[Operation]] = {
    "sext": arith.ExtSIOp,
    "zext": arith.ExtUIOp,
    "trunc": arith.TruncIOp,
    "sitofp": arith.SIToFPOp,
    "uitofp": arith.UIToFPOp,
    "fptosi": arith.FPToSIOp,
    "fptoui": arith.FPToUIOp,
}
_CONVERSIONS: dict[str, type[Operation]] = {
    "fpext": arith.ExtFOp,
    "fptrunc": arith.TruncFOp,
    "bitcast": arith.BitcastOp,
}
"""These take vectors too."""
_ONE_DYNAMIC_SIZE = DenseArrayBase.from_list(builtin.i32, [1, 0])


def _arith_conversion(kind: str, x: SSAValue, element: Attribute) -> type[Operation] | None:
    """The op of `arith` for an LLVM conversion, if xDSL has one for these types."""
    if isinstance(x.type, MemRefType) or isinstance(element, MemRefType):
        return None
    if lanes_of(x):
        return _CONVERSIONS.get(kind)
    if kind == "index":
        return arith.IndexCastOp
    if INDEX in (x.type, element):
        return None
    return _SCALAR_CONVERSIONS.get(kind) or _CONVERSIONS.get(kind)


class Code:
    """One function. Ops go to the end of `block`, and constants to the function's start."""

    def __init__(self, types: Sequence[Attribute]) -> None:
        self.entry = self.block = Block(arg_types=types)
        self._constants: dict[Any, SSAValue] = {}
        self._early: list[Operation] = []

    def ops(self) -> list[Operation]:
        """What has been written, to stand in another function."""
        return [*self._early, *map(self.block.detach_op, list(self.block.ops))]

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
        return append_op(self.block, kind, xs, result, properties)

    def native(
        self, kind: Any, xs: Sequence[SSAValue], result: Attribute | None = None, /, **attrs: Any
    ) -> Any:
        return self.add(kind, xs, result, **{key: to_attribute(x) for key, x in attrs.items()})

    def constant(self, value: Any, element: Any = INDEX, lanes: int = 0) -> SSAValue:
        if (key := (repr(value), element, lanes)) not in self._constants:
            if lanes:
                xs, types = [self.constant(value, element)], [shaped(element, lanes)]
                op = vector.BroadcastOp.create(operands=xs, result_types=types)
            else:
                is_float = isinstance(element, AnyFloat)
                attr = FloatAttr(value, element) if is_float else IntegerAttr(int(value), element)
                op = arith.ConstantOp.create(result_types=[element], properties={"value": attr})
            self._early.append(op)
            self._constants[key] = op.results[0]
        return self._constants[key]

    def number(self, value: Any, dtype: DType, lanes: int = 0) -> SSAValue:
        return self.constant(value, element_type(dtype), lanes)

    def like(self, value: Any, x: SSAValue) -> SSAValue:
        return self.constant(value, element_of(x), lanes_of(x))

    def alloca(self, size: int, of: Attribute) -> SSAValue:
        properties = {"alignment": to_attribute(64), "operandSegmentSizes": _ONE_DYNAMIC_SIZE}
        return self.add(memref.AllocaOp, [self.constant(size)], of, **properties)

    def op(self, name: str, *xs: SSAValue) -> SSAValue:
        """The `arith` or `math` op `name`, whose result has its operands' type."""
        return self.add(_OPS[name], xs, xs[0].type)

    def compare(self, predicate: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if lanes := lanes_of(a):
            return self.native(native.Compare, (a, b), shaped(BOOL, lanes), predicate=predicate)
        is_float = isinstance(a.type, AnyFloat)
        number = (FLOAT_PREDICATES if is_float else INTEGER_PREDICATES).index(predicate)
        return self.native(
            arith.CmpfOp if is_float else arith.CmpiOp, (a, b), BOOL, predicate=number
        )

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.add(
            native.Select if lanes_of(condition) else arith.SelectOp, (condition, a, b), a.type
        )

    def convert(self, kind: str, x: SSAValue, element: Attribute) -> SSAValue:
        """The LLVM conversion `kind` of each lane."""
        result = shaped(element, lanes_of(x))
        if op := _arith_conversion(kind, x, element):
            return self.add(op, (x,), result)
        return self.native(native.Convert, (x,), result, kind=kind)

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
        """Not a `func.call`, whose callee MLIR cannot look up from inside a `native.parallel`."""
        return self.native(native.Call, xs, result, callee=callee)

    def structure(
        self, kind: Any, xs: Sequence[SSAValue], types: Sequence[Attribute], *blocks: Block
    ) -> list[SSAValue]:
        regions = [Region(block) for block in blocks]
        self.block.add_op(op := kind.create(operands=xs, result_types=types, regions=regions))
        return list(op.results)

    def close(self, block: Block, xs: Sequence[SSAValue] = ()) -> None:
        block.add_op(scf.YieldOp.create(operands=xs))
