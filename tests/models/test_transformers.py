"""`generate()` on sessions gives the tokens of transformers' own models."""

import copy

import anyshape
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from anyshape.transformers import from_pretrained  # noqa: E402

TOKENS = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TOKENS | {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.3,
}  # fmt: skip
SLIDING = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {
    "qwen3": DECODER,
    "gemma3_text": DECODER | SLIDING | {"tie_word_embeddings": False},
    "mixtral": DECODER | {"num_local_experts": 4},
    "mamba": TOKENS | {"hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.5},
    "t5": TOKENS | {
        "d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2,
        "decoder_start_token_id": 0, "initializer_factor": 3.0,
    },
    "whisper": TOKENS | {
        "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2,
        "decoder_attention_heads": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48,
        "num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1,
        "begin_suppress_tokens": None, "init_std": 0.5,
    },
}  # fmt: skip
CLASSES = {"t5": "AutoModelForSeq2SeqLM", "whisper": "AutoModelForSpeechSeq2Seq"}
PROMPT = torch.tensor([[5, 6, 7, 8, 5, 6, 7, 8, 5, 6]])


def saved(kind, folder, seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    auto = getattr(transformers, CLASSES.get(kind, "AutoModelForCausalLM"))
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **CONFIGS[kind]))
    model.to(dtype).save_pretrained(folder)
    return auto.from_pretrained(folder, dtype=torch.float32)


def agree(eager, fast, *args, **options):
    results = []
    for model in (eager, fast):
        torch.manual_seed(1)
        settings = {"max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
        results.append(model.generate(*args, **settings | options))
    expected, found = results
    assert found.sequences.tolist() == expected.sequences.tolist()
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-3, atol=1e-3)
    return found


@pytest.mark.parametrize("kind", CONFIGS)
def test_tiny_models(kind, tmp_path):
    eager, fast = saved(kind, tmp_path), from_pretrained(tmp_path)
    if kind == "whisper":
        batch = {"input_features": torch.randn(2, 8, 20)}
    else:
        ids = torch.tensor([[0, 0, 0, 0, 0, 9], [3, 4, 5, 6, 7, 8]])
        batch = {"input_ids": ids, "attention_mask": (ids > 0).long()}
    agree(eager, fast, **batch)
    agree(eager, fast, **batch, num_beams=3)
    agree(eager, fast, **batch, do_sample=True, top_k=5)
    if kind not in ("mamba", "whisper"):
        agree(eager, fast, PROMPT, prompt_lookup_num_tokens=3)
        agree(eager, fast, PROMPT, use_cache=False)


def test_a_second_start_exports_nothing_and_reads_the_weights_anew(tmp_path):
    saved("qwen3", tmp_path, dtype=torch.bfloat16)
    from_pretrained(tmp_path)
    eager = saved("qwen3", tmp_path, seed=1, dtype=torch.bfloat16)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(torch.export, "export")
        fast = from_pretrained(tmp_path)
    first = agree(eager, fast, PROMPT)
    executable = first.cache.rows[0].session._executable
    assert {x.mode for x in executable._image.state.states} == {"appended"}
    assert sum(x.nbytes for x in executable._weights) < 3 * eager.num_parameters()
    longer = torch.cat([first.sequences, PROMPT], 1)
    resumed = fast.generate(longer, cache=copy.deepcopy(first.cache), max_new_tokens=4)
    assert resumed.tolist() == eager.generate(longer, max_new_tokens=4).tolist()
    torch.testing.assert_close(fast(PROMPT).logits, eager(PROMPT).logits, rtol=1e-3, atol=1e-3)
    with pytest.raises(anyshape.UnsupportedError, match="output_attentions"):
        fast(PROMPT, output_attentions=True)
    with pytest.raises(anyshape.UnsupportedError, match="position_ids"):
        fast(PROMPT, position_ids=PROMPT)
    with pytest.raises(anyshape.ModelError, match=r"anyshape\.transformers\.from_pretrained"):
        anyshape.load(tmp_path)


def test_bad_arguments(tmp_path):
    with pytest.raises(anyshape.ModelError, match="transformers cannot load this"):
        from_pretrained(tmp_path)
    with pytest.raises(anyshape.InputError, match="there is no option 'weight'"):
        from_pretrained(tmp_path, weight="int8")


@pytest.mark.parametrize(
    ("name", "auto"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
        ("google/flan-t5-small", "AutoModelForSeq2SeqLM"),
        ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"),
    ],
)
def test_pretrained(name, auto):
    eager = getattr(transformers, auto).from_pretrained(name, dtype=torch.float32)
    if eager.main_input_name == "input_ids":
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        inputs = tokenizer("Translate to German: The house is", return_tensors="pt")
    else:
        chirp = torch.sin(torch.linspace(0, 90, 32000) ** 2).numpy()
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        inputs = extractor(chirp, sampling_rate=16000, return_tensors="pt")
    fast = from_pretrained(name)
    for beams in (1, 2):
        options = {**inputs, "max_new_tokens": 8, "num_beams": beams}
        assert fast.generate(**options).tolist() == eager.generate(**options).tolist()


def test_rows_and_beams_decode_as_one(tmp_path):
    eager, fast = saved("qwen3", tmp_path), from_pretrained(tmp_path, ragged=True)
    ids = torch.tensor([[0, 0, 9], [3, 4, 5]])
    agree(eager, fast, ids, attention_mask=(ids > 0).long(), num_beams=3)


def test_a_model_that_drops_its_cache_at_some_length(tmp_path):
    """Phi-3 does when it turns to its long rotary frequencies."""
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
    lengths = {"original_max_position_embeddings": 12, "max_position_embeddings": 48}
    config = transformers.Phi3Config(**DECODER, **lengths, rope_parameters=rope)
    torch.manual_seed(0)
    (eager := transformers.Phi3ForCausalLM(config).eval()).save_pretrained(tmp_path)
    agree(eager, from_pretrained(tmp_path), PROMPT, min_new_tokens=8)


def test_pytorch_has_one_thread_only_while_it_generates(tmp_path):
    saved("qwen3", tmp_path)
    before, seen = torch.get_num_threads(), []

    def watch(ids, scores):
        seen.append(torch.get_num_threads())
        return scores

    options = {"min_new_tokens": 2, "max_new_tokens": 2, "logits_processor": [watch]}
    from_pretrained(tmp_path).generate(torch.tensor([[3, 4]]), **options)
    assert seen == [1, 1]
    assert torch.get_num_threads() == before
