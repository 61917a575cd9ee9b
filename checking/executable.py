"""An executable that also runs each of its kernels alone, and holds it against the reference."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects import cinn, host, kernel
from ..dialects.base import label_of
from ..dialects.cinn.structure import outer_operands, yielded
from ..dialects.function import entry_function, graph_functions, input_specs, output_specs, returned
from ..dialects.graph.program import Program
from ..driver import compiler
from ..driver.builds import portable
from ..driver.builds.weights import Recipe
from ..driver.pass_names import Passes
from ..driver.pipeline import deep_recursion, run_passes
from ..driver.precision import Precision
from ..driver.targets import Target
from ..errors import Error, UnsupportedError
from ..lowering.groups import LowerGroupsPass, group_everything
from ..reference.interpreter import Interpreter, input_sizes, run_function
from ..runtime.dtypes import DType
from ..runtime.keys import KEY, Keys, SameKey
from ..runtime.signature import TensorSpec, as_input, on_host, order_arguments
from ..transforms.host.memory import home_of
from ..transforms.state import BindStatePass
from .bounds import wide
from .comparison import Comparison, difference, has_nan
from .findings import Excerpt, Finding
from .instructions import Instruction, Kernel
from .scopes import Array, Log, Scope, printable, write

DRIFT = {2: 5e-2, 4: 1e-3, 8: 1e-9}
"""By the bytes of a float: how far passes may move an output, relative to its largest element."""


def _weights(module: ModuleOp, given: Mapping[str, Array]) -> dict[str, Array]:
    """The weights that the graph in `module` reads, derived ones among them."""
    specs = list(dict.fromkeys(portable.weights_of(portable.snapshot(module))))
    derived = ModuleOp([x.clone() for x in module.ops if isinstance(x, cinn.Derive)])
    return {x.name: array for x, array in zip(specs, Recipe(specs, derived).prepare(given))}


class _Names(dict[SSAValue, str]):
    """Inputs, weights and outputs keep their names. A reshape has that of the memory it views."""

    def __init__(self, function: FuncOp) -> None:
        self._taken: set[str] = set()
        for value, spec in zip(function.body.block.args, input_specs(function)):
            self[value] = self._fresh(spec.name)
        self.weights: dict[str, str] = {}
        for op in function.walk():
            if isinstance(op, cinn.Parameter):
                if (name := op.props.name) not in self.weights:
                    self.weights[name] = self._fresh(name)
                self[op.results[0]] = self.weights[name]
        for value, spec in zip(map(home_of, returned(function)), output_specs(function)):
            self[value] = self.get(value) or self._fresh(spec.name)
        self._numbers = itertools.count()

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def __missing__(self, value: SSAValue) -> str:
        if (home := home_of(value)) not in self:
            self[home] = self._fresh(f"t{next(self._numbers)}")
        return self[home]


class CheckedExecutable:
    """Call it like an `Executable`. A fault does not stop a run: see `findings` afterwards."""

    def __init__(
        self,
        program: Program,
        target: Target,
        *,
        log: Log = True,
        threads: int | None = None,
        passes: Passes | None = None,
        seed: int | None = None,
    ) -> None:
        self._program, self._log, self._threads = program, log, threads
        # Each call is checked on its own, so state is handed in and out like any other tensor.
        target = replace(target, ragged=False)
        decomposition, self._passes = compiler.Steps.of(program, replace(target, state=()), passes)
        decomposition = [x for x in decomposition if not isinstance(x, BindStatePass)]
        self._target = replace(target, state=(), precision=Precision())
        self._primitives = compiler.primitives_of(program, decomposition)
        module = run_passes(self._passes, self._primitives.clone())
        if not graph_functions(module) or any(isinstance(x, host.Launch) for x in module.walk()):
            raise UnsupportedError("this program is lowered already, so it has no graph to check")
        with deep_recursion():
            group_everything(module)
        self._function = entry_function(module)
        self._weights = _weights(module, self._program.weights)
        lowered = run_passes([LowerGroupsPass()], module.clone())
        self._whole = self._compile(Program(lowered, self._program.weights))
        self._whole.reseed(seed)
        self._keys = Keys(seed)
        self._names = _Names(self._function)
        self._instructions = self._pair(lowered)
        self.findings: list[Finding] = []
        """The faults of the last call, the first one first."""

    def _compile(self, program: Program) -> Any:
        return compiler.executable_of(program, self._target, self._threads, passes=())

    def _pair(self, lowered: ModuleOp) -> dict[Operation, Instruction]:
        functions = {x.props.name: x for x in lowered.ops if isinstance(x, kernel.Func)}
        groups = [x for x in self._function.walk() if isinstance(x, cinn.Group)]
        launches = [x for x in lowered.walk() if isinstance(x, host.Launch)]
        kernels: dict[str, Kernel] = {}
        found: dict[Operation, Instruction] = {}
        for number, (group, launch) in enumerate(zip(groups, launches, strict=True)):
            name = launch.props.kernel
            code = kernels.setdefault(name, Kernel(functions[name], launch, self._compile))
            names = [self._names[x] for x in (*outer_operands(group), *group.results)]
            found[group] = Instruction(number, group, launch, code, names)
        return found

    @property
    def inputs(self) -> list[TensorSpec]:
        return self._whole.inputs

    @property
    def outputs(self) -> list[TensorSpec]:
        return self._whole.outputs

    @property
    def threads(self) -> int:
        return self._whole.threads

    @property
    def instructions(self) -> list[Instruction]:
        """One for each kernel launch, in the order of the program's text."""
        return list(self._instructions.values())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the executable without its checks."""
        self._whole.save(path)

    def export(self, path: str | os.PathLike[str], *args: Any, **options: Any) -> list[Any]:
        """Exports the executable without its checks."""
        return self._whole.export(path, *args, **options)

    def session(self, state: Any = None) -> NoReturn:
        raise UnsupportedError("a checked executable has no sessions; call it with its state")

    def _arrays(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        given = zip(self.inputs, order_arguments(self.inputs, args, named))
        arrays = [as_input(spec, on_host(x)) for spec, x in given]
        return self._keys.inserted(input_specs(self._function), arrays)

    def scope(self, /, *args: Any, **named: Any) -> Scope:
        """These inputs and the weights, for running instructions by hand."""
        arrays = self._arrays(args, named)
        tensors = {self._names[x]: array for x, array in zip(self._function.args, arrays)}
        tensors |= {self._names.weights[name]: x for name, x in self._weights.items()}
        return Scope(tensors, input_sizes(self._function, arrays))

    def __call__(self, /, *args: Any, **named: Any) -> tuple[Any, ...]:
        if len(args) == 1 and type(args[0]) is dict and not named:
            args, named = (), args[0]
        arrays = self._arrays(args, named)
        run = _Run(self, input_sizes(self._function, arrays))
        self.findings = run.findings
        stepwise = run.block(self._function.body.block, arrays)
        given = dict(zip((x.name for x in input_specs(self._function)), arrays))
        if KEY.name in given:
            self._whole._keys = SameKey(given[KEY.name])
        outputs = self._whole(*args, **named)
        found = list(map(on_host, outputs))
        if not any(x.kind == "diverges" for x in run.findings):
            for fault in filter(None, [self._joined(found, stepwise), self._moved(found, arrays)]):
                run.report(Finding("differs", fault))
        if not run.findings:
            write(self._log, f"{run.compared} kernel launches agree with the reference")
        elif self._log is not True and self._log is not False:
            warnings.warn(f"the accuracy check failed: {run.findings[0]}", stacklevel=2)
        return outputs

    def _drift(self, found: Sequence[Array], expected: Sequence[Array]) -> str | None:
        for spec, mine, theirs in zip(self.outputs, found, expected, strict=True):
            if mine.shape != theirs.shape:
                return f'"{spec.name}" has shape {list(mine.shape)}, not {list(theirs.shape)}'
            if (dtype := DType.of(mine.dtype)).is_float:
                scale = np.abs(wide(theirs)).max(initial=0, where=np.isfinite(theirs))
                tolerance = DRIFT[dtype.size] * scale
                wrong = ~np.isclose(wide(mine), wide(theirs), 0, tolerance, equal_nan=True)
            else:
                wrong = np.asarray(mine != theirs)
            if wrong.any():
                return f'in "{spec.name}", {difference(mine, theirs, wrong)}'
        return None

    def _joined(self, found: Sequence[Array], stepwise: Sequence[Array]) -> str | None:
        """Finds faults between kernels, such as two tensors in one buffer."""
        fault = self._drift(found, stepwise)
        return fault and f"the program differs from its own kernels, run one by one: {fault}"

    def _moved(self, found: Sequence[Array], arrays: Sequence[Array]) -> str | None:
        """Finds the first pass after which the reference itself gives other outputs."""

        def interpreted() -> Sequence[Array]:
            weights = _weights(module, self._program.weights)
            return run_function(entry_function(module), weights, arrays)

        module = self._primitives.clone()
        try:
            if not (drift := self._drift(found, expected := interpreted())):
                return None
        except UnsupportedError:
            return None
        for step in self._passes:
            run_passes([step], module)
            if not (fault := self._drift(changed := interpreted(), expected)):
                continue
            if not getattr(step, "may_round", False):
                return f"the pass {step.name} changes the results: {fault}"
            # One code that rounds the other way moves all that follows it.
            write(self._log, printable(f"note: {step.name} rounds as the model allows: {fault}"))
            expected = changed
        write(self._log, printable(f"note: each step is right, but roundings add up: {drift}"))
        return None


class _Run(Interpreter):
    """The reference follows the control flow and the sizes. Compiled code computes the tensors."""

    def __init__(self, owner: CheckedExecutable, sizes: dict[str, int]) -> None:
        super().__init__(owner._weights, sizes)
        self._owner, self.compared = owner, 0
        self.findings: list[Finding] = []

    def report(self, finding: Finding) -> None:
        self.findings.append(finding)
        write(self._owner._log, f"FAULT {finding}")

    def op(self, op: Operation) -> list[Array]:
        if not isinstance(op, cinn.Group):
            return super().op(op)
        instruction, log = self._owner._instructions[op], self._owner._log
        excerpt = Excerpt(op, {x: self.values[x] for x in outer_operands(op)}, dict(self.sizes))
        results = instruction.launch(list(excerpt.operands.values()), self.sizes, log)
        if any(x.instruction is instruction for x in self.findings):
            return results
        try:
            tf32 = self._owner._target.rounds_to_tf32
            comparison = Comparison(op, excerpt.operands, self.sizes, tf32)
        except UnsupportedError as error:
            write(log, printable(f"  note: not compared: {error}"))
            return results
        self.compared += 1
        if fault := comparison.fault(yielded(op.regions[0]), results):
            source = self._culprit(excerpt, comparison) if not self.findings else label_of(op)
            self.report(Finding("diverges", fault, instruction, source, excerpt))
        elif any(map(has_nan, results)) and (made := comparison.first_nan()):
            self.report(Finding("makes NaN", made[1], instruction, label_of(made[0]), excerpt))
        return results

    def _culprit(self, excerpt: Excerpt, comparison: Comparison) -> str:
        """Compiles more and more of a faulty group, to find the source op that first goes wrong."""
        lasts = {label_of(op): op for op in comparison.ops}
        for op in [x for x in comparison.ops if x in lasts.values()] if len(lasts) > 1 else ():
            program, arrays = excerpt.up_to(op)
            try:
                found = list(map(on_host, self._owner._compile(program)(*arrays)))
            except Error:
                break
            if comparison.fault(op.results, found):
                return label_of(op)
        return label_of(excerpt.group)
