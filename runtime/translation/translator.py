"""Translates the functions of `abi/` to LLVM IR. `abi/language.py` describes what they may use."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple, cast, get_args, get_origin, get_type_hints

from ..abi import language
from ..abi.language import WORD, Bytes, Inline, Int32, Pointer, Text
from .constants import Constants, signed

MAX_INLINED_LINES = 32
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "lshr",
}  # fmt: skip
_PREDICATES = {
    ast.Eq: "eq", ast.Is: "eq", ast.NotEq: "ne", ast.IsNot: "ne",
    ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge",
}  # fmt: skip
_TO_WORD = {"i8": "zext", "i32": "sext", "ptr": "ptrtoint"}
_FROM_WORD = {"i8": "trunc", "i32": "trunc", "ptr": "inttoptr"}


class Value(NamedTuple):
    """An operand of type `i64`, and the Python type that says what it points at."""

    text: str
    kind: Any = int


class Place(NamedTuple):
    pointer: str
    kind: Any = int
    stored: str = "i64"


@cache
def _hints(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {x.name: x for x in tree.body if isinstance(x, ast.FunctionDef)}


def _llvm_type(kind: Any) -> str:
    return {Int32: "i32", Pointer: "ptr", NoneType: "void"}.get(kind, "i64")


def _symbol(function: FunctionType) -> str:
    module = function.__module__.rpartition(".")[2]
    return function.__dict__.get("symbol", f"abi.{module}.{function.__name__}")


def _signature(function: FunctionType) -> tuple[dict[str, Any], Any]:
    parameters = dict(_hints(function))
    return parameters, parameters.pop("return")


class _Function:
    """Each variable is an `alloca`, which LLVM later promotes to a register."""

    def __init__(self, function: FunctionType, module: Module) -> None:
        self.function, self.module = function, module
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self.variables: dict[str, Place] = {}
        self.loops: list[tuple[str, str]] = []
        """The labels for `continue` and `break`."""
        self.count = 0

    def text(self) -> str:
        parameters, result = _signature(self.function)
        body = _definitions(self.function.__module__)[self.function.__name__].body
        listed = ", ".join(f"{_llvm_type(kind)} %in.{name}" for name, kind in parameters.items())
        head = f"{_llvm_type(result)} @{_symbol(self.function)}({listed})"
        if ast.unparse(body[-1]) == "...":
            return f"declare {head}"
        for name, kind in parameters.items():
            self.assign(ast.Name(name), Value(self.widen(f"%in.{name}", _llvm_type(kind)), kind))
        self.block(body)
        self.lines.append("ret void" if result is NoneType else "unreachable")
        is_short = isinstance(body[-1], ast.Return) and len(self.lines) < MAX_INLINED_LINES
        head += " nounwind alwaysinline" if is_short else " nounwind"
        return "\n".join([f"define {head} {{", *self.allocas, *self.lines, "}"])

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def put(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.fresh('%v'))} = {instruction}")
        return name

    def alloca(self, words: int = 1) -> str:
        self.allocas.append(f"{(name := self.fresh('%slot'))} = alloca [{words} x i64], align 8")
        return name

    def widen(self, text: str, source: str) -> str:
        return text if source == "i64" else self.put(f"{_TO_WORD[source]} {source} {text} to i64")

    def narrow(self, text: str, to: str) -> str:
        """With its type."""
        return f"{to} {text if to == 'i64' else self.put(f'{_FROM_WORD[to]} i64 {text} to {to}')}"

    def jump(self, label: str, then: str | None = None) -> None:
        self.lines += [f"br label %{label}", f"{then or self.fresh('dead')}:"]

    def unless(self, condition: Value, label: str) -> None:
        holds, then = self.put(f"icmp ne i64 {condition.text}, 0"), self.fresh("then")
        self.lines += [f"br i1 {holds}, label %{then}, label %{label}", f"{then}:"]

    # Places

    def load(self, place: Place) -> Value:
        if place.kind == Inline:
            return Value(self.widen(place.pointer, "ptr"), language.Array[int])
        loaded = self.put(f"load {place.stored}, ptr {place.pointer}")
        return Value(self.widen(loaded, place.stored), place.kind)

    def store(self, place: Place, value: Value) -> None:
        self.lines.append(f"store {self.narrow(value.text, place.stored)}, ptr {place.pointer}")

    def element(self, base: Value, index: Any, kind: Any = int, stored: str = "i64") -> Place:
        pointer = self.put(f"getelementptr {stored}, {self.narrow(base.text, 'ptr')}, i64 {index}")
        return Place(pointer, kind, stored)

    def item(self, base: Value, index: str) -> Place:
        if base.kind is Bytes:
            return self.element(base, index, int, "i8")
        if get_origin(base.kind) is list:
            index = self.put(f"add i64 {index}, 1")
        return self.element(base, index, get_args(base.kind)[0])

    def place(self, node: ast.expr) -> Place:
        match node:
            case ast.Name(name):
                return self.variables[name]
            case ast.Attribute(owner, name):
                base = self.value(owner)
                fields = _hints(base.kind)
                return self.element(base, list(fields).index(name), fields[name])
            case ast.Subscript(owner, index):
                return self.item(self.value(owner), self.value(index).text)
            case _:
                raise self.unknown(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            known = self.variables.get(target.id)
            self.variables[target.id] = Place(known.pointer if known else self.alloca(), value.kind)
        self.store(self.place(target), value)

    def unknown(self, node: ast.AST) -> SyntaxError:
        return SyntaxError(f"{self.function.__name__}: cannot translate `{ast.unparse(node)}`")

    # Expressions

    def static(self, node: ast.expr) -> Any:
        """What `node` stands for in the function's module, or None if it is known only in a run."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.variables:
                return (vars(builtins) | self.function.__globals__)[name]
            case ast.Attribute(owner, name) if isinstance(found := self.static(owner), ModuleType):
                return getattr(found, name)
            case ast.Subscript(owner, item) if isinstance(found := self.static(owner), type):
                return cast(Any, found)[self.static(item)]
            case _:
                return None

    def constant(self, found: Any) -> Value:
        if isinstance(found, int):
            return Value(str(signed(found)))
        if isinstance(found, FunctionType):
            return Value(self.widen(self.module.require(found), "ptr"))
        if isinstance(found, language.Symbol):
            kind = found.kind
        else:
            kind = language.Array[int] if isinstance(found, tuple) else type(found)
        return Value(self.widen(self.module.constants.name_of(found), "ptr"), kind)

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        return Value(
            self.put(f"zext i1 {self.put(f'icmp {predicate} i64 {a.text}, {b.text}')} to i64")
        )

    def binary(self, operator: ast.operator, a: Value, b: Value) -> Value:
        return Value(self.put(f"{_OPERATORS[type(operator)]} i64 {a.text}, {b.text}"))

    def choose(self, condition: Value, *arms: Callable[[], Value]) -> Value:
        result, otherwise, done = Place(self.alloca()), self.fresh("else"), self.fresh("done")
        self.unless(condition, otherwise)
        self.store(result, first := arms[0]())
        self.jump(done, otherwise)
        self.store(result, arms[1]())
        self.jump(done, done)
        return self.load(result._replace(kind=first.kind))

    def value(self, node: ast.expr) -> Value:
        if (found := self.static(node)) is not None:
            return self.constant(found)
        match node:
            case ast.BinOp(a, operator, b):
                return self.binary(operator, self.value(a), self.value(b))
            case ast.UnaryOp(ast.USub(), x):
                return self.binary(ast.Sub(), Value("0"), self.value(x))
            case ast.UnaryOp(ast.Not(), x):
                return self.compare("eq", self.value(x), Value("0"))
            case ast.Compare(x, [ast.In()], [ast.Tuple(choices)]):
                return self.value(
                    ast.BoolOp(ast.Or(), [ast.Compare(x, [ast.Eq()], [y]) for y in choices])
                )
            case ast.Compare(first, operators, others):
                values, result = [self.value(x) for x in (first, *others)], Value("1")
                for operator, a, b in zip(operators, values, values[1:]):
                    holds = self.compare(_PREDICATES[type(operator)], a, b)
                    result = self.binary(ast.BitAnd(), result, holds)
                return result
            case ast.BoolOp(operator, [head, *tail]):
                left, rest = self.value(head), ast.BoolOp(operator, tail) if tail[1:] else tail[0]
                arms = [lambda: left, lambda: self.value(rest)]
                return self.choose(left, *(arms if isinstance(operator, ast.Or) else arms[::-1]))
            case ast.IfExp(test, a, b):
                return self.choose(self.value(test), lambda: self.value(a), lambda: self.value(b))
            case ast.NamedExpr(target, x):
                self.assign(target, result := self.value(x))
                return result
            case ast.Call(callee, args, []):
                return self.call(self.static(callee), args)
            case _:
                return self.load(self.place(node))

    def zeros(self, words: int, kind: Any) -> Value:
        self.lines.append(
            f"store [{words} x i64] zeroinitializer, ptr {(slot := self.alloca(words))}"
        )
        return Value(self.widen(slot, "ptr"), kind)

    def pieces(self, node: ast.expr) -> Value:
        words: list[Any] = []
        for part in node.values if isinstance(node, ast.JoinedStr) else [node]:
            is_field = isinstance(part, ast.FormattedValue)
            value = self.value(part.value if is_field else part)
            number = language.GROUPED_NUMBER if is_field and part.format_spec else language.NUMBER
            words += [language.TEXT if value.kind is str else number, value.text]
        result = Value(self.widen(self.alloca(len(words) + 1), "ptr"))
        for n, word in enumerate([len(words), *words]):
            self.store(self.element(result, n), Value(str(word)))
        return result

    def call(self, callee: Any, args: Sequence[ast.expr]) -> Value:
        if callee is cast:
            return Value(self.value(args[1]).text, self.static(args[0]))
        if callee is language.address:
            return Value(self.value(args[0]).text)
        if callee is language.place_of:
            return Value(self.widen(self.place(args[0]).pointer, "ptr"))
        if callee is language.local:
            return self.zeros(len(dataclasses.fields(kind := self.static(args[0]))), kind)
        if callee is language.scratch:
            return self.zeros(self.static(args[0]), language.Array[int])
        if callee is language.size_of:
            return Value(str(WORD * len(dataclasses.fields(self.static(args[0])))))
        if callee is len:
            return self.load(self.element(self.value(args[0]), 0))
        if callee in (min, max):
            a, b = (self.value(x).text for x in args)
            return Value(self.put(f"call i64 @llvm.s{callee.__name__}.i64(i64 {a}, i64 {b})"))
        parameters, kind = _signature(callee)
        operands = [
            self.narrow(
                (self.pieces(x) if wanted == Text else self.value(x)).text, _llvm_type(wanted)
            )
            for x, wanted in zip(args, parameters.values(), strict=True)
        ]
        text = f"call {_llvm_type(kind)} {self.module.require(callee)}({', '.join(operands)})"
        if kind is NoneType:
            self.lines.append(text)
            return Value("0")
        return Value(self.widen(self.put(text), _llvm_type(kind)), kind)

    # Statements

    def block(self, statements: Iterable[ast.stmt]) -> None:
        for node in statements:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(x):
                self.value(x)
            case ast.Assign([target], x):
                self.assign(target, self.value(x))
            case ast.AugAssign(target, operator, x):
                place = self.place(target)
                self.store(place, self.binary(operator, self.load(place), self.value(x)))
            case ast.Return(x):
                kind = _llvm_type(_signature(self.function)[1])
                result = self.narrow(self.value(x).text, kind) if x else "void"
                self.lines += [f"ret {result}", f"{self.fresh('dead')}:"]
            case ast.If(test, body, orelse):
                otherwise, done = self.fresh("else"), self.fresh("done")
                self.unless(self.value(test), otherwise)
                self.block(body)
                self.jump(done, otherwise)
                self.block(orelse)
                self.jump(done, done)
            case ast.While(test, body, []):
                self.loop(lambda done: self.unless(self.value(test), done), body)
            case ast.For(target, items, body, []):
                self.count_through(target, items, body)
            case ast.Continue():
                self.jump(self.loops[-1][0])
            case ast.Break():
                self.jump(self.loops[-1][1])
            case _:
                raise self.unknown(node)

    def loop(self, advance: Callable[[str], None], body: Sequence[ast.stmt]) -> None:
        """`advance` starts an iteration, or jumps to the label that it is given."""
        head, done = self.fresh("loop"), self.fresh("done")
        self.jump(head, head)
        advance(done)
        self.loops.append((head, done))
        self.block(body)
        self.loops.pop()
        self.jump(head, done)

    def count_through(self, target: ast.expr, items: ast.expr, body: Sequence[ast.stmt]) -> None:
        callee, args = (
            (self.static(items.func), items.args) if isinstance(items, ast.Call) else (None, [])
        )
        listed = None if callee is range else self.value(args[0] if callee is enumerate else items)
        bounds = [self.load(self.element(listed, 0))] if listed else list(map(self.value, args))
        start, stop = [Value("0"), *bounds][-2:]
        self.store(counter := Place(self.alloca()), start)

        def advance(done: str) -> None:
            index = self.load(counter)
            self.unless(self.compare("slt", index, stop), done)
            self.store(counter, self.binary(ast.Add(), index, Value("1")))
            item = self.load(self.item(listed, index.text)) if listed else index
            if isinstance(target, ast.Tuple):
                self.assign(target.elts[0], index)
                self.assign(target.elts[1], item)
            else:
                self.assign(target, item)

        self.loop(advance, body)


class Module:
    """The `native` functions of some modules, and all that they call."""

    def __init__(self, sources: Iterable[ModuleType], constants: Constants) -> None:
        self.constants = constants
        self._texts: dict[FunctionType, str] = {}
        for function in (x for source in sources for x in vars(source).values()):
            if isinstance(function, FunctionType) and "symbol" in function.__dict__:
                self.require(function)

    def require(self, function: FunctionType) -> str:
        if function not in self._texts:
            self._texts[function] = ""
            self._texts[function] = _Function(function, self).text()
        return f"@{_symbol(function)}"

    def text(self) -> str:
        extremes = [f"declare i64 @llvm.s{name}.i64(i64, i64)" for name in ("min", "max")]
        return "\n".join([*self._texts.values(), *extremes, ""])
