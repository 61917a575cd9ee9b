"""Says which kernels run once for all calls of a `map`, and why the others run for each."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ...dialects import cinn, host
from ...dialects.base import label_of
from ...dialects.interfaces import role_of
from ...transforms.ragged.rows import RowAnalysis

_MAIN_ROLES = (cinn.Role.CONTRACTION, cinn.Role.OPAQUE, cinn.Role.REDUCTION)


def _why_apart(analysis: RowAnalysis, kernel: Operation) -> str:
    if isinstance(kernel.parent_op(), cinn.If | cinn.While):
        return "it stands in control flow"
    if isinstance(kernel, cinn.Attention):
        return "attention reads other rows of its call"
    ops = [x for x in kernel.walk() if role_of(x) and x.results[0] not in analysis.uniform]
    forms = map(analysis.form, sorted(ops, key=lambda x: role_of(x) not in _MAIN_ROLES))
    reasons = (x for x in forms if isinstance(x, str))
    return next(reasons, "it follows no merged product, so merging it would only add copies")


def merging_rows(function: FuncOp) -> list[dict[str, str]]:
    """A row for each launch of the fused `function`, in order."""
    analysis, rows = RowAnalysis(function), []
    for op in function.walk():
        if isinstance(op, cinn.Group | host.Launch):
            is_merged = isinstance(op.parent_op(), cinn.Merged)
            runs = "once for all calls" if is_merged else "for each call"
            why = "" if is_merged else _why_apart(analysis, op)
            rows.append({"place": label_of(op), "runs": runs, "why": why})
    return rows
