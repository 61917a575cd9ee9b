"""Sizes, old opsets and unusual files mean what they do in ONNX Runtime."""

import ast
import itertools

import anyshape
import numpy as np
import pytest
from harness import assert_close, engines, normal

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
from onnx_text import load, model  # noqa: E402

onnxruntime.set_default_logger_severity(4)


def check(folder, text, cases, opset=21, **options):
    """Each case is a list of inputs. Those that ONNX Runtime refuses are left out."""
    source, compared = model(text, opset) if isinstance(text, str) else text, 0
    session = onnxruntime.InferenceSession(source.SerializeToString())
    runs = engines(load(folder, source, **options)).values()
    for inputs in cases:
        try:
            expected = session.run(None, dict(zip((x.name for x in source.graph.input), inputs)))
        except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
            continue
        compared += 1
        for run in runs:
            for found, wanted in zip(run(*inputs), expected, strict=True):
                assert_close(found, wanted, 1e-4, 1e-5, str([x.shape for x in inputs]))
    assert compared


def vectors(*sizes):
    return [[normal(n)] for n in sizes]


@pytest.mark.parametrize("scale", [1.05, 0.7, 0.29, 1 / 3, 0.6, 1.5, 2.3, 0.1])
def test_a_resized_length_is_a_product_in_f32(tmp_path, scale):
    text = f"""(float[n] x) => (int64[1] y) <float[1] s = {{{scale}}}>
        {{ r = Resize (x, , s)  y = Shape (r) }}"""
    check(tmp_path, text, vectors(*range(10, 310)))


def test_a_float_range(tmp_path):
    text = "(float a, float b, float d) => (float[m] y) { y = Range (a, b, d) }"
    numbers = itertools.product([0, 0.1, -0.3], [1, 0.7, 2.1], [0.01, 0.1, 0.3, -0.1])
    check(tmp_path, text, [[np.array(n, "f") for n in case] for case in numbers])


@pytest.mark.parametrize("known", [True, False])
def test_a_backward_slice_starts_inside(tmp_path, known):
    bounds = "int64[1] e = {-99}, int64[1] a = {0}, int64[1] t = {-2}"
    heads = f"(float[n] x) => (float[m] y) <int64[1] s = {{-3}}, {bounds}>"
    heads = heads if known else f"(float[n] x, int64[1] s) => (float[m] y) <{bounds}>"
    cases = [x + [np.array([-3])] * (not known) for x in vectors(0, 1, 2, 3, 8)]
    check(tmp_path, heads + "{ y = Slice (x, s, e, a, t) }", cases)


def test_a_size_in_int32_wraps(tmp_path):
    text = """(float[n, 0] x) => (int64[1] a, int32[1] b, bool[1] c, int64[1] d)
        <int32[1] big = {1000003}, int32[1] seven = {7}> {
        s = Shape <end = 1> (x)  n = Cast <to = 6> (s)  p = Mul (n, big)  q = Mul (n, n)
        a = Cast <to = 7> (p)  b = Div (q, seven)  c = Less (p, seven)  d = Cast <to = 7> (n) }"""
    check(tmp_path, text, [[np.empty((n, 0), "f")] for n in (0, 5, 2148, 70_000, 2**31 + 5)])


def test_a_size_keeps_its_form_through_int32(tmp_path):
    text = """(float[n, m, 4] x) => (float[] y) <int32[1] two = {2}, int32[1] rest = {-1}> {
        s = Shape <end = 1> (x)  n = Cast <to = 6> (s)  d = Mul (n, two)
        t = Concat <axis = 0> (d, rest)  w = Cast <to = 7> (t)  y = Reshape (x, w) }"""
    assert str(load(tmp_path, text).outputs[0]) == "y: f32[2*n, 2*m]"


def test_a_dynamic_zero_in_a_reshape_copies(tmp_path):
    text = """(float[n, m] x, float[a, b] z) => (float[] y)
        { s = Shape (z)  r = Reshape (x, s)  y = Relu (r) }"""
    shapes = list(itertools.product([0, 2, 3], repeat=2))
    check(tmp_path, text, [[normal(*x), normal(*z)] for x in shapes for z in shapes])


def test_before_a_product_such_a_zero_is_an_error(tmp_path):
    text = """(float[n, m] x, float[a, b] z) => (float[] y)
        { s = Shape (z)  r = Reshape (x, s)  t = Transpose (r)  y = MatMul (r, t) }"""
    for run in engines(load(tmp_path, text)).values():
        assert run(normal(2, 6), normal(3, 4))[0].shape == (3, 3)
        with pytest.raises(anyshape.ShapeError, match="a size of 0 would copy axis 0"):
            run(normal(3, 0), normal(0, 0))


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("sides", ["3, 4", "2, 3, 5"])
def test_an_affine_grid_at_any_batch(tmp_path, corners, sides):
    count = sides.count(",") + 1
    text = f"""(float[n, {count}, {count + 1}] x) => (float[] y)
        <int64[{count + 1}] r = {{1, {sides}}}> {{
        n = Shape <end = 1> (x)  s = Concat <axis = 0> (n, r)
        y = AffineGrid <align_corners = {corners}> (x, s) }}"""
    check(tmp_path, text, [[normal(n, count, count + 1)] for n in (1, 3)])


def test_opsets_from_7_to_10(tmp_path):
    text = """(float[n, 2, 3] x, float[2, 3] a, float[2, 3] v) => (float[] y, float[] z) {
        p = Abs (v)  y = BatchNormalization <spatial = 0> (x, a, v, a, p)
        d = Sub (x, x)  i = Div (x, d)  z = Clip <min = -1.0> (i) }"""
    check(
        tmp_path, text, [[normal(n, 2, 3), normal(2, 3), normal(2, 3, seed=1)] for n in (1, 4)], 7
    )


def test_ops_that_changed_in_opset_7_are_refused_before_it(tmp_path):
    text = """(float[2, 3, 3] x, float[3] a) => (float[] y)
        { p = PRelu (x, a)  r = Relu (p)  y = Dropout (r) }"""
    with pytest.raises(anyshape.UnsupportedError, match=": Dropout before opset 7, PRelu before"):
        load(tmp_path, model(text, 6))


def test_nodes_in_any_order(tmp_path):
    source = model("""(float[n] x, bool c) => (float[n] y) { a = Neg (x)  b = Exp (a)
        y = If (c) <then_branch = t () => (float[n] p) { q = Abs (a)  p = Add (q, b) },
                    else_branch = e () => (float[n] r) { r = Relu (b) }> }""")
    for graph in (source.graph.node[-1].attribute[0].g, source.graph):
        graph.node.reverse()
    x = normal(5)
    y = anyshape.compile(load(tmp_path, source))(x, np.array(True))[0]
    assert_close(y, abs(x) + np.exp(-x))
    with pytest.raises(anyshape.ModelError, match="used before it is defined"):
        load(tmp_path, "(float[n] x) => (float[n] y) { a = Add (x, y)  y = Neg (a) }")


@pytest.mark.parametrize("shapes", [None, {"x": ["batch", "1 <= seq"]}])
def test_a_squeeze_of_the_last_token(tmp_path, shapes):
    text = """(float[batch, seq] x) => (float[] y)
        <int64[1] last = {-1}, int64[1] end = {9223372036854775807}, int64[1] one = {1}> {
        a = Slice (x, last, end, one)  s = Shape (a)  n = Gather (s, one)  c = Equal (n, one)
        y = If (c) <then_branch = t () => (float[] p) { p = Squeeze (a, one) },
                    else_branch = e () => (float[] q) { q = Identity (a) }> }"""
    check(tmp_path, text, [[normal(*shape)] for shape in [(1, 1), (0, 2), (3, 7)]], shapes=shapes)
    with pytest.raises(anyshape.ShapeError, match="seq"):
        anyshape.interpret(load(tmp_path, text, shapes=shapes), normal(2, 0))


@pytest.mark.parametrize(
    "fails", ["v = Gather (x, five)", "v = Reshape (x, odd)", "v = Add (x, t)"]
)
def test_a_branch_fails_only_when_it_is_taken(tmp_path, fails):
    text = f"""(float[2] x, bool c) => (float[] y)
        <int64[1] five = {{5}}, int64[1] odd = {{3}}, float[3] t = {{1, 2, 3}}> {{
        y = If (c) <then_branch = t () => (float[] a) {{ a = Neg (x) }},
                    else_branch = e () => (float[] v) {{ {fails} }}> }}"""
    for run in engines(load(tmp_path, text)).values():
        assert run(np.float32([1, 2]), np.array(True))[0].tolist() == [-1, -2]
        with pytest.raises(anyshape.ExecutionError, match=fails.split()[2]):
            run(np.float32([1, 2]), np.array(False))


@pytest.mark.parametrize(
    ("inputs", "shapes"),
    [
        ("float[batch, seq] x, float[batch, seq] z", [(2, 1), (2, 5)]),
        ("float[1, 4] x, float[1, 4] z", [(3, 2), (3, 4)]),
    ],
)
def test_the_error_gives_the_shapes_that_mend_it(tmp_path, inputs, shapes):
    text = f"({inputs}) => (float[] y) {{ y = Concat <axis = 1> (x, z) }}"
    arrays = [normal(*shape) for shape in shapes]
    for run in engines(load(tmp_path, text)).values():
        with pytest.raises(anyshape.ShapeError, match="shapes=") as caught:
            run(*arrays)
        mended = ast.literal_eval(str(caught.value).partition("shapes=")[2])
        (y,) = anyshape.compile(load(tmp_path, text, shapes=mended))(*arrays)
        assert_close(y, np.concatenate(arrays, 1))


def test_an_input_without_stated_sizes_follows_the_names_that_it_shares(tmp_path):
    text = "(float[b, s] x, float[b, s] z) => (float[] y) { y = Concat <axis = 1> (x, z) }"
    program = load(tmp_path, text, shapes={"x": [2, "b"]})
    assert list(map(str, program.inputs)) == ["x: f32[2, b]", "z: f32[2, b]"]


def test_a_long_concat(tmp_path):
    names = [f"x{n}" for n in range(600)]
    inputs = ", ".join(f"float[n, 2] {name}" for name in names)
    text = f"({inputs}) => (float[] y) {{ y = Concat <axis = 1> ({', '.join(names)}) }}"
    arrays = [normal(3, 2, seed=n) for n in range(600)]
    assert_close(*anyshape.compile(load(tmp_path, text))(*arrays), np.concatenate(arrays, 1))


@pytest.mark.parametrize(("name", "offset"), [("float16", 1e3), ("float", 1e7), ("double", 1e15)])
def test_a_variance_does_not_cancel(tmp_path, name, offset):
    text = f"({name}[n, m] x) => ({name}[] y) {{ y = MeanVarianceNormalization <axes = [1]> (x) }}"
    program, steps = load(tmp_path, text), np.arange(4.0)[None]
    for run in engines(program).values():
        (y,) = run((steps + offset).astype(program.inputs[0].dtype))
        assert_close(y, ((steps - 1.5) / steps.std()).astype(y.dtype), 1e-3)


def test_a_squeeze_without_axes_drops_a_batch_that_must_be_1(tmp_path):
    text = """(float[batch, frames, 2] x, float[1, 1, 3] h0, float[1, 3, 2] w, float[1, 3, 3] r)
        => (float[3] y) {
        t = Transpose<perm=[1, 0, 2]>(x)
        all, h = RNN<hidden_size=3>(t, w, r, "", "", h0)
        y = Squeeze(h) }"""
    weights = [normal(1, 1, 3), normal(1, 3, 2), normal(1, 3, 3)]
    check(tmp_path, text, [[normal(1, n, 2), *weights] for n in (1, 5)])


def test_a_session_squeezes_a_dynamic_size_of_1():
    source = model("(float[b, n] x) => (float[?] y) { y = Squeeze(x) }").SerializeToString()
    ours, theirs = (x.InferenceSession(source) for x in (anyshape, onnxruntime))
    for shape in [(2, 3), (1, 3), (2, 1), (1, 1), (3, 2)]:
        assert_close(*(x.run(None, {"x": normal(*shape)})[0] for x in (ours, theirs)))


@pytest.mark.parametrize("kind", ["Div", "Mod"])
def test_an_integer_is_not_divided_by_zero(tmp_path, kind):
    text = f"(int64[n] a, int64[n] b) => (int64[n] y) {{ y = {kind}(a, b) }}"
    check(tmp_path, text, [[np.int64([7, -7]), np.int64([2, 3])]])
    for run in engines(load(tmp_path, text)).values():
        with pytest.raises(anyshape.ExecutionError, match="divided by zero"):
            run(np.int64([5, 5]), np.int64([1, 0]))


def test_a_quantised_pool_in_ceil_mode_divides_by_its_whole_window(tmp_path):
    source = model("""(uint8[1, 1, h, w] x) => (uint8[1, 1, ?, ?] y)
        <float s = {1}, uint8 z = {0}> {
        y = com.microsoft.QLinearAveragePool<
            kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
        >(x, s, z, s, z) }""")
    source.opset_import.add(domain="com.microsoft", version=1)
    check(tmp_path, source, [[np.full((1, 1, n, 4), 90, np.uint8)] for n in (4, 5)])
