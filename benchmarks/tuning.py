"""Races each model's tuned build against its default one, at the sizes that it was tuned for."""

import argparse
import os
import statistics
import time

import anyshape
import numpy as np
from workloads import PUBLISHED, WORKLOADS

MODELS = {name: x for name, x in (WORKLOADS | PUBLISHED).items() if x.group == "model"}
SECONDS = 3


def seconds_of(run, inputs):
    start = time.perf_counter()
    run(*inputs)
    return time.perf_counter() - start


def row(workload, sizes):
    program, inputs = anyshape.load(workload.onnx()), workload.arrays(sizes)
    default, start = anyshape.compile(program), time.perf_counter()
    tuned = anyshape.compile(program, tune=[inputs])
    spent, pairs = time.perf_counter() - start, []
    for found, expected in zip(tuned(*inputs), default(*inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    while len(pairs) < 10 or np.sum(pairs) < SECONDS:
        pairs.append([seconds_of(x, inputs) for x in (default, tuned)])
    gain = statistics.median(before / after for before, after in pairs)
    return [workload.name, str(sizes), f"{spent:.0f} s", f"{gain:.2f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}")
    os.environ["ANYSHAPE_CACHE_SIZE"] = "0"
    print("| Model | Sizes | Time to tune | Speed-up |\n|---|---|---|---|")
    for name in parser.parse_args().models or MODELS:
        print(f"| {' | '.join(row(MODELS[name], next(iter(MODELS[name].rows))))} |", flush=True)


if __name__ == "__main__":
    main()
