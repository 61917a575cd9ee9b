"""Packs B, the right operand of a GEMM, as the micro-kernel reads it: in panels of NR columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....dialects import scalar
from ....dialects.scalar import (
    DOTS,
    Axes,
    Body,
    Buffer,
    Opcode,
    Scalar,
    Scratch,
    Store,
    When,
    below,
)
from ....dialects.scalar.structured import RANGE_FACTS, SMALL_SUM_WORDS, panel_width
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.prover import Prover
from ....shape_infer.rules import linearize
from ...schedule import costs
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, known_stride, shortest
from ..plan import Plan
from ..pointwise import schedule_pointwise


@dataclass(frozen=True)
class Panels:
    """Where a right operand lies: `offset` is that of the first column of panel `axis`."""

    buffer: Buffer
    axis: DimExpr
    offset: Dim
    column_stride: int = 1
    fill: Body = ()
    """If it is set, `buffer` is a task's own, and holds the one panel that this fills."""

    @property
    def column_bytes(self) -> int:
        return self.column_stride * self.buffer.dtype.size


@dataclass(frozen=True)
class Packing:
    """`panels`, and the loops that fill their `size` elements if they are a copy."""

    panels: Panels
    size: Dim = 0
    body: Body = ()

    def around(self, body: Body) -> Body:
        return (Scratch(self.panels.buffer, self.size, self.body + body),) if self.body else body


def has_fixed_strides(offset: Dim, axes: Axes) -> bool:
    """Whether `offset` is linear in each of `axes`, with strides that no axis changes."""
    strides = (dx.stride_along(offset, axis) for axis, _ in axes)
    return not any(stride is None or scalar.axes_in([stride]) for stride in strides)


def with_instruction(plan: Plan, product: Contraction) -> Contraction:
    """Splits K by the width of the CPU's dot instruction, if it has one and A is dense along K."""
    a, b = plain_load(product.a), plain_load(product.b)
    if a is None or b is None:
        return product
    fact = scalar.without_cast(product.b).opcode
    if not (instruction := plan.cpu.dot_for(a.dtype, b.dtype, fact in RANGE_FACTS)):
        return product
    last, _ = product.depth[-1]
    if DOTS[instruction].result is not product.dot.dtype or dx.stride_along(a.offset, last) != 1:
        return product
    found = product.grouped(instruction, plan.axis("member"))
    if not found or not found.grouping:
        return product
    may_chain = fact is Opcode.SMALL_SUMS and instruction is Opcode.DOT_U8_I7
    if may_chain and found.depth[-1][1] % SMALL_SUM_WORDS == 0:
        return replace(found, grouping=found.grouping._replace(chain=SMALL_SUM_WORDS))
    return found


def pack_right(plan: Plan, product: Contraction, nr: int) -> Packing:
    found = panels_in_place(plan, product, nr)
    is_near = found and not has_wide_rows(plan, product, found)
    return Packing(found) if found and is_near else copy_to_panels(plan, product, nr)


def has_wide_rows(plan: Plan, product: Contraction, panels: Panels) -> bool:
    stride = known_stride(panels.offset, product.depth[-1][0])
    return dx.hint(stride) * panels.buffer.dtype.size >= plan.tuning.wide_row_bytes


def panels_in_place(plan: Plan, product: Contraction, width: int) -> Panels | None:
    """B itself, if it is packed in panels of `width`, or is a dense matrix of whole vectors."""
    column, panel = product.column, plan.axis("panel")
    if (b := plain_load(product.b)) is None or not isinstance(product.columns, int):
        return None
    offset = dx.substitute(b.offset, {column: panel * width + column})
    offset = shortest(Prover({column: width}), offset)
    group = 1
    if grouping := product.grouping:
        if not grouping.is_dense(offset):
            return None
        offset, group = dx.substitute(offset, {grouping.member: 0}), grouping.dot.group
    if not has_fixed_strides(offset, product.depth) or dx.stride_along(offset, column) != group:
        return None
    has_whole_vectors = product.columns % plan.cpu.lanes(product.dot.dtype) == 0
    if has_whole_vectors or panel_width(product.b) == width:
        return Panels(b.buffer, panel, dx.substitute(offset, {column: 0}), group)
    return None


def panel_copy(
    plan: Plan, product: Contraction, value: Scalar, to: Panels, width: int, pitch: Dim
) -> Body:
    """Fills one panel of `to`, whose rows are `pitch` apart."""
    column, lanes = product.column, plan.cpu.lanes(product.dot.dtype)

    def copy(count: Dim, x: Scalar) -> Body:
        nest = Nest((*product.depth, (column, count)), (Store(to.buffer, to.offset + column, x),))
        return schedule_pointwise(plan.serial, _with_own_axes(plan, nest, product.depth))

    left = product.columns - to.axis * width
    value = scalar.substitute(value, {column: to.axis * width + column})
    body = copy(width if product.columns % width == 0 else dx.minimum(left, width), value)
    if product.columns % lanes == 0:
        return body
    # The lanes past the last column are never used, but denormals there would cost time.
    return (When(below(left, pitch), copy(pitch, scalar.const(0, value.dtype))), *body)


def _packed_value(product: Contraction) -> Scalar:
    if (grouping := product.grouping) and (b := plain_load(product.b)) is not None:
        return grouping.word(b, grouping.dot.words[1])
    return product.b


def copy_in_each_task(plan: Plan, product: Contraction, width: int) -> Panels:
    """A task copies the one panel that it reads, which so stays in its own cache."""
    value, depth = _packed_value(product), dict(product.depth)
    row = linearize([*depth, 0], [*depth.values(), width])
    panels = Panels(plan.buffer("packed", value.dtype), plan.axis("panel"), row)
    return replace(panels, fill=panel_copy(plan, product, value, panels, width, width))


def copy_to_panels(plan: Plan, product: Contraction, width: int, is_tight: bool = False) -> Packing:
    """A copy in which the rows of each panel follow each other.

    If `is_tight`, a single panel is only as wide as its columns need.
    """
    panel, lanes, value = (
        plan.axis("panel"),
        plan.cpu.lanes(product.dot.dtype),
        _packed_value(product),
    )
    pitch = dx.minimum(dx.ceildiv(product.columns, lanes) * lanes, width) if is_tight else width
    batch = [(axis, extent) for axis, extent in product.batch if axis.symbols <= product.b.axes]
    outer = (*batch, (panel, dx.ceildiv(product.columns, width)))
    shape = [*dict(outer + product.depth).values(), pitch]
    row = linearize([*dict(outer + product.depth), 0], shape)
    panels = Panels(plan.buffer("packed", value.dtype), panel, row)
    body = panel_copy(plan, product, value, panels, width, pitch)
    body = plan.tasks(outer, body, 2 * costs.STORE * dx.product(shape))
    return Packing(panels, dx.product(shape) + lanes, body)


def _with_own_axes(plan: Plan, nest: Nest, depth: Axes) -> Nest:
    """`nest` with new axes for those of `depth`, which a reduction inside it may use too."""
    names = {axis: plan.axis("k") for axis, _ in depth}
    axes = tuple((names.get(axis, axis), extent) for axis, extent in nest.axes)
    return Nest(axes, scalar.substitute_body(nest.body, names))
