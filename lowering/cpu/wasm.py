"""WebAssembly with 128-bit SIMD.

It has the vectors and the dot product of SSE2, so the passes take it for that family. It has no
fused multiply-add, and no C library to call for one.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects.kernel import Kernel
from ...dialects.loop_types import lanes_of
from ...dialects.scalar import Apply, Const, Opcode, Scalar
from ..llvm.emitter import retyped, split_type
from ..loops.expressions import Expressions
from ..loops.statements import Statements
from ..maths import expand
from .emitter import CpuEmitter
from .families import cpu_named
from .passes import KernelToLoopsPass
from .tuning import Tuning

CPU = replace(
    cpu_named("sse2"),
    triple="wasm32-unknown-unknown",
    flags="+simd128,+bulk-memory,+nontrapping-fptoint,+sign-ext",
)
TUNING = Tuning(mr=2, nr_vectors=4, mc=64, unrolls=(1,), mr_blocks=2, streamed_bytes=None)
"""V8 makes all the loads of a loop's body first, so they and the sums must fit its 15 registers."""
_SPLITTER = f"{2.0**27 + 1:.1f}"
"""Veltkamp's, for doubles."""


class _Expressions(Expressions):
    """Sums of products and polynomials round twice. Only the steps of maths functions that may
    cancel keep their fused multiply-add, which is slow.
    """

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        self._of_maths: dict[int, Scalar] = {}
        """The nodes that expansions have made, by `id`."""

    def _multiply_add(self, a: Scalar, b: Scalar, total: SSAValue, width: int) -> SSAValue:
        product = self.code.op("mulf", self.value(a, width), self.value(b, width))
        return self.code.op("addf", total, product)

    def _note_expansion(self, node: Apply) -> None:
        pending, given = [expand(node, self.features)], set(map(id, (node, *node.args)))
        while pending:
            x = pending.pop()
            if id(x) not in given and id(x) not in self._of_maths:
                self._of_maths[id(x)] = x
                pending += x.args

    def apply(self, node: Apply, width: int) -> SSAValue:
        if node.opcode is not Opcode.FMA:
            self._note_expansion(node)
            return super().apply(node, width)
        a, b, addend = node.args
        if id(node) in self._of_maths and not isinstance(addend, Const):
            return super().apply(node, width)
        return self._multiply_add(a, b, self.value(addend, width), width)

    def accumulate(self, combiner: Opcode, total: SSAValue, term: Scalar) -> SSAValue:
        if combiner is Opcode.ADD and term.opcode is Opcode.MULTIPLY and term.dtype.is_float:
            a, b = term.args
            return self._multiply_add(a, b, total, lanes_of(total))
        return super().accumulate(combiner, total, term)


@dataclass(frozen=True)
class WasmKernelToLoopsPass(KernelToLoopsPass):
    def rewrite(self, kernel: Kernel) -> list[FuncOp]:
        expressions = partial(_Expressions, native_lanes=CPU.lanes(), features=CPU.features)
        return [Statements(kernel, expressions).build()]


class WasmEmitter(CpuEmitter):
    linkage = ""

    def call(self, result: str, callee: str, *args: str) -> str:
        if callee == "memcpy":
            return super().call(result, "llvm.memcpy.p0.p0.i64", *args, "i1 false")
        return super().call(result, callee, *args)

    def prefetch(self, op: Any, base: SSAValue, at: SSAValue) -> None:
        """There is no such instruction."""

    def _dot(self, kind: str, total: str, a: str, b: str) -> str:
        return self.put(f"add {total}, {self.call('<4 x i32>', 'llvm.wasm.dot', a, b)}")

    def intrinsic(self, op: Operation, *xs: SSAValue) -> str:
        if op.name != "math.fma":
            return super().intrinsic(op, *xs)
        kind, names = self.kind(xs[0]), [self.names[x] for x in xs]
        if split_type(kind)[1] == "double":
            return self._compensated_fma(kind, *names)
        wide = retyped(kind, "double")  # The product of two floats is exact in a double.
        a, b, c = (self.put(f"fpext {kind} {x} to {wide}") for x in names)
        total = self.put(f"fadd {wide} {self.put(f'fmul {wide} {a}, {b}')}, {c}")
        return self.put(f"fptrunc {wide} {total} to {kind}")

    def _compensated_fma(self, kind: str, a: str, b: str, c: str) -> str:
        """Adds the rounding errors of Dekker's product and Knuth's sum, if they are numbers."""

        def operator(name: str) -> Any:
            return lambda x, y: self.put(f"{name} {kind} {x}, {y}")

        add, subtract, multiply = map(operator, ("fadd", "fsub", "fmul"))

        def halves(x: str) -> tuple[str, str]:
            scaled = multiply(x, self.splat(_SPLITTER, kind) if kind[0] == "<" else _SPLITTER)
            high = subtract(scaled, subtract(scaled, x))
            return high, subtract(x, high)

        (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), multiply(a, b)
        error = subtract(multiply(a_high, b_high), product)
        for x, y in ((a_high, b_low), (a_low, b_high), (a_low, b_low)):
            error = add(error, multiply(x, y))
        total = add(product, c)
        taken = subtract(total, product)
        lost = add(subtract(product, subtract(total, taken)), subtract(c, taken))
        correction = add(lost, error)
        helps = self.put(f"fcmp one {kind} {correction}, zeroinitializer")
        choices = f"{kind} {add(total, correction)}, {kind} {total}"
        return self.put(f"select {retyped(kind, 'i1')} {helps}, {choices}")
