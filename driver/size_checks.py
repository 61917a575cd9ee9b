"""Holds the shapes of a call against what a program requires of them, without compiling it."""

from collections.abc import Sequence

from ..dialects import cinn
from ..dialects.function import entry_function
from ..dialects.graph.input_sizes import input_axes, size_checks, solve_symbols
from ..dialects.graph.program import Program
from ..errors import ShapeError
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim
from . import compiler


class SizeChecks:
    """The checks that every run makes, as far as the inputs' shapes decide them."""

    def __init__(self, program: Program) -> None:
        with compiler.compiling():
            function = entry_function(compiler.primitives_of(program))
        count = len(program.inputs)
        self._symbols = solve_symbols(input_axes(function))
        self._axes = [(x, text) for x, text in size_checks(function) if x.position < count]
        known = {str(x.symbol) for x in self._symbols}
        self._requirements = [
            (op.requirement, op.template)
            for op in function.body.block.ops
            if isinstance(op, cinn.Require)
            and dx.symbols(op.requirement.lhs) | dx.symbols(op.requirement.rhs) <= known
        ]

    def check(self, shapes: Sequence[Sequence[int]]) -> None:
        sizes: dict[str, int] = {}

        def value(dim: Dim) -> int:
            return dim if isinstance(dim, int) else dim.evaluate(sizes)

        for x in self._symbols:
            size = shapes[x.source.position][x.source.axis]
            sizes[str(x.symbol)] = max((size - value(x.offset)) // x.scale, 0)
        for axis, template in self._axes:
            if (size := shapes[axis.position][axis.axis]) != value(axis.dim):
                raise ShapeError(template.format(size, value(axis.dim), ""))
        for need, template in self._requirements:
            if not need.holds(lhs := value(need.lhs), rhs := value(need.rhs)):
                raise ShapeError(template.format(lhs, rhs))
