"""The IR that an executable keeps, so that it can be compiled again for another machine.

It is the graph of primitives after optimisation. Its weights are the executable's own, packed or
folded as they are, so an artifact needs no second copy of them.
"""

from xdsl.dialects.builtin import ModuleOp

from ...dialects import cinn
from ...dialects.graph.program import Program, print_module
from ...runtime.artifact import Artifact
from ...runtime.signature import TensorSpec
from ...transforms.fusion.groups import dissolve
from ..ir.files import parse_program


def snapshot(module: ModuleOp) -> ModuleOp:
    """A copy of `module` in which derived weights are plain ones."""
    return ModuleOp([op.clone() for op in module.ops if not isinstance(op, cinn.Derive)])


def weights_of(graph: ModuleOp) -> list[TensorSpec]:
    return [
        TensorSpec(name, x.type.dtype.numpy, x.type.shape)
        for x in graph.walk()
        if isinstance(x, cinn.Parameter)
        for name in x.names
    ]


def text_of(graph: ModuleOp) -> str:
    """Groups are left out, since what to fuse is for the compiler that reads this to decide."""
    for group in [x for x in graph.walk() if isinstance(x, cinn.Group)]:
        dissolve(group)
    return print_module(graph, locations=True)


def program_of(artifact: Artifact, name: str) -> Program:
    """The program of an artifact that was read from `name`."""
    program = parse_program(artifact.image.program, f"{name}/program.mlir")
    program.weights = {x.name: array for x, array in zip(artifact.image.weights, artifact.weights)}
    return program
