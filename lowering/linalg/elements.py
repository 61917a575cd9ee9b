"""Scalar expressions and the statements of kernels, as `arith`, `math`, `tensor` and `scf`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...dialects import scalar
from ...dialects.loop_types import element_type
from ...dialects.scalar import Buffer, Opcode, Scalar
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, Shape
from ..loops.operations import DIRECT, PREDICATES
from ..maths import expand
from .writer import Value, Writer

_FLOAT = {
    **{Opcode(x): f"math.{x}" for x in ("exp", "expm1", "log", "log1p", "tanh", "erf")},
    **{Opcode(x): f"math.{x}" for x in ("sin", "cos", "atan")},
    Opcode.FMOD: "arith.remf",
    Opcode.MAXIMUM: "arith.maximumf",
    Opcode.MINIMUM: "arith.minimumf",
}
"""Powers and tangents are expanded: IREE's are NaN for a negative base, and inexact near a pole."""
_MATH = ("absf", "roundeven", "sqrt", "floor", "ceil", "trunc", "copysign", "fma")
_FEATURES = frozenset(["f16", "bf16"])

Places = Sequence[Dim | Scalar]


@dataclass(frozen=True)
class Operand(scalar.Stored):
    """Remembers the position on each axis of what is read, which a flat offset forgets."""

    places: dict[Scalar, Places] = field(default_factory=dict, compare=False)

    def locate(self, places: Places) -> tuple[Shape, Scalar]:
        index, dynamic = super().locate(places)
        self.places[scalar.without_cast(super().read(index, dynamic))] = places
        return index, dynamic

    def read(self, index: Sequence[Dim], dynamic: Scalar | None = None) -> Scalar:
        value = super().read(index, dynamic)
        if dynamic is None:
            self.places[scalar.without_cast(value)] = tuple(index)
        return value


def _conversion(source: DType, to: DType) -> str:
    if source.is_float and to.is_float:
        return "extf" if to.bits > source.bits else "truncf"
    if source.is_float:
        return "fptosi" if to.is_signed else "fptoui"
    if to.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    return "trunci" if to.bits < source.bits else "extsi" if source.is_signed else "extui"


class Elements:
    """`tensors` has the present value of each buffer, and `given` the nodes that are arguments."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.tensors: dict[Buffer, Value] = {}
        self.places: dict[Scalar, Places] = {}
        self.given: dict[Scalar, str] = {}

    def operand(self, x: Value) -> Operand:
        self.tensors[buffer := Buffer(x.name, x.dtype)] = x
        return Operand(buffer, x.shape, self.places)

    def value(self, node: Scalar, done: dict[Scalar, str] | None = None) -> str:
        """`done` has the nodes that are computed already."""
        done = dict(self.given) if done is None else done
        if node not in done:
            done[node] = self._compute(node, done)
        return done[node]

    def _compute(self, node: Scalar, done: dict[Scalar, str]) -> str:
        w, kind = self.writer, str(element_type(node.dtype))
        match node:
            case scalar.Const():
                return w.number(node.value, node.dtype)
            case scalar.Index():
                return w.op(f"arith.index_cast {w.size(node.value)} : index to i64")
            case scalar.Apply():
                return self._apply(node, done)
            case scalar.Load():
                x = self.tensors[node.buffer]
                if len(x.shape) == 1:
                    at = self._offset(node.offset, node.dynamic, done)
                else:
                    at = ", ".join(self._position(place, done) for place in self.places[node])
                return w.op(f"tensor.extract {x.name}[{at}] : {x.type}")
            case scalar.Choose():
                arms = [lambda x=x: [self.value(x, dict(done))] for x in node.args]
                return w.branch(w.compare("sge", node.condition.slack, 0), [kind], *arms)[0]
            case scalar.Reduce():
                (axis, extent), *inner = node.loops
                term = scalar.reduce(node.kind, tuple(inner), node.body)

                def step(carried: list[str]) -> list[str]:
                    outer = {x: name for x, name in done.items() if not x.axes & axis.symbols}
                    combiner = scalar.COMBINERS[node.kind]
                    return [self.operate(combiner, node.dtype, *carried, self.value(term, outer))]

                first = self.value(scalar.identity(node.kind, node.dtype))
                return w.loop(axis, 0, extent, [first], [kind], step)[0]
            case _:
                raise UnsupportedError(f"a {type(node).__name__} has no form in upstream MLIR")

    def _position(self, place: Dim | Scalar, done: dict[Scalar, str]) -> str:
        if not isinstance(place, Scalar):
            return self.writer.size(place)
        return self.writer.op(f"arith.index_cast {self.value(place, done)} : i64 to index")

    def _offset(self, offset: Dim, dynamic: Scalar | None, done: dict[Scalar, str]) -> str:
        parts = [offset] if dynamic is None else [dynamic] if offset == 0 else [offset, dynamic]
        return self.writer.on_sizes("addi", *(self._position(x, done) for x in parts))

    def _apply(self, node: scalar.Apply, done: dict[Scalar, str]) -> str:
        opcode, source, to = node.opcode, node.args[-1].dtype, node.dtype
        if (
            not (opcode in _FLOAT and to.is_float)
            and (other := expand(node, _FEATURES)) is not node
        ):
            return self.value(other, done)
        xs = [self.value(x, done) for x in node.args]
        if opcode not in (Opcode.CAST, Opcode.BITCAST, Opcode.TRUNCATE):
            return self.operate(opcode, source, *xs)
        if to is DType.bool:
            return self.operate(Opcode.NOT_EQUAL, source, *xs, self.writer.number(0, source))
        if element_type(source) == element_type(to):
            return xs[0]
        name = "bitcast" if opcode is Opcode.BITCAST else _conversion(source, to)
        return self.writer.op(
            f"arith.{name} {xs[0]} : {element_type(source)} to {element_type(to)}"
        )

    def operate(self, opcode: Opcode, dtype: DType, *xs: str) -> str:
        w, kind = self.writer, element_type(dtype)
        column, listed = 0 if dtype.is_float else 1 if dtype.is_signed else 2, ", ".join(xs)
        if dtype is DType.bool and opcode in (Opcode.MAXIMUM, Opcode.MINIMUM):
            opcode = Opcode.OR if opcode is Opcode.MAXIMUM else Opcode.AND
        if dtype.is_float and opcode in _FLOAT:
            return w.op(f"{_FLOAT[opcode]} {listed} : {kind}")
        if opcode in DIRECT and (name := DIRECT[opcode][column]):
            return w.op(f"{'math' if name in _MATH else 'arith'}.{name} {listed} : {kind}")
        if opcode in PREDICATES:
            name = "cmpf" if dtype.is_float else "cmpi"
            return w.op(f"arith.{name} {PREDICATES[opcode][column]}, {listed} : {kind}")
        match opcode:
            case Opcode.SELECT | Opcode.LAZY_SELECT:
                return w.op(f"arith.select {listed} : {kind}")
            case Opcode.LARGER | Opcode.SMALLER:
                order = xs[::-1] if opcode is Opcode.LARGER else xs
                return self.operate(
                    Opcode.SELECT, dtype, self.operate(Opcode.LESS, dtype, *order), *xs
                )
            case Opcode.NEGATE:
                return self.operate(Opcode.SUBTRACT, dtype, w.number(0, dtype), *xs)
            case Opcode.ABS:
                return w.op(f"math.absi {listed} : {kind}") if dtype.is_signed else xs[0]
            case Opcode.NOT:
                return self.operate(Opcode.XOR, dtype, *xs, w.number(-1, dtype))
            case _:
                raise UnsupportedError(f"{opcode} on {dtype} has no form in upstream MLIR")

    def run(self, body: scalar.Body) -> None:
        """Every tensor is a vector here. A store makes a new one, which loops carry."""
        outer = self.given
        for statement in body:
            self._statement(statement)
        self.given = outer

    def _statement(self, s: scalar.Statement) -> None:
        w = self.writer
        match s:
            case scalar.Store():
                x, done = self.tensors[s.buffer], dict(self.given)
                value, at = self.value(s.value, done), self._offset(s.offset, s.dynamic, done)
                name = w.op(f"tensor.insert {value} into {x.name}[{at}] : {x.type}")
                self.tensors[s.buffer] = x._replace(name=name)
            case scalar.Let():
                self.given = self.given | {s.value: self.value(s.value)}
            case scalar.Scratch():
                self.tensors[s.buffer] = w.empty((s.size,), s.buffer.dtype)
                self.run(s.body)
                del self.tensors[s.buffer]
            case scalar.Bind():
                position = self._position(s.value, dict(self.given))
                w.known[s.axis] = w.on_sizes("maxsi", position, w.size(0))
                self.run(s.body)
            case scalar.Loop() | scalar.When():
                self._control(s)
            case _:
                raise UnsupportedError(f"a {type(s).__name__} has no form in upstream MLIR")

    def _control(self, s: scalar.Loop | scalar.When) -> None:
        w, written = self.writer, scalar.written_in((s,))
        before = {buffer: x for buffer, x in self.tensors.items() if buffer in written}
        first, types = [x.name for x in before.values()], [x.type for x in before.values()]

        def rename(names: Sequence[str]) -> None:
            self.tensors |= {k: x._replace(name=n) for (k, x), n in zip(before.items(), names)}

        def after(body: scalar.Body, names: Sequence[str]) -> list[str]:
            rename(names)
            self.run(body)
            return [self.tensors[buffer].name for buffer in before]

        if not before:
            return
        if isinstance(s, scalar.Loop):
            stop = s.start + s.extent
            rename(w.tensor_loop(s.axis, s.start, stop, first, types, lambda xs: after(s.body, xs)))
        else:
            arms = [lambda body=body: after(body, first) for body in (s.body, s.otherwise)]
            rename(w.branch(w.compare("sge", s.condition.slack, 0), types, *arms))


def flat(writer: Writer, x: Value) -> Value:
    return writer.reshape(x, (dx.product(x.shape),))
