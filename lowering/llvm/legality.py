"""Refuses loop-level IR that is valid MLIR, but outside what the emitter translates.

The compiler's own loops are inside it by construction, so only IR from elsewhere is checked.
"""

from typing import Any

from xdsl.dialects import arith, builtin, memref, scf, vector
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, MemRefType, VectorType
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation
from xdsl.traits import SymbolTable

from ...dialects import device, native
from ...dialects.base import blaming, expect, label_of
from ...dialects.kernel.ops import MAX_WIDTH
from ...dialects.kernel.verifier import MAX_STACK_BYTES
from ...dialects.literals import literal, value_of
from ...dialects.loop_types import BOOL, HALVES, INDEX, bits_of, element_of, lanes_of
from ...dialects.native import FLOAT_PREDICATES, INTEGER_PREDICATES
from ...errors import UnsupportedError
from .emitter import Emitter, word

_ELEMENTS = (*map(IntegerType, (8, 16, 32, 64)), *HALVES, builtin.f32, builtin.f64, INDEX)
_TERMINATORS = (scf.YieldOp, scf.ConditionOp, ReturnOp)
_MOVES_HALVES = ("arith.constant", "arith.select", "arith.bitcast", "arith.extf", "arith.truncf")
_ACCESSES = (
    memref.LoadOp, memref.StoreOp, vector.LoadOp, vector.StoreOp, vector.MaskedLoadOp,
    vector.MaskedStoreOp,
)  # fmt: skip
_SAME_CONVERSION = {
    arith.ExtFOp: "fpext",
    arith.TruncFOp: "fptrunc",
    arith.BitcastOp: "bitcast",
    arith.SIToFPOp: "sitofp",
    arith.UIToFPOp: "uitofp",
}


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"{what} has no translation to LLVM")


def _is_supported(kind: Attribute) -> bool:
    if isinstance(kind, MemRefType):
        is_plain = isinstance(kind.layout, builtin.NoneAttr) and kind.get_num_dims() == 1
        return is_plain and kind.element_type in _ELEMENTS
    if isinstance(kind, VectorType):
        is_plain = kind.get_num_dims() == 1 and not kind.get_num_scalable_dims()
        fits = is_plain and 0 < kind.element_count() <= MAX_WIDTH
        return fits and kind.element_type in (*_ELEMENTS, BOOL)
    if isinstance(kind, IntegerType):
        return (
            kind.signedness.data is builtin.Signedness.SIGNLESS and 0 < kind.bitwidth <= MAX_WIDTH
        )
    return kind in _ELEMENTS


def _check_op(op: Operation, emitter: Emitter) -> None:
    _require(isinstance(op, _TERMINATORS) or emitter.handler(op), op.name)
    args = [x for region in op.regions for block in region.blocks for x in block.args]
    for x in (*op.results, *args):
        _require(_is_supported(x.type), f"the type {x.type}")
    _require(all(len(region.blocks) <= 1 for region in op.regions), "a region of several blocks")
    computes = op.dialect_name() in ("arith", "math") or isinstance(op, native.Compare)
    if computes and op.name not in _MOVES_HALVES:
        _require(not any(element_of(x) in HALVES for x in op.operands), "arithmetic on halves")
    if kind := _SAME_CONVERSION.get(type(op)):
        (source,), (result,) = op.operands, op.results
        native.check_conversion(kind, source, result)
    if isinstance(op, _ACCESSES):
        _require(len(op.indices) == 1, "an access with other than one index")
        _require(literal(op.attributes, device.ALIGN, 1) in (1, 2, 4, 8, 16), "this alignment")
    match op:
        case arith.ConstantOp():
            is_dense = isinstance(op.value, builtin.DenseIntOrFPElementsAttr) and lanes_of(
                op.result
            )
            _require(is_dense or isinstance(op.value, IntegerAttr | FloatAttr), "this constant")
        case arith.CmpiOp() | arith.CmpfOp():
            known = FLOAT_PREDICATES if isinstance(op, arith.CmpfOp) else INTEGER_PREDICATES
            _require(op.predicate.value.data in range(len(known)), "this predicate")
            expect(op.lhs.type == op.rhs.type and not lanes_of(op.lhs), "expected equal scalars")
        case memref.AllocaOp():
            _check_alloca(op)
        case scf.ForOp():
            _require(op.lb.type == INDEX, "a loop that does not count in index")
        case vector.BroadcastOp():
            _require(op.source.type == element_of(op.vector), "a broadcast of a vector")
        case vector.ExtractOp():
            position = op.static_position.get_values()
            is_lane = len(position) == 1 and position[0] in range(lanes_of(op.vector))
            _require(is_lane and len(op.operands) == 1, "an extract of other than a fixed lane")
        case vector.ShuffleOp():
            lanes = range(2 * lanes_of(op.v1))
            fits = op.v1.type == op.v2.type and all(n in lanes for n in op.mask.get_values())
            _require(fits, "a shuffle of unequal vectors, or with unused lanes,")
        case vector.MaskedLoadOp() | vector.MaskedStoreOp():
            expect(lanes_of(op.mask) == lanes_of(op.operands[-1]), "expected a mask for each lane")
            is_uniform = all(x.type == op.operands[-1].type for x in op.results)
            expect(is_uniform, "the result must have the type of the pass-through value")
        case CallOp():
            callee = SymbolTable.lookup_symbol(op, op.callee)
            is_defined = isinstance(callee, FuncOp) and not callee.is_declaration
            _require(is_defined, "a call of a function without a body")
        case _:
            pass


def _check_alloca(op: memref.AllocaOp) -> None:
    kind = op.memref.type
    assert isinstance(kind, MemRefType)
    owners = [x.owner for x in op.operands]
    _require(all(isinstance(x, arith.ConstantOp) for x in owners), "an alloca of dynamic size")
    (count,) = [
        value_of(x.value) for x in owners if isinstance(x, arith.ConstantOp)
    ] or kind.get_shape()
    fits = 0 <= count * bits_of(op.memref) <= 8 * MAX_STACK_BYTES
    _require(fits, f"an alloca of more than {MAX_STACK_BYTES} bytes")


def check_function(function: FuncOp, emitter: Emitter) -> None:
    """`function` has been verified."""
    with blaming(label_of(function)):
        word(function.sym_name.data)
        _require(len(function.body.blocks) == 1, "a function of several blocks")
        _require(not function.function_type.outputs, "a function with results")
        for kind in function.function_type.inputs:
            _require(_is_supported(kind), f"the type {kind}")
    for op in function.body.walk():
        with blaming(label_of(op)):
            _check_op(op, emitter)
