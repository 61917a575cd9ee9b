"""What anyshape offers to xDSL's own tools. Nothing heavy is imported until it is used."""

from functools import partial

from xdsl.passes import ModulePass
from xdsl.universe import Universe

from .ir.context import own_dialects

_PASSES = (
    "import-upstream",
    "pd-bind-io",
    "pd-infer-shapes",
    "pd-decompose",
    "cinn-grad",
    "cinn-drop-gradient-marks",
    "cinn-bind-state",
    "cinn-merge-products",
    "cinn-narrow-weights",
    "cinn-bf16-products",
    "cinn-integer-products",
    "cinn-encode-weights",
    "cinn-canonicalize",
    "cinn-fold-constants",
    "cinn-hoist-invariants",
    "cinn-winograd",
    "cpu-planar-windows",
    "cpu-prepare-operands",
    "cinn-pack-weights",
    "cinn-group-experts",
    "cinn-select-experts",
    "cinn-merge-calls",
    "cinn-outline-layers",
    "cinn-unroll-repeats",
    "cinn-raise-attention",
    "cinn-key-ranges",
    "cinn-append-in-loops",
    "cinn-op-fusion",
    "cinn-fuse-rows",
    "cinn-fuse-checks",
    "cinn-fuse-padding",
    "cpu-fuse-transposed-results",
    "cinn-fusion-merge",
    "cinn-lower-groups",
    "host-update-in-place",
    "host-plan-memory",
    "host-results-to-arguments",
    "cpu-schedule",
    "kernel-to-loops",
    "host-to-loops",
    "cpu-legalize",
    "native-to-upstream",
    "te-unschedule",
    "cinn-data-parallel",
    "cuda-raise-attention",
    "cuda-op-fusion",
    "cuda-fuse-attention",
    "cuda-schedule",
    "cuda-to-loops",
)


def _load(name: str) -> type[ModulePass]:
    from .pipeline import own_passes

    return own_passes()[name]


UNIVERSE = Universe(
    all_dialects=own_dialects(), all_passes={name: partial(_load, name) for name in _PASSES}
)
