"""ONNX ops on dynamic shapes match ONNX Runtime at several sizes from one compile."""

import itertools

import pytest
from harness import check

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnxruntime
from onnx_text import feed, load, model

SIZES = [{"n": 1, "h": 3, "w": 4}, {"n": 2, "h": 7, "w": 19}, {"n": 3, "h": 10, "w": 5}]
IMAGE, ROWS = "float[n, 2, h, w] x", "float[n, h, w] x"
CASES = {}


def case(name, inputs, outputs, body, opset=21, **values):
    """`outputs` are floats, but for those that start with i (i64), u (u8), j (i32) or b (bool)."""
    kinds = {"i": "int64", "u": "uint8", "j": "int32", "b": "bool"}
    outputs = ", ".join(f"{kinds.get(x[0], 'float')}[] {x}" for x in outputs.split())
    sizes = [size | {k: v[n] for k, v in values.items()} for n, size in enumerate(SIZES)]
    CASES[name] = model(f"({inputs}) => ({outputs}) {body}", opset), sizes


def several(name, inputs, constants, calls, **options):
    outputs = [f"y{n}" for n in range(len(calls))]
    body = "\n".join(f"{y} = {call}" for y, call in zip(outputs, calls))
    case(
        name, inputs, " ".join(outputs), f"{constants and f'<{constants}>'} {{ {body} }}", **options
    )


for mode, coordinates in itertools.product(
    ["nearest", "linear", "cubic"],
    ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"],
):
    call = f'Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    several(
        f"resize {mode} {coordinates}", f"{IMAGE}, int64[2] size",
        "float[4] twice = {1, 1, 2, 2}, float[4] odd = {1, 1, 0.7, 1.5}",
        [f"{call}> (x, , twice)", f"{call}> (x, , odd)", f"{call}, axes = [2, 3]> (x, , , size)"],
        size=[[1, 9], [14, 6], [3, 11]],
    )  # fmt: skip
several(
    "resize with antialias, rounding and a region", IMAGE,
    "float[4] s = {1, 1, 0.5, 0.75}, float[4] t = {1, 1, 3, 2}, int64[2] size = {4, 3}, "
    "float[4] roi = {0.1, -0.2, 0.8, 1.1}",
    [
        'Resize <mode = "linear", antialias = 1> (x, , s)',
        'Resize <mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5> (x, , t)',
        *(f'Resize <nearest_mode = "{x}"> (x, , t)' for x in ("floor", "ceil")),
        'Resize <nearest_mode = "round_prefer_ceil"> (x, , t)',
        'Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"> (x, , t)',
        'Resize <mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize", '
        "axes = [2, 3], extrapolation_value = 9.0> (x, roi, , size)",
    ],
)  # fmt: skip
several(
    "resize in opset 10", IMAGE, "float[4] up = {1, 1, 2, 1.5}, float[4] down = {1, 1, 0.6, 0.6}",
    ["Resize (x, up)", "Resize (x, down)", 'Resize <mode = "linear"> (x, up)'], opset=10,
)  # fmt: skip
for mode in ("nearest", "linear", "cubic"):
    several(
        f"grid sample {mode}", f"{IMAGE}, float[n, w, 3, 2] grid", "",
        [
            f'GridSample <mode = "{mode}", padding_mode = "{edge}", align_corners = {n}> (x, grid)'
            for edge in ("zeros", "border", "reflection") for n in (0, 1)
        ],
    )  # fmt: skip
several(
    "roi align", IMAGE, "float[2, 4] boxes = {0, 1, 3, 2.5, -2, 0.5, 9, 8}, int64[2] at = {0, 0}",
    [
        f"RoiAlign <output_height = 2, output_width = 3, {x}> (x, boxes, at)"
        for x in ("sampling_ratio = 2", 'mode = "max"', "spatial_scale = 0.5")
    ],
)  # fmt: skip
several(
    "pad", f"{ROWS}, int64[6] given", "int64[6] p = {0, 1, 2, 0, 0, 3}, float v = {1.5}",
    [
        f'Pad <mode = "{mode}"> (x, {pads}, v)'
        for mode in ("constant", "edge", "reflect", "wrap") for pads in ("p", "given")
    ],
    given=[[0, 0, 0, 0, 2, 1], [1, 3, 0, 1, 0, 7], [0, 2, 2, 0, 0, 0]],
)  # fmt: skip
several(
    "convolution", f"{IMAGE}, float[2, 1, 3, 2] k, float[2] bias", "",
    [
        f"{op} <group = 2, {x}> (x, k, bias)"
        for op in ("Conv", "ConvTranspose")
        for x in (
            "pads = [1, 0, 2, 1], dilations = [2, 1]", 'auto_pad = "VALID", strides = [2, 1]',
            'auto_pad = "SAME_UPPER", strides = [2, 2]',
            'auto_pad = "SAME_LOWER", strides = [3, 1]',
        )
    ],
)  # fmt: skip
several(
    "deformed convolution",
    f"{IMAGE}, float[3, 2, 1, 3] k, float[n, 12, h, w] moves, float[3] bias, float[n, 6, h, w] m",
    "", ["DeformConv <pads = [0, 1, 0, 1], offset_group = 2> (x, k, moves, bias, m)"],
)  # fmt: skip
several(
    "pooling", IMAGE, "",
    [
        *(
            f"{op} <kernel_shape = [3, 2], strides = [2, 3], {x}> (x)"
            for op in ("MaxPool", "AveragePool", "LpPool")
            for x in ("pads = [1, 0, 1, 1], ceil_mode = 1", "pads = [0, 1, 2, 0]")
        ),
        'AveragePool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)',
        "AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
        "ceil_mode = 1, count_include_pad = 1> (x)",
        "GlobalAveragePool (x)", "GlobalMaxPool (x)", "GlobalLpPool <p = 3> (x)",
        "LRN <size = 3, alpha = 0.5> (x)",
    ],
)  # fmt: skip
case(
    "pooling with positions", IMAGE, "i1 i2 z",
    """{ y, i1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
    v, i2 = MaxPool <kernel_shape = [2, 3], pads = [1, 0, 0, 1], storage_order = 1> (x)
    s = Shape (x)  z = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (y, i1, s) }""",
)  # fmt: skip
case(
    "col2im", "float[n, 8, h] x, int64[2] image", "y",
    "<int64[2] block = {2, 2}> { y = Col2Im <pads = [0, 1, 0, 0]> (x, image, block) }",
    image=[[2, 3], [8, 1], [3, 5]],
)  # fmt: skip
for op, gates, more in [
    ("RNN", 1, 'activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.3]'),
    ("GRU", 3, "clip = 0.9"),
    ("GRU", 3, "linear_before_reset = 1"),
    ("LSTM", 4, "input_forget = 0"),
    ("LSTM", 4, "input_forget = 1"),
]:
    lstm = op == "LSTM"
    case(
        f"{op} {more}",
        f"float[h, n, 2] x, float[2, {3 * gates}, 2] k, float[2, {3 * gates}, 3] r, "
        f"int32[n] ends, float[2, {6 * gates}] bias, float[2, n, 3] first"
        + ", float[2, 9] p"
        * lstm,
        "y last" + " cell" * lstm,
        f'{{ y, last{", cell" * lstm} = {op} <hidden_size = 3, direction = "bidirectional", '
        f"{more}> (x, k, r, bias, ends, first{', first, p' * lstm}) }}",
        ends=[[3], [7, 2], [1, 10, 4]],
    )
case(
    "quantization", f"{IMAGE}, uint8[w, 3] m, uint8[2, 2, 2, 2] k", "u1 u2 y j1 j2 u3",
    """<float[2] s = {0.02, 0.05}, uint8[2] z = {100, 3}, uint8 zero = {2}, float big = {0.7}>
    { u1 = QuantizeLinear (x, s, z)  y = DequantizeLinear (u1, s, z)
    u2, scale, at = DynamicQuantizeLinear (x)  j1 = MatMulInteger (u2, m, at, zero)
    j2 = ConvInteger <pads = [1, 0, 1, 1]> (u2, k, at, zero)
    u3 = QLinearMatMul (u2, scale, at, m, big, zero, big, at) }""",
)  # fmt: skip
several(
    "fourier", "float[n, h, w, 2] x, float[n, w, 1] real",
    "int64 eight = {8}, int64 five = {5}, int64 one = {1}, int64 three = {3}",
    [
        "DFT (x, eight)", "DFT <inverse = 1> (x, five, one)", "DFT <onesided = 1> (real)",
        "STFT (real, one, , three)",
    ],
)  # fmt: skip
case(
    "unique", "int64[n, h, w] x", "i1 i2 i3 i4 i5 i6 i7 i8",
    """<int64 three = {3}, int64[1] first = {0}>
    { i1, i2, i3, i4 = Unique <sorted = 0> (x)
    rows = ReduceMin <keepdims = 0> (x, first)  few = Div (rows, three)
    i5, i6, i7, i8 = Unique <axis = 1> (few) }""",
)  # fmt: skip
case(
    "non-maximum suppression", "float[n, w, 4] boxes, float[n, h, w] scores", "i1 i2",
    """<int64 most = {3}, int64 all = {9223372036854775807}, float limit = {0.1}>
    { i1 = NonMaxSuppression (boxes, scores, most, limit)  sized = Abs (boxes)
    i2 = NonMaxSuppression <center_point_box = 1> (sized, scores, all, limit, limit) }""",
)  # fmt: skip
several(
    "axes that the run gives", f"{ROWS}, int64[2] axes, int64 axis",
    "int64[2] first = {1, -2}, int64[2] last = {99, -1}, int64[4] p = {1, 0, 0, 2}",
    [
        "ReduceMax (x, axes)", "ReduceL2 <keepdims = 0> (x, axes)", "Unsqueeze (x, axes)",
        "CumSum <exclusive = 1, reverse = 1> (x, axis)", "Slice (x, first, last, axes)",
        "Pad (x, p, , axes)",
    ],
    axes=[[0, 1], [-1, 0], [2, 1]], axis=[0, -1, 1],
)  # fmt: skip
several(
    "sizes that the run gives", f"{ROWS}, int64[3] shape, int64[3] times", "",
    ["Reshape (x, shape)", "Tile (x, times)", "ConstantOfShape (times)"],
    shape=[[0, -1, 2], [7, 19, 2], [-1, 0, 1]], times=[[1, 2, 3], [0, 1, 1], [2, 1, 1]],
)  # fmt: skip
several(
    "indexing", f"{ROWS}, int64[n, 2, 1] at, bool[h] keep, int64[n] ends",
    "float[2] values = {-1, 2}, int64 depth = {3}, int64 k = {-1}",
    [
        "GatherND <batch_dims = 1> (x, at)", "Compress <axis = 1> (x, keep)", "Trilu (x, k)",
        "ReverseSequence <batch_axis = 0, time_axis = 1> (x, ends)", "Hardmax <axis = 1> (x)",
        "OneHot <axis = 1> (at, depth, values)",
    ],
    at=[[[[2], [-3]]], [[[6], [0]]] * 2, [[[-1], [9]]] * 3], ends=[[2], [7, 1], [1, 4, 10]],
)  # fmt: skip
several(
    "opset 11", ROWS, "",
    [
        "Softmax (x)", "LogSoftmax <axis = 0> (x)", "ReduceLogSumExp <axes = [0, 2]> (x)",
        "Unsqueeze <axes = [-1, 1]> (x)", "Flatten <axis = -1> (x)", "LpNormalization <p = 1> (x)",
    ],
    opset=11,
)  # fmt: skip
several(
    "functions of the standard",
    "float[n, 4, h, 6] q, float[n, 2, w, 6] k, bool[h, w] mask, float[6] s", "",
    [
        "Attention <is_causal = 1> (q, k, k)", "Attention <softcap = 2.0> (q, k, k, mask)",
        "RMSNormalization (q, s)", "MeanVarianceNormalization (q)", "Celu (q)", "Softsign (q)",
    ],
    opset=23,
)  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, tmp_path):
    source, sizes = CASES[name]
    session = onnxruntime.InferenceSession(source.SerializeToString())
    feeds = [feed(source, size) for size in sizes]
    cases = [(list(x.values()), session.run(None, x)) for x in feeds]
    check(load(tmp_path, source), cases, rtol=1e-4, atol=2e-5)
