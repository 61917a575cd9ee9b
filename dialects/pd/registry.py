"""Turns a decomposition into an op.

    @op
    def scale(g: Graph, x: Tensor, factor: Tensor, *, bias: float = 0.0) -> Tensor: ...

After the graph come the operands, each a tensor, a list of tensors or `None`; keyword-only
parameters are the attributes. Running the function gives the op's shapes and its primitives.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

from xdsl.ir import SSAValue
from xdsl.irdl import traits_def

from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import ShapeEnv
from ..base import flatten, nested_map
from ..derived import DerivedOp, check_call, define_op, signature_of
from ..effects import PureUnlessBinding
from ..graph import Graph, Tensor
from ..interfaces import CompositeInterface, HasDecomposition
from ..literals import symbols_in
from ..sym import TensorType, type_of

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Composite(DerivedOp, CompositeInterface):
    """A composite whose rule is the static method `decompose(graph, *operands, **attrs)`.

    Its IRDL definition and its constructor follow from that signature.
    """

    traits = traits_def(PureUnlessBinding())
    decompose: Callable[..., Any]
    is_random: ClassVar[bool] = False
    """Whether two equal ops may give different results."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "name") and cls.decompose is not CompositeInterface.decompose:
            signature = signature_of(cls.decompose)
            _, *parameters = signature.parameters.values()
            one_result = signature.return_annotation is Tensor
            traits = [HasDecomposition()]
            cls.declare(parameters, one_result=one_result, is_composite=True, traits=traits)

    @classmethod
    def infer_types(cls, arguments: list[Any], attrs: dict[str, Any]) -> list[TensorType]:
        """A size that is new in the results is left as `?`, for the next inference to name."""
        check_call(cls.decompose, [None, *arguments], attrs)
        graph = Graph(ShapeEnv())
        known = symbols_in((*attrs.values(), *(type_of(x).shape for x in flatten(arguments))))
        graph.env.origins = dict.fromkeys(known, "a size of an operand")
        found = cls.decompose(graph, *nested_map(partial(_tensor, graph), arguments), **attrs)
        return [
            TensorType.of([n if dx.symbols(n) <= known else None for n in x.shape], x.dtype)
            for x in flatten([found])
        ]


def _tensor(graph: Graph, value: SSAValue) -> Tensor:
    """`value` in `graph`, with its contents if it is a constant, as a shape or an axis often is."""
    op = value.owner
    if isinstance(op, Composite) and not op.operands and len(op.results) == 1:
        return flatten([op.decompose(graph, **op.attrs)])[0]
    return Tensor(graph, type_of(value))


OPS: dict[str, type[Composite]] = {}


def register(name: str, rule: Callable[..., Any], implied: tuple[str, ...] = ()) -> None:
    """Defines `pd_op.<name>`. Attributes in `implied` are read from the result's type."""
    if name in OPS:
        raise ValueError(f"pd_op.{name} is defined twice")
    members = {"decompose": staticmethod(rule), "implied": implied, "__doc__": rule.__doc__}
    OPS[name] = define_op(f"pd_op.{name}", Composite, **members)


def random_op(rule: Rule) -> Rule:
    """Like `op`, for a rule that may call `new_key`."""
    OPS[op(rule).__name__.removesuffix("_")].is_random = True
    return rule


def op(rule: Rule) -> Rule:
    """Defines the op that is named like `rule`, less a trailing underscore."""
    register(rule.__name__.removesuffix("_"), rule)
    return rule
