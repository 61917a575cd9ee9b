"""Sessions of pretrained decoders give the greedy tokens of `transformers`."""

import subprocess
import sys
from pathlib import Path

import anyshape
import exports
import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate_text.py"


def appends_in_place(exe):
    return {x.mode for x in exe._image.state.states} <= {"appended", "unchanged"}


@pytest.mark.parametrize("name", [exports.SMOLLM2, "openai-community/gpt2"])
def test_language_models(name):
    model = exports.pretrained("AutoModelForCausalLM", name)
    fast = anyshape.transformers.from_pretrained(name, dtype=torch.float32)
    exe = fast(torch.tensor([[1]])).cache.rows[0].session._executable
    assert appends_in_place(exe)
    assert sum(x.nbytes for x in exe._weights) < 1.01 * 4 * model.num_parameters()
    for text in ("The", "A compiler turns a program into machine code. It does so in passes, and"):
        ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
        options = {"do_sample": False, "max_new_tokens": 40, "eos_token_id": None}
        assert fast.generate(ids, **options).tolist() == model.generate(ids, **options).tolist()


def test_whispers_decoder():
    """The encoder's keys and values are state too, which never changes."""
    model = exports.pretrained("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny")
    count = model.config.decoder_layers

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, sound, past):
            caches = transformers.DynamicCache(), transformers.DynamicCache()
            for n, (keys, values) in enumerate(zip(past[::2], past[1::2])):
                caches[n // count].update(keys, values, n % count)
            cache = transformers.EncoderDecoderCache(*caches)
            y = model(encoder_outputs=(sound,), decoder_input_ids=ids, past_key_values=cache)
            layers = [*caches[0].layers, *caches[1].layers]
            return y.logits[:, -1], *(x for layer in layers for x in (layer.keys, layer.values))

    torch.manual_seed(0)
    ids, free = torch.tensor([[50258, 50259, 50359, 50363]]), torch.export.Dim.AUTO
    with torch.no_grad():
        sound = model.model.encoder(torch.randn(1, 80, 3000) / 2).last_hidden_state
        _, *past = Step()(ids[:, :3], sound, [])
        shapes = {1: free}, None, [{2: free}] * 2 * count + [None] * 2 * count
        example = ids, sound, [x.clone() for x in past]
        program = anyshape.load(torch.export.export(Step(), example, dynamic_shapes=shapes))
        names = [x.name for x in program.inputs[2:]]
        exe = anyshape.compile(
            program, state=dict(zip(names, (x.name for x in program.outputs[1:])))
        )
        assert appends_in_place(exe)
        session = exe.session({k: x.numpy() for k, x in list(zip(names, past))[2 * count :]})
        new = ids
        for _ in range(20):
            (logits,) = session(new.numpy(), sound.numpy())
            new = model(encoder_outputs=(sound,), decoder_input_ids=ids).logits[:, -1:].argmax(-1)
            assert np.argmax(logits) == new.item()
            ids = torch.cat([ids, new], 1)


def test_the_example():
    command = [sys.executable, EXAMPLE, "--weights", "int4", "--tokens", "20"]
    assert "Paris" in subprocess.check_output(command, text=True)
