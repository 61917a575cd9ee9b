"""Turns a `host.func` into the function that one call runs: sizes, checks, memory and kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from ...dialects import host, native
from ...dialects.function import LOWERED_INPUTS, LOWERED_OUTPUTS, LOWERED_WEIGHTS
from ...dialects.loop_types import BYTES, INDEX, WORDS
from ...dialects.templates import escape
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from .code import Code
from .scopes import Scopes, Values
from .sizes import Sizes


class HostCode:
    """A target with other memory overrides `allocate`, `free`, `grow`, `copy`, `read`, `launch`."""

    def __init__(self) -> None:
        self.code = Code([WORDS] * 3)
        self.scopes = Scopes(self.code)
        self.size = Sizes(self.scopes, self._checked).value
        self.frame, self._table, self._io = self.code.entry.args
        self._buffers: dict[SSAValue, SSAValue] = {}
        self._weights: dict[tuple[Any, ...], int] = {}

    def allocate(self, size: SSAValue) -> SSAValue:
        buffer = self.code.call("anyshape_alloc", self.frame, size, result=BYTES)
        self.stop_if_failed()
        return buffer

    def free(self, buffer: SSAValue) -> None:
        self.code.call("anyshape_free", self.frame, buffer)

    def grow(self, buffer: SSAValue, kept: SSAValue, size: SSAValue) -> SSAValue:
        grown = self.code.call("anyshape_grow", self.frame, buffer, kept, size, result=BYTES)
        self.stop_if_failed()
        return grown

    def copy(self, source: SSAValue, target: SSAValue, size: SSAValue) -> None:
        self.code.call("memcpy", target, source, size)

    def read(self, buffer: SSAValue, dtype: DType) -> SSAValue:
        """The first element of `buffer`, a bool or an i64, as an index."""
        if dtype is DType.i64:
            return self.code.load(
                self.code.native(native.Convert, [buffer], WORDS, kind="index"), self.size(0)
            )
        return self.code.convert("zext", self.code.load(buffer, self.size(0)), INDEX)

    def launch(self, kernel: str, buffers: Values, sizes: Sequence[Dim]) -> None:
        self.code.call(kernel, self.frame, *buffers, *map(self.size, sizes))
        self.stop_if_failed()

    def stop_if_failed(self) -> None:
        self.code.native(native.FailUnless, [self.frame])

    def _checked(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.code.native(
            native.Checked, (self.frame, a, b), INDEX, kind=name.removesuffix("i")
        )

    def build(self, function: host.Func) -> FuncOp:
        attrs, block, place = function.attrs, function.regions[0].block, 0
        for x, (_, _, shape) in zip(block.args, attrs["inputs"], strict=True):
            self._buffers[x] = self._pointer(self._io, place)
            for axis in range(len(shape)):
                size = self.code.load(self._io, self.size(place + 1 + axis))
                self.scopes.current.names[str(host.input_size(x.index, axis))] = size
            place += 1 + len(shape)
        results = iter(self._block(block))
        buffers = [next(results) for _ in attrs["outputs"]]
        for buffer, (_, _, shape) in zip(buffers, attrs["outputs"]):
            for word in [
                self.code.convert("ptrtoint", buffer, INDEX),
                *(next(results) for _ in shape),
            ]:
                self.code.store(word, self._io, self.size(place))
                place += 1
        facts = {
            LOWERED_INPUTS: attrs["inputs"],
            LOWERED_OUTPUTS: attrs["outputs"],
            LOWERED_WEIGHTS: [*self._weights],
        }
        return self.code.function(attrs["name"], **facts)

    def _pointer(self, words: SSAValue, place: int) -> SSAValue:
        return self.code.convert("inttoptr", self.code.load(words, self.size(place)), BYTES)

    def _buffer(self, x: SSAValue) -> SSAValue:
        if not isinstance(x.owner, host.Weight):
            return self._buffers[x]
        key = tuple(x.owner.attrs[name] for name in ("name", "dtype", "shape"))
        return self._pointer(self._table, self._weights.setdefault(key, len(self._weights)))

    def _is_true(self, x: SSAValue) -> SSAValue:
        return self.code.compare("ne", x, self.size(0))

    def _block(self, block: Block) -> list[SSAValue]:
        """Gives the buffers and then the sizes that `block` yields."""
        for op in block.ops:
            xs, attrs = list(map(self._buffer, op.operands)), getattr(op, "attrs", {})
            match op:
                case host.Yield():
                    return xs + list(map(self.size, attrs["sizes"]))
                case host.Weight():
                    pass
                case host.Let():
                    self.scopes.current.names[str(attrs["symbol"])] = self.size(attrs["value"])
                case host.Check():
                    self._check(**attrs)
                case host.Alloc():
                    self._buffers[op.results[0]] = self.allocate(self.size(attrs["bytes"]))
                case host.Grow():
                    sizes = map(self.size, (attrs["kept"], attrs["bytes"]))
                    self._buffers[op.results[0]] = self.grow(xs[0], *sizes)
                case host.Free():
                    self.free(*xs)
                case host.Copy():
                    self.copy(xs[0], xs[1], self.size(attrs["bytes"]))
                case host.Call():
                    self.launch(attrs["kernel"], xs, attrs["sizes"])
                case host.Bind() | host.Test():
                    dtype = DType.i64 if isinstance(op, host.Bind) else DType.bool
                    self.scopes.current.names[str(attrs["symbol"])] = self.read(xs[0], dtype)
                case host.Assert():
                    holds, zero = self._is_true(self.read(xs[0], DType.bool)), self.size(0)
                    self._fail_unless(holds, zero, zero, "execution", escape(attrs["message"]))
                case host.If():
                    arms = [lambda x=x: self._arm(x.block) for x in op.regions]
                    results = self.scopes.branch(
                        self._is_true(self.size(attrs["condition"])), *arms
                    )
                    self._name(op.results, attrs["symbols"], results)
                case host.While():
                    self._name(op.results, attrs["symbols"], self._while(op, xs))
                case _:
                    raise ModelError(f"{op.name} cannot stand in a host.func")
        raise ModelError("a region must end in a host.yield")

    def _name(self, buffers: Values, symbols: Sequence[Dim], values: Values) -> None:
        self._buffers.update(zip(buffers, values))
        self.scopes.current.names.update(zip(map(str, symbols), values[len(buffers) :]))

    def _arm(self, block: Block) -> list[SSAValue]:
        self.scopes.current.closed = True
        return self._block(block)

    def _while(self, op: host.While, xs: list[SSAValue]) -> list[SSAValue]:
        first, count = xs + list(map(self.size, op.attrs["first"])), len(xs)
        before = Block(arg_types=[x.type for x in first])
        with self.scopes.inside(before, closed=True):
            carried = [*before.args[:count], *before.args[count + 1 :]]
            self.code.add(scf.ConditionOp, [self._is_true(before.args[count]), *carried])
        body = Block(arg_types=(types := [x.type for x in carried]))
        with self.scopes.inside(body, closed=True):
            self.code.call("anyshape_poll", self.frame)
            self.stop_if_failed()
            self._name(op.regions[0].block.args, op.attrs["carried"], body.args)
            self.code.close(body, self._block(op.regions[0].block))
        return self.code.structure(scf.WhileOp, first, types, before, body)

    def _check(self, lhs: Dim, relation: str, rhs: Dim, message: str) -> None:
        a, b = self.size(lhs), self.size(rhs)
        holds = self.code.compare("sge" if relation == ">=" else "eq", a, b)
        for x in {"broadcasts to": [a], "broadcasts with": [a, b]}.get(relation, ()):
            holds = self.code.op("ori", holds, self.code.compare("eq", x, self.size(1)))
        self._fail_unless(holds, a, b, "shape", message)

    def _fail_unless(
        self, holds: SSAValue, a: SSAValue, b: SSAValue, error: str, text: str
    ) -> None:
        self.code.native(native.FailUnless, (self.frame, holds, a, b), error=error, message=text)
