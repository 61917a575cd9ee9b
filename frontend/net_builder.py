"""`NetBuilder`: programs written by hand in Python."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from .. import te
from ..dialects import cinn, pd
from ..dialects.graph.program import Program
from ..errors import ModelError, no_truth_value
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim
from ..shape_infer.rules import normalize_axes
from .builder import Builder, Value
from .indexing import get_item


def _operator(name: str, swapped: bool = False) -> Callable[..., Variable]:
    def apply(x: Variable, *others: Any) -> Variable:
        return getattr(x._builder, name)(*((*others, x) if swapped else (x, *others)))

    return apply


class Variable(Value):
    """A value with NumPy's operators."""

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("elementwise_pow"), _operator("elementwise_pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = (_operator("bitwise_left_shift", side) for side in (False, True))
    __rshift__, __rrshift__ = (_operator("bitwise_right_shift", side) for side in (False, True))
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # pyright: ignore[reportAssignmentType]
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __neg__, __abs__ = _operator("negative"), _operator("abs")
    __pos__, __invert__ = _operator("assign"), _operator("bitwise_not")
    __hash__ = Value.__hash__

    def __bool__(self) -> bool:
        raise no_truth_value("b.where or b.cond")

    def __getitem__(self, index: Any) -> Variable:
        with self._builder.at(self._builder.label or "an index"):
            return cast(Variable, get_item(self._builder, self, index))

    def __iter__(self) -> Iterator[Variable]:
        if not self.rank or not isinstance(count := self.shape[0], int):
            raise ModelError(
                f"only a first axis of fixed size can be iterated, unlike that of {self}"
            )
        return (self[n] for n in range(count))


_INDEX_OPERANDS = frozenset(
    [
        "axis",
        "axes",
        "dims",
        "shape",
        "size",
        "sizes",
        "starts",
        "ends",
        "steps",
        "strides",
        "k",
        "repeats",
        "sections",
        "shifts",
        "index",
        "indices",
        "paddings",
        "kernel_size",
        "output_size",
        "rows",
        "columns",
        "sequence_length",
    ]
)


class NetBuilder(Builder):
    """Every `pd_op` is a method: `b.softmax(x, axis=-1)`, `b.sum(x, [1], keepdim=True)`.

    Where an op takes a tensor, a number, size, list or array stands for a constant.
    """

    value_class = Variable

    def __init__(self, name: str = "main") -> None:
        super().__init__(name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in pd.OPS:
            raise AttributeError(f"NetBuilder has no method {name!r}, and there is no pd_op.{name}")
        parameters = list(inspect.signature(pd.OPS[name].decompose).parameters.values())[1:]
        operands = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        attributes = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]

        def method(*args: Any, **attrs: Any) -> Any:
            given = list(args)
            if len(given) <= len(operands) + len(attributes):
                attrs |= dict(zip(attributes, given[len(operands) :]))
                given = given[: len(operands)]
            while any(p.name in attrs for p in operands[len(given) :]):
                given.append(attrs.pop(operands[len(given)].name, None))
            values = [x for x in given if isinstance(x, Value)]
            like = next((x.dtype for x in values if x.dtype != np.bool_), None)
            for n, p in enumerate(operands[: len(given)]):
                given[n] = self._operand(given[n], None if p.name in _INDEX_OPERANDS else like)
            return self.op(name, *given, **attrs)

        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *pd.OPS})

    def _operand(self, x: Any, like: Any) -> Any:
        if x is None or isinstance(x, Value):
            return x
        if isinstance(x, list | tuple) and any(isinstance(item, Value) for item in x):
            return [self._operand(item, like) for item in x]
        if isinstance(x, np.ndarray):
            return self.constant(x.copy())
        fractional = any(isinstance(item, float) for item in np.array(x, object).flat)
        if fractional and not (like and DType.of(like).is_float):
            like = "float32"
        return self.constant(x, like or ("bool" if isinstance(x, bool) else "int64"))

    def call(self, function: Program | te.Function | Callable[..., Any], *arguments: Any) -> Any:
        """A whole program; or a custom op, from `te.lower` or a function over `te` tensors.

        Gives a value, or a list if there are several results.
        """
        values = [self._operand(x, None) for x in arguments]
        for x in values:
            self._unwrap(x)
        if not isinstance(function, Program | te.Function):
            if not callable(function):
                raise ModelError(f"expected a function to call, not {function!r}")
            function = te.Function.traced(function, values)
        if isinstance(function, Program):
            results = self.inline(function, values)
        else:
            results = function.emit(self, values)
        return results[0] if len(results) == 1 else results

    def fill_constant(
        self, shape: Sequence[Dim], value: Dim | float, dtype: Any = "float32"
    ) -> Variable:
        dtype = DType.of(dtype)
        value = dtype.convert(value) if isinstance(value, int | float | np.number) else value
        return self.op(cinn.Fill, value=value, shape=shape, dtype=dtype)

    def broadcast_to(
        self, x: Variable, shape: Sequence[Dim], axes: Sequence[int] | None = None
    ) -> Variable:
        """Axis `i` of `x` becomes result axis `axes[i]`. By default the last axes line up."""
        axes = range(len(shape) - x.rank, len(shape)) if axes is None else axes
        return self.op(cinn.Broadcast, x, axes=normalize_axes(axes, len(shape)), shape=shape)

    def expand_dims(self, x: Variable, axes: Sequence[int]) -> Variable:
        """Adds axes of size 1, at these positions in the result."""
        return self.op(cinn.Reshape, x, shape=self._unwrap(x).unsqueeze(axes).shape)
