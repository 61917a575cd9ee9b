"""Checks the conditions that an export relied on, as when the model branched on a shape.

PyTorch keeps them as Python text, such as `L['x'].size()[0] % 2 == 0`, which is read and not run.
Integer arithmetic on sizes becomes a requirement, which the prover can use. Anything else is
computed in each call on f64 scalars, which hold Python's floats and its integers below 2**53.
"""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.rules import strides
from ..builder import Builder, Value


class _Margin(NamedTuple):
    """A condition on sizes, which holds where `size >= 0`."""

    size: Dim


class _Number(NamedTuple):
    """An f64 scalar that only the call knows. A condition is 0 or 1."""

    value: Value
    is_integer: bool


_Term: TypeAlias = Dim | float | _Margin | _Number

_EXACT_INTEGERS = 2.0**53
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    "min": dx.minimum,
    "max": dx.maximum,
    "abs": lambda a: dx.maximum(a, -a),
    ast.GtE: lambda a, b: _Margin(a - b),
    ast.Gt: lambda a, b: _Margin(a - b - 1),
    ast.LtE: lambda a, b: _Margin(b - a),
    ast.Lt: lambda a, b: _Margin(b - a - 1),
    ast.Eq: lambda a, b: _Margin(dx.minimum(a - b, b - a)),
    ast.NotEq: lambda a, b: _Margin(dx.maximum(a - b, b - a) - 1),
}
_ON_MARGINS: dict[Any, Callable[..., Dim]] = {
    ast.And: dx.minimum,
    ast.Or: dx.maximum,
    ast.Not: lambda a: -a - 1,
}
_KEEP_TYPE = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder", ast.USub: "negative", "min": "minimum", "max": "maximum", "abs": "abs",
}  # fmt: skip
_GIVE_FLOAT = {
    ast.Div: "divide", "torch.sym_float": "assign", "float": "assign", "torch._sym_sqrt": "sqrt",
    "math.sqrt": "sqrt",
}  # fmt: skip
_GIVE_INTEGER = {
    "math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc", "int": "trunc",
    "round": "round",
    ast.GtE: "greater_equal", ast.Gt: "greater_than", ast.LtE: "less_equal", ast.Lt: "less_than",
    ast.Eq: "equal", ast.NotEq: "not_equal",
    ast.And: "logical_and", ast.Or: "logical_or", ast.Not: "logical_not",
}  # fmt: skip
_ON_BITS = {ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"}
_UNARY = {ast.USub, ast.Not, "abs", *(x for x in (*_GIVE_FLOAT, *_GIVE_INTEGER) if type(x) is str)}
_CONSTANTS = {"math.inf": float("inf"), "math.nan": float("nan")}


class Guards:
    """`names` gives each name that guards use: `L` for the arguments, and PyTorch's symbols."""

    def __init__(self, builder: Builder, names: Mapping[str, Any]) -> None:
        self._b, self._names = builder, names
        self._defined: list[Value] = []
        """What must hold for the numbers of the present guard to be those of Python."""

    def require(self, guards: Iterable[str]) -> None:
        """Makes each call check all of `guards`, or refuses the one that cannot be checked."""
        for guard in guards:
            try:
                self._defined = []
                size = self._margin(self._term(ast.parse(guard, mode="eval").body))
            except (SyntaxError, ValueError, LookupError, TypeError, AttributeError) as error:
                raise UnsupportedError(f"the guard {guard} cannot be checked: {error}") from None
            message = f"the model was traced for sizes where {guard}"
            self._b.op("ensure_at_least", size=size, least=0, message=message)

    def _margin(self, condition: _Term) -> Dim:
        if isinstance(condition, _Margin) and not self._defined:
            return condition.size
        holds = self._b.op("cast", self._number(condition).value, dtype=DType.bool)
        for defined in self._defined:
            holds = self._b.op("logical_and", holds, defined)
        flag = self._b.op("cast", holds, dtype=DType.i64)
        return self._b.op("full_with_tensor", holds, [flag]).shape[0] - 1

    def _object(self, node: ast.expr) -> Any:
        """An argument, a part of one, or a fact about a tensor, which is dense."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._names[name]
            case ast.Subscript(whole, key):
                return self._object(whole)[ast.literal_eval(key)]
            case ast.Call(ast.Attribute(whole, "size" | "stride" | "storage_offset" as fact), []):
                shape = self._object(whole).shape
                return {"size": shape, "stride": strides(shape), "storage_offset": 0}[fact]
            case ast.Attribute(whole, name):
                return getattr(self._object(whole), name)
            case _:
                raise TypeError(f"{ast.unparse(node)} is not supported")

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Attribute() if ast.unparse(node) in _CONSTANTS:
                return _CONSTANTS[ast.unparse(node)]
            case ast.UnaryOp(op, x):
                return self._apply(type(op), self._term(x))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return self._apply(type(op), self._term(a), self._term(b))
            case ast.BoolOp(op, parts):
                return self._fold(type(op), parts)
            case ast.Call(ast.Name("min" | "max" as name), parts, []):
                return self._fold(name, parts)
            case ast.Call(function, [x], []) if ast.unparse(function) in _UNARY:
                return self._apply(ast.unparse(function), self._term(x))
            case ast.IfExp(condition, a, b):
                test, *arms = (self._number(self._term(x)) for x in (condition, a, b))
                chosen = self._b.op("cast", test.value, dtype=DType.bool)
                value = self._b.op("where", chosen, *(x.value for x in arms))
                return _Number(value, all(x.is_integer for x in arms))
            case _:
                return self._leaf(self._object(node))

    def _leaf(self, x: Any) -> _Term:
        if isinstance(x, Value) and not x.rank:
            return self._computed(x, x.dtype.kind != "f")
        if not isinstance(x, int | float | DimExpr):
            raise TypeError(f"{x!r} is not a number")
        return _Margin(x - 1) if isinstance(x, bool) else x

    def _fold(self, op: Any, parts: list[ast.expr]) -> _Term:
        result, *others = map(self._term, parts)
        for x in others:
            result = self._apply(op, result, x)
        return result

    def _apply(self, op: Any, *xs: Any) -> _Term:
        if op in _ON_SIZES and all(isinstance(x, int | DimExpr) for x in xs):
            return _ON_SIZES[op](*xs)
        if op in _ON_MARGINS and all(isinstance(x, _Margin) for x in xs):
            return _Margin(_ON_MARGINS[op](*(x.size for x in xs)))
        if op is ast.Pow:
            return self._power(*xs)
        numbers = list(map(self._number, xs))
        values, integers = [x.value for x in numbers], all(x.is_integer for x in numbers)
        if op in (ast.Div, ast.FloorDiv, ast.Mod):
            self._defined.append(self._b.op("cast", values[1], dtype=DType.bool))
        if op in _ON_BITS and integers:
            bits = [self._b.op("cast", x, dtype=DType.i64) for x in values]
            return self._computed(self._b.op(_ON_BITS[op], *bits), True)
        for table, is_integer in (
            (_KEEP_TYPE, integers),
            (_GIVE_FLOAT, False),
            (_GIVE_INTEGER, True),
        ):
            if op in table:
                return self._computed(self._b.op(table[op], *values), is_integer)
        raise TypeError(f"the operator {op.__name__} is not supported")

    def _power(self, base: _Term, exponent: _Term) -> _Term:
        """Only powers that are exact: a rounding of our own could decide a comparison."""
        if isinstance(base, int | DimExpr) and type(exponent) is int and 0 <= exponent <= 8:
            return dx.product([base] * exponent)
        x, y = self._number(base), self._number(exponent)
        if exponent in (0.5, 2):
            power = self._b.op("pow", x.value, y=exponent)
            return self._computed(power, x.is_integer and y.is_integer)
        if not (x.is_integer and y.is_integer):
            raise TypeError("a power of floats is not supported")
        rough = self._computed(self._b.op("elementwise_pow", x.value, y.value), True)
        self._defined.append(self._b.op("greater_equal", y.value, self._number(0).value))
        wide = [self._b.op("cast", z.value, dtype=DType.i64) for z in (x, y)]
        return self._computed(self._b.op("elementwise_pow", *wide), rough.is_integer)

    def _computed(self, x: Value, is_integer: bool) -> _Number:
        value = self._b.op("cast", x, dtype=DType.f64)
        if is_integer and x.dtype.kind != "b":
            limit = self._number(_EXACT_INTEGERS).value
            self._defined.append(self._b.op("less_than", self._b.op("abs", value), limit))
        return _Number(value, is_integer)

    def _number(self, x: _Term) -> _Number:
        if isinstance(x, _Number):
            return x
        if isinstance(x, _Margin):
            return self._number(dx.minimum(dx.maximum(x.size + 1, 0), 1))
        value = self._b.op("full", shape=(), value=x, dtype=DType.f64)
        return _Number(value, not isinstance(x, float))
