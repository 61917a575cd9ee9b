"""What the label of an op says: its names in the source model, and its layer."""

import re


def names_in(label: str) -> list[str]:
    """The quoted names, and a value's number as Paddle has it."""
    return [quoted or number for quoted, number in re.findall(r'"([^"]+)"|(%\d+)', label)]


def layer_of(label: str) -> str:
    """The importer's word for it, or else the path in the name of an ONNX node."""
    found = re.search(r' in "/?([^"]*)"$', label) or re.search(
        r'node (?:for )?"/?([^"]*)/[^"/]*"$', label
    )
    return found[1] if found else ""


def block_of(label: str) -> str:
    """The layer up to its first number, such as `model.layers.3`."""
    found = re.match(r"\D*\d+", layer := layer_of(label))
    return found[0] if found else layer
