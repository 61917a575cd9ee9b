"""A fused program as a list of steps, for a report: what each does, and which others it reads."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn, host
from ...dialects.base import label_of
from ...dialects.cinn.reduction import parse_spec
from ...dialects.cinn.structure import outer_operands, yielded
from ...dialects.function import input_specs, output_specs
from ...dialects.graph.program import print_module
from ...dialects.interfaces import PrimitiveInterface
from ...dialects.sym import type_of
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...transforms.host.memory import home_of

Step = dict[str, Any]

_FREE = (cinn.Role.VIEW, cinn.Role.SOURCE)


def _touched(x: SSAValue, kernel: Operation) -> Dim:
    """How many elements of `x` the kernel reads. A slice or a gather may need few of them."""
    total, size = 0, type_of(x).size
    for use in x.uses:
        op = use.operation
        if op is not kernel and op.parent_op() is not kernel:
            continue
        if isinstance(op, cinn.Gather) and use.index == 0:
            total += op.type.size
        elif isinstance(op, PrimitiveInterface) and op.role is cinn.Role.VIEW:
            total += _touched(op.results[0], kernel)
        else:
            return size
    return dx.minimum(total, size)


def _work(kernel: Operation) -> tuple[Dim, Dim]:
    """The bytes that must be read and written at least once, and the flops of matrix products."""
    moved = sum(_touched(x, kernel) * type_of(x).dtype.size for x in outer_operands(kernel))
    moved += sum(type_of(x).size * type_of(x).dtype.size for x in kernel.results)
    flops: Dim = 0
    for op in kernel.walk():
        if isinstance(op, cinn.Contract):
            labels = "".join(parse_spec(op.attrs["spec"])[:2])
            sizes = dict(zip(labels, (n for x in op.operands for n in type_of(x).shape)))
            flops += 2 * dx.product(sizes.values())
    return moved, flops


class Outline:
    """`launches` are those of `steps` that run a kernel, and `work` has their bytes and flops."""

    def __init__(self, function: FuncOp) -> None:
        self.steps: list[Step] = []
        self.launches: list[Step] = []
        self.work: list[tuple[Dim, Dim]] = []
        self._makers: dict[SSAValue, int] = {}
        self._inputs: dict[SSAValue, Any] = dict(
            zip(function.body.block.args, input_specs(function))
        )
        self._outputs = list(zip(yielded(function.body.block), output_specs(function)))
        self._block(function.body.block, 0)
        self._add_outputs(only_ready=False)

    def _add_outputs(self, only_ready: bool) -> None:
        """An output follows the step that makes it, which keeps its edge short."""
        for x, spec in list(self._outputs):
            if not only_ready or home_of(x) in self._makers:
                self._outputs.remove((x, spec))
                self._add("output", spec.name, [x], [], 0)["types"] = [type_of(x).describe()]

    def _maker(self, x: SSAValue) -> int | None:
        """An input appears just before its first use, which keeps its edges short."""
        if (x := home_of(x)) in self._inputs and x not in self._makers:
            self._add("input", self._inputs[x].name, [], [x], 0)
        return self._makers.get(x)

    def _add(self, kind: str, label: str, reads: Any, makes: Any, depth: int) -> Step:
        sources = sorted({n for n in list(map(self._maker, reads)) if n is not None})
        self._makers |= dict.fromkeys(makes, len(self.steps))
        types = [type_of(x).describe() for x in makes]
        self.steps.append(
            {"kind": kind, "label": label, "reads": sources, "types": types, "depth": depth}
        )
        return self.steps[-1]

    def _launch(self, op: cinn.Group | host.Launch, depth: int) -> None:
        step = self._add("kernel", label_of(op), outer_operands(op), op.results, depth)
        inner = [x for x in op.walk() if isinstance(x, PrimitiveInterface)]
        step["ops"] = [
            [x.name.partition(".")[2], x.type.describe(), label_of(x), x.role in _FREE]
            for x in inner
        ]
        step["why"] = op.attrs.get("why") or "its author made it a kernel"
        step["group"] = print_module(op)
        self.launches.append(step)
        self.work.append(_work(op))

    def _block(self, block: Block, depth: int) -> None:
        for op in block.ops:
            name = op.name.partition(".")[2]
            if isinstance(op, cinn.Group | host.Launch):
                self._launch(op, depth)
            elif isinstance(op, cinn.Bind):
                self._add("control", f"bind {op.attrs['symbol']}", op.operands, [], depth)
            elif isinstance(op, cinn.Assert):
                self._add("control", f"check: {op.attrs['message']}", op.operands, [], depth)
            elif isinstance(op, cinn.If | cinn.While):
                for title, region in zip((name, "else"), op.regions):
                    self._add("control", title, op.operands, region.block.args, depth)
                    self._block(region.block, depth + 1)
                last = [x for region in op.regions for x in yielded(region)]
                self._add("control", f"end {name}", last, op.results, depth)
            if op.results and not depth:
                self._add_outputs(only_ready=True)
