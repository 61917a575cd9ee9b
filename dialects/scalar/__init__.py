"""The kernel IR in memory: typed expressions, and the statements that store them.

The `kernel` dialect is its printed form.
"""

from .bodies import (
    Barrier,
    Body,
    Call,
    Let,
    Loop,
    Operand,
    Pointer,
    Scratch,
    Statement,
    Store,
    Stored,
    When,
    dims_in,
    map_body,
    map_dims,
    map_values,
    nest,
    read_in,
    spatial_axes,
    statements,
    substitute_body,
    values_in,
    written_in,
)
from .conditions import Condition, above, all_of, at_least, at_most, below
from .expressions import (
    AXIS_SIGIL,
    Access,
    Apply,
    Axes,
    Buffer,
    Choose,
    Const,
    Index,
    Interleave,
    Load,
    Operandish,
    Prefetch,
    Reduce,
    Scalar,
    StoreThrough,
    apply,
    axes_in,
    axis,
    choose,
    const,
    identity,
    index_value,
    lazy_select,
    load,
    number,
    reduce,
    reduce_axes,
    select,
)
from .opcodes import (
    ACROSS,
    ATOMICS,
    COMBINERS,
    COMPARISONS,
    LoopKind,
    MemorySpace,
    Opcode,
    ReduceKind,
)
from .traversal import eager_args, replace_nodes, rewrite, substitute, walk, without_cast

__all__ = [
    "ACROSS", "ATOMICS", "AXIS_SIGIL", "COMBINERS", "COMPARISONS", "Access", "Apply", "Axes",
    "Barrier", "Body", "Buffer", "Call", "Choose", "Condition", "Const", "Index", "Interleave",
    "Let", "Load", "Loop", "LoopKind", "MemorySpace", "Opcode", "Operand", "Operandish", "Pointer",
    "Prefetch", "Reduce", "ReduceKind", "Scalar", "Scratch", "Statement", "Store", "StoreThrough",
    "Stored", "When", "above", "all_of", "apply", "at_least", "at_most", "axes_in", "axis",
    "below", "choose", "const", "dims_in", "eager_args", "identity", "index_value", "lazy_select",
    "load", "map_body", "map_dims", "map_values", "nest", "number", "read_in", "reduce",
    "reduce_axes", "replace_nodes", "rewrite", "select", "spatial_axes", "statements",
    "substitute", "substitute_body", "values_in", "walk", "without_cast", "written_in",
]  # fmt: skip
