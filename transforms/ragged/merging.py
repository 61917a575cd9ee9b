"""The pass that gathers products with weights, and the row-wise work after them, into regions."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.graph.input_sizes import input_axes, solve_symbols
from ...dialects.interfaces import PrimitiveInterface, role_of
from ...dialects.sym import TensorType, type_of
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..rewriting import checked_functions, insert, remove_dead
from .rows import RowAnalysis, RowForm, Rows, is_product, product_rows


@dataclass
class _Run:
    """The ops from a first product on that are `inside` its region, or must wait for it."""

    count: Dim
    ops: list[Operation] = field(default_factory=list)
    inside: set[Operation] = field(default_factory=set)
    waiting: set[Operation] = field(default_factory=set)

    def add(self, op: Operation, is_inside: bool) -> None:
        self.ops.append(op)
        (self.inside if is_inside else self.waiting).add(op)


class _Body:
    """Writes a region. `operands` collects the values that it takes from each call."""

    def __init__(self, analysis: RowAnalysis, first: Operation) -> None:
        self.analysis, self.operands = analysis, []
        self.end = cinn.Yield.make(location=first.location)
        self.block = Block([self.end])
        self._rows: dict[SSAValue, SSAValue] = {}
        self._shared: dict[SSAValue, SSAValue] = {}

    def shared(self, value: SSAValue) -> SSAValue:
        if value not in self._shared:
            op = value.owner
            assert isinstance(op, Operation)
            for x in op.operands:
                self.shared(x)
            self.block.insert_op_before(op.clone(self._shared), self.end)
        return self._shared[value]

    def rows(self, value: SSAValue) -> SSAValue:
        """`value` for all calls. What costs nothing to repeat is not copied in."""
        if value in self._rows:
            return self._rows[value]
        op, shape = value.owner, (self.analysis.total, *Rows.of(value).row)
        is_free = isinstance(op, cinn.Broadcast | cinn.Fill | cinn.Reshape)
        if is_free and isinstance(op, Operation) and isinstance(self.analysis.form(op), RowForm):
            self.add(op)
        elif value in self.analysis.uniform:
            axes = tuple(range(1, len(shape)))
            repeated = insert(self.end, cinn.Broadcast, self.shared(value), axes=axes, shape=shape)
            self._rows[value] = repeated.results[0]
        else:
            merged = TensorType.of(shape, type_of(value).dtype)
            self._rows[value] = self.block.insert_arg(merged, len(self.operands))
            self.operands.append(value)
        return self._rows[value]

    def add(self, op: Operation) -> None:
        form = self.analysis.form(op)
        assert isinstance(op, cinn.Primitive) and isinstance(form, RowForm)
        xs = [
            self.shared(x) if n in form.shared else self.rows(x) for n, x in enumerate(op.operands)
        ]
        if isinstance(op, cinn.Broadcast):  # A weight loses its leading axes, which have size 1.
            shape = type_of(xs[0]).shape
            if dropped := len(shape) - len(form.attrs["axes"]):
                xs = insert(self.end, cinn.Reshape, xs[0], shape=shape[dropped:]).results
        new = insert(self.end, type(op), *xs, **form.attrs)
        new.location = op.location
        self._rows[op.results[0]] = new.results[0]


def _close(analysis: RowAnalysis, run: _Run, before: Operation) -> None:
    """Puts the region before `before`, and after it what waited. Views stay with their readers."""
    outside, results = set(run.waiting), []
    for op in reversed([x for x in run.ops if x in run.inside]):
        users = [use.operation for use in op.results[0].uses]
        if any(x in outside or x not in run.inside for x in users):
            if role_of(op) is cinn.Role.VIEW:
                outside.add(op)
            else:
                results.insert(0, op.results[0])
    body = _Body(analysis, run.ops[0])
    for op in run.ops:
        if op in run.inside:
            body.add(op)
    body.end.operands = list(map(body.rows, results))
    attrs = {"rows": run.count, "total": analysis.total}
    types, region = [x.type for x in results], Region(body.block)
    merged = cinn.Merged.make(body.operands, types, attrs, run.ops[0].location, [region])
    block = before.parent
    assert block is not None
    block.insert_op_before(merged, before)
    for op in run.ops:
        if op in outside:
            block.insert_op_before(block.detach_op(op), before)
    for old, new in zip(results, merged.results):
        old.replace_all_uses_with(new)


def _widens(analysis: RowAnalysis, op: Operation) -> bool:
    """Whether to store `op` would take more memory than its operands, as an outer product does."""
    if not isinstance(op, cinn.Elementwise):
        return False
    return Rows.of(op.results[0]).width > max(map(analysis.stored_width, op.operands))


def _merge(analysis: RowAnalysis, block: Block) -> None:
    """Only pure ops change their order, and checks of sizes, which come earlier."""
    run: _Run | None = None
    for op in list(block.ops):
        if isinstance(op, cinn.Require) or not analysis.uniform.isdisjoint(op.results):
            continue
        is_pure = isinstance(op, PrimitiveInterface) and not isinstance(op, cinn.InPlace)
        count = Rows.of(op.results[0]).number if isinstance(analysis.form(op), RowForm) else None
        starts = count is not None and is_product(op)
        sources = {x.owner for x in op.operands}
        fits = run is not None and run.count == count and sources.isdisjoint(run.waiting)
        if run and (not is_pure or (starts and not fits)):
            _close(analysis, run, op)
            run = None
        if starts and count is not None:
            run = run or _Run(count)
            run.add(op, is_inside=True)
        elif run and not (sources.isdisjoint(run.inside) and sources.isdisjoint(run.waiting)):
            run.add(op, is_inside=fits and not _widens(analysis, op))


def merged_regions(function: FuncOp) -> list[cinn.Merged]:
    return [op for op in function.body.block.ops if isinstance(op, cinn.Merged)]


def row_estimate(function: FuncOp) -> tuple[int, tuple[tuple[int, int], ...]] | None:
    """What `Image.ragged` holds, for the region that is likely to have most rows."""
    if not (regions := merged_regions(function)):
        return None
    region = max(regions, key=lambda op: dx.hint(op.props.rows))
    names = dx.symbols(region.props.rows)
    factor = max(dx.evaluate(region.props.rows, dict.fromkeys(names, 1)), 1)
    if product := next(filter(is_product, region.walk()), None):
        factor *= product_rows(product, shared=int(not type_of(product.operands[0]).is_static))
    solved = [x for x in solve_symbols(input_axes(function)) if str(x.symbol) in names]
    for x in solved:
        factor = max(factor // x.scale, 1)
    return factor, tuple((x.source.position, x.source.axis) for x in solved)


@dataclass(frozen=True)
class MergeCallsPass(ModulePass):
    """Moves products with weights into `cinn_op.merged` regions, which many calls run as one.

    What follows a product joins it for as long as it is independent along rows.
    """

    name = "cinn-merge-calls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in checked_functions(op):
            remove_dead(function.body.block)
            _merge(RowAnalysis(function), function.body.block)
            remove_dead(function.body.block)
