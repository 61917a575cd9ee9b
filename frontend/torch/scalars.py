"""Python's operators on traced numbers, and the assertions that PyTorch makes of them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..builder import Value
from .call import Call, rule
from .internals import sym_log2, sym_sqrt

_DIVISIONS = ("divide", "floor_divide", "remainder")


def dtype_for(scalar: Any) -> DType:
    """The type of the tensor that stands for a Python number."""
    if isinstance(scalar, bool | torch.SymBool):
        return DType.bool
    return DType.f64 if isinstance(scalar, float | torch.SymFloat) else DType.i64


def _operator(target: Any, kind: str, on_sizes: Callable[..., Any] | None = None) -> None:
    @rule(target)
    def translate(c: Call, *xs: Any) -> Any:
        if on_sizes and all(isinstance(x, int | dx.DimExpr) for x in xs):
            return on_sizes(*xs)
        types = {dtype_for(x) for x in (c.result, *map(c.traced, range(len(xs))))}
        dtype = next(dtype for dtype in (DType.f64, DType.i64, DType.bool) if dtype in types)
        operands = [c.tensor(x, dtype) for x in xs]
        if kind in _DIVISIONS:
            c.check(c.tensor(operands[1], DType.bool), "ZeroDivisionError")
        return c.tensor(c.op(kind, *operands), dtype_for(c.result))


for _target, _kind in {
    operator.add: "add", operator.sub: "subtract", operator.mul: "multiply",
    operator.floordiv: "floor_divide", operator.mod: "remainder", operator.neg: "negative",
}.items():  # fmt: skip
    _operator(_target, _kind, _target)
_operator(torch.sym_max, "maximum", dx.maximum)
_operator(torch.sym_min, "minimum", dx.minimum)
for _target, _kind in {
    operator.truediv: "divide", operator.pow: "elementwise_pow", operator.abs: "abs",
    operator.eq: "equal", operator.ne: "not_equal", operator.lt: "less_than",
    operator.le: "less_equal", operator.gt: "greater_than", operator.ge: "greater_equal",
    operator.and_: "bitwise_and", operator.or_: "bitwise_or", torch.sym_not: "logical_not",
    operator.pos: "assign", torch.sym_float: "assign", torch.sym_int: "trunc", round: "round",
    math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", math.sqrt: "sqrt",
    sym_sqrt: "sqrt", sym_log2: "log2",
}.items():  # fmt: skip
    _operator(_target, _kind)


@rule(torch.sym_sum)
def sym_sum(c: Call, xs: list[Any]) -> Any:
    if any(isinstance(x, Value) for x in xs):
        return c.op("add_n", list(map(c.integer, xs)))
    return dx.total(xs)


@rule(torch.sym_ite)
def sym_ite(c: Call, condition: Any, a: Any, b: Any) -> Value:
    choices = (c.tensor(x, dtype_for(c.result)) for x in (a, b))
    return c.op("where", c.tensor(condition, DType.bool), *choices)


@rule(operator.getitem)
def getitem(c: Call, results: list[Any], position: int) -> Any:
    return results[position]


@rule("sym_size.int")
def sym_size(c: Call, x: Value, axis: int) -> Any:
    return x.shape[axis]


@rule("sym_numel")
def sym_numel(c: Call, x: Value) -> Any:
    return dx.product(x.shape)


@rule("_local_scalar_dense")
def item(c: Call, x: Value) -> Value:
    return c.tensor(c.reshape(x, []), dtype_for(c.result))


@rule("_assert_scalar", "_assert_async")
def check(c: Call, holds: Any, message: str = "an assertion failed") -> None:
    c.check(c.tensor(holds, DType.bool), message)


@rule("_assert_tensor_metadata", "sym_constrain_range_for_size", "sym_constrain_range")
def hint(c: Call, *args: Any, min: Any = None, max: Any = None) -> None:
    """These inform tracing. What must hold at run time comes as `_assert_scalar`."""
