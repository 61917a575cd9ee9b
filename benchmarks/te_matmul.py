"""The hand-scheduled matmul of `examples/te_matmul.py` against the built-in GEMM, in turns.

Both take both operands at each call, and are compiled once for all sizes.
"""

import argparse
import runpy
import sys
import time
from pathlib import Path

import anyshape
import numpy as np
from anyshape.lowering.cpu.families import cpu_named
from anyshape.lowering.cpu.tuning import Tuning

SIZES = [(128,) * 3, (256,) * 3, (512,) * 3, (1024,) * 3, (333, 777, 555), (128, 768, 3072)]
TARGET = 0.7
"""The least share of the built-in GEMM's speed, at each of the sizes."""


def engines(threads):
    cpu, b = cpu_named(), anyshape.NetBuilder()
    matmul = runpy.run_path(str(Path(__file__).parents[1] / "examples/te_matmul.py"))["matmul"]
    built_in = b.build(b.input("A", ["M", "K"]) @ b.input("B", ["K", "N"]))
    programs = built_in, matmul(columns=cpu.lanes() * Tuning.default(cpu).nr_vectors)
    return [anyshape.compile(program, threads=threads) for program in programs]


def race(runs, m, k, n, rounds):
    """The GFLOP/s of each of `runs` in its best round, which other work has disturbed least."""
    rng, flops = np.random.default_rng(0), 2 * m * k * n
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    for run in runs:
        np.testing.assert_allclose(run(a, b)[0], a.astype(float) @ b, atol=1e-3)
    calls, rates = 10**8 // flops + 1, [[] for _ in runs]
    for _ in range(rounds):
        for run, found in zip(runs, rates):
            start = time.perf_counter()
            for _ in range(calls):
                run(a, b)
            found.append(calls * flops / (time.perf_counter() - start) / 1e9)
    return list(map(max, rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    runs, ratios = engines(options.threads), []
    print(f"| M x K x N | built-in GFLOP/s | te GFLOP/s | ratio |\n{'|---' * 4}|")
    for m, k, n in SIZES:
        built_in, by_hand = race(runs, m, k, n, options.rounds)
        ratios.append(by_hand / built_in)
        print(f"| {m} x {k} x {n} | {built_in:.0f} | {by_hand:.0f} | {ratios[-1]:.2f} |")
    print(f"\nThe least ratio is {min(ratios):.2f}, and the target {TARGET}.")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
