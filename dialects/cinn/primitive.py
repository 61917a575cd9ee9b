"""The base of the primitives: each holds its shape rule, its meaning and its role in fusion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from xdsl.traits import OpTrait

from ...errors import ShapeError
from ..derived import DerivedOp, check_call, signature_of
from ..interfaces import FusionRole, HasShapeRule, PrimitiveInterface, Role
from ..sym import TensorType, type_of


class Primitive(DerivedOp, PrimitiveInterface):
    """A primitive whose rules are static methods of the operands, then the attributes by keyword.

    Its IRDL definition and its constructor follow from the signature of `infer`.
    """

    role: ClassVar[Role]  # pyright: ignore[reportIncompatibleMethodOverride]
    in_memory: ClassVar[tuple[int, ...]] = ()  # pyright: ignore[reportIncompatibleMethodOverride]
    infer: Callable[..., Any]
    compute: Callable[..., Any]
    requirements: Callable[..., Any] = staticmethod(lambda *types, **attrs: ())
    reference: Callable[..., Any]
    gradient: Callable[..., Any]
    track: Callable[..., Any] | None = None
    """`(*arrays, **attrs)`: the result's contents, from object arrays of numbers and sizes."""
    commutes_with_wrapping: ClassVar[bool] = False
    """Whether wrapping its integer operands first changes nothing in its wrapped result."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "name") and cls.infer is not PrimitiveInterface.infer:
            traits: list[OpTrait] = [HasShapeRule()]
            if isinstance(cls.role, Role):
                traits.append(FusionRole(cls.role, cls.in_memory))
            parameters = list(signature_of(cls.infer).parameters.values())
            cls.declare(parameters, one_result=True, is_composite=False, traits=traits)

    @classmethod
    def infer_types(cls, arguments: list[Any], attrs: dict[str, Any]) -> list[TensorType]:
        check_call(cls.infer, arguments, attrs)
        return [cls.infer(*map(type_of, arguments), **attrs)]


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
