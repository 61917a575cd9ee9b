"""How a call gets each symbol from its inputs' shapes, and what it checks of the other axes."""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..function import DECLARED, input_specs, tie_reasons
from ..templates import escape


@dataclass(frozen=True)
class InputAxis:
    position: int
    axis: int
    name: str
    dim: Dim

    @property
    def origin(self) -> str:
        return f'axis {self.axis} of input "{self.name}"'


@dataclass(frozen=True)
class Solved:
    """`symbol` is `(size - offset) // scale`, where `size` is that of `source`."""

    symbol: DimExpr
    source: InputAxis
    scale: int = 1
    offset: Dim = 0


def input_axes(function: FuncOp) -> list[InputAxis]:
    return [
        InputAxis(position, axis, spec.name, dim)
        for position, spec in enumerate(input_specs(function))
        for axis, dim in enumerate(spec.shape)
    ]


def solve_symbols(axes: list[InputAxis]) -> list[Solved]:
    """Each symbol of `axes`, after those that it depends on."""
    solved: dict[str, Solved] = {}
    for source in axes:
        if isinstance(source.dim, DimExpr) and dx.is_symbol(source.dim):
            solved.setdefault(str(source.dim), Solved(source.dim, source))
    while pending := [x for x in axes if dx.symbols(x.dim) - solved.keys()]:
        for source in pending:
            name, *others = dx.symbols(source.dim) - solved.keys()
            scale = None if others else dx.stride_along(source.dim, DimExpr.symbol(name))
            if isinstance(scale, int) and scale > 0:
                symbol = DimExpr.symbol(name)
                solved[name] = Solved(symbol, source, int(scale), source.dim - scale * symbol)
                break
        else:
            raise ShapeError(
                f"{pending[0].origin} is {pending[0].dim}, which no input's shape fixes"
            )
    return list(solved.values())


def size_checks(function: FuncOp) -> list[tuple[InputAxis, str]]:
    """The axes whose sizes follow from others, and errors to format with (found, wanted, help)."""
    axes, reasons = input_axes(function), tie_reasons(function)
    plain = {str(s.symbol): s.source for s in solve_symbols(axes) if s.symbol == s.source.dim}
    checks = []
    for x in axes:
        if plain.get(str(x.dim)) is x:
            continue
        wanted = f"{x.dim} = {{1}}" if isinstance(x.dim, DimExpr) else x.dim
        text = f"{escape(x.origin)} is {{0}}, not {wanted}"
        if reason := reasons.get((x.position, x.axis)):
            text = f"{escape(reason)}, but {text}"
        sources = (plain[name] for name in dx.symbols(x.dim) if name in plain)
        for source in sorted(sources, key=lambda y: (y.position, y.axis)):
            text += f"\n  note: {source.dim} is {escape(source.origin)}"
        if DECLARED in function.attributes and not reason:
            text += "{2}"
        checks.append((x, text))
    return checks
