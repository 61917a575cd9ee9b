"""A plug-in: the op `series.difference`, and a pass that cancels it against a running sum."""

from dataclasses import dataclass

import numpy as np
from anyshape import ShapeError
from anyshape.dialects import cinn
from anyshape.dialects.sym import TensorType
from anyshape.shape_infer.constraints import Requirement
from anyshape.transforms.rewriting import graph_before, remove_dead, replace
from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import Universe


class Difference(cinn.Primitive):
    """Each element less the one before it along `axis`, which gets shorter by one."""

    name = "series.difference"
    role = cinn.Role.ELEMENTWISE

    @staticmethod
    def infer(x, *, axis):
        if axis not in range(x.rank):
            raise ShapeError(f"axis {axis} is out of range for {x.describe()}")
        return TensorType.of([n - 1 if a == axis else n for a, n in enumerate(x.shape)], x.dtype)

    @staticmethod
    def requirements(x, *, axis):
        yield Requirement(x.shape[axis], ">=", 1, "a series must not be empty")

    @staticmethod
    def compute(index, x, *, axis):
        return x[[i + 1 if a == axis else i for a, i in enumerate(index)]] - x[index]

    @staticmethod
    def reference(x, *, axis):
        return np.diff(x, axis=axis)


@dataclass(frozen=True)
class CancelPass(ModulePass):
    """Replaces the differences of a running sum of integers by the integers."""

    name = "series-cancel"

    def apply(self, ctx, op):
        for x in [x for x in op.walk() if isinstance(x, Difference)]:
            scan, axis = x.operands[0].owner, x.attrs["axis"]
            summed = isinstance(scan, cinn.Scan) and scan.attrs == {"kind": "sum", "axis": axis}
            if summed and x.type.dtype.is_integer:  # Floats would round differently.
                graph = graph_before(x)
                rest = graph.wrap(scan.operands[0]).narrow(axis, 1, x.type.shape[axis])
                replace(x, [graph.value(rest)])
        remove_dead(op.body.block)


UNIVERSE = Universe(
    all_dialects={"series": lambda: Dialect("series", [Difference])},
    all_passes={CancelPass.name: lambda: CancelPass},
)
