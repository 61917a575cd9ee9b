"""Each attention op against its oracle, on a grid of query, key and past lengths."""

import itertools

import anyshape
import numpy as np
import pytest
from harness import assert_close, normal

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")

from onnx.reference import ReferenceEvaluator  # noqa: E402

LENGTHS = (0, 1, 2, 5)
GRID = list(itertools.product(LENGTHS, repeat=3))
LOWEST = float(np.finfo(np.float32).min)
i32 = np.int32


def node_model(kind, outputs, attrs, example, fixed):
    """No dim has a name. Those on the axes `fixed` of each input are numbers."""
    names = ["" if x is None else f"in{n}" for n, x in enumerate(example)]
    inputs = [
        onnx.helper.make_tensor_value_info(
            name,
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
            [n if n in fixed else None for n in x.shape],
        )
        for name, x in zip(names, example)
        if name
    ]
    results = [onnx.ValueInfoProto(name=f"out{n}") for n in range(outputs)]
    domain, _, kind = kind.rpartition(".")
    node = onnx.helper.make_node(kind, names, [x.name for x in results], domain=domain, **attrs)
    opsets = [
        onnx.helper.make_opsetid(*x) for x in [("", 21 if domain else 25), ("com.microsoft", 1)]
    ]
    graph = onnx.helper.make_graph([node], "g", inputs, results)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def check_grid(kind, outputs, attrs, make, points, fixed=(2, 4, 16, 32, 64, 96)):
    """`make` gives the inputs of a point. One that the oracle refuses proves nothing."""
    model = node_model(kind, outputs, attrs, make(3, 7, 7, 11), fixed)
    ort.set_default_logger_severity(4)
    oracle = (
        ort.InferenceSession(model.SerializeToString())
        if "." in kind
        else ReferenceEvaluator(model)
    )
    run, compared = anyshape.compile(anyshape.load(model)), 0
    for batch, point in itertools.product((1, 3), points):
        feed = {f"in{n}": np.asarray(x) for n, x in enumerate(make(batch, *point)) if x is not None}
        try:
            expected = oracle.run(None, feed)
        except Exception:
            continue
        compared += 1
        for n, pair in enumerate(zip(run(feed), expected, strict=True)):
            assert_close(*pair, 1e-4, 1e-4, f"output {n} at batch {batch} and {point}")
    assert compared >= len(points) // 3


def ends(batch, most):
    return i32([max(most - 3 * n, 0) for n in range(batch)])


def cache(batch, heads, past):
    return [normal(batch, heads, past, 16, seed=n) for n in (3, 4)]


@pytest.mark.parametrize(
    ("attrs", "masking"),
    [
        ({"is_causal": 1}, "past"),
        ({"is_causal": 1, "left_window_size": 1, "softcap": 2.0}, "lengths"),
        ({"is_causal": 1, "qk_matmul_output_mode": 3}, "bool"),
        ({"right_window_size": 1, "scale": 0.5, "qk_matmul_output_mode": 2}, "short"),
    ],
)
def test_attention(attrs, masking):
    def make(b, s, t, p):
        operands = [normal(b, s, 64), normal(b, t, 32), normal(b, t, 32, seed=1)]
        return (
            operands
            + {
                "past": [None, *cache(b, 2, p)],
                "lengths": [None, None, None, np.int64(ends(b, min(t, p + 1)))],
                "bool": [normal(b, 1, s, t + p) > 0, *cache(b, 2, p)],
                "short": [normal(s, max(t + p - 1, 0)), *cache(b, 2, p)],
            }[masking]
        )

    outputs = 4 if "qk_matmul_output_mode" in attrs else 3
    check_grid("Attention", outputs, attrs | {"q_num_heads": 4, "kv_num_heads": 2}, make, GRID)


@pytest.mark.parametrize(
    ("attrs", "masking"),
    [
        ({"unidirectional": 1}, None),
        ({"unidirectional": 1, "mask_filter_value": LOWEST}, "ones"),
        ({"unidirectional": 1, "mask_filter_value": -50.0}, "ends"),
        ({"scale": 0.5}, "offsets"),
    ],
)
def test_multi_head_attention(attrs, masking):
    def make(b, s, t, p):
        mask = {
            "ones": i32(np.arange(t + p) >= ends(b, t + p)[:, None] // 2),
            "ends": ends(b, t + p),
            "offsets": i32([*ends(b, t + p), *range(2 * b + 2)]),
        }.get(masking)
        bias = normal(1, 2, s, t + p) if masking == "ends" else None
        operands = normal(b, s, 32), normal(b, t, 32, seed=1), normal(b, t, 32, seed=2)
        return [*operands, None, mask, bias, *cache(b, 2, p)]

    points = [x for x in GRID if x[0] and x[1] + x[2]]
    check_grid("com.microsoft.MultiHeadAttention", 3, attrs | {"num_heads": 2}, make, points)


@pytest.mark.parametrize("masking", ["ones", "column", "starts"])
def test_packed_attention(masking):
    def make(b, s, _, p):
        mask = {
            "ones": i32(np.arange(s + p) < ends(b, s + p)[:, None]),
            "column": i32(np.arange(b)[:, None] % 2),
            "starts": i32([*ends(b, s + p), *range(b)]),
        }[masking]
        return [normal(b, s, 32), normal(32, 96) / 4, normal(96), mask, np.stack(cache(b, 2, p))]

    points = [x for x in GRID if x[0] == x[1] > 0]
    check_grid("com.microsoft.Attention", 2, {"num_heads": 2, "unidirectional": 1}, make, points)


@pytest.mark.parametrize(
    "attrs",
    [
        {"softcap": -1.0, "k_quant_type": "NONE", "sliding_window_cache": 0},
        {"local_window_size": 0},
        {"local_window_size": 2, "do_rotary": 1, "softcap": 3.0},
        {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1},
        {"causal": 0},
    ],
)
def test_group_query_attention(attrs):
    def make(b, s, t, p, spare=0):
        """Without new keys, the queries are the last of the past."""
        total = t + p
        last = np.maximum(ends(b, total), 1) - 1 if s in (1, total) else i32([total - 1] * b)
        inputs = [normal(b, s, 64), normal(b, t, 32), normal(b, t, 32, seed=1)]
        inputs += [*cache(b, 2, p + spare), last, i32(total)]
        if "do_rotary" in attrs:
            inputs += [function(normal(40, 8)) for function in (np.cos, np.sin)]
        return inputs + [np.arange(b * 9).reshape(b, 9)] * ("rotary_interleaved" in attrs)

    points = [
        (s, t, p, spare) for s, t, p in GRID for spare in (0, 3) if t in (0, s) and 0 < s <= t + p
    ]
    attrs = attrs | {"num_heads": 4, "kv_num_heads": 2}
    check_grid("com.microsoft.GroupQueryAttention", 3, attrs, make, points, (2, 8, 16, 32, 64))


def test_a_length_outside_the_prompt_is_refused():
    inputs = [normal(1, 3, 64), normal(1, 3, 32), normal(1, 3, 32), None, None, i32([2]), i32(3)]
    attrs = {"num_heads": 4, "kv_num_heads": 2}
    model = node_model("com.microsoft.GroupQueryAttention", 3, attrs, inputs, (32, 64))
    run = anyshape.compile(anyshape.load(model))
    for last in -1, 3:
        with pytest.raises(anyshape.ExecutionError, match="seqlens_k"):
            run(*inputs[:3], i32([last]), i32(3))


@pytest.mark.parametrize("smooth", [0, 1])
def test_a_session_of_grouped_query_attention(smooth):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[1, s, 32] q, float[1, s, 16] x, int32[1] last, int32 total, int64[1] at,
       float[1, 1, p, 16] k, float[1, 1, p, 16] v)
      => (float[1, s, 32] z, float[1, 1, t, 16] k1, float[1, 1, t, 16] v1) {{
      y, k1, v1 = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1,
        smooth_softmax={smooth}>(q, x, x, k, v, last, total)
      z = Gather(y, at) }}""")
    oracle = ort.InferenceSession(model.SerializeToString())
    exe = anyshape.compile(anyshape.load(model), state={"k": "k1", "v": "v1"})
    for room in (0, 40):  # With room, past and present are one buffer.
        state = {name: np.zeros((1, 1, room, 16), np.float32) for name in "kv"}
        session, total = exe.session(state), 0
        for count in (5, 1, 1, 9, 1):
            total += count
            given = {"q": normal(1, count, 32, seed=total), "x": normal(1, count, 16, seed=total)}
            given |= {"last": i32([total - 1]), "total": np.array(total, i32), "at": np.array([0])}
            with pytest.raises(anyshape.ExecutionError):
                session(**given | {"x": given["x"] + 1, "at": np.array([3])})
            for name, x in session.state.items():
                assert_close(x, state[name])
            expected, state["k"], state["v"] = oracle.run(None, given | state)
            assert_close(session(**given)[0], expected, 1e-4, 1e-5)
