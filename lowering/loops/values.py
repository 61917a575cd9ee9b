"""Turns scalar expressions into ops. What depends on a vector loop's axis becomes a vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from ...dialects import native, scalar
from ...dialects.scalar import Axes, Buffer, Scalar
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..maths import expand
from .code import INDEX, lanes_of
from .operations import convert, interleave, operate
from .scopes import Lanes, ScopedCode, Values

Step = Callable[[Values], Values]
UNROLLED_NODES = 40
"""A reduction this short, such as over a window of 3 x 3, needs no loop."""
LINE_BYTES = 64


class ValueCode(ScopedCode):
    """`native_lanes` is the width of a masked step. `features` says which operations are basic."""

    def __init__(
        self, types: Sequence[Attribute], native_lanes: int, features: frozenset[str]
    ) -> None:
        super().__init__(types)
        self.native_lanes, self.features = native_lanes, features
        self.buffers: dict[Buffer, SSAValue] = {}

    def width(self, names: frozenset[str]) -> int:
        """How many lanes a value that depends on `names` has here; 0 for a scalar."""
        lanes = self.scope.lanes
        return lanes.width if lanes and lanes.axis.symbols <= names else 0

    def value(self, node: Scalar, lanes: int = 0) -> SSAValue:
        """The value of `node`, spread over `lanes` if it is a scalar."""
        if node.kind == "const":
            return self.number(node.info[0], node.dtype, lanes)
        x = self.once(node, node.axes, lambda: self._compute(node), node.buffers)
        if not lanes or lanes_of(x):
            return x
        # The broadcast stands with its operand, and so outside the same loops.
        home = [s for s in self.scope.outwards() if x in (s.values.get(node), s.pinned.get(node))][
            -1
        ]
        if (x, lanes) not in home.values:
            before = self.move_to(home)
            home.values[x, lanes] = self.splat(x, lanes)
            self.move_to(before)
        return home.values[x, lanes]

    def _compute(self, node: Scalar) -> SSAValue:
        kind, args, lanes = node.kind, node.args, self.width(node.axes)
        match kind:
            case "index":
                return self.convert("index", self.size(node.info[0], self.scope.lanes), builtin.i64)
            case "load":
                return self._load(node, lanes)
            case "reduce":
                return self.reduce([node])[0]
            case "choose":
                return self._choose(node, lanes)
            case "keep":
                buffer, offset = node.info
                self.write(buffer, offset, x := self.value(args[0], lanes))
                return x
            case "prefetch":
                buffer, offset = node.info
                for n in range(0, max(lanes, 1), LINE_BYTES // buffer.dtype.size):
                    self.add(native.Prefetch, (self.buffers[buffer], self.size(offset + n)))
                return self.value(args[0], lanes)
            case "rare":
                condition, fast = self.value(args[0], lanes), self.value(args[2], lanes)
                return self._if_any(condition, args[1], fast)
            case "zip":
                a, b = (self.value(x, lanes) for x in args)
                return interleave(self, a, b, node.info[0])
            case _:
                pass
        if (expanded := expand(node, self.features)) is not node:
            return self.value(expanded, lanes)
        if kind in ("maximum", "minimum") and node.dtype.is_float:
            for a, b in (args, args[::-1]):
                if a.kind == "const" and a.info[0] == a.info[0]:
                    kind, args = "larger" if kind == "maximum" else "smaller", (a, b)
                    break
        xs = [self.value(x, lanes) for x in args]
        if kind in ("cast", "bitcast", "truncate"):
            return convert(self, kind, xs[0], args[0].dtype, node.dtype)
        return operate(self, kind, args[-1].dtype, *xs)

    def _if_any(self, condition: SSAValue, slow: Scalar, fast: SSAValue) -> SSAValue:
        def mixed() -> Values:
            self.scope.closed = True
            return [self.select(condition, self.value(slow, lanes_of(fast)), fast)]

        return self.branch(self.any(condition), mixed, lambda: [fast])[0]

    def _choose(self, node: Scalar, count: int) -> SSAValue:
        guard, lanes = node.info[0], self.scope.lanes
        if not lanes or not self.width(dx.symbols(guard)):
            arms = [lambda x=x: [self.value(x, count)] for x in node.args]
            return self.branch(self.holds(guard), *arms)[0]
        holds, xs = self.holds(guard, lanes), []
        for n, arm in enumerate(node.args):
            mask = operate(self, "not", DType.bool, holds) if n else holds
            mask = self.op("andi", mask, lanes.mask) if lanes.mask else mask
            with self.inside(lanes=lanes._replace(mask=mask, guarded=True), conditional=True):
                xs.append(self._guarded(arm, count, mask))
        return self.select(holds, *xs)

    def _guarded(self, arm: Scalar, count: int, mask: SSAValue) -> SSAValue:
        """No mask stops a load that all lanes share, so that needs a lane that is on."""
        if not any(
            x.kind == "load" and x.axes and not self.width(x.axes) for x in scalar.walk(arm)
        ):
            return self.value(arm, count)
        unused = self.number(0, arm.dtype, count)
        return self.branch(self.any(mask), lambda: [self.value(arm, count)], lambda: [unused])[0]

    def _access(
        self,
        buffer: Buffer,
        offset: Dim,
        dynamic: Scalar | None,
        count: int,
        act: Callable[[SSAValue, SSAValue], Values],
        repeated: Callable[[SSAValue, SSAValue], Values] | None = None,
    ) -> Values:
        """Calls `act` on a base and one offset for consecutive elements, else a vector of them."""
        base, lanes = self.buffers[buffer], self.scope.lanes
        extra = None if dynamic is None else self.convert("index", self.value(dynamic), INDEX)
        if extra and not lanes_of(extra):
            base, extra = self.offset(base, extra), None
        stride = dx.stride_along(offset, lanes.axis) if lanes and count else 1
        if extra or stride is None:
            at = self.splat(self.size(offset, lanes), count)
            return act(base, self.op("addi", at, extra) if extra else at)
        at = self.size(offset)
        if stride == 1:
            return act(base, at)

        def strided() -> Values:
            if (
                repeated
                and lanes
                and not lanes.guarded
                and dx.bounds(stride)[0] >= 0
                and dx.bounds(stride)[1] <= 1
                and not isinstance(stride, int)
            ):
                return repeated(base, at)
            if isinstance(stride, int) and abs(stride) * count < 1 << 31:
                steps = self.step(count, builtin.i32)
                return act(self.offset(base, at), self.op("muli", steps, self.like(stride, steps)))
            steps = self.op("muli", self.step(count), self.splat(self.size(stride), count))
            return act(self.offset(base, at), steps)

        low, high = dx.bounds(stride)
        if not low <= 1 <= high or dx.hint(stride) > 1:
            return strided()
        is_dense = self.compare("eq", self.size(stride), self.size(1))
        return self.branch(is_dense, lambda: act(base, at), strided)

    def _load(self, node: Scalar, count: int) -> SSAValue:
        mask = self.scope.lanes.mask if self.scope.lanes and count else None
        (x,) = self._access(
            node.info[0],
            node.info[1],
            node.args[0] if node.args else None,
            count,
            lambda base, at: [self.load(base, at, count, mask)],
            lambda base, at: [self.splat(self.load(base, at), count)],
        )
        return self.compare("ne", x, self.like(0, x)) if node.dtype is DType.bool else x

    def write(
        self,
        buffer: Buffer,
        offset: Dim,
        x: SSAValue,
        dynamic: Scalar | None = None,
        streaming: bool = False,
    ) -> None:
        mask = self.scope.lanes.mask if self.scope.lanes and lanes_of(x) else None
        if buffer.dtype is DType.bool:
            x = self.convert("zext", x, builtin.i8)

        def act(base: SSAValue, at: SSAValue) -> Values:
            if streaming and lanes_of(x) and not mask and not lanes_of(at):
                self.add(native.StreamStore, (x, base, at))
            else:
                self.store(x, base, at, mask)
            return []

        self._access(buffer, offset, dynamic, lanes_of(x), act)
        self.forget(buffer)

    def forget(self, buffer: Buffer) -> None:
        """Drops the values that were read from `buffer`."""
        for scope in self.scope.outwards():
            for key in [x for x in scope.values if type(x) is Scalar and buffer in x.buffers]:
                del scope.values[key]

    def run(
        self, axis: DimExpr, start: Dim, extent: Dim, first: Values, step: Step, **options: Any
    ) -> Values:
        """A loop over `axis`, which moves by `lanes.width` if it is the vector axis."""
        lanes: Lanes | None = options.get("lanes")
        stride, name = lanes.width if lanes else 1, str(axis)
        if isinstance(extent, int) and extent <= stride:
            if extent <= 0:
                return first
            with self.inside(names={name: self.size(start)}, **options):
                return step(first)

        def body(position: SSAValue, carried: Values) -> Values:
            self.scope.names[name] = position
            return step(carried)

        bounds = [self.size(x) for x in (start, start + extent, stride)]
        return self.loop(bounds, first, body, **options)

    def vector_parts(self, start: Dim, extent: Dim, width: int) -> list[tuple[Dim, Dim, int, bool]]:
        """The (start, extent, lanes, masked) of the loops that cover a range."""
        narrow, most = min(width, self.native_lanes), dx.bounds(extent)[1]
        while width > narrow and (
            width > most or (isinstance(extent, int) and extent % width and extent < 2 * width)
        ):
            width //= 2
        while narrow >= 2 * max(most, 2):
            narrow //= 2
        whole = extent // width * width if most >= width else 0
        rest = extent - whole
        parts = [(start, whole, width, False), (start + whole, rest, narrow, rest % narrow != 0)]
        return [part for part in parts if part[1] != 0]

    def run_vector(
        self,
        axis: DimExpr,
        part: tuple[Dim, Dim, int, bool],
        first: Values,
        step: Step,
        **options: Any,
    ) -> Values:
        start, extent, count, masked = part

        def body(carried: Values) -> Values:
            if masked:
                left = self.op("subi", self.size(start + extent), self.size(axis))
                self.scope.lanes = Lanes(axis, count, self.mask(left, count))
            return step(carried)

        return self.run(axis, start, extent, first, body, lanes=Lanes(axis, count), **options)

    def prepare(self, roots: Sequence[Scalar], written: frozenset[Buffer] = frozenset()) -> None:
        """Computes in one loop the reductions of `roots` that run over the same axes."""
        groups: dict[Any, list[Scalar]] = {}
        stack, seen = list(reversed(roots)), set()
        while stack:
            if (node := stack.pop()) in seen or not node.buffers or node.kind in ("choose", "rare"):
                continue
            seen.add(node)
            if node.kind != "reduce":
                stack += reversed(node.args)
            elif not node.buffers & written and not self.find(node, node.axes, node.buffers):
                key = (self.home(node.axes, node.buffers), *node.info[1:], self.width(node.axes))
                groups.setdefault(key, []).append(node)
        for (home, *_), nodes in groups.items():
            inner = set(scalar.walk(*(x.args[0] for x in nodes))) if len(nodes) > 1 else ()
            if len(nodes := [x for x in nodes if x not in inner]) > 1:
                before = self.move_to(home)
                home.values.update(zip(nodes, self.reduce(nodes)))
                self.move_to(before)

    def _accumulate(self, nodes: Sequence[Scalar], totals: Values, masked: bool = False) -> Values:
        self.prepare([node.args[0] for node in nodes])
        mask, results = self.scope.lanes.mask if masked and self.scope.lanes else None, []
        for node, total in zip(nodes, totals):
            kind, body, count = scalar.COMBINERS[node.info[0]], node.args[0], lanes_of(total)
            if kind == "add" and body.kind == "multiply" and body.dtype.is_float:
                new = self.op("fma", *[self.value(x, count) for x in body.args], total)
            else:
                new = operate(self, kind, node.dtype, total, self.value(body, count))
            results.append(self.select(mask, new, total) if mask else new)
        return results

    def _nested(
        self, axes: Axes, first: Values, step: Step, writes: frozenset[Buffer], copies: int = 0
    ) -> Values:
        """The last loops are written out, as far as that makes at most `copies` of `step`."""
        if not axes:
            return step(first)
        (axis, extent), count = axes[0], dx.product(n for _, n in axes)
        inner: Step = lambda xs: self._nested(axes[1:], xs, step, writes, copies)  # noqa: E731
        if not (isinstance(count, int) and isinstance(extent, int) and 0 < count <= copies):
            return self.run(axis, 0, extent, first, inner, writes=writes)
        for position in range(extent):
            first = self.run(axis, position, 1, first, inner, writes=writes)
        return first

    def reduce(self, nodes: Sequence[Scalar]) -> Values:
        """The values of reductions that have the same axes."""
        _, axes, width = nodes[0].info
        kept = frozenset(x.info[0] for x in scalar.walk(*nodes) if x.kind == "keep")

        def empty(count: int) -> Values:
            return [self.value(scalar.identity(x.info[0], x.dtype), count) for x in nodes]

        if (count := self.width(nodes[0].axes)) or width == 1:
            copies = UNROLLED_NODES // len(scalar.walk(*nodes)) if count else 0
            add: Step = lambda xs: self._accumulate(nodes, xs)  # noqa: E731
            return self._nested(axes, empty(count), add, kept, copies)
        parts, n = self.vector_parts(0, axes[-1][1], width), len(nodes)

        def row(totals: Values) -> Values:
            results: list[SSAValue] = []
            for part in parts:
                own = totals[len(results) : len(results) + n]
                step: Step = lambda xs: self._accumulate(nodes, xs, masked=True)  # noqa: E731
                results += self.run_vector(axes[-1][0], part, own, step, writes=kept)
            return results

        totals = self._nested(axes[:-1], [x for part in parts for x in empty(part[2])], row, kept)
        return [self._across(node, totals[k::n]) for k, node in enumerate(nodes)]

    def _across(self, node: Scalar, totals: Values) -> SSAValue:
        """Combines all lanes of `totals`, the widest of which is first."""
        kind, (x, *rest) = scalar.COMBINERS[node.info[0]], totals
        while True:
            if rest and lanes_of(rest[0]) == lanes_of(x):
                x = operate(self, kind, node.dtype, x, rest.pop())
            if (half := lanes_of(x) // 2) == 1:
                return operate(self, kind, node.dtype, self.extract(x, 0), self.extract(x, 1))
            halves = [self.shuffle(x, x, range(n, n + half)) for n in (0, half)]
            x = operate(self, kind, node.dtype, *halves)
