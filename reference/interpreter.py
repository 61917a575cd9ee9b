"""Walks a function of primitives."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cinn
from ..dialects.base import label_of, with_sizes
from ..dialects.cinn.numerics import Array
from ..dialects.cinn.structure import yielded
from ..dialects.function import input_specs
from ..dialects.graph.input_sizes import input_axes, size_checks, solve_symbols
from ..dialects.interfaces import PrimitiveInterface
from ..dialects.literals import map_sizes, value_of
from ..dialects.sym import type_of
from ..errors import ExecutionError, ModelError, ShapeError, UnsupportedError
from ..runtime.signature import shapes_help
from ..shape_infer import dim_expr as dx


def weight_of(op: cinn.Parameter, weights: Mapping[str, Array]) -> Array:
    """The array that `op` names, checked against its type."""
    name = op.props.name
    if name not in weights:
        raise ModelError(f'{label_of(op)}: the weight "{name}" is missing')
    array = weights[name]
    if (array.shape, array.dtype) != (op.type.shape, op.type.dtype.numpy):
        found = f"{array.dtype}{list(array.shape)}"
        raise ModelError(f'the weight "{name}" is {found}, but is used as {op.type.describe()}')
    return array


class Interpreter:
    """`sizes` gains the symbols that the data decides, and `weights` those that are derived."""

    def __init__(
        self, weights: MutableMapping[str, Array], sizes: dict[str, int] | None = None
    ) -> None:
        self.weights = weights
        self.sizes = sizes or {}
        self.values: dict[SSAValue, Array] = {}

    def block(self, block: Block, args: Sequence[Array] = ()) -> list[Array]:
        self._define(block.args, args, binds=True)
        left = Counter(x for op in block.walk() for x in op.operands if x.owner.parent is block)
        for op in list(block.ops)[:-1]:
            self._define(op.results, self.op(op), binds=isinstance(op, cinn.If | cinn.While))
            for x in (x for inner in op.walk() for x in inner.operands if x in left):
                left[x] -= 1
                if not left[x]:
                    self.values.pop(x, None)
        return [self.values[x] for x in yielded(block)]

    def _define(self, values: Sequence[SSAValue], arrays: Sequence[Array], binds: bool) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.values[value] = array
            for dim, size in zip(type_of(value).shape, array.shape) if binds else ():
                if dx.is_symbol(dim):
                    self.sizes[str(dim)] = size

    def _evaluate(self, value: Any) -> Any:
        return map_sizes(value, lambda size: size.evaluate(self.sizes))

    def derive(self, op: cinn.Derive) -> Array:
        (found,) = self.block(op.body.block)
        if op.like is None:
            return found
        block, source = op.template()
        return Interpreter({value_of(source.properties["name"]): found}).block(block)[0]

    def op(self, op: Operation) -> list[Array]:
        xs = [self.values[x] for x in op.operands]
        blocks = [region.block for region in op.regions]
        match op:
            case cinn.Parameter():
                return [weight_of(op, self.weights)]
            case PrimitiveInterface():
                return [self.primitive(op, xs)]
            case cinn.Group():
                return self.block(blocks[0])
            case cinn.If():
                return self.block(blocks[0 if xs[0] else 1])
            case cinn.While():
                while xs[0]:
                    xs = self.block(blocks[0], xs[1:])
                return xs[1:]
            case cinn.Merged():
                rows, args = self._evaluate(op.props.rows), blocks[0].args
                xs = [x.reshape(rows, *type_of(arg).shape[1:]) for x, arg in zip(xs, args)]
                found = Interpreter(self.weights, {str(op.props.total): rows}).block(blocks[0], xs)
                shapes = (self._evaluate(type_of(x).shape) for x in op.results)
                return [x.reshape(shape) for x, shape in zip(found, shapes)]
            case cinn.Stage():
                pass
            case cinn.Derive():
                self.weights[op.props.name] = self.derive(op)
            case cinn.Bind():
                self.sizes[str(op.props.symbol)] = int(xs[0])
            case cinn.Require():
                sides = self._evaluate((op.requirement.lhs, op.requirement.rhs))
                if not op.requirement.holds(*sides):
                    raise ShapeError(op.template.format(*sides))
            case cinn.Assert():
                if not xs[0]:
                    raise ExecutionError(op.props.message)
            case _:
                raise UnsupportedError(f"{label_of(op)}: {op.name} cannot be interpreted")
        return []

    def primitive(self, op: PrimitiveInterface, xs: Sequence[Array]) -> Array:
        result = type_of(op.results[0])
        shape = self._evaluate(result.shape)
        if math.prod(filter(None, shape)) * result.dtype.size >> 63:
            raise ShapeError(f"{label_of(op)}: the shape {list(shape)} needs more than 64 bits")
        if 0 in shape:
            return np.zeros(shape, result.dtype.numpy)
        attrs = {name: self._evaluate(value) for name, value in op.attrs.items()}
        if not isinstance(op, cinn.Primitive):
            op = with_sizes(op, self._evaluate)  # Its rules read its own properties.
        with np.errstate(all="ignore"):
            found = np.asarray(op.reference(*xs, **attrs))
            return found.astype(result.dtype.numpy, copy=False)


def input_sizes(function: FuncOp, arrays: Sequence[Array]) -> dict[str, int]:
    """The value of each symbol of the inputs, whose shapes must agree."""
    sizes: dict[str, int] = {}
    for s in solve_symbols(input_axes(function)):
        size = arrays[s.source.position].shape[s.source.axis]
        sizes[str(s.symbol)] = max((size - dx.evaluate(s.offset, sizes)) // s.scale, 0)
    for x, template in size_checks(function):
        found, wanted = arrays[x.position].shape[x.axis], dx.evaluate(x.dim, sizes)
        if found != wanted:
            help_ = shapes_help(input_specs(function), arrays)
            raise ShapeError(template.format(found, wanted, help_))
    return sizes


def run_function(
    function: FuncOp, weights: MutableMapping[str, Array], arrays: Sequence[Array]
) -> tuple[Array, ...]:
    interpreter = Interpreter(ChainMap({}, weights), input_sizes(function, arrays))
    try:
        return tuple(np.array(x, order="C") for x in interpreter.block(function.body.block, arrays))
    except MemoryError:
        raise ExecutionError("out of memory") from None
