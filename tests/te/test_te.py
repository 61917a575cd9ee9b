"""Tensor expressions: the cases of CINN's tests, the rest of the language, and mistakes."""

import math

import anyshape
import ml_dtypes
import numpy as np
import pytest
from anyshape import te
from harness import assert_close, check, engines, fenced, normal


def plus_one(rows, name="cal_B"):
    A = te.placeholder((rows, 15), "float32", name="A")
    return te.lower(name, [A, te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")])


def test_a_body_prints_as_nested_serial_loops():
    function = plus_one(100)
    assert function.body.splitlines() == [
        "{",
        "  serial for (i, 0, 100)",
        "  {",
        "    serial for (j, 0, 15)",
        "    {",
        "      B[i, j] = (1.00000000f + A[i, j])",
        "    }",
        "  }",
        "}",
    ]
    check(function, [([normal(100, 15)], [normal(100, 15) + 1])], 0, 0)


@pytest.mark.parametrize(("rows", "sizes"), [(100, [100]), ("batch", [0, 1, 7, 100])])
def test_a_product_over_three_axes(rows, sizes):
    A, B = te.placeholder((rows, 15), name="A"), te.placeholder((15, 200), name="B")
    C = te.compute((rows, 15, 200), lambda i, j, k: A[i, j] * B[j, k], name="C")
    b = normal(15, 200)
    cases = [([normal(n, 15), b], [normal(n, 15)[..., None] * b]) for n in sizes]
    check(te.lower("cal_C", [A, B, C]), cases, 0, 0)


def test_a_call_to_another_function_lowers_links_and_runs():
    X = te.placeholder(("2*half", 15), name="X")
    (Y,) = te.call(plus_one("batch"), [X], results=[(("2*half", 15), "float32")])
    Z = te.compute(("half", 15), lambda i, j: Y[2 * i, j] * Y[2 * i + 1, j], name="Z")
    function = te.lower("outer", [X, Z])
    assert "cal_B(X, cal_B_B)" in function.body
    library = anyshape.link(te.ModuleBuilder("both").add(function).build())
    for x in (normal(0, 15), normal(6, 15)):
        assert_close(library.lookup("outer")(x)[0], (x[::2] + 1) * (x[1::2] + 1))
        assert_close(library.lookup("cal_B")(x)[0], x + 1)
    with pytest.raises(anyshape.ShapeError, match=r"are f32\[2\*half, 15\], not f32\[half, 15\]"):
        te.call(plus_one("batch"), [X], results=[(("half", 15), "float32")])


def test_a_chain_has_exactly_its_temporary_buffers():
    A = last = te.placeholder(("n", 20), name="A")
    for name in ("B", "C", "D", "output"):
        last = te.compute(A.shape, lambda i, j, x=last: x[i, j] * 2 + 1, name=name)
    function = te.lower("chain", [A, last])
    module = te.ModuleBuilder().add(function).build()
    assert module.temp_buffers == function.temp_buffers == ["_B", "_C", "_D"]
    assert {(x.shape, x.dtype) for x in module.temp_buffers} == {(A.shape, A.dtype)}
    check(function, [([normal(3, 20)], [normal(3, 20) * 16 + 15])], atol=1e-5)


def test_an_extern_call_is_linked_and_looked_up_by_name():
    X = te.placeholder(("m", 20), name="X")
    Y = te.compute(X.shape, lambda i, j: te.extern("sqrt", X[i, j]), name="Y")
    library = anyshape.link(te.ModuleBuilder("maths").add(te.lower("fn", [X, Y])).build())
    x = np.abs(normal(10, 20))
    assert_close(library.lookup("fn")(x)[0], np.sqrt(x), 0, 0)
    with pytest.raises(anyshape.InputError, match="module maths has no function 'gn'; it has fn"):
        library.lookup("gn")


def test_maths_casts_and_indices_as_values():
    A, N = te.placeholder("n", name="A"), te.placeholder("n", "int8", name="N")
    (n,) = A.shape
    elements = [
        lambda i: te.erf(A[i]) + te.exp(-abs(A[i])) ** 2 - 2 ** te.tanh(A[i]) / n,
        lambda i: te.cast(A[i] * 100, "int8") + N[i] // 3 - (N[i] >> 1),
        lambda i: te.select((N[i] > 0) ^ (i % 3 == 1), np.float32(0.5) * i, i / n),
        lambda i: A[i].astype("float16") * 4,
        lambda i: ~(A[i] >= 0),
        lambda i: (n - i) * 2,
    ]

    def expected(a, k):
        i, wide = np.arange(len(a)), a.astype(float)
        first = np.vectorize(math.erf, "d")(wide) + np.exp(-2 * abs(wide))
        return [
            np.float32(first - 2 ** np.tanh(wide) / len(a)),
            (a * 100).clip(-128, 127).astype(np.int8) + k // 3 - (k >> 1),
            np.float32(np.where((k > 0) ^ (i % 3 == 1), i / 2, i / len(a))),
            a.astype(np.float16) * 4,
            a < 0,
            (len(a) - i) * 2,
        ]

    inputs = [(normal(n), (normal(n, seed=1) * 30).astype(np.int8)) for n in (0, 1, 70)]
    function = te.lower("f", [A, N, *(te.compute(n, x) for x in elements)])
    check(function, [(xs, expected(*xs)) for xs in inputs])


def test_reductions_anywhere_in_an_element():
    A = te.placeholder(("m", "n"), name="A")
    k = te.reduce_axis("n")
    top = te.compute("m", lambda i: te.max(A[i, k], k))
    softmax = te.compute(
        A.shape, lambda i, j: te.exp(A[i, j] - top[i]) / te.sum(te.exp(A[i, k] - top[i]), k)
    )
    running = te.compute(A.shape, lambda i, j: te.sum(A[i, r := te.reduce_axis(j + 1)], r))
    gram = te.compute(("m", "m"), lambda i, j: te.sum(A[i, k] * A[j, k], k) + te.sum(1.0, k))
    least = te.compute((), lambda: te.min(te.prod(A[r := te.reduce_axis("m"), k], r), k))

    def expected(a):
        e, least = np.exp(a), a.prod(0).min(initial=np.inf)
        return [e / e.sum(1, keepdims=True), a.cumsum(1), a @ a.T + a.shape[1], least]

    cases = [([a], expected(a)) for a in (normal(0, 3), normal(2, 0), normal(1, 1), normal(9, 37))]
    check(te.lower("f", [A, softmax, running, gram, least]), cases, atol=1e-5)


def test_a_read_that_select_leaves_out_touches_no_memory():
    A = te.placeholder("n", name="A")
    (n,) = A.shape
    padded = te.compute(n + 40, lambda i: te.select((i < 20) | (i >= n + 20), -1, A[i - 20]))
    steps = te.compute(n, lambda i: A[i] - te.select(i == 0, 0, A[i - 1]))
    for run in engines(te.lower("f", [A, padded, steps])).values():
        for a, before in [(normal(0), False), (normal(37), False), (normal(37), True)]:
            found = run(fenced(a, before))
            assert_close(found[0], np.pad(a, 20, constant_values=-1))
            assert_close(found[1], np.diff(a, prepend=np.float32(0)))


def test_sizes_that_reads_need_are_checked_at_each_call():
    A, B = te.placeholder("n", name="A"), te.placeholder("m", name="B")
    C = te.compute("n - 1", lambda i: A[i + 1] + B[2 * i] + B[0], name="C")
    for run in engines(te.lower("f", [A, B, C])).values():
        a, b = normal(4), normal(5)
        assert_close(run(a, b)[0], a[1:] + b[::2] + b[0])
        assert run(normal(1), normal(0))[0].shape == (0,)
        with pytest.raises(anyshape.ShapeError, match=r"tensor C: B\[2\*i\] must lie inside B"):
            run(a, normal(4))
        with pytest.raises(anyshape.ShapeError, match="the extent of i must not be negative"):
            run(normal(0), b)


def test_indices_that_wrap_and_reflect():
    A, B = te.placeholder("n", name="A"), te.placeholder("m", name="B")
    (n,), (m,) = A.shape, B.shape
    wrapped = te.compute(m + 1, lambda i: A[(i - 1) % n])
    mirrored = te.compute(m + 2, lambda i: B[abs(i - 2)])
    for run in engines(te.lower("f", [A, B, wrapped, mirrored])).values():
        a, b = normal(3), normal(20)
        assert_close(run(a, b)[0], a[np.arange(-1, 20) % 3])
        assert_close(run(a, b)[1], np.pad(b, (2, 0), "reflect"))
        with pytest.raises(anyshape.ShapeError, match="must not be divided by zero"):
            run(a[:0], b)
        with pytest.raises(anyshape.ShapeError, match="must lie inside B"):
            run(a, b[:2])


def test_indices_from_data_are_checked_where_they_are_used():
    table, ids = te.placeholder(("v", 8), "bfloat16"), te.placeholder("n", "int32")
    rows = te.compute(("n", 8), lambda i, j: te.select(ids[i] >= 0, table[ids[i], j], 0))
    values = normal(5, 8, dtype=ml_dtypes.bfloat16)
    for run in engines(te.lower("embed", [table, ids, rows])).values():
        (found,) = run(values, np.int32([4, -1, 0]))
        assert_close(found, np.stack([values[4], np.zeros_like(values[0]), values[0]]), 0, 0)
        with pytest.raises(anyshape.ExecutionError, match="an index from data is out of range"):
            run(values, np.int32([5]))


def test_shared_parts_of_an_element_are_handled_once():
    def root(i):
        x = A[i]
        for _ in range(30):
            x = (x + A[i] / x) * 0.5
        return x

    A = te.placeholder("n", "float64")
    function = te.lower("newton", [A, te.compute("n", root)])
    assert len(function.body) < 10_000
    check(function, [([np.arange(1.0, 20)], [np.sqrt(np.arange(1.0, 20))])], 1e-15, 0)


A = te.placeholder(("n", 4), name="A")
N = te.placeholder("n", "int32", name="N")
K = te.reduce_axis(4)
SUMS = te.compute("n", lambda i: te.sum(A[i, K], K), name="S")


def element(function):
    return lambda: te.compute(A.shape, function, name="B")


MISTAKES = {
    r"B: A\[i, j \+ 1\] must lie inside A: f32\[n, 4\], but may pass the end of axis 1": element(
        lambda i, j: A[i, j + 1]
    ),
    "may be negative on axis 0": element(lambda i, j: te.select(i > 0, A[i - 2, j], 0)),
    "takes 2 indices, not 1": element(lambda i, j: A[i]),
    "must be an integer, not f32": element(lambda i, j: A[i, j / 2]),
    "must take 2 indices": element(lambda i: 0),
    "f32 and i32 cannot be combined": element(lambda i, j: A[i, j] + N[i]),
    "0.5 is not a value of i32": element(lambda i, j: N[i] * 0.5),
    "sqrt takes floating-point elements": element(lambda i, j: te.sqrt(N[i])),
    "there is no function 'gamma'": element(lambda i, j: te.extern("gamma", A[i, j])),
    "use te.select for `if`": element(lambda i, j: max(A[i, j], 0)),
    "use the maths of te": element(lambda i, j: np.sqrt(A[i, j])),
    "a condition must be bool": element(lambda i, j: te.select(N[i], 1, 0)),
    r"expected an element such as A\[i\]": element(lambda i, j: A),
    "uses the axis k outside a reduction": element(lambda i, j: A[i, K]),
    "uses the axis i of another tensor": element(lambda i, j: N[SUMS.axes[0]]),
    "runs over axes from te.reduce_axis": element(lambda i, j: te.sum(A[i, j], j)),
    "-1 cannot be a size": lambda: te.placeholder((-1, 2)),
    "cannot be a name": lambda: te.placeholder(2, name="a b"),
    "element type complex64 is not supported": lambda: te.placeholder(2, "complex64"),
    "the placeholder A is read, but is not an argument": lambda: te.lower("f", [N, SUMS]),
    "has no result": lambda: te.lower("f", [A]),
    "two arguments are called A": lambda: te.lower("f", [A, A, SUMS]),
    "size m, which no input has": lambda: te.lower("f", [A, te.compute("m", lambda i: i)]),
    r"A: f32\[n, 4\] must fit A: f32\[m, 15\]": lambda: te.call(plus_one("m"), [A]),
    "another function called cal_B": lambda: te.ModuleBuilder().add(plus_one(1)).add(plus_one(2)),
    "use anyshape.link": lambda: anyshape.compile(te.ModuleBuilder().build()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(anyshape.Error, match=message):
        MISTAKES[message]()
