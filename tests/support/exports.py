"""Pretrained models as ONNX files: `python tests/support/exports.py [NAME...]` prints their paths.

Each function downloads or exports its model once, into the folder that `ANYSHAPE_MODELS` names.
"""

import os
import sys
import tempfile
from pathlib import Path

MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
RESNET50 = "microsoft/resnet-50"
VIT = "google/vit-base-patch16-224"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
    return _classifier("resnet50", RESNET50, {0: "batch", 2: "height", 3: "width"})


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


EXPORTS = {export.__name__: export for export in (minilm, distilgpt2, resnet50, vit, smollm2)}

if __name__ == "__main__":
    for name in sys.argv[1:] or EXPORTS:
        print(EXPORTS[name]())
