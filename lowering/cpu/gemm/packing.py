"""Lays the right operand of a product out as the micro-kernel reads it: in panels of vectors."""

from __future__ import annotations

from dataclasses import dataclass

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
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim, DimExpr
from ....shape_infer.prover import Prover
from ....shape_infer.rules import linearize
from ...schedule import costs
from ...schedule.contraction import Contraction, plain_load
from ...schedule.steps import Nest, known_stride, shortest
from ..plan import Plan
from ..pointwise import schedule_pointwise

WIDE_ROW_BYTES = 512
"""Rows that lie so far apart compete for a few sets of the cache."""


@dataclass(frozen=True)
class Panels:
    """Where a right operand lies: `offset` is that of the first column of panel `axis`."""

    buffer: Buffer
    axis: DimExpr
    offset: Dim
    column_stride: int = 1
    fill: Body = ()
    """If it is set, `buffer` is a task's own, and holds the one panel that this fills."""


@dataclass(frozen=True)
class Packing:
    """`panels`, and the loops that fill their `size` elements if they are a copy."""

    panels: Panels
    size: Dim = 0
    body: Body = ()

    def around(self, body: Body) -> Body:
        return (Scratch(self.panels.buffer, self.size, self.body + body),) if self.body else body


def panel_width(plan: Plan, product: Contraction) -> int:
    return plan.cpu.lanes(product.dot.dtype) * plan.cpu.tile_vectors


def has_fixed_strides(offset: Dim, axes: Axes) -> bool:
    """Whether `offset` is linear in each of `axes`, with strides that no axis changes."""
    strides = (dx.stride_along(offset, axis) for axis, _ in axes)
    return not any(stride is None or scalar.axes_in([stride]) for stride in strides)


def with_instruction(plan: Plan, product: Contraction, swapped: bool = False) -> Contraction:
    """`product` in groups of the depth, if the CPU has a dot product for its operands.

    The left operand, or if they are `swapped` the right one, must lie densely along the depth.
    """
    left, right = (product.b, product.a) if swapped else (product.a, product.b)
    a, b = plain_load(left), plain_load(right)
    if a is None or b is None:
        return product
    seven_bits = scalar.without_cast(right).opcode is Opcode.SEVEN_BITS
    if not (instruction := plan.cpu.dot_for(a.dtype, b.dtype, seven_bits)):
        return product
    last, _ = product.depth[-1]
    if DOTS[instruction].result is not product.dot.dtype or dx.stride_along(a.offset, last) != 1:
        return product
    return product.grouped(instruction, plan.axis("member")) or product


def pack_right(plan: Plan, product: Contraction) -> Packing:
    panel = plan.axis("panel")
    found = _panels_in_place(plan, product, panel)
    is_near = found and not _has_wide_rows(product, found)
    return Packing(found) if found and is_near else copy_to_panels(plan, product, panel)


def _has_wide_rows(product: Contraction, panels: Panels) -> bool:
    stride = known_stride(panels.offset, product.depth[-1][0])
    return dx.hint(stride) * panels.buffer.dtype.size >= WIDE_ROW_BYTES


def wide_rows_in_place(plan: Plan, product: Contraction) -> Panels | None:
    """The right operand itself, if reading it there is possible, but slow when it is repeated."""
    found = _panels_in_place(plan, product, plan.axis("panel"))
    return found if found and _has_wide_rows(product, found) else None


def _panels_in_place(plan: Plan, product: Contraction, panel: DimExpr) -> Panels | None:
    """The operand itself, if it is a packed weight or a dense matrix of whole vectors."""
    column, width = product.column, panel_width(plan, product)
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
    last_depth, _ = product.depth[-1]
    row_stride = known_stride(offset, last_depth)
    others = [c for atoms, c in dx.terms(offset).items() if column not in atoms]
    is_packed = row_stride == width * group and all(c % width == 0 for c in others)
    has_whole_vectors = product.columns % plan.cpu.lanes(product.dot.dtype) == 0
    if is_packed or has_whole_vectors:
        return Panels(b.buffer, panel, dx.substitute(offset, {column: 0}), group)
    return None


def copy_to_panels(plan: Plan, product: Contraction, panel: DimExpr) -> Packing:
    """A copy in which the rows of each panel follow each other."""
    column, lanes, width = (
        product.column,
        plan.cpu.lanes(product.dot.dtype),
        panel_width(plan, product),
    )
    value = product.b
    if (grouping := product.grouping) and (b := plain_load(value)) is not None:
        value = grouping.word(b, grouping.dot.words[1])
    packed = plan.buffer("packed", value.dtype)
    batch = [(axis, extent) for axis, extent in product.batch if axis.symbols <= product.b.axes]
    outer = (*batch, (panel, dx.ceildiv(product.columns, width)))
    shape = [*dict(outer + product.depth).values(), width]
    row = linearize([*dict(outer + product.depth), 0], shape)
    value = scalar.substitute(value, {column: panel * width + column})

    def copy(count: Dim, x: Scalar) -> Body:
        nest = Nest((*product.depth, (column, count)), (Store(packed, row + column, x),))
        return schedule_pointwise(plan.serial, _with_own_axes(plan, nest, product.depth))

    left = product.columns - panel * width
    body = copy(width if product.columns % width == 0 else dx.minimum(left, width), value)
    if product.columns % lanes != 0:
        # The lanes past the last column are never used, but denormals there would cost time.
        body = (When(below(left, width), copy(width, scalar.const(0, packed.dtype))), *body)
    body = plan.tasks(outer, body, 2 * costs.STORE * dx.product(shape))
    return Packing(Panels(packed, panel, row), dx.product(shape) + lanes, body)


def _with_own_axes(plan: Plan, nest: Nest, depth: Axes) -> Nest:
    """`nest` with new axes for those of `depth`, which a reduction inside it may use too."""
    names = {axis: plan.axis("k") for axis, _ in depth}
    axes = tuple((names.get(axis, axis), extent) for axis, extent in nest.axes)
    return Nest(axes, scalar.substitute_body(nest.body, names))
