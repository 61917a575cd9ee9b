"""Names, ties, bounds and fixes the sizes of a program's inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter

from ..dialects import cinn
from ..dialects.base import Op, blaming, location_of
from ..dialects.cinn.primitive import CHECKED
from ..dialects.function import entry_function
from ..dialects.input_sizes import input_axes
from ..dialects.sym import Literal, TensorType, plain, type_of
from ..errors import ShapeError, UnsupportedError
from ..frontend.program import Program
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr
from ..shape_infer.parser import parse_dim
from ..transforms.shapes import infer_shapes, symbols_used

Shapes: TypeAlias = Mapping[str, Sequence[Dim | str | None]]
_Bound: TypeAlias = tuple[Dim, Dim, str]
"""A size, one that it is at least, and how the user wrote that."""


def _parse(spec: Any, bounds: list[_Bound]) -> Dim | None:
    """The size that `spec` gives, if any. Its bounds are added to `bounds`."""
    if spec is None or spec == -1 or (isinstance(spec, str) and spec.strip() in ("?", "-1")):
        return None
    if not isinstance(spec, str):
        if type(spec) is not DimExpr and (type(spec) is not int or spec < 0):
            raise ShapeError(f"{spec!r} cannot be a size")
        if any(name.startswith("_") for name in dx.symbols(spec)):
            raise ShapeError("the name of a size must start with a letter")
        return spec
    texts = re.split(r"([<>]=?)", spec)
    dims = [plain(parse_dim(text)) for text in texts[::2]]
    for left, relation, right in zip(dims, texts[1::2], dims[1:]):
        high, low = (left, right) if ">" in relation else (right, left)
        bounds.append((high, low + ("=" not in relation), spec.strip()))
    if len(dims) > 3:
        raise ShapeError(f"expected a size between at most two bounds, found {spec!r}")
    first = len(dims) == 1 or (len(dims) == 2 and isinstance(dims[0], DimExpr))
    return _parse(dims[0 if first else 1], bounds)


def _wanted(program: Program, shapes: Shapes, bounds: list[_Bound]) -> Iterator[Dim | None]:
    """A size or `None` for each axis of each input."""
    names = [spec.name for spec in program.inputs]
    for name in shapes.keys() - set(names):
        raise ShapeError(f'there is no input "{name}"; the inputs are {", ".join(names)}')
    for spec in program.inputs:
        shape = plain(shapes.get(spec.name, [None] * len(spec.shape)))
        if not isinstance(shape, tuple) or len(shape) != len(spec.shape):
            raise ShapeError(
                f"expected {len(spec.shape)} sizes for {spec}, not {shapes[spec.name]}"
            )
        for axis, dim in enumerate(shape):
            with blaming(f'axis {axis} of input "{spec.name}"'):
                found = _parse(dim, bounds)
            yield found


def _solve(have: Dim, want: Dim, preferred: frozenset[str]) -> dict[DimExpr, Dim] | None:
    """A value for one symbol, that makes two sizes equal."""
    for name in sorted(dx.symbols(have - want), key=lambda n: (n[0] != "_", n not in preferred, n)):
        match dx.split_linear(have - want, symbol := DimExpr.symbol(name)):
            case (int(scale), rest) if scale and rest % scale == 0:
                value = plain(-rest // scale)
                if name not in dx.symbols(value) and dx.bounds(value)[0] >= 0:
                    return {symbol: value}
            case _:
                pass
    return None


def _rewrite(function: FuncOp, values: Mapping[DimExpr, Dim]) -> None:
    """Substitutes the sizes that are stated, and forgets those that are inferred."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return dx.substitute(value, values) if isinstance(value, DimExpr) else value

    for op in function.walk():
        for name, held in op.properties.items():
            if isinstance(held, Literal):
                op.properties[name] = Literal.of(changed(held.data))
        stated = op is function or (isinstance(op, Op) and "shape" in op.implied)
        for value in (*op.results, *(x for region in op.regions for x in region.block.args)):
            old = type_of(value)
            inner = [dim if dx.is_symbol(dim) and dim not in values else None for dim in old.shape]
            new = TensorType.of(changed(old.shape) if stated else inner, old.dtype)
            Rewriter.replace_value_with_new_type(value, new)


def with_shapes(program: Program, shapes: Shapes) -> Program:
    """`program`, with these shapes for the inputs that are named.

    A size is a number, a name, an expression such as `"32*h"`, any of those with bounds
    (`"1 <= seq <= 512"`), or `None`, -1 or `"?"` to leave it. Equal names are equal sizes.
    """
    function = entry_function(module := program.module.clone())
    if CHECKED in function.attributes:
        raise UnsupportedError("the shapes of a program cannot change once it is decomposed")
    axes, bounds = input_axes(function), []
    wanted = list(_wanted(program, shapes, bounds))
    pairs = [(x, want) for x, want in zip(axes, wanted, strict=True) if want is not None]
    old = frozenset().union(*(dx.symbols(x.dim) for x in axes))
    inner = frozenset().union(*map(symbols_used, function.walk())) - old
    if taken := inner & frozenset().union(*(dx.symbols(want) for _, want in pairs)):
        raise ShapeError(f"the name {min(taken)} is taken by a size inside the model")
    # The model's symbols are marked, so that the user's names may be the same or swap them.
    values: dict[DimExpr, Dim] = {DimExpr.symbol(n): DimExpr.symbol(f"_{n}") for n in old}
    unmark, names = {marked: symbol for symbol, marked in values.items()}, {}
    for x, want in pairs:
        have, now = dx.substitute(x.dim, values), dx.substitute(want, names)
        if have == now:
            continue
        if (found := _solve(have, now, dx.symbols(now))) is None:
            shown = dx.substitute(have, unmark)
            raise ShapeError(f"{x.origin} cannot be {want}, as the model needs it to be {shown}")
        values = {symbol: dx.substitute(value, found) for symbol, value in values.items()}
        names = {symbol: dx.substitute(value, found) for symbol, value in names.items()} | found
    _rewrite(function, {symbol: dx.substitute(value, unmark) for symbol, value in values.items()})
    first = function.body.block.first_op
    given = frozenset().union(*(dx.symbols(x.dim) for x in input_axes(function)))
    for high, low, text in bounds:
        lhs, rhs = (dx.substitute(dx.substitute(dim, names), unmark) for dim in (high, low))
        if unknown := (dx.symbols(lhs) | dx.symbols(rhs)) - given:
            raise ShapeError(f"{text}: no input has the size {min(unknown)}")
        attrs = {
            "lhs": lhs,
            "relation": ">=",
            "rhs": rhs,
            "message": f"the inputs must have {text}",
        }
        assert first is not None
        function.body.block.insert_op_before(
            cinn.Require.make((), (), attrs, location_of("the given shapes")), first
        )
    infer_shapes(function)
    return Program(module, program.weights)
