"""The base of the primitives: each holds its shape rule, its meaning and its role in fusion."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar

from xdsl.irdl import traits_def
from xdsl.traits import Pure

from ...errors import ModelError, ShapeError
from ...shape_infer.constraints import Requirement
from ..base import Op, nested_map
from ..sym import TensorType, type_of


class Role(enum.Enum):
    """What fusion may do with a primitive."""

    MEMORY = "lies in memory before the run"
    SOURCE = "costs nothing, and reads nothing"
    VIEW = "only changes the index"
    GUARDED = "chooses between operands by the index"
    ELEMENTWISE = "does a little work for each element"
    REDUCTION = "reads many elements for each"
    CONTRACTION = "is scheduled as a matrix product"
    OPAQUE = "has loops of its own"


class Primitive(Op):
    """An op with one result. Its rules take the operands, then the attributes by keyword."""

    traits = traits_def(Pure())
    role: ClassVar[Role]
    in_memory: ClassVar[tuple[int, ...]] = ()
    """The operands that are indexed by data, and so cannot be fused."""

    infer: ClassVar[Callable[..., TensorType]]
    """`(*types, **attrs)`: the result's type."""
    compute: ClassVar[Callable[..., Any]]
    """`(index, *operands, **attrs)`: one element. If opaque, `(out, ...)` gives statements."""
    track: Callable[..., Any] | None = None
    """`(*arrays, **attrs)`: the result's contents, from object arrays of numbers and sizes."""
    requirements: Callable[..., Iterable[Requirement]] | None = None
    """`(*types, **attrs)`: what must hold of the sizes, beyond what `infer` checks."""
    reference: Callable[..., Any] | None = None
    """`(*arrays, **attrs)`: the result in NumPy, for a primitive outside `cinn_op`."""

    @property
    def type(self) -> TensorType:
        return type_of(self.results[0])

    def check_signature(self) -> None:
        if len(self.results) != 1:
            raise ModelError(f"expected one result, found {len(self.results)}")
        check_call(type(self).infer, self.arguments, self.attrs)

    def check(self) -> None:
        self.check_signature()
        types = [self.type, *map(type_of, self.operands)]
        # Until shapes are inferred, one size may have two spellings.
        if any(None in t.shape for t in types) or not _is_checked(self):
            return
        found = type(self).infer(*nested_map(type_of, self.arguments), **self.attrs)
        if found != self.type:
            raise ShapeError(f"the result is {found.describe()}, not {self.type.describe()}")


CHECKED = "sym.checked"
"""Marks a function whose shapes are inferred and whose requirements have become checks."""


def _is_checked(op: Any) -> bool:
    while op is not None and CHECKED not in op.attributes:
        op = op.parent_op()
    return op is not None


_signature = cache(inspect.signature)


def check_call(rule: Callable[..., Any], arguments: list[Any], attrs: dict[str, Any]) -> None:
    """Checks that `rule` takes these operands and attributes."""
    try:
        _signature(rule).bind(*arguments, **attrs)
    except TypeError as error:
        raise ModelError(str(error).replace("keyword argument", "attribute")) from None


def same_dtype(*types: TensorType) -> None:
    if len({t.dtype for t in types}) > 1:
        found = " and ".join(t.describe() for t in types)
        raise ShapeError(f"operands must have one element type, but are {found}")


def same_shape(*types: TensorType) -> None:
    if len({t.shape for t in types}) > 1:
        found = " and ".join(t.describe() for t in types)
        raise ShapeError(f"operands must have one shape, but are {found}")


def per_axis(x: TensorType, **lists: Any) -> None:
    for name, values in lists.items():
        if not isinstance(values, tuple) or len(values) != x.rank:
            raise ShapeError(f"{name} must have an entry for each axis of {x.describe()}")
