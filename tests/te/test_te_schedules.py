"""Hand-written schedules change the loops and never the result, or are refused with the reason."""

import re
from types import SimpleNamespace

import anyshape
import numpy as np
import pytest
from anyshape import te
from fuzzing import LONG
from harness import CPUS, assert_close, check, fenced, in_child, normal
from random_schedules import random_case
from simulated_gpu import compile_simulated


def layer(dtype="float32"):
    """`D = max((2*A) @ B, 0)`, in three tensors."""
    A, B = te.placeholder(("M", "K"), dtype, "A"), te.placeholder(("K", "N"), dtype, "B")
    k = te.reduce_axis("K")
    P = te.compute(A.shape, lambda a, b: A[a, b] * 2, "P")
    C = te.compute(("M", "N"), lambda i, j: te.sum(P[i, k] * B[k, j], k), "C")
    D = te.compute(C.shape, lambda x, y: te.maximum(C[x, y], 0), "D")
    s, (i, j), (x, y) = te.Schedule(), C.axes, D.axes
    return SimpleNamespace(**locals(), lower=lambda: te.lower("layer", [A, B, D], s))


def check_layer(function, dtype="float32"):
    sizes, rng = (
        [(0, 2, 3), (3, 0, 2), (1, 1, 1), (13, 37, 70), (32, 16, 64)],
        np.random.default_rng(0),
    )
    inputs = [[rng.integers(-3, 4, x).astype(dtype) for x in ((m, k), (k, n))] for m, k, n in sizes]
    check(function, [([a, b], [np.maximum(2 * a @ b, 0)]) for a, b in inputs], 0, 0)


def loops(function):
    return re.findall(r"(\w+ for \(\w+)", function.body)


def test_split_reorder_fuse_parallel_and_vectorize():
    t = layer()
    outer, inner = t.s[t.C].split(t.j, 16)
    t.s[t.C].reorder(outer, t.i, t.k, inner).vectorize(inner)
    t.s[t.C].parallel(t.s[t.C].fuse(outer, t.i))
    function = t.lower()
    assert loops(function)[2:4] == ["parallel for (j_outer_i_fused", "vectorize for (j_inner"]
    check_layer(function)


def test_a_reduction_outside_other_loops_adds_up_in_memory():
    t = layer()
    outer, inner = t.s[t.C].split(t.k, 4)
    t.s[t.C].reorder(outer, t.i, t.j, inner).unroll(inner).vectorize(t.j)
    function = t.lower()
    assert "C[i, j] = 0.00000000f" in function.body and "C[i, j] = (C[i, j] + " in function.body
    check_layer(function)


def test_inline_and_a_vector_reduction():
    t = layer()
    t.s[t.P].inline()
    t.s[t.C].vectorize(t.k)
    function = t.lower()
    assert function.temp_buffers == ["_C"]
    assert "sum(k < K by 32: ((2.00000000f * A[i, k]) * B[k, j]))" in function.body
    check_layer(function)


def test_compute_at_and_caches_keep_only_a_tile():
    t = layer()
    rows, _ = t.s[t.D].split(t.x, 4)
    columns, _ = t.s[t.D].split(t.y, 8)
    t.s[t.D].reorder(columns, rows, _ := t.s[t.D].loops[1]).parallel(columns)
    t.s[t.C].compute_at(t.D, rows).reorder(t.k, t.i, t.j).unroll(t.i).vectorize(t.j)
    t.s[t.P].compute_at(t.D, rows)
    t.s[t.s[t.C].cache_read(t.B)].compute_at(t.D, columns)
    function = t.lower()
    shapes = {x.name: str(x.shape) for x in function.temp_buffers}
    assert shapes == {"_P": "(4, K)", "_B_cache": "(K, 8)", "_C": "(4, 8)"}
    check_layer(function)


def test_an_unscheduled_product_inside_a_parallel_loop():
    t = layer()
    outer, _ = t.s[t.D].split(t.y, 48)
    t.s[t.D].reorder(outer, t.x).parallel(outer)
    t.s[t.C].compute_at(t.D, outer)
    check_layer(t.lower())


def test_halves_add_up_in_a_wider_cache():
    t = layer("float16")
    t.s[t.C].reorder(t.k, t.j)
    with pytest.raises(te.ScheduleError, match="would be rounded to f16; use cache_write"):
        t.lower()
    t = layer("float16")
    local = t.s[t.C].cache_write()
    t.s[local].compute_at(t.C, t.i).reorder(t.k, t.j).vectorize(t.j)
    (found,) = anyshape.compile(t.lower())(np.ones((2, 3000), "f2"), np.ones((3000, 5), "f2"))
    assert_close(found, np.full((2, 5), 6000, np.float16), 0, 0)


def test_a_stencil_computes_its_halo_and_reads_nothing_outside():
    A = te.placeholder(("m", "n"), name="A")
    P = te.compute(A.shape, lambda i, j: A[A.shape[0] - 1 - i, j] * 2, name="P")
    B = te.compute(A.shape, lambda i, j: P[i, j] + te.select(i >= 2, P[i - 2, j], 1), name="B")
    s = te.Schedule()
    outer, _ = s[B].split(B.axes[0], 8)
    s[P].compute_at(B, outer).vectorize(P.axes[0])
    function = te.lower("stencil", [A, B], s)
    assert function.temp_buffers[0].shape == (10, A.shape[1])
    run = anyshape.compile(function)
    for a, before in [(normal(1, 1), False), (normal(21, 5), False), (normal(21, 5), True)]:
        p = a[::-1] * 2
        shifted = np.pad(p, [(2, 0), (0, 0)], constant_values=1)[: len(a)]
        assert_close(run(fenced(a, before))[0], p + shifted)


@pytest.mark.parametrize("seed", range(LONG or 8))
def test_a_random_schedule_keeps_the_result(seed):
    function, cases = random_case(seed)
    run = anyshape.compile(function, threads=3, cpu=CPUS[seed % len(CPUS)])

    def compare():
        for n, (inputs, (expected,)) in enumerate(cases):
            (found,) = run(*(fenced(x, before=n % 2) for x in inputs))
            assert_close(found, expected, 0, 0, str(function))

    in_child(compare)


@pytest.mark.parametrize("passes", [None, []])
def test_on_a_gpu_the_automatic_schedule_gives_the_same_result(passes):
    t = layer()
    t.s[t.C].reorder(t.k, t.j, t.i).parallel(t.i)
    t.s[t.P].compute_at(t.C, t.k)
    a, b = normal(5, 7), normal(7, 9)
    (found,) = compile_simulated(t.lower(), passes=passes)(a, b)
    assert_close(found, np.maximum(2 * a @ b, 0), atol=1e-5)


def tile(t):
    return t.s[t.C].split(t.i, 4)[1], t.s[t.C].split(t.j, 128)[1]


def partial_reduction(t):
    t.s[te.compute("M", lambda i: te.sum(t.A[i, t.k], t.k) + 1, "E")].split(t.k, 2)


def lookup(t):
    ids = te.placeholder("n", "int64", "ids")
    E = te.compute("n", lambda i: t.A[ids[i], 0], "E")
    t.s[E].parallel(E.axes[0])
    te.lower("f", [t.A, ids, E], t.s)


REFUSALS = {
    "C: cannot parallel k: it belongs to a reduction": lambda t: t.s[t.C].parallel(t.k),
    "its extent, M, is not fixed; split it first": lambda t: t.s[t.C].unroll(t.i),
    "512 copies are above the limit": lambda t: list(map(t.s[t.C].unroll, tile(t))),
    "the factor must be from 1": lambda t: t.s[t.C].split(t.i, 0),
    r"x is not a loop of C; the loops are \[i, j, k\]": lambda t: t.s[t.C].split(t.x, 2),
    "i has been split or fused": lambda t: (tile(t), t.s[t.C].parallel(t.i)),
    "only a part of the element": partial_reduction,
    "it takes neighbours, outermost first": lambda t: t.s[t.C].fuse(t.j, t.i),
    "a reduction's loop cannot be joined": lambda t: t.s[t.C].fuse(t.j, t.k),
    "a loop is named twice": lambda t: t.s[t.C].reorder(t.i, t.i),
    "i is marked parallel already": lambda t: t.s[t.C].parallel(t.i).split(t.i, 2),
    "it is marked vector already": lambda t: t.s[t.C].vectorize(t.j).unroll(t.j),
    "fuse the two instead": lambda t: t.s[t.C].parallel(t.i).parallel(t.j),
    "it lies inside the vector loop i": lambda t: t.s[t.C].vectorize(t.i).parallel(t.j),
    "it lies inside the parallel loop x": lambda t: (
        t.s[t.D].parallel(t.x),
        t.s[t.C].compute_at(t.D, t.x).parallel(t.j),
    ),
    "vector loop must be the innermost": lambda t: t.s[t.C].vectorize(t.k).reorder(t.k, t.j),
    "would end inside its lanes": lambda t: t.s[t.D].vectorize(t.s[t.D].split(t.y, 4)[0]),
    "lanes cannot share a buffer": lambda t: t.s[t.C].compute_at(t.s[t.D].vectorize(t.y), t.y),
    "C does not read it": lambda t: t.s[t.D].compute_at(t.C, t.i),
    "C reads it outside that loop": lambda t: t.s[t.P].compute_at(t.D, t.x),
    "P is computed at i": lambda t: (t.s[t.P].compute_at(t.C, t.i), tile(t)),
    "D: cannot inline it: it is a result": lambda t: t.s[t.D].inline(),
    "inlining would remove them": lambda t: t.s[t.C].parallel(t.i).inline(),
    "C is inlined, so it has no loops": lambda t: t.s[t.C].inline().parallel(t.i),
    r"it reads only \['P', 'B'\]": lambda t: t.s[t.C].cache_read(t.A),
    "must come before its other steps": lambda t: t.s[t.C].parallel(t.i).cache_write(),
    "only a tensor from te.compute has loops": lambda t: t.s[t.A],
    "E is scheduled, but no result": lambda t: t.s[te.compute(2, lambda i: i, "E")].inline(),
    "it reads at an index from data": lookup,
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_an_illegal_schedule_is_refused_with_the_reason(reason):
    t = layer()
    with pytest.raises(te.ScheduleError, match=reason):
        REFUSALS[reason](t)
        t.lower()
