"""Quantised ONNX graphs against ONNX Runtime, or against the standard's reference."""

import io

import anyshape
import numpy as np
import pytest
from harness import assert_close, normal

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

RNG = np.random.default_rng(0)


def nibbles(name, values, signed):
    flat = np.pad(values.ravel() & 15, (0, values.size % 2)).astype(np.uint8)
    kind = TensorProto.INT4 if signed else TensorProto.UINT4
    return helper.make_tensor(
        name, kind, values.shape, (flat[::2] | flat[1::2] << 4).tobytes(), raw=True
    )


def saved(folder, nodes, inputs, **stored):
    """The model gives `y`. `inputs` maps names to a type and a shape."""
    tensors = [
        x if isinstance(x, TensorProto) else numpy_helper.from_array(np.asarray(x), name)
        for name, x in stored.items()
    ]
    given = [helper.make_tensor_value_info(name, *spec) for name, spec in inputs.items()]
    graph = helper.make_graph(nodes, "main", given, [onnx.ValueInfoProto(name="y")], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "m.onnx")
    return folder / "m.onnx"


def compare(path, feeds, tolerance=1e-5):
    options, log = ort.SessionOptions(), io.StringIO()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options)
    exe = anyshape.compile(anyshape.load(path), check=log)
    for feed in feeds:
        (expected,) = session.run(None, feed)
        assert_close(*exe(**feed), expected, 0, tolerance * np.abs(expected).max())
        assert not exe.findings, log.getvalue()
    return str(anyshape.run_passes(anyshape.load(path), "to-primitives,cpu-optimise"))


def rows(depth):
    return [{"x": normal(2, count, depth)} for count in (1, 3, 20)]


def bits_model(folder, bits=4, depth=100, block=32, zeros=None, scales=None, **attrs):
    count = -(-depth // block)
    stored = {"w": RNG.integers(0, 256, (37, count, block * bits // 8), np.uint8)}
    stored |= {"s": normal(37 * count) if scales is None else scales, "bias": normal(37)}
    if zeros:
        packed = RNG.integers(0, 256, (37, -(-count * bits // 8)), np.uint8)
        stored["z"] = packed if zeros == "packed" else normal(37, count) + 8
    operands = ["x", "w", "s", "z" if zeros else "", "", "bias"]
    attrs |= {"K": depth, "N": 37, "bits": bits, "block_size": block}
    node = helper.make_node(
        "MatMulNBits", operands, ["y"], "layer", domain="com.microsoft", **attrs
    )
    return saved(folder, [node], {"x": (TensorProto.FLOAT, ["b", "m", depth])}, **stored)


@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, None), (4, 16, "packed"), (4, 128, "float"), (8, 32, "packed"), (2, 32, None)],
)
def test_matmul_n_bits(tmp_path, bits, block, zeros):
    tolerance = 0.02 if bits == 8 else 1e-5  # ONNX Runtime may round activations for 8 bits.
    path = bits_model(tmp_path, bits, block=block, zeros=zeros)
    assert "cinn_op.decode" in compare(path, rows(100), tolerance)


def test_accuracy_level_4_rounds_activations(tmp_path):
    assert "cinn_op.block_product" in compare(
        bits_model(tmp_path, accuracy_level=4), rows(100), 0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scales": normal(37, 3)}, "expected scales"), ({"block": 24}, "power of two")],
)
def test_what_does_not_fit_names_the_op(tmp_path, options, message):
    with pytest.raises(anyshape.ShapeError, match=f'MatMulNBits node "layer".*{message}'):
        anyshape.load(bits_model(tmp_path, **options))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("block", "shape"), [(16, (5, 33)), (0, (33,)), (0, ()), (7, (11, 33))])
def test_a_dequantised_weight_of_four_bits(tmp_path, signed, block, shape):
    low = -8 if signed else 0
    w, z = (
        nibbles(k, RNG.integers(low, low + 16, n), signed)
        for k, n in (("w", (75, 33)), ("z", shape))
    )
    attrs = {"axis": 0, "block_size": block} if block else {}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s", "z"], ["v"], **attrs),
        helper.make_node("MatMul", ["x", "v"], ["y"]),
    ]
    path = saved(
        tmp_path, nodes, {"x": (TensorProto.FLOAT, ["b", "m", 75])}, w=w, z=z, s=normal(*shape)
    )
    assert ("bits = 4" in compare(path, rows(75))) == (block != 7)


@pytest.mark.parametrize("signed", [False, True])
def test_activations_of_four_bits(tmp_path, signed):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    stored = {"s": np.float32(0.2), "z": nibbles("z", np.array(3), signed)}
    compare(saved(tmp_path, nodes, {"x": (TensorProto.FLOAT, ["b", "m", 9])}, **stored), rows(9))


@pytest.mark.parametrize("kind", ["int4", "uint4", "bytes of 4", "bytes of 8"])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(tmp_path, kind, has_zeros):
    bits, stored = 8 if "8" in kind else 4, {"s": normal(50, 3)}
    if "bytes" in kind:
        stored["w"] = RNG.integers(0, 256, (50, 48 * bits // 8), np.uint8)
        stored["z"] = RNG.integers(0, 256, (50, -(-3 * bits // 8)), np.uint8)
    else:
        for name, count in (("w", 48), ("z", 3)):
            stored[name] = nibbles(name, RNG.integers(0, 16, (50, count)), kind == "int4")
    operands, attrs = ["w", "x", "s", *["z"] * has_zeros], {"block_size": 16, "bits": bits}
    node = helper.make_node(
        "GatherBlockQuantized", operands, ["y"], domain="com.microsoft", **attrs
    )
    path = saved(tmp_path, [node], {"x": (TensorProto.INT64, ["b", "m"])}, **stored)
    compare(path, [{"x": RNG.integers(-50, 50, (2, count))} for count in (1, 9)])


def test_a_dequantised_table_stays_narrow(tmp_path):
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s"], ["v"], axis=0),
        helper.make_node("Gather", ["v", "x"], ["y"]),
    ]
    stored = {"w": RNG.integers(-128, 128, (500, 40), np.int8), "s": normal(500)}
    path = saved(tmp_path, nodes, {"x": (TensorProto.INT64, ["m"])}, **stored)
    assert "[500, 40], f32" not in compare(path, [{"x": RNG.integers(0, 500, n)} for n in (1, 9)])


def test_a_dynamically_quantised_convolution(tmp_path):
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        helper.make_node("ConvInteger", ["q", "w", "zero", "z"], ["y"], pads=[1, 1, 1, 1]),
    ]
    stored = {"w": RNG.integers(0, 256, (20, 5, 3, 3), np.uint8), "z": np.uint8(90)}
    path = saved(tmp_path, nodes, {"x": (TensorProto.FLOAT, [1, 5, "h", "w"])}, **stored)
    assert "accumulator = i32" in compare(path, [{"x": normal(1, 5, n, 7)} for n in (1, 12)])


def test_an_op_that_cannot_take_four_bits_is_refused(tmp_path):
    nodes = [helper.make_node("Concat", ["w", "w"], ["y"], axis=0)]
    with pytest.raises(anyshape.UnsupportedError, match=r"Concat.*4-bit"):
        anyshape.load(saved(tmp_path, nodes, {}, w=nibbles("w", np.arange(4), False)))
