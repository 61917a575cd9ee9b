"""Rewrites a function of loops into the ops that the emitter translates.

An operation that no target has goes through its primitives and `lowering.maths`, like any other.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith, builtin, math
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import native, scalar
from ...dialects.base import blaming, label_of
from ...dialects.graph import Graph
from ...dialects.interfaces import PrimitiveInterface
from ...dialects.literals import dtype_of
from ...dialects.loop_types import HALVES, INDEX, element_of, is_float, lanes_of
from ...dialects.scalar import Opcode, Scalar
from ...dialects.sym import TensorType
from ...dialects.upstream import UpstreamOp
from ...errors import RULE_FAILURES, UnsupportedError, malformed_or_bug
from ...lowering.llvm.emitter import Emitter
from ...lowering.loops.code import Code
from ...lowering.loops.operations import convert, operate
from ...lowering.maths import expand
from .reader import attribute, option
from .values import UpstreamReader

_OPS = {op.name: op for x in (arith.Arith, math.Math) for op in x.operations}
_KINDS = {
    "add": ("addf", "addi"),
    "mul": ("mulf", "muli"),
    **{x: ("", f"{x}i") for x in ("and", "or", "xor")},
}
"""The kinds of `vector.reduction` that are not called as their ops on floats and integers are."""
_SIGNED = {"extsi": "sext", "extui": "zext", "trunci": "trunc"}
_MOVES = ("arith.constant", "arith.select", "arith.bitcast", "arith.extf", "arith.truncf")


def is_translated(op: Operation) -> bool:
    """Whether the emitter takes `op` as it is."""
    computes = op.dialect_name() in ("arith", "math") and op.name not in _MOVES
    on_halves = computes and any(element_of(x) in HALVES for x in op.operands)
    is_known = op.dialect_name() not in ("arith", "math", "vector", "memref", "ub")
    return not on_halves and not isinstance(op, UpstreamOp) and (is_known or Emitter.translates(op))


class _Element:
    """An operand of rank 0."""

    shape = ()

    def __init__(self, value: Scalar) -> None:
        self.value, self.dtype = value, value.dtype

    def __getitem__(self, index: Any) -> Scalar:
        return self.value.to(self.dtype.working)


class Lanes:
    """Copies ops to `code`. `values` has what stands for each value of the original."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.values: dict[SSAValue, Any] = {}

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op.name != "func.return":
                self.translate(op)

    def translate(self, op: Operation) -> None:
        with blaming(label_of(op)):
            try:
                found = self.op(op, *(self.values[x] for x in op.operands))
                results = found if isinstance(found, list) else [found] * len(op.results)
                self.values.update(zip(op.results, results, strict=True))
            except RULE_FAILURES as error:
                raise malformed_or_bug("this op", error) from error

    def op(self, op: Operation, *xs: Any) -> Any:
        if any(
            isinstance(t, builtin.VectorType) and t.get_num_dims() != 1 for t in op.result_types
        ):
            raise UnsupportedError("a vector must have one axis")
        if is_translated(op):
            return self.copy(op, xs)
        if op.dialect_name() in ("arith", "math"):
            return self.elementwise(op, *xs)
        return self._vector(op, *xs)

    def copy(self, op: Operation, xs: Sequence[SSAValue]) -> list[SSAValue]:
        made, outer = op.clone_without_regions(dict(zip(op.operands, xs))), self.code.block
        outer.add_op(made)
        for old, new in zip(op.regions, made.regions):
            for block in old.blocks:
                new.add_block(inner := Block(arg_types=block.arg_types))
                self.values.update(zip(block.args, inner.args))
                self.code.block = inner
                self.block(block)
        self.code.block = outer
        return list(made.results)

    def elementwise(self, op: Operation, *xs: SSAValue) -> SSAValue:
        code, name, to = self.code, op.name.partition(".")[2], element_of(op.results[0])
        if name == "select":
            return code.select(*xs)
        if name in ("cmpi", "cmpf") and element_of(xs[0]) not in HALVES:
            known = native.FLOAT_PREDICATES if is_float(xs[0]) else native.INTEGER_PREDICATES
            return code.compare(known[option(op, "predicate")], *xs)
        if name in _SIGNED:
            return code.convert(_SIGNED[name], xs[0], to)
        if op.name not in UpstreamReader.handlers:
            raise UnsupportedError(f"{op.name} is not supported")
        return self.through_primitives(op, *xs)

    def through_primitives(self, op: Operation, *xs: SSAValue) -> SSAValue:
        code, lanes = self.code, lanes_of(op.results[0])
        dtypes = [dtype_of(element_of(x)) for x in xs]
        graph = Graph(block=(block := Block(arg_types=[TensorType.of((), t) for t in dtypes])))
        reader = UpstreamReader(graph, None)
        reader.values.update(zip(op.operands, map(graph.wrap, block.args)))
        result = graph.value(reader.handle(op))
        nodes = {
            x: scalar.load(scalar.Buffer(str(x.index), t), 0) for x, t in zip(block.args, dtypes)
        }
        done: dict[Scalar, SSAValue] = {
            node: code.convert("index", x, builtin.i64) if element_of(x) == INDEX else x
            for node, x in zip(nodes.values(), xs)
        }
        found: dict[SSAValue, Scalar] = dict(nodes.items())
        for step in block.ops:
            assert isinstance(step, PrimitiveInterface)
            operands = [_Element(found[x]) for x in step.operands]
            found[step.results[0]] = step.compute((), *operands, **step.attrs).to(step.type.dtype)
        y = self._expression(found[result], lanes, done)
        return code.convert("index", y, INDEX) if element_of(op.results[0]) == INDEX else y

    def _expression(self, node: Scalar, lanes: int, done: dict[Scalar, SSAValue]) -> SSAValue:
        if isinstance(node, scalar.Const):
            return self.code.number(node.value, node.dtype, lanes)
        if node in done:
            return done[node]
        assert isinstance(node, scalar.Apply)
        if (other := expand(node, frozenset())) is not node:
            done[node] = self._expression(other, lanes, done)
            return done[node]
        xs, source = [self._expression(x, lanes, done) for x in node.args], node.args[-1].dtype
        if node.opcode in (Opcode.CAST, Opcode.BITCAST, Opcode.TRUNCATE):
            done[node] = convert(self.code, node.opcode, xs[0], source, node.dtype)
        else:
            opcode = Opcode.SELECT if node.opcode is Opcode.LAZY_SELECT else node.opcode
            done[node] = operate(self.code, opcode, source, *xs)
        return done[node]

    def _inserted(self, into: SSAValue, x: SSAValue, lane: SSAValue) -> SSAValue:
        code, lanes = self.code, lanes_of(into)
        is_there = code.compare("eq", code.step(lanes), code.splat(lane, lanes))
        return code.select(is_there, code.splat(x, lanes), into)

    def _reduction(self, op: Operation, x: SSAValue, *start: SSAValue) -> SSAValue:
        kind = str(attribute(op, "kind").data)
        name = _KINDS.get(kind, (kind, kind))[0 if is_float(x) else 1]

        def combined(a: SSAValue, b: SSAValue) -> SSAValue:
            step = _OPS[f"arith.{name}"].create(operands=[a, b], result_types=[a.type])
            result = Lanes.op(self, step, a, b)
            step.erase()
            return result[0] if isinstance(result, list) else result

        return functools.reduce(
            combined, [*start, *(self.code.extract(x, n) for n in range(lanes_of(x)))]
        )

    def _vector(self, op: Operation, *xs: SSAValue) -> Any:
        code, lanes = self.code, lanes_of(op.results[0]) if op.results else 0
        match op.name:
            case "vector.step":
                return code.step(lanes)
            case "vector.splat":
                return code.splat(xs[0], lanes)
            case "vector.constant_mask":
                return code.mask(code.constant(*option(op, "mask_dim_sizes")), lanes)
            case "vector.fma":
                return code.op("fma", *xs)
            case "vector.bitcast":
                return code.native(native.Convert, xs, op.result_types[0], kind="bitcast")
            case "vector.reduction":
                return self._reduction(op, *xs)
            case "vector.insert":
                lane = xs[2] if xs[2:] else code.constant(*option(op, "static_position"))
                return self._inserted(xs[1], xs[0], lane)
            case "vector.from_elements":
                made = code.splat(xs[0], lanes)
                for n, x in enumerate(xs[1:], 1):
                    made = self._inserted(made, x, code.constant(n))
                return made
            case "vector.to_elements":
                return [code.extract(xs[0], n) for n in range(len(op.results))]
            case "vector.interleave":
                return code.shuffle(
                    xs[0], xs[1], [n // 2 + n % 2 * (lanes // 2) for n in range(lanes)]
                )
            case "ub.poison":
                return code.like(0, op.results[0])
            case "memref.cast":
                return code.native(native.Convert, xs, op.result_types[0], kind="index")
            case _:
                raise UnsupportedError(f"{op.name} is not supported")
