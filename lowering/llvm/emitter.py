"""Writes LLVM IR for the loop dialects. Memrefs are bare pointers, and indices are i64."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, ModuleOp, VectorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.base import label_of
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
_SCALARS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double", "index": "i64"}
_SUFFIXES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64", "ptr": "p0"}
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "i8": 1, "i16": 2, "i32": 4, "i64": 8}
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
    return f"v{lanes}" * bool(lanes) + _SUFFIXES.get(element, element)


def word(text: Any) -> str:
    """A name from the IR, which may be a user's, checked before it goes into LLVM's text."""
    if not isinstance(text, str) or not _WORD.fullmatch(text):
        raise ModelError(f"{text!r} cannot be a name in generated code")
    return text


class Emitter:
    """Writes one module. `messages` collects the ways in which its host function can fail."""

    linkage: ClassVar[str] = "internal "

    def __init__(self, features: frozenset[str] = frozenset()) -> None:
        self.features = features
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
        head = f"define {'' if is_entry else self.linkage}void @{name}"
        # The host function is long and runs once, so it is not worth LLVM's time.
        tail = "nounwind noinline" + " optnone" * is_entry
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
            if (method := getattr(self, _HANDLERS.get(op.name, ""), None)) is None:
                raise UnsupportedError(f"{label_of(op)}: {op.name} has no translation to LLVM")
            if (result := method(op, *op.operands)) is not None:
                self.names[op.results[0]] = result
        return ()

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
        value, kind = op.value.value.data, self.kind(op.result)
        if kind == "float":
            value = struct.unpack("f", struct.pack("f", value))[0]
        if isinstance(value, float):
            return f"0x{struct.pack('>d', value).hex()}"
        return str(bool(value)).lower() if kind == "i1" else str(value)

    @handles(*_BINARY)
    def binary(self, op: Operation, a: SSAValue, b: SSAValue) -> str:
        return self.put(f"{_BINARY[op.name]} {self.typed(a)}, {self.names[b]}")

    @handles(*_INTRINSICS)
    def intrinsic(self, op: Operation, *xs: SSAValue) -> str:
        kind = self.kind(xs[0])
        return self.call(kind, f"llvm.{_INTRINSICS[op.name]}.{suffix(kind)}", *map(self.typed, xs))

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

    @handles("native.select")
    def select(self, op: Operation, *xs: SSAValue) -> str:
        return self.put(f"select {', '.join(map(self.typed, xs))}")

    @handles("native.compare")
    def compare(self, op: Any, a: SSAValue, b: SSAValue) -> str:
        name = "fcmp" if split_type(self.kind(a))[1] in ("float", "double") else "icmp"
        return self.put(f"{name} {word(op.attrs['predicate'])} {self.typed(a)}, {self.names[b]}")

    @handles("native.convert")
    def convert(self, op: Any, x: SSAValue) -> str:
        how, to = word(op.attrs["kind"]), self.kind(op.results[0])
        if how == "index":
            return self.names[x]
        if how.endswith(".sat"):
            return self.call(to, f"llvm.{how}.{suffix(to)}.{suffix(self.kind(x))}", self.typed(x))
        return self.put(f"{how} {self.typed(x)} to {to}")

    @handles("native.scale")
    def scale(self, op: Operation, *xs: SSAValue) -> str:
        if "scale" not in self.features:
            raise UnsupportedError("native.scale needs AVX-512")
        kind, part = self.kind(xs[0]), "<16 x float>"
        lanes, results = split_type(kind)[0], []
        for start in range(0, lanes or 1, 16):
            args = [self._sixteen(self.names[x], kind, start) for x in xs]
            rest = f"{part} poison", "i16 -1", "i32 4"
            results.append(self.call(part, "llvm.x86.avx512.mask.scalef.ps.512", *args, *rest))
        if not lanes:
            return self.put(f"extractelement {part} {results[0]}, i64 0")
        if lanes < 16:
            return self.shuffle(f"{part} {results[0]}", f"{part} poison", range(lanes))
        while len(results) > 1:
            width = lanes // len(results)
            pairs = [f"<{width} x float> {x}" for x in results]
            results = [self.shuffle(*x, range(2 * width)) for x in zip(pairs[::2], pairs[1::2])]
        return results[0]

    def _sixteen(self, x: str, kind: str, start: int) -> str:
        if (lanes := split_type(kind)[0]) == 0:
            x = self.splat(x, "<16 x float>")
        elif lanes != 16:
            x = self.shuffle(
                f"{kind} {x}", f"{kind} poison", [(start + n) % lanes for n in range(16)]
            )
        return f"<16 x float> {x}"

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

    @handles("native.alloca")
    def alloca(self, op: Any) -> str:
        name, element = self.fresh(), self.element(op.results[0])
        self.early.append(f"{name} = alloca [{int(op.attrs['size'])} x {element}], align 64")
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

    def _hidden(self, mask: SSAValue) -> str:
        """`mask`, unknown to LLVM, which makes a narrowing store of one known lane too wide."""
        self.early.append(f'{(one := self.fresh())} = call i32 asm "", "=r,0"(i32 1)')
        ones = self.splat(self.put(f"trunc i32 {one} to i1"), kind := self.kind(mask))
        return f"{kind} {self.put(f'and {self.typed(mask)}, {ones}')}"

    @handles("vector.maskedstore", "native.scatter")
    def masked_store(self, op: Operation, *xs: SSAValue) -> None:
        base, at, mask, x = xs
        types, *args = self._masked(base, at, self.kind(x), mask)
        if "narrowing_store" in self.features and self.element(base) in ("i8", "i16", "i32"):
            args[-1] = self._hidden(mask)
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
        return self.call(result, word(op.attrs["callee"]), *map(self.typed, xs)) or None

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
        head = (
            f"define internal void @{name}(ptr {context}, {self.parameters(block.args)}) nounwind"
        )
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
        name = f"llvm.s{word(op.attrs['kind'])}.with.overflow.i64"
        pair = self.call("{ i64, i1 }", name, self.typed(a), self.typed(b))
        value, overflow = (self.put(f"extractvalue {{ i64, i1 }} {pair}, {n}") for n in (0, 1))
        self._fail_unless(self.put(f"xor i1 {overflow}, true"), where, frame.OVERFLOW, a, b)
        return value

    @handles("native.fail_unless")
    def fail_unless(self, op: Any, where: SSAValue, *xs: SSAValue) -> None:
        if xs:
            number = self.messages.setdefault(
                (op.attrs["error"], op.attrs["message"]), len(self.messages)
            )
            self._fail_unless(self.names[xs[0]], where, frame.MESSAGES + number, *xs[1:])
            return
        fine = self.put(f"icmp eq i64 {self.put(f'load i64, {self.typed(where)}')}, 0")
        self.lines.append(f"br i1 {fine}, label %{(go := self.fresh('go'))}, label %end")
        self.begin(go)
