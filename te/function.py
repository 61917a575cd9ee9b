"""Functions over tensors, calls between them, and modules of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Region

from ..dialects.base import blaming
from ..dialects.graph.input_sizes import InputAxis, Solved, solve_symbols
from ..dialects.sym import TensorType
from ..errors import ModelError, ShapeError, UnsupportedError
from ..runtime.dtypes import DType
from ..runtime.signature import TensorSpec
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.prover import Prover
from . import expr
from .dialect import Compute, sizes_in
from .encoding import encode
from .placement import Placement
from .printing import braced, kernel_lines
from .schedule import Schedule, ScheduleError
from .tensor import Computed, Size, Tensor, as_shape, placeholder


class TempBuffer(str):
    """The name of a temporary buffer, with the `shape` and `dtype` that it holds."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @staticmethod
    def of(tensor: Tensor, shape: Shape) -> TempBuffer:
        found = TempBuffer(f"_{tensor.name}")
        found.name, found.shape, found.dtype = str(found), shape, tensor.dtype
        return found


@dataclass(eq=False)
class _Call:
    function: Function
    arguments: tuple[Tensor, ...]
    results: tuple[Tensor, ...] = ()


class _Result(Tensor):
    call: _Call


@dataclass(frozen=True)
class _Kernel:
    inputs: Sequence[Tensor]
    result: Tensor
    sizes: Sequence[str]
    attrs: dict[str, Any]
    stages: Region


def _solved(inputs: Sequence[Tensor]) -> list[Solved]:
    shapes = enumerate((x.name, x.shape) for x in inputs)
    return solve_symbols(
        [InputAxis(n, a, name, dim) for n, (name, shape) in shapes for a, dim in enumerate(shape)]
    )


def placeholders_like(arguments: Sequence[Any]) -> list[Tensor]:
    dims = dict.fromkeys(dim for x in arguments for dim in x.shape)
    sizes = {dim: str(dim) for dim in dims if isinstance(dim, int) or dx.is_symbol(dim)}
    for dim in dims:  # A size that the graph derives gets a name of its own.
        sizes.setdefault(dim, expr.unused("n", list(sizes.values())))
    return [
        placeholder([sizes[dim] for dim in x.shape], x.dtype, f"x{n}")
        for n, x in enumerate(arguments)
    ]


class Function:
    """What `te.lower` gives. `body` is its loops as text, and `temp_buffers` what they fill."""

    def __init__(self, name: str, arguments: Sequence[Tensor], schedule: Schedule) -> None:
        self.name, self._arguments = name, tuple(arguments)
        self._inputs = [x for x in arguments if not isinstance(x, Computed | _Result)]
        self._outputs = [x for x in arguments if isinstance(x, Computed | _Result)]
        tensors = schedule.ordered(self._outputs)
        self._check(tensors, schedule)
        self._solved = _solved(self._inputs)
        self._parts: dict[Any, _Kernel | _Call] = {}
        shapes = {x: x.shape for x in tensors if not schedule.is_merged(x)}
        lines: list[str] = []
        for x in list(shapes):
            if isinstance(x, Computed):
                lines += self._add_kernel(x, schedule, shapes)
            elif isinstance(x, _Result) and x.call not in self._parts:
                self._parts[x.call] = call = x.call
                names = ", ".join(y.name for y in (*call.arguments, *call.results))
                lines.append(f"{call.function.name}({names})")
        self.body = "\n".join(braced(lines))
        temporary = [x for x in tensors if x in shapes and x not in arguments]
        self.temp_buffers = [TempBuffer.of(x, shapes[x]) for x in temporary]

    @staticmethod
    def traced(make: Callable[..., Any], arguments: Sequence[Any]) -> Function:
        """The function from tensors like `arguments` to what `make` gives for them."""
        inputs = placeholders_like(arguments)
        name = getattr(make, "__name__", "")
        results = made if isinstance(made := make(*inputs), list | tuple) else [made]
        name = name if name.isascii() and name.isidentifier() else "custom"
        return lower(name, [*inputs, *results])

    def _check(self, tensors: list[Tensor], schedule: Schedule) -> None:
        if not self._outputs:
            raise ModelError("no argument is computed, so the function has no result")
        names = [x.name for x in self._arguments]
        for name in (name for name in names if names.count(name) > 1):
            raise ModelError(f"two arguments are called {name}")
        known, passed = set(tensors), set[Tensor](self._outputs)
        for x in tensors:
            if not isinstance(x, Computed | _Result) and x not in self._inputs:
                raise ModelError(f"the placeholder {x.name} is read, but is not an argument")
            passed.update(x.sources if isinstance(x, _Result) else ())
        for x, stage in schedule.stages.items():
            if x not in known and (stage.steps or schedule.is_merged(x)):
                raise ScheduleError(f"{x.name} is scheduled, but no result depends on it")
            if x in passed and schedule.is_merged(x):
                what = "inline it" if stage.inlined else "compute it in another's loop"
                stage.refuse(what, "it is a result or goes to a call, so all of it is stored")

    def _add_kernel(self, x: Tensor, schedule: Schedule, shapes: dict[Tensor, Shape]) -> list[str]:
        inputs, stages = schedule.kernel(x)
        sizes, placement = sizes_in(inputs, stages), Placement(stages, {})
        if unknown := set(sizes) - {str(s.symbol) for s in self._solved}:
            raise ShapeError(f"{x.name} uses the size {min(unknown)}, which no input has")
        shapes |= {tensor: placed.shape for tensor, placed in placement.placed.items()}
        self._parts[x] = _Kernel(inputs, x, sizes, *encode(inputs, stages))
        return kernel_lines(placement, [*inputs, x])

    @property
    def inputs(self) -> list[TensorSpec]:
        return [TensorSpec(x.name, x.dtype, x.shape) for x in self._inputs]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [TensorSpec(x.name, x.dtype, x.shape) for x in self._outputs]

    def __str__(self) -> str:
        return f"function {self.name}({', '.join(map(str, self._arguments))})\n{self.body}"

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self._inputs, self._outputs))
        return f"<Function {self.name}({inputs}) -> ({outputs})>"

    def _bind(self, arguments: Sequence[Any]) -> dict[DimExpr, Dim]:
        """What the function's sizes are for these arguments."""
        if len(arguments) != len(self._inputs):
            raise ModelError(f"expected {len(self._inputs)} arguments, found {len(arguments)}")
        for x, wanted in zip(arguments, self._inputs):
            if (len(x.shape), x.dtype) != (len(wanted.shape), wanted.dtype):
                raise ShapeError(f"{x} must fit {wanted}")
        sizes: dict[DimExpr, Dim] = {}
        for s in self._solved:
            size = arguments[s.source.position].shape[s.source.axis]
            found = (size - dx.substitute(s.offset, sizes)) // s.scale
            sizes[s.symbol] = found if found == size else dx.maximum(found, 0)
        for x, wanted in zip(arguments, self._inputs):
            pairs = zip(x.shape, wanted.shape)
            if any(Prover().unequal(a, dx.substitute(b, sizes)) for a, b in pairs):
                raise ShapeError(f"{x} must fit {wanted}")
        return sizes

    def emit(self, builder: Any, arguments: Sequence[Any]) -> list[Any]:
        """Adds the function's ops to a graph, and gives its results."""
        with blaming(self.name):
            sizes = self._bind(arguments)
        values = dict(zip(self._inputs, arguments))
        for part in self._parts.values():
            if isinstance(part, _Call):
                results = part.function.emit(builder, [values[x] for x in part.arguments])
                values.update(zip(part.results, results))
                continue
            named = [(name, sizes[DimExpr.symbol(name)]) for name in part.sizes]
            with builder.at(f"{self.name}, tensor {part.result.name}"):
                xs = [values[x] for x in part.inputs]
                op = Compute.make(
                    attrs={"sizes": named} | part.attrs, regions=[part.stages.clone()]
                )
                values[part.result] = builder.op_like(op, *xs)
        return [values[x] for x in self._outputs]


class Builtin(Function):
    """A function that ops of the graph compute. `write(builder, *arguments)` adds them."""

    def __init__(
        self,
        name: str,
        inputs: list[Tensor],
        outputs: list[Tensor],
        write: Callable[..., list[Any]],
    ) -> None:
        self.name, self._inputs, self._outputs, self._write = name, inputs, outputs, write
        self._solved = _solved(inputs)

    def emit(self, builder: Any, arguments: Sequence[Any]) -> list[Any]:
        with builder.at(f"te.{self.name}"):
            return self._write(builder, *arguments)


def tensors_of(xs: Any) -> tuple[Tensor, ...]:
    if not isinstance(xs, list | tuple) or not all(isinstance(x, Tensor) for x in xs):
        raise ModelError(f"expected a list of tensors, not {xs!r}")
    return tuple(xs)


def lower(name: str, arguments: Sequence[Tensor], schedule: Schedule | None = None) -> Function:
    """A function from the placeholders among `arguments` to the others, for `anyshape.compile`."""
    with blaming(expr.checked_name(name)):
        if not isinstance(schedule, Schedule | None):
            raise ScheduleError(f"expected a te.Schedule, not {schedule!r}")
        try:
            return Function(name, tensors_of(arguments), schedule or Schedule())
        except RecursionError:
            raise UnsupportedError("too many tensors are inlined in each other") from None


def call(
    function: Function,
    arguments: Sequence[Tensor],
    results: Sequence[tuple[Sequence[Size], Any]] | None = None,
) -> tuple[Tensor, ...]:
    """The results of a lowered function. `results` may declare the (shape, dtype) of each."""
    if not isinstance(function, Function):
        raise ModelError(f"expected a function from te.lower, not {function!r}")
    with blaming(f"call of {function.name}"):
        made = _Call(function, tensors_of(arguments))
        sizes = function._bind(made.arguments)
        for x in function._outputs:
            result = _Result(None, tuple(dx.substitute(dim, sizes) for dim in x.shape), x.type)
            suffix = result.number if isinstance(function, Builtin) else x.name
            result.name = f"{function.name}_{suffix}"
            result.call, result.sources = made, made.arguments
            made.results += (result,)
        found = [TensorType.of(x.shape, x.type).describe() for x in made.results]
        types = [TensorType.of(as_shape(shape), DType.of(dtype)) for shape, dtype in results or ()]
        if results is not None and (declared := [x.describe() for x in types]) != found:
            raise ShapeError(f"the results are {', '.join(found)}, not {', '.join(declared)}")
        return made.results


@dataclass(frozen=True)
class Module:
    """Functions by name. `anyshape.compile` links it, and `lookup` on the result finds them."""

    name: str
    functions: dict[str, Function]

    @property
    def temp_buffers(self) -> list[TempBuffer]:
        return [x for function in self.functions.values() for x in function.temp_buffers]

    def __str__(self) -> str:
        lines = [line for x in self.functions.values() for line in str(x).splitlines()]
        return "\n".join([f"module {self.name}", *braced(lines)])


def _with_callees(function: Function) -> Iterable[Function]:
    for part in function._parts.values():
        if isinstance(part, _Call) and not isinstance(part.function, Builtin):
            yield from _with_callees(part.function)
    yield function


class ModuleBuilder:
    def __init__(self, name: str = "module") -> None:
        self._name = expr.checked_name(name)
        self._functions: dict[str, Function] = {}

    def add(self, function: Function) -> ModuleBuilder:
        """Adds `function`, and those that it calls."""
        if not isinstance(function, Function):
            raise ModelError(f"expected a function from te.lower, not {function!r}")
        for x in _with_callees(function):
            if self._functions.setdefault(x.name, x) is not x:
                raise ModelError(f"module {self._name} has another function called {x.name}")
        return self

    def build(self) -> Module:
        return Module(self._name, dict(self._functions))
