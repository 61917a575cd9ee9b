"""A matrix product, scheduled by hand: `python te_matmul.py`. One compile serves every size."""

import anyshape
import numpy as np
from anyshape import te


def matmul(rows=6, columns=64):
    """`rows` x `columns` sums stay in registers: 6 x 64 suits AVX-512, and 6 x 16 AVX2."""
    A = te.placeholder(("M", "K"), "float32", name="A")
    B = te.placeholder(("K", "N"), "float32", name="B")
    k = te.reduce_axis("K", name="k")
    C = te.compute(("M", "N"), lambda i, j: te.sum(A[i, k] * B[k, j], k), name="C")

    s = te.Schedule()
    i, j = C.axes
    block, i = s[C].split(i, 86 * rows)
    tile, row = s[C].split(i, rows)
    panel, column = s[C].split(j, columns)
    s[C].reorder(block, panel, tile, k, row, column).unroll(row).vectorize(column)
    task = s[C].fuse(block, panel)
    s[C].parallel(task)

    # Each task copies its columns of B side by side, and then reads them for many tiles.
    packed = s[C].cache_read(B)
    s[packed].compute_at(C, task)
    return te.lower("matmul", [A, B, C], s)


if __name__ == "__main__":
    function = matmul()
    print(function)
    run, rng = anyshape.compile(function), np.random.default_rng(0)
    for m, k, n in [(1, 1, 1), (67, 130, 99), (600, 64, 256)]:
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        (c,) = run(a, b)
        print(f"{m} x {k} x {n}: off by {np.abs(c - a.astype(float) @ b).max():.1e}")
