"""What passes ask of an op in a graph. An IRDL op of any dialect joins a model through these.

As in `xdsl.interfaces`, each is a base class that carries a trait.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, OpTrait, Pure

from ..errors import ShapeError, UnsupportedError
from ..shape_infer.constraints import Requirement, ShapeEnv
from .base import expect, label_of, verifying
from .properties import Props
from .sym import TensorType, type_of
from .xdsl_internals import QuickOperation

if TYPE_CHECKING:
    from .graph import Graph

CHECKED = "sym.checked"
"""Marks a function whose shapes are inferred and whose requirements have become checks."""


class Role(enum.Enum):
    """What fusion may do with a primitive."""

    MEMORY = "lies in memory before the run"
    SOURCE = "costs nothing, and reads nothing"
    VIEW = "only changes the index"
    ENCODING = "is decoded inside the kernel that reads it, and never stored"
    GUARDED = "chooses between operands by the index"
    ELEMENTWISE = "does a little work for each element"
    REDUCTION = "reads many elements for each"
    CONTRACTION = "is scheduled as a matrix product"
    OPAQUE = "has loops of its own"


@dataclass(frozen=True)
class FusionRole(OpTrait):
    """`in_memory` has the operands that are indexed by data, and so cannot be fused."""

    role: Role
    in_memory: tuple[int, ...] = ()


class GraphOp(QuickOperation):
    """An op over tensors, whose rules are called as `rule(*arguments, **attrs)`."""

    @property
    def props(self) -> Props:
        return Props(self)

    @property
    def attrs(self) -> dict[str, Any]:
        """Rules that are methods read their op's properties, and so take no keywords."""
        return {}

    @property
    def arguments(self) -> list[Any]:
        return list(self.operands)


class HasDecomposition(OpTrait):
    """The trait of `CompositeInterface`."""


class CompositeInterface(GraphOp):
    """An op that `pd-decompose` replaces by others. Its shapes follow from theirs."""

    traits = traits_def(HasDecomposition())

    def decompose(self, graph: Graph, /, *operands: Any, **attrs: Any) -> Any:
        """A tensor of `graph`, or a list of them, from those that stand for the operands."""
        raise UnsupportedError(f"{self.name} has no `decompose`")


def _has_final_types(op: Operation) -> bool:
    """Until its function's shapes are inferred, one size may have two spellings."""
    outer = op.parent_op()
    while outer is not None and not outer.has_trait(IsolatedFromAbove):
        outer = outer.parent_op()
    if outer is None or isinstance(outer, FuncOp | ModuleOp):
        return outer is not None and CHECKED in outer.attributes
    return True


class HasShapeRule(OpTrait):
    """The trait of `PrimitiveInterface`. It holds the result's type against the rule."""

    def verify(self, op: Operation) -> None:
        assert isinstance(op, PrimitiveInterface)
        with verifying(op):
            expect(len(op.results) == 1, f"expected one result, found {len(op.results)}")
            types, attrs = list(map(type_of, op.operands)), op.attrs
            if not _has_final_types(op):
                return
            expect(not any(None in t.shape for t in (op.type, *types)), "a size is still `?`")
            if (found := op.infer(*types, **attrs)) != op.type:
                raise ShapeError(f"the result is {found.describe()}, not {op.type.describe()}")
            env = ShapeEnv()
            for dim in found.shape:
                env.refute(Requirement(dim, ">=", 0, "a size must not be negative"))
            for need in op.requirements(*types, **attrs):
                env.refute(need)


class PrimitiveInterface(GraphOp):
    """A pure op with one result, which stays in the graph until it is fused and lowered."""

    traits = traits_def(HasShapeRule(), Pure())

    def infer(self, *types: Any, **attrs: Any) -> TensorType:
        """The result's type for operands of these types, or a `ShapeError`."""
        raise UnsupportedError(f"{self.name} has no `infer`")

    def requirements(self, *types: Any, **attrs: Any) -> Iterable[Requirement]:
        """What must hold of the sizes, beyond what `infer` checks."""
        return ()

    def compute(self, index: Any, /, *operands: Any, **attrs: Any) -> Any:
        """The element at `index`. An opaque op gets its output instead, and gives statements."""
        raise UnsupportedError(f"{self.name} has no `compute`")

    def gradient(self, grad: Any, result: Any, /, *operands: Any, **attrs: Any) -> Sequence[Any]:
        """For each operand, its share of `grad`, the gradient of `result`; or `None` for zero.

        All are tensors of a `Graph`. Shares that nothing needs are removed afterwards.
        """
        raise UnsupportedError(f"{self.name} has no gradient")

    def reference(self, *arrays: Any, **attrs: Any) -> Any:
        """The result in NumPy, for the interpreter."""
        raise UnsupportedError(f"{label_of(self)}: {self.name} has no `reference` to interpret")

    @property
    def role(self) -> Role:
        trait = self.get_trait(FusionRole)
        return trait.role if trait else Role.ELEMENTWISE

    @property
    def in_memory(self) -> tuple[int, ...]:
        trait = self.get_trait(FusionRole)
        return trait.in_memory if trait else ()

    @property
    def type(self) -> TensorType:
        return type_of(self.results[0])


class Accumulate(NamedTuple):
    """A share of a gradient that is mostly zero, as a function that adds it to a total."""

    add_to: Callable[[Any], Any]


def role_of(owner: Operation | Block) -> Role | None:
    """The role of what defines a value, if that is a primitive."""
    return owner.role if isinstance(owner, PrimitiveInterface) else None
