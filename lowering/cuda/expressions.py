"""What a GPU thread computes differently: aligned vectors, warp reductions and tensor cores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from xdsl.dialects import builtin, gpu, vector
from xdsl.ir import SSAValue

from ...dialects import device, native, scalar
from ...dialects.literals import Literal
from ...dialects.loop_types import lanes_of, memory_type, shaped
from ...dialects.scalar import (
    ACROSS,
    Apply,
    Const,
    Index,
    Load,
    Opcode,
    Reduce,
    Scalar,
    above,
    at_most,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..loops.code import Code
from ..loops.expressions import Expressions
from ..loops.memory import Action, Address, Memory
from ..loops.operations import convert, operate
from ..loops.reductions import Reductions
from ..loops.scopes import Values
from ..loops.sizes import Sizes
from .plan import LANE, MAX_THREADS, WARP, X, Y
from .tensor_cores import MMA, PACK
from .vectors import MAX_LANES, VECTOR_BYTES, divisor

FEATURES = frozenset(("f16", "bf16", "saturate"))
_EXTREMES = {
    **dict.fromkeys((Opcode.MAXIMUM, Opcode.LARGER), "maximumf"),
    **dict.fromkeys((Opcode.MINIMUM, Opcode.SMALLER), "minimumf"),
}
_MMA_TYPES = {opcode: dtype for dtype, opcode in MMA.items()}
_PACK_TYPES = {opcode: dtype for dtype, opcode in PACK.items()}


def shared_memory(code: Code, size: int, dtype: DType) -> SSAValue:
    return code.native(device.Shared, (), memory_type(dtype), size=size)


def _combine(code: Code, opcode: Opcode, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
    """A GPU has one instruction for an f32 extreme that propagates NaN."""
    if dtype is DType.f32 and opcode in _EXTREMES:
        return code.op(_EXTREMES[opcode], a, b)
    return operate(code, opcode, dtype, a, b)


def _known_divisor(x: Scalar) -> int:
    if isinstance(x, Const | Index):
        return divisor(x.value)  # pyright: ignore[reportArgumentType]
    if x.opcode in (Opcode.ADD, Opcode.MULTIPLY):
        parts = list(map(_known_divisor, x.args))
        return math.gcd(*parts) if x.opcode is Opcode.ADD else math.prod(parts)
    return 1


class AlignedMemory(Memory):
    """Marks each vector access with the alignment that its offset shows."""

    def access(
        self, address: Address, width: int, act: Action, broadcast: Action | None = None
    ) -> Values:
        def aligned(base: SSAValue, at: SSAValue) -> Values:
            results, op = act(base, at), self.code.block.last_op
            if isinstance(op, vector.LoadOp | vector.StoreOp):
                first = divisor(dx.substitute(address.offset, {LANE: 0}))
                added = 0 if address.dynamic is None else _known_divisor(address.dynamic)
                size = math.gcd(first, added, width) * address.buffer.dtype.size
                op.attributes[device.ALIGN] = Literal.of(min(size, VECTOR_BYTES))
            return results

        return super().access(address, width, aligned, broadcast)


class LaneReductions(Reductions):
    """A reduction over the lanes of the enclosing loop uses the vectors that are there."""

    def reduce(self, nodes: Sequence[Reduce]) -> Values:
        lanes, code = self.scopes.current.lanes, self.code
        if not lanes or nodes[0].loops != ((lanes.axis, lanes.width),):
            return super().reduce(nodes)
        totals = []
        for node in nodes:
            x, combiner = self.value(node.body, lanes.width), scalar.COMBINERS[node.kind]
            parts = [code.extract(x, n) for n in range(lanes_of(x))]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2])
                parts = [_combine(code, combiner, node.dtype, a, b) for a, b in pairs]
            totals += parts
        return totals


class ThreadExpressions(Expressions):
    max_shuffled_stride = 0

    def __init__(self, sizes: Sizes, allow_approximate: bool) -> None:
        super().__init__(sizes, MAX_LANES, FEATURES)
        self.memory = AlignedMemory(sizes, self.value, self.max_shuffled_stride)
        self.reductions = LaneReductions(sizes, self.value, self.accumulate, MAX_LANES)
        self._allow_approximate = allow_approximate

    def apply(self, node: Apply, width: int) -> SSAValue:
        opcode, args = node.opcode, node.args
        if opcode in ACROSS:
            own, threads = args
            assert isinstance(threads, Const | Index) and not isinstance(threads.value, float)
            return self._across_threads(ACROSS[opcode], own, threads.value)
        if (found := self._on_tensor_cores(opcode, args)) is not None:
            return found
        if node.dtype is DType.f32 and (found := self._in_f32(opcode, args, width)) is not None:
            return found
        return super().apply(node, width)

    def _in_f32(self, opcode: Opcode, args: Sequence[Scalar], width: int) -> SSAValue | None:
        is_strict = opcode in (Opcode.MAXIMUM, Opcode.MINIMUM)
        if is_strict or (opcode in _EXTREMES and isinstance(args[0], Const)):
            return _combine(self.code, opcode, DType.f32, *(self.value(x, width) for x in args))
        if opcode is Opcode.FLUSHED_EXP2:
            return self._approximate("flushed_exp2", args[0], width)
        if not self._allow_approximate:
            return None
        if opcode is Opcode.EXP:
            return self._approximate("exp2", args[0] * math.log2(math.e), width)
        if opcode is Opcode.DIVIDE and any(x.opcode is Opcode.EXP for x in args[1].args):
            inverse = self._approximate("reciprocal", args[1], width)
            return self.code.op("mulf", self.value(args[0], width), inverse)
        return None

    def _approximate(self, kind: str, x: Scalar, width: int) -> SSAValue:
        value = self.value(x, width)
        return self.code.native(device.Approximate, (value,), value.type, kind=kind)

    def _on_tensor_cores(self, opcode: Opcode, args: Sequence[Scalar]) -> SSAValue | None:
        """Products and fragments give a lane a vector of four, which `ELEMENT` takes apart."""
        code = self.code
        if opcode is Opcode.ELEMENT:
            source, position = args
            assert isinstance(position, Const)
            return code.extract(self.value(source), int(position.value))
        if opcode in (Opcode.FRAGMENTS, Opcode.FLIPPED_FRAGMENTS):
            (row,), flipped = args, opcode is Opcode.FLIPPED_FRAGMENTS
            assert isinstance(row, Load)
            place = self.memory.buffers[row.buffer], self.sizes.value(row.offset)
            return code.native(device.Fragments, place, shaped(builtin.i32, 4), flipped=flipped)
        if dtype := _MMA_TYPES.get(opcode):
            xs = list(map(self.value, args))
            return code.native(device.Mma, xs, shaped(builtin.f32, 4), dtype=dtype)
        if dtype := _PACK_TYPES.get(opcode):
            low, high = map(self.value, args)
            pair = code.shuffle(code.splat(low, 2), code.splat(high, 2), [0, 2])
            halves = convert(code, Opcode.CAST, pair, DType.f32, dtype)
            return code.native(native.Convert, (halves,), builtin.i32, kind="bitcast")
        return None

    def _across_threads(self, combiner: Opcode, own: Scalar, threads: Dim) -> SSAValue:
        """Lanes of a warp meet by shuffles, and then warps meet in shared memory."""
        code, sizes, dtype = self.code, self.sizes, own.dtype
        combine, x = partial(_combine, code, combiner, dtype), self.value(own)
        for mask in (1, 2, 4, 8, 16):
            if not (reaches := above(threads, mask)).never_holds:
                both = combine(x, code.native(device.Shuffle, (x,), x.type, mask=mask))
                x = both if reaches.always_holds else code.select(sizes.holds(reaches), both, x)
        if (several_warps := above(threads, WARP)).never_holds:
            return x
        shared, first = shared_memory(code, MAX_THREADS // WARP, dtype), Y * (threads // WARP)

        def read(at: SSAValue) -> SSAValue:
            y = code.load(shared, at)
            return code.compare("ne", y, code.like(0, y)) if dtype is DType.bool else y

        def write() -> Values:
            y = code.convert("zext", x, builtin.i8) if dtype is DType.bool else x
            code.store(y, shared, sizes.value(first + X // WARP))
            return []

        def gather() -> Values:
            self.scopes.branch(sizes.holds(at_most(X % WARP, 0)), write, list)
            code.add(gpu.BarrierOp, ())
            bounds = [sizes.value(n) for n in (first + 1, first + threads // WARP, 1)]
            start = [read(sizes.value(first))]
            return self.scopes.loop(
                bounds, start, lambda at, totals: [combine(totals[0], read(at))]
            )

        if several_warps.always_holds:
            return gather()[0]
        return self.scopes.branch(sizes.holds(several_warps), gather, lambda: [x])[0]
