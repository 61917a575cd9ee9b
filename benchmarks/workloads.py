"""What is raced: each workload is one graph with dynamic dims, and the sizes that it runs at.

A workload gives PyTorch a module and the other engines an ONNX file of the same graph. PyTorch is
imported only when a module is asked for, so that it is in no other engine's process.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import exports
import quantized

CLASSES = ("tiny", "cache", "large", "long")
"""The sizes of a kernel: a few microseconds, within the caches, past them, and few long rows."""


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    rows: dict[str, tuple[int, ...]]
    inputs: Callable
    """From a generator and a row's sizes to the arrays."""
    module: Callable | None
    onnx: Callable
    flops: Callable | None = None
    """For a workload that arithmetic bounds. The others are held against memory bandwidth."""
    exact: Callable | None = None
    """For a model in a lower precision: its file in f32, against which errors are measured."""
    precision: str = "f32"
    """What the engines are asked to compute in. A quantised file says so itself."""

    optimised: Callable | None = None
    """The file that ONNX Runtime's optimiser writes for it."""

    def arrays(self, row):
        return self.inputs(np.random.default_rng(0), *self.rows[row])


def _module(build):
    import torch

    class Function(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList()
            self.function = build(torch, self.weight)

        def weight(self, *shape):
            scale = shape[-1] ** -0.5 if len(shape) > 1 else 1
            self.weights.append(torch.randn(shape) * scale)
            return self.weights[-1]

        def forward(self, *xs):
            return self.function(*xs)

    torch.manual_seed(0)
    return Function().eval()


def kernel(shapes, rows, flops=None, group="kernel"):
    """`shapes` spells the inputs, where each letter is a dynamic dim. A row lists their values."""
    letters = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))

    def inputs(rng, *sizes):
        known = dict(zip(letters, sizes, strict=True))
        return [rng.standard_normal([known.get(n, n) for n in x], np.float32) for x in shapes]

    def register(build):
        def onnx():
            if not (path := exports.folder() / "kernels" / f"{build.__name__}.onnx").exists():
                import torch

                path.parent.mkdir(parents=True, exist_ok=True)
                examples = inputs(np.random.default_rng(0), *range(3, 3 + len(letters)))
                axes = tuple({a: n for a, n in enumerate(x) if n in letters} for x in shapes)
                args = _module(build), tuple(map(torch.from_numpy, examples)), path
                torch.onnx.export(*args, dynamic_shapes=(axes,), opset_version=20, verbose=False)
            return path

        named = rows if isinstance(rows, dict) else dict(zip(CLASSES, rows))
        found = Workload(build.__name__, group, named, inputs, lambda: _module(build), onnx, flops)
        WORKLOADS[found.name] = found

    return register


WORKLOADS: dict[str, Workload] = {}
MATRICES = [(4, 77), (257, 1000), (4099, 4097), (3, 1_000_003)]


@kernel([("r", "c")], MATRICES)
def softmax(torch, weight):
    return lambda x: x.softmax(-1)


@kernel([("r", "c")], MATRICES)
def column_sum(torch, weight):
    return lambda x: x.sum(0)


@kernel([("r", "c"), ("c",)], MATRICES)
def exp_subtract(torch, weight):
    return lambda x, y: x.exp() - y


@kernel([("r", "c"), ("r", "c")], MATRICES)
def swiglu(torch, weight):
    return lambda gate, up: torch.nn.functional.silu(gate) * up


@kernel([("r", "c"), ("r", "c"), ("c",), ("c",)], MATRICES)
def add_layer_norm(torch, weight):
    return lambda x, y, scale, bias: torch.layer_norm(x + y, scale.shape, scale, bias)


@kernel([("r", "c"), ("c",)], MATRICES)
def rms_norm(torch, weight):
    return lambda x, scale: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * scale


@kernel([("r", "c"), ("c",)], MATRICES)
def bias_gelu(torch, weight):
    return lambda x, bias: torch.nn.functional.gelu(x + bias)


@kernel(
    [("b", "h", "s", 64), ("s", 64), ("s", 64)],
    [(1, 2, 3), (1, 12, 331), (8, 32, 1021), (1, 3, 16381)],
)
def rotary(torch, weight):
    return lambda x, cos, sin: x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin


@kernel([("r", 384)], [(1,), (127,), (4099,)], lambda r: 2 * r * 384 * 1536)
def linear_gelu(torch, weight):
    matrix, bias = weight(1536, 384), weight(1536)
    return lambda x: torch.nn.functional.gelu(torch.nn.functional.linear(x, matrix, bias))


@kernel(
    [("b", "h", "s", 64)] * 3,
    [(1, 2, 7), (1, 12, 127), (4, 12, 509), (1, 3, 4099)],
    lambda b, h, s: 4 * b * h * s * s * 64,
)
def attention(torch, weight):
    return torch.nn.functional.scaled_dot_product_attention


@kernel(
    [("r", 768)],
    {f"{n} rows": (n,) for n in (1, 16, 128, 1024)},
    lambda r: 12 * 2 * r * 768 * 3072,
    "linear",
)
def linear(torch, weight):
    """Twelve layers, since one matrix would stay in the cache as a model's weights cannot."""
    layers = [(weight(3072, 768), weight(3072)) for _ in range(12)]
    return lambda x: tuple(torch.nn.functional.linear(x, *layer) for layer in layers)


def model(name, rows, inputs, kind, source, forward, export=None):
    def module():
        import torch

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model = exports.pretrained(kind, source)

            def forward(self, *xs):
                return forward(self.model, *xs)

        return Model().eval()

    named = {" x ".join(map(str, sizes)): sizes for sizes in rows}
    WORKLOADS[name] = Workload(
        name, "model", named, inputs, module, exports.EXPORTS[export or name]
    )


def _tokens(rng, *shape):
    return [rng.integers(1000, 20000, shape), np.ones(shape, np.int64)]


def _cache(rng, batch, past):
    layers = [rng.standard_normal((batch, 3, past, 64), np.float32) for _ in range(60)]
    return [rng.integers(1000, 20000, (batch, 1)), *layers]


def _decode(model, ids, *past):
    from transformers import DynamicCache

    cache = DynamicCache(config=model.config)
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
        cache.update(keys, values, layer)
    logits = model(input_ids=ids, past_key_values=cache).logits
    return logits[:, -1], *(x for layer in cache.layers for x in (layer.keys, layer.values))


TEXTS = [(1, 16), (1, 128), (8, 256)]
model(
    "minilm",
    TEXTS,
    lambda rng, *shape: [*_tokens(rng, *shape), np.zeros(shape, np.int64)],
    "AutoModel",
    "sentence-transformers/all-MiniLM-L6-v2",
    lambda model, *xs: model(*xs).last_hidden_state,
)
model(
    "distilgpt2",
    [(1, 16), (1, 128), (4, 256)],
    _tokens,
    "AutoModelForCausalLM",
    exports.DISTILGPT2,
    lambda model, ids, mask: model(input_ids=ids, attention_mask=mask, use_cache=False).logits,
)
model(
    "resnet50",
    [(1, 224), (4, 224), (1, 320), (4, 320)],
    lambda rng, batch, side: [rng.standard_normal((batch, 3, side, side), np.float32)],
    "AutoModelForImageClassification",
    exports.RESNET50,
    lambda model, pixels: model(pixels).logits,
)
model("smollm2", [(1, 32), (1, 512)], _cache, "AutoModelForCausalLM", exports.SMOLLM2, _decode)


def narrow(name, base, onnx=None, **changes):
    """`base` as the quantised file `onnx`, or else in bf16."""
    found = WORKLOADS[base]
    changes |= {"onnx": onnx} if onnx else {"precision": "bf16"}
    NARROW[name] = replace(
        found, **{"name": name, "group": "narrow", "exact": found.onnx} | changes
    )


def _pictures(rng, batch, side):
    return [quantized.pictures(rng, batch, side)]


NARROW: dict[str, Workload] = {}
_IMAGES = {"rows": {f"{n} x {side}": (n, side) for n, side in [(1, 96), (1, 224), (4, 224)]}}
_IMAGES["inputs"] = _pictures
_STEPS = {f"{n} x {length}": (n, length) for n, length in [(1, 1), (1, 128), (4, 256)]}
narrow("minilm_int8", "minilm", quantized.minilm_int8)
narrow("minilm_int8_channels", "minilm", quantized.minilm_int8_channels)
narrow("resnet50_qdq", "resnet50", quantized.resnet50_qdq, **_IMAGES)
narrow("mobilenet_qdq", "resnet50", quantized.mobilenet_qdq, exact=exports.mobilenet, **_IMAGES)
narrow("distilgpt2_int4", "distilgpt2", quantized.distilgpt2_int4, rows=_STEPS)
narrow("minilm_bf16", "minilm")
narrow("resnet50_bf16", "resnet50", **_IMAGES)


def published(name, onnx, rows, inputs, optimised=None):
    """A model that is raced as an ONNX file alone. `optimised` is its kind, for a transformer."""
    named = {" x ".join(map(str, sizes)): sizes for sizes in rows}
    rewritten = optimised and (lambda: exports.optimised(onnx(), optimised))
    PUBLISHED[name] = Workload(name, "model", named, inputs, None, onnx, optimised=rewritten)


def _noise(rng, *shape):
    return [rng.standard_normal(shape, np.float32)]


def _phonemes(rng, length):
    return [rng.integers(14, 60, (1, length)), np.array([length]), np.float32([0, 1, 0])]


PUBLISHED: dict[str, Workload] = {}
_PHOTOS = [(1, 3, 224, 224), (4, 3, 256, 256)]
published("minilm_file", exports.minilm, TEXTS[:2], WORKLOADS["minilm"].inputs, "bert")
published("bert", exports.bert, TEXTS[:2], _tokens, "bert")
published("gpt2", exports.gpt2, TEXTS[:2], _tokens, "gpt2")
published("mobilenet", exports.mobilenet, _PHOTOS, _noise)
published("convnext", exports.convnext, _PHOTOS, _noise)
published("vit", exports.vit, [(1, 3, 224, 224), (2, 3, 224, 224)], _noise)
published("ocr_detector", exports.ocr_detector, [(1, 3, 320, 480), (1, 3, 736, 736)], _noise)
published("ocr_recogniser", exports.ocr_recogniser, [(1, 3, 48, 320), (6, 3, 48, 640)], _noise)
published("whisper_encoder", exports.whisper_encoder, [(1, 80, 3000), (2, 80, 3000)], _noise)
published("piper", exports.piper, [(20,), (100,)], _phonemes)


def workload_named(name):
    return (WORKLOADS | NARROW | PUBLISHED)[name]


def bytes_in(arrays):
    return sum(math.prod(x.shape) * x.itemsize for x in arrays)


def work_of(workload):
    """For each row, the flops of its products and the bytes of the weights that they read.

    Flops are counted as the model states them, and are 0 if they depend on the data.
    """
    import anyshape
    from anyshape.cli.report.outline import flops_of
    from anyshape.dialects import cinn
    from anyshape.dialects.function import entry_function, input_specs
    from anyshape.driver.compiler import primitives_of
    from anyshape.reference.interpreter import input_sizes
    from anyshape.runtime.keys import Keys
    from anyshape.shape_infer import dim_expr

    program = anyshape.load(workload.onnx())
    function = entry_function(primitives_of(program))
    flops, read = flops_of(function), {}
    for op in (x for x in function.walk() if isinstance(x, cinn.Parameter)):
        if not all(isinstance(use.operation, cinn.Gather) for use in op.results[0].uses):
            read[op.props.name] = op.type.size * op.type.dtype.size
    for row in workload.rows:
        arrays = Keys(0).inserted(input_specs(function), workload.arrays(row))
        sizes = input_sizes(function, arrays)
        is_known = dim_expr.symbols(flops) <= sizes.keys()
        yield dim_expr.evaluate(flops, sizes) if is_known else 0, sum(read.values())
