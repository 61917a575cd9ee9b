"""Turns the body of one launch into the function that each GPU thread runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import builtin, gpu, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...dialects import device, native, scalar
from ...dialects.kernel import Kernel
from ...dialects.scalar import Body, Buffer, Call, Let, Loop, Scalar, Scratch, Statement, Store
from ...dialects.sym import Literal
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..loops.code import INDEX, lanes_of, memory_type, shaped
from ..loops.operations import convert, operate
from ..loops.scopes import Values
from ..loops.statements import KernelCode
from .plan import ACROSS, ATOMIC, BARRIER, BLOCK, LANE, MAX_THREADS, ONLY_IF, SHARED, WARP, X, Y
from .tensor_cores import ELEMENT, EXP2, FLIPPED, FRAGMENTS, MMA, PACK
from .vectors import MAX_LANES, VECTOR_BYTES, divisor

FEATURES = frozenset(("f16", "bf16"))
KERNEL = "device.reads"
"""Marks a function as a GPU kernel, and lists the arguments that it only reads."""
MOST_THREADS = "device.threads"
_EXTREMES = {"maximum": "max", "larger": "max", "minimum": "min", "smaller": "min"}


def _known_divisor(x: Scalar) -> int:
    if x.kind in ("const", "index"):
        return divisor(x.info[0])
    if x.kind in ("add", "multiply"):
        parts = list(map(_known_divisor, x.args))
        return math.gcd(*parts) if x.kind == "add" else math.prod(parts)
    return 1


class ThreadCode(KernelCode):
    """`is_rough` says that results are rounded to halves, which hides an ulp or two of f32."""

    def __init__(self, kernel: Kernel, is_rough: bool) -> None:
        super().__init__(kernel, MAX_LANES, FEATURES)
        self._is_rough = is_rough
        places = {BLOCK: (gpu.BlockIdOp, "x"), X: (gpu.ThreadIdOp, "x"), Y: (gpu.ThreadIdOp, "y")}
        self._ids = {
            axis: self.add(kind, (), INDEX, dimension=gpu.DimensionAttr(gpu.DimensionEnum(name)))
            for axis, (kind, name) in places.items()
        }

    def build(self) -> FuncOp:
        written = scalar.written_in(self.kernel.body)
        reads = [n for n, x in enumerate(self.kernel.buffers) if x not in written]
        loops = [s for s in scalar.statements(self.kernel.body) if isinstance(s, Loop)]
        self.body(self.kernel.body)
        facts = {KERNEL: reads, MOST_THREADS: loops[0].width}
        return self.function(self.kernel.name, **facts)

    def body(self, body: Body) -> list[SSAValue]:
        # A `Let` may wait for other threads, so it must come before what uses it is prepared.
        for _, run in itertools.groupby(body, lambda s: isinstance(s, Let) and s):
            super().body(tuple(run))
        return []

    def statement(self, s: Statement) -> None:
        match s:
            case Loop(kind="block" | "thread"):
                value = self.size(0) if s.extent == 1 else self._ids[s.axis]
                with self.inside(names={str(s.axis): value}):
                    self.body(s.body)
            case Scratch() if s.buffer.name.startswith(SHARED):
                self.buffers[s.buffer] = self._shared(int(dx.bounds(s.size)[1]), s.buffer.dtype)
                with self.inside(writes=frozenset([s.buffer])):
                    self.body(s.body)
            case Call() if s.routine == BARRIER:
                self.add(gpu.BarrierOp, ())
            case Store() if s.value.kind == ONLY_IF:
                condition, x = s.value.args
                store = (Store(s.buffer, s.offset, x, s.dynamic),)
                self.branch(self.value(condition), lambda: self._arm(store), list)
            case Store() if s.value.kind.startswith(ATOMIC):
                self._atomic(s)
            case _:
                super().statement(s)

    def _shared(self, size: int, dtype: DType) -> SSAValue:
        return self.native(device.Shared, (), memory_type(dtype), size=size)

    def _atomic(self, s: Store) -> None:
        kind, dtype = s.value.kind.removeprefix(ATOMIC)[:3], s.buffer.dtype
        prefix = "f" if dtype.is_float else "" if dtype.is_signed or kind == "add" else "u"
        x = self.value(s.value.args[0])

        def act(base: SSAValue, at: SSAValue) -> Values:
            self.native(device.Atomic, (x, base, at), kind=prefix + kind)
            return []

        self._access(s.buffer, s.offset, s.dynamic, 0, act)

    def _access(
        self,
        buffer: Buffer,
        offset: Dim,
        dynamic: Scalar | None,
        count: int,
        act: Callable[[SSAValue, SSAValue], Values],
        repeated: Callable[[SSAValue, SSAValue], Values] | None = None,
    ) -> Values:
        def aligned(base: SSAValue, at: SSAValue) -> Values:
            results, op = act(base, at), self.block.last_op
            if isinstance(op, vector.LoadOp | vector.StoreOp):
                first = divisor(dx.substitute(offset, {LANE: 0}))
                elements = math.gcd(first, 0 if dynamic is None else _known_divisor(dynamic), count)
                size = min(elements * buffer.dtype.size, VECTOR_BYTES)
                op.attributes["align"] = Literal.of(size)
            return results

        return super()._access(buffer, offset, dynamic, count, aligned, repeated)

    def _compute(self, node: Scalar) -> SSAValue:
        kind, args = node.kind, node.args
        if kind.startswith(ACROSS):
            return self._across_threads(kind.removeprefix(ACROSS), *args)
        if kind in (ELEMENT, FRAGMENTS, FLIPPED) or kind.startswith((MMA, PACK)):
            return self._for_tensor_cores(kind, args)
        if node.dtype is not DType.f32:
            return super()._compute(node)
        lanes = self.width(node.axes)
        if kind in ("maximum", "minimum") or (kind in _EXTREMES and args[0].kind == "const"):
            return self._combine(kind, node.dtype, *(self.value(x, lanes) for x in args))
        if kind == EXP2:
            return self._approximate(kind, args[0], lanes)
        if self._is_rough and kind == "exp":
            return self._approximate("exp2", args[0] * math.log2(math.e), lanes)
        if self._is_rough and kind == "divide" and any(x.kind == "exp" for x in args[1].args):
            inverse = self._approximate("reciprocal", args[1], lanes)
            return self.op("mulf", self.value(args[0], lanes), inverse)
        return super()._compute(node)

    def _for_tensor_cores(self, kind: str, args: Sequence[Scalar]) -> SSAValue:
        """Products and fragments give a lane four values, which `ELEMENT` takes apart."""
        if kind == ELEMENT:
            return self.extract(self.value(args[0]), args[1].info[0])
        if kind in (FRAGMENTS, FLIPPED):
            buffer, offset = args[0].info
            xs = self.buffers[buffer], self.size(offset)
            return self.native(
                device.Fragments, xs, shaped(builtin.i32, 4), flipped=kind == FLIPPED
            )
        xs, dtype = list(map(self.value, args)), DType[kind.partition("_")[2]]
        if kind.startswith(MMA):
            return self.native(device.Mma, xs, shaped(builtin.f32, 4), dtype=dtype)
        pair = self.shuffle(self.splat(xs[0], 2), self.splat(xs[1], 2), [0, 2])
        halves = convert(self, "cast", pair, DType.f32, dtype)
        return self.native(native.Convert, (halves,), builtin.i32, kind="bitcast")

    def _approximate(self, kind: str, x: Scalar, lanes: int) -> SSAValue:
        value = self.value(x, lanes)
        return self.native(device.Approximate, (value,), value.type, kind=kind)

    def _combine(self, kind: str, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
        if dtype is DType.f32 and kind in _EXTREMES:
            return self.op(f"{_EXTREMES[kind]}imumf", a, b)
        return operate(self, kind, dtype, a, b)

    def reduce(self, nodes: Sequence[Scalar]) -> Values:
        """A reduction over the lanes of the enclosing loop uses the vectors that are there."""
        lanes = self.scope.lanes
        if not lanes or nodes[0].info[1] != ((lanes.axis, lanes.width),):
            return super().reduce(nodes)
        totals = []
        for node in nodes:
            x, kind = self.value(node.args[0], lanes.width), scalar.COMBINERS[node.info[0]]
            parts = [self.extract(x, n) for n in range(lanes_of(x))]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2])
                parts = [self._combine(kind, node.dtype, a, b) for a, b in pairs]
            totals += parts
        return totals

    def _across_threads(self, kind: str, own: Scalar, threads: Scalar) -> SSAValue:
        """Lanes of a warp meet by shuffles, and then warps meet in shared memory."""
        x, dtype, width = self.value(own), own.dtype, threads.info[0]
        for mask in (1, 2, 4, 8, 16):
            if dx.bounds(width)[1] > mask:
                other = self.native(device.Shuffle, (x,), x.type, mask=mask)
                both = self._combine(kind, dtype, x, other)
                is_sure = dx.bounds(width)[0] > mask
                x = both if is_sure else self.select(self.holds(width - mask - 1), both, x)
        if dx.bounds(width)[1] <= WARP:
            return x
        shared = self._shared(MAX_THREADS // WARP, dtype)

        def read(at: SSAValue) -> SSAValue:
            y = self.load(shared, at)
            return self.compare("ne", y, self.like(0, y)) if dtype is DType.bool else y

        def write() -> list[Any]:
            y = self.convert("zext", x, builtin.i8) if dtype is DType.bool else x
            self.store(y, shared, self.size(Y * (width // WARP) + X // WARP))
            return []

        def gather() -> Values:
            self.branch(self.holds(-(X % WARP)), write, list)
            self.add(gpu.BarrierOp, ())
            first = Y * (width // WARP)
            return self.loop(
                [self.size(n) for n in (first + 1, first + width // WARP, 1)],
                [read(self.size(first))],
                lambda at, totals: [self._combine(kind, dtype, totals[0], read(at))],
            )

        if dx.bounds(width)[0] > WARP:
            return gather()[0]
        return self.branch(self.holds(width - WARP - 1), gather, lambda: [x])[0]
