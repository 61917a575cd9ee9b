"""`load(path, shapes=...)`, and errors that explain sizes."""

import re
from pathlib import Path

import anyshape
import numpy as np
import pytest
from harness import check, engines, normal

CORPUS = Path(__file__).parents[1] / "corpus" / "paddle"


def shapes_of(name, **shapes):
    program = anyshape.load(CORPUS / name, shapes=shapes)
    return [str(list(spec.shape)) for spec in (*program.inputs, *program.outputs)]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (["b", "n"], ["b", "n"], ["[b, n]", "[b, n]", "[b, n]"]),
        (["b", 1], [1, "n"], ["[b, 1]", "[1, n]", "[b, n]"]),
        ([None, "4*n"], [-1, "4*n"], ["[S0, 4*n]", "[S2, 4*n]", "[broadcast(S0, S2), 4*n]"]),
        (["S1", "S0"], ["S1", "?"], ["[S1, S0]", "[S1, S3]", "[S1, broadcast(S0, S3)]"]),
        (["b >= 2", 3], ["2 <= c <= 9", "3"], ["[b, 3]", "[b, 3]", "[b, 3]"]),
    ],
)
def test_names_ties_and_numbers(x, y, expected):
    assert shapes_of("broadcast_add", x=x, y=y) == expected


def test_a_size_that_the_model_ties_follows():
    assert shapes_of("shape_reshape_concat", y=["batch", 5, None])[:3] == [
        "[batch, S1, 6]", "[batch, 5, 6]", "[S1*batch + 5*batch, 3]",
    ]  # fmt: skip
    assert shapes_of("shape_reshape_concat", x=["a", "m", 6], y=[2, "n", "k"])[:2] == [
        "[2, m, 6]",
        "[2, n, 6]",
    ]


@pytest.mark.parametrize("name", ["control_flow", "ops_arrays", "language_generation", "ocr_crnn"])
def test_a_specialised_program_gives_the_same_results(name):
    with np.load(CORPUS / name / "io_2.npz") as arrays:
        x, outputs = arrays["in_0"], [arrays[f"out_{n}"] for n in range(len(arrays) - 1)]
    shapes = {anyshape.load(CORPUS / name).inputs[0].name: x.shape}
    program = anyshape.load(CORPUS / name, shapes=shapes)
    assert program.inputs[0].shape == x.shape
    check(program, [([x], outputs)], rtol=1e-4, atol=5e-5)


def test_it_works_on_ir_text(tmp_path):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", "m"])
    (tmp_path / "m.mlir").write_text(str(b.build(x + b.fill_constant(x.shape, 1.0))))
    program = anyshape.load(tmp_path / "m.mlir", shapes={"x": ["m", 3]})
    assert str(program.outputs[0]) == "out_0: f32[m, 3]"
    check(program, [([normal(2, 3)], [normal(2, 3) + 1])])


def test_ties_and_bounds_are_checked_at_run_time():
    shapes = {"x": ["1 <= batch < 4", "2*n"], "y": ["batch", "2*n"]}
    for run in engines(anyshape.load(CORPUS / "broadcast_add", shapes=shapes)).values():
        assert run(normal(3, 2), normal(3, 2))[0].shape == (3, 2)
        for x, y, message in [
            ((4, 2), (4, 2), "must have 1 <= batch < 4"),
            ((0, 2), (0, 2), "must have 1 <= batch < 4"),
            ((2, 2), (1, 2), 'axis 0 of input "y" is 1, not batch = 2'),
            ((2, 3), (2, 3), 'axis 1 of input "x" is 3'),
        ]:
            with pytest.raises(anyshape.ShapeError, match=re.escape(message)):
                run(normal(*x), normal(*y))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": [1]}, 'there is no input "z"; the inputs are x, y'),
        ({"x": [1, 2]}, "expected 3 sizes for x"),
        ({"x": "abc"}, "expected 3 sizes for x"),
        ({"x": [1, 2, 7]}, 'axis 2 of input "x" cannot be 7, as the model needs it to be 6'),
        ({"x": [1, 2, 6], "y": [2, 2, 6]}, 'axis 0 of input "y" cannot be 2'),
        ({"x": [1.5, 2, 6]}, 'axis 0 of input "x": 1.5 cannot be a size'),
        ({"x": [-3, 2, 6]}, "-3 cannot be a size"),
        ({"x": ["a b", 2, 6]}, "unexpected 'b'"),
        ({"x": ["_a", 2, 6]}, "must start with a letter"),
        ({"x": ["a*b", 2, 6]}, "which no input's shape fixes"),
        ({"x": ["a <= limit", 2, 6]}, "no input has the size limit"),
        ({"x": ["5 <= a <= 4", 2, 6]}, "must have 5 <= a <= 4"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(anyshape.ShapeError, match=re.escape(message)):
        anyshape.load(CORPUS / "shape_reshape_concat", shapes=shapes)


def test_a_refuted_requirement_names_the_op_both_sizes_and_their_axis():
    b = anyshape.NetBuilder()
    x = b.input("tokens", ["batch", "seq"])
    lhs = b.concat([x, x], 1)
    rhs = b.pad(b.transpose(lhs, [1, 0]), paddings=[0, 1, 0, 0])
    with pytest.raises(anyshape.ShapeError) as caught, b.at('node "head"'):
        lhs @ rhs
    assert str(caught.value) == (
        'node "head": contracted sizes of f32[batch, 2*seq] and f32[2*seq + 1, batch] must be '
        'equal, but 2*seq is never 2*seq + 1\n  note: seq is axis 1 of input "tokens"'
    )


def test_a_failed_check_names_the_op_both_sizes_and_their_axes():
    for run in engines(anyshape.load(CORPUS / "broadcast_add")).values():
        with pytest.raises(anyshape.ShapeError) as caught:
            run(normal(2, 3), normal(2, 4))
        assert str(caught.value) == (
            "model.json, add %3: the shapes [S0, S1] and [S2, S3] must broadcast, but S1 = 3 does "
            'not fit S3 = 4\n  note: S1 is axis 1 of input "x"\n  note: S3 is axis 1 of input "y"'
        )


def test_a_tie_that_fails_names_the_op_that_needs_it():
    for run in engines(anyshape.load(CORPUS / "shape_reshape_concat")).values():
        with pytest.raises(
            anyshape.ShapeError, match=r'(?s)concat.*"y" is 3, not S0 = 2.*input "x"'
        ):
            run(normal(2, 1, 6), normal(3, 1, 6))
