"""ONNX Runtime's own ops, against ONNX Runtime, at two sizes from one compile."""

import anyshape
import numpy as np
import pytest
from harness import check, normal

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
f32, i32, u8, i8 = np.float32, np.int32, np.uint8, np.int8


def codes(*shape, dtype=u8):
    """Signed ones keep to 7 bits, since ONNX Runtime saturates on CPUs without VNNI."""
    return (
        np.random.default_rng(shape)
        .integers(*((0, 256) if dtype is u8 else (-64, 64)), shape)
        .astype(dtype)
    )


def lengths(b, most):
    return i32([max(most - 2 * n, 1) for n in range(b)])


def ones_up_to(b, most):
    return i32(np.arange(most) < lengths(b, most)[:, None])


def tables(width):
    return [function(normal(40, width)) for function in (np.cos, np.sin)]


def grouped(b, s, past, rows, *more):
    """A step after `past` tokens, in a cache of `rows`."""
    cache = [normal(b, 2, rows, 16, seed=n) for n in (3, 4)]
    last = lengths(b, past + s) - 1 if s == 1 or not past else i32([past + s - 1] * b)
    return [
        normal(b, s, 64),
        normal(b, s, 32),
        normal(b, s, 32, seed=1),
        *cache,
        last,
        i32(past + s),
        *more,
    ]


SCALED, OUT = [f32(0.05), u8(120)], [f32(0.06), u8(100)]
W, B, NORM = normal(16, 48) / 4, normal(48), [normal(16), normal(16, seed=1)]
GQA = {"num_heads": 4, "kv_num_heads": 2}
CASES = [
    ("Gelu", 1, {}, lambda b, s: [normal(b, s)]),
    ("BiasGelu", 1, {}, lambda b, s: [normal(b, s, 48), B]),
    ("FastGelu", 1, {}, lambda b, s: [normal(b, s, 48), B]),
    ("QuickGelu", 1, {"alpha": 1.5}, lambda b, s: [normal(b, s)]),
    ("FusedMatMul", 1, {"alpha": 0.5, "transB": 1}, lambda b, s: [normal(b, s, 48), W]),
    (
        "FusedMatMul",
        1,
        {"transBatchA": 1, "transA": 1},
        lambda b, s: [normal(4, b, s), normal(b, 4, 3)],
    ),
    (
        "FusedGemm",
        1,
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        lambda b, s: [normal(s, 16), W, B],
    ),
    (
        "FusedConv",
        1,
        {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1] * 4},
        lambda b, s: [normal(b, 3, s, 6), normal(16, 3, 3, 3), NORM[0], normal(b, 16, s, 6)],
    ),
    ("SimplifiedLayerNormalization", 1, {}, lambda b, s: [normal(b, s, 16), NORM[0]]),
    (
        "SkipLayerNormalization",
        "x  x",
        {},
        lambda b, s: [normal(b, s, 16), normal(b, s, 16, seed=1), *NORM, NORM[0]],
    ),
    (
        "SkipSimplifiedLayerNormalization",
        "x  x",
        {"epsilon": 1e-5},
        lambda b, s: [normal(b, s, 16), normal(b, s, 16, seed=1), *NORM],
    ),
    (
        "EmbedLayerNormalization",
        3,
        {},
        lambda b, s: [
            i32(codes(b, s) % 9),
            ones_up_to(b, s),
            normal(9, 16),
            normal(20, 16),
            normal(2, 16),
            *NORM,
            ones_up_to(b, s),
        ],
    ),
    ("Attention", 1, {"num_heads": 2}, lambda b, s: [normal(b, s, 16), W, B, ones_up_to(b, s)]),
    (
        "Attention",
        1,
        {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 32], "scale": 0.3},
        lambda b, s: [normal(b, s, 16), W, B, lengths(b, s), None, normal(b, 2, s, s)],
    ),
    (
        "Attention",
        1,
        {"num_heads": 2},
        lambda b, s: [normal(b, s, 16), W, B, i32([s] * b + [1] * b)],
    ),
    (
        "Attention",
        2,
        {"num_heads": 2, "unidirectional": 1},
        lambda b, s: [normal(b, s, 16), W, B, ones_up_to(b, s + b), normal(2, b, 2, b, 8)],
    ),
    (
        "MultiHeadAttention",
        1,
        {"num_heads": 2},
        lambda b, s: [
            normal(b, s, 16),
            normal(b, 7, 16),
            normal(b, 7, 16, seed=1),
            B,
            ones_up_to(b, 7),
            normal(1, 2, s, 7),
        ],
    ),
    (
        "MultiHeadAttention",
        3,
        {"num_heads": 2, "unidirectional": 1},
        lambda b, s: [
            *(normal(b, s, 16, seed=n) for n in range(3)),
            None,
            None,
            None,
            normal(b, 2, b, 8),
            normal(b, 2, b, 8, seed=1),
        ],
    ),
    (
        "MultiHeadAttention",
        1,
        {"num_heads": 2},
        lambda b, s: [normal(b, s, 16), normal(b, 2, 7, 8), normal(b, 2, 7, 8, seed=1)],
    ),
    ("RotaryEmbedding", 1, {}, lambda b, s: [normal(b, s, 32), np.int64([b]), *tables(8)]),
    (
        "RotaryEmbedding",
        1,
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 8},
        lambda b, s: [normal(b, 2, s, 16), np.int64(codes(b, s) % 40), *tables(4)],
    ),
    ("GroupQueryAttention", 3, GQA, lambda b, s: grouped(b, 1, s, s)),
    (
        "GroupQueryAttention",
        3,
        GQA | {"do_rotary": 1, "softcap": 2.0},
        lambda b, s: grouped(1, s, b, b, *tables(8)),
    ),
    (
        "GroupQueryAttention",
        3,
        GQA | {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        lambda b, s: grouped(1, s, 0, 0, *tables(8)),
    ),
    ("GroupQueryAttention", 3, GQA | {"smooth_softmax": 1}, lambda b, s: grouped(b, 1, s, 20)),
    ("QLinearAdd", 1, {}, lambda b, s: [codes(b, s), *SCALED, codes(s), *SCALED, *OUT]),
    ("QLinearMul", 1, {}, lambda b, s: [codes(b, s), *SCALED, codes(s), f32(0.013), u8(3), *OUT]),
    ("QLinearSigmoid", 1, {}, lambda b, s: [codes(b, s), *SCALED, f32(1 / 256), u8(0)]),
    ("QLinearLeakyRelu", 1, {"alpha": 0.2}, lambda b, s: [codes(b, s), *SCALED, *OUT]),
    ("QLinearSoftmax", 1, {"opset": 13}, lambda b, s: [codes(b, s), *SCALED, f32(1 / 256), u8(0)]),
    (
        "QLinearGlobalAveragePool",
        1,
        {"channels_last": 1},
        lambda b, s: [codes(b, s, 3, 5), *SCALED, *OUT],
    ),
    (
        "QLinearAveragePool",
        1,
        {"kernel_shape": [2, 3], "pads": [1] * 4},
        lambda b, s: [codes(b, 2, s, 5), *SCALED, *OUT],
    ),
    ("QLinearConcat", 1, {"axis": 1}, lambda b, s: [*OUT, codes(b, s), *SCALED, codes(b, 2), *OUT]),
    (
        "QLinearWhere",
        1,
        {},
        lambda b, s: [normal(b, s) > 0, codes(b, s), *SCALED, codes(s), *OUT, *OUT],
    ),
    ("NhwcMaxPool", 1, {"kernel_shape": [2, 2]}, lambda b, s: [codes(b, s, 4, 3)]),
    (
        "QGemm",
        1,
        {"transB": 1, "alpha": 0.5},
        lambda b, s: [
            codes(s, 16),
            *SCALED,
            codes(5, 16, dtype=i8),
            f32(0.01),
            i8(0),
            i32(codes(5)),
            *OUT,
        ],
    ),
    (
        "MatMulIntegerToFloat",
        1,
        {},
        lambda b, s: [
            codes(b, s, 16),
            codes(16, 48, dtype=i8),
            f32(0.02),
            abs(B) / 50,
            u8(9),
            None,
            B,
        ],
    ),
    (
        "DynamicQuantizeMatMul",
        1,
        {},
        lambda b, s: [normal(b, s, 16), codes(16, 48, dtype=i8), f32(0.01), i8(3), B],
    ),
    (
        "QAttention",
        1,
        {"num_heads": 2},
        lambda b, s: [
            codes(b, s, 16),
            codes(16, 48, dtype=i8),
            B,
            f32(0.01),
            f32(0.01),
            lengths(b, s),
            u8(128),
            i8(0),
        ],
    ),
    (
        "DynamicQuantizeLSTM",
        3,
        {"hidden_size": 4, "direction": "bidirectional"},
        lambda b, s: [
            normal(s, 1, 6),
            codes(2, 6, 16, dtype=i8),
            codes(2, 4, 16, dtype=i8),
            normal(2, 32),
            *[None] * 4,
            *[f32([0.01, 0.02]), i8([0, 0])] * 2,
        ],
    ),
]


def node_model(kind, outputs, attrs, runs):
    """What is equal in both runs is a constant, and a size that differs is dynamic."""
    names = ["" if x is None else f"in{n}" for n, x in enumerate(runs[0])]
    results = [
        f"out{n}" if x != " " else ""
        for n, x in enumerate("x" * outputs if isinstance(outputs, int) else outputs)
    ]
    inputs, constants = [], []
    for name, a, b in zip(names, *runs):
        if name and np.array_equal(a, b):
            constants.append(onnx.numpy_helper.from_array(np.asarray(a), name))
        elif name:
            shape = [m if m == n else None for m, n in zip(a.shape, b.shape)]
            inputs.append(
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), shape
                )
            )
    domain = "" if kind == "SimplifiedLayerNormalization" else "com.microsoft"
    node = onnx.helper.make_node(kind, names, results, domain=domain, **attrs)
    listed = [onnx.ValueInfoProto(name=x) for x in results if x]
    opsets = [onnx.helper.make_opsetid(*x) for x in [("", 17), ("com.microsoft", 1)]]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", inputs, listed, constants),
        opset_imports=opsets,
        ir_version=10,
    )
    return model, [{x.name: np.asarray(run[names.index(x.name)]) for x in inputs} for run in runs]


@pytest.mark.parametrize(("kind", "outputs", "attrs", "make"), CASES, ids=[x[0] for x in CASES])
def test_matches_onnx_runtime(kind, outputs, attrs, make):
    model, feeds = node_model(kind, outputs, attrs, [make(3, 5), make(1, 9)])
    session, executable = (
        ort.InferenceSession(model.SerializeToString()),
        anyshape.compile(anyshape.load(model)),
    )
    for feed in feeds:
        for found, expected in zip(executable(feed), session.run(None, feed), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            # A value halfway between two codes may go either way.
            np.testing.assert_allclose(
                f32(found), f32(expected), 1e-4, 1 if found.dtype == u8 else 1e-4
            )
            assert found.dtype != u8 or (found == expected).mean() > 0.75


def test_ops_that_only_its_gpu_build_runs_match_numpy():
    def swish_of_norm(x):
        groups = np.float64(x).reshape(len(x), -1, 4, 4)
        y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
            groups.var((1, 3), keepdims=True) + 1e-5
        )
        y = y.reshape(x.shape) * NORM[0] + NORM[1]
        return f32(y / (1 + np.exp(-y)))

    runs = [[normal(b, s, 3, 16), *NORM, normal(b, 16)] for b, s in [(3, 5), (1, 9)]]
    attrs = {"groups": 4, "activation": 1}
    model, _ = node_model("GroupNorm", 1, attrs, [run[:3] for run in runs])
    check(anyshape.load(model), [([x], [swish_of_norm(x)]) for x, *_ in runs], atol=1e-5)
    model, _ = node_model("SkipGroupNorm", 2, attrs, runs)
    sums = [([x, skip], x + skip[:, None, None]) for x, _, _, skip in runs]
    check(anyshape.load(model), [(inputs, [swish_of_norm(y), y]) for inputs, y in sums], atol=1e-5)
