"""Races a forward and a backward pass under `torch.compile` against eager and Inductor."""

import os
import sys
from functools import partial

from engines import ENGINES
from race import race
from workloads import WORKLOADS, Workload

ROWS = {"train_resnet18": [(8, 128), (8, 224)], "train_minilm": [(8, 32), (8, 128)]}


def engine(workload, threads, backend):
    import torch
    import training

    torch.set_num_threads(threads)
    module = getattr(training, workload.name.removeprefix("train_"))()
    options = {"strict": True} if backend == "anyshape" else None
    run = (
        torch.compile(module, backend=backend, dynamic=True, options=options) if backend else module
    )
    # tests/models holds all gradients against f64. Here the loss and the last one are checked.
    return lambda xs: lambda: (found := training.step(run, module, xs))[:1] + found[-1:]


def inputs(name, rng, *sizes):
    import training

    return (training.pictures if "resnet" in name else training.sentences)(rng, *sizes)


BACKENDS = {"train_eager": None, "train_inductor": "inductor", "train_anyshape": "anyshape"}
ENGINES.update({name: partial(engine, backend=backend) for name, backend in BACKENDS.items()})
for _name, _rows in ROWS.items():
    _named = {" x ".join(map(str, sizes)): sizes for sizes in _rows}
    WORKLOADS[_name] = Workload(_name, "model", _named, partial(inputs, _name), None, lambda: None)

if __name__ == "__main__":
    print("| Model | Sizes | anyshape | Eager | Inductor | Ratio |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or ROWS:
        found = race(name, list(BACKENDS), len(os.sched_getaffinity(0)), 5, cold=False)
        for row, result in found["rows"].items():
            eager, inductor, ours = (result["seconds"].get(x, float("inf")) for x in BACKENDS)
            times = " | ".join(f"{1e3 * x:.0f} ms" for x in (ours, eager, inductor))
            ratio = min(eager, inductor) / ours
            print(f"| {name.removeprefix('train_')} | {row} | {times} | {ratio:.2f}x |", flush=True)
