"""`host.func`, and its verifier of the scopes of symbols and the lifetimes of buffers.

A region owns the buffers that it allocates, that its branches and loops give it, and that a loop
carries into it. It must free or hand over each of them once, and no other.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import HasParent, IsolatedFromAbove

from ...errors import ModelError
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement, ShapeEnv
from ..base import Op, blaming, expect, label_of
from ..constraints import value_def
from ..literals import symbols_in
from . import ops
from .merged import Merged


@irdl_op_definition
class Func(Op):
    """Binds `input_size(i, a)` to the size of axis `a` of input `i`."""

    name = "host.func"
    function_name = value_def(str, "name")
    inputs = value_def(ops.Tensors)
    outputs = value_def(ops.Tensors)
    body = ops.body_def()
    traits = traits_def(IsolatedFromAbove(), HasParent(ModuleOp))

    def check(self) -> None:
        inputs, outputs = self.props.inputs, self.props.outputs
        expect(len(self.body.block.args) == len(inputs), "expected an argument for each input")
        symbols = {
            str(ops.input_size(position, axis))
            for position, (_, _, shape) in enumerate(inputs)
            for axis in range(len(shape))
        }
        dims = sum(len(shape) for _, _, shape in outputs)
        _Region(symbols, {}, set()).verify(self.body.block, len(outputs), dims)
        last = self.body.block.last_op
        assert isinstance(last, ops.Yield)
        with blaming(label_of(last)):
            _check_outputs(last, outputs)


def _check_outputs(last: ops.Yield, outputs: ops.Tensors) -> None:
    dims = tuple(dim for _, _, shape in outputs for dim in shape)
    expect(last.props.sizes == dims, f"the sizes must be the outputs' dims, {list(dims)}")
    for buffer, (name, dtype, shape) in zip(last.buffers, outputs):
        if isinstance(alloc := buffer.owner, ops.Alloc):
            needed, reason = dx.product(shape) * dtype.size, f'the buffer must hold "{name}"'
            ShapeEnv().refute(Requirement(alloc.props.bytes, ">=", needed, reason))


_DEFINED = ("symbol", "symbols", "carried", "total")
"""The attributes whose symbols an op defines. It uses those of all others."""


@dataclass
class _Region:
    symbols: set[str]
    gone: dict[SSAValue, str]
    """What has become of each buffer that may no longer be used."""
    owned: set[SSAValue]

    def verify(self, block: Block, buffers: int, sizes: int) -> None:
        """The block must yield this many `buffers` and `sizes`."""
        expect(isinstance(last := block.last_op, ops.Yield), "a region must end in a host.yield")
        for op in block.ops:
            with blaming(label_of(op)):
                self._op(op)
        assert isinstance(last, ops.Yield)
        with blaming(label_of(last)):
            expect(len(last.buffers) == buffers, f"expected {buffers} buffers")
            expect(len(last.props.sizes) == sizes, f"expected {sizes} sizes")
        for x in (*block.args, *(result for op in block.ops for result in op.results)):
            if x in self.owned:
                with blaming(label_of(x.owner if isinstance(x.owner, Operation) else last)):
                    raise ModelError("a buffer is neither freed nor yielded")

    def _release(self, op: Operation, how: str) -> None:
        for position, x in enumerate(op.operands):
            self._check_alive(position, x)
            expect(x in self.owned, f"operand {position} is not a buffer that this region owns")
            self.owned.remove(x)
            self.gone[x] = how

    def _check_alive(self, position: int, x: SSAValue) -> None:
        if x in self.gone:
            raise ModelError(f"operand {position} is used after it is {self.gone[x]}")

    def _op(self, op: Operation) -> None:
        if not isinstance(op, Op) or op.dialect_name() != "host" or isinstance(op, ops.Launch):
            raise ModelError("this op cannot stand in a host.func")
        attrs = op.attrs
        used = symbols_in(tuple(x for name, x in attrs.items() if name not in _DEFINED))
        for name in sorted(used - self.symbols):
            raise ModelError(f"the size {name} is used before it is defined")
        for position, x in enumerate(op.operands):
            self._check_alive(position, x)
        match op:
            case ops.Free():
                self._release(op, "freed")
            case ops.Grow():
                self._release(op, "grown")
            case ops.Yield():
                self._release(op, "yielded")
            case ops.Copy():
                expect(not isinstance(op.target.owner, ops.Weight), "a weight cannot be written")
            case ops.If():
                for region in op.regions:
                    inner = _Region(set(self.symbols), self.gone, set())
                    inner.verify(region.block, len(op.outputs), len(attrs["symbols"]))
            case ops.While():
                self._release(op, "handed to a loop")
                symbols = self.symbols | symbols_in(attrs["carried"])
                inner = _Region(symbols, self.gone, set(op.body.block.args))
                inner.verify(op.body.block, len(op.outputs), len(attrs["first"]))
            case Merged():
                inner = _Region({str(op.props.total)}, {}, set())
                inner.verify(op.body.block, len(op.outputs), 0)
            case _:
                pass
        self.symbols |= symbols_in((attrs.get("symbol"), attrs.get("symbols")))
        if not isinstance(op, ops.Weight):
            self.owned.update(op.results)
