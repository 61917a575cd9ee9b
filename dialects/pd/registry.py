"""Turns a decomposition into an op.

    @op
    def scale(g: Graph, x: Tensor, factor: Tensor, *, bias: float = 0.0) -> Tensor: ...

After the graph come the operands, each a tensor, a list of tensors or `None`; keyword-only
parameters are the attributes. Running the function gives the op's shapes and its primitives.
"""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from xdsl.irdl import traits_def

from ..base import Op, define_op
from ..cinn.primitive import check_call
from ..effects import PureUnlessBinding

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Composite(Op):
    traits = traits_def(PureUnlessBinding())
    decompose: ClassVar[Callable[..., Any]]
    """`(graph, *operands, **attrs)`: a tensor, or a sequence of them."""

    def check(self) -> None:
        check_call(type(self).decompose, [None, *self.arguments], self.attrs)


OPS: dict[str, type[Composite]] = {}


def register(name: str, rule: Callable[..., Any], implied: tuple[str, ...] = ()) -> None:
    """Defines `pd_op.<name>`. Attributes in `implied` are read from the result's type."""
    if name in OPS:
        raise ValueError(f"pd_op.{name} is defined twice")
    members = {"decompose": staticmethod(rule), "implied": implied, "__doc__": rule.__doc__}
    OPS[name] = define_op(f"pd_op.{name}", Composite, **members)


def op(rule: Rule) -> Rule:
    """Defines the op that is named like `rule`, less a trailing underscore."""
    register(rule.__name__.removesuffix("_"), rule)
    return rule
