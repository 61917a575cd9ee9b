"""How long the fuzzers run. `ANYSHAPE_FUZZ=5000` asks for that many graphs, from a new seed."""

import math
import os

from hypothesis import HealthCheck, Phase, settings

LONG = int(os.environ.get("ANYSHAPE_FUZZ", "0"))


def budget(quick, per_graph=1, shrink=True):
    """Settings for `quick` seeded examples, or `per_graph` for each graph of a long run."""
    return settings(
        max_examples=math.ceil(LONG * per_graph) or quick,
        derandomize=not LONG,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
    )
