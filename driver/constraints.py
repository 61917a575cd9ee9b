"""What a call's sizes must satisfy, in the plainest form that is proved to mean the same."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ..dialects import cinn
from ..dialects.base import label_of
from ..dialects.function import entry_function, tie_reasons
from ..dialects.graph.input_sizes import input_axes
from ..dialects.graph.program import Program
from ..dialects.literals import symbols_in
from ..dialects.scalar import Opcode
from ..dialects.sym import type_of
from ..errors import ShapeError
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import Requirement
from ..shape_infer.dim_expr import Dim, DimExpr
from ..shape_infer.prover import Prover
from .compiler import primitives_of

_LARGEST = 1 << 62
_LOWEST_TRIED = 4096
_MOST_SPLIT = 4


class Constraint(NamedTuple):
    text: str
    reason: str
    place: str
    """The label of the op that needs it."""


class _Counting(NamedTuple):
    """A tensor whose elements are `first + step*i` for each `i` below `length`, along one axis."""

    first: Dim
    step: int = 0
    length: Dim = 1


def _counting(x: SSAValue, depth: int = 16) -> _Counting | None:
    """Position ids are spelt as a range, or as a running sum of ones."""
    op = x.owner
    if not depth or not isinstance(op, cinn.Primitive) or not op.type.dtype.is_integer:
        return None
    if isinstance(op, cinn.Fill):
        return _Counting(op.props.value)
    if isinstance(op, cinn.Iota):
        return _Counting(0, 1, op.type.shape[op.props.axis])
    if isinstance(op, cinn.Select):  # Negative indices count from the end, but these are not.
        test, found = op.operands[0].owner, _counting(op.operands[2], depth - 1)
        if not isinstance(test, cinn.Elementwise) or test.opcode is not Opcode.LESS:
            return None
        wraps = test.operands[0] is op.operands[2] and _counting(test.operands[1]) == _Counting(0)
        return (
            found
            if wraps and found and found.step >= 0 and dx.bounds(found.first)[0] >= 0
            else None
        )
    parts = [found for y in op.operands if (found := _counting(y, depth - 1))]
    if not parts or len(parts) < len(op.operands):
        return None
    a, b, opcode = parts[0], parts[-1], getattr(op, "opcode", None)
    if isinstance(op, cinn.Reshape | cinn.Broadcast | cinn.Transpose | cinn.Cast):
        return a
    if (
        isinstance(op, cinn.Scan)
        and op.props.kind == "sum"
        and not a.step
        and isinstance(a.first, int)
    ):
        return _Counting(a.first, a.first, op.type.shape[op.props.axis])
    if opcode is Opcode.ADD and not (a.step and b.step):
        return (a if a.step else b)._replace(first=a.first + b.first)
    if opcode is Opcode.SUBTRACT and not b.step:
        return a._replace(first=a.first - b.first)
    if opcode is Opcode.MULTIPLY and not b.step and isinstance(b.first, int):
        return _Counting(a.first * b.first, a.step * b.first, a.length)
    return None


def _asserted(x: SSAValue, message: str) -> Iterator[Requirement]:
    """What an assertion on positions, such as that of a lookup, comes to."""
    op = x.owner
    if isinstance(op, cinn.REDUCTIONS["min"]) or getattr(op, "opcode", None) is Opcode.AND:
        assert isinstance(op, Operation)
        for operand in op.operands:
            yield from _asserted(operand, message)
    elif isinstance(op, cinn.Elementwise) and op.opcode is Opcode.LESS:
        places, limit = map(_counting, op.operands)
        if places and limit and places.step > 0 and not limit.step:
            last = places.first + places.step * (places.length - 1)
            yield Requirement(limit.first, ">=", last + 1, message)


def _slack(need: Requirement) -> Dim | None:
    """What is negative exactly where `need` fails. Of an equation, one side must be the smaller."""
    if need.relation == ">=":
        return need.lhs - need.rhs
    gaps = (need.lhs - need.rhs, need.rhs - need.lhs) if need.relation == "==" else ()
    return next((gap for gap in gaps if Prover().nonnegative(-gap)), None)


def _always_holds(need: Requirement) -> bool:
    """Each symbol is tried as 0 and as one more than a size, which settles most minima."""
    if (slack := _slack(need)) is None or len(names := sorted(dx.symbols(slack))) > _MOST_SPLIT:
        return False
    symbols = list(map(DimExpr.symbol, names))
    cases = itertools.product(*((0, x + 1) for x in symbols))
    with suppress(ShapeError):
        return all(Prover().nonnegative(dx.substitute(slack, dict(zip(symbols, x)))) for x in cases)
    return False


def _interval(need: Requirement) -> tuple[DimExpr, int, int] | None:
    """The values of its one symbol for which `need` holds, if they are an interval."""
    names = dx.symbols(need.lhs) | dx.symbols(need.rhs)
    if len(names) != 1 or (slack := _slack(need)) is None:
        return None
    symbol = DimExpr.symbol(*names)

    def fails(size: int) -> bool:
        return dx.evaluate(slack, dict.fromkeys(names, size)) < 0

    with suppress(ShapeError, StopIteration):
        low = next(size for size in range(_LOWEST_TRIED) if not fails(size))
        high = bisect.bisect(range(_LARGEST + 1), False, low, key=fails) - 1
        inside = Prover().given(symbol - low, high - symbol).nonnegative(slack)
        if inside and (
            high == _LARGEST or Prover().given(symbol - high - 1).nonnegative(-slack - 1)
        ):
            return symbol, low, high
    return None


def constraints(program: Program) -> list[Constraint]:
    """Of several bounds on one side of a size, only the tightest is listed."""
    function = entry_function(primitives_of(program))
    ties = tie_reasons(function)
    others = [
        Constraint(f"{x.name}.shape[{x.axis}] == {x.dim}", reason, reason.rpartition(": ")[0])
        for x in input_axes(function)
        if (reason := ties.get((x.position, x.axis)))
    ]
    bounds: dict[tuple[DimExpr, str], tuple[int, Constraint]] = {}
    for op in function.walk():
        needs = [op.requirement] if isinstance(op, cinn.Require) else []
        needs += _asserted(op.condition, op.props.message) if isinstance(op, cinn.Assert) else ()
        for need in itertools.filterfalse(_always_holds, needs):
            stated = Constraint(str(need), need.reason, label_of(op))
            if op.parent_op() is not function:
                others.append(stated._replace(reason=f"in a branch or a loop, {need.reason}"))
            elif (found := _interval(need)) is None:
                others.append(stated)
            else:
                symbol, low, high = found
                for relation, limit, tightness in ((">=", low, low), ("<=", high, _LARGEST - high)):
                    if tightness > bounds.get((symbol, relation), (0,))[0]:
                        text = f"{symbol} {relation} {limit}"
                        bounds[symbol, relation] = tightness, stated._replace(text=text)
    ordered = sorted(bounds, key=lambda key: (str(key[0]), key[1] == "<="))
    unique = {x.text: x for x in reversed(others)}
    return [bounds[key][1] for key in ordered] + list(unique.values())[::-1]


class InnerSymbol(NamedTuple):
    name: str
    place: str
    """The label of the op whose result, or whose data, decides it."""


def inner_symbols(program: Program) -> list[InnerSymbol]:
    """The sizes that no input has."""
    function = entry_function(primitives_of(program))
    known = symbols_in(tuple(type_of(x).shape for x in function.args))
    places: dict[str, str] = {}
    for op in function.walk():
        made = [*op.results, *(x for region in op.regions for x in region.block.args)]
        bound = [op.props.symbol] if isinstance(op, cinn.Bind) else []
        for symbol in sorted(symbols_in((*bound, *(type_of(x).shape for x in made))) - known):
            places.setdefault(str(symbol), label_of(op))
    return [InnerSymbol(*pair) for pair in places.items()]
