"""Holds each launch and call in a module against the signature of what it names."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from ..errors import ModelError
from ..runtime.dtypes import DType
from . import cinn, device, host, kernel, native
from .base import blaming, expect, label_of
from .function import LOWERED_INPUTS, is_graph_function
from .kernel import Kernel, Schedule
from .kernel import ops as kernel_ops
from .loop_types import INDEX
from .sym import TensorType, type_of

CUDA_GEMM = "gemm"
"""The routine that is cuBLAS. It takes c, a and b, and the sizes of `anyshape_cuda_gemm`."""
_GEMM_SIZES = 15


class Signature(NamedTuple):
    """Of a function as LLVM sees it: `p` for each pointer, and `i` for each 64-bit integer."""

    takes: str
    gives: str = ""


RUNTIME = {
    "anyshape_alloc": Signature("pi", "p"),
    "anyshape_free": Signature("pp"),
    "anyshape_grow": Signature("ppii", "p"),
    "anyshape_adopt": Signature("pp"),
    "anyshape_poll": Signature("p"),
    "anyshape_nanoseconds": Signature("", "i"),
    "memcpy": Signature("ppi"),
    "anyshape_cuda_alloc": Signature("pi", "p"),
    "anyshape_cuda_free": Signature("pp"),
    "anyshape_cuda_copy": Signature("pppi"),
    "anyshape_cuda_read": Signature("ppi", "i"),
    "anyshape_cuda_gemm": Signature("pppp" + "i" * _GEMM_SIZES),
}
"""The functions outside a module that its code may call."""
_WORDS = {"p": "memref", "i": "index", "?": "another type"}


def _letters(types: Iterable[Attribute]) -> str:
    return "".join(
        "p" if isinstance(x, MemRefType) else "i" if x in (INDEX, builtin.i64) else "?"
        for x in types
    )


def _shown(signature: Signature) -> str:
    takes, gives = (", ".join(_WORDS[x] for x in side) for side in signature)
    return f"({takes}) -> ({gives})"


def _name(op: Operation) -> str | None:
    if isinstance(op, FuncOp):
        return op.sym_name.data
    return op.props.name if isinstance(op, kernel.Func | host.Func) else None


def _is_weight(x: SSAValue) -> bool:
    while isinstance(x.owner, cinn.Reshape):
        x = x.owner.operands[0]
    return isinstance(x.owner, host.Weight | cinn.Parameter)


def _known_dtype(x: SSAValue) -> DType | None:
    """What a tensor holds, or a buffer that is a weight or an input."""
    if isinstance(x.type, TensorType):
        return x.type.dtype
    if isinstance(x.owner, host.Weight):
        return x.owner.props.dtype
    if isinstance(x, BlockArgument) and isinstance(function := x.owner.parent_op(), host.Func):
        _, dtype, _ = function.props.inputs[x.index]
        return dtype
    return None


def _scratch_dtypes(op: Operation) -> dict[str, DType]:
    """The buffers that are in scope at an op of a kernel."""
    found: dict[str, DType] = {}
    outer = op.parent_op()
    while isinstance(outer, kernel_ops.STATEMENTS):
        if isinstance(outer, kernel_ops.ScratchOp):
            found.setdefault(*outer.props.buffer)
        outer = outer.parent_op()
    expect(isinstance(outer, kernel.Func), "it must stand in a kernel.func")
    assert isinstance(outer, kernel.Func)
    return dict(outer.props.buffers) | found


class _Calls:
    def __init__(self, module: ModuleOp) -> None:
        self.functions: dict[str, Operation] = {}
        for op in module.ops:
            if (name := _name(op)) is not None:
                with blaming(label_of(op)):
                    expect(name not in self.functions, f'there is a function "{name}" already')
                self.functions[name] = op
        self.written = cache(kernel.Func.written)

    def callee(self, name: str) -> Operation:
        expect(name in self.functions, f'there is no kernel or function "{name}"')
        return self.functions[name]

    def signature(self, name: str) -> Signature:
        if name in RUNTIME and name not in self.functions:
            return RUNTIME[name]
        if isinstance(callee := self.callee(name), kernel.Func):
            found = callee.signature()
            frame = "" if found.schedule is Schedule.ROUTINE else "p"
            return Signature(frame + "p" * len(found.buffers) + "i" * len(found.sizes))
        is_callable = isinstance(callee, FuncOp) and not callee.is_declaration
        is_callable = is_callable and not {device.KERNEL, LOWERED_INPUTS} & callee.attributes.keys()
        expect(is_callable, f'"{name}" cannot be called from here')
        assert isinstance(callee, FuncOp)
        return Signature(
            *map(_letters, (callee.function_type.inputs, callee.function_type.outputs))
        )

    def check_signature(self, name: str, found: Signature) -> None:
        wanted = self.signature(name)
        is_same = found == wanted and "?" not in wanted.takes
        expect(is_same, f'"{name}" is {_shown(wanted)}, not {_shown(found)}')

    def check_kernel(self, name: str, dtypes: Sequence[DType | None], sizes: int) -> Kernel:
        """The signature of the kernel `name`, which must take buffers of these types."""
        expect(isinstance(callee := self.callee(name), kernel.Func), f'"{name}" is no kernel.func')
        assert isinstance(callee, kernel.Func)
        found = callee.signature()
        for what, wanted, given in (
            ("buffers", len(found.buffers), len(dtypes)),
            ("sizes", len(found.sizes), sizes),
        ):
            expect(wanted == given, f'"{name}" takes {wanted} {what}, not {given}')
        for buffer, dtype in zip(found.buffers, dtypes):
            fits = dtype in (None, buffer.dtype)
            expect(fits, f'"{buffer.name}" of "{name}" holds {buffer.dtype}, not {dtype}')
        return found

    def launch(self, op: host.Launch | host.Call) -> None:
        name, sizes, values = (
            op.props.kernel,
            len(op.props.sizes),
            [*op.operands, *op.results],
        )
        if not isinstance(callee := self.callee(name), kernel.Func):
            self.check_signature(name, Signature("p" + "p" * len(values) + "i" * sizes))
            return
        found = self.check_kernel(name, list(map(_known_dtype, values)), sizes)
        expect(found.schedule is not Schedule.ROUTINE, f'"{name}" is a routine')
        for buffer, x in zip(found.buffers, values):
            if buffer.name in self.written(callee):
                expect(not _is_weight(x), f'"{name}" would write to a weight')
                is_output = x in op.results or (not op.results and x is values[-1])
                is_known = isinstance(op, host.Call) or is_output
                expect(is_known, f'"{name}" writes "{buffer.name}", which is given an operand')
            elif x in op.results and type_of(x).size != 0:
                raise ModelError(f'"{name}" never writes "{buffer.name}", which is a result')

    def routine(self, op: kernel_ops.CallOp) -> None:
        name, pointers, sizes = (op.attrs[x] for x in ("routine", "pointers", "sizes"))
        if name == CUDA_GEMM and name not in self.functions:
            fits = (len(pointers), len(sizes)) == (3, _GEMM_SIZES)
            expect(fits, f'"{name}" takes 3 buffers and {_GEMM_SIZES} sizes')
            return
        dtypes = _scratch_dtypes(op)
        found = self.check_kernel(name, [dtypes[buffer] for buffer, _ in pointers], len(sizes))
        expect(found.schedule is Schedule.ROUTINE, f'"{name}" is not a routine')

    def check(self, op: Operation) -> None:
        match op:
            case host.Launch() | host.Call():
                self.launch(op)
            case kernel_ops.CallOp():
                self.routine(op)
            case native.Call():
                found = Signature(_letters(op.operand_types), _letters(op.result_types))
                self.check_signature(op.props.callee, found)
            case _:
                assert isinstance(op, device.Launch)
                callee = self.callee(name := op.props.kernel)
                expect(device.KERNEL in callee.attributes, f'"{name}" is not a GPU kernel')
                assert isinstance(callee, FuncOp)
                wanted = list(callee.function_type.inputs)
                takes = ", ".join(map(str, wanted))
                expect(list(op.args.types) == wanted, f'"{name}" takes ({takes})')


_CALLERS = (host.Launch, host.Call, kernel_ops.CallOp, native.Call, device.Launch)


def _is_callee(op: Operation) -> bool:
    is_lowered = isinstance(op, FuncOp) and not is_graph_function(op)
    return isinstance(op, kernel.Func) or (is_lowered and LOWERED_INPUTS not in op.attributes)


def verify_calls(module: ModuleOp, *, complete: bool) -> None:
    """Unless it must be `complete`, a module with no kernel at all may launch any.

    That is how a pass over host code is tested.
    """
    calls = _Calls(module)
    if not complete and not any(map(_is_callee, module.ops)):
        return
    for op in module.walk():
        if type(op) in _CALLERS:
            with blaming(label_of(op)):
                calls.check(op)
