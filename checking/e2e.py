"""Runs the test functions of a module. It carries out `check` ops, and compiles all others."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import check, kernel
from ..dialects.base import blaming, label_of
from ..dialects.cinn.structure import outer_operands
from ..dialects.function import make_function, returned
from ..dialects.graph.program import Program
from ..dialects.literals import literal
from ..dialects.sym import type_of
from ..dialects.verifier import verify
from ..driver.ir.text import Source
from ..errors import Error, ModelError, ShapeError
from ..runtime.signature import on_host
from .expectations import Expectations, small_numbers
from .instructions import Compile
from .scopes import Array


def _text(op: Operation, name: str) -> str:
    found = op.attributes.get(name)
    return found.data if isinstance(found, StringAttr) else str(literal(op.attributes, name, ""))


def _is_direct(op: Operation) -> bool:
    return op.dialect_name() == "check" or isinstance(op, CallOp)


@dataclass
class Outcome:
    """`failure` is `None` if the test passed. The times are in seconds."""

    name: str
    description: str
    failure: str | None = None
    compiling: float = 0.0
    running: float = 0.0


class Suite:
    """A module of tests: its functions with no arguments, no results and no leading `__`."""

    def __init__(
        self,
        source: Source,
        compile: Compile,
        expectations: Expectations,
        read_weights: Callable[[ModuleOp], Any] | None = None,
    ) -> None:
        with source.quoting():
            verify(module := source.parse())
        self._source, self._module = source, module
        self._weights = read_weights(module) if read_weights else {}
        self._compile, self._expect = compile, expectations
        self._functions = {x.sym_name.data: x for x in module.ops if isinstance(x, FuncOp)}
        self._compiled: dict[str, Callable[..., Any]] = {}
        self.tests = [
            name
            for name, x in self._functions.items()
            if x.body.blocks and not name.startswith("__")
            if not x.function_type.inputs.data and not x.function_type.outputs.data
        ]

    def missing_features(self) -> list[str]:
        """Those of the module's `target_features`, such as `"+avx2,+fma"`, that this CPU lacks."""
        wanted = [x.strip().lstrip("+") for x in _text(self._module, "target_features").split(",")]
        present = llvm.get_host_cpu_features()
        return [x for x in wanted if x and not x.startswith("-") and not present.get(x)]

    def run(self, name: str) -> Outcome:
        function = self._functions[name]
        outcome = Outcome(name, _text(function, "description"))
        values: dict[SSAValue, Array] = {}
        try:
            returned(function)
            for direct, ops in itertools.groupby(list(function.body.ops)[:-1], _is_direct):
                for step in ([op] for op in ops) if direct else [list(ops)]:
                    self._step(step, values, outcome)
        except Error as error:
            outcome.failure = self._source.diagnose(error).text()
        return outcome

    def _step(self, ops: list[Operation], values: dict[SSAValue, Array], outcome: Outcome) -> None:
        if _is_direct(op := ops[0]):
            with blaming(label_of(op)):
                found = self._direct(op, [values[x] for x in op.operands], outcome)
                _hold_types(results := op.results, found)
        else:
            program, operands, results = _outlined(ops)
            found = self._call(self._timed(program, outcome), map(values.get, operands), outcome)
        values.update(zip(results, found))

    def _timed(self, program: Program, outcome: Outcome) -> Callable[..., Any]:
        start = time.perf_counter()
        program.weights = self._weights
        executable = self._compile(program)
        outcome.compiling += time.perf_counter() - start
        return executable

    def _call(self, executable: Callable[..., Any], arrays: Any, outcome: Outcome) -> list[Array]:
        start = time.perf_counter()
        found = executable(*arrays)
        outcome.running += time.perf_counter() - start
        return list(map(on_host, found))

    def _callee(self, name: str, outcome: Outcome) -> Callable[..., Any]:
        if name not in self._compiled:
            if name not in self._functions or not self._functions[name].body.blocks:
                raise ModelError(f"there is no function @{name} with a body")
            kernels = [x.clone() for x in self._module.ops if isinstance(x, kernel.Func)]
            module = ModuleOp([self._functions[name].clone(), *kernels])
            self._compiled[name] = self._timed(Program(module), outcome)
        return self._compiled[name]

    def _direct(self, op: Operation, xs: list[Array], outcome: Outcome) -> list[Array]:
        match op:
            case check.Random():
                found = type_of(op.results[0])
                return [small_numbers(found.data[0], found.dtype, op.attrs.get("seed", 0))]
            case check.Call() | CallOp():
                name = op.callee.string_value() if isinstance(op, CallOp) else op.props.callee
                return self._call(self._callee(name, outcome), xs, outcome)
            case check.ExpectEq():
                failure = self._expect.equal(xs[0], xs[1], op.attrs.get("delta"))
            case check.ExpectMatmul():
                lhs = xs[1].T if op.attrs.get("transpose_lhs") else xs[1]
                rhs = xs[2].T if op.attrs.get("transpose_rhs") else xs[2]
                failure = self._expect.product(xs[0], lhs, rhs, xs[3] if xs[3:] else None)
            case _:
                return xs
        if failure:
            raise ModelError(failure)
        return []


def _hold_types(values: Sequence[SSAValue], arrays: Sequence[Array]) -> None:
    if len(values) != len(arrays):
        raise ModelError(f"expected {len(arrays)} results, found {len(values)}")
    for declared, array in zip(map(type_of, values), arrays):
        sizes = zip(declared.shape, array.shape)
        if (declared.rank, declared.dtype.numpy) != (array.ndim, array.dtype) or any(
            isinstance(dim, int) and dim != size for dim, size in sizes
        ):
            found = f"{array.dtype}{list(array.shape)}"
            raise ShapeError(f"a result is declared {declared.describe()}, but is {found}")


def _outlined(ops: Sequence[Operation]) -> tuple[Program, list[SSAValue], list[SSAValue]]:
    """A program of `ops`, with the values that are its inputs and those that are its outputs."""
    made = dict.fromkeys(x for op in ops for x in op.results)
    operands = list(dict.fromkeys(x for op in ops for x in outer_operands(op) if x not in made))
    inside = {x for op in ops for x in op.walk()}
    results = [x for x in made if any(use.operation not in inside for use in x.uses)]
    block = Block(arg_types=[x.type for x in operands])
    copies: dict[SSAValue, SSAValue] = dict(zip(operands, block.args))
    block.add_ops(op.clone(copies) for op in ops)
    inputs, outputs = ([f"{n}" for n in range(len(xs))] for xs in (operands, results))
    function = make_function("main", block, [copies[x] for x in results], inputs, outputs)
    return Program(ModuleOp([function])), operands, list(results)
