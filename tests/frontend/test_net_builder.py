"""Programs written by hand: operands, control flow, arrays and mistakes."""

import anyshape
import numpy as np
import pytest
from anyshape.driver.ir.files import parse_program
from harness import check, engines, normal


def test_numbers_sizes_and_lists_stand_for_tensors():
    b = anyshape.NetBuilder()
    x, k = b.input("x", ["n", 4]), b.input("k", [], "int64")
    outputs = [
        b.sum(2 - x**2 / x.shape[1], [1], keepdim=True),
        b.reshape(b.concat([x, -x], 1), [x.shape[0], 2, -1]),
        b.reshape(x, [k, -1]),
        b.where(x > 0, 1, x) @ np.eye(4, dtype=np.float32)[:, :3],
        b.tile(b.transpose(x, [1, 0]), repeats=[2, 1]),
    ]
    assert [str(list(y.shape)) for y in outputs] == [
        "[n, 1]", "[n, 2, 4]", "[D0, (4*n) // D0]", "[n, 3]", "[8, n]",
    ]  # fmt: skip

    def expected(x):
        joined = np.hstack([x, -x]).reshape(len(x), 2, 4)
        rest = x.reshape(2, -1), np.where(x > 0, 1, x)[:, :3], np.tile(x.T, [2, 1])
        return [(2 - x**2 / 4).sum(1, keepdims=True), joined, *rest]

    check(b.build(outputs), [([x, np.int64(2)], expected(x)) for x in (normal(0, 4), normal(5, 4))])


def collatz():
    """The path from `start` to 1, which grows in a loop with a branch in it."""
    b = anyshape.NetBuilder()
    start = b.input("start", [1], "int64")

    def step(value, path):
        (value,) = b.cond(b.equal(value % 2, 0), lambda: value // 2, lambda: 3 * value + 1)
        return [value > 1, value, b.array_write(path, value, b.array_length(path))]

    path = b.while_loop(start > 1, [start, b.create_array([1], "int64")], step)[1]
    return b.build(b.array_to_tensor(path))


@pytest.mark.parametrize("reparsed", [False, True])
def test_a_carried_shape_changes(reparsed):
    program = parse_program(str(collatz())) if reparsed else collatz()
    paths = {1: [], 2: [1], 6: [3, 10, 5, 16, 8, 4, 2, 1]}
    check(program, [([np.array([n])], [np.array(path, np.int64)]) for n, path in paths.items()])


def test_a_requirement_in_a_branch_holds_there_alone():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    even = b.constant(x.shape[0] % 2) < 1
    program = b.build(b.cond(even, lambda: b.sum(b.reshape(x, [-1, 2]), [1]), lambda: x))
    check(program, [([normal(3)], [normal(3)]), ([normal(4)], [normal(4).reshape(2, 2).sum(1)])])


def test_an_empty_array_cannot_be_read():
    b = anyshape.NetBuilder()
    array = b.array_write(b.create_array([]), b.input("x", []), 1)
    for run in engines(b.build(b.array_read(array, b.input("at", [], "int64")))).values():
        assert [run(np.float32(7), np.int64(at))[0] for at in (0, 1)] == [0, 7]
        with pytest.raises(anyshape.ExecutionError, match="array_read: an index is out of range"):
            run(np.float32(7), np.int64(2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: x + b.cast(x, dtype="int32"), "add: operands must have one element type"),
        (lambda b, x: x + np.ones(3, np.float32), "must broadcast, but 4 never fits 3"),
        (lambda b, x: b.sum(x, [2]), "sum: axis 2 is out of range for rank 2"),
        (lambda b, x: b.sum(x, b.input("axis", [1], "int64")), "the axes must be a constant"),
        (lambda b, x: b.transpose(x, [0, 0]), "name an axis twice"),
        (lambda b, x: b.reshape(x, [-1, -1]), "only one size"),
        (lambda b, x: b.reshape(x, [7]), "reshape: .* must have as many elements"),
        (lambda b, x: b.split(x, [1, 2], 1), "the parts must fill axis 1"),
        (lambda b, x: b.topk(x, 5), "at least k elements"),
        (lambda b, x: b.einsum([x, x], "ab,bc,cd"), "does not have 2 operands"),
        (lambda b, x: b.gather(x, x), "indices must be integers"),
        (lambda b, x: b.softmax(x, dim=1), "unexpected attribute 'dim'"),
        (lambda b, x: b.conv2d(x, x), "conv2d"),
        (lambda b, x: b.input("x", [1]), 'two inputs are called "x"'),
        (lambda b, x: b.input("y", [1], "complex64"), "complex64 is not supported"),
        (lambda b, x: x + anyshape.NetBuilder().input("y", [4]), "a value of this builder"),
        (lambda b, x: b.cond(b.sum(x) > 0, lambda: x, lambda: b.sum(x)), "on one path"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    b = anyshape.NetBuilder()
    with pytest.raises(anyshape.Error, match=message):
        mistake(b, b.input("x", ["n", 4]))
