"""Upstream MLIR on tensors, against NumPy; and the corpus written as linalg and read back."""

import json

import anyshape
import numpy as np
import paddle_corpus
import pytest
from harness import check, normal
from numpy.lib.stride_tricks import sliding_window_view
from upstream_tools import mlir_opt, needs_mlir

M, V = "tensor<?x?xf32>", "tensor<?xf32>"
T3, T4 = "tensor<?x?x?xf32>", "tensor<?x?x?x?xf32>"


def function(body, *types):
    """`@main` of `%a, %b...`, which returns `%r` in the type of the last."""
    args = ", ".join(f"%{name}: {kind}" for name, kind in zip("abcd", types))
    return f"func.func @main({args}) -> {types[-1]} {{\n{body}\nreturn %r : {types[-1]}\n}}"


def named(name, *types, options=""):
    ins = f"{', '.join(f'%{x}' for x in 'abc'[: len(types) - 1])} : {', '.join(types[:-1])}"
    outs = f"%{'abcd'[len(types) - 1]} : {types[-1]}"
    return function(f"%r = linalg.{name} {options} ins({ins}) outs({outs}) -> {types[-1]}", *types)


def generic(maps, kinds, body, *types):
    listed = ", ".join(f"affine_map<({', '.join('ijk'[: len(kinds)])}) -> ({x})>" for x in maps)
    loops = ", ".join({"p": '"parallel"', "r": '"reduction"'}[x] for x in kinds)
    args = ", ".join(f"%{name}: f32" for name in "xyz"[: len(types)])
    text = named(
        "generic", *types, options=f"{{indexing_maps = [{listed}], iterator_types = [{loops}]}}"
    )
    return text.replace(
        f") -> {types[-1]}\n",
        f") {{\n^bb0({args}):\n{body}\nlinalg.yield %v : f32\n}} -> {types[-1]}\n",
    )


def windows(x, axes, stride=1):
    steps = tuple(slice(None, None, stride if n in axes else 1) for n in range(x.ndim))
    return sliding_window_view(x, (3, 2), axes)[steps]


def running(a, b):
    for column in a.T:
        b = b * b / 4 + column
    return b


STEPS = "{strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"
UNIT = STEPS.replace("<2> ", "<1> ")
CASES = {
    "matmul": (named("matmul", M, M, M), "m k, k n, m n", lambda a, b, c: c + a @ b),
    "matmul with maps": (
        named(
            "matmul",
            M,
            M,
            M,
            options="indexing_maps = ["
            + ", ".join(f"affine_map<(m, n, k) -> ({x})>" for x in ("k, m", "k, n", "m, n"))
            + "]",
        ),
        "k m, k n, m n",
        lambda a, b, c: c + a.T @ b,
    ),
    "batch_matmul": (
        named("batch_matmul", T3, T3, T3),
        "2 m k, 2 k n, 2 m n",
        lambda a, b, c: c + a @ b,
    ),
    "matvec": (named("matvec", M, V, V), "m k, k, m", lambda a, b, c: c + a @ b),
    "div": (named("div", M, M, M), "m n, m n, m n", lambda a, b, c: a / b),
    "max": (named("max", M, M, M), "m n, m n, m n", lambda a, b, c: np.maximum(a, b)),
    "elementwise": (
        named("elementwise", M, M, options="kind=#linalg.elementwise_kind<tanh>"),
        "m n, m n",
        lambda a, b: np.tanh(a),
    ),
    "softmax": (
        named("softmax", M, M, options="dimension(0)"),
        "m n, m n",
        lambda a, b: np.exp(a) / np.exp(a).sum(0),
    ),
    "transpose": (
        function(
            f"%r = linalg.transpose ins(%a : {T3}) outs(%b : {T3}) permutation = [1, 2, 0]", T3, T3
        ),
        "m n k, n k m",
        lambda a, b: a.transpose(1, 2, 0),
    ),
    "broadcast": (
        function(f"%r = linalg.broadcast ins(%a : {V}) outs(%b : {M}) dimensions = [1]", V, M),
        "m, m n",
        lambda a, b: a[:, None] + 0 * b,
    ),
    "reduce": (
        function(
            f"%r = linalg.reduce {{ arith.maximumf }} ins(%a : {M}) outs(%b : {V})"
            " dimensions = [0]",
            M,
            V,
        ),
        "m n, n",
        lambda a, b: np.maximum(a.max(0), b),
    ),
    "map": (
        function(
            f"%r = linalg.map {{ arith.subf }} ins(%a, %b : {M}, {M}) outs(%c : {M})", M, M, M
        ),
        "m n, m n, m n",
        lambda a, b, c: a - b,
    ),
    "conv nhwc": (
        named("conv_2d_nhwc_hwcf", T4, "tensor<3x2x4x5xf32>", T4, options=STEPS),
        "k 2*m+1 2*n 4, 3 2 4 5, k m n 5",
        lambda a, b, c: c + np.einsum("nhwcxy,xycf->nhwf", windows(a, (1, 2), 2), b),
    ),
    "conv nchw": (
        named("conv_2d_nchw_fchw", T4, "tensor<5x4x3x2xf32>", T4, options=UNIT),
        "k 4 m+2 n+1, 5 4 3 2, k 5 m n",
        lambda a, b, c: c + np.einsum("nchwxy,fcxy->nfhw", windows(a, (2, 3)), b),
    ),
    "depthwise": (
        named("depthwise_conv_2d_nhwc_hwc", T4, "tensor<3x2x4xf32>", T4, options=UNIT),
        "k m+2 n+1 4, 3 2 4, k m n 4",
        lambda a, b, c: c + np.einsum("nhwcxy,xyc->nhwc", windows(a, (1, 2)), b),
    ),
    "pool": (
        named("pooling_nchw_max", T4, "tensor<3x2xf32>", T4, options=STEPS),
        "k 2 2*m+1 2*n, 3 2, k 2 m n",
        lambda a, b, c: np.maximum(c, windows(a, (2, 3), 2).max((4, 5))),
    ),
    "generic window": (
        generic(
            ["2 * i + j", "j", "i"],
            "pr",
            "%p = arith.mulf %x, %y : f32\n%v = arith.addf %z, %p : f32",
            V,
            V,
            V,
        ),
        "2*m+k, k, m",
        lambda a, b, c: c + sliding_window_view(a, len(b))[::2][: len(c)] @ b,
    ),
    "generic diagonal": (
        generic(["i, i", "i"], "p", "%v = math.exp %x : f32", M, V),
        "m m, m",
        lambda a, b: np.exp(a.diagonal()),
    ),
    "generic index": (
        generic(
            ["i, j", "j, i"],
            "pp",
            """
            %i = linalg.index 0 : index
            %j = linalg.index 1 : index
            %low = arith.cmpi ult, %j, %i : index
            %v = scf.if %low -> f32 {
              %at = arith.subi %i, %j : index
              %e = tensor.extract %a[%at, %j] : tensor<?x?xf32>
              scf.yield %e : f32
            } else {
              scf.yield %y : f32
            }""",
            M,
            M,
        ),
        "m n, n m",
        lambda a, b: np.float64(
            [[a[i - j, j] if j < i else b[j, i] for i in range(len(a))] for j in range(len(b))]
        ),
    ),
    "generic in order": (
        generic(
            ["i, j", "i"],
            "pr",
            """
            %four = arith.constant 4.0 : f32
            %s = arith.mulf %y, %y : f32
            %q = arith.divf %s, %four : f32
            %v = arith.addf %q, %x : f32""",
            M,
            V,
        ),
        "m n, m",
        running,
    ),
    "slices": (
        function(
            f"""
            %zero = arith.constant 0 : index
            %n = tensor.dim %a, %zero : {M}
            %row = tensor.extract_slice %a[0, 1] [%n, 1] [1, 1] : {M} to {V}
            %r = tensor.insert_slice %row into %b[1] [%n] [2] : {V} into {V}""",
            M,
            V,
        ),
        "m n+1, 2*m",
        lambda a, b: np.stack([b[::2], a[:, 1]], 1).ravel(),
    ),
    "shapes": (
        function(
            f"""
            %zero = arith.constant 0 : index
            %n = tensor.dim %a, %zero : tensor<?x6xf32>
            %e = tensor.expand_shape %a [[0], [1, 2]] output_shape [%n, 2, 3]
                : tensor<?x6xf32> into tensor<?x2x3xf32>
            %f = tensor.collapse_shape %e [[0, 1, 2]] : tensor<?x2x3xf32> into {V}
            %is_less = arith.cmpf olt, %f, %b : {V}
            %r = arith.select %is_less, %f, %b : tensor<?xi1>, {V}""",
            "tensor<?x6xf32>",
            V,
        ),
        "m 6, 6*m",
        lambda a, b: np.minimum(a.ravel(), b),
    ),
}


def cases_of(shapes, expected):
    for sizes in [{"m": 1, "n": 1, "k": 1}, {"m": 5, "n": 3, "k": 2}, {"m": 9, "n": 6, "k": 17}]:
        dims = [[eval(x, {}, sizes) for x in shape.split()] for shape in shapes.split(",")]
        inputs = [normal(*shape, seed=n) for n, shape in enumerate(dims)]
        yield inputs, [expected(*(x.astype("f8") for x in inputs)).astype("f")]


@pytest.mark.parametrize("name", CASES)
def test_ops(name):
    text, shapes, expected = CASES[name]
    check(anyshape.parse(text), cases_of(shapes, expected), 1e-4, 1e-5)


@needs_mlir
@pytest.mark.parametrize("options", ["--mlir-print-op-generic", "--linalg-generalize-named-ops"])
@pytest.mark.parametrize("name", CASES)
def test_ops_as_mlir_prints_them(name, options):
    text, shapes, expected = CASES[name]
    check(anyshape.parse(mlir_opt(text, options)), cases_of(shapes, expected), 1e-4, 1e-5)


def test_sizes_are_checked():
    run = anyshape.compile(anyshape.parse(CASES["matmul"][0]))
    with pytest.raises(anyshape.ShapeError, match='axis 0 of input "b" is 4'):
        run(normal(2, 3), normal(4, 5), normal(2, 5))


def test_an_op_that_is_not_supported_is_named_with_its_line():
    with pytest.raises(
        anyshape.UnsupportedError, match=r"<text>:2:6: .*linalg.mmt4d is not supported"
    ):
        anyshape.parse(named("mmt4d", T4, T4, T4))


@pytest.mark.parametrize(
    "name", ["control_flow", "rotary_embedding", "ops_integer", "ocr_db", "language_generation"]
)
def test_the_corpus_comes_back(name):
    folder = paddle_corpus.CORPUS / name
    case, program = json.loads((folder / "case.json").read_text()), anyshape.load(folder)
    back = anyshape.parse(anyshape.emit(program, "linalg"))
    assert back.inputs == program.inputs
    check(back, paddle_corpus.runs(folder), case["rtol"], case["atol"])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bool", "int64"])
def test_element_types_come_back(dtype):
    b, table = anyshape.NetBuilder(), (abs(normal(70)) * 90).astype("i").astype(dtype)
    x = b.input("a name", ["2*n", 70], dtype)
    back = anyshape.parse(anyshape.emit(b.build(b.maximum(x, table)[::-2]), "linalg"))
    xs = [(abs(normal(n, 70)) * 90).astype("i").astype(dtype) for n in (0, 2, 6)]
    check(back, [([x], [np.maximum(x, table)[::-2]]) for x in xs])


def test_several_results_and_element_types():
    program = anyshape.parse("""
    func.func @main(%a: tensor<?x2xi8>, %c: tensor<?x2xi32>) -> (tensor<?x2xi32>, tensor<?x2xi32>) {
      %b = arith.constant dense<[[1, 2], [3, -4]]> : tensor<2x2xi8> loc(#loc1)
      %p = linalg.matmul ins(%a, %b : tensor<?x2xi8>, tensor<2x2xi8>)
          outs(%c : tensor<?x2xi32>) -> tensor<?x2xi32>
      %r:2 = linalg.generic {
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
        iterator_types = ["parallel", "parallel"]
      } outs(%p, %c : tensor<?x2xi32>, tensor<?x2xi32>) {
      ^bb0(%x: i32, %y: i32):
        linalg.yield %y, %x : i32, i32
      } -> (tensor<?x2xi32>, tensor<?x2xi32>)
      return %r#0, %r#1 : tensor<?x2xi32>, tensor<?x2xi32>
    }\n#loc1 = loc("model.py":1:1)""")
    inputs = np.int8([[100, 100]]), np.int32([[1, 2]])
    check(program, [(inputs, [inputs[1], np.int32([[401, -198]])])])


def test_an_extract_is_checked():
    body = f"""%k = tensor.extract %b[] : tensor<i64>
        %i = arith.index_cast %k : i64 to index
        %v = tensor.extract %a[%i] : {V}
        %r = tensor.from_elements %v : tensor<f32>"""
    exe = anyshape.compile(anyshape.parse(function(body, V, "tensor<i64>", "tensor<f32>")))
    x, unused = normal(3), np.float32(0)
    assert exe(x, np.array(2), unused)[0] == x[2]
    for index in (3, -1):
        with pytest.raises(anyshape.ExecutionError, match="out of range"):
            exe(x, np.array(index), unused)


def test_fma_rounds_once_and_zeros_have_an_order():
    kind = "tensor<?xf64>"
    fma = anyshape.parse(function(f"%r = math.fma %a, %a, %b : {kind}", kind, kind))
    check(fma, [([np.float64([1 + 2**-30]), np.float64([-1 - 2**-29])], [[2.0**-60]])], atol=0)
    for name, sign in [("maximumf", False), ("minimumf", True)]:
        exe = anyshape.compile(anyshape.parse(function(f"%r = arith.{name} %a, %b : {V}", V, V)))
        assert (
            np.signbit(exe(np.float32([0, -0.0]), np.float32([-0.0, 0]))[0]).tolist() == [sign] * 2
        )


def test_a_product_may_take_its_operands_as_unsigned():
    kinds = "tensor<?x?xi8>", "tensor<?x?xi8>", "tensor<?x?xi32>"
    text = named("matmul", *kinds, options="{cast = #linalg.type_fn<cast_unsigned>}")
    check(
        anyshape.parse(text), [([*[np.int8([[-1]])] * 2, np.int32([[0]])], [np.int32([[65025]])])]
    )


def test_a_valid_op_that_is_lacking_is_not_called_malformed():
    kinds = "tensor<2x6xf32>", "tensor<1x2x2x3xf32>"
    body = "%r = linalg.pack %a inner_dims_pos = [0, 1] inner_tiles = [2, 3] into %b : {} -> {}"
    with pytest.raises(anyshape.UnsupportedError, match=r"linalg\.pack"):
        anyshape.parse(function(body.format(*kinds), *kinds))
