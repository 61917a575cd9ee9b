"""The private parts of PyTorch that the importer and the backend use.

`pyproject.toml` bounds the version by the newest that they were checked against.
"""

from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd as core_aten_decompositions
from torch._decomp import get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import symbolic_convert
from torch._export.utils import _get_shape_env_from_gm as shape_env_of
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext, detect_fake_mode
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import make_fx

__all__ = [
    "HigherOrderOperator", "OpOverload", "OutputType", "TracingContext", "aot_module_simplified",
    "check", "core_aten_decompositions", "detect_fake_mode", "enable_python_dispatcher",
    "get_decompositions", "make_boxed_func", "make_fx", "shape_env_of", "split_joint_graph",
    "sym_log2", "sym_sqrt", "symbolic_convert", "unset_fake_temporarily",
]  # fmt: skip

check = torch._check
sym_sqrt, sym_log2 = torch._sym_sqrt, torch._sym_log2  # pyright: ignore[reportAttributeAccessIssue]


def storage_of(x: torch.Tensor) -> int:
    """Equal for tensors that share memory, even for traced ones, which have no address."""
    return x.untyped_storage()._cdata


def split_joint_graph(*args: Any, **named: Any) -> Any:
    """Only training needs the partitioner, which is slow to import."""
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return min_cut_rematerialization_partition(*args, **named)


def assume_sizes_from(module: torch.fx.GraphModule, least: int) -> None:
    """Lets further tracing suppose that each size of an input is at least `least`."""
    if (env := shape_env_of(module)) is None:
        return
    for node in module.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta.get("val"), "shape", ()):
            known = env.var_to_range.get(size.node.expr) if isinstance(size, torch.SymInt) else None
            if known is not None and known.lower < least <= known.upper:
                env.var_to_range[size.node.expr] = type(known)(least, known.upper)
