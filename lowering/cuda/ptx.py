"""Writes a GPU program's two sides as LLVM IR, and the device's side as PTX."""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import device
from ...dialects.function import lowered_entry
from ...dialects.literals import literal
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...runtime.linking import target_machine
from ..llvm.emitter import Emitter, handles, split_type, suffix, word
from .plan import MAX_THREADS

TRIPLE, MODEL = "nvptx64-nvidia-cuda", "sm_80"
"""The driver compiles this PTX for any later GPU."""
_BLOCK_REGISTERS, _THREAD_REGISTERS = 1 << 16, 256
_APPROXIMATIONS = {
    "flushed_exp2": "llvm.nvvm.ex2.approx.ftz.f",
    "exp2": "llvm.nvvm.ex2.approx.f",
    "reciprocal": "llvm.nvvm.rcp.approx.ftz.f",
}


def kernels(module: ModuleOp) -> list[FuncOp]:
    return [x for x in module.ops if isinstance(x, FuncOp) and device.KERNEL in x.attributes]


class HostEmitter(Emitter):
    """A launch names its kernel by its place among the module's kernels."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[str, int] = {}

    def module(self, module: ModuleOp, entry: FuncOp | None = None) -> str:
        for op in module.ops:
            if isinstance(op, FuncOp) and op.body.blocks and device.KERNEL not in op.attributes:
                self.function(op, op is entry)
        return self.text()

    @handles("device.launch")
    def launch(self, op: Any, where: SSAValue, *xs: SSAValue) -> None:
        if not self._numbers:
            module = op.get_toplevel_object()
            self._numbers = {x.sym_name.data: n for n, x in enumerate(kernels(module))}
        number = self._numbers[op.props.kernel]
        values, pointers, count = self.fresh(), self.fresh(), len(xs[3:])
        self.early += [f"{name} = alloca [{count} x i64]" for name in (values, pointers)]
        for n, x in enumerate(xs[3:]):
            value, pointer = (
                self.put(f"getelementptr i64, ptr {y}, i64 {n}") for y in (values, pointers)
            )
            self.lines += [
                f"store {self.typed(x)}, ptr {value}",
                f"store ptr {value}, ptr {pointer}",
            ]
        args = self.typed(where), f"i64 {number}", *map(self.typed, xs[:3]), f"ptr {pointers}"
        self.call("void", "anyshape_cuda_launch", *args)


def most_registers(threads: int) -> int:
    """For each thread of a block. They are given out by eights, to four warps at a time."""
    return _BLOCK_REGISTERS // (-(-threads // 128) * 128) // 8 * 8


class DeviceEmitter(Emitter):
    def function(self, op: FuncOp, is_entry: bool = False) -> None:
        name, args = word(op.sym_name.data), op.body.block.args
        reads = literal(op.attributes, device.KERNEL, ())
        self.parameters(args)
        listed = [self._parameter(x, is_read_only=x.index in reads) for x in args]
        head = f"define ptx_kernel void @{name}({', '.join(listed)})"
        # With no limit, ptxas picks registers for occupancy, and does not spill to get there.
        most = most_registers(int(literal(op.attributes, device.MOST_THREADS, MAX_THREADS)))
        limit = f' "nvvm.maxnreg"="{most}"' if most < _THREAD_REGISTERS else ""
        self.define(name, f"{head} convergent{limit}", op.body.block)

    def _parameter(self, x: SSAValue, is_read_only: bool) -> str:
        if self.kind(x) != "ptr":
            return self.typed(x)
        return f"ptr noalias{' readonly' if is_read_only else ''} {self.names[x]}"

    def alignment(self, op: Operation, base: SSAValue) -> int:
        return int(literal(op.attributes, device.ALIGN, 0)) or super().alignment(op, base)

    @handles("arith.maximumf", "arith.minimumf")
    def extreme(self, op: Operation, *xs: SSAValue) -> str:
        kind, name = self.kind(xs[0]), op.name.removeprefix("arith.")[:-1]
        return self.call(kind, f"llvm.{name}.{suffix(kind)}", *map(self.typed, xs))

    @handles("gpu.block_id", "gpu.thread_id")
    def place(self, op: Any) -> str:
        register = "ctaid" if op.name == "gpu.block_id" else "tid"
        value = self.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.{op.dimension.data.value}")
        return self.put(f"zext i32 {value} to i64")

    @handles("gpu.barrier")
    def barrier(self, op: Operation) -> None:
        self.call("void", "llvm.nvvm.barrier0")

    @handles("device.shared")
    def shared(self, op: Any) -> str:
        name, kind = (
            self.fresh("shared"),
            f"[{int(op.props.size)} x {self.element(op.results[0])}]",
        )
        self.declarations[name] = f"@{name} = internal addrspace(3) global {kind} undef, align 16"
        return self.put(f"addrspacecast ptr addrspace(3) @{name} to ptr")

    @handles("device.atomic")
    def atomic(self, op: Any, x: SSAValue, base: SSAValue, at: SSAValue) -> None:
        place = f"ptr {self.address(base, at)}"
        self.put(f"atomicrmw {word(op.props.kind)} {place}, {self.typed(x)} monotonic")

    @handles("device.approximate")
    def approximate(self, op: Any, x: SSAValue) -> str:
        kind, name, result = self.kind(x), _APPROXIMATIONS[op.props.kind], "poison"
        if not (lanes := split_type(kind)[0]):
            return self.call(kind, name, self.typed(x))
        for n in range(lanes):
            one = self.call(
                "float", name, f"float {self.put(f'extractelement {self.typed(x)}, i64 {n}')}"
            )
            result = self.put(f"insertelement {kind} {result}, float {one}, i64 {n}")
        return result

    def _four(self, element: str, callee: str, *args: str) -> str:
        """A vector of the four results of `callee`."""
        record, result = f"{{ {', '.join([element] * 4)} }}", "poison"
        found = self.call(record, callee, *args)
        for n in range(4):
            one = self.put(f"extractvalue {record} {found}, {n}")
            result = self.put(f"insertelement <4 x {element}> {result}, {element} {one}, i64 {n}")
        return result

    @handles("device.fragments")
    def fragments(self, op: Any, base: SSAValue, at: SSAValue) -> str:
        transposed = ".trans" if op.props.flipped else ""
        name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{transposed}.b16.p3"
        self.declarations[name] = f"declare {{ i32, i32, i32, i32 }} @{name}(ptr addrspace(3))"
        row = self.put(f"addrspacecast ptr {self.address(base, at)} to ptr addrspace(3)")
        return self._four("i32", name, f"ptr addrspace(3) {row}")

    @handles("device.mma")
    def mma(self, op: Any, *xs: SSAValue) -> str:
        args, types = list(map(self.typed, xs)), "bf16"
        if op.props.dtype is DType.f16:
            args[:6] = [f"<2 x half> {self.put(f'bitcast {x} to <2 x half>')}" for x in args[:6]]
            types = "f32.f32"
        return self._four("float", f"llvm.nvvm.mma.m16n8k16.row.col.{types}", *args)

    @handles("device.shuffle")
    def exchange(self, op: Any, x: SSAValue) -> str:
        """Lanes exchange 32 bits at a time."""
        kind = self.kind(x)

        def swap(bits: str) -> str:
            args = "i32 -1", f"i32 {bits}", f"i32 {int(op.props.mask)}", "i32 31"
            return self.call("i32", "llvm.nvvm.shfl.sync.bfly.i32", *args)

        if kind in ("i64", "double"):
            pair, result = self.put(f"bitcast {self.typed(x)} to <2 x i32>"), "poison"
            for n in (0, 1):
                half = swap(self.put(f"extractelement <2 x i32> {pair}, i64 {n}"))
                result = self.put(f"insertelement <2 x i32> {result}, i32 {half}, i64 {n}")
            return self.put(f"bitcast <2 x i32> {result} to {kind}")
        there, back = ("bitcast", "bitcast") if kind in ("i32", "float") else ("zext", "trunc")
        return self.put(f"{back} i32 {swap(self.put(f'{there} {self.typed(x)} to i32'))} to {kind}")


def host_text(module: ModuleOp) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The host's side as LLVM IR, and the messages of its failures."""
    emitter = HostEmitter()
    return emitter.module(module, lowered_entry(module)), tuple(emitter.messages)


def device_text(module: ModuleOp) -> str:
    emitter = DeviceEmitter()
    for function in kernels(module):
        emitter.function(function)
    return f'target triple = "{TRIPLE}"\n\n{emitter.text()}'


def ptx(text: str) -> str:
    """One PTX module for what `device_text` gave."""
    machine = target_machine(TRIPLE, MODEL)
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise ModelError(f"the loops do not make valid LLVM IR: {error}") from None
    return machine.emit_assembly(module)
