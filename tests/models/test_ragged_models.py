"""`map` on whole models, and mixtures of experts, against Paddle and eager PyTorch."""

import json
import runpy
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape.runtime.signature import on_host
from harness import assert_close
from paddle_corpus import CORPUS, NAMES, runs

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "serve_conversations.py")
TINY = {
    "vocab_size": 50, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2,
}  # fmt: skip
EXPERTS = {
    "Mixtral": {"num_local_experts": 4},
    "Qwen3Moe": {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32},
}


@pytest.mark.parametrize("name", NAMES)
def test_the_corpus_in_one_map(name):
    case, cases = json.loads((CORPUS / name / "case.json").read_text()), list(runs(CORPUS / name))
    exe = anyshape.compile(anyshape.load(CORPUS / name), ragged=True)
    for results, (_, outputs) in zip(exe.map([x for x, _ in cases * 2]), cases * 2, strict=True):
        for found, expected in zip(results, outputs, strict=True):
            assert_close(found, expected, case["rtol"], case["atol"])


def tiny(family, **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**TINY, **options, initializer_range=0.1)
    return getattr(transformers, f"{family}ForCausalLM")(config).eval()


@torch.no_grad()
def check_conversations(model):
    exe, rng = EXAMPLE["compile_step"](model), np.random.default_rng(0)
    sessions, texts = [exe.session() for _ in range(3)], [np.zeros((1, 0), np.int64)] * 3
    for sizes in (9, 1, 30), (1, 1, 1), (1, 20, 1):
        calls = [(rng.integers(0, 50, (1, n)),) for n in sizes]
        texts = [np.hstack([text, ids]) for text, (ids,) in zip(texts, calls)]
        for text, (logits,) in zip(texts, exe.map(calls, sessions=sessions), strict=True):
            assert_close(logits, model(torch.tensor(text)).logits[:, -1].numpy(), 1e-4, 1e-4)
    return exe


def test_conversations_read_each_weight_once():
    exe, prompts = check_conversations(model := tiny("Llama")), [[1, 2, 3], [4], [5, 6]]
    assert exe._image.program.count("cinn_op.merged") == TINY["num_hidden_layers"] + 2
    for prompt, found in zip(prompts, EXAMPLE["serve"](exe, prompts, 4), strict=True):
        greedy = model(torch.tensor([found])).logits[0].argmax(-1).tolist()
        assert found == prompt + greedy[len(prompt) - 1 : -1] and len(found) == len(prompt) + 4


@pytest.mark.parametrize("spelling", ["grouped_mm", "batched_mm"])
@pytest.mark.parametrize("family", EXPERTS)
def test_mixtures_of_experts(family, spelling):
    exe = check_conversations(tiny(family, **EXPERTS[family], experts_implementation=spelling))
    assert exe._image.program.count("cinn_op.while") == 2 * TINY["num_hidden_layers"]


def test_counts_and_groups_at_their_edges():
    class Edges(torch.nn.Module):
        def forward(self, x, rows, weights, ends):
            return torch.histc(x, 4, -1, 1), torch._grouped_mm(rows, weights, offs=ends)

    x = torch.tensor([-1.5, -1, -0.5, 0, 0.4, 1, 1, 1.5, torch.nan])
    rows, weights = torch.randn(6, 32).bfloat16(), torch.randn(4, 32, 32).bfloat16()
    inputs = x, rows, weights, torch.tensor([0, 2, 2, 6], dtype=torch.int32)
    exe = anyshape.compile(anyshape.load(torch.export.export(Edges(), inputs)))
    counts, y = exe(*map(on_host, inputs))
    assert counts.tolist() == Edges()(*inputs)[0].tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(y.astype("f"), Edges()(*inputs)[1].float(), 0.01, 0.01)
