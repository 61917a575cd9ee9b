"""A checked function as a public `@main`, with its sizes, checks, weights and control flow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn
from ...dialects.base import blaming, label_of
from ...dialects.cinn.structure import yielded
from ...dialects.function import NAME_OF_VALUE, SHAPE_OF_VALUE, input_specs, output_specs
from ...dialects.graph.input_sizes import input_axes, size_checks, solve_symbols
from ...dialects.interfaces import PrimitiveInterface
from ...dialects.literals import BUILTIN_TYPES, literal_text
from ...dialects.sym import type_of
from ...errors import ModelError, UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement
from .primitives import write_primitive
from .writer import Value, Writer, tensor_type


def _outer_type(x: Value) -> str:
    """Only the signature tells unsigned integers from signed ones."""
    return tensor_type(x.shape, BUILTIN_TYPES[x.dtype])


class _Function:
    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.writer, self.weights = Writer(), weights
        self.values: dict[SSAValue, Value] = {}

    def text(self, function: FuncOp) -> str:
        w, block, args, results = self.writer, function.body.block, [], []
        for arg, spec in zip(block.args, input_specs(function)):
            x = Value(f"%arg{arg.index}", *type_of(arg).data)
            attrs = f"{NAME_OF_VALUE} = {literal_text(spec.name)}"
            attrs += f", {SHAPE_OF_VALUE} = {literal_text(tuple(map(str, x.shape)))}"
            args.append(f"{x.name}: {_outer_type(x)} {{{attrs}}}")
            self.values[arg] = x._replace(name=self._bitcast(x.name, _outer_type(x), x.type))
        self._input_sizes(function)
        outputs = self._block(block)
        names = ", ".join(self._bitcast(x.name, x.type, _outer_type(x)) for x in outputs)
        w.line(f"return {names} : {', '.join(map(_outer_type, outputs))}" if names else "return")
        for x, spec in zip(outputs, output_specs(function)):
            results.append(f"{_outer_type(x)} {{{NAME_OF_VALUE} = {literal_text(spec.name)}}}")
        head = f"func.func @main({', '.join(args)}) -> ({', '.join(results)}) {{"
        return "\n".join([head, *w.lines, "}\n"])

    def _bitcast(self, name: str, source: str, to: str) -> str:
        return name if source == to else self.writer.op(f"tensor.bitcast {name} : {source} to {to}")

    def _input_sizes(self, function: FuncOp) -> None:
        w, inputs = self.writer, [self.values[x] for x in function.body.block.args]
        for s in solve_symbols(input_axes(function)):
            x = inputs[s.source.position]
            size = w.dim(x.name, x.type, s.source.axis)
            size = w.on_sizes("subi", size, w.size(s.offset)) if s.offset != 0 else size
            if s.scale != 1:
                size = w.on_sizes("floordivsi", size, w.size(s.scale))
            w.known[s.symbol] = size
        for axis, _ in size_checks(function):
            if not isinstance(axis.dim, int):
                x = inputs[axis.position]
                sizes = f"{w.dim(x.name, x.type, axis.axis)}, {w.size(axis.dim)}"
                w.check(
                    w.op(f"arith.cmpi eq, {sizes} : index"), f"{axis.origin} must be {axis.dim}"
                )

    def _block(self, block: Block) -> list[Value]:
        for op in list(block.ops)[:-1]:
            with blaming(label_of(op)):
                found = self._op(op, [self.values[x] for x in op.operands])
                self.values.update(zip(op.results, found, strict=True))
        return [self.values[x] for x in yielded(block)]

    def _element(self, x: Value) -> str:
        return self.writer.op(f"tensor.extract {x.name}[] : {x.type}")

    def _op(self, op: Operation, xs: list[Value]) -> list[Value]:
        w = self.writer
        match op:
            case cinn.Parameter():
                return [w.dense(self._weight(op))]
            case cinn.Constant():
                array = np.array(op.props.values, op.type.dtype.numpy)
                return [w.dense(array.reshape([dx.evaluate(n, {}) for n in op.type.shape]))]
            case PrimitiveInterface() if not isinstance(op, cinn.InPlace | cinn.Grow):
                return [write_primitive(w, op, xs)]
            case cinn.Group():
                return self._block(op.body.block)
            case cinn.If():
                arms = [lambda x=x: self._as(self._block(x.block), op.results) for x in op.regions]
                types = [Value("", *type_of(x).data).type for x in op.results]
                return self._named(w.branch(self._element(xs[0]), types, *arms), op.results)
            case cinn.While():
                return self._loop(op, *xs)
            case cinn.Bind():
                size = w.op(f"arith.index_cast {self._element(xs[0])} : i64 to index")
                w.known[op.props.symbol] = w.on_sizes("maxsi", size, w.size(0))
            case cinn.Require():
                self._require(op.requirement)
            case cinn.Assert():
                w.check(self._element(xs[0]), op.props.message)
            case cinn.Stage():
                pass
            case _:
                raise UnsupportedError(f"{op.name} is past the stage that linalg is written from")
        return []

    def _weight(self, op: cinn.Parameter) -> np.ndarray[Any, Any]:
        if (name := op.props.name) not in self.weights:
            raise ModelError(f'the weight "{name}" is missing')
        array = np.asarray(self.weights[name])
        if (array.shape, array.dtype) != (op.type.shape, op.type.dtype.numpy):
            raise ModelError(f'the weight "{name}" must be {op.type.describe()}')
        return array

    def _require(self, need: Requirement) -> None:
        w, (a, b) = self.writer, (need.lhs, need.rhs)
        holds = w.compare("sge" if need.relation == ">=" else "eq", a, b)
        for size in {"broadcasts to": [a], "broadcasts with": [a, b]}.get(need.relation, ()):
            holds = w.op(f"arith.ori {holds}, {w.compare('eq', size, 1)} : i1")
        w.check(holds, need.reason)

    def _as(self, xs: Sequence[Value], like: Sequence[SSAValue]) -> list[str]:
        return [self.writer.cast(x, type_of(y).shape).name for x, y in zip(xs, like, strict=True)]

    def _named(self, names: Sequence[str], like: Sequence[SSAValue]) -> list[Value]:
        """The values of a branch or a loop. They bind the sizes that are new."""
        w, values = self.writer, [Value(name, *type_of(x).data) for name, x in zip(names, like)]
        for x in values:
            for axis, dim in enumerate(x.shape):
                if dx.is_symbol(dim) and dim not in w.known:
                    w.known[dim] = w.dim(x.name, x.type, axis)
        return values

    def _loop(self, op: cinn.While, condition: Value, *first: Value) -> list[Value]:
        args = op.body.block.args

        def step(carried: list[str]) -> list[str]:
            self.values.update(zip(args, self._named(carried, args)))
            again, *following = self._block(op.body.block)
            return [self._element(again), *self._as(following, args)]

        types = [Value("", *type_of(x).data).type for x in args]
        results = self.writer.repeat(self._element(condition), self._as(first, args), types, step)
        return self._named(results, op.results)


def linalg_text(function: FuncOp, weights: Mapping[str, Any]) -> str:
    return _Function(weights).text(function)
