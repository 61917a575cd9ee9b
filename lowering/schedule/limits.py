"""Finds reductions whose useful extent the data decides: `select(axis < limit, term, identity)`."""

import functools
import operator
from collections.abc import Callable

from ...dialects import scalar
from ...dialects.scalar import Body, Choose, Index, Load, Opcode, Reduce, Scalar
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from . import costs
from .steps import Nest


def _conjuncts(condition: Scalar) -> list[Scalar]:
    if condition.opcode is not Opcode.AND:
        return [condition]
    return [x for part in condition.args for x in _conjuncts(part)]


def limits_from_data(
    nest: Nest, vector: DimExpr | None, new_axis: Callable[[], DimExpr]
) -> tuple[dict[DimExpr, Scalar], Body]:
    """A new axis for each limit, and the body in which the reductions run only up to those."""
    found: dict[DimExpr, Scalar] = {}
    allowed = scalar.axes_in(axis for axis, _ in nest.axes if axis is not vector)
    unguarded = set(costs.surface(scalar.values_in(nest.body), (Choose, Reduce)))

    def shortened(node: Reduce) -> Scalar:
        body, loops = node.body, dict(node.loops)
        if body.opcode is not Opcode.SELECT or body.args[2] is not scalar.identity(
            node.kind, node.dtype
        ):
            return node
        left = []
        for test in _conjuncts(body.args[0]):
            at, limit = test.args if test.opcode is Opcode.LESS else (None, test)
            is_data = isinstance(limit, Load) and limit.axes <= allowed
            if (
                is_data
                and isinstance(at, Index)
                and isinstance(at.value, DimExpr)
                and at.value in loops
            ):
                found[axis := new_axis()] = limit
                loops[at.value] = dx.minimum(loops[at.value], axis)
            else:
                left.append(test)
        term = (
            scalar.select(functools.reduce(operator.and_, left), *body.args[1:])
            if left
            else body.args[1]
        )
        return scalar.reduce(node.kind, tuple(loops.items()), term, node.lanes)

    if scalar.written_in(nest.body) & scalar.read_in(nest.body):
        return {}, nest.body
    changes: dict[Scalar, Scalar] = {x: shortened(x) for x in nest.reductions if x in unguarded}
    return found, nest.with_values(
        lambda x: scalar.replace_nodes(x, changes)
    ).body if found else nest.body
