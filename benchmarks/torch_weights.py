"""Races the `torch.compile` backend with weights read in place against packed ones."""

import os
import sys
from dataclasses import replace
from functools import partial

from engines import ENGINES
from race import race
from workloads import WORKLOADS


def backend(workload, threads, packed):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    options = {"pack_weights": packed}
    module = torch.compile(workload.module(), backend="anyshape", dynamic=True, options=options)
    return lambda xs: partial(module, *map(torch.from_numpy, xs))


ROWS = {
    "minilm": [(1, 14), (1, 120), (10, 120)],
    "distilgpt2": [(1, 14), (1, 120)],
    "resnet50": [(1, 224), (4, 224)],
}
ENGINES.update(packed=partial(backend, packed=True), default=partial(backend, packed=False))
for _name, _rows in ROWS.items():
    _named = {" x ".join(map(str, sizes)): sizes for sizes in _rows}
    WORKLOADS[_name] = replace(WORKLOADS[_name], rows=_named)

if __name__ == "__main__":
    print("| Model | Sizes | Packed | Default | Speed of the default |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or ROWS:
        found = race(name, ["eager", "packed", "default"], len(os.sched_getaffinity(0)), 7, False)
        for row, result in found["rows"].items():
            packed, default = (1e3 * result["seconds"][x] for x in ("packed", "default"))
            print(
                f"| {name} | {row} | {packed:.3g} ms | {default:.3g} ms | {packed / default:.2f}x |"
            )
