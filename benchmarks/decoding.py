"""Races SmolLM2-135M against llama.cpp, and prints the tables of docs/state.md."""

import argparse
import ctypes
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import machine
import numpy as np
from race import Worker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import exports

WIDTHS = {"BF16": "bf16", "Q8_0": "int8", "Q4_0": "int4"}
PROMPT, PASTS, STEPS, SCORED = 512, (32, 512, 4096), 16, 256
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd", "model.norm": "output_norm", "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm", "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
    "model.layers": "blk",
}  # fmt: skip


def _with_importance(x, kind, importance):
    """ggml's own quantiser, with a row of an importance matrix."""
    import gguf
    import llama_cpp

    library = ctypes.CDLL(str(Path(llama_cpp.llama_cpp._base_path) / "libggml-base.so"))
    x, shape = np.ascontiguousarray(x), gguf.quants.quant_shape_to_byte_shape(x.shape, kind)
    codes = np.empty(shape, np.uint8)
    source, target, energies = (ctypes.c_void_p(y.ctypes.data) for y in (x, codes, importance))
    sizes = map(ctypes.c_int64, (0, *x.shape))
    library.ggml_quantize_chunk(int(kind), source, target, *sizes, energies)
    return codes


def write_gguf(model, width, path, importance=None):
    """As llama.cpp's own quantiser would: under 4 bits, the tied embedding keeps 8.

    `importance` has the mean squares of the inputs of each layer, by the name of its weight.
    """
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for name, tensor in model.named_parameters():
        x = tensor.detach().numpy()
        if "q_proj" in name or "k_proj" in name:  # It wants the halves of each head interleaved.
            x = x.reshape(-1, 2, config.head_dim // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        kind = "F32" if x.ndim == 1 else "Q8_0" if "embed" in name and "4" in width else width
        energies = (importance or {}).get(name)
        for theirs, ours in _GGUF_NAMES.items():
            name = name.replace(theirs, ours)
        kind = gguf.GGMLQuantizationType[kind]
        is_plain = energies is None
        codes = gguf.quants.quantize(x, kind) if is_plain else _with_importance(x, kind, energies)
        writer.add_tensor(name, codes, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _Decoder:
    """What runs inside a worker process. `step` gives the logits after some more tokens."""

    def read(self, tokens):
        self.cut(0)
        for start in range(0, len(tokens), PROMPT):
            self.step(tokens[start : start + PROMPT])

    def logits(self, tokens):
        self.cut(0)
        return np.array([self.step(tokens[n : n + 1]) for n in range(len(tokens))])

    def prompt_rate(self, tokens):
        start = time.perf_counter()
        self.read(tokens[:PROMPT])
        return PROMPT / (time.perf_counter() - start)

    def step_rate(self, tokens, past):
        self.cut(past)
        seconds = []
        for n in range(past, past + STEPS):
            start = time.perf_counter()
            self.step(tokens[n : n + 1])
            seconds.append(time.perf_counter() - start)
        return 1 / statistics.median(seconds)

    def peak_bytes(self):
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class _Anyshape(_Decoder):
    def start(self, path, threads):
        import anyshape

        exe = anyshape.load_executable(path, threads=threads)
        empty = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), x.dtype) for x in exe.inputs[1:]}
        self.session = exe.session(empty)
        self.cut = self.session.truncate

    def step(self, tokens):
        return self.session(tokens[None])[0][0]


class _LlamaCpp(_Decoder):
    def start(self, path, threads, flash):
        import llama_cpp

        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash}
        self.model = llama_cpp.Llama(str(path), n_ctx=max(PASTS) + 256, verbose=False, **options)

    def cut(self, length):
        self.model.n_tokens = length

    def step(self, tokens):
        self.model.eval(tokens.tolist())
        logits = self.model._ctx.get_logits_ith(-1)
        return np.ctypeslib.as_array(logits, (self.model.n_vocab(),)).copy()


def _divergence(exact, logits):
    p, q = (
        x - np.logaddexp.reduce(x.astype(np.float64), -1, keepdims=True) for x in (exact, logits)
    )
    return (np.exp(p) * (p - q)).sum(-1).mean()


def _text(model):
    """Tokens that the model itself finds likely, and its logits after each."""
    import torch

    torch.manual_seed(0)
    options = {"do_sample": True, "min_length": SCORED, "max_length": SCORED}
    with torch.no_grad():
        tokens = model.generate(torch.tensor([[504]]), **options)
        return tokens[0].numpy(), model(tokens).logits[0].numpy()


def _race(workers, tokens, exact, rounds):
    """Each row's rates by engine, then the divergences and the peaks of memory."""
    long = np.resize(tokens, max(PASTS) + STEPS)

    def rates(*request):
        found = [{k: x.ask(*request) for k, x in workers.items()} for _ in range(rounds)]
        return {k: statistics.median(x[k] for x in found) for k in workers}

    rows = {f"prompt of {PROMPT}": rates("prompt_rate", long)}
    for worker in workers.values():
        worker.ask("read", long[: max(PASTS)])
    for past in sorted(PASTS, reverse=True):
        rows[past] = rates("step_rate", long, past)
    peaks = {k: x.ask("peak_bytes") for k, x in workers.items()}
    return rows, {k: _divergence(exact, x.ask("logits", tokens)) for k, x in workers.items()}, peaks


def models(threads, rounds, folder):
    import anyshape

    model, program = (
        exports.pretrained("AutoModelForCausalLM", exports.SMOLLM2),
        anyshape.load(exports.smollm2()),
    )
    state = {a.name: b.name for a, b in zip(program.inputs[1:], program.outputs[1:])}
    token_bytes = sum(2 * x.shape[1] * x.shape[3] for x in program.inputs[1:])
    (tokens, exact), ratios, notes = _text(model), [], []
    print("| Weights | Work | anyshape, tokens/s | llama.cpp | Ratio | Of the read bandwidth |")
    print("|---|---|---|---|---|---|")
    for width, weights in WIDTHS.items():
        ours, theirs = folder / "model.anyshape", folder / "model.gguf"
        anyshape.compile(program, state=state, precision="bf16", weights=weights).save(ours)
        write_gguf(model, width, theirs)
        workers = {
            "anyshape": Worker(None, _Anyshape),
            "flash": Worker(None, _LlamaCpp),
            "plain": Worker(None, _LlamaCpp),
        }
        try:
            workers["anyshape"].ask("start", ours, threads)
            for name in ("flash", "plain"):
                workers[name].ask("start", theirs, threads, name == "flash")
            rows, errors, peaks = _race(workers, tokens, exact, rounds)
        finally:
            for worker in workers.values():
                worker.process.kill()
        bandwidth = machine.read_bandwidth(threads)
        for row, rates in rows.items():
            own, peer = rates.pop("anyshape"), max(rates.values())
            ratios.append(own / peer)
            work, share = row, ""
            if row in PASTS:
                read = ours.stat().st_size + row * token_bytes
                work, share = f"decoding after {row}", f"{own * read / bandwidth:.0%}"
            print(
                f"| {width} | {work} | {own:.0f} | {peer:.0f} | {own / peer:.2f}x | {share} |",
                flush=True,
            )
        error, peak = errors.pop("anyshape"), peaks.pop("anyshape")
        divergences = f"{error:.2g} | {min(errors.values()):.2g}"
        memory = f"{peak / 1e6:.0f} | {min(peaks.values()) / 1e6:.0f}"
        notes.append(f"| {width} | {divergences} | {memory} |")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x\n")
    print("| Weights | KL divergence | llama.cpp's | Peak memory, MB | llama.cpp's |")
    print("|---|---|---|---|---|", *notes, sep="\n")


def attention(threads, rounds, length=2048, heads=12, width=64):
    import anyshape

    calls, xs = [], np.random.default_rng(0).standard_normal((3, 1, heads, length, width), "f")
    for causal in (False, True):
        b = anyshape.NetBuilder()
        operands = [b.input(name, ["batch", heads, "length", width]) for name in "qkv"]
        program = b.build(b.op("scaled_dot_product_attention", *operands, causal=causal))
        calls.append(anyshape.compile(program, threads=threads))
    seconds = [[], []]
    for _ in range(3 * rounds):
        for call, found in zip(calls, seconds):
            start = time.perf_counter()
            call(*xs)
            found.append(time.perf_counter() - start)
    plain, causal = map(min, seconds)
    share = 4 * heads * length**2 * width / plain / machine.peak_flops(threads)
    print(f"\nAttention at {length}: {share:.0%} of the FMA peak", end=", ")
    print(f"and {plain / causal:.2f}x as fast if causal")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        models(args.threads, args.rounds, Path(folder))
    attention(args.threads, args.rounds)


if __name__ == "__main__":
    main()
