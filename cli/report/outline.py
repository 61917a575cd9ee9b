"""A fused program as a list of steps, for a report: what each does, and which others it reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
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
from .edges import edge_reasons
from .places import block_of, layer_of, names_in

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


def flops_of(root: Operation) -> Dim:
    """Those of the matrix products in `root`."""
    flops: Dim = 0
    for op in root.walk():
        if isinstance(op, cinn.Contract | cinn.SoftmaxContract):
            labels = "".join(parse_spec(op.props.spec)[:2])
            sizes = dict(zip(labels, (n for x in op.operands for n in type_of(x).shape)))
            flops += 2 * dx.product(sizes.values())
    return flops


def _work(kernel: Operation) -> tuple[Dim, Dim]:
    """The bytes that must be read and written at least once, and the flops."""
    moved = sum(_touched(x, kernel) * type_of(x).dtype.size for x in outer_operands(kernel))
    moved += sum(type_of(x).size * type_of(x).dtype.size for x in kernel.results)
    return moved, flops_of(kernel)


def _identity(op: Mapping[str, Any]) -> tuple[str, str, str]:
    return op["name"], op["type"], op["place"]


class Outline:
    """`launches` are those of `steps` that run a kernel, and `work` has their bytes and flops."""

    def __init__(self, function: FuncOp) -> None:
        self.steps: list[Step] = []
        self.launches: list[Step] = []
        self.binds: list[Step] = []
        self.work: list[tuple[Dim, Dim]] = []
        self._makers: dict[SSAValue, int] = {}
        self._inputs: dict[SSAValue, Any] = dict(
            zip(function.body.block.args, input_specs(function))
        )
        self._outputs = list(zip(yielded(function.body.block), output_specs(function)))
        self._groups: dict[int, Operation] = {}
        self._block(function.body.block, 0)
        self._add_outputs(only_ready=False)
        self._disown_shared_ops()
        planned = {n: self.steps[n].pop("why") for n in self._groups}
        reasons = edge_reasons([x["reads"] for x in self.steps], self._groups, planned)
        for (producer, user), reason in reasons.items():
            self.steps[user]["reasons"][producer] = reason

    def _disown_shared_ops(self) -> None:
        """Equal ops are merged under the first one's label, and then repeated in many groups.

        A node also spans groups if its own ops are spread over them, and then it has work in each.
        """
        owners: dict[str, list[Step]] = {}
        for step in self.launches:
            for label in dict.fromkeys(op["place"] for op in step["ops"]):
                owners.setdefault(label, []).append(step)
        copies = Counter(key for step in self.launches for key in set(map(_identity, step["ops"])))
        for step in self.launches:
            own = {step["label"], *(x["place"] for x in step["ops"] if copies[_identity(x)] == 1)}
            blocks = set(map(block_of, own)) - {""}
            for op in step["ops"]:
                place = op["place"]
                is_near = block_of(place) in blocks if blocks else owners[place][0] is step
                if place not in own and not is_near:
                    op["place"] = ""
            step["layer"] = layer_of(step["label"])
            step["names"] = list({x: 0 for op in step["ops"] for x in names_in(op["place"])})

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
        step = {"kind": kind, "label": label, "reads": sources, "types": types, "depth": depth}
        self.steps.append(step | {"reasons": {}})
        return self.steps[-1]

    def _launch(self, op: cinn.Group | host.Launch, depth: int) -> None:
        step = self._add("kernel", label_of(op), outer_operands(op), op.results, depth)
        inner = [x for x in op.walk() if isinstance(x, PrimitiveInterface)]
        step["ops"] = [
            {
                "name": x.name.partition(".")[2],
                "type": x.type.describe(),
                "place": label_of(x),
                "free": x.role in _FREE,
            }
            for x in inner
        ]
        step["why"] = op.attrs.get("why") or "its author made it a kernel"
        step["group"] = print_module(op)
        self._groups[len(self.steps) - 1] = op
        self.launches.append(step)
        self.work.append(_work(op))

    def _control(self, op: cinn.If | cinn.While, depth: int) -> None:
        """The head of each region has the step that decides it, and the step after its last."""
        name = op.name.partition(".")[2]
        for x in outer_operands(op):  # So that no input appears inside.
            self._maker(x)
        for title, region in zip((name, "else"), op.regions):
            head = self._add("control", title, op.operands, region.block.args, depth)
            self._block(region.block, depth + 1)
            tests = [op.condition, *yielded(region)[:1]] if name == "while" else [op.condition]
            conditions = [n for n in map(self._maker, tests) if n is not None]
            head |= {"conditions": conditions, "stop": len(self.steps), "place": label_of(op)}
        last = [x for region in op.regions for x in yielded(region)]
        self._add("control", f"end {name}", last, op.results, depth)

    def _merged(self, op: cinn.Merged, depth: int) -> None:
        body = op.body.block
        self._add("control", "once for all calls", op.operands, body.args, depth)
        self._block(body, depth + 1)
        self._add("control", "for each call", yielded(body), op.results, depth)

    def _block(self, block: Block, depth: int) -> None:
        for op in block.ops:
            if isinstance(op, cinn.Group | host.Launch):
                self._launch(op, depth)
            elif isinstance(op, cinn.Bind):
                step = self._add("control", f"bind {op.props.symbol}", op.operands, [], depth)
                step |= {"symbol": str(op.props.symbol), "place": label_of(op)}
                self.binds.append(step)
            elif isinstance(op, cinn.Assert):
                self._add("control", f"check: {op.props.message}", op.operands, [], depth)
            elif isinstance(op, cinn.If | cinn.While):
                self._control(op, depth)
            elif isinstance(op, cinn.Merged):
                self._merged(op, depth)
            if op.results and not depth:
                self._add_outputs(only_ready=True)
