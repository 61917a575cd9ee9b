"""Python's operators on values build ops, as NumPy's do, and never answer for them."""

import operator
import random

import anyshape
import numpy as np
import pytest
from anyshape import te
from anyshape.dialects import cinn, pd, scalar
from anyshape.shape_infer import DimExpr
from harness import assert_close, check

NAMES = "eq ne lt le gt ge and_ or_ xor lshift rshift"


def test_comparisons_and_bits_from_either_side():
    functions = [getattr(operator, name) for name in NAMES.split()]

    def everything(x, y):
        pairs = (x, y), (x, 2), (2, x), (np.int64(3), y), (x, x)
        masks = (x == 1) & (y != 2), True | (x > y), ~(x == y), +x
        return [*(f(*pair) for f in functions for pair in pairs), *masks]

    b = anyshape.NetBuilder()
    program = b.build(everything(b.input("x", ["n"], "int64"), b.input("y", ["n"], "int64")))
    inputs = [np.random.default_rng(n).integers(4, size=(2, n)) for n in (0, 1, 37)]
    check(program, [(xs, everything(*xs)) for xs in inputs])


def random_index(rng):
    def item():
        ends = [None, None, -9, -2, 0, 1, 3, 9]
        part = slice(rng.choice(ends), rng.choice(ends), rng.choice([None, None, 2, -1, -2]))
        return rng.choice([part, part, -1, 1, None, ..., [1, 0], [[0], [-1]], []])

    return tuple(item() for _ in range(rng.randint(0, 4)))


def test_random_indices_are_numpys():
    rng, b = random.Random(0), anyshape.NetBuilder()
    x, indices = b.input("x", ["a", 4, "c"], "int64"), []
    arrays = [np.arange(4 * a * c).reshape(a, 4, c) for a, c in [(2, 2), (5, 3)]]
    while len(indices) < 150:
        try:
            arrays[0][index := random_index(rng)]
            indices.append(index)
        except IndexError:
            pass
    program = b.build([x[index] for index in indices])
    for array in arrays:
        for index, found in zip(indices, anyshape.interpret(program, array)):
            assert_close(found, array[index], message=str(index))


def test_indices_from_values_and_sizes():
    def everything(x, ids):
        first, second = x[:, :2][:2].T if isinstance(x, np.ndarray) else (x[:2, 0], x[:2, 1])
        rows = x[:, 0] > 3
        return x[ids], x[x > 4], x[rows, 1:], x[: x.shape[0] // 2], x[ids[0] :, -1], first - second

    b = anyshape.NetBuilder()
    program = b.build(everything(b.input("x", ["n", 3], "int64"), b.input("ids", ["k"], "int64")))
    inputs = [(np.arange(3 * n).reshape(n, 3), np.array([1, -1, 0])) for n in (2, 7)]
    check(program, [(xs, everything(*xs)) for xs in inputs])


def test_only_a_fixed_axis_is_iterated():
    b = anyshape.NetBuilder()
    assert [row.shape for row in b.input("x", [2, 5])] == [(5,), (5,)]
    with pytest.raises(anyshape.ModelError, match="fixed size"):
        list(b.input("y", ["n"]))


@pytest.mark.parametrize("index", [1.5, "a", (0, 0, 0), (..., ...), slice(0.5, 2), True])
def test_a_bad_index_is_an_error(index):
    with pytest.raises(anyshape.Error):
        anyshape.NetBuilder().input("x", [2, 5])[index]


def test_composites_and_primitives_compare_elements():
    class Masked(pd.Composite):
        name = "mine.masked"

        @staticmethod
        def decompose(graph, x):
            return x * (x != 1).cast(x.dtype) + graph.where(x == 2, x, 0)

    class Marked(cinn.Primitive):
        name, role = "mine.marked", cinn.Role.ELEMENTWISE
        infer = staticmethod(lambda x: x)
        compute = staticmethod(lambda index, x: scalar.select(x[index] == 3, 9, x[index]))
        reference = staticmethod(lambda x: np.where(x == 3, 9, x))

    b = anyshape.NetBuilder()
    program = b.build(b.op(Marked, b.op(Masked, b.input("x", ["n"], "int64"))))
    check(program, [([np.arange(5)], [np.array([0, 0, 4, 9, 4])])])


def test_nothing_that_only_a_run_knows_has_a_truth_value():
    x, tensor = anyshape.NetBuilder().input("x", ["n"]), te.placeholder(["n"])
    element = scalar.load(scalar.Buffer("a", x._tensor.dtype), 0)
    for value in (x, x == x, x._tensor, x._tensor == 0, element > 0, tensor, tensor[0], x.shape[0]):
        with pytest.raises(anyshape.ModelError, match="until the"):
            bool(value)
    with pytest.raises(anyshape.ModelError, match="compare an element"):
        operator.eq(tensor, 0)
    assert DimExpr.symbol("n") + 1
