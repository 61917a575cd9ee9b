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
from xdsl.ir import Block, SSAValue

from ...dialects.loop_types import INDEX
from ...dialects.scalar import Buffer, Scalar
from ...shape_infer.dim_expr import DimExpr
from .code import Code

Values = Sequence[SSAValue]
NOTHING: frozenset[Any] = frozenset()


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
    writes: frozenset[Buffer] = NOTHING
    conditional: bool = False
    """Do not hoist loads out of this scope."""
    closed: bool = False
    """Do not hoist anything out of this scope."""
    values: dict[Any, SSAValue] = field(default_factory=dict)
    """What has been computed here. A store drops what was read from its buffer."""
    pinned: dict[Any, SSAValue] = field(default_factory=dict)
    """The values of `Let` statements, which outlast stores."""

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    def outwards(self) -> Iterator[Scope]:
        scope = self
        while scope is not None:
            yield scope
            scope = scope.parent


class Scopes:
    """The tree of scopes of one function. `code` writes to the block of the `current` one."""

    def __init__(self, code: Code) -> None:
        self.code, self.current = code, Scope(None, code.entry)

    def move_to(self, scope: Scope) -> Scope:
        """Returns the scope that was current."""
        before, self.current, self.code.block = self.current, scope, scope.block
        return before

    @contextmanager
    def inside(self, block: Block | None = None, **options: Any) -> Iterator[Scope]:
        """A new scope, in `block` or in the current one. `options` are its fields."""
        options.setdefault("lanes", self.current.lanes)
        block = self.code.block if block is None else block
        before = self.move_to(Scope(self.current, block, **options))
        yield self.current
        self.move_to(before)

    def width(self, names: frozenset[str]) -> int:
        """How many lanes a value that depends on `names` has here; 0 for a scalar."""
        lanes = self.current.lanes
        return lanes.width if lanes and lanes.axis.symbols <= names else 0

    def home(self, names: frozenset[str], buffers: frozenset[Buffer] = NOTHING) -> Scope:
        """The outermost scope for a value that depends on `names` and reads `buffers`."""
        scope = self.current
        while scope.parent and not scope.closed and names.isdisjoint(scope.names):
            if buffers and (scope.conditional or buffers & scope.writes):
                break
            scope = scope.parent
        return scope

    def find(
        self, key: Any, names: frozenset[str], buffers: frozenset[Buffer] = NOTHING
    ) -> SSAValue | None:
        """The value for `key`, if it has been computed and still holds here."""
        scope, is_fresh = self.current, True
        while scope is not None:
            if found := scope.pinned.get(key) or (scope.values.get(key) if is_fresh else None):
                return found
            if not names.isdisjoint(scope.names):
                break
            is_fresh = is_fresh and not buffers & scope.writes
            scope = scope.parent
        return None

    def once(
        self,
        key: Any,
        names: frozenset[str],
        compute: Callable[[], SSAValue],
        buffers: frozenset[Buffer] = NOTHING,
    ) -> SSAValue:
        """The value for `key`, which is computed in its home unless it is known."""
        if (found := self.find(key, names, buffers)) is None:
            before = self.move_to(home := self.home(names, buffers))
            found = home.values[key] = compute()
            self.move_to(before)
        return found

    def forget(self, buffer: Buffer) -> None:
        """Drops the values that were read from `buffer`."""
        for scope in self.current.outwards():
            for key in [x for x in scope.values if isinstance(x, Scalar) and buffer in x.buffers]:
                del scope.values[key]

    def branch(
        self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> list[SSAValue]:
        blocks, results = (Block(), Block()), ()
        for block, arm in zip(blocks, (then, otherwise)):
            with self.inside(block, conditional=True):
                self.code.close(block, results := arm())
        return self.code.structure(scf.IfOp, [condition], [x.type for x in results], *blocks)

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
            self.code.close(block, body(block.args[0], block.args[1:]))
        return self.code.structure(scf.ForOp, [*bounds, *first], types, block)
