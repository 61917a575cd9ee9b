"""Writes out each turn of a `cinn_op.repeat`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.base import label_of, location_of
from ...dialects.cinn.repeats import repeats_in
from ...dialects.function import graph_functions
from ...dialects.limits import check_op_count
from ...dialects.literals import to_attribute


def _specialise(op: Operation, turn: int, labels: dict[str, str]) -> None:
    """Gives a copy of the first turn's op the weight, the location and the message of `turn`."""
    if (label := labels.get(label_of(op))) is not None:
        op.location = location_of(label)
    if isinstance(op, cinn.Parameter) and op.varies:
        op.properties["name"] = to_attribute(op.names[turn])
        del op.properties["later"]
    elif isinstance(op, cinn.Assert) and op.props.message in labels:
        op.properties["message"] = to_attribute(labels[op.props.message])


def _unroll(start: cinn.Repeat, layer: list[Operation], end: cinn.EndRepeat) -> None:
    block, count, carried = start.parent, start.props.count, start.props.carried
    assert block is not None
    check_op_count(count * len(layer))
    values, results = start.operands[:carried], []
    copies: dict[SSAValue, SSAValue] = {}
    for turn in range(count):
        own = start.operands[carried + turn :: count]
        copies = dict(zip(start.results, [*values, *own], strict=True))
        labels = {row[0]: row[turn] for row in start.attrs.get("labels", ())}
        for op in layer:
            block.insert_op_before(copy := op.clone(copies), start)
            for inner in copy.walk() if copy.regions else (copy,):
                _specialise(inner, turn, labels)
        handed_on = [copies.get(x, x) for x in end.operands]
        values, results = handed_on[:carried], results + handed_on
    # Past the end, a value of the layer is that of its last turn.
    for old, new in [*zip(end.results, results, strict=True), *copies.items()]:
        old.replace_all_uses_with(new)
    for op in (end, *reversed(layer), start):
        block.erase_op(op)


def unroll_repeats(module: ModuleOp) -> None:
    for function in graph_functions(module):
        for found in list(repeats_in(function.body.block)):
            _unroll(*found)


@dataclass(frozen=True)
class UnrollRepeatsPass(ModulePass):
    """The inverse of `cinn-outline-layers`."""

    name = "cinn-unroll-repeats"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        unroll_repeats(op)
