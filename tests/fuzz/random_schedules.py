"""Small `te` pipelines with their NumPy twins, and random schedules for them."""

import random
from contextlib import suppress

import numpy as np
from anyshape import te


def matmul(m, k, n, dtype):
    A, B = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    p = te.reduce_axis(k, "p")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, p] * B[p, j], p), "C")
    D = te.compute((m, n), lambda i, j: te.maximum(C[i, j], 0) + j % 3, "D")
    return [A, B, D], lambda a, b: np.maximum(a @ b, 0) + np.arange(b.shape[1]) % 3


def blur(m, k, n, dtype):
    A = te.placeholder((m, n), dtype, "A")
    m, n = A.shape
    P = te.compute(A.shape, lambda i, j: A[i, j] * 2 - A[m - 1 - i, j], "P")
    X = te.compute(A.shape, lambda i, j: P[i, j] + te.select(j > 0, P[i, j - 1], 1), "X")
    Y = te.compute(
        A.shape, lambda i, j: X[te.maximum(i - 1, 0), j] + te.select(i + 2 < m, X[i + 2, j], 0), "Y"
    )

    def twin(a):
        p = a * 2 - a[::-1]
        x = p + np.pad(p, [(0, 0), (1, 0)], constant_values=1)[:, :-1]
        return x[np.maximum(np.arange(len(a)) - 1, 0)] + np.pad(x, [(0, 2), (0, 0)])[2:]

    return [A, Y], twin


def centred(m, k, n, dtype):
    A = te.placeholder((m, k, n), dtype, "A")
    p, q = te.reduce_axis(k, "p"), te.reduce_axis(n, "q")
    E = te.compute(A.shape, lambda i, j, c: A[i, j, c] + 1, "E")
    M = te.compute((m,), lambda i: te.max(E[i, p, q], [p, q]), "M")
    S = te.compute((m, n), lambda i, c: te.sum(E[i, p, c] - M[i], p), "S")

    def twin(a):
        return (a + 1 - (a + 1).max((1, 2), keepdims=True, initial=-99)).sum(1)

    return [A, S], twin


def convolution(m, k, n, dtype):
    A, W = te.placeholder((k, m), dtype, "A"), te.placeholder((n, k, 3), dtype, "W")
    m = A.shape[1]
    P = te.compute((k, m + 2), lambda c, x: te.select((x >= 1) & (x <= m), A[c, x - 1], 0), "P")
    c, t = te.reduce_axis(k, "c"), te.reduce_axis(3, "t")
    C = te.compute(
        (n, (m + 1) // 2), lambda o, x: te.sum(W[o, c, t] * P[c, 2 * x + t], [c, t]), "C"
    )

    def twin(a, w):
        p, count = np.pad(a, [(0, 0), (1, 1)]), (a.shape[1] + 1) // 2
        return sum(w[:, :, t] @ p[:, t::2][:, :count] for t in range(3))

    return [A, W, C], twin


def _step(rng, schedule, tensors):
    stage = schedule[rng.choice(tensors)]
    loops = stage.loops
    at = rng.randrange(len(loops))
    inner = loops[max(at, rng.randrange(len(loops)))]
    match rng.choice("sssrrfuuvvpaaaic"):
        case "s":
            stage.split(loops[at], rng.choice([1, 2, 3, 4, 6, 8, 16, 24, 64]))
        case "r":
            stage.reorder(*rng.sample(loops, len(loops)))
        case "f":
            stage.fuse(*loops[at : at + 2])
        case "u":
            stage.unroll(inner)
        case "v":
            stage.vectorize(inner)
        case "p":
            stage.parallel(loops[at])
        case "a":
            host = schedule[rng.choice(tensors)]
            stage.compute_at(host, rng.choice(host.loops))
        case "i":
            stage.inline()
        case "c" if rng.random() < 0.5:
            tensors.append(stage.cache_write())
        case "c":
            tensors.append(stage.cache_read(rng.choice(stage.definition.sources)))


def random_case(seed):
    """A function with a random legal schedule, and pairs of (inputs, [expected output])."""
    rng = random.Random(seed)
    sizes = [rng.choice([name, name, rng.choice([1, 5, 8, 32, 70])]) for name in "mkn"]
    dtype = rng.choice(["float32", "float32", "float64", "int32", "int16"])
    make, kept = rng.choice([matmul, blur, centred, convolution]), []

    def lowered(steps):
        arguments, twin = make(*sizes, dtype)
        schedule = te.Schedule()
        tensors = [x for x in schedule.ordered(arguments[-1:]) if x.axes]
        for step in steps:
            _step(random.Random(step), schedule, tensors)
        return te.lower(make.__name__, arguments, schedule), twin

    for _ in range(rng.choice([6, 16, 30])):
        with suppress(te.ScheduleError):
            lowered([*kept, step := rng.random()])
            kept.append(step)
    function, twin = lowered(kept)
    cases, data = [], np.random.default_rng(seed)
    for _ in range(5):
        values = {name: rng.choice([0, 1, 2, 7, 16, 33, 67, 130]) for name in "mkn"}
        shapes = [[values.get(str(dim), dim) for dim in x.shape] for x in function.inputs]
        inputs = [data.integers(-3, 4, shape).astype(dtype) for shape in shapes]
        cases.append((inputs, [twin(*inputs).astype(dtype)]))
    return function, cases
