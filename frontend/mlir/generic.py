"""`linalg.generic`, and the ops that have a body like it: `map` and `reduce`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import scalar
from ...dialects.graph import Tensor
from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.rules import delinearize
from .arithmetic import OPERATIONS
from .nests import Nest, Part, loop_axes
from .reader import attribute, filled_with, in_sequence, option
from .tensors import apply_map
from .values import UpstreamReader

reads = UpstreamReader.reads
_COMBINERS = {
    **dict.fromkeys(("addf", "addi"), "sum"),
    **dict.fromkeys(("mulf", "muli"), "prod"),
    **dict.fromkeys(("maximumf", "maxnumf", "maxsi"), "max"),
    **dict.fromkeys(("minimumf", "minnumf", "minsi"), "min"),
}
_BOOL_COMBINERS = {"ori": "max", "maxui": "max", "andi": "min", "minui": "min"}


@dataclass
class Structured:
    """The operands of a structured op, and the formulas of the loops that each is read at."""

    nest: Nest
    operands: list[Tensor]
    places: list[list[Dim]]

    @staticmethod
    def of(r: UpstreamReader, op: Operation, places: Sequence[Sequence[Dim]]) -> Structured:
        """Each loop runs along the first axis that it alone indexes."""
        if r.nest or not op.results:
            raise UnsupportedError("a linalg op must work on tensors, outside any other")
        operands, extents = r.tensors(op.operands), {}
        for x, at in zip(operands, places, strict=True):
            if len(at) != x.rank:
                raise ShapeError(f"{x} cannot be read at {len(at)} indices")
            for place, size in zip(at, x.shape):
                if dx.is_symbol(place):
                    reason = f"operands must agree on the size of loop {str(place)[2:]}"
                    r.graph.require(extents.setdefault(place, size), "==", size, reason)
        axes = loop_axes(len(extents))
        used = scalar.axes_in(place for at in places for place in at)
        if extents.keys() != set(axes) or len(used) > len(axes):
            raise ShapeError("each loop must index an axis of some operand by itself")
        nest = Nest(r.graph, tuple(extents[axis] for axis in axes))
        return Structured(nest, operands, list(map(list, places)))

    def read(self, position: int) -> Part:
        return self.nest.read(self.operands[position], self.places[position])

    def written(self, position: int) -> list[int]:
        """The loops along the axes of an output."""
        axes, places = self.nest.axes, self.places[position]
        loops = [axes.index(at) for at in places if isinstance(at, DimExpr) and at in axes]
        if len(set(loops)) + places.count(0) != len(places):
            raise UnsupportedError("an output must be indexed by distinct loops")
        return loops

    def result(self, position: int, x: Tensor) -> Tensor:
        """`x`, which has an axis for each loop that is `written`, as an output."""
        return x.reshape(self.operands[position].shape)


def combine(name: str, kind: str, first: Tensor, total: Tensor) -> Tensor:
    """The operation `name`, unless `first` is its identity."""
    if filled_with(first) == scalar.identity(kind, first.dtype).value:
        return total
    return OPERATIONS[name](first, total)


def _combiner(block: Block, total: SSAValue, value: SSAValue) -> tuple[str, str, SSAValue] | None:
    """If `value` combines `total` with a term: the operation, the reduction and the term."""
    op, name = value.owner, getattr(value.owner, "name", "").partition(".")[2]
    kind = (_BOOL_COMBINERS if str(value.type) == "i1" else _COMBINERS).get(name)
    if not (kind and isinstance(op, Operation) and op.parent is block and total in op.operands):
        return None
    if not (total.has_one_use() and value.has_one_use()):
        return None
    return name, kind, next(x for x in op.operands if x is not total)


def _total(r: UpstreamReader, name: str, kind: str, term: SSAValue, kept: list[int]) -> Tensor:
    nest, made = r.current, term.owner
    if kind == "sum" and isinstance(made, Operation) and made.name in ("arith.mulf", "arith.muli"):
        a, b = map(r.part, made.operands)
        if (product := nest.contract(a, b, kept)) is not None:
            return product
    x, loops = part = r.part(term)
    if name not in ("maxnumf", "minnumf"):
        return nest.reduce(kind, part, kept)
    numbers = r.graph.where(x.eq(x), x, scalar.identity(kind, x.dtype).value)
    has_number = nest.reduce("max", Part(x.eq(x), loops), kept)
    return r.graph.where(has_number, nest.reduce(kind, Part(numbers, loops), kept), float("nan"))


def _evaluate(
    r: UpstreamReader, s: Structured, body: Block, index: Sequence[Dim]
) -> Sequence[SSAValue]:
    """Runs `body` with `index` as the values of the loops."""
    r.index = index
    args = [s.read(n) if arg.uses else 0 for n, arg in enumerate(body.args)]
    return r.block(body, args)


def _in_order(
    r: UpstreamReader, s: Structured, body: Block, count: int, reduced: list[int]
) -> list[Tensor]:
    """A reduction of any other form takes its steps one by one."""
    extents = [s.nest.shape[n] for n in reduced]
    nest = Nest(r.graph, tuple(1 if n in reduced else x for n, x in enumerate(s.nest.shape)))

    def step(number: Tensor, totals: list[Tensor]) -> list[Tensor]:
        now = dict(zip((nest.axes[n] for n in reduced), delinearize(r.graph.bind(number), extents)))
        places = [[dx.substitute(at, now) for at in each] for each in s.places]
        inner = Structured(nest, [*s.operands[:-count], *totals], places)
        with r.inside(nest):
            values = _evaluate(r, inner, body, [now.get(axis, axis) for axis in nest.axes])
            return [
                s.result(n, nest.along(r.part(x), s.written(n)))
                for n, x in enumerate(values, -count)
            ]

    steps = r.graph.fill([], dx.product(extents), DType.i64)
    return in_sequence(r.graph, steps, s.operands[-count:], step)


def _run_body(r: UpstreamReader, op: Operation, s: Structured) -> list[Tensor]:
    body, count, nest = op.regions[0].block, len(op.results), s.nest
    kept = [s.written(n) for n in range(-count, 0)]
    if len({frozenset(x) for x in kept}) > 1:
        raise UnsupportedError("all outputs must be indexed by the same loops")
    reduced = [n for n in range(len(nest.shape)) if n not in kept[0]]
    assert body.last_op is not None
    pairs = zip(body.args[-count:], body.last_op.operands, strict=True) if reduced else ()
    combiners = [found for pair in pairs if (found := _combiner(body, *pair))]
    if reduced and len(combiners) < count:
        return _in_order(r, s, body, count, reduced)
    with r.inside(nest):
        values = _evaluate(r, s, body, nest.axes)
        if not reduced:
            return [
                s.result(n, nest.along(r.part(x), kept[n])) for n, x in enumerate(values, -count)
            ]
        return [
            combine(name, kind, s.operands[n], s.result(n, _total(r, name, kind, term, kept[n])))
            for n, (name, kind, term) in enumerate(combiners, -count)
        ]


def indexing_maps(op: Operation) -> list[list[Dim]] | None:
    maps = attribute(op, "indexing_maps")
    return None if maps is None else [apply_map(x.data, loop_axes(x.data.num_dims)) for x in maps]


def same_places(op: Operation) -> list[list[DimExpr]]:
    """Every operand is read at the index of the result, unless it is a scalar."""
    return [
        loop_axes(x.get_num_dims() if isinstance(x, ShapedType) else 0) for x in op.operand_types
    ]


@reads("linalg.index")
def index(r: UpstreamReader, op: Operation) -> Dim:
    return r.index[option(op, "dim")]


@reads("linalg.generic")
def generic(r: UpstreamReader, op: Operation) -> list[Tensor]:
    return _run_body(r, op, Structured.of(r, op, indexing_maps(op) or ()))


@reads("linalg.map")
def mapped(r: UpstreamReader, op: Operation) -> list[Tensor]:
    return _run_body(r, op, Structured.of(r, op, same_places(op)))


@reads("linalg.reduce")
def reduce(r: UpstreamReader, op: Operation) -> list[Tensor]:
    count, axes = len(op.results), same_places(op)[0]
    kept = [axis for n, axis in enumerate(axes) if n not in option(op, "dimensions")]
    return _run_body(r, op, Structured.of(r, op, [axes] * count + [kept] * count))
