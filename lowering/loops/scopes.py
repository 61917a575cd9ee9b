"""Places each value in the outermost loop that it can stand in, and computes it once there.

A loop's op is added only when its body is complete, so whatever the body adds to an outer block
meanwhile comes before the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, SSAValue

from ...dialects.scalar import Buffer
from ...errors import ModelError, ShapeError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .code import INDEX, Code

Values = Sequence[SSAValue]
_NOTHING: frozenset[Any] = frozenset()


class Lanes(NamedTuple):
    """`axis` runs `width` values at a time. With `guarded`, the mask may have no lane on."""

    axis: DimExpr
    width: int
    mask: SSAValue | None = None
    guarded: bool = False


@dataclass(eq=False)
class Scope:
    parent: Scope | None
    block: Block
    names: dict[str, SSAValue] = field(default_factory=dict)
    """The sizes and axes that get their value here. For a vector axis, that of its first lane."""
    lanes: Lanes | None = None
    writes: frozenset[Buffer] = _NOTHING
    conditional: bool = False
    """Memory is not read outside for what is wanted inside."""
    closed: bool = False
    """Nothing is computed outside for what is wanted inside."""
    values: dict[Any, SSAValue] = field(default_factory=dict)
    pinned: dict[Any, SSAValue] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    def outwards(self) -> Iterator[Scope]:
        scope = self
        while scope is not None:
            yield scope
            scope = scope.parent


class ScopedCode(Code):
    """Adds structured control flow and sizes to `Code`."""

    def __init__(self, types: Sequence[Attribute]) -> None:
        super().__init__(types)
        self.scope = Scope(None, self.entry)

    def move_to(self, scope: Scope) -> Scope:
        """Returns the scope that was current."""
        before, self.scope, self.block = self.scope, scope, scope.block
        return before

    @contextmanager
    def inside(self, block: Block | None = None, **options: Any) -> Iterator[Scope]:
        options.setdefault("lanes", self.scope.lanes)
        before = self.move_to(Scope(self.scope, self.block if block is None else block, **options))
        yield self.scope
        self.move_to(before)

    def home(self, names: frozenset[str], buffers: frozenset[Buffer] = _NOTHING) -> Scope:
        """The outermost scope for a value that depends on `names` and reads `buffers`."""
        scope = self.scope
        while scope.parent and not scope.closed and names.isdisjoint(scope.names):
            if buffers and (scope.conditional or buffers & scope.writes):
                break
            scope = scope.parent
        return scope

    def find(
        self, key: Any, names: frozenset[str], buffers: frozenset[Buffer] = _NOTHING
    ) -> SSAValue | None:
        scope, fresh = self.scope, True
        while scope is not None:
            if found := scope.pinned.get(key) or (scope.values.get(key) if fresh else None):
                return found
            if not names.isdisjoint(scope.names):
                break
            fresh = fresh and not buffers & scope.writes
            scope = scope.parent
        return None

    def once(
        self,
        key: Any,
        names: frozenset[str],
        compute: Callable[[], SSAValue],
        buffers: frozenset[Buffer] = _NOTHING,
    ) -> SSAValue:
        if (found := self.find(key, names, buffers)) is None:
            before = self.move_to(home := self.home(names, buffers))
            found = home.values[key] = compute()
            self.move_to(before)
        return found

    def branch(
        self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> list[SSAValue]:
        blocks, results = (Block(), Block()), ()
        for block, arm in zip(blocks, (then, otherwise)):
            with self.inside(block, conditional=True):
                self.close(block, results := arm())
        return self.structure(scf.IfOp, [condition], [x.type for x in results], *blocks)

    def loop(
        self,
        bounds: Values,
        first: Values,
        body: Callable[[SSAValue, Values], Values],
        **options: Any,
    ) -> list[SSAValue]:
        """An `scf.for` over (start, stop, step) that carries values from `first` on."""
        types = [x.type for x in first]
        block = Block(arg_types=[INDEX, *types])
        with self.inside(block, **options):
            self.close(block, body(block.args[0], block.args[1:]))
        return self.structure(scf.ForOp, [*bounds, *first], types, block)

    def size(self, dim: Dim, lanes: Lanes | None = None) -> SSAValue:
        """The value of `dim`: in the first lane, or in each of `lanes` if it depends on them."""
        if isinstance(dim, int):
            if not -(1 << 63) <= dim < 1 << 63:
                raise ShapeError(f"the size {dim} needs more than 64 bits")
            return self.constant(int(dim))
        if lanes and not lanes.axis.symbols <= dim.symbols:
            lanes = None
        if dim.kind == "symbol" and not lanes:
            for scope in self.scope.outwards():
                if found := scope.names.get(str(dim)):
                    return found
            raise ModelError(f"the size {dim} is used where it has no value")
        compute = self._function if dim.kind != "polynomial" else self._polynomial
        return self.once((dim, lanes and lanes.width), dim.symbols, lambda: compute(dim, lanes))

    def arithmetic(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.op(name, a, b)

    def _chain(self, name: str, parts: list[Any], value: Any, lanes: Lanes | None) -> SSAValue:
        """Combines (key, names) `parts`, outermost first, so that partial results are shared."""
        parts.sort(key=lambda part: self.home(part[1]).depth)
        result, names = value(parts[0][0]), parts[0][1]
        for n, (key, more) in enumerate(parts[1:], 2):
            names = names | more
            count = lanes.width if lanes and lanes.axis.symbols <= names else 0

            def combine(a: SSAValue = result, key: Any = key, count: int = count) -> SSAValue:
                return self.arithmetic(name, self.splat(a, count), self.splat(value(key), count))

            result = self.once((name, count, *(part[0] for part in parts[:n])), names, combine)
        return result

    def _polynomial(self, dim: DimExpr, lanes: Lanes | None) -> SSAValue:
        def term(pair: tuple[tuple[DimExpr, ...], int]) -> SSAValue:
            factors = [(pair[1], _NOTHING)] * (pair[1] != 1) + [(x, x.symbols) for x in pair[0]]
            return self._chain("muli", factors, lambda x: self.size(x, lanes), lanes)

        terms = [(x, _NOTHING.union(*map(dx.symbols, x[0]))) for x in dim.terms.items() if x[0]]
        total = self._chain("addi", terms, term, lanes)
        if offset := dim.terms.get(()):  # Last, where it folds into an address.
            return self.arithmetic(
                "addi", total, self.splat(self.size(offset), lanes.width if lanes else 0)
            )
        return total

    def _function(self, dim: DimExpr, lanes: Lanes | None) -> SSAValue:
        count = lanes.width if lanes else 0
        if dim.kind == "symbol":
            return self.op("addi", self.splat(self.size(dim), count), self.step(count))
        result, *rest = [self.splat(self.size(arg, lanes), count) for arg in dim.args]
        if dim.kind in ("floordiv", "mod"):
            return self._divide(dim, result, rest[0])
        for x in rest:
            if dim.kind == "broadcast":
                result = self.select(self.compare("eq", result, self.like(1, x)), x, result)
            else:
                result = self.op(f"{dim.kind}si", result, x)
        return result

    def _divide(self, dim: DimExpr, a: SSAValue, b: SSAValue) -> SSAValue:
        """It may be computed where it is not wanted, so a divisor of zero must not trap."""
        is_mod, divisor = dim.kind == "mod", dim.args[1]
        if isinstance(divisor, int) and divisor & (divisor - 1) == 0:
            bits = self.like(divisor - 1 if is_mod else divisor.bit_length() - 1, a)
            return self.op("andi" if is_mod else "shrsi", a, bits)
        if dx.bounds(divisor)[0] < 1:
            b = self.select(self.compare("eq", b, self.like(0, b)), self.like(1, b), b)
        if all(dx.bounds(arg)[0] >= 0 for arg in dim.args):
            return self.op("remui" if is_mod else "divui", a, b)
        quotient = self.op("floordivsi", a, b)
        return self.op("subi", a, self.op("muli", quotient, b)) if is_mod else quotient

    def holds(self, guard: Dim, lanes: Lanes | None = None) -> SSAValue:
        value = self.size(guard, lanes)
        return self.compare("sge", value, self.like(0, value))
