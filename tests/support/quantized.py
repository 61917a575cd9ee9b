"""The models of `exports.py` as published in int8, or as ONNX Runtime's quantisers write them."""

import functools
import logging
import tempfile
from pathlib import Path

import exports
import numpy as np


def pictures(rng, batch, side):
    """Noise with as much in each octave, as photographs have, so that activations are typical."""
    total = np.zeros((batch, 3, side, side), np.float32)
    for cell in (1, 2, 4, 8, 16, 32):
        coarse = rng.standard_normal((batch, 3, -(-side // cell), -(-side // cell)), np.float32)
        total += coarse.repeat(cell, 2).repeat(cell, 3)[..., :side, :side] / 3
    return total


def _cached(write):
    """`write(path)` runs once."""

    @functools.wraps(write)
    def path_of():
        if not (path := exports.folder() / "quantized" / f"{write.__name__}.onnx").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            logging.disable(logging.WARNING)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                write(staged := Path(scratch) / path.name)
                staged.rename(path)
            logging.disable(logging.NOTSET)
        return path

    return path_of


def _loaded(path):
    """Without the exporter's shapes of inner values, which the quantisers trip over."""
    import onnx

    model = onnx.load(path)
    del model.graph.value_info[:]
    return model


def minilm_int8():
    from huggingface_hub import hf_hub_download

    name, folder = "onnx/model_quantized.onnx", exports.folder() / "minilm"
    if not (folder / name).exists():
        hf_hub_download(exports.MINILM, name, local_dir=folder)
    return folder / name


@_cached
def minilm_int8_channels(path):
    from onnxruntime import quantization

    quantization.quantize_dynamic(exports.minilm(), path, per_channel=True)


def _static(source, path):
    """Weights keep to 7 bits, since ONNX Runtime saturates on others where a CPU has no VNNI."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = (
            {"pixel_values": pictures(np.random.default_rng(n), 2, 224)} for n in range(1, 5)
        )

        def get_next(self):
            return next(self.batches, None)

    options = {"per_channel": True, "reduce_range": True}
    options["activation_type"] = quantization.QuantType.QUInt8
    quantization.quantize_static(_loaded(source), path, Reader(), **options)


@_cached
def resnet50_qdq(path):
    _static(exports.resnet50(), path)


@_cached
def mobilenet_qdq(path):
    _static(exports.mobilenet(), path)


def _with_matmuls(model):
    """The 4-bit quantiser passes over `Gemm`, and over the product with a transposed table."""
    from onnx import helper, numpy_helper

    nodes, stored = [], {x.name: x for x in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Transpose" and node.input[0] in stored:
            table = numpy_helper.to_array(stored[node.input[0]])
            model.graph.initializer.append(numpy_helper.from_array(table.T, node.output[0]))
            continue
        if node.op_type == "Gemm" and not any(x.i for x in node.attribute):
            x, weight, bias = node.input
            nodes.append(helper.make_node("MatMul", [x, weight], [f"{node.name}.y"], node.name))
            node = helper.make_node("Add", [f"{node.name}.y", bias], node.output)
        nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _four_bits(path, accuracy_level):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = _with_matmuls(_loaded(exports.distilgpt2()))
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


@_cached
def distilgpt2_int4(path):
    """With `accuracy_level` 4, which lets activations be rounded to 8 bits."""
    _four_bits(path, 4)


@_cached
def distilgpt2_int4_f32(path):
    _four_bits(path, None)
