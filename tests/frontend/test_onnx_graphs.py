"""The ONNX importer's shapes, control flow, sequences and functions, against NumPy."""

import anyshape
import numpy as np
import pytest
from anyshape.driver import pipeline
from harness import check, normal

pytest.importorskip("onnx")

import onnx
from anyshape.driver.onnx_backend import Backend
from onnx_text import load, model

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def primitives(program, *passes):
    module = pipeline.run_passes([*pipeline.to_primitives(), *passes], program.module.clone())
    return [op.name for op in module.walk()]


def test_shape_arithmetic_gives_closed_forms_without_checks(tmp_path):
    program = load(
        tmp_path,
        """(float[batch, seq, 6] x, float[batch, past, 3] cache) => (float[] y, float[] mask)
        <int64[1] rest = {-1}, int64[1] three = {3}, int64 zero = {0}, int64 one = {1}> {
            lead = Shape <end = 1> (x)
            wanted = Concat <axis = 0> (lead, rest, three)
            heads = Reshape (x, wanted)
            y = Concat <axis = 1> (cache, heads)
            sizes = Shape (y)
            total = Gather (sizes, one)
            places = Range (zero, total, one)
            written = Concat <axis = 0> (lead, rest)
            keeps = Equal (written, rest)
            stretched = Where (keeps, one, written)
            spread = Expand (places, stretched)
            mask = Cast <to = 1> (spread)
        }""",
    )
    found = list(map(str, program.outputs))
    assert found == ["y: f32[batch, past + 2*seq, 3]", "mask: f32[batch, past + 2*seq]"]
    assert not {"cinn_op.require", "cinn_op.assert", "cinn_op.bind"} & set(primitives(program))
    cases = []
    for batch, seq, past in [(1, 1, 0), (3, 5, 2)]:
        x, cache = normal(batch, seq, 6), normal(batch, past, 3)
        y = np.concatenate([cache, x.reshape(batch, -1, 3)], 1)
        cases.append(([x, cache], [y, np.tile(np.arange(y.shape[1], dtype="f4"), (batch, 1))]))
    check(program, cases)


def test_a_table_cut_to_the_length_keeps_the_length_simple(tmp_path):
    program = load(
        tmp_path,
        """(float[batch, seq] x) => (float[] y)
        <float[4] table = {1, 2, 3, 4}, int64[1] zero = {0}> {
            seq = Shape <start = 1> (x)
            part = Slice (table, zero, seq)
            y = Add (x, part)
        }""",
    )
    assert str(program.outputs[0]) == "y: f32[batch, seq]"
    xs = [normal(2, n) for n in (0, 1, 4)]
    check(program, [([x], [x + np.arange(1, x.shape[1] + 1, dtype="f4")]) for x in xs])
    with pytest.raises(anyshape.ShapeError, match="seq = 5"):
        anyshape.interpret(program, normal(2, 5))


def test_sizes_divide_towards_zero(tmp_path):
    program = load(
        tmp_path,
        """(float[a, b] x) => (int64[] exact, int64[] half) <int64 two = {2}, int64 nine = {9}> {
            all = Size (x)
            rows = Shape <end = 1> (x)
            exact = Div (all, rows)
            less = Sub (all, nine)
            half = Div (less, two)
        }""",
    )
    assert "cinn_op.trunc_divide" not in primitives(program)
    sizes = [(1, 2), (3, 4), (2, 0)]
    check(program, [([normal(a, b)], [[b], int((a * b - 9) / 2)]) for a, b in sizes])
    with pytest.raises(anyshape.ShapeError, match="divided by 0"):
        anyshape.interpret(program, normal(0, 3))


def test_known_sizes_survive_beside_unknown_ones(tmp_path):
    program = load(
        tmp_path,
        """(float[n, 12] x, int64[1] width) => (float[] y) <int64[1] rest = {-1}> {
            lead = Shape <end = 1> (x)
            wanted = Concat <axis = 0> (lead, rest, width)
            y = Reshape (x, wanted)
        }""",
    )
    assert str(program.outputs[0].shape[0]) == "n"
    x = normal(2, 12)
    check(program, [([x, np.array([n])], [x.reshape(2, -1, n)]) for n in (1, 4)])


def test_if_sees_outer_values_and_joins_shapes(tmp_path):
    program = load(
        tmp_path,
        """(bool twice, float[n] x) => (float[] y, float[] z) <float[1] k = {3}> {
            y = If (twice) <
                then_branch = a () => (float[] r) { m = Mul (x, k)  r = Concat <axis = 0> (m, x) },
                else_branch = b () => (float[] r) { r = Mul (x, k) }>
            z = Mul (x, k)
        }""",
    )
    x = normal(5)
    check(program, [([np.True_, x], [np.r_[3 * x, x], 3 * x]), ([np.False_, x], [3 * x, 3 * x])])


SQUEEZED = """(float[n, 3] x) => (float[] y) <int64[1] one = {1}, int64[1] first = {0}> {
    rows = Shape <end = 1> (x)
    single = Equal (rows, one)
    y = If (single) <
        then_branch = a () => (float[] r) { r = Squeeze (x, first) },
        else_branch = b () => (float[] r) { r = Identity (x) }>
}"""


def test_a_stated_size_decides_a_rank(tmp_path):
    with pytest.raises(anyshape.UnsupportedError, match=r"If node .* ranks \[1\] and \[2\]"):
        load(tmp_path, SQUEEZED)
    assert load(tmp_path, SQUEEZED, shapes={"x": [1, None]}).outputs[0].shape == (3,)


def test_loops_stop_by_count_or_by_condition(tmp_path):
    program = load(
        tmp_path,
        """(int64 most, float[n] x) => (float[] a, float[] counted, float[] b, float[] early)
        <float limit = {20}> {
            a, counted = Loop (most, , x) <
                body = f (int64 i, bool go, float[] v)
                => (bool go, float[] w, float[] v) {
                step = Cast <to = 1> (i)
                w = Add (v, step)
            }>
            b, early = Loop (most, , x) <
                body = g (int64 i, bool go, float[] v)
                => (bool on, float[] w, float top) {
                w = Concat <axis = 0> (v, v)
                top = ReduceSum <keepdims = 0> (w)
                on = Less (top, limit)
            }>
        }""",
    )
    cases = []
    for most, n in [(0, 2), (2, 1), (6, 3), (-1, 1)]:
        x, runs = np.ones(n, "f4"), max(most, 0)
        steps = np.array([x + sum(range(i)) for i in range(runs + 1)])
        tops = np.array([n * 2**i for i in range(1, runs + 1) if n * 2 ** (i - 1) < 20], "f4")
        cases.append(
            ([np.array(most), x], [steps[-1], steps[:-1], np.tile(x, 2 ** len(tops)), tops])
        )
    check(program, cases)


def test_scan_follows_its_axes_and_directions(tmp_path):
    program = load(
        tmp_path,
        """(float[n] first, float[n, steps] x) => (float[] last, float[] sums) {
            last, sums = Scan (first, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = f (float[] total, float[] item) => (float[] new, float[] new) {
                    new = Add (total, item)
                }>
        }""",
    )
    assert str(program.outputs[1]) == "sums: f32[n, steps]"
    cases = []
    for n, steps in [(2, 0), (1, 1), (19, 4)]:
        first, x = normal(n), normal(n, steps)
        sums = first[:, None] + x[:, ::-1].cumsum(1)[:, ::-1]
        cases.append(([first, x], [first + x.sum(1), sums]))
    check(program, cases)


def test_sequences_of_fixed_and_of_growing_length(tmp_path):
    program = load(
        tmp_path,
        """(float[n, 3] x) => (float[] y, float[] z) <int64 last = {-1}> {
            columns = SplitToSequence <axis = 1> (x)
            column = SequenceAt (columns, last)
            longer = SequenceInsert (columns, column, last)
            y = ConcatFromSequence <axis = 1> (longer)
            rows = SplitToSequence <keepdims = 0> (x)
            count = SequenceLength (rows)
            none = SequenceEmpty ()
            all = Loop (count, , none) <
                body = f (int64 i, bool go, seq(float[]) so_far)
                => (bool go, seq(float[]) more) {
                row = SequenceAt (rows, i)
                turned = Neg (row)
                more = SequenceInsert (so_far, turned)
            }>
            z = ConcatFromSequence <axis = 1, new_axis = 1> (all)
        }""",
    )
    check(program, [([x], [x[:, [0, 1, 2, 2]], -x.T]) for x in (normal(1, 3), normal(4, 3))])


def test_local_functions_pass_attributes_on(tmp_path):
    program = load(
        tmp_path,
        f"""(float[n] x) => (float[] y, float[] z) {{
            y = local.Twice <slope = 0.5> (x)
            z = local.Twice (x)
        }}
        {FUNCTION} Twice <slope: float = 3.0> (x) => (z) {{
            y = local.Leak <by: float = @slope> (x)
            z = local.Leak (y)
        }}
        {FUNCTION} Leak <by> (y) => (x) {{ x = LeakyRelu <alpha: float = @by> (y) }}""",
    )
    x = normal(9)
    check(program, [([x], [np.where(x < 0, x * slope * 0.01, x) for slope in (0.5, 3)])])


def test_a_function_of_the_standard_is_expanded(tmp_path):
    program = load(tmp_path, "(float[n] x) => (float[] y) { y = Shrink <bias = 1.0> (x) }")
    x = normal(20)
    check(program, [([x], [np.where(abs(x) > 0.5, x - np.sign(x), 0)])])


def test_axes_that_the_run_gives_are_checked(tmp_path):
    program = load(
        tmp_path, "(float[n, 3, 2] x, int64[2] a) => (float[] y) { y = ReduceSum (x, a) }"
    )
    x, run = normal(4, 3, 2), anyshape.compile(program)
    for axes in [(0, 1), (-1, 0), (2, 1)]:
        np.testing.assert_allclose(run(x, np.array(axes))[0], x.sum(axes, keepdims=True), atol=1e-5)
    for axes, cause in [((1, 1), "distinct"), ((0, 3), "out of range")]:
        with pytest.raises(anyshape.ExecutionError, match=f"ReduceSum node.*{cause}"):
            run(x, np.array(axes))


def test_log_softmax_keeps_small_terms_even_in_pieces(tmp_path):
    graph = "(float[n, w] x) => (float[] y) <int64[1] a = {{1}}> {{ {} }}"
    pieces = """m = ReduceMax (x, a)  s = Sub (x, m)  e = Exp (s)
        t = ReduceSum (e, a)  l = Log (t)  y = Sub (s, l)"""
    programs = [load(tmp_path, graph.format(body)) for body in (pieces, "y = LogSoftmax (x)")]
    x = np.array([[0, -18, -18]], "f4")
    for program in programs:
        check(program, [([x], [x - np.float32(2 * np.exp(-18))])], atol=0)


@pytest.mark.parametrize(
    ("whole", "pieces"),
    [
        (
            "y = LayerNormalization (x, g, g)",
            """m = ReduceMean (x, last)  c = Sub (x, m)  p = Pow (c, two)  v = ReduceMean (p, last)
            e = Add (v, tiny)  d = Sqrt (e)  n = Div (c, d)  s = Mul (n, g)  y = Add (s, g)""",
        ),
        (
            "y = Gelu (x)",
            """r = Sqrt (two)  d = Div (x, r)  e = Erf (d)  a = Add (e, one)  m = Mul (x, a)
            y = Div (m, two)""",
        ),
        (
            "y = Attention (x, kv, kv)",
            """k = Transpose <perm = [0, 1, 3, 2]> (kv)  s = MatMul (x, k)  d = Div (s, four)
            p = Softmax (d)  y = MatMul (p, kv)""",
        ),
    ],
    ids=["layer norm", "gelu", "attention"],
)
def test_pieces_fuse_as_the_whole_op_does(tmp_path, whole, pieces):
    head = """(float[batch, 2, seq, 16] x, float[batch, 2, n, 16] kv, float[16] g) => (float[] y)
    <int64[1] last = {-1}, float one = {1}, float two = {2}, float four = {4},
    float tiny = {1e-5}>"""
    programs = [load(tmp_path, model(f"{head} {{ {body} }}", 23)) for body in (whole, pieces)]
    for program in programs:
        names = primitives(program, *pipeline.cpu_optimisations())
        assert names.count("cinn_op.group") + names.count("cinn_op.attention") == 1
    inputs = [normal(2, 2, 5, 16), normal(2, 2, 3, 16), normal(16)]
    check(programs[1], [(inputs, anyshape.interpret(programs[0], *inputs))], atol=1e-5)


def test_the_backend_class():
    source, x = model("(float[n] x) => (float[] y) { y = Neg (x) }"), normal(3)
    assert Backend.supports_device("CPU") and not Backend.supports_device("TPU")
    assert Backend.is_compatible(source)
    assert not Backend.is_compatible(model("(float[2, 2] x) => (float y) { y = Det (x) }"))
    prepared = Backend.prepare(source)
    for inputs in (x, [x], {"x": x}):
        np.testing.assert_array_equal(prepared.run(inputs)["y"], -x)
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    np.testing.assert_array_equal(Backend.run_node(node, [x, np.float32(0)])[0], np.minimum(x, 0))
