"""Regenerates this CPU's entry of `TABLES` in lowering/cpu/tuning.py, and prints it.

Each field is tried in turn on the cases of the sweep that it bears on. A value is kept if it gives
the same results, is faster on average, and is slower on no row. Run it on a quiet machine.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import fields, replace
from pathlib import Path

import anyshape
import numpy as np
from anyshape.driver.targets import target_named
from anyshape.lowering.cpu.tuning import Tuning
from op_cases import CASES
from sweep import SCALES, arrays, write_model

MIN_GAIN, MAX_LOSS = 1.03, 0.97
SECONDS = 0.5
_PRODUCTS = "MatMul", "MatMul of two inputs", "Conv 3 x 3, stride 2"
_ROWS = "Add", "Gelu", "Softmax", "LayerNormalization"
TRIALS = {
    "nr_vectors": ((2, 4), _PRODUCTS),
    "mr": ((4, 6, 8, 12), _PRODUCTS),
    "mc": ((16, 32, 64), _PRODUCTS),
    "kc": ((192, 320, 512), _PRODUCTS),
    "mc_swapped": ((8, 16), ("Gemm transposed",)),
    "query_bytes": ((1 << 16, 1 << 17, 1 << 18, 1 << 19), ("Attention", "Attention causal")),
    "block_scores": ((1536, 3072, 6144), ("Attention", "Attention causal")),
    "stencil_results": ((4, 6, 8), ("Conv depthwise 3 x 3", "Conv depthwise 7 x 7", "MaxPool")),
    "rows_at_once": ((8, 16, 32), ("ReduceSum columns", "ReduceMean spatial last")),
    "task_elements": ((2048, 4096, 16384), _ROWS),
}
"""For each field: its values, and the cases that they are timed on."""


def _speed_up(before, after, xs):
    for found, expected in zip(after(*xs), before(*xs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    ratios, stop = [], time.perf_counter() + SECONDS
    while len(ratios) < 10 or time.perf_counter() < stop:
        start = time.perf_counter()
        before(*xs)
        middle = time.perf_counter()
        after(*xs)
        ratios.append((middle - start) / (time.perf_counter() - middle))
    return statistics.median(ratios)


def gains(best, other, names, folder):
    for name in names:
        write_model(CASES[name], path := folder / "model.onnx")
        targets = (replace(target_named(), tuning=x) for x in (best, other))
        before, after = (anyshape.compile(anyshape.load(path), target=x) for x in targets)
        yield from (_speed_up(before, after, arrays(CASES[name], scale)) for scale in SCALES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", help=f"any of {', '.join(TRIALS)}")
    best, family = target_named().tuning, target_named().cpu.name.partition("_")[0]
    with tempfile.TemporaryDirectory() as folder:
        for field in parser.parse_args().fields or TRIALS:
            values, names = TRIALS[field]
            for value in [x for x in values if x != getattr(best, field)]:
                found = list(
                    gains(best, other := replace(best, **{field: value}), names, Path(folder))
                )
                mean = statistics.geometric_mean(found)
                print(f"# {field}={value}: {mean:.2f}x, at worst {min(found):.2f}x", flush=True)
                best = other if mean >= MIN_GAIN and min(found) >= MAX_LOSS else best
    changed = (x.name for x in fields(Tuning) if getattr(best, x.name) != x.default)
    print(f'"{family}": Tuning({", ".join(f"{x}={getattr(best, x)}" for x in changed)}),')


if __name__ == "__main__":
    main()
