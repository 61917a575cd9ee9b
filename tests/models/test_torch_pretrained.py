"""Pretrained `transformers` models match eager PyTorch from one compile, with no op left to it."""

import copy

import anyshape
import pytest
from exports import pretrained

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def tokens(batch, length):
    """Each row is padded further than the one before."""
    mask = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


def bert():
    model = pretrained("AutoModel", "google-bert/bert-base-uncased")
    return model, [tokens(2, 9), tokens(3, 77), tokens(5, 16)]


def t5():
    model = pretrained("AutoModelForSeq2SeqLM", "google-t5/t5-small")
    model.decoder.config.use_cache = model.config.use_cache = False
    sizes = [(2, 9, 5), (3, 150, 33), (5, 16, 16)]
    targets = [{"decoder_input_ids": tokens(batch, n)["input_ids"]} for batch, _, n in sizes]
    return model, [tokens(*size[:2]) | target for size, target in zip(sizes, targets)]


def whisper():
    model = pretrained("AutoModel", "openai/whisper-tiny").encoder
    time, pitch = torch.arange(480_000) / 16_000, torch.arange(200, 360, 40)[:, None]
    tones = (2 * torch.pi * (pitch + 30 * (3 * time).sin()) * time).sin() * (2 * time).sin().relu()
    sounds = list((0.3 * tones + 0.01 * torch.randn(tones.shape)).numpy())
    extract = transformers.WhisperFeatureExtractor()
    features = extract(sounds, sampling_rate=16_000, return_tensors="pt").input_features
    return model, [{"input_features": features[:batch].clone()} for batch in (2, 3, 4)]


def assert_matches(found, model, feed):
    """Against the model in f64: on Whisper, two of PyTorch's f32 paths can differ by the bound."""
    wide = {name: x.double() if x.is_floating_point() else x for name, x in feed.items()}
    expected = copy.deepcopy(model).double()(**wide).values()
    for x, y in zip(found, expected, strict=True):
        assert x.shape == y.shape
        assert (torch.as_tensor(x) - y).abs().max() / y.abs().max() <= 1e-4


@pytest.fixture(params=[bert, t5, whisper])
def case(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield request.param()


def test_compile(case):
    model, feeds = case
    compiled = torch.compile(
        model, backend="anyshape", dynamic=True, fullgraph=True, options={"strict": True}
    )
    for n, feed in enumerate(feeds):
        with torch.compiler.set_stance("fail_on_recompile" if n else "default"):
            assert_matches(compiled(**feed).values(), model, feed)


def test_export(case):
    model, feeds = case
    free = {
        name: dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for name, x in feeds[0].items()
    }
    program = anyshape.load(torch.export.export(model, (), feeds[0], dynamic_shapes=free))
    executable = anyshape.compile(program)
    for feed in [*feeds, {name: x[:1] for name, x in feeds[0].items()}]:
        assert_matches(executable(**feed), model, feed)
