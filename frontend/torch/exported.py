"""Imports the programs that `torch.export` makes."""

import logging
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.utils._sympy.printers import PythonPrinter

from ...dialects.graph.program import Program
from ...errors import ModelError, UnsupportedError
from ..weights import MIN_DEFERRED, DataFile, DeferredArray
from .archive import hollowed
from .decompositions import for_export
from .expansion import expanded
from .guards import Guards
from .importer import Importer, body_of, traced
from .internals import assume_sizes_from, shape_env_of
from .sizes import expression
from .tensors import TensorCopy, check_tensor

Elements: TypeAlias = Callable[[str, torch.Tensor], DeferredArray]
"""From the name of a parameter or a buffer, and its tensor, to where its elements are."""

_ASSUMED_LEAST = 2
"""Tracing supposes that a dynamic size is at least this, but the program holds below it too."""


def read_exported(path: Path) -> Program:
    """The program in a file that `torch.export.save` wrote."""
    with path.open("rb") as file:
        real = DataFile(path)
        if not zipfile.is_zipfile(file):
            raise ModelError(f"{path}: this is not a file that torch.export.save wrote")
        log = logging.getLogger("torch.export")
        silent, log.disabled = log.disabled, True
        try:
            with warnings.catch_warnings(action="ignore"):
                hollow = hollowed(file) if real.size >= MIN_DEFERRED else None
                file.seek(0)
                exported = torch.export.load(hollow.archive if hollow else file)
        except Exception as error:
            raise ModelError(f"{path}: PyTorch cannot read this program: {error}") from None
        finally:
            log.disabled = silent
    # A loaded program has lost this, and would get guards from PyTorch's tests of contiguity.
    assume_sizes_from(exported.graph_module, _ASSUMED_LEAST)

    def elements(name: str, tensor: torch.Tensor) -> DeferredArray:
        if hollow and name in hollow.records:
            return hollow.weight(real, name, tensor)
        return TensorCopy(tensor)

    return import_exported(exported, f"{path}: ", elements)


def _traced_guards(exported: ExportedProgram) -> dict[str, str]:
    """The guards of the tracing in this process: each as recorded, and over the sizes that remain.

    A size that turned out to equal another has been replaced by it in the inputs' shapes.
    """
    env, text = shape_env_of(exported.graph_module), PythonPrinter().doprint
    return {text(x.expr): text(env.replace(x.expr)) for x in env.guards} if env else {}


def _decomposed(exported: ExportedProgram, source: str) -> tuple[ExportedProgram, Graph]:
    """The program whose signature the graph has, and that graph."""
    for guard in exported._guards_code:
        if "._base." in guard:
            raise UnsupportedError(
                f"{source}the guard {guard} is about a tensor that an example input is a view of"
                "\n  help: export with example.clone()"
            )
    # Whatever a node cannot be traced alone for, the whole trace handles or reports.
    with suppress(Exception):
        return exported, expanded(exported.graph_module)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return (whole := exported.run_decompositions(for_export())), whole.graph
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise UnsupportedError(f"{source}PyTorch cannot decompose the program: {cause}") from error


def _gradient_stops(exported: ExportedProgram) -> Callable[[Node], bool]:
    """Decomposing drops `detach` and `no_grad`, but each new node says which old one it is from."""
    switch = torch.ops.higher_order.wrap_with_set_grad_enabled
    enabling = {x.name for x in exported.graph.nodes if x.target is switch and x.args[0]}

    def stops(source: Any) -> bool:
        is_switch = source.target == switch.name() and source.name not in enabling
        return (
            is_switch
            or source.target.startswith(("aten.detach", "aten.normal."))
            or any(map(stops, source.from_node))
        )

    return lambda node: any(map(stops, node.meta.get("from_node", ())))


def import_exported(
    exported: ExportedProgram,
    source: str = "",
    elements: Elements = lambda _, tensor: TensorCopy(tensor),
) -> Program:
    guards, earlier = exported._guards_code, _traced_guards(exported)
    stops_gradient = _gradient_stops(exported)
    exported, graph = _decomposed(exported, source)
    later = [now for guard, now in _traced_guards(exported).items() if guard not in earlier]
    signature = exported.graph_signature
    kept = OutputKind.USER_OUTPUT, OutputKind.BUFFER_MUTATION
    if changed := [x.target for x in signature.output_specs if x.kind not in kept]:
        names = ", ".join(map(str, changed))
        raise UnsupportedError(f"{source}the program changes {names} in place; return new values")
    graph.eliminate_dead_code()
    importer = Importer(source)
    importer.stops_gradient = stops_gradient
    given = _bind_inputs(importer, exported, graph, elements)
    _require_guards(importer, exported, graph, [*guards, *later], given)
    if refused := importer.attempt(body_of(graph)):
        reasons = ", ".join(sorted(set(refused.values())))
        raise UnsupportedError(f"{source}these ops are not supported: {reasons}")
    outputs: Any = graph.output_node().args[0]
    values = [
        (spec.target, importer.output(x))
        for spec, x in zip(signature.output_specs, outputs)
        if x is not None
    ]
    buffers = {
        str(target): x for target, x in values if target in signature.buffers_to_mutate.values()
    }
    return importer.b.build([x for target, x in values if target not in buffers], buffers=buffers)


def _bind_inputs(
    importer: Importer, exported: ExportedProgram, graph: Graph, elements: Elements
) -> list[Any]:
    """Gives the values of the caller's inputs."""
    nodes = graph.find_nodes(op="placeholder")
    specs = dict(zip(nodes, exported.graph_signature.input_specs, strict=True))
    given = [node for node, spec in specs.items() if spec.kind is InputKind.USER_INPUT]
    for size in (n for node in given for n in getattr(traced(node), "shape", ())):
        importer.sizes.name_symbols(size)
    importer.name_sizes([node for node in given if isinstance(traced(node), torch.Tensor)])
    stored = {**exported.state_dict, **exported.constants}
    changed = set(exported.graph_signature.buffers_to_mutate.values())
    for node, spec in sorted(specs.items(), key=lambda pair: pair[1].target in changed):
        value, name = traced(node), str(spec.target or node.name)
        with importer.b.at(f'{importer.source}"{name}"'):
            if node in given and isinstance(value, torch.Tensor | torch.SymInt):
                importer.input(node)
                _require_ranges(importer, exported, node)
            elif node in given:
                importer.values[node] = value  # Tracing fixed it.
            elif not isinstance(tensor := stored.get(name), torch.Tensor):
                raise UnsupportedError("an input that is not a tensor is not supported")
            elif name in changed:
                check_tensor(tensor)
                importer.values[node] = importer.b.buffer(name, elements(name, tensor))
            elif node.users:
                check_tensor(tensor)
                importer.values[node] = importer.b.constant(elements(name, tensor), name=name)
    return [importer.values[node] for node in given]


def _require_guards(
    importer: Importer, exported: ExportedProgram, graph: Graph, guards: list[str], given: list[Any]
) -> None:
    call: Any = exported.module_call_graph[0].signature
    args, named = call.in_spec.unflatten(given)
    known = {"flat_args": given, "kwargs": named, **dict(zip(call.forward_arg_names or (), args))}
    arguments = defaultdict(lambda: args, known | named)  # Any other name is that of `*args`.
    numbers = {
        str(expression(traced(node))): importer.values[node]
        for node in graph.find_nodes(op="placeholder")
        if isinstance(traced(node), torch.SymInt)
    }
    with importer.b.at(f"{importer.source}torch.export"):
        Guards(importer.b, numbers | importer.sizes.by_name() | {"L": arguments}).require(guards)


def _require_ranges(importer: Importer, exported: ExportedProgram, node: Node) -> None:
    """The trace is only right for the sizes that it was exported for."""
    if isinstance(number := traced(node), torch.SymInt):
        allowed = exported.range_constraints.get(expression(number))
        bounds = {">=": allowed.lower, "<=": allowed.upper} if allowed else {}
        guards = [f"{node.name} {sign} {n}" for sign, n in bounds.items() if n.is_Integer]
        Guards(importer.b, {node.name: importer.values[node]}).require(guards)
    for axis, size in enumerate(getattr(traced(node), "shape", ())):
        if (allowed := exported.range_constraints.get(expression(size))) is None:
            continue
        dim, reason = importer.sizes.find(size), f"axis {axis} was exported for sizes"
        if (low := int(allowed.lower)) > _ASSUMED_LEAST:
            importer.b.op("ensure_at_least", size=dim, least=low, message=f"{reason} from {low}")
        if allowed.upper.is_Integer:
            high = int(allowed.upper)
            importer.b.op("ensure_at_least", size=high, least=dim, message=f"{reason} up to {high}")
