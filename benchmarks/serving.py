"""Races `map` and `submit` against a loop of calls and against the peers at their best batching.

BERT, the decoder and the experts have real shapes and random weights.
"""

import argparse
import itertools
import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import machine
import numpy as np
from decoding import write_gguf
from engines import ENGINES
from race import Worker
from workloads import PUBLISHED, exports

# isort: split
import real_data

EXAMPLE = Path(__file__).parents[1] / "examples" / "serve_conversations.py"
SMOLLM2_360M = {
    "hidden_size": 960, "intermediate_size": 2560, "num_attention_heads": 15,
    "num_key_value_heads": 5, "num_hidden_layers": 32, "vocab_size": 49152,
    "tie_word_embeddings": True,
}  # fmt: skip
BATCHES = 1, 4, 16
QUERY_LENGTHS = np.random.default_rng(0).integers(3, 11, 1000)
BERT_FLOPS = 2 * 12 * 12 * 768**2
"""Of the products with weights, for one token."""
DEPTHS = np.geomspace(16, 1024, 8).astype(int)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _padded(arrays):
    width = max(x.shape[-1] for x in arrays)
    pads = ([(0, 0)] * (x.ndim - 1) + [(0, width - x.shape[-1])] for x in arrays)
    return np.concatenate(list(map(np.pad, arrays, pads)))


def _on_file(workload, calls, engine, threads):
    """A peer sorts the calls by size, and pads them in batches of the size that is fastest.

    Padding an image changes its result, so a peer's results are those of single calls.
    """
    if engine in ("loop", "map"):
        import anyshape

        program = anyshape.load(workload.onnx())
        exe = anyshape.compile(program, threads=threads, ragged=engine == "map")
        return partial(exe.map, calls), [y[0][0, 0] for y in exe.map(calls[:20])]
    bind, ordered = ENGINES[engine](workload, threads), sorted(calls, key=lambda x: x[0].shape)

    def run(size, part=ordered):
        for start in range(0, len(part), size):
            bind(list(map(_padded, zip(*part[start : start + size]))))()

    results = [np.array(bind(list(xs))()[0][0, 0]) for xs in calls[:20]]
    return partial(run, min(BATCHES, key=lambda size: _seconds(partial(run, size)))), results


def sentences(engine, threads):
    ids = real_data.sentences(exports.MINILM, 500)
    calls = [(x, np.ones_like(x), np.zeros_like(x)) for x in ids]
    return _on_file(PUBLISHED["minilm_file"], calls, engine, threads)


def lines(engine, threads):
    """48 lines of print, from 64 to 640 pixels wide."""
    widths, halves = np.random.default_rng(0).integers(8, 81, 48) * 8, real_data.lines_of_print(96)
    whole = (np.concatenate(pair, -1) for pair in zip(halves[::2], halves[1::2]))
    calls = [(x[..., :width].copy(),) for x, width in zip(whole, widths)]
    return _on_file(PUBLISHED["ocr_recogniser"], calls, engine, threads)


def queries(engine, threads, count=None):
    import anyshape

    exe = anyshape.compile(anyshape.load(exports.bert()), threads=threads, ragged=engine != "loop")
    rng, pool = np.random.default_rng(0), ThreadPoolExecutor(32)
    ids = [rng.integers(1000, 20000, (1, n)) for n in QUERY_LENGTHS[:count]]
    run = {
        "loop": lambda calls: [exe(*x) for x in calls],
        "map": exe.map,
        "submit": lambda calls: list(pool.map(lambda x: exe.submit(*x).result(), calls)),
    }[engine]
    calls = [(x, np.ones_like(x)) for x in ids]
    return partial(run, calls), [y[0][0, 0] for y in run(calls[:40])]


def _llama_cpp(model, prompts, threads, unified, flash):
    """One sequence for each prompt. A step decodes a token of each in one batch."""
    import llama_cpp as lib

    lib.llama_backend_init()
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model, "Q8_0", path := f"{folder}/model.gguf")
        loaded = lib.llama_model_load_from_file(path.encode(), lib.llama_model_default_params())
    settings = lib.llama_context_default_params()
    settings.n_seq_max, settings.n_ctx = len(prompts), len(prompts) * (max(DEPTHS) + 256)
    settings.n_threads = settings.n_threads_batch = threads
    settings.kv_unified = unified
    settings.flash_attn = settings.flash_attn_type = flash  # Its name depends on the release.
    context, batch = lib.llama_init_from_model(loaded, settings), lib.llama_batch_init(2048, 0, 1)

    def decode(tokens, has_logits):
        for n, (sequence, position, token) in enumerate(tokens):
            batch.token[n], batch.pos[n], batch.logits[n] = token, position, has_logits
            batch.n_seq_id[n], batch.seq_id[n][0] = 1, sequence
        batch.n_tokens = len(tokens)
        assert lib.llama_decode(context, batch) == 0

    def step():
        for sequence, depth in enumerate(DEPTHS):
            lib.llama_memory_seq_rm(lib.llama_get_memory(context), sequence, depth, -1)
        decode([(sequence, depth, 7) for sequence, depth in enumerate(DEPTHS)], True)
        shape = len(DEPTHS), model.config.vocab_size
        return np.ctypeslib.as_array(lib.llama_get_logits(context), shape).copy()

    for sequence, prompt in enumerate(prompts):
        decode([(sequence, *pair) for pair in enumerate(prompt[0])], False)
    return step


def conversations(engine, threads):
    """One step of 8 sessions, with 8-bit weights."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    model, rng = LlamaForCausalLM(LlamaConfig(**SMOLLM2_360M)).eval(), np.random.default_rng(0)
    prompts = [rng.integers(0, 30000, (1, n)) for n in DEPTHS]
    if engine == "llama.cpp":
        short = LlamaForCausalLM(LlamaConfig(**SMOLLM2_360M | {"num_hidden_layers": 2}))
        choices = itertools.product((False, True), repeat=2)
        steps = {x: _llama_cpp(short, prompts, threads, *x) for x in choices}
        best = min(steps, key=lambda x: min(_seconds(steps[x]) for _ in range(9)))
        return (step := _llama_cpp(model, prompts, threads, *best)), step()
    options = {"threads": threads, "weights": "int8", "precision": "bf16"}
    exe = runpy.run_path(EXAMPLE)["compile_step"](model, **options)
    sessions, calls = [exe.session() for _ in DEPTHS], [(np.array([[7]]),)] * len(DEPTHS)
    exe.map([(x,) for x in prompts], sessions=sessions)

    def step():
        for session, depth in zip(sessions, DEPTHS):
            session.truncate(depth)
        if engine == "loop":
            return [session(*call) for session, call in zip(sessions, calls)]
        return exe.map(calls, sessions=sessions)

    return step, [logits[0] for (logits,) in step()]


def experts(engine, threads, tokens, width=512):
    """A layer of 32 experts, of which each token takes 4."""
    import anyshape
    import torch
    from transformers import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

    torch.manual_seed(0)
    torch.set_num_threads(threads)
    config = Qwen3MoeConfig(
        hidden_size=width, moe_intermediate_size=width // 2, num_experts=32, num_experts_per_tok=4,
        experts_implementation="grouped_mm",
    )  # fmt: skip
    layer = Qwen3MoeSparseMoeBlock(config).eval().requires_grad_(False)
    for weight in layer.parameters():
        weight.normal_(std=width**-0.5)
    x = torch.randn(1, tokens, width)
    if engine == "eager":
        return partial(layer, x), layer(x).numpy()
    example, shapes = (torch.ones(1, 5, width),), ({1: torch.export.Dim.AUTO},)
    program = anyshape.load(torch.export.export(layer, example, dynamic_shapes=shapes))
    call = partial(anyshape.compile(program, threads=threads), x.numpy())
    return call, call()[0]


class Row(NamedTuple):
    make: Callable
    """From an engine and a thread count to what is timed, and results to compare."""
    engines: list[str]
    """The first is the reference for results and for times."""
    tolerance: float = 1e-3
    flops: int = 0


ROWS = {
    "sentences": Row(sentences, ["onnxruntime", "openvino", "loop", "map"]),
    "lines": Row(lines, ["onnxruntime", "openvino", "loop", "map"]),
    "queries": Row(queries, ["map", "submit"], flops=BERT_FLOPS * int(QUERY_LENGTHS.sum())),
    "one-call": Row(partial(queries, count=1), ["loop", "map"]),
    "conversations": Row(conversations, ["loop", "llama.cpp", "map"], tolerance=0.15),
    "experts-1": Row(partial(experts, tokens=1), ["eager", "anyshape"]),
    "experts-256": Row(partial(experts, tokens=256), ["eager", "anyshape"]),
}


class Engine:
    def start(self, row, engine, threads):
        self.call, results = ROWS[row].make(engine, threads)
        return np.array(results)

    def seconds(self):
        found = []
        while sum(found) < 0.3:
            found.append(_seconds(self.call))
        return statistics.median(found)


def race(name, threads, rounds):
    row = ROWS[name]
    workers = {engine: Worker(None, Engine) for engine in row.engines}
    try:
        first, *others = (
            x.ask("start", name, k, threads, patience=900) for k, x in workers.items()
        )
        for found in others:
            assert np.linalg.norm(found - first) <= row.tolerance * np.linalg.norm(first)
        times = [[x.ask("seconds") for x in workers.values()] for _ in range(rounds)]
    finally:
        for worker in workers.values():
            worker.process.kill()
    medians, peak = list(map(statistics.median, zip(*times))), machine.peak_flops(threads)
    for engine, seconds in zip(workers, medians):
        share = f"{row.flops / seconds / peak:.0%}" if row.flops else ""
        cells = f"{1e3 * seconds:.4g} | {medians[0] / seconds:.2f}x | {share}"
        print(f"| {name} | {engine} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Work | Engine | ms | Speed-up | Of the FMA peak |\n|---|---|---|---|---|")
    for name in args.rows or ROWS:
        race(name, args.threads, args.rounds)


if __name__ == "__main__":
    main()
