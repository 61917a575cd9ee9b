"""Which tensors a program changes in place, and the writes that cannot be translated."""

from ...errors import UnsupportedError
from .files import Body, Node

_WRITTEN_OPERAND = {
    "batch_norm_": None,
    "sync_batch_norm_": None,
    "assign_out_": 1,
    "share_data_": None,
}


def written_by(node: Node) -> int | None:
    """The value that an in-place op changes. Its result is another name for that value."""
    position = _WRITTEN_OPERAND.get(node.kind, 0) if node.kind.endswith("_") else None
    return None if position is None or position >= len(node.operands) else node.operands[position]


def find_aliases(body: Body) -> dict[int, int]:
    """For the result of each in-place op, the first name of the tensor that it changes."""
    aliases: dict[int, int] = {}
    for node in body.walk():
        if (written := written_by(node)) is not None and node.results:
            aliases[node.results[0]] = aliases.get(written, written)
    return aliases


def check_writes(body: Body, source: str) -> dict[str, int]:
    """Gives the buffers that are written, by name. Refuses a write that another tensor would see.

    `detach` makes two tensors of one memory. Paddle's executor does not order their uses, so
    there is no one result to give.
    """
    nodes, aliases = list(body.walk()), find_aliases(body)
    memory: dict[int, int] = {}
    """The tensor whose memory each one shares."""
    buffers, changed, last_read, loop_start = {}, {}, {}, {}
    for position, node in enumerate(nodes):
        operands = [aliases.get(x, x) for x in node.operands]
        if node.kind == "share_data_" and operands and node.results:
            memory[node.results[0]] = memory.setdefault(operands[0], operands[0])
            continue
        last_read |= dict.fromkeys(operands, position)
        if node.kind == "parameter" and node.attrs["stored"]:
            buffers[node.results[0]] = node.attrs["name"]
        for region in node.regions if node.kind == "while" else ():
            for inner in region.walk():
                loop_start.setdefault(id(inner), position)
    for position, node in enumerate(nodes):
        if (written := written_by(node)) is None:
            continue
        tensor = aliases.get(written, written)
        home, place = memory.get(tensor, tensor), f"{source}, {node.kind} of %{written}"
        if home in buffers and home != tensor:
            raise UnsupportedError(
                f'{place}: this changes the buffer "{buffers[home]}" through detach()'
                "\n  help: write to the buffer itself"
            )
        if home in buffers:
            changed[buffers[home]] = home
        since = loop_start.get(id(node), position)
        for other in (x for x, shared in memory.items() if shared == home and x != tensor):
            if last_read.get(other, -1) > since:
                raise UnsupportedError(
                    f"{place}: this also changes %{other}, which share_data_ gave the same memory"
                    "\n  help: clone the tensor that detach() gives before writing to it"
                )
    return changed
