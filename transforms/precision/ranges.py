"""States in the IR what range a program's own weights have, since later passes see no weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.graph import Graph
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ..rewriting import replace
from .affine import Affine
from .products import products_of
from .views import Views

SEVEN_BITS = 64


@dataclass(frozen=True)
class WeightRangesPass(ModulePass):
    """Clips each i8 weight of a product to 7 bits, if that changes none of its `weights`.

    Models are often published so, since x86 without VNNI has a faster exact product for them.
    """

    name = "cinn-weight-ranges"

    weights: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """They are set from Python only."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found = (Affine.of(Views.behind(x.op.operands[1]).source) for x in products_of(op))
        for codes in dict.fromkeys(x.codes for x in found if x):
            weight = codes.owner
            if not isinstance(weight, cinn.Parameter) or type_of(codes).dtype is not DType.i8:
                continue
            array = self.weights.get(weight.props.name)
            if (
                array is not None
                and array.size
                and array.min() >= -SEVEN_BITS
                and array.max() <= SEVEN_BITS
            ):
                graph = Graph.before_op(weight)
                clipped = graph.emit(cinn.Parameter, **weight.attrs).clip(-SEVEN_BITS, SEVEN_BITS)
                replace(weight, [graph.value(clipped)])
