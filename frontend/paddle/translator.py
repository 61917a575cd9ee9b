"""A script, not a module: has Paddle translate a `.pdmodel` to the JSON of Paddle 3.

    python translator.py MODEL.pdmodel PROGRAM.json NAMES.json

It runs in a process of its own, since Paddle aborts on some damaged files. `NAMES.json` lists the
stored weights, those that no op reads too.

Paddle's translator drops some of what its executor reads, so the old program is first rewritten to
one that means the same to both.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle  # pyright: ignore[reportMissingImports]

core: Any = paddle.base.core  # pyright: ignore


class Site:
    """An op of a `ProgramDesc`, and its place."""

    def __init__(self, block: Any, position: int) -> None:
        self.block, self.position, self.op = block, position, block.op(position)

    def variable(self, name: str) -> Any:
        return self.block.find_var_recursive(name.encode())

    def shape(self, slot: str) -> list[int]:
        return self.variable(self.op.input(slot)[0]).shape()

    def has(self, slot: str) -> bool:
        return slot in self.op.input_names() and bool(self.op.input(slot))

    def temporary(self, role: str, dtype: Any) -> str:
        name = f"{self.op.output_arg_names()[0]}.{self.op.id()}.{role}"
        self.block.var(name.encode()).set_dtype(dtype)
        return name

    def produce(self, slot: str, kind: str, dtype: Any, inputs: list[str], **attrs: Any) -> None:
        """The operand in `slot` becomes the result of a new op `kind`."""
        op = self.block._insert_op(self.position)
        op.set_type(kind)
        op.set_output("Out", [result := self.temporary(f"{slot}.{op.id()}", dtype)])
        if inputs:
            op.set_input("X", inputs)
            op.set_output("XShape", [self.temporary(f"{slot}.{op.id()}.shape", dtype)])
        else:
            op._set_attr("dtype", int(dtype))
        for name, value in attrs.items():
            (op._set_scalars_attr if name == "values" else op._set_attr)(name, value)
        op.check_attrs()
        op.infer_shape(self.block)
        self.op.set_input(slot, [result])
        self.position += 1

    def pass_through(self, slot: str, kind: str, **attrs: Any) -> None:
        """Puts the op `kind` between the operand in `slot` and this op."""
        (source,) = self.op.input(slot)
        self.produce(slot, kind, self.variable(source).dtype(), [source], **attrs)

    def become(self, kind: str, slots: dict[str, str] | None = None, **attrs: Any) -> None:
        """`slots` renames operands. An attribute of `None` is removed."""
        self.op.set_type(kind)
        for old, new in (slots or {}).items():
            if self.has(old):
                self.op.set_input(new, self.op.input(old))
            self.op.remove_input(old)
        for name, value in attrs.items():
            self.op.remove_attr(name)
            if value is not None:
                self.op._set_attr(name, value)
        self.op.check_attrs()


def _broadcast_from_axis(site: Site) -> None:
    """`axis` is where the axes of the operand of lower rank start."""
    axis, ranks = site.op.attr("axis"), {slot: len(site.shape(slot)) for slot in "XY"}
    low, high = sorted(ranks, key=ranks.__getitem__)
    missing = ranks[high] - ranks[low] - axis
    if axis != -1 and missing > 0 and ranks[low]:
        site.pass_through(low, "unsqueeze2", axes=list(range(ranks[low], ranks[low] + missing)))
    if missing >= 0:
        site.op._set_attr("axis", -1)


def _reduce_all(site: Site) -> None:
    name = "dim" if site.op.has_attr("dim") else "axis"
    if site.op.attr("reduce_all") and (rank := len(site.shape("X"))):
        site.op.remove_attr(name)
        site.op._set_attr(name, list(range(rank)))


def _interpolate(site: Site) -> None:
    """The method decides, whatever the op's name. The first version has one scale for both axes."""
    scale = site.op.attr("scale")
    if isinstance(scale, float):
        scale = [scale, scale] if scale > 0 else []
    site.become(f"{site.op.attr('interp_method')}_interp_v2", scale=scale or None)


def _fill(site: Site) -> None:
    """`str_value` is exact, where `value` is an f32."""
    op = site.op
    if (
        not op.has_attr("str_value")
        or not (text := op.attr("str_value"))
        or site.has("ValueTensor")
    ):
        return
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    op._set_float32_attr("value", number)
    dtype = core.VarDesc.VarType(op.attr("dtype"))
    if op.attr("value") != number and dtype.name in ("INT32", "INT64", "FP64"):
        attrs = {"shape": [1], "values": [core.Scalar(number)]}
        site.produce("ValueTensor", "assign_value", dtype, [], **attrs)


def _flatten(site: Site) -> None:
    """To a matrix, whose rows are the axes before `axis`."""
    axis, rank = site.op.attr("axis"), len(site.shape("X"))
    site.pass_through("X", "unsqueeze2", axes=[0, rank + 1])
    site.pass_through("X", "flatten_contiguous_range", start_axis=axis + 1, stop_axis=rank + 1)
    site.become("flatten_contiguous_range", axis=None, start_axis=0, stop_axis=axis)


def _expand(site: Site) -> None:
    slots = {"ExpandTimes": "RepeatTimes", "expand_times_tensor": "repeat_times_tensor"}
    site.become("tile", slots, repeat_times=site.op.attr("expand_times") or None, expand_times=None)


def _suppress(site: Site) -> None:
    for slot in ("Index", "NmsRoisNum"):
        if slot not in site.op.output_names():
            site.op.set_output(slot, [site.temporary(slot, core.VarDesc.VarType.INT32)])
    site.become("multiclass_nms3")


_REWRITES: dict[str, Callable[[Site], None]] = {
    **{
        f"{method}_interp{version}": _interpolate
        for method in ("nearest", "bilinear", "bicubic")
        for version in ("", "_v2")
    },
    "fill_constant": _fill,
    "flatten2": _flatten,
    "expand": _expand,
    "top_k": lambda site: site.become("top_k_v2"),
    "multiclass_nms": _suppress,
}
_BROADCASTING = ("elementwise_", "less_", "greater_", "equal", "not_equal")
_LAST_UNLESS_FIRST = ("_interp", "_interp_v2", "group_norm", "temporal_shift")
"""These take any layout but NCHW for channels-last."""


def _mend(site: Site) -> None:
    op, kind = site.op, site.op.type()
    if kind.endswith("quantize_linear") and op.has_attr("bit_length") and not op.has_attr("qmax"):
        op._set_attr("qmax", 2 ** (op.attr("bit_length") - 1) - 1)
    op.check_attrs()  # It fills in the defaults.
    for name in ("data_layout", "data_format"):
        is_open = op.has_attr(name) and op.attr(name) == "AnyLayout"
        if is_open and kind.endswith(_LAST_UNLESS_FIRST):
            op._set_attr(name, "NHWC")
    if kind in _REWRITES:
        _REWRITES[kind](site)
    elif kind.startswith(_BROADCASTING) and op.has_attr("axis"):
        _broadcast_from_axis(site)
    elif op.has_attr("reduce_all"):
        _reduce_all(site)


def translate(source: str, target: str, listing: str) -> None:
    description = core.ProgramDesc(Path(source).read_bytes())
    blocks = list(map(description.block, range(description.num_blocks())))
    stored = {
        x.name()
        for block in blocks
        for x in block.all_vars()
        if x.persistable() and x.type() == core.VarDesc.VarType.DENSE_TENSOR
    }
    Path(listing).write_text(json.dumps(sorted(stored)))
    known = {x.type for x in paddle.base.framework.get_all_op_protos()}  # pyright: ignore
    for block in blocks:
        for position in reversed(range(block.op_size())):
            if block.op(position).type() in known:
                _mend(Site(block, position))
    core.serialize_pir_program(core.pir.translate_to_pir(description), target)


if __name__ == "__main__":
    translate(*sys.argv[1:])
