"""The messages of failures at run time, which `str.format` fills with the values at fault."""

import string

from ..errors import ModelError


def escape(text: str) -> str:
    """`text` as part of a template."""
    return text.replace("{", "{{").replace("}", "}}")


def check_template(template: str) -> None:
    """`{0}` and `{1}` are the two values, and `{2}` is help on the inputs' shapes."""
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ModelError(f"the message is no template: {error}") from None
    for _, name, spec, conversion in parts:
        if name not in (None, "0", "1", "2") or spec or conversion:
            raise ModelError("the only fields of a message are {0}, {1} and {2}")
