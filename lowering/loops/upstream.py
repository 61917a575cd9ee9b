"""The pass that leaves the CPU's loops in dialects that `mlir-opt` lowers.

Our memrefs are bare pointers. MLIR makes one from an address only through its `llvm` dialect.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin, cf, func, memref, scf, vector
from xdsl.dialects.builtin import IntegerType, MemRefType, ModuleOp, StringAttr
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import cinn, native
from ...dialects.base import blaming, label_of
from ...dialects.loop_types import BOOL, INDEX, bits_of, element_of, is_float, lanes_of, shaped
from ...dialects.upstream import upstream_op
from ...errors import UnsupportedError
from .code import Code
from .portable import portable_form

_RENAMED = {
    "sext": "extsi",
    "zext": "extui",
    "trunc": "trunci",
    "fpext": "extf",
    "fptrunc": "truncf",
}


class _Upstream(Code):
    """Writes what stands for one op."""

    def __init__(self, functions: dict[str, func.FuncOp]) -> None:
        super().__init__([])
        self.functions = functions

    def named(self, name: str, xs: Sequence[SSAValue], result: Any = None, **attrs: Any) -> Any:
        return self.native(upstream_op(name), xs, result, **attrs)

    def compare(self, predicate: str, a: SSAValue, b: SSAValue) -> SSAValue:
        known = native.FLOAT_PREDICATES if is_float(a) else native.INTEGER_PREDICATES
        name, result = "arith.cmpf" if is_float(a) else "arith.cmpi", shaped(BOOL, lanes_of(a))
        return self.named(name, (a, b), result, predicate=known.index(predicate))

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.named("arith.select", (condition, a, b), a.type)

    def convert(self, kind: str, x: SSAValue, element: Attribute) -> SSAValue:
        return self.conversion(kind, x, shaped(element, lanes_of(x)))

    def cast(self, name: str, x: SSAValue, element: Attribute) -> SSAValue:
        if element_of(x) == element:
            return x
        return self.named(f"arith.{name}", [x], shaped(element, lanes_of(x)))

    def address(self, x: SSAValue) -> SSAValue:
        return self.add(memref.ExtractAlignedPointerAsIndexOp, [x], INDEX)

    def memory_at(self, address: SSAValue, kind: Attribute) -> SSAValue:
        from xdsl.dialects import llvm  # It is slow to import, and a compile does not need it.

        opaque, sizes = llvm.LLVMPointerType(), llvm.LLVMArrayType(1, builtin.i64)
        descriptor = llvm.LLVMStructType.from_type_list([opaque, opaque, builtin.i64, sizes, sizes])
        pointer = self.named(
            "llvm.inttoptr", [self.cast("index_cast", address, builtin.i64)], opaque
        )
        zero, one, unbounded = (self.constant(n, builtin.i64) for n in (0, 1, 1 << 59))
        fields = {(0,): pointer, (1,): pointer, (2,): zero, (3, 0): unbounded, (4, 0): one}
        record = self.named("llvm.mlir.undef", [], descriptor)
        for position, x in fields.items():
            record = self.named("llvm.insertvalue", [record, x], descriptor, position=position)
        return self.add(builtin.UnrealizedConversionCastOp, [record], kind)

    def conversion(self, kind: str, x: SSAValue, to: Any) -> SSAValue:
        element = to.element_type if isinstance(to, builtin.VectorType) else to
        if isinstance(x.type, MemRefType):
            x = self.address(x)
        if isinstance(to, MemRefType):
            return self.memory_at(x, to)
        if kind == "bitcast":
            return self._bitcast(x, to)
        if kind.endswith(".sat"):
            return self._saturated(kind.removesuffix(".sat"), x, element)
        if element == INDEX and not is_float(x):
            return self.cast("index_castui" if kind == "zext" else "index_cast", x, INDEX)
        if element_of(x) == INDEX:
            x = self.cast("index_cast", x, builtin.i64)
        return self.cast(_RENAMED.get(kind, kind), x, element)

    def _bitcast(self, x: SSAValue, to: Attribute) -> SSAValue:
        if isinstance(to, builtin.VectorType):
            return self.add(vector.BitcastOp, [self.splat(x, 1)], to)
        return self.extract(self._bitcast(x, shaped(to, 1)), 0)

    def _saturated(self, name: str, x: SSAValue, to: Any) -> SSAValue:
        bits, lanes = to.bitwidth, lanes_of(x)
        low, stop = (-(1 << bits - 1), 1 << bits - 1) if name == "fptosi" else (0, 1 << bits)
        y = self.select(
            self.compare("uno", x, x), self.constant(0, to, lanes), self.cast(name, x, to)
        )
        for predicate, bound, value in (("ole", low, low), ("oge", stop, stop - 1)):
            is_beyond = self.compare(predicate, x, self.like(float(bound), x))
            y = self.select(is_beyond, self.constant(value, to, lanes), y)
        return y

    def invoke(self, name: str, xs: Sequence[SSAValue], result: Any) -> SSAValue | None:
        """A function of the runtime is declared, and takes and gives addresses."""
        if name not in self.functions:
            kinds = [INDEX] * len(xs), [INDEX] * (result is not None)
            self.functions[name] = func.FuncOp.external(name, *kinds)
        kind = self.functions[name].function_type
        args = [
            x if x.type == to else self.conversion("index", x, to) for x, to in zip(xs, kind.inputs)
        ]
        y = self.add(func.CallOp, args, result and INDEX, callee=builtin.SymbolRefAttr(name))
        return y if result in (None, INDEX) else self.conversion("index", y, result)

    def check(self, holds: SSAValue, message: str) -> None:
        self.block.add_op(cf.AssertOp(holds, StringAttr(message)))

    def replacement(self, op: Any, *xs: SSAValue) -> SSAValue | None:
        result, zero = next(iter(op.result_types), None), self.constant(0)
        match op:
            case native.Select():
                return self.select(*xs)
            case native.Compare():
                return self.compare(op.props.predicate, *xs)
            case native.Convert():
                return self.conversion(op.props.kind, xs[0], result)
            case native.Step():
                steps = self.named("vector.step", [], shaped(INDEX, lanes_of(op.result)))
                return self.cast("index_cast", steps, element_of(op.result))
            case native.Gather():
                fill = self.like(0, op.result)
                return self.named("vector.gather", [xs[0], zero, *xs[1:], fill], result)
            case native.Scatter():
                self.named("vector.scatter", [xs[0], zero, *xs[1:]])
            case native.StreamStore():
                self.store(*xs)
            case native.Fence() | native.Prefetch():
                pass
            case native.Offset():
                distance = self.op("muli", xs[1], self.constant(bits_of(xs[0]) // 8))
                return self.memory_at(self.op("addi", self.address(xs[0]), distance), xs[0].type)
            case native.Scale() | native.Dot():
                return portable_form(self, op)
            case native.Call():
                return self.invoke(op.props.callee, xs, result)
            case native.Parallel():
                body = op.body.detach_block(0)
                for arg, x in zip(list(body.args), (zero, op.count, zero)):
                    arg.replace_all_uses_with(x)
                    body.erase_arg(arg)
                self.close(body)
                self.block.add_op(scf.IfOp(self.compare("sgt", op.count, zero), [], Region(body)))
            case native.Checked():
                a, b = (self.cast("index_cast", x, IntegerType(128)) for x in xs[1:])
                exact = self.op(f"{op.props.kind}i", a, b)
                size = self.cast("index_cast", exact, INDEX)
                fits = self.compare("eq", self.cast("index_cast", size, exact.type), exact)
                self.check(fits, "a size needs more than 64 bits")
                return size
            case native.FailUnless() if op.args:
                self.check(xs[1], op.props.message)
            case _:
                status = self.load(xs[0], zero)
                self.check(self.compare("eq", status, self.like(0, status)), "a call has failed")
        return None


@dataclass(frozen=True)
class NativeToUpstreamPass(ModulePass):
    """Replaces the ops of `native`, so that `mlir-opt` can lower the loops. They run on one thread.

    The result is for MLIR: checks become `cf.assert`, and hints and weights' recipes are dropped.
    """

    name = "native-to-upstream"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = {x.sym_name.data: x for x in op.ops if isinstance(x, func.FuncOp)}
        for recipe in [x for x in op.ops if isinstance(x, cinn.Derive)]:
            Rewriter.erase_op(recipe)
        for x in list(op.walk()):
            with blaming(label_of(x)):
                if x.dialect_name() in ("cinn_op", "pd_op", "host", "kernel", "device"):
                    raise UnsupportedError("this op is not of the CPU's loop level")
                if x.dialect_name() == "native":
                    result = (code := _Upstream(functions)).replacement(x, *x.operands)
                    Rewriter.replace_op(x, code.ops(), [result] if x.results else [])
        for function in functions.values():
            function.attributes.clear()
            if function.parent is None:
                op.body.block.add_op(function)
