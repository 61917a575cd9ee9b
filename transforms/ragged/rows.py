"""Proves that a primitive is independent along rows, and states it over the rows of all calls.

A tensor's axes up to its last dynamic one count its rows, and the others are the shape of a row.
So `[batch, seq, 12, 64]` has `batch*seq` rows of `[12, 64]`, and a fixed shape is one row.
"""

from __future__ import annotations

import itertools
import math
import string
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import cinn
from ...dialects.cinn.reduction import parse_spec
from ...dialects.literals import symbols_in
from ...dialects.sym import MAX_RANK, TensorType, symbols_used, type_of
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..precision.views import Views

AMPLE_ROWS = 256
"""A product with so many rows at fixed sizes is compute-bound in each call."""

_MOVES = "it moves elements between rows"


class Rows(NamedTuple):
    lead: int
    """How many axes count the rows."""
    number: Dim
    row: tuple[int, ...]

    @staticmethod
    def of(value: SSAValue) -> Rows:
        shape = type_of(value).shape
        lead = max((n + 1 for n, dim in enumerate(shape) if not isinstance(dim, int)), default=0)
        return Rows(lead, dx.product(shape[:lead]), tuple(map(dx.fixed, shape[lead:])))

    @property
    def width(self) -> int:
        return math.prod(self.row)

    def merged_axis(self, axis: int) -> int:
        return axis - self.lead + 1


class RowForm(NamedTuple):
    """An op on `[total, *row]` tensors. Its `shared` operands are weights, and have no rows."""

    attrs: dict[str, Any]
    shared: tuple[int, ...] = ()


def symbols_of(scope: Operation) -> frozenset[str]:
    """All that occur in `scope`."""
    ops = list(scope.walk())
    blocks = (block for op in ops for region in op.regions for block in region.blocks)
    arguments = (x.type for block in blocks for x in block.args)
    shapes = tuple(x.shape for x in arguments if isinstance(x, TensorType))
    return symbols_in(shapes).union(*map(symbols_used, ops))


def unused_symbol(name: str, taken: frozenset[str]) -> DimExpr:
    names = itertools.chain([name], (f"{name}{n}" for n in itertools.count()))
    return DimExpr.symbol(next(x for x in names if x not in taken))


def is_product(op: Operation) -> bool:
    return isinstance(op, cinn.Contract | cinn.BlockProduct)


def product_rows(op: Operation, shared: int) -> int:
    """The rows of the matrix product `op` for each row of its result."""
    result = Rows.of(op.results[0])
    if not isinstance(op, cinn.Contract):
        return math.prod(result.row[:-1])
    *operands, out = parse_spec(op.props.spec)
    return math.prod(n for k, n in zip(out[result.lead :], result.row) if k not in operands[shared])


class RowAnalysis:
    """`total` is the symbol for the number of rows of all calls."""

    def __init__(self, function: Operation) -> None:
        self.total = unused_symbol("rows", symbols_of(function))
        self._forms: dict[Operation, RowForm | str] = {}
        self.uniform: set[SSAValue] = set()
        """The values that are the same in every call: weights, and what is made of them alone."""
        for op in function.walk():
            is_fixed = isinstance(op, cinn.Primitive) and not symbols_used(op)
            if is_fixed and self.uniform.issuperset(op.operands):
                self.uniform.update(op.results)

    def form(self, op: Operation) -> RowForm | str:
        """How `op` runs on the rows of all calls, or why it cannot."""
        if op not in self._forms:
            self._forms[op] = self._checked_form(op)
        return self._forms[op]

    def _checked_form(self, op: Operation) -> RowForm | str:
        if not isinstance(op, cinn.Primitive):
            return "it is no primitive"
        result = Rows.of(op.results[0])
        if isinstance(found := self._form(op, result), str):
            return found
        operands = [Rows.of(x) for n, x in enumerate(op.operands) if n not in found.shared]
        if any(x.number != result.number for x in operands):
            return "it changes the number of rows"
        if any(x.width == 0 or len(x.row) >= MAX_RANK for x in (result, *operands)):
            return "its rows are empty, or have too many axes"
        return found

    def _form(self, op: cinn.Primitive, result: Rows) -> RowForm | str:
        shape, lead = (self.total, *result.row), result.lead
        source = Rows.of(op.operands[0]) if op.operands else result
        match op:
            case cinn.Elementwise():
                return RowForm(op.attrs)
            case cinn.Fill() if not isinstance(op.props.value, DimExpr):
                return RowForm(op.attrs | {"shape": shape})
            case cinn.Fill() | cinn.Iota() | cinn.GenerateShape():
                return "it depends on a call's own positions or sizes"
            case cinn.Reduce():
                if any(axis < source.lead for axis in op.props.axes):
                    return "it reduces over a dynamic size"
                return RowForm({"axes": tuple(map(source.merged_axis, op.props.axes))})
            case cinn.Reshape():
                return RowForm({"shape": shape}) if source.width == result.width else _MOVES
            case cinn.Transpose():
                if op.props.perm[:lead] != tuple(range(lead)) or source.lead != lead:
                    return _MOVES
                return RowForm({"perm": (0, *map(result.merged_axis, op.props.perm[lead:]))})
            case cinn.Concat():
                if op.props.axis < lead:
                    return _MOVES
                return RowForm({"axis": result.merged_axis(op.props.axis)})
            case cinn.Slice():
                return self._slice(op, source, result)
            case cinn.Broadcast():
                return self._broadcast(op, source, result)
            case cinn.Contract():
                return self._contract(op, result)
            case cinn.BlockProduct() if self.uniform.issuperset(op.operands[3:]):
                if source.lead != lead:
                    return _MOVES
                return RowForm(op.attrs, shared=(3, 4, 5))
            case cinn.InPlace():
                return "it writes to one session's state"
            case cinn.SoftmaxContract() | cinn.KeyRange():
                return "attention reads other rows of its call"
            case cinn.Window() | cinn.Pad():
                return "windows and padding have each call's own borders"
            case _:
                return f"{op.name.partition('.')[2]} is not proved independent along rows"

    def _slice(self, op: cinn.Slice, source: Rows, result: Rows) -> RowForm | str:
        start, step, lead = op.props.start, op.props.step, source.lead
        before = type_of(op.operands[0]).shape[:lead]
        is_whole = set(start[:lead]) <= {0} and set(step[:lead]) <= {1}
        is_fixed = all(isinstance(n, int) for n in (*start, *step))
        if not is_whole or not is_fixed or op.type.shape[:lead] != before or result.lead != lead:
            return _MOVES
        shape = (self.total, *result.row)
        return RowForm({"start": (0, *start[lead:]), "step": (1, *step[lead:]), "shape": shape})

    def _broadcast(self, op: cinn.Broadcast, source: Rows, result: Rows) -> RowForm | str:
        (x,), axes, shape = op.operands, op.props.axes, (self.total, *result.row)
        leading = [(n, axis) for n, axis in zip(type_of(x).shape, axes) if axis < result.lead]
        inner = tuple(map(result.merged_axis, axes[len(leading) :]))
        if x in self.uniform and all(n == 1 for n, _ in leading):
            return RowForm({"axes": inner, "shape": shape}, shared=(0,))
        if len(leading) != source.lead or any(n != op.type.shape[axis] for n, axis in leading):
            return _MOVES
        return RowForm({"axes": (0, *inner), "shape": shape})

    def _contract(self, op: cinn.Contract, result: Rows) -> RowForm | str:
        *labels, out = parse_spec(op.props.spec)
        if self.uniform.isdisjoint(op.operands):
            return "both operands of its product belong to one call"
        shared = int(op.operands[1] in self.uniform)
        x, own = op.operands[1 - shared], labels[1 - shared]
        if any(isinstance(view, cinn.Window) for view in Views.behind(x).ops):
            return "a convolution has each call's own borders"
        if set(own) & set(labels[shared]) & set(out):
            return "its product is a batch of small ones"
        lead = result.lead
        if Rows.of(x).lead != lead or own[:lead] != out[:lead]:
            return "the dynamic axes of its product are not the first"
        if product_rows(op, shared) >= AMPLE_ROWS:
            return "each call has rows enough for its product"
        if not (spare := [k for k in string.ascii_letters if k not in op.props.spec]):
            return "its product has too many axes"
        labels[1 - shared] = spare[0] + own[lead:]
        spec = f"{','.join(labels)}->{spare[0]}{out[lead:]}"
        return RowForm(op.attrs | {"spec": spec}, shared=(shared,))

    def stored_width(self, value: SSAValue) -> int:
        """How many elements of memory a row of `value` is made of, through views."""
        op, width = value.owner, Rows.of(value).width
        if value in self.uniform or isinstance(op, cinn.Fill):
            return 0
        is_view = isinstance(op, cinn.Primitive) and op.role is cinn.Role.VIEW
        if is_view and isinstance(op, Operation) and isinstance(self.form(op), RowForm):
            return min(width, self.stored_width(op.operands[0]))
        return width
