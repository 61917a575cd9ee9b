"""The cases of the sweep: one ONNX node each, at a realistic size.

An input is written as its shape, in which a letter is a dynamic size. The second row of a case has
ten times as much of the size `n`. Arrays and numbers are constants of the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CASES = {}


class Input(NamedTuple):
    dims: list
    dtype: str
    draw: Callable


class Case(NamedTuple):
    kind: str
    operands: list
    sizes: dict
    attrs: dict
    outputs: int


def tensor(shape, dtype="float32", draw=lambda rng, shape: rng.standard_normal(shape, np.float32)):
    return Input([int(x) if x.isdigit() else x for x in shape.split()], dtype, draw)


def positive(shape):
    return tensor(shape, draw=lambda rng, shape: rng.random(shape, np.float32) + 0.01)


def below(shape, high, dtype="int64"):
    return tensor(shape, dtype, lambda rng, shape: rng.integers(0, high, shape))


def mask(shape, share=0.5):
    return tensor(shape, "bool", lambda rng, shape: rng.random(shape) < share)


def weight(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / np.float32(
        np.prod(shape[1:]) ** 0.5
    )


def ints(*values):
    return np.array(values, np.int64)


def case(name, operands, sizes, outputs=1, **attrs):
    """The op is the first word of `name`. A string among `operands` is an input of f32."""
    operands = [tensor(x) if isinstance(x, str) else x for x in operands]
    CASES[name] = Case(name.split()[0], operands, sizes, attrs, outputs)


ROWS, IMAGE = {"n": 512, "c": 768}, {"n": 1, "h": 56, "w": 56}
SMALL, LARGE = {"n": 1, "h": 28, "w": 28}, {"n": 1, "h": 160, "w": 160}

for kind in (
    "Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu", "Softplus", "Mish", "HardSwish", "Elu", "Sin",
    "Cos", "Tan", "Atan", "Asinh", "Softsign", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "Round",
    "Floor", "Sign", "IsNaN", "Neg",
):  # fmt: skip
    case(kind, ["n c"], ROWS)
for kind in "Log", "Sqrt", "Reciprocal":
    case(kind, [positive("n c")], ROWS)
case("Add", ["n c", "n c"], ROWS)
case("Mul by a column", ["n c", "n 1"], ROWS)
case("Div by a row", ["n c", positive("c")], ROWS)
case("Add with 3 channels last", ["n c 3", "3"], ROWS)
case("Add i64", [below("n c", 99), below("n c", 99)], ROWS)
case("Mod i64", [below("n c", 99999), ints(7)], ROWS)
case("Div i32", [below("n c", 99999, "int32"), np.int32([7])], ROWS)
case("Pow", [positive("n c"), np.float32(1.7)], ROWS)
case("Add f16", [tensor("n c", "float16")] * 2, ROWS)
case("Less", ["n c", "n c"], ROWS)
case("And", [mask("n c"), mask("n c")], ROWS)
case("Where", [mask("n c"), "n c", "n c"], ROWS)
case("Clip", ["n c", np.float32(0), np.float32(1)], ROWS)
case("PRelu", ["n 128 h w", weight(128, 1, 1)], IMAGE)
case("Cast to f16", ["n c"], ROWS, to=10)
case("Cast to i64", ["n c"], ROWS, to=7)
case("Cast from u8", [below("n c", 256, "uint8")], ROWS, to=1)
case("Mod float", ["n c", positive("n c")], ROWS, fmod=1)
case(
    "Div i64",
    [below("n c", 99999), tensor("n c", "int64", lambda r, s: r.integers(1, 99, s))],
    ROWS,
)
case("Pow square", ["n c", np.float32(2)], ROWS)
case("Pow cube", ["n c", np.float32(3)], ROWS)
case("Max of 3", ["n c"] * 3, ROWS)
case("Add outer", ["n 1 8", "1 c 8"], {"n": 300, "c": 200})
case("Add u8", [below("n c", 99, "uint8")] * 2, ROWS)
case("Equal i64", [below("n c", 9)] * 2, ROWS)
case("Cast i64 to f32", [below("n c", 99)], ROWS, to=1)
case("Cast to u8", [positive("n c")], ROWS, to=2)
case("Exp f64", [tensor("n c", "float64")], ROWS)
case("QuantizeLinear", ["n c", np.float32(0.03), np.uint8(128)], ROWS)
case("DequantizeLinear", [below("n c", 256, "uint8"), np.float32(0.03), np.uint8(128)], ROWS)
case("DynamicQuantizeLinear", ["n c"], ROWS, outputs=3)

case("ReduceSum rows", ["n c", ints(1)], ROWS)
case("ReduceSum columns", ["n c", ints(0)], ROWS)
case("ReduceMean all", [positive("n c")], ROWS)
case("ReduceMax of 4", ["n c 4", ints(2)], ROWS)
case("ReduceL2 channels", ["n 128 h w", ints(1)], IMAGE)
case("ReduceLogSumExp", ["n c", ints(1)], ROWS)
case("ArgMax rows", ["n c"], {"n": 8, "c": 50257}, axis=1)
case("ArgMax channels", ["n 19 h w"], LARGE, axis=1)
case("CumSum rows", ["n c", np.int64(1)], ROWS)
case("CumSum columns", ["n c", np.int64(0)], ROWS)
case("CumSum vector", [positive("n"), np.int64(0)], {"n": 20_000})
case("Softmax", ["n c"], ROWS)
case("Softmax vocabulary", ["n c"], {"n": 7, "c": 50257})
case("Softmax of 17", ["n 4 17"], {"n": 8400})
case("Softmax channels", ["n 19 h w"], LARGE, axis=1)
case("LogSoftmax", ["n c"], ROWS)
case("LayerNormalization", ["n 768", weight(768), weight(768)], ROWS)
case("RMSNormalization", ["n 768", weight(768)], ROWS)
case("InstanceNormalization", ["n 128 h w", weight(128), weight(128)], IMAGE)
case("GroupNormalization", ["n 128 h w", weight(128), weight(128)], IMAGE, num_groups=32)
case("BatchNormalization", ["n 128 h w", *[abs(weight(128))] * 4], IMAGE)
case("ReduceSum middle", ["n 8 c", ints(1)], {"n": 128, "c": 512})
case("ReduceMax rows", ["n c", ints(1)], ROWS)
case("ReduceMax columns", ["n c", ints(0)], ROWS)
case("ReduceMean spatial last", ["n h w 96", ints(1, 2)], IMAGE)
case("ReduceSum two axes", ["n 64 h w", ints(0, 2, 3)], {"n": 4, "h": 40, "w": 40})
case("ReduceSum narrow columns", ["n 3", ints(0)], {"n": 100000})
case("ReduceSum short rows", ["n c", ints(1)], {"n": 50000, "c": 5})
case("ReduceProd", ["n c", ints(1)], ROWS)
case("ArgMax short", ["n 10"], {"n": 30000}, axis=1)
case("ArgMin columns", ["n c"], ROWS, axis=0)
case("Softmax of 2", ["n 2"], {"n": 100000})
case("Softmax dynamic short", ["n c"], {"n": 20000, "c": 10})
case("Softmax of 91", ["n 91"], {"n": 3000})
case("Hardmax", ["n c"], ROWS)
case("LayerNormalization of 32", ["n 32", weight(32), weight(32)], {"n": 10000})
case("LpNormalization", ["n c"], ROWS)
case("LRN", ["n 96 h w"], IMAGE, size=5)

case("TopK 40 of a vocabulary", ["1 n", ints(40)], {"n": 128_256}, outputs=2)
case("TopK 40 of each row", ["n c", ints(40)], {"n": 500, "c": 1000}, outputs=2)
case("TopK 2 of 8", ["n 8", ints(2)], {"n": 4096}, outputs=2)
case("TopK all", ["n 20000", ints(20000)], {"n": 2}, outputs=2)
case("TopK columns", ["n c", ints(5)], {"n": 100, "c": 2000}, axis=0, outputs=2)
case("TopK 300", ["n 24000", ints(300)], {"n": 2}, outputs=2)
case("TopK 1", ["n c", ints(1)], ROWS, outputs=2)
case("NonZero", [mask("n c")], {"n": 400, "c": 1000})
case("NonZero sparse", [mask("n c", 0.005)], {"n": 400, "c": 1000})
case("Compress", ["n", mask("n")], {"n": 400_000})
case("Unique", [below("n", 5000)], {"n": 50_000}, outputs=4)


def _boxes(rng, shape, extent=600):
    low = rng.random((*shape[:-1], 2)) * extent
    return np.concatenate([low, low + 4 + rng.random(low.shape) ** 4 * extent / 2], -1)


BOXES = tensor("1 n 4", draw=_boxes)
FEW = tensor("1 80 n", draw=lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.002))
case(
    "NonMaxSuppression 80 classes",
    [BOXES, FEW, ints(100), np.float32([0.5]), np.float32([0.25])],
    {"n": 8400},
)
case(
    "NonMaxSuppression proposals",
    [BOXES, positive("1 1 n"), ints(1000), np.float32([0.7])],
    {"n": 2000},
)
REGIONS = ["1 256 h w", tensor("n 4", draw=_boxes), below("n", 1)], {"n": 100, "h": 80, "w": 80}
CELLS = {"output_height": 7, "output_width": 7, "spatial_scale": 0.125}
case("RoiAlign", *REGIONS, **CELLS)
case("RoiAlign 2 samples", *REGIONS, **CELLS, sampling_ratio=2)

case("Transpose", ["n c"], {"n": 700, "c": 600})
case("Transpose heads", ["n s 12 64"], {"n": 2, "s": 256}, perm=[0, 2, 1, 3])
case("Transpose to channels last", ["n 3 h w"], {"n": 1, "h": 384, "w": 384}, perm=[0, 2, 3, 1])
case("Transpose to channels first", ["n h w 3"], {"n": 1, "h": 384, "w": 384}, perm=[0, 3, 1, 2])
case("Concat channels", ["n 64 h w"] * 3, IMAGE, axis=1)
case("Concat of short rows", ["n 2", "n 2", "n 1"], {"n": 50_000}, axis=1)
case("Split", ["n 768"], ROWS, outputs=3, axis=1, num_outputs=3)
case("Slice with steps", ["n 32 h w", ints(0, 1), ints(999, 999), ints(2, 3), ints(2, 2)], LARGE)
case("Pad", ["n 128 h w", ints(0, 0, 1, 1, 0, 0, 1, 1)], IMAGE)
case("Pad reflect", ["n 128 h w", ints(0, 0, 3, 3, 0, 0, 3, 3)], IMAGE, mode="reflect")
case("Tile", ["n c", ints(2, 3)], {"n": 128, "c": 500})
case("Expand", ["n 1 c", ints(1, 8, 1)], {"n": 128, "c": 500})
case("DepthToSpace", ["n 128 h w"], IMAGE, blocksize=2, mode="CRD")
case("SpaceToDepth", ["n 16 h w"], LARGE, blocksize=2)
case("Trilu", ["n c c"], {"n": 4, "c": 300})
case("Gather rows", [weight(30000, 384), below("n", 30000)], {"n": 1024})
case("Gather columns", ["n c", below("k", 768)], ROWS | {"k": 300}, axis=1)
case("GatherElements", ["n c", below("n c", 768)], ROWS, axis=1)
case("GatherND", ["c c 16", below("n 2", 300)], {"n": 20_000, "c": 300})
case(
    "ScatterElements", ["n c", below("n k", 768), "n k"], ROWS | {"k": 100}, axis=1, reduction="add"
)
DISTINCT = tensor("n 1", "int64", lambda rng, shape: rng.permutation(shape[0])[:, None])
case("ScatterND", ["n 64", DISTINCT, "n 64"], {"n": 5000})
case(
    "Transpose u8",
    [below("n h w 3", 255, "uint8")],
    {"n": 1, "h": 640, "w": 640},
    perm=[0, 3, 1, 2],
)
case("Transpose f16", [tensor("n c", "float16")], {"n": 700, "c": 600})
case("Transpose i64", [below("n c", 9)], {"n": 400, "c": 600})
case("Transpose power of two", ["n c"], {"n": 512, "c": 1024})
case("Transpose small last", ["n 8 8"], {"n": 5000}, perm=[0, 2, 1])
case("Transpose windows", ["n h 7 w 7 96"], {"n": 1, "h": 8, "w": 8}, perm=[0, 1, 3, 2, 4, 5])
case("Transpose shuffle", ["n 2 58 h w"], IMAGE, perm=[0, 2, 1, 3, 4])
case("Slice reverse", ["n c", ints(-1), ints(-9999), ints(1), ints(-1)], ROWS)
case("Slice short", ["n 85", ints(0), ints(4), ints(1)], {"n": 25200})
case("Concat first", ["n c"] * 2, ROWS, axis=0)
case("Concat of 16", ["n 48"] * 16, ROWS, axis=1)
case("Pad edge", ["n 128 h w", ints(0, 0, 1, 1, 0, 0, 1, 1)], IMAGE, mode="edge")
case("Tile short", ["n 1", ints(1, 5)], {"n": 80000})
case("DepthToSpace DCR", ["n 48 h w"], {"n": 1, "h": 90, "w": 90}, blocksize=4)
case("Gather scalars", ["c", below("n", 50000)], {"n": 200000, "c": 50000})
case("Gather small rows", ["c 4", below("n", 50000)], {"n": 100000, "c": 50000})
case("GatherElements rows", ["n c", below("n c", 512)], ROWS, axis=0)
case("ScatterND points", ["c c", below("n 2", 500), "n"], {"n": 20000, "c": 500}, reduction="add")
case("ReverseSequence", ["n 8 256", np.int64([20] * 8)], {"n": 200})
case("OneHot", [below("n", 1000), ints(1000), np.float32([0, 1])], {"n": 500})

case("MatMul", ["n 768", weight(768, 768)], {"n": 128})
case("MatMul of two inputs", ["n k", "k c"], {"n": 200, "k": 500, "c": 500})
case("MatMul batched", ["n s 64", "n 64 s"], {"n": 12, "s": 128})
case("MatMul of small matrices", ["n 4 4", "n 4 4"], {"n": 10_000})
case("MatMul by a vector", ["n k", "k"], {"n": 1000, "k": 1000})
case(
    "MatMul f64",
    [tensor("n k", "float64"), tensor("k c", "float64")],
    {"n": 200, "k": 300, "c": 300},
)
case("Gemm transposed", ["n k", "c k"], {"n": 100, "k": 512, "c": 1000}, transB=1)
case("Einsum", ["n s 8 64", "n s 8 64"], {"n": 1, "s": 200}, equation="bqhd,bkhd->bhqk")
case("MatMul one row", ["n 2048", weight(2048, 2048)], {"n": 1})
case("MatMul narrow", ["n 768", weight(768, 2)], {"n": 1024})
case("MatMul shallow", ["n 3", weight(3, 64)], {"n": 10000})
case("MatMul weight first", [weight(256, 256), "n 256 c"], {"n": 1, "c": 600})
case("MatMul deep", ["16 n", "n 16"], {"n": 50000})
case("MatMul one query", ["n 1 64", "n 64 s"], {"n": 12, "s": 1000})
case("MatMul values", ["n 1 s", "n s 64"], {"n": 12, "s": 1000})
case("MatMul 49 x 32", ["n 49 32", "n 32 49"], {"n": 200})
case(
    "MatMul i32",
    [below("n k", 9, "int32"), below("k c", 9, "int32")],
    {"n": 100, "k": 200, "c": 200},
)
case("Gemm transposed left", ["k n", "k c"], {"n": 200, "k": 512, "c": 300}, transA=1)
case("Einsum outer", ["n 16", "n 32"], {"n": 1000}, equation="bi,bj->bij")
case("Einsum dot", ["n c", "n c"], ROWS, equation="bi,bi->b")
case("Attention causal", ["n 8 s 64"] * 3, {"n": 1, "s": 256}, is_causal=1)
case("Attention masked", ["n 8 s 64"] * 3 + [mask("s s", 0.9)], {"n": 1, "s": 256})
case("Attention", ["n 8 s 64"] * 3, {"n": 1, "s": 256})


def conv(name, channels, filters, side, sizes, group=1, stride=1, dilation=1):
    shape = " ".join(["n", str(channels), *list(sizes)[1:]])
    count = len(sizes) - 1
    operands = [shape, weight(filters, channels // group, *[side] * count), weight(filters)]
    geometry = {"strides": [stride] * count, "dilations": [dilation] * count}
    case(name, operands, sizes, group=group, pads=[side // 2 * dilation] * 2 * count, **geometry)


conv("Conv 3 x 3", 64, 64, 3, IMAGE)
conv("Conv 3 x 3, 256 channels", 256, 256, 3, SMALL)
conv("Conv 1 x 1", 64, 256, 1, IMAGE)
conv("Conv 7 x 7 stem", 3, 64, 7, {"n": 1, "h": 224, "w": 224}, stride=2)
conv("Conv 3 x 3, stride 2", 64, 128, 3, IMAGE, stride=2)
conv("Conv dilated", 64, 64, 3, IMAGE, dilation=4)
conv("Conv to 1 channel", 32, 1, 3, LARGE)
conv("Conv depthwise 3 x 3", 144, 144, 3, IMAGE, group=144)
conv("Conv depthwise 5 x 5, stride 2", 144, 144, 5, IMAGE, group=144, stride=2)
conv("Conv depthwise 7 x 7", 96, 96, 7, IMAGE, group=96)
conv("Conv groups of 4", 128, 128, 3, IMAGE, group=32)
conv("Conv groups of 16", 256, 256, 3, SMALL, group=16)
conv("Conv 1-D", 128, 128, 7, {"n": 1, "t": 2000}, dilation=3)
conv("Conv 1-D depthwise", 256, 256, 31, {"n": 1, "t": 1000}, group=256)
conv("Conv 3-D", 16, 32, 3, {"n": 1, "d": 16, "h": 28, "w": 28})
conv("Conv 5 x 5", 32, 32, 5, IMAGE)
conv("Conv 3 x 3, 16 channels", 16, 16, 3, LARGE)
conv("Conv 3 x 3 from 1", 1, 32, 3, LARGE)
conv("Conv 3 x 3 to 3", 64, 3, 3, LARGE)
conv("Conv 1 x 1 to 4", 256, 4, 1, IMAGE)
conv("Conv 1 x 1 small", 512, 512, 1, {"n": 1, "h": 7, "w": 7})
conv("Conv patches", 3, 192, 16, {"n": 1, "h": 224, "w": 224}, stride=16)
conv("Conv depthwise small", 960, 960, 3, {"n": 1, "h": 7, "w": 7}, group=960)
conv("Conv depthwise dilated", 128, 128, 3, IMAGE, group=128, dilation=6)
conv("Conv depthwise 3 x 3, stride 2", 96, 96, 3, {"n": 1, "h": 112, "w": 112}, group=96, stride=2)
conv("Conv multiplier", 32, 64, 3, IMAGE, group=32)
conv("Conv 2 groups", 128, 128, 1, IMAGE, group=2)
conv("Conv 1-D from 1", 1, 512, 10, {"n": 1, "t": 16000}, stride=5)
case("Conv with filters as input", ["n 32 h w", "32 32 3 3"], IMAGE, pads=[1] * 4)
case("ConvTranspose 2 x 2", ["n 64 h w", weight(64, 32, 2, 2)], IMAGE, strides=[2, 2])
case(
    "ConvTranspose 4 x 4", ["n 128 h w", weight(128, 64, 4, 4)], SMALL, strides=[2, 2], pads=[1] * 4
)
case(
    "ConvTranspose 1-D",
    ["n 256 t", weight(256, 128, 16)],
    {"n": 1, "t": 300},
    strides=[8],
    pads=[4, 4],
)
case(
    "MaxPool",
    ["n 64 h w"],
    {"n": 1, "h": 112, "w": 112},
    kernel_shape=[3, 3],
    strides=[2, 2],
    pads=[1] * 4,
)
case("MaxPool 5 x 5", ["n 256 h w"], {"n": 1, "h": 20, "w": 20}, kernel_shape=[5, 5], pads=[2] * 4)
case("AveragePool", ["n 128 h w"], IMAGE, kernel_shape=[2, 2], strides=[2, 2])
case("AveragePool 3 x 3", ["n 128 h w"], IMAGE, kernel_shape=[3, 3], pads=[1] * 4)
case(
    "ConvTranspose 3 x 3",
    ["n 64 h w", weight(64, 64, 3, 3)],
    SMALL,
    strides=[2, 2],
    pads=[1] * 4,
    output_padding=[1, 1],
)
case(
    "ConvTranspose depthwise",
    ["n 64 h w", weight(64, 1, 4, 4)],
    IMAGE,
    strides=[2, 2],
    pads=[1] * 4,
    group=64,
)
case("ConvTranspose to 1", ["n 24 h w", weight(24, 1, 2, 2)], LARGE, strides=[2, 2])
case(
    "MaxPool 2 x 2", ["n 64 h w"], {"n": 1, "h": 112, "w": 112}, kernel_shape=[2, 2], strides=[2, 2]
)
case(
    "MaxPool 13 x 13",
    ["n 256 h w"],
    {"n": 1, "h": 20, "w": 20},
    kernel_shape=[13, 13],
    pads=[6] * 4,
)
case("MaxPool with indices", ["n 64 h w"], IMAGE, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
case("MaxPool 1-D", ["n 128 t"], {"n": 1, "t": 4000}, kernel_shape=[3], strides=[3])
case(
    "MaxPool 3-D",
    ["n 16 d h w"],
    {"n": 1, "d": 16, "h": 56, "w": 56},
    kernel_shape=[2, 2, 2],
    strides=[2, 2, 2],
)
case("AveragePool 8 x 8", ["n 128 h w"], IMAGE, kernel_shape=[8, 8], strides=[8, 8])
case("GlobalMaxPool", ["n 256 h w"], IMAGE)
case("GlobalAveragePool", ["n 2048 h w"], {"n": 4, "h": 7, "w": 7})

TWICE = [None, np.float32([1, 1, 2, 2])]
case(
    "Resize nearest",
    ["n 64 h w", *TWICE],
    IMAGE,
    coordinate_transformation_mode="asymmetric",
    nearest_mode="floor",
)
case("Resize linear", ["n 64 h w", *TWICE], IMAGE, mode="linear")
case("Resize cubic", ["n 16 h w", *TWICE], IMAGE, mode="cubic")
case(
    "Resize a picture down",
    ["n 3 h w", None, np.float32([1, 1, 0.4, 0.4])],
    {"n": 1, "h": 480, "w": 640},
    mode="linear",
)
case("Resize nearest odd", ["n 64 h w", None, np.float32([1, 1, 1.5, 1.5])], IMAGE)
case("Resize linear 8", ["n 19 h w", None, np.float32([1, 1, 8, 8])], SMALL, mode="linear")
case(
    "Resize antialias",
    ["n 3 h w", None, np.float32([1, 1, 0.4, 0.4])],
    {"n": 1, "h": 480, "w": 640},
    mode="linear",
    antialias=1,
)
case("Resize last", ["n h w 3", None, np.float32([1, 2, 2, 1])], LARGE, mode="linear")
case("GridSample picture", ["n 3 h w", "n h w 2"], {"n": 1, "h": 256, "w": 256})
case("GridSample", ["n 32 h w", "n h w 2"], IMAGE)

STEPS = {"n": 50, "b": 1}
case("LSTM", ["n b 256", weight(1, 1024, 256), weight(1, 1024, 256)], STEPS, hidden_size=256)
case(
    "LSTM bidirectional, batch 16",
    ["n b 128", weight(2, 512, 128), weight(2, 512, 128)],
    {"n": 30, "b": 16},
    hidden_size=128,
    direction="bidirectional",
)
case(
    "GRU",
    ["n b 128", weight(1, 384, 128), weight(1, 384, 128)],
    STEPS,
    hidden_size=128,
    linear_before_reset=1,
)
case(
    "GRU batch 32",
    ["n b 128", weight(1, 384, 128), weight(1, 384, 128)],
    {"n": 30, "b": 32},
    hidden_size=128,
)
case(
    "LSTM small",
    ["n b 32", weight(1, 192, 32), weight(1, 192, 48)],
    {"n": 200, "b": 1},
    hidden_size=48,
)
case("RNN", ["n b 128", weight(1, 128, 128), weight(1, 128, 128)], STEPS, hidden_size=128)
case("STFT 512", ["1 n 1", np.int64(128), weight(512)], {"n": 48_000})
case("STFT 400", ["1 n 1", np.int64(160), weight(400)], {"n": 48_000})
case("DFT", ["n 4096 2"], {"n": 16})
case("DFT of a dynamic length", ["n c 2"], {"n": 16, "c": 4096})
