"""Calls one executable at random sizes from 8 threads: `python tests/support/soak.py CALLS`.

Each result is held against NumPy, and some calls are made to fail. The resident memory is printed
after each tenth of the calls.
"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyshape
import numpy as np

THREADS = 8


def resident_mib():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def soak(calls):
    rng, b = np.random.default_rng(0), anyshape.NetBuilder()
    weight, data = (rng.standard_normal(x, np.float32) for x in [(32, 24), (2000, 32)])
    x, ids = b.input("x", ["rows", 32]), b.input("ids", ["picks"], "int64")
    scores = b.softmax(x @ b.constant(weight))
    run = anyshape.compile(b.build(b.gather(scores, ids), b.masked_select(x, x > 1)))
    expected = np.exp(data.astype(np.float64) @ weight)
    expected /= expected.sum(1, keepdims=True)

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(calls // THREADS // 10):
            x = data[: int(len(data) ** rng.random())]
            ids = rng.integers(0, len(x), rng.integers(0, 50))
            picked, large = run(x, ids)
            assert np.allclose(picked, expected[ids], rtol=0, atol=1e-5)
            assert np.array_equal(large, x[x > 1])
            if rng.random() < 0.05:
                try:
                    run(x, np.array([len(x)]))
                except anyshape.ExecutionError:
                    continue
                raise AssertionError("an index out of range went unnoticed")

    with ThreadPoolExecutor(THREADS) as pool:
        for tenth in range(10):
            list(pool.map(work, [(tenth, n) for n in range(THREADS)]))
            yield resident_mib()


if __name__ == "__main__":
    print("resident MiB:", *(f"{x:.1f}" for x in soak(int(sys.argv[1]))))
