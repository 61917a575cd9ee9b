"""What a checked run finds, and the small programs that show it again."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import cinn
from ..dialects.cinn.structure import GroupKind
from ..dialects.graph.program import Program, print_module
from ..dialects.sym import symbols_used, type_of
from ..errors import InputError, UnsupportedError
from ..runtime.files import WriteError, replacing_together
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import DimExpr
from ..transforms.fusion.groups import body_of
from .instructions import Instruction, program_of, size_array, size_type
from .scopes import Array, printable

_MARK = b"// A reproducer from anyshape.\n"
"""Ends both of its files, so that only another reproducer replaces them unasked."""


@dataclass(frozen=True)
class Excerpt:
    """A group, with the operands and sizes that it had in a run."""

    group: cinn.Group
    operands: Mapping[SSAValue, Array]
    sizes: Mapping[str, int]

    def whole(self) -> tuple[Program, list[Array]]:
        """A program of the group alone, which stays one kernel, and its inputs."""
        *ops, terminator = self.group.body.block.ops
        attrs = self.group.attrs
        if self.group.group_kind is GroupKind.FUSED:
            attrs["kind"] = GroupKind.PINNED
        return self._program(ops, terminator.operands, attrs)

    def up_to(self, op: Operation) -> tuple[Program, list[Array]]:
        """A program of the ops that `op` needs, which gives its result, and its inputs."""
        ops = body_of(self.group)
        needed = {op}
        for x in reversed(ops):
            needed.update(y.owner for y in x.operands if x in needed and y.owner in ops)  # pyright: ignore[reportArgumentType]
        return self._program([x for x in ops if x in needed], op.results, {})

    def _program(
        self, ops: Sequence[Operation], results: Sequence[SSAValue], attrs: Mapping[str, object]
    ) -> tuple[Program, list[Array]]:
        dims = [dim for x in self.operands for dim in type_of(x).shape]
        used = frozenset().union(*map(symbols_used, ops), *map(dx.symbols, dims))
        hidden = sorted(used - set(map(str, dims)))
        carriers = [size_type(DimExpr.symbol(name)) for name in hidden]
        block = Block(arg_types=[*(x.type for x in self.operands), *carriers])
        copies: dict[SSAValue, SSAValue] = dict(zip(self.operands, block.args))
        body = Block([op.clone(copies) for op in ops])
        body.add_op(cinn.Yield.make([copies[x] for x in results]))
        types = [x.type for x in results]
        group = cinn.Group.make((), types, attrs, self.group.location, [Region(body)])
        block.add_op(group)
        arrays = [*self.operands.values(), *(size_array(self.sizes[name]) for name in hidden)]
        return program_of(block, group.results), arrays


@dataclass(frozen=True)
class Finding:
    """A fault of a run. `source` is the op of the model to blame, if one is.

    `kind` is "diverges" or "makes NaN" for a kernel, and "differs" for the program as a whole.
    """

    kind: str
    message: str
    instruction: Instruction | None = None
    source: str | None = None
    _excerpt: Excerpt | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if (found := self.instruction) is None:
            return printable(self.message)
        lines = [f"{self.source}: kernel {found.number}, {found.kernel}, {self.kind}"]
        lines[0] += f": {self.message}"
        lines += [
            f"  note: the kernel also computes {x}" for x in found.sources if x != self.source
        ]
        return "\n".join(map(printable, lines))

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Writes the kernel's group to an `.mlir` file, and its inputs beside it as `.npz`."""
        if self._excerpt is None:
            raise UnsupportedError("no single kernel is at fault, so there is no reproducer")
        program, arrays = self._excerpt.whole()
        named = Path(path).suffix.lower() == ".mlir"
        code = Path(path) if named else Path(f"{os.fspath(path)}.mlir")
        inputs = code.with_suffix(".npz")
        for file in [inputs] if named else [inputs, code]:
            if file.exists() and not _is_reproducer(file):
                raise InputError(
                    f"{file}: the reproducer would replace this file; choose another name"
                )
        header = "".join(f"// {line}\n" for line in str(self).split("\n"))
        text = header + print_module(program.module, locations=True)
        try:
            with replacing_together(inputs, code) as (new_inputs, new_code):
                Path(new_code).write_bytes(text.encode() + _MARK)
                with open(new_inputs, "wb") as file:
                    np.savez(file, **{f"in_{n}": x for n, x in enumerate(arrays)})  # pyright: ignore[reportArgumentType]
                with zipfile.ZipFile(new_inputs, "a") as archive:
                    archive.comment = _MARK
        except WriteError as error:
            raise InputError(str(error)) from None
        return code, inputs


def _is_reproducer(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(_MARK), os.SEEK_END)
        return file.read() == _MARK
    return False
