"""The xDSL context in which IR is parsed and passes run."""

from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.ir import Dialect

from ...dialects import all_dialects
from ..plugins import plugin_dialects


def _te() -> Dialect:
    from ...te.dialect import dialect

    return dialect()


def own_dialects() -> dict[str, Callable[[], Dialect]]:
    return all_dialects() | {"te": _te}


def new_context() -> Context:
    """Knows the dialects of anyshape, xDSL and plug-ins, and loads each at its first use."""
    from ...dialects.upstream import ElementwiseKind, TypeFunction

    context = Context()
    for name, factory in (plugin_dialects() | get_all_dialects() | own_dialects()).items():
        context.register_dialect(name, factory)
    context.load_attr_or_type(ElementwiseKind)
    context.load_attr_or_type(TypeFunction)
    return context
