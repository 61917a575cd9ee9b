"""What the ops of a checked function cannot verify alone: symbols, yields and groups."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import ShapeEnv
from ...shape_infer.dim_expr import Dim
from .. import cinn, host, scalar
from ..base import blaming, expect, label_of
from ..cinn.repeats import verify_repeats
from ..cinn.structure import RegionOp, checked_values, yielded
from ..function import returned
from ..interfaces import CompositeInterface, PrimitiveInterface, Role
from ..literals import symbols_in
from ..sym import TensorType, symbols_used, type_of
from .input_sizes import input_axes, solve_symbols

_STRUCTURE = (
    *(RegionOp, cinn.Yield, cinn.Stage, cinn.Repeat, cinn.EndRepeat),
    *(cinn.Bind, cinn.Require, cinn.Assert, host.Launch),
)


def verify_checked(function: FuncOp) -> None:
    """Later passes trust the types of a function that is marked as checked."""
    with blaming(label_of(function)):
        returned(function)
        for x in function.body.block.args:
            is_final = isinstance(x.type, TensorType) and None not in x.type.shape
            expect(is_final, "a checked function takes !sym.tensor arguments without `?`")
        axes = input_axes(function)
        symbols = frozenset(str(x.symbol) for x in solve_symbols(axes))
        expect(not scalar.axes_in(x.dim for x in axes), "an input's size is named like a loop axis")
        expect(all(dx.bounds(x.dim)[1] >= 0 for x in axes), "an input's size is negative")
        _block(function.body.block, symbols)
    verify_repeats(function.body.block)


def _new_symbols(values: Sequence[SSAValue], bound: frozenset[str]) -> frozenset[str]:
    dims = (dim for x in values for dim in type_of(x).shape)
    return frozenset(str(dim) for dim in dims if dx.is_symbol(dim)) - bound


def _block(block: Block, bound: frozenset[str]) -> frozenset[str]:
    """Gives the symbols that are bound at the end of `block`."""
    for op in block.ops:
        with blaming(label_of(op)):
            bound = _op(op, bound)
    return bound


def _op(op: Operation, bound: frozenset[str]) -> frozenset[str]:
    if isinstance(op, CompositeInterface):
        raise ModelError(
            "this op must be decomposed, but its function is checked already\n"
            "  help: run the pass that adds it before pd-decompose"
        )
    is_known = isinstance(op, (PrimitiveInterface, ReturnOp, *_STRUCTURE))
    expect(is_known and not isinstance(op, cinn.Derive), "this op cannot stand in a graph")
    for x in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
        expect(isinstance(x.type, TensorType) and None not in x.type.shape, "a size is still `?`")
    after = bound
    match op:
        case cinn.Bind():
            after = bound | op.props.symbol.symbols
            expect(after != bound, f"{op.props.symbol} is bound already")
        case cinn.Require():
            ShapeEnv().refute(
                replace(op.requirement, reason="the requirement must be able to hold")
            )
        case cinn.Group():
            after = _block(op.body.block, bound)
            _check_types(yielded(op.body), op.results, frozenset())
            _check_group(op)
        case cinn.If():
            _check_condition(op.condition)
            after = bound | (new := _new_symbols(op.results, bound))
            for region in op.regions:
                _block(region.block, bound)
                _check_types(yielded(region), op.results, new)
        case cinn.While():
            args, (again, *values) = op.body.block.args, yielded(op.body)
            carried = _new_symbols(args, bound)
            _block(op.body.block, bound | carried)
            for condition in (op.condition, again):
                _check_condition(condition)
            for given in (op.first, values):
                _check_types(given, args, carried)
            after = bound | (new := _new_symbols(op.results, bound))
            _check_types(op.results, args, carried)
            sizes = [dim for x in op.results for dim in type_of(x).shape]
            sources = [dim for x in args for dim in type_of(x).shape]
            are_new = [(str(a) in new) == (str(b) in carried) for a, b in zip(sizes, sources)]
            expect(all(are_new), "each size that the loop changes needs a new symbol in its result")
        case cinn.Merged():
            expect(isinstance(op.parent_op(), FuncOp), "it must stand directly in a function")
            _block(op.body.block, op.props.total.symbols)
            for name in sorted(symbols_in((op.props.rows,)) - bound):
                raise ModelError(f"the size {name} is used before it is defined")
            return bound
        case _:
            pass
    for name in sorted(symbols_used(op) - after):
        raise ModelError(f"the size {name} is used before it is defined")
    return after


def _check_condition(value: SSAValue) -> None:
    expect(type_of(value).data == ((), DType.bool), "a condition must be bool[]")


def _check_types(
    given: Sequence[SSAValue], declared: Sequence[SSAValue], binding: frozenset[str]
) -> None:
    """Each of the `binding` symbols stands for one size, whichever is given."""
    sizes: dict[str, Dim] = {}
    for a, b in zip(map(type_of, given), map(type_of, declared)):
        fits = (a.rank, a.dtype) == (b.rank, b.dtype) and all(
            x == (sizes.setdefault(str(y), x) if str(y) in binding else y)
            for x, y in zip(a.shape, b.shape)
        )
        expect(fits, f"{a.describe()} is given where {b.describe()} is declared")


def _check_group(group: cinn.Group) -> None:
    """A group that has a kind is lowered as it stands."""
    if (kind := group.group_kind) is None:
        return
    *body, _ = group.body.block.ops
    results = yielded(group.body)
    ops = [op for op in body if isinstance(op, PrimitiveInterface)]
    stages = [op.value for op in body if isinstance(op, cinn.Stage)]
    expect(len(ops) + len(stages) == len(body), "a group with a kind holds only primitives")
    made = {op.results[0] for op in ops}
    are_own = results and made.issuperset([*results, *stages]) and len(set(results)) == len(results)
    expect(are_own, "its results and stages must be values that it computes, each once")
    if kind is cinn.GroupKind.CHECKED:
        if (holds := checked_values(group)) is None or len(results) < 2:
            raise ModelError("a checked group must end in a full cinn_op.reduce_min of bools")
        results = [*results[:-1], holds]
    expect(len({type_of(x).shape for x in results}) == 1, "its results must have one shape")
    for op in ops:
        with blaming(label_of(op)):
            expect(op.role is not Role.MEMORY, "this op must stand outside the group")
            is_outer = made.isdisjoint(op.operands[n] for n in op.in_memory)
            expect(is_outer, "an operand that is indexed by data must come from outside the group")
            if op.role is Role.OPAQUE:
                is_root = kind is not cinn.GroupKind.ROWS and results == list(op.results)
                expect(is_root, "an op with loops of its own must be the group's only result")
    if kind is cinn.GroupKind.BORDERED:
        is_pad = len(results) == 1 and isinstance(results[0].owner, cinn.Pad)
        expect(is_pad, "a bordered group must have one result, from a cinn_op.pad")
    if kind is cinn.GroupKind.ROWS:
        count = group.props.row_axes
        leads = {type_of(x).shape[:count] for x in stages}
        is_shared = stages and len(leads) == 1 and len(leads.pop()) == count
        expect(is_shared, "it needs stages that share their first row_axes sizes")
