"""Verifies IR that comes from outside: text, and what a pass of another author leaves.

Beside xDSL's verifiers of single ops, it checks dominance, checked functions and calls. Each error
starts with the label of the op to blame, which for parsed IR is `file:line:col`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, SymbolTable
from xdsl.utils.exceptions import DiagnosticException

from ..errors import Error, ModelError
from . import device, host, kernel
from .base import LabelledFailure, Op, blaming, expect, label_of
from .calls import verify_calls
from .constraints import fits
from .function import (
    LOWERED_INPUTS,
    LOWERED_OUTPUTS,
    LOWERED_WEIGHTS,
    input_specs,
    is_graph_function,
    lowered_specs,
    output_specs,
    tie_reasons,
)
from .graph.verifier import verify_checked
from .interfaces import CHECKED
from .kernel import ops as kernel_ops
from .literals import literal, symbols_in
from .loop_types import WORDS
from .sym import tensor_type


def verify(module: ModuleOp, *, complete: bool = True) -> None:
    """Raises an `Error` for the first op that is malformed. `complete` is as in `verify_calls`."""
    verify_op(module)
    for inner in (x for x in module.walk() if isinstance(x, ModuleOp)):
        verify_calls(inner, complete=complete)


def verify_op(op: Operation) -> None:
    """Like `verify`, for an op that uses no outer value, without holding calls against callees."""
    _verify_nested(op, set())


def _verify_nested(op: Operation, defined: set[SSAValue]) -> None:
    for position, value in enumerate(op.operands):
        if value not in defined:
            raise ModelError(f"{label_of(op)}: operand {position} is used before it is defined")
    for region in op.regions:
        inner = set() if op.has_trait(IsolatedFromAbove) else defined
        added: list[SSAValue] = [x for block in region.blocks for x in block.args]
        if len(region.blocks) > 1:  # Then order in the text says nothing of order in a run.
            added += [x for block in region.blocks for nested in block.ops for x in nested.results]
        inner.update(added)
        for block in region.blocks:
            for nested in block.ops:
                _verify_nested(nested, inner)
                inner.update(nested.results)
                added += nested.results
        inner.difference_update(added)
    verify_alone(op)


def verify_alone(op: Operation) -> None:
    """Verifies `op`, whose regions are verified already."""
    label = label_of(op)
    try:
        with blaming(label):
            _check(op)
    except Error:
        raise
    except LabelledFailure as error:
        raise ModelError(str(error)) from None
    except DiagnosticException as error:
        cause = " ".join(str(error).split())
        raise ModelError(f"{label}: {cause}") from None
    except () if isinstance(op, Op) else Exception as error:  # noqa: B030
        # The verifiers of xDSL's own ops raise anything on some malformed ones, `Exception` too.
        raise ModelError(f"{label}: its verifier failed with {error!r}") from error


def _check(op: Operation) -> None:
    if isinstance(op, CallOp) and (callee := _graph_callee(op)):
        _check_graph_call(op, callee)
        return
    op.verify(verify_nested_ops=False)
    for block in (x for region in op.regions for x in region.blocks if not x.ops):
        block.verify()
    _check_placement(op)
    if isinstance(op, FuncOp):
        _check_function(op)


_PARENTS: dict[str, tuple[type[Operation], ...]] = {
    "host": (host.Func, host.If, host.While, host.Merged),
    "kernel": (kernel.Func, *kernel_ops.STATEMENTS),
}


def _check_placement(op: Operation) -> None:
    """The statements of kernels and host functions stand nowhere else."""
    is_host = op.dialect_name() == "host" and not isinstance(op, host.Func | host.Launch)
    if is_host or isinstance(op, kernel_ops.STATEMENTS):
        dialect = op.dialect_name()
        expect(isinstance(op.parent_op(), _PARENTS[dialect]), f"it must stand in a {dialect}.func")


def _graph_callee(call: CallOp) -> FuncOp | None:
    if not isinstance(name := call.properties.get("callee"), SymbolRefAttr):
        return None
    callee = SymbolTable.lookup_symbol(call, name)
    return callee if isinstance(callee, FuncOp) and is_graph_function(callee) else None


def _check_graph_call(call: CallOp, callee: FuncOp) -> None:
    """Unlike in xDSL, the types need not be equal: the callee names its sizes for itself."""
    sides = (
        (call.operand_types, callee.function_type.inputs.data),
        (call.result_types, callee.function_type.outputs.data),
    )
    for given, declared in ([list(map(tensor_type, x)) for x in side] for side in sides):
        forms = [[(x.rank, x.dtype) for x in types] for types in (given, declared)]
        found, wanted = (", ".join(x.describe() for x in types) for types in (given, declared))
        expect(forms[0] == forms[1], f"@{callee.sym_name.data} has ({wanted}), not ({found})")


def _check_function(function: FuncOp) -> None:
    attributes = function.attributes
    if is_graph_function(function):
        for read_attribute in (input_specs, output_specs, tie_reasons):
            read_attribute(function)
        if CHECKED in attributes:
            verify_checked(function)
    elif attributes.keys() & {LOWERED_INPUTS, LOWERED_OUTPUTS, LOWERED_WEIGHTS}:
        lowered_specs(literal(attributes, LOWERED_INPUTS))
        lowered_specs(literal(attributes, LOWERED_OUTPUTS))
        weights = lowered_specs(literal(attributes, LOWERED_WEIGHTS, ()))
        expect(not symbols_in(tuple(x.shape for x in weights)), "a weight's shape must be fixed")
        is_entry = list(function.function_type.inputs) == [WORDS] * 3
        expect(is_entry, f"the function that a call runs takes three of {WORDS}")
    if attributes.keys() & {device.KERNEL, device.MOST_THREADS}:
        reads = literal(attributes, device.KERNEL)
        expect(fits(reads, tuple[int, ...]), f"{device.KERNEL} must list arguments")
        threads = literal(attributes, device.MOST_THREADS, 1)
        expect(threads in range(1, 1025), f"{device.MOST_THREADS} must be from 1 to 1024")


@contextmanager
def blaming_author(author: str) -> Iterator[None]:
    """Errors from inside say that the IR became malformed through `author`."""
    try:
        yield
    except Error as error:
        first, newline, notes = str(error).partition("\n")
        error.args = (f"{first}, after {author}{newline}{notes}",)
        raise
