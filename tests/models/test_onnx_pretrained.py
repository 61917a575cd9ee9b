"""Pretrained ONNX models match their sources at three sizes from one compile."""

import subprocess
import sys
from pathlib import Path

import anyshape
import exports
import numpy as np
import pytest
from harness import check_shapes, normal
from pages import blocks, check_python

onnxruntime = pytest.importorskip("onnxruntime")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("onnxscript")

EXAMPLES = Path(__file__).parents[2] / "examples"


def tokens(batch, length):
    """Each row is padded further than the one before."""
    ids = np.random.default_rng([batch, length]).integers(1000, 20000, (batch, length))
    return [ids, (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)]


def assert_matches(found, expected):
    for x, y in zip(found, map(np.asarray, expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert np.abs(x - y).max() <= 1e-4 * np.abs(y).max()


def check(path, cases):
    program = anyshape.load(path)
    check_shapes(program, cases)
    executable = anyshape.compile(program)
    for inputs, outputs in cases:
        assert_matches(executable(*inputs), outputs)
    return executable


def logits(model, **inputs):
    with torch.no_grad():
        return [model(**{name: torch.from_numpy(x) for name, x in inputs.items()}).logits.numpy()]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx")
def test_the_page_on_onnx(monkeypatch):
    monkeypatch.chdir(exports.minilm().parents[1])
    loading, backend = blocks("docs/onnx.md", "python")
    ids, mask = tokens(2, 9)
    found = check_python(loading, ids=ids, mask=mask, types=0 * ids)["tokens"]
    model = pytest.importorskip("onnx").load("onnx/model.onnx")
    names = check_python(backend, model=model, inputs=[ids, mask, 0 * ids])
    assert_matches(names["outputs"], [found])
    assert "OnnxBackendNodeModelTest" in names


def test_minilm():
    session = onnxruntime.InferenceSession(exports.minilm())
    names = [x.name for x in session.get_inputs()]
    feeds = [[ids, mask, ids % 2] for ids, mask in (tokens(1, 1), tokens(3, 77), tokens(2, 512))]
    encoder = check(exports.minilm(), [(x, session.run(None, dict(zip(names, x)))) for x in feeds])
    assert str(encoder.outputs[0]) == "last_hidden_state: f32[batch_size, sequence_length, 384]"
    with pytest.raises(anyshape.ShapeError, match="sequence_length = 513"):
        encoder(*tokens(1, 513), np.zeros((1, 513), np.int64))


def test_distilgpt2():
    model = exports.pretrained("AutoModelForCausalLM", exports.DISTILGPT2)
    feeds = [tokens(1, 1), tokens(3, 77), tokens(2, 16)]
    cases = [(x, logits(model, input_ids=x[0], attention_mask=x[1])) for x in feeds]
    check(exports.distilgpt2(), cases)


@pytest.mark.parametrize(
    ("export", "name", "sizes"),
    [
        (exports.resnet50, exports.RESNET50, [(1, 224, 224), (3, 65, 97), (2, 1, 1)]),
        (exports.vit, exports.VIT, [(1, 224, 224), (2, 224, 224), (3, 224, 224)]),
    ],
    ids=["resnet50", "vit"],
)
def test_classifiers(export, name, sizes):
    model = exports.pretrained("AutoModelForImageClassification", name)
    images = [normal(batch, 3, height, width) for batch, height, width in sizes]
    check(export(), [([x], logits(model, pixel_values=x)) for x in images])


def test_smollm2_reads_a_prompt_and_decodes_on_one_executable():
    model = exports.pretrained("AutoModelForCausalLM", exports.SMOLLM2)
    step = anyshape.compile(anyshape.load(exports.smollm2()))
    assert str(step.outputs[1]) == "present.0.key: f32[batch, 3, past + seq, 64]"

    def empty(batch):
        return [np.zeros((batch, 3, 0, 64), np.float32)] * (len(step.inputs) - 1)

    for batch, past, length in [(1, 1, 1), (3, 9, 20), (2, 70, 1)]:
        ids = tokens(batch, past + length)[0]
        _, *cache = step(ids[:, :past], *empty(batch))
        with torch.no_grad():
            expected = model(torch.from_numpy(ids))
        layers = [
            x for layer in expected.past_key_values.layers for x in (layer.keys, layer.values)
        ]
        assert_matches(step(ids[:, past:], *cache), [expected.logits[:, -1], *layers])

    tokenizer = transformers.AutoTokenizer.from_pretrained(exports.SMOLLM2)
    chat = [{"role": "user", "content": "Tell me a long story about a lighthouse."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids, cache, found = prompt["input_ids"].numpy(), empty(1), []
    while len(found) < 32:
        scores, *cache = step(ids, *cache)
        ids = scores.argmax(-1, keepdims=True)
        found.append(ids.item())
    expected = model.generate(**prompt, max_new_tokens=32, do_sample=False)
    assert found == expected[0, prompt["input_ids"].shape[1] :].tolist()


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_embedding_example():
    lines = example("embed_sentences.py").splitlines()
    assert lines[0] == " 1.00  How do I bake bread?"
    assert "dough" in lines[1] and "train" in lines[-1]
