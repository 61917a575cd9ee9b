"""Turns a `host.func` into the function that one call runs: sizes, checks, memory and kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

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
        self.size = Sizes(self.scopes, self.checked).value
        self.frame, self._table, self._io = self.code.entry.args
        self._buffers: dict[SSAValue, SSAValue] = {}
        self._weights: dict[tuple[Any, ...], int] = {}
        self._place = 0
        self._polls = False
        """Whether to poll after each kernel. A function of one kernel saves that time."""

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
        if self._polls:
            self.poll()
        self.stop_if_failed()

    def poll(self) -> None:
        """Lets Ctrl-C end the run. The first poll of a run only starts the clock."""
        self.code.call("anyshape_poll", self.frame)

    def stop_if_failed(self) -> None:
        self.code.native(native.FailUnless, [self.frame])

    def checked(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.code.native(
            native.Checked, (self.frame, a, b), INDEX, kind=name.removesuffix("i")
        )

    def inputs(self, specs: Sequence[Any]) -> Iterator[tuple[SSAValue, list[SSAValue]]]:
        """The buffer and the sizes of each input, which is given as [name, dtype, shape]."""
        for _, _, shape in specs:
            places = range(self._place + 1, self._place + 1 + len(shape))
            pointer, self._place = self._pointer(self._io, self._place), places.stop
            yield pointer, [self.code.load(self._io, self.size(n)) for n in places]

    def give_outputs(self, outputs: Iterable[tuple[SSAValue, Values]]) -> None:
        """Writes the buffer and the sizes of each output, after those of the inputs."""
        for buffer, sizes in outputs:
            for word in [self.code.convert("ptrtoint", buffer, INDEX), *sizes]:
                self.code.store(word, self._io, self.size(self._place))
                self._place += 1

    def weight(self, name: str, dtype: DType, shape: Sequence[int]) -> SSAValue:
        number = self._weights.setdefault((name, dtype, shape), len(self._weights))
        return self._pointer(self._table, number)

    @property
    def weights(self) -> list[tuple[Any, ...]]:
        return list(self._weights)

    def _take_inputs(self, function: host.Func) -> None:
        given = self.inputs(function.props.inputs)
        for x, (buffer, sizes) in zip(function.body.block.args, given, strict=True):
            self._buffers[x] = buffer
            for axis, size in enumerate(sizes):
                self.scopes.current.names[str(host.input_size(x.index, axis))] = size

    def _give_results(self, function: host.Func, yielded: Values) -> None:
        results, outputs = iter(yielded), function.props.outputs
        buffers = [next(results) for _ in outputs]
        shapes = [[next(results) for _ in shape] for _, _, shape in outputs]
        self.give_outputs(zip(buffers, shapes))

    def build(self, function: host.Func) -> FuncOp:
        attrs = function.attrs
        self._take_inputs(function)
        self._polls = sum(isinstance(x, host.Call) for x in function.walk()) > 1
        if self._polls:
            self.poll()
        self._give_results(function, self._block(function.body.block))
        facts = {
            LOWERED_INPUTS: attrs["inputs"],
            LOWERED_OUTPUTS: attrs["outputs"],
            LOWERED_WEIGHTS: self.weights,
        }
        return self.code.function(attrs["name"], **facts)

    def _pointer(self, words: SSAValue, place: int) -> SSAValue:
        return self.code.convert("inttoptr", self.code.load(words, self.size(place)), BYTES)

    def _buffer(self, x: SSAValue) -> SSAValue:
        if not isinstance(x.owner, host.Weight):
            return self._buffers[x]
        return self.weight(*(x.owner.attrs[name] for name in ("name", "dtype", "shape")))

    def _is_true(self, x: SSAValue) -> SSAValue:
        return self.code.compare("ne", x, self.size(0))

    def _block(self, block: Block) -> list[SSAValue]:
        """Gives the buffers and then the sizes that `block` yields."""
        if not isinstance(block.last_op, host.Yield):
            raise ModelError("a region must end in a host.yield")
        return self._ops(block.ops)

    def _ops(self, ops: Iterable[Operation]) -> list[SSAValue]:
        for op in ops:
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
                    self.fail_unless(holds, zero, zero, "execution", escape(attrs["message"]))
                case host.If():
                    arms = [lambda x=x: self._arm(x.block) for x in op.regions]
                    results = self.scopes.branch(
                        self._is_true(self.size(attrs["condition"])), *arms
                    )
                    self._name(op.results, attrs["symbols"], results)
                case host.While():
                    self._name(op.results, attrs["symbols"], self._while(op, xs))
                case host.Merged():
                    self._name(op.results, (), self._merged(op, self.size(op.props.rows), xs))
                case _:
                    raise ModelError(f"{op.name} cannot stand in a host.func")
        return []

    def _merged(self, op: host.Merged, total: SSAValue, buffers: Values) -> list[SSAValue]:
        with self.scopes.inside(closed=True):
            self._name(op.body.block.args, [op.props.total], [*buffers, total])
            return self._block(op.body.block)

    def _name(self, buffers: Values, symbols: Sequence[Dim], values: Values) -> None:
        self._buffers.update(zip(buffers, values))
        self.scopes.current.names.update(zip(map(str, symbols), values[len(buffers) :]))

    def _arm(self, block: Block) -> list[SSAValue]:
        self.scopes.current.closed = True
        return self._block(block)

    def _while(self, op: host.While, xs: list[SSAValue]) -> list[SSAValue]:
        first, count = xs + list(map(self.size, op.props.first)), len(xs)
        before = Block(arg_types=[x.type for x in first])
        with self.scopes.inside(before, closed=True):
            carried = [*before.args[:count], *before.args[count + 1 :]]
            self.code.add(scf.ConditionOp, [self._is_true(before.args[count]), *carried])
        body = Block(arg_types=(types := [x.type for x in carried]))
        with self.scopes.inside(body, closed=True):
            self.poll()
            self.stop_if_failed()
            self._name(op.regions[0].block.args, op.props.carried, body.args)
            self.code.close(body, self._block(op.regions[0].block))
        return self.code.structure(scf.WhileOp, first, types, before, body)

    def _check(self, lhs: Dim, relation: str, rhs: Dim, message: str) -> None:
        a, b = self.size(lhs), self.size(rhs)
        holds = self.code.compare("sge" if relation == ">=" else "eq", a, b)
        for x in {"broadcasts to": [a], "broadcasts with": [a, b]}.get(relation, ()):
            holds = self.code.op("ori", holds, self.code.compare("eq", x, self.size(1)))
        self.fail_unless(holds, a, b, "shape", message)

    def fail_unless(self, holds: SSAValue, a: SSAValue, b: SSAValue, error: str, text: str) -> None:
        self.code.native(native.FailUnless, (self.frame, holds, a, b), error=error, message=text)
