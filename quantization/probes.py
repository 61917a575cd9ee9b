"""Copies of a program that take more inputs or give other outputs, to measure it with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects.function import (
    BUFFERS,
    IN_PLACE,
    INPUTS,
    OUTPUTS,
    entry_function,
    input_specs,
)
from ..dialects.graph.program import Program
from ..dialects.literals import Literal
from ..dialects.sym import TensorType
from ..driver import compiler
from ..driver.targets import target_named
from ..runtime.dtypes import DType
from ..runtime.executable import Executable
from ..transforms.rewriting import remove_unused
from .layers import Array


class Probe:
    """A pure function: what the model keeps as state is an input and an output like any other."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module.clone()
        self._function = entry_function(self.module)
        self._inputs = [x.name for x in input_specs(self._function)]
        for name in (BUFFERS, IN_PLACE):
            self._function.attributes.pop(name, None)

    def add_input(self, shape: Sequence[int]) -> SSAValue:
        """An f32 input, after all others."""
        block = self._function.body.block
        self._inputs.append(f"anyshape.probe.{len(block.args)}")
        return block.insert_arg(TensorType.of(shape, DType.f32), len(block.args))

    def set_outputs(self, values: Sequence[SSAValue]) -> None:
        terminator = self._function.body.block.last_op
        assert terminator is not None
        terminator.operands = values
        self._function.attributes[OUTPUTS] = Literal.of([f"out_{n}" for n in range(len(values))])

    def compile(
        self, weights: Mapping[str, Array], threads: int | None, storage: str | None = None
    ) -> Executable:
        """`storage` is the option `weights` of `anyshape.compile`."""
        self._function.attributes[INPUTS] = Literal.of(self._inputs)
        self._function.update_function_type()
        remove_unused(self.module)
        program = Program(self.module, weights)  # pyright: ignore[reportArgumentType]
        return compiler.executable_of(program, target_named(weights=storage), threads)
