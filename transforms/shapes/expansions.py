"""Runs a rule once for each distinct op, so that equal layers are inferred and decomposed once."""

from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import cinn
from ...dialects.base import flatten, location_of, nested_map
from ...dialects.derived import DerivedOp, check_call
from ...dialects.graph import Graph, Tensor
from ...dialects.interfaces import CompositeInterface, PrimitiveInterface
from ...dialects.pd import Composite
from ...errors import RULE_FAILURES, UnsupportedError, malformed_or_bug


def _run_rule(
    graph: Graph, kind: type[DerivedOp], arguments: list[Any], attrs: dict[str, Any]
) -> Any:
    try:
        if issubclass(kind, Composite):
            check_call(kind.decompose, [graph, *arguments], attrs)
            return kind.decompose(graph, *arguments, **attrs)
        if not issubclass(kind, cinn.Primitive):
            raise UnsupportedError("this op cannot stand in a graph")
        check_call(kind.infer, arguments, attrs)
        if issubclass(kind, cinn.Elementwise):
            arguments = graph.align(*arguments)
        elif kind is cinn.Reshape:
            return arguments[0].reshape(attrs["shape"])
        elif kind is cinn.Concat:
            return graph.concat(arguments, **attrs)
        elif kind is cinn.Contract:
            return graph.contract(
                attrs["spec"], *arguments, **{k: x for k, x in attrs.items() if k != "spec"}
            )
        if "shape" in attrs:
            graph.sizes([dim for dim in attrs["shape"] if dim not in graph.env.holes])
        return graph.emit(kind, *arguments, **attrs)
    except RULE_FAILURES as error:
        raise malformed_or_bug(f"the op on {arguments} with {attrs}", error) from error


def expand_op(graph: Graph, op: Operation, arguments: list[Tensor]) -> Any:
    """What an op whose rules are its own methods gives for these tensors."""
    if isinstance(op, CompositeInterface):
        return op.decompose(graph, *arguments, **op.attrs)
    if isinstance(op, PrimitiveInterface):
        return graph.emit_like(op, *arguments)
    raise UnsupportedError(
        "this op cannot stand in a graph\n"
        "  help: an op joins one through CompositeInterface or PrimitiveInterface"
    )


class _Expansion(NamedTuple):
    """A rule has added `ops` for `operands`, and given `found`."""

    operands: list[Tensor]
    ops: list[Operation]
    found: Any

    def repeat(self, graph: Graph, operands: list[Tensor]) -> Any:
        pairs = list(zip(self.operands, operands, strict=True))
        values: dict[SSAValue, SSAValue] = {
            old.value: new.value for old, new in pairs if old.value and new.value
        }
        for op in self.ops:
            graph.insert(op.clone(values)).location = location_of(graph.label)

        def result(x: Tensor) -> Tensor:
            passed_on = next((new for old, new in pairs if old is x), None)
            if passed_on is not None:
                return passed_on
            return Tensor(graph, x.type, x.value and values[x.value], x.data)

        return nested_map(result, [self.found])[0]


class Expansions:
    """A rule depends only on its attributes, on what is known of its operands, and on the facts."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[object, _Expansion] = {}

    def _facts(self) -> tuple[object, ...]:
        env = self._graph.env
        return env, env.prover, len(env.origins), len(env.ties)

    def expand(self, kind: type[DerivedOp], arguments: list[Any], attrs: dict[str, Any]) -> Any:
        """What an op without regions gives for these tensors: one tensor, or a sequence."""
        graph, operands = self._graph, flatten(arguments)
        is_own = kind.name.startswith("pd_op.") and not getattr(kind, "is_random", False)
        if not is_own or graph.gradient_rules is not None or graph.env.holes or graph.before:
            return _run_rule(graph, kind, arguments, attrs)
        sources = [id(x.value or x) for x in operands]

        def describe(x: Tensor) -> object:
            contents = None if x.data is None else repr(x.data.tolist())
            return x.type, contents, sources.index(id(x.value or x))

        forms = [tuple(x) if isinstance(x, list) else x for x in nested_map(describe, arguments)]
        key = kind, repr(attrs), *forms, (facts := self._facts())
        if (known := self._known.get(key)) is not None:
            return known.repeat(graph, operands)
        last = graph.block and graph.block.last_op
        found = _run_rule(graph, kind, arguments, attrs)
        found = found if isinstance(found, Tensor) else list(found or ())
        ops, op = [], graph.block and graph.block.last_op
        while op is not None and op is not last:
            ops.append(op)
            op = op.prev_op
        # A check names its own place, and a new size or fact makes the next expansion differ.
        if facts == self._facts() and all(isinstance(x, cinn.Primitive) for x in ops):
            self._known[key] = _Expansion(operands, ops[::-1], found)
        return found
