"""Where Paddle lets no gradient flow."""

from .files import Body

NO_GRADIENT = {
    "bce_loss": 1, "cross_entropy_with_softmax": 1, "kldiv_loss": 1, "label_smooth": 1, "lerp": 2,
    "log_loss": 1, "nll_loss": 2,
}  # fmt: skip
"""For each op, an operand of floats for which Paddle gives no gradient."""


def find_stops(body: Body) -> set[int]:
    """The values that `detach`, `no_grad` or `stop_gradient` has cut off from their operands.

    If the outputs are cut off too, the whole export ran under `no_grad`, which says nothing.
    """
    nodes = [x for x in body.walk() if not x.regions and "." not in x.kind]
    stops = {n for x in nodes if x.kind in ("share_data", "share_data_") for n in x.results}
    tracked = {n for x in nodes for n in x.tracked}
    if not any(x.operands[0] in tracked for x in nodes if x.kind == "fetch"):
        return stops
    lists = (x for x in body.walk() if x.kind == "builtin.combine")
    tracked |= {x.results[0] for x in lists if tracked.intersection(x.operands)}
    cut = (x for x in nodes if not x.tracked and tracked.intersection(x.operands))
    return stops.union(*(x.results for x in cut))
