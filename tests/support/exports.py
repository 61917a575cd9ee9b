"""Pretrained models as ONNX files: `python tests/support/exports.py [NAME...]` prints their paths.

Each function downloads or exports its model once, into the folder that `ANYSHAPE_MODELS` names.
"""

import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
RESNET50 = "microsoft/resnet-50"
MOBILENET = "timm/mobilenetv2_100.ra_in1k"
VIT = "google/vit-base-patch16-224"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "google-bert/bert-base-uncased"
GPT2 = "openai-community/gpt2"
PIPER = "rhasspy/piper-voices"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_IMAGES = {0: "batch", 2: "height", 3: "width"}


def folder():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ANYSHAPE_MODELS") or cache / "anyshape-models")


def pretrained(kind, name):
    """The `transformers` model `name` in f32, loaded by the class called `kind`."""
    import torch
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def _export(path, model, forward, inputs, outputs):
    """Exports `forward(model, *tensors)`. `inputs` maps names to (example, dynamic axes)."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return forward(self.model, *tensors)

    examples, axes = zip(*inputs.values())
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch, torch.no_grad():
        (staged := Path(scratch) / "model").mkdir()
        torch.onnx.export(
            Wrapper().eval(),
            examples,
            staged / path.name,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(axes,),
            external_data=True,
            verbose=False,
        )
        staged.rename(path.parent)


def minilm():
    """As published: `input_ids`, `attention_mask`, `token_type_ids` -> `last_hidden_state`."""
    path = folder() / "minilm" / "onnx" / "model.onnx"
    if not path.exists():
        from huggingface_hub import hf_hub_download

        hf_hub_download(MINILM, "onnx/model.onnx", local_dir=path.parents[1])
    return path


def distilgpt2():
    """`input_ids` and `attention_mask` of [batch, seq] -> `logits`."""
    if not (path := folder() / "distilgpt2" / "model.onnx").exists():
        import torch

        def forward(model, ids, mask):
            return model(input_ids=ids, attention_mask=mask, use_cache=False).logits

        inputs = {
            name: (torch.ones(2, 5, dtype=torch.int64), {0: "batch", 1: "seq"})
            for name in ("input_ids", "attention_mask")
        }
        _export(path, pretrained("AutoModelForCausalLM", DISTILGPT2), forward, inputs, ["logits"])
    return path


def _classifier(short_name, name, axes):
    if not (path := folder() / short_name / "model.onnx").exists():
        import torch

        inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), axes)}
        model = pretrained("AutoModelForImageClassification", name)
        _export(path, model, lambda model, pixels: model(pixels).logits, inputs, ["logits"])
    return path


def resnet50():
    """`pixel_values` of [batch, 3, height, width] -> `logits`."""
    return _classifier("resnet50", RESNET50, _IMAGES)


def vit():
    """`pixel_values` of [batch, 3, 224, 224] -> `logits`."""
    return _classifier("vit", VIT, {0: "batch"})


def smollm2():
    """`input_ids` of [batch, seq], then each layer's keys and values of [batch, 3, past, 64].

    Gives the last position's `logits`, of [batch, vocabulary], then the longer keys and values.
    """
    if not (path := folder() / "smollm2" / "model.onnx").exists():
        import torch
        from transformers import DynamicCache

        def forward(model, ids, *past):
            cache = DynamicCache(config=model.config)
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
                cache.update(keys, values, layer)
            logits = model(input_ids=ids, past_key_values=cache, logits_to_keep=1).logits
            return logits[:, -1], *(x for layer in cache.layers for x in (layer.keys, layer.values))

        model = pretrained("AutoModelForCausalLM", SMOLLM2)
        config = model.config
        names = [f"{n}.{x}" for n in range(config.num_hidden_layers) for x in ("key", "value")]
        inputs = {"input_ids": (torch.ones(2, 5, dtype=torch.int64), {0: "batch", 1: "seq"})}
        for name in names:
            example = torch.zeros(2, config.num_key_value_heads, 7, config.head_dim)
            inputs[f"past_key_values.{name}"] = example, {0: "batch", 2: "past"}
        _export(path, model, forward, inputs, ["logits", *(f"present.{name}" for name in names)])
    return path


def mobilenet_module():
    """MobileNetV2 on the published weights, whose names give its structure."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch import nn

    weights = load_file(hf_hub_download(MOBILENET, "model.safetensors"))

    def layer(name, norm, stride=1, clips=True):
        filters, depth, side, _ = (weight := weights[f"{name}.weight"]).shape
        groups = filters if depth == 1 else 1
        conv = nn.Conv2d(depth * groups, filters, side, stride, side // 2, 1, groups, bias=False)
        conv.load_state_dict({"weight": weight})
        bn = nn.BatchNorm2d(filters)
        bn.load_state_dict({key: weights[f"{norm}.{key}"] for key in bn.state_dict()})
        return nn.Sequential(conv, bn, nn.ReLU6() if clips else nn.Identity())

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    layers = [layer("conv_stem", "bn1", 2)]
    for block in sorted({key[:10] for key in weights if key.startswith("blocks")}):
        stage, repeat = int(block[7]), int(block[9])
        stride = 2 if stage in (1, 2, 3, 5) and not repeat else 1
        names = ["conv_pw", "conv_dw", "conv_pwl"] if stage else ["conv_dw", "conv_pw"]
        parts = [
            layer(f"{block}.{x}", f"{block}.bn{n}", stride if "dw" in x else 1, n < len(names))
            for n, x in enumerate(names, 1)
        ]
        layers.append(Residual(*parts) if repeat else nn.Sequential(*parts))
    head = nn.Linear(*weights["classifier.weight"].shape[::-1])
    head.load_state_dict({key: weights[f"classifier.{key}"] for key in ("weight", "bias")})
    layers += [layer("conv_head", "bn2"), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head]
    return nn.Sequential(*layers).to(torch.float32).eval()


def mobilenet():
    """`pixel_values` of [batch, 3, height, width] -> `logits`."""
    if not (path := folder() / "mobilenet" / "model.onnx").exists():
        import torch

        inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), _IMAGES)}
        _export(path, mobilenet_module(), lambda model, pixels: model(pixels), inputs, ["logits"])
    return path


def _traced(short_name, kind, name, output):
    """By the TorchScript exporter, whose graphs ONNX Runtime's optimiser knows."""
    if not (path := folder() / short_name / "model.onnx").exists():
        import torch
        import transformers

        class Wrapper(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model = getattr(transformers, kind).from_pretrained(
                    name, attn_implementation="eager"
                )

            def forward(self, ids, mask):
                return getattr(
                    self.model(input_ids=ids, attention_mask=mask, use_cache=False), output
                )

        names, examples = (
            ["input_ids", "attention_mask"],
            (torch.ones(2, 5, dtype=torch.int64),) * 2,
        )
        axes = {name: {0: "batch", 1: "seq"} for name in [*names, output]}
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(
            Wrapper().eval(),
            examples,
            staged := path.with_suffix(".part"),
            input_names=names,
            output_names=[output],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
        staged.rename(path)
    return path


def bert():
    """`input_ids` and `attention_mask` of [batch, seq] -> `last_hidden_state`."""
    return _traced("bert", "AutoModel", BERT, "last_hidden_state")


def gpt2():
    """`input_ids` and `attention_mask` of [batch, seq] -> `logits`."""
    return _traced("gpt2", "AutoModelForCausalLM", GPT2, "logits")


def optimised(source, kind, halves=False):
    """`source` after ONNX Runtime's optimiser for transformers of this `kind`, perhaps in f16."""
    if not (path := source.with_name("halves.onnx" if halves else "optimised.onnx")).exists():
        from onnxruntime.transformers.optimizer import optimize_model

        model = optimize_model(str(source), kind, opt_level=1)
        if halves:
            model.convert_float_to_float16(keep_io_types=True)
        model.save_model_to_file(str(staged := path.with_suffix(".part")))
        staged.rename(path)
    return path


def whisper_encoder():
    """`features` of [batch, 80, 3000] -> `states`."""
    if not (path := folder() / "whisper_encoder" / "model.onnx").exists():
        import torch

        inputs = {"features": (torch.zeros(2, 80, 3000), {0: "batch"})}
        model = pretrained("AutoModel", "openai/whisper-tiny").encoder
        _export(path, model, lambda model, x: model(x).last_hidden_state, inputs, ["states"])
    return path


def convnext():
    """ConvNeXt-T with random weights: `pixel_values` of [batch, 3, height, width] -> `logits`."""
    if not (path := folder() / "convnext" / "model.onnx").exists():
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.ConvNextConfig(layer_scale_init_value=0.5, num_labels=1000)
        model = transformers.ConvNextForImageClassification(config)
        inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), _IMAGES)}
        _export(path, model, lambda model, pixels: model(pixels).logits, inputs, ["logits"])
    return path


def _of_rapidocr(pattern):
    return next((Path(find_spec("rapidocr").origin).parent / "models").glob(pattern))


def ocr_detector():
    """PP-OCR's, as `rapidocr` publishes it: an image whose sides are multiples of 32 -> a map."""
    return _of_rapidocr("*_det_*.onnx")


def ocr_recogniser():
    """PP-OCR's, as `rapidocr` publishes it: lines of 48 pixels' height -> scores."""
    return _of_rapidocr("*_rec_*.onnx")


def _published(repository, name):
    if not (path := folder() / repository / name).exists():
        from huggingface_hub import hf_hub_download

        hf_hub_download(repository, name, local_dir=folder() / repository)
    return path


def piper():
    """As published: phonemes, their number and three scales -> a waveform."""
    return _published(PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def kokoro():
    """As published, in int8: phonemes, a style and a speed -> a waveform."""
    return _published(KOKORO, "onnx/model_quantized.onnx")


EXPORTS = {
    export.__name__: export for export in (minilm, distilgpt2, resnet50, mobilenet, vit, smollm2)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or EXPORTS:
        print(EXPORTS[name]())
