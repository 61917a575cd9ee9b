"""The xDSL context in which IR is parsed and passes run."""

from xdsl.context import Context
from xdsl.dialects import get_all_dialects

from ..dialects import all_dialects
from .plugins import plugin_dialects


def new_context() -> Context:
    """Knows the dialects of anyshape, xDSL and plug-ins, and loads each at its first use."""
    context = Context()
    for name, factory in (plugin_dialects() | get_all_dialects() | all_dialects()).items():
        context.register_dialect(name, factory)
    return context
