"""Names, ties, bounds and fixes the sizes of a program's inputs."""

from collections.abc import Iterator, Mapping
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter

from ..dialects import cinn
from ..dialects.base import location_of
from ..dialects.cinn.structure import RegionOp, graph_ops
from ..dialects.derived import DerivedOp
from ..dialects.function import entry_function
from ..dialects.graph.input_sizes import input_axes
from ..dialects.graph.program import Program, with_module
from ..dialects.interfaces import CHECKED
from ..dialects.literals import map_op_sizes, map_sizes, plain
from ..dialects.sym import TensorType, symbols_used, type_of
from ..errors import ShapeError, UnsupportedError
from ..frontend.stated_shapes import Bound, Shapes, stated_dims
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr
from ..transforms.shapes.passes import infer_shapes


def _wanted(program: Program, shapes: Shapes, bounds: list[Bound]) -> Iterator[Dim | None]:
    """A size or `None` for each axis of each input."""
    names = [spec.name for spec in program.inputs]
    for name in shapes.keys() - set(names):
        raise ShapeError(f'there is no input "{name}"; the inputs are {", ".join(names)}')
    for spec in program.inputs:
        yield from stated_dims(shapes, spec.name, len(spec.shape), bounds)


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

    change = partial(dx.substitute, values=values)
    for op in (function, *graph_ops(function.body.block)):
        map_op_sizes(op, change)
        stated = op is function or (isinstance(op, DerivedOp) and "shape" in op.implied)
        regions = op.regions if op is function or isinstance(op, RegionOp) else ()
        for value in (*op.results, *(x for region in regions for x in region.block.args)):
            old = type_of(value)
            inner = [dim if dx.is_symbol(dim) and dim not in values else None for dim in old.shape]
            new = TensorType.of(map_sizes(old.shape, change) if stated else inner, old.dtype)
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
    for bound in bounds:
        lhs, rhs = (dx.substitute(dx.substitute(dim, names), unmark) for dim in bound[:2])
        if unknown := (dx.symbols(lhs) | dx.symbols(rhs)) - given:
            raise ShapeError(f"{bound.text}: no input has the size {min(unknown)}")
        attrs = {"lhs": lhs, "relation": ">=", "rhs": rhs, "message": bound.message}
        assert first is not None
        function.body.block.insert_op_before(
            cinn.Require.make((), (), attrs, location_of("the given shapes")), first
        )
    infer_shapes(function)
    return with_module(program, module)
