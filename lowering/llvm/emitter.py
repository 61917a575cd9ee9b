"""Writes LLVM IR for the loop dialects. Memrefs are bare pointers, and indices are i64."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, ModuleOp, VectorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects import native
from ...dialects.base import label_of
from ...dialects.literals import dtype_of, value_of
from ...dialects.loop_types import bits_of, element_of, is_float
from ...dialects.native import FLOAT_PREDICATES, INTEGER_PREDICATES
from ...errors import ModelError, UnsupportedError
from ...runtime import frame

_BINARY = {
    **{f"arith.{x}f": f"f{x}" for x in ("add", "sub", "mul", "div")},
    **{f"arith.{x}i": x for x in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"arith.{x}{s}i": f"{s}{x}" for x in ("div", "rem") for s in "su"},
    "arith.shrsi": "ashr",
    "arith.shrui": "lshr",
}
_INTRINSICS = {
    **{f"arith.{x}{s}i": f"{s}{x}" for x in ("min", "max") for s in "su"},
    **{f"math.{x}": x for x in ("sqrt", "floor", "ceil", "trunc", "roundeven", "copysign")},
    "math.absf": "fabs",
    "math.fma": "fma",
}
_SCALARS = {"f16": "i16", "bf16": "i16", "f32": "float", "f64": "double", "index": "i64"}
"""Halves are held as their bits, so that moving them needs no support from the CPU."""
_HALVES = {builtin.f16: "half", builtin.bf16: "bfloat"}
_CONVERSIONS = {
    **{f"arith.{x}": x for x in ("sitofp", "uitofp", "fptosi", "fptoui", "bitcast")},
    "arith.extsi": "sext",
    "arith.extui": "zext",
    "arith.trunci": "trunc",
    "arith.extf": "fpext",
    "arith.truncf": "fptrunc",
}
_SUFFIXES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64", "ptr": "p0"}
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "i8": 1, "i16": 2, "i32": 4, "i64": 8}
_COLD = "nounwind noinline optnone"
_VECTOR = re.compile(r"<(\d+) x (\w+)>")
_WORD = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)

Handler = Callable[..., Any]
_HANDLERS: dict[str, str] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    """Marks the method that writes these ops. It returns the operand text of the one result."""

    def mark(method: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, method.__name__))
        return method

    return mark


def split_type(kind: str) -> tuple[int, str]:
    """The lanes of an LLVM type, 0 for a scalar, and its element."""
    found = _VECTOR.fullmatch(kind)
    return (int(found[1]), found[2]) if found else (0, kind)


def retyped(kind: str, element: str) -> str:
    lanes = split_type(kind)[0]
    return f"<{lanes} x {element}>" if lanes else element


def suffix(kind: str) -> str:
    lanes, element = split_type(kind)
    return (f"v{lanes}" if lanes else "") + _SUFFIXES.get(element, element)


def word(text: Any) -> str:
    """A name from the IR, which may be a user's, checked before it goes into LLVM's text."""
    if not isinstance(text, str) or not _WORD.fullmatch(text):
        raise ModelError(f"{text!r} cannot be a name in generated code")
    return text


def _has_own_loops(block: Block) -> bool:
    """Whether `block` has a loop or work on vectors outside its parallel regions."""
    return any(
        op.name in ("scf.for", "scf.while")
        or (
            op.name != "vector.broadcast"
            and any(isinstance(x, VectorType) for x in op.result_types)
        )
        or (op.name == "scf.if" and any(_has_own_loops(x) for y in op.regions for x in y.blocks))
        for op in block.ops
    )


class Emitter:
    """Writes one module. `messages` collects the ways in which its host function can fail."""

    linkage: ClassVar[str] = "internal "

    def __init__(self) -> None:
        self.messages: dict[tuple[str, str], int] = {}
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self.names: dict[SSAValue, str] = {}
        self._types: dict[int, tuple[Attribute, str]] = {}
        self._count = 0
        self.lines: list[str] = []
        self.early: list[str] = []
        """What the function's first block holds: its allocas."""
        self.label = self.symbol = ""
        self.attributes = "nounwind"
        """Those of a function that LLVM optimises."""

    def module(self, module: ModuleOp, entry: FuncOp | None = None) -> str:
        for op in module.ops:
            if isinstance(op, FuncOp) and op.body.blocks:
                self.function(op, op is entry)
        return self.text()

    def text(self) -> str:
        missing = [text for name, text in self.declarations.items() if name not in self.definitions]
        return "\n".join([*self.definitions.values(), *missing, ""])

    def function(self, op: FuncOp, is_entry: bool = False) -> None:
        name = frame.ENTRY if is_entry else word(op.sym_name.data)
        is_entry = is_entry or name == frame.RAGGED_ENTRY
        head = f"define {'' if is_entry else self.linkage}void @{name}"
        # What runs once is not worth LLVM's time: the host function, and the start of a task.
        is_cold = is_entry or not _has_own_loops(op.body.block)
        tail = _COLD if is_cold else f"{self.attributes} noinline"
        self.define(name, f"{head}({self.parameters(op.body.block.args)}) {tail}", op.body.block)

    def parameters(self, args: Sequence[SSAValue]) -> str:
        self.names.update((x, self.fresh()) for x in args)
        return ", ".join(map(self.typed, args))

    def define(self, name: str, head: str, block: Block, early: Sequence[str] = ()) -> None:
        outer = self.lines, self.early, self.label, self.symbol
        self.lines, self.early, self.label, self.symbol = [], list(early), "start", name
        self.definitions[name] = ""
        self.block(block)
        self.lines += ["br label %end", "end:", "ret void"]
        lines = (x if x[-1] == ":" else f"  {x}" for x in ("start:", *self.early, *self.lines))
        self.definitions[name] = "\n".join([f"{head} {{", *lines, "}\n"])
        self.lines, self.early, self.label, self.symbol = outer

    def block(self, block: Block) -> Sequence[SSAValue]:
        """Writes the ops of `block`, and gives the operands of its terminator."""
        for op in block.ops:
            if op.name in ("scf.yield", "scf.condition", "func.return"):
                return op.operands
            if (method := self.handler(op)) is None:
                raise UnsupportedError(f"{label_of(op)}: {op.name} has no translation to LLVM")
            if (result := method(op, *op.operands)) is not None:
                self.names[op.results[0]] = result
        return ()

    @staticmethod
    def translates(op: Operation) -> bool:
        return hasattr(Emitter, _HANDLERS.get(op.name, ""))

    def handler(self, op: Operation) -> Handler | None:
        return getattr(self, _HANDLERS.get(op.name, ""), None)

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def put(self, instruction: str) -> str:
        self._count += 1
        self.lines.append(f"%v{self._count} = {instruction}")
        return f"%v{self._count}"

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def type_text(self, kind: Attribute) -> str:
        if (found := self._types.get(id(kind))) is None:
            if isinstance(kind, VectorType):
                text = f"<{kind.element_count()} x {self.type_text(kind.element_type)}>"
            elif isinstance(kind, builtin.IntegerType):
                text = f"i{kind.bitwidth}"
            elif not (text := "ptr" if isinstance(kind, MemRefType) else _SCALARS.get(kind.name)):
                raise UnsupportedError(f"the type {kind} has no translation to LLVM")
            found = self._types[id(kind)] = kind, text
        return found[1]

    def kind(self, x: SSAValue) -> str:
        return self.type_text(x.type)

    def typed(self, x: SSAValue) -> str:
        return f"{self.type_text(x.type)} {self.names[x]}"

    def call(self, result: str, callee: str, *args: str) -> str:
        """`args` each start with their type."""
        if callee not in self.declarations:
            kinds = (x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in args)
            self.declarations[callee] = f"declare {result} @{callee}({', '.join(kinds)})"
        text = f"call {result} @{callee}({', '.join(args)})"
        if result != "void":
            return self.put(text)
        self.lines.append(text)
        return ""

    def shuffle(self, a: str, b: str, picks: Sequence[int]) -> str:
        mask = ", ".join(f"i32 {n}" for n in picks)
        return self.put(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>")

    def splat(self, x: str, kind: str) -> str:
        lanes, element = split_type(kind)
        if x[0] != "%":
            return f"splat ({element} {x})"
        first = self.put(f"insertelement {kind} poison, {element} {x}, i64 0")
        return self.put(
            f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        )

    # Arithmetic

    @handles("arith.constant")
    def constant(self, op: Any) -> str:
        element = element_of(op.result)
        if not isinstance(op.result.type, VectorType):
            return self._number(op.value.value.data, element)
        lanes = [
            f"{self.type_text(element)} {self._number(x, element)}" for x in op.value.get_values()
        ]
        return f"splat ({lanes[0]})" if len(set(lanes)) == 1 else f"<{', '.join(lanes)}>"

    def _number(self, value: Any, element: Any) -> str:
        kind = self.type_text(element)
        if element in _HALVES:
            return str(np.array(value, dtype_of(element).numpy).view(np.int16))
        if kind == "float":
            value = struct.unpack("f", struct.pack("f", value))[0]
        if isinstance(value, float):
            return f"0x{struct.pack('>d', value).hex()}"
        return str(bool(value)).lower() if kind == "i1" else str(value)

    @handles(*_BINARY)
    def binary(self, op: Operation, a: SSAValue, b: SSAValue) -> str:
        name = _BINARY[op.name]
        result = self.put(f"{name} {self.typed(a)}, {self.names[b]}")
        return self._opaque(result, a) if name in ("udiv", "urem") else result

    def _opaque(self, result: str, like: SSAValue) -> str:
        """Hides how an index is computed, which strength reduction would repeat in inner loops."""
        is_index = isinstance(like.type, builtin.IndexType)
        return self.put(f"freeze i64 {result}") if is_index else result

    @handles(*_INTRINSICS)
    def intrinsic(self, op: Operation, *xs: SSAValue) -> str:
        kind = self.kind(xs[0])
        name = f"llvm.{_INTRINSICS[op.name]}.{suffix(kind)}"
        return self._opaque(self.call(kind, name, *map(self.typed, xs)), xs[0])

    @handles("arith.negf")
    def negate(self, op: Operation, x: SSAValue) -> str:
        return self.put(f"fneg {self.typed(x)}")

    @handles("arith.floordivsi")
    def floor_divide(self, op: Operation, a: SSAValue, b: SSAValue) -> str:
        kind, both = self.kind(a), f"{self.typed(a)}, {self.names[b]}"
        quotient, rest = self.put(f"sdiv {both}"), self.put(f"srem {both}")
        signs = self.put(f"xor {self.typed(b)}, {rest}")
        differ = self.put(f"icmp slt {kind} {signs}, zeroinitializer")
        inexact = self.put(f"icmp ne {kind} {rest}, zeroinitializer")
        down = self.put(f"and {retyped(kind, 'i1')} {differ}, {inexact}")
        step = self.put(f"zext {retyped(kind, 'i1')} {down} to {kind}")
        return self.put(f"sub {kind} {quotient}, {step}")

    @handles("native.select", "arith.select")
    def select(self, op: Operation, *xs: SSAValue) -> str:
        return self.put(f"select {', '.join(map(self.typed, xs))}")

    @handles("native.compare", "arith.cmpi", "arith.cmpf")
    def compare(self, op: Any, a: SSAValue, b: SSAValue) -> str:
        on_floats, predicate = is_float(a), value_of(op.predicate)
        if not isinstance(op, native.Compare):
            predicate = (FLOAT_PREDICATES if on_floats else INTEGER_PREDICATES)[predicate]
        name = "fcmp" if on_floats else "icmp"
        return self.put(f"{name} {word(predicate)} {self.typed(a)}, {self.names[b]}")

    @handles("arith.index_cast")
    def index_cast(self, op: Operation, x: SSAValue) -> str:
        source, to = bits_of(x), bits_of(op.results[0])
        how = "index" if source == to else "sext" if source < to else "trunc"
        return self._convert(how, x, op.results[0])

    @handles("native.convert", *_CONVERSIONS)
    def convert(self, op: Any, x: SSAValue) -> str:
        how = _CONVERSIONS.get(op.name) or word(op.props.kind)
        return self._convert(how, x, op.results[0])

    def _convert(self, how: str, x: SSAValue, result: SSAValue) -> str:
        name, source, to = self.names[x], self.kind(x), self.kind(result)
        if how == "index" or (how == "bitcast" and source == to):
            return name
        if how in ("bitcast", "ptrtoint", "inttoptr"):
            return self.put(f"{how} {source} {name} to {to}")
        if half := _HALVES.get(element_of(x)):
            source = retyped(source, half)
            name = self.put(f"bitcast {self.typed(x)} to {source}")
        if half := _HALVES.get(element_of(result)):
            narrow = retyped(to, half)
            name = self.put(f"{how} {source} {name} to {narrow}")
            return self.put(f"bitcast {narrow} {name} to {to}")
        if how.endswith(".sat"):
            return self.call(to, f"llvm.{how}.{suffix(to)}.{suffix(source)}", f"{source} {name}")
        return self.put(f"{how} {source} {name} to {to}")

    # Vectors

    @handles("vector.broadcast")
    def broadcast(self, op: Operation, x: SSAValue) -> str:
        return self.splat(self.names[x], self.kind(op.results[0]))

    @handles("native.step")
    def step(self, op: Operation) -> str:
        return self._steps(*split_type(self.kind(op.results[0])))

    def _steps(self, lanes: int, element: str) -> str:
        return f"<{', '.join(f'{element} {n}' for n in range(lanes))}>"

    @handles("vector.create_mask")
    def mask(self, op: Operation, count: SSAValue) -> str:
        lanes = split_type(self.kind(op.results[0]))[0]
        capped = self.call("i64", "llvm.smin.i64", self.typed(count), f"i64 {lanes}")
        limit = self.splat(self.put(f"trunc i64 {capped} to i32"), f"<{lanes} x i32>")
        return self.put(f"icmp slt <{lanes} x i32> {self._steps(lanes, 'i32')}, {limit}")

    @handles("vector.shuffle")
    def permute(self, op: Any, a: SSAValue, b: SSAValue) -> str:
        return self.shuffle(self.typed(a), self.typed(b), op.mask.get_values())

    @handles("vector.extract")
    def extract(self, op: Any, x: SSAValue) -> str:
        return self.put(f"extractelement {self.typed(x)}, i64 {op.static_position.get_values()[0]}")

    # Memory

    def element(self, base: Any) -> str:
        return self.type_text(base.type.element_type)

    def address(self, base: SSAValue, at: SSAValue) -> str:
        if self.names[at] == "0":
            return self.names[base]
        return self.put(f"getelementptr {self.element(base)}, {self.typed(base)}, {self.typed(at)}")

    def alignment(self, op: Operation, base: SSAValue) -> int:
        return _BYTES[self.element(base)]

    @handles("native.offset")
    def offset(self, op: Operation, base: SSAValue, at: SSAValue) -> str:
        return self.address(base, at)

    @handles("memref.alloca")
    def alloca(self, op: Any, size: SSAValue | None = None) -> str:
        """It moves to the function's start, so its size must be a constant."""
        name, element = self.fresh(), self.element(op.results[0])
        count = int(self.names[size]) if size else op.memref.type.element_count()
        self.early.append(f"{name} = alloca [{count} x {element}], align 64")
        return name

    @handles("memref.load", "vector.load")
    def load(self, op: Operation, base: SSAValue, at: SSAValue) -> str:
        place = f"ptr {self.address(base, at)}, align {self.alignment(op, base)}"
        return self.put(f"load {self.kind(op.results[0])}, {place}")

    @handles("memref.store", "vector.store")
    def store(self, op: Operation, x: SSAValue, base: SSAValue, at: SSAValue) -> None:
        place = f"ptr {self.address(base, at)}, align {self.alignment(op, base)}"
        self.lines.append(f"store {self.typed(x)}, {place}")

    @handles("native.stream_store")
    def stream(self, op: Operation, x: SSAValue, base: SSAValue, at: SSAValue) -> None:
        self.declarations["!0"] = "!0 = !{i32 1}"
        size = min(split_type(self.kind(x))[0] * _BYTES[self.element(base)], 64)
        place = f"ptr {self.address(base, at)}, align {size}, !nontemporal !0"
        self.lines.append(f"store {self.typed(x)}, {place}")

    @handles("native.fence")
    def fence(self, op: Operation) -> None:
        self.lines.append("fence seq_cst")

    @handles("native.prefetch")
    def prefetch(self, op: Any, base: SSAValue, at: SSAValue) -> None:
        locality = f"i32 {4 - int(op.attrs.get('level', 2))}"
        self.call(
            "void", "llvm.prefetch.p0", f"ptr {self.address(base, at)}", "i32 0", locality, "i32 1"
        )

    def _masked(self, base: SSAValue, at: SSAValue, data: str, mask: SSAValue) -> tuple[str, ...]:
        """The intrinsic's suffix, and its arguments for the address, alignment and mask."""
        pointer = retyped(self.kind(at), "ptr")
        place = f"{pointer} {self.address(base, at)}", f"i32 {_BYTES[self.element(base)]}"
        return f"{suffix(data)}.{suffix(pointer)}", *place, self.typed(mask)

    @handles("vector.maskedload", "native.gather")
    def masked_load(
        self, op: Operation, base: SSAValue, at: SSAValue, mask: SSAValue, *fill: SSAValue
    ) -> str:
        kind, name = self.kind(op.results[0]), "load" if fill else "gather"
        types, *args = self._masked(base, at, kind, mask)
        other = self.typed(fill[0]) if fill else f"{kind} zeroinitializer"
        return self.call(kind, f"llvm.masked.{name}.{types}", *args, other)

    def store_mask(self, base: SSAValue, mask: SSAValue) -> str:
        return self.typed(mask)

    @handles("vector.maskedstore", "native.scatter")
    def masked_store(self, op: Operation, *xs: SSAValue) -> None:
        base, at, mask, x = xs
        types, *args = self._masked(base, at, self.kind(x), mask)
        args[-1] = self.store_mask(base, mask)
        name = "scatter" if op.name == "native.scatter" else "store"
        self.call("void", f"llvm.masked.{name}.{types}", self.typed(x), *args)

    # Control

    def _phis(
        self, results: Sequence[SSAValue], *edges: tuple[Sequence[SSAValue], str]
    ) -> list[str]:
        self.names.update((x, self.fresh()) for x in results if x not in self.names)
        return [
            f"{self.names[x]} = phi {self.kind(x)} "
            + ", ".join(f"[{self.names[values[n]]}, %{label}]" for values, label in edges)
            for n, x in enumerate(results)
        ]

    @handles("scf.for")
    def loop(
        self, op: Operation, start: SSAValue, stop: SSAValue, step: SSAValue, *first: SSAValue
    ) -> None:
        body, done, before, block = (
            self.fresh("loop"),
            self.fresh("done"),
            self.label,
            op.regions[0].block,
        )
        enters = self.put(f"icmp slt {self.typed(start)}, {self.names[stop]}")
        self.lines.append(f"br i1 {enters}, label %{body}, label %{done}")
        self.begin(body)
        self.parameters(block.args)
        top, position = len(self.lines), self.names[block.args[0]]
        last = self.block(block)
        following = self.put(f"add nsw i64 {position}, {self.names[step]}")
        again = self.put(f"icmp slt i64 {following}, {self.names[stop]}")
        self.lines.append(f"br i1 {again}, label %{body}, label %{done}")
        counter = (
            f"{position} = phi i64 [{self.names[start]}, %{before}], [{following}, %{self.label}]"
        )
        edges = (first, before), (last, self.label)
        self.lines[top:top] = [counter, *self._phis(block.args[1:], *edges)]
        self.begin(done)
        self.lines += self._phis(op.results, *edges)

    @handles("scf.if")
    def branch(self, op: Operation, condition: SSAValue) -> None:
        arms, done, edges = [self.fresh("then"), self.fresh("else")], self.fresh("done"), []
        self.lines.append(f"br {self.typed(condition)}, label %{arms[0]}, label %{arms[1]}")
        for label, region in zip(arms, op.regions):
            self.begin(label)
            edges.append((self.block(region.block) if region.blocks else (), self.label))
            self.lines.append(f"br label %{done}")
        self.begin(done)
        self.lines += self._phis(op.results, *edges)

    @handles("scf.while")
    def repeat(self, op: Operation, *first: SSAValue) -> None:
        test, body, done, before = (
            self.fresh("test"),
            self.fresh("loop"),
            self.fresh("done"),
            self.label,
        )
        head, inner = (region.block for region in op.regions)
        self.lines.append(f"br label %{test}")
        self.begin(test)
        self.parameters(head.args)
        top = len(self.lines)
        condition, *carried = self.block(head)
        self.lines.append(f"br {self.typed(condition)}, label %{body}, label %{done}")
        for values in (inner.args, op.results):
            self.names.update((x, self.names[y]) for x, y in zip(values, carried))
        self.begin(body)
        last = self.block(inner)
        self.lines.append(f"br label %{test}")
        self.lines[top:top] = self._phis(head.args, (first, before), (last, self.label))
        self.begin(done)

    @handles("native.call")
    def invoke(self, op: Any, *xs: SSAValue) -> str | None:
        result = self.kind(op.results[0]) if op.results else "void"
        return self.call(result, word(op.props.callee), *map(self.typed, xs)) or None

    @handles("func.call")
    def invoke_routine(self, op: Any, *xs: SSAValue) -> None:
        self.call("void", word(op.callee.string_value()), *map(self.typed, xs))

    @handles("native.parallel")
    def parallel(self, op: Operation, *xs: SSAValue) -> None:
        """The region becomes a function, which reads what it uses from a record on the stack."""
        used = (x for inner in op.regions[0].walk() for x in inner.operands if x in self.names)
        captured = {self.names[x]: self.kind(x) for x in used if self.names[x][0] == "%"}
        record, name, reads = (
            f"{{ {', '.join(captured.values())} }}",
            self.fresh(f"{self.symbol}.task"),
            [],
        )
        self.early.append(f"{(context := self.fresh())} = alloca {record}, align 64")
        for n, (value, kind) in enumerate(captured.items()):
            field = f"getelementptr {record}, ptr {context}, i64 0, i32 {n}"
            self.lines.append(f"store {kind} {value}, ptr {(place := self.put(field))}")
            reads += [f"{place} = {field}", f"{value} = load {kind}, ptr {place}"]
        block = op.regions[0].block
        tail = _COLD if self.symbol == frame.RAGGED_ENTRY else self.attributes
        head = f"define internal void @{name}(ptr {context}, {self.parameters(block.args)}) {tail}"
        self.define(name, head, block, reads)
        first, *sizes = map(self.typed, xs)
        self.call("void", "anyshape_parallel", first, f"ptr @{name}", f"ptr {context}", *sizes)

    def _fail_unless(self, holds: str, where: SSAValue, status: int, *values: SSAValue) -> None:
        fail, go = self.fresh("fail"), self.fresh("go")
        self.lines.append(f"br i1 {holds}, label %{go}, label %{fail}")
        self.begin(fail)
        for n, value in enumerate([f"i64 {status}", *map(self.typed, values)]):
            place = self.put(f"getelementptr i64, {self.typed(where)}, i64 {n}")
            self.lines.append(f"store {value}, ptr {place}")
        self.lines.append("br label %end")
        self.begin(go)

    @handles("native.checked")
    def checked(self, op: Any, where: SSAValue, a: SSAValue, b: SSAValue) -> str:
        name = f"llvm.s{word(op.props.kind)}.with.overflow.i64"
        pair = self.call("{ i64, i1 }", name, self.typed(a), self.typed(b))
        value, overflow = (self.put(f"extractvalue {{ i64, i1 }} {pair}, {n}") for n in (0, 1))
        self._fail_unless(self.put(f"xor i1 {overflow}, true"), where, frame.OVERFLOW, a, b)
        return value

    @handles("native.fail_unless")
    def fail_unless(self, op: Any, where: SSAValue, *xs: SSAValue) -> None:
        if xs:
            number = self.messages.setdefault(
                (op.props.error, op.props.message), len(self.messages)
            )
            self._fail_unless(self.names[xs[0]], where, frame.MESSAGES + number, *xs[1:])
            return
        fine = self.put(f"icmp eq i64 {self.put(f'load i64, {self.typed(where)}')}, 0")
        self.lines.append(f"br i1 {fine}, label %{(go := self.fresh('go'))}, label %end")
        self.begin(go)
