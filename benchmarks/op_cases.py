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

for kind in [
    "Relu",
    "Sigmoid",
    "Tanh",
    "Exp",
    "Erf",
    "Gelu",
    "Softplus",
    "Mish",
    "HardSwish",
    "Elu",
    "Sin",
    "Atan",
    "Round",
    "Sign",
]:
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
case("LRN", ["n 96 h w"], IMAGE, size=5)

case("TopK 40 of a vocabulary", ["1 n", ints(40)], {"n": 128_256}, outputs=2)
case("TopK 40 of each row", ["n c", ints(40)], {"n": 500, "c": 1000}, outputs=2)
case("TopK 2 of 8", ["n 8", ints(2)], {"n": 4096}, outputs=2)
case("TopK all", ["n 20000", ints(20000)], {"n": 2}, outputs=2)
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
case("STFT 512", ["1 n 1", np.int64(128), weight(512)], {"n": 48_000})
case("STFT 400", ["1 n 1", np.int64(160), weight(400)], {"n": 48_000})
case("DFT", ["n 4096 2"], {"n": 16})
case("DFT of a dynamic length", ["n c 2"], {"n": 16, "c": 4096})
