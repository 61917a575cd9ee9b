"""Finds passes and pipelines by name: those of anyshape, of plug-ins and of xDSL."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..errors import InputError, UnsupportedError
from . import pipeline
from .plugins import plugin_passes

_FROM_XDSL = {
    "cse": "Shares equal ops that have no effects.",
    "dce": "Removes ops that have no effects and no uses.",
}
"""The passes of xDSL that act on anyshape's ops. Its others can be named too."""


def _whole_cpu(cpu: str = "host") -> list[ModulePass]:
    return [
        *pipeline.to_primitives(),
        *pipeline.cpu_optimisations(cpu),
        *pipeline.cpu_lowering(cpu),
    ]


PIPELINES: dict[str, Callable[..., list[ModulePass]]] = {
    "to-primitives": pipeline.to_primitives,
    "cpu-optimise": pipeline.cpu_optimisations,
    "cpu-lower": pipeline.cpu_lowering,
    "cpu-pipeline": _whole_cpu,
    "cuda-optimise": pipeline.cuda_optimisations,
    "cuda-lower": pipeline.cuda_lowering,
}


def _options(maker: Callable[..., Any]) -> dict[str, Any]:
    """Those that text can set."""
    parameters = inspect.signature(maker).parameters
    return {name: x.default for name, x in parameters.items() if x.kind is x.POSITIONAL_OR_KEYWORD}


def _passes(spec: ArgSpec) -> list[ModulePass]:
    if spec.name in PIPELINES:
        given = spec.normalize_parameter_names().parameters
        for name, values in given.items():
            if name not in _options(PIPELINES[spec.name]) or len(values) != 1:
                raise ValueError(f"expected {_usage(spec.name, PIPELINES[spec.name])}")
        return PIPELINES[spec.name](**{name: values[0] for name, values in given.items()})
    if own := pipeline.own_passes().get(spec.name):
        return [own.from_spec(spec)]
    if factory := (plugin_passes() | get_all_passes()).get(spec.name):
        return [factory().from_spec(spec)]
    known = [*pipeline.own_passes(), *_FROM_XDSL, *plugin_passes(), *PIPELINES]
    close = difflib.get_close_matches(spec.name, known, 1)
    hint = f"did you mean {close[0]}?" if close else f"the passes are {', '.join(known)}"
    raise UnsupportedError(f"there is no pass {spec.name}\n  help: {hint}")


Passes: TypeAlias = str | ModulePass | Sequence[str | ModulePass]


def named_passes(names: Passes) -> list[ModulePass]:
    """The passes for texts such as `"cinn-pack-weights{bytes=64}"` or `"cse,cpu-optimise"`.

    An instance of a pass stands for itself.
    """
    found = []
    for text in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
        if isinstance(text, ModulePass):
            found.append(text)
            continue
        if not isinstance(text, str):
            raise InputError(f"a pass is a name or an instance of a ModulePass, not {text!r}")
        try:
            specs = list(parse_pipeline(text))
        except ArgSpecParseError as error:
            raise UnsupportedError(str(error).strip()) from None
        for spec in specs:
            try:
                found += _passes(spec)
            except ValueError as error:
                raise UnsupportedError(f"{spec.name}: {error}") from None
    return found


def _usage(name: str, maker: Callable[..., Any]) -> str:
    options = [
        f"{key.replace('_', '-')}={'...' if x is inspect.Parameter.empty else str(x).lower()}"
        for key, x in _options(maker).items()
    ]
    return f"{name}{{{' '.join(options)}}}" if options else name


def listing() -> Iterator[str]:
    """The lines of a list of passes and pipelines, with their options and defaults."""
    plugged = {name: factory() for name, factory in plugin_passes().items()}
    yield "Passes:"
    for name, kind in (plugged | pipeline.own_passes()).items():
        summary = (inspect.getdoc(kind) or "").partition("\n")[0]
        yield f"  {_usage(name, kind)}\n      {summary}"
    for name, summary in _FROM_XDSL.items():
        yield f"  {name}\n      {summary}"
    yield "\nPipelines:"
    for name, maker in PIPELINES.items():
        yield f"  {_usage(name, maker)}\n      {','.join(x.name for x in maker())}"
