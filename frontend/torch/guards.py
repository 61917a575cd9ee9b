"""The conditions on sizes that an export relied on, as when the model branched on a shape.

PyTorch keeps them as Python text, such as `L['x'].size()[0] % 2 == 0`, which is read and not run.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..builder import Value

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_MARGINS: dict[type, Callable[[Dim], Dim]] = {
    ast.GtE: lambda gap: gap,
    ast.Gt: lambda gap: gap - 1,
    ast.LtE: lambda gap: -gap,
    ast.Lt: lambda gap: -gap - 1,
    ast.Eq: lambda gap: dx.minimum(gap, -gap),
    ast.NotEq: lambda gap: dx.maximum(gap, -gap) - 1,
}


def margin(guard: str, arguments: Mapping[str, Any]) -> Dim | None:
    """An integer that is negative where `guard` fails, or `None` if it is not about sizes alone."""

    def size(node: ast.expr) -> Dim:
        if not isinstance(found := read(node), int | dx.DimExpr):
            raise TypeError(guard)
        return found

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name("L"):
                return arguments
            case ast.Subscript(whole, key):
                return read(whole)[read(key)]
            case ast.Call(ast.Attribute(x, "size"), []) if isinstance(tensor := read(x), Value):
                return tensor.shape
            case ast.Attribute(whole, name):
                return getattr(read(whole), name)
            case ast.Call(ast.Name("min" | "max" as name), args):
                return (dx.minimum if name == "min" else dx.maximum)(*map(size, args))
            case ast.UnaryOp(ast.USub() | ast.Not() as op, x):
                return -size(x) - isinstance(op, ast.Not)
            case ast.BinOp(a, op, b):
                return _ARITHMETIC[type(op)](size(a), size(b))
            case ast.Compare(a, [op], [b]):
                return _MARGINS[type(op)](size(a) - size(b))
            case ast.BoolOp(op, parts):
                return (dx.minimum if isinstance(op, ast.And) else dx.maximum)(*map(size, parts))
            case _:
                raise TypeError(guard)

    try:
        return size(ast.parse(guard, mode="eval").body)
    except (SyntaxError, TypeError, LookupError, AttributeError):
        return None
