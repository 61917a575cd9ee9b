"""Emits primitives while following shapes, the contents of small tensors, and requirements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from xdsl.ir import Block, Operation, Region, SSAValue

from ...errors import RefutedError, ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer import wrapping
from ...shape_infer.constraints import Requirement, ShapeEnv
from ...shape_infer.dim_expr import Dim, DimExpr
from .. import cinn
from ..base import AnyOp, Op, blaming, copy_of, label_of, location_of
from ..cinn import Role
from ..interfaces import PrimitiveInterface
from ..limits import check_depth
from ..literals import literal_text, plain
from ..scalar import COMPARISONS
from ..sym import TensorType, type_of
from .tensor import Tensor

MAX_TRACKED = 64
"""The contents of tensors with at most this many elements are followed."""
MAX_SPELLING = 1000
"""A size whose text is longer gets a symbol, since each further op could double its length."""


class BranchFailed(RefutedError):
    """The branch for the condition `taken_if` would fail at every size."""

    def __init__(self, taken_if: bool, error: RefutedError) -> None:
        super().__init__(*error.args)
        vars(self).update(vars(error))
        self.taken_if = taken_if


def _each(function: Callable[[Any], Any], values: Any) -> Any:
    return np.array(list(map(function, values.flat)), object).reshape(values.shape)


class Tracer:
    """Appends ops to `block`. Without a block it only infers, which is several times quicker."""

    def __init__(self, env: ShapeEnv | None = None, block: Block | None = None) -> None:
        self.env = env or ShapeEnv()
        self.block = block
        self.trusting = env is None
        """Set in rewrites of a checked function, which need no checks of their own."""
        self.before: Operation | None = None
        self.label = ""
        self.gradient_rules: list[Callable[..., Any]] | None = None
        """Set while ops are traced in order to be differentiated."""
        self._depth = 0

    @classmethod
    def before_op(cls, op: Operation) -> Self:
        """Its ops go before `op`, and belong to the same place in the source model."""
        graph = cls(block=op.parent)
        graph.before, graph.label = op, label_of(op)
        return graph

    @contextmanager
    def at(self, label: str) -> Iterator[None]:
        """Ops and errors from inside belong to this place in the source model."""
        outer, self.label = self.label, label
        try:
            with blaming(label):
                yield
        finally:
            self.label = outer

    def wrap(self, value: SSAValue) -> Tensor:
        return Tensor(self, type_of(value), value)

    def append(self, kind: type[Op], *args: Any, regions: Sequence[Region] = ()) -> Op:
        return self.insert(kind.make(*args, location=location_of(self.label), regions=regions))

    def insert(self, op: AnyOp) -> AnyOp:
        assert self.block is not None
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return op

    def value(self, x: Tensor) -> SSAValue:
        """The IR value of `x`. A tensor whose contents are known becomes an op at each use."""
        if x.value is not None:
            return x.value
        values = tuple(x.data.flat)
        if len(set(map(literal_text, values))) <= 1:
            return self.append(
                cinn.Fill, (), [x.type], {"value": values[0] if values else 0}
            ).results[0]
        symbolic = any(isinstance(value, DimExpr) for value in values)
        kind = cinn.GenerateShape if symbolic else cinn.Constant
        return self.append(kind, (), [x.type], {"values": values}).results[0]

    def emit(
        self, kind: type[cinn.Primitive], /, *xs: Tensor, proved: bool = False, **attrs: Any
    ) -> Tensor:
        """One primitive. `proved` says that its requirements hold by construction."""
        attrs = {name: plain(value) for name, value in attrs.items()}
        types = [x.type for x in xs]
        result = kind.infer(*types, **attrs)
        if not proved:
            for need in kind.requirements(*types, **attrs):
                self.admit(need)
        known = kind.track is not None and all(x.data is not None for x in xs)
        if known and all(
            isinstance(n, int) and n <= MAX_TRACKED for n in (*result.shape, result.size)
        ):
            data = self._track(kind, xs, attrs, result)
            if data is not None:
                return Tensor(self, result, None, data)
        if self.block is None:
            return Tensor(self, result)
        if result.size == 0:
            return self.wrap(self.append(cinn.Fill, (), [result], {"value": 0}).results[0])
        return self.wrap(self.append(kind, list(map(self.value, xs)), [result], attrs).results[0])

    def emit_like(self, op: PrimitiveInterface, *xs: Tensor, proved: bool = False) -> Tensor:
        """A copy of `op` on these operands, for a primitive whose rules are its own methods."""
        types = [x.type for x in xs]
        result = op.infer(*types, **op.attrs)
        for need in () if proved else op.requirements(*types, **op.attrs):
            self.admit(need)
        if self.block is None:
            return Tensor(self, result)
        copy = copy_of(op, list(map(self.value, xs)), [result], location_of(self.label))
        return self.wrap(self.insert(copy).results[0])

    def _track(
        self, kind: type[cinn.Primitive], xs: Sequence[Tensor], attrs: Any, result: TensorType
    ) -> Any:
        """The result's contents, if those of the operands decide them."""

        def contents(arrays: Sequence[Any]) -> Any:
            assert kind.track is not None
            with np.errstate(all="ignore"):
                return self._contents(kind.track(*arrays, **attrs), result)

        commutes = kind.role in (Role.VIEW, Role.GUARDED) or kind.commutes_with_wrapping
        arrays = [
            x.data if commutes or x.dtype is not DType.i32 else _each(self._wrapped, x.data)
            for x in xs
        ]
        if (data := contents(arrays)) is not None or result.dtype.is_float:
            return data
        if issubclass(kind, cinn.Elementwise) and kind.opcode in COMPARISONS:
            signs = [self._sign(a, b) for a, b in zip(arrays[0].flat, arrays[1].flat)]
            return contents([np.array(signs, object), np.zeros(len(signs), object)])
        return None

    def _wrapped(self, value: Any) -> Any:
        return wrapping.wrap(value, self.env.wrapped) if isinstance(value, DimExpr) else value

    def _sign(self, a: Dim, b: Dim) -> Dim:
        """A size with the sign of `a - b`, whose bounds show all that is known of that sign."""
        gap = self.unwrapped(a) - self.unwrapped(b)
        for sign in (1, -1):
            for least in (1, 0):
                if self.env.prover.at_least(sign * gap, least):
                    return sign * dx.maximum(sign * gap, least)
        return gap

    def unwrapped(self, value: Dim) -> Dim:
        """`value` as a size. What was in an i32 tensor on the way is required to fit there."""
        value = wrapping.unwrap(value, self.env.wrapped, sizes := [])
        for size in sizes:
            reason = "a size in an int32 tensor must fit in 32 bits"
            self.require(wrapping.HIGHEST, ">=", size, reason)
            self.require(size, ">=", wrapping.LOWEST, reason)
        return value

    def _contents(self, found: Any, result: TensorType) -> Any:
        values = []
        for value in np.asarray(found, object).flat:
            if isinstance(value, DimExpr):
                value = self.env.simplify(value)
            if value is None or (
                isinstance(value, DimExpr) and result.dtype not in (DType.i32, DType.i64)
            ):
                return None
            values.append(value if isinstance(value, DimExpr) else result.dtype.convert(value))
        return np.array(values, object).reshape(result.shape)  # pyright: ignore

    def with_gradient(self, y: Tensor, xs: Sequence[Tensor], rule: Callable[..., Any]) -> Tensor:
        """`y`, a function of `xs`, whose gradient is not to come from its primitives.

        `rule(grad, y, *xs)` gives the share of each of `xs`. It must use no other tensors.
        """
        if self.gradient_rules is None or y.data is not None or not y.dtype.is_float:
            return y
        self.gradient_rules.append(rule)
        return self.emit(cinn.WithGradient, y, *xs, rule=len(self.gradient_rules) - 1)

    def differentiated_as(self, y: Tensor, twin: Callable[[], Tensor]) -> Tensor:
        """`y`, with the gradient of `twin()`: an equal tensor that takes another side at kinks."""
        if self.gradient_rules is None or not y.dtype.is_float:
            return y
        return self.with_gradient(y, [twin()], lambda grad, y, twin: [grad])

    def stop_gradient(self, x: Tensor) -> Tensor:
        return self.emit(cinn.StopGradient, x) if x.dtype.is_float and x.data is None else x

    def new_key(self) -> Tensor:
        """A key for random numbers that differs at each op, step of a loop, and call."""
        if self.block is None:
            return Tensor(self, cinn.KEY_TYPE)
        return self.wrap(self.append(cinn.NewKey, (), [cinn.KEY_TYPE], {}).results[0])

    def effect(self, kind: type[Op], *xs: Tensor, **attrs: Any) -> None:
        if self.block is not None:
            self.append(kind, list(map(self.value, xs)), (), attrs)

    def admit(self, need: Requirement, message: str | None = None) -> None:
        if not self.trusting and self.env.admit(need, self.label):
            self.effect(
                cinn.Require,
                lhs=need.lhs,
                relation=need.relation,
                rhs=need.rhs,
                message=message or f"{self.label}: {need.reason}",
                notes=self.env.notes(need.lhs, need.rhs),
            )

    def require(self, lhs: Dim, relation: str, rhs: Dim, reason: str) -> None:
        """A requirement on sizes: proved, refuted with an error now, or checked at run time."""
        self.admit(Requirement(plain(lhs), relation, plain(rhs), reason))

    def bind(self, x: Tensor) -> Dim:
        """A symbol for the value of the i64 scalar `x`, which the caller knows is not negative."""
        if x.data is not None:
            return self.shorten(self.unwrapped(x.data.item()))
        symbol = self.env.fresh("D", f"a size that the data decides, in {self.label}")
        self.effect(cinn.Bind, x, symbol=symbol)
        return symbol

    def shorten(self, size: Dim) -> Dim:
        """`size`, or a symbol for it if it has grown too long to reason about."""
        if len(str(size)) > MAX_SPELLING and size not in self.env.names and not self.trusting:
            symbol = self.env.names[size] = self.env.fresh("D", f"a size in {self.label}")
            value = self.emit(cinn.Fill, value=size, shape=(), dtype=DType.i64)
            self.effect(cinn.Bind, value, symbol=symbol)
        return self.env.names.get(size, size)

    @contextmanager
    def inside(self, block: Block | None, conditional: bool = True) -> Iterator[None]:
        check_depth(self._depth + conditional)
        saved = self.block, self.before, self.env, self._depth
        self.block, self.before, self._depth = block, None, self._depth + conditional
        if conditional:
            self.env = self.env.branch()
        try:
            yield
        finally:
            self.block, self.before, self.env, self._depth = saved

    def _new_block(self, types: Sequence[TensorType] = ()) -> Block | None:
        return None if self.block is None else Block(arg_types=types)

    def _close(
        self, kind: type[Op], xs: Sequence[Tensor], types: Sequence[TensorType], *blocks: Any
    ) -> list[Tensor]:
        if self.block is None:
            return [Tensor(self, result) for result in types]
        op = self.append(kind, list(map(self.value, xs)), types, regions=list(map(Region, blocks)))
        return list(map(self.wrap, op.results))

    def group(self, body: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """The ops that `body` emits, kept together as one kernel."""
        with self.inside(block := self._new_block(), conditional=False):
            self.effect(cinn.Yield, *(results := body()))
        return self._close(cinn.Group, (), [x.type for x in results], block)

    def _condition(self, x: Tensor) -> Tensor:
        return x.reshape([]).cast(DType.bool)

    def cond(
        self,
        condition: Tensor,
        then: Callable[[], Sequence[Tensor]],
        otherwise: Callable[[], Sequence[Tensor]],
    ) -> list[Tensor]:
        """The results of one of two branches. Sizes that differ between them get new symbols.

        A branch that is sure to fail raises `BranchFailed`, so that the caller can take the other.
        """
        condition = self._condition(condition)
        if condition.data is not None:
            return list(then() if condition.data.item() else otherwise())
        outer, blocks, branches = set(self.env.origins), [], []
        for taken_if, branch in ((True, then), (False, otherwise)):
            blocks.append(self._new_block())
            with self.inside(blocks[-1]):
                try:
                    branches.append(branch())
                except RefutedError as error:
                    raise BranchFailed(taken_if, error) from None
                self.effect(cinn.Yield, *branches[-1])
        if len(branches[0]) != len(branches[1]):
            raise ShapeError("both branches must give the same number of results")
        types = [self._join(a.type, b.type, outer) for a, b in zip(*branches, strict=True)]
        return self._close(cinn.If, [condition], types, *blocks)

    def _join(self, a: TensorType, b: TensorType, outer: set[str], free: Any = ()) -> TensorType:
        """A type that covers both. A dim in `free` already covers anything."""
        if (a.rank, a.dtype) != (b.rank, b.dtype):
            raise ShapeError(f"a value is {a.describe()} on one path and {b.describe()} on another")
        resolve, origin = self.env.resolve, f"a size that control flow decides, in {self.label}"
        dims = [
            x
            if x in free or (resolve(x) == resolve(y) and dx.symbols(x) <= outer)
            else self.env.fresh("D", origin)
            for x, y in zip(a.shape, b.shape, strict=True)
        ]
        return TensorType.of(dims, a.dtype)

    def loop(
        self,
        condition: Tensor,
        first: Sequence[Tensor],
        body: Callable[[list[Tensor]], tuple[Tensor, Sequence[Tensor]]],
    ) -> list[Tensor]:
        """Repeats `body`, which maps carried values to the next condition and the next values.

        `body` is traced until the carried shapes settle; a size that changes gets a new symbol.
        """
        condition = self._condition(condition)
        outer, types = set(self.env.origins), [x.type for x in first]
        while True:
            block = self._new_block(types)
            carried = [Tensor(self, t, block and block.args[n]) for n, t in enumerate(types)]
            with self.inside(block):
                again, values = body(carried)
                if len(values) != len(types):
                    raise ShapeError(f"the body must yield {len(types)} carried values")
                self.effect(cinn.Yield, self._condition(again), *values)
            free = {dim for t in types for dim in t.shape if dx.symbols(dim) - outer}
            joined = [
                self._join(t, x.type, outer, free) for t, x in zip(types, values, strict=True)
            ]
            if joined == types:
                results = [self._join(t, t, outer) for t in types]
                return self._close(cinn.While, [condition, *first], results, block)
            types = joined
