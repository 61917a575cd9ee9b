"""The kernels of a program as instructions that run one at a time, on named tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cinn, host
from ..dialects.base import label_of
from ..dialects.function import make_function
from ..dialects.graph.program import Program
from ..dialects.interfaces import CHECKED
from ..dialects.literals import Literal
from ..dialects.sym import TensorType, type_of
from ..errors import InputError
from ..runtime.dtypes import DType
from ..runtime.signature import on_host
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr
from ..transforms.fusion.groups import body_of
from .scopes import SHOWN, Array, Log, Scope, printable, summarize, write

Compile = Callable[[Program], Callable[..., Sequence[Any]]]


def size_type(size: Dim) -> TensorType:
    """The type of an empty input whose only job is to carry a size."""
    return TensorType.of([size, 0], DType.u8)


def size_array(size: int) -> Array:
    return np.empty((size, 0), np.uint8)


def program_of(block: Block, results: Sequence[SSAValue], *others: Operation) -> Program:
    """The program that runs `block`, whose shapes are settled, on the inputs `in_0, in_1...`."""
    inputs = [f"in_{n}" for n in range(len(block.args))]
    outputs = [f"out_{n}" for n in range(len(results))]
    function = make_function("main", block, results, inputs, outputs)
    function.attributes[CHECKED] = Literal.of(True)
    return Program(ModuleOp([function, *others]))


class Kernel:
    """One kernel of a lowered program, compiled at its first call for flat tensors of any size."""

    def __init__(self, function: Operation, launch: host.Launch, compile: Compile) -> None:
        self._function, self._launch, self._compile = function, launch, compile
        self._executable = None

    def _alone(self) -> Program:
        def flat(name: str, values: Sequence[SSAValue]) -> list[TensorType]:
            dtypes = enumerate(type_of(x).dtype for x in values)
            return [TensorType.of([DimExpr.symbol(f"{name}{n}")], dtype) for n, dtype in dtypes]

        inputs, outputs = flat("a", self._launch.operands), flat("b", self._launch.results)
        sizes = [DimExpr.symbol(f"c{n}") for n in range(len(self._launch.props.sizes))]
        block = Block(arg_types=[*inputs, *map(size_type, [*sizes, *(x.size for x in outputs)])])
        attrs = self._launch.attrs | {"sizes": sizes}
        block.add_op(launch := host.Launch.make(block.args[: len(inputs)], outputs, attrs))
        results = launch.results or launch.operands[-1:]
        return program_of(block, results, self._function.clone())

    def __call__(
        self, arrays: Sequence[Array], sizes: Sequence[int], shapes: Sequence[Sequence[int]]
    ) -> list[Array]:
        self._executable = self._executable or self._compile(self._alone())
        if not self._launch.results:  # It works in place, so it is given a copy.
            *operands, last = self._launch.operands
            arrays = [*arrays, np.array(arrays[operands.index(last)])]
        counts = map(math.prod, shapes[: len(self._launch.results)])
        carriers = map(size_array, [*sizes, *counts])
        found = self._executable(*(np.ravel(x) for x in arrays), *carriers)
        return [on_host(x).reshape(shape) for x, shape in zip(found, shapes, strict=True)]


class _Port(NamedTuple):
    name: str
    type: TensorType


class Instruction:
    """One launch of `kernel`, which reads the tensors named in `inputs` and makes `outputs`.

    `sources` are the ops of the model that it computes.
    """

    def __init__(
        self,
        number: int,
        group: cinn.Group,
        launch: host.Launch,
        kernel: Kernel,
        names: Sequence[str],
    ) -> None:
        self.number, self.kernel = number, str(launch.props.kernel)
        self.sources = tuple(dict.fromkeys(map(label_of, body_of(group))))
        self.inputs = tuple(names[: -len(group.results)])
        self.outputs = tuple(names[-len(group.results) :])
        self._reads = list(map(_Port, self.inputs, map(type_of, launch.operands)))
        self._writes = list(map(_Port, self.outputs, map(type_of, group.results)))
        self._kernel, self._sizes = kernel, launch.props.sizes

    def __repr__(self) -> str:
        inputs, outputs = (printable(", ".join(x)) for x in (self.inputs, self.outputs))
        return f"kernel {self.number}: {outputs} = {self.kernel}({inputs})"

    def run(self, scope: Scope, log: Log = True, count: int = SHOWN) -> None:
        """Adds the outputs to `scope`, and reports every tensor to `log`."""
        arrays = [on_host(scope[x.name]) for x in self._reads]
        sizes = {
            str(dim): size
            for x, array in zip(self._reads, arrays)
            if array.ndim == x.type.rank
            for dim, size in zip(x.type.shape, array.shape)
            if dx.is_symbol(dim)
        } | scope.sizes
        for x, array in zip(self._reads, arrays):
            if array.dtype != x.type.dtype.numpy:
                raise InputError(f'"{x.name}" must have dtype {x.type.dtype}, not {array.dtype}')
        arrays = [self._view(x, array, sizes) for x, array in zip(self._reads, arrays)]
        scope.update(zip(self.outputs, self.launch(arrays, sizes, log, count)))

    def run_on_buffers(
        self,
        buffers: Mapping[str, Any],
        sizes: Mapping[str, int] | None = None,
        log: Log = True,
        count: int = SHOWN,
    ) -> None:
        """Like `run`, on memory that has no type or shape. Outputs are written into theirs."""
        sizes, views = sizes or {}, []
        for n, x in enumerate([*self._reads, *self._writes]):
            if x.name not in buffers:
                raise InputError(f'{self.kernel} needs a buffer called "{x.name}"')
            try:
                views.append(self._view(x, np.frombuffer(buffers[x.name], np.uint8), sizes))
            except (TypeError, ValueError, BufferError) as error:
                raise InputError(f'"{x.name}" is not a dense buffer: {error}') from None
            if n >= len(self._reads) and not views[-1].flags.writeable:
                raise InputError(f'the buffer of the output "{x.name}" is read-only')
        found = self.launch(views[: len(self._reads)], sizes, log, count)
        for view, array in zip(views[len(self._reads) :], found):
            np.copyto(view, array)

    def _evaluate(self, dims: Sequence[Dim], sizes: Mapping[str, int]) -> list[int]:
        for name in sorted(frozenset().union(*map(dx.symbols, dims))):
            if not isinstance(sizes.get(name), int | np.integer) or sizes[name] < 0:
                raise InputError(f"{self.kernel} needs the size {name}, as a whole number")
        return [dx.evaluate(dim, sizes) for dim in dims]

    def _view(self, port: _Port, array: Array, sizes: Mapping[str, int]) -> Array:
        shape, dtype = self._evaluate(port.type.shape, sizes), port.type.dtype
        if array.nbytes != (wanted := math.prod(shape) * dtype.size):
            raise InputError(
                f'"{port.name}" is read as {dtype}{shape}, '
                f"which is {wanted:,} bytes, but it has {array.nbytes:,}"
            )
        return np.ravel(array).view(dtype.numpy).reshape(shape)

    def launch(
        self, arrays: Sequence[Array], sizes: Mapping[str, int], log: Log, count: int = SHOWN
    ) -> list[Array]:
        """The outputs for `arrays`, which must have the right types and shapes already."""
        shapes = [self._evaluate(x.type.shape, sizes) for x in self._writes]
        results = self._kernel(arrays, self._evaluate(self._sizes, sizes), shapes)
        if log is not False:
            tensors = zip([*self.inputs, *self.outputs], [*arrays, *results])
            write(log, "\n  ".join([repr(self), *(str(summarize(*x, count)) for x in tensors)]))
        return results
