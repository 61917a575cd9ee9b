"""Races `map` and `submit` against a loop of calls, and an expert layer against PyTorch.

The models have real shapes and random weights. `--small` shrinks them, to check that all runs.
"""

import argparse
import runpy
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyshape
import numpy as np
from race import Worker

EXAMPLE = Path(__file__).parents[1] / "examples" / "serve_conversations.py"
SMALL = {
    "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 1,
}  # fmt: skip
SMOLLM2_360M = {
    "hidden_size": 960, "intermediate_size": 2560, "num_attention_heads": 15,
    "num_key_value_heads": 5, "num_hidden_layers": 32, "vocab_size": 49152,
    "tie_word_embeddings": True,
}  # fmt: skip


def queries(engine, small, threads, count=1000):
    """BERT on queries of 3 to 10 tokens."""
    import torch
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(**SMALL if small else {}, return_dict=False)).eval()
    example, shapes = (torch.ones(1, 5, dtype=torch.int64),), ({1: torch.export.Dim.AUTO},)
    program = anyshape.load(torch.export.export(model, example, dynamic_shapes=shapes))
    exe = anyshape.compile(program, threads=threads, ragged=engine != "loop")
    rng, pool = np.random.default_rng(0), ThreadPoolExecutor(32)
    calls = [(rng.integers(0, 30000, (1, n)),) for n in rng.integers(3, 11, count)]
    return {
        "loop": lambda: [exe(*x)[1] for x in calls],
        "map": lambda: [y for _, y in exe.map(calls)],
        "submit": lambda: list(pool.map(lambda x: exe.submit(*x).result()[1], calls)),
    }[engine]


def conversations(engine, small, threads):
    """One step of 8 sessions, at depths from 16 to 1,024."""
    from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(LlamaConfig(**SMALL if small else SMOLLM2_360M)).eval()
    exe = runpy.run_path(EXAMPLE)["compile_step"](model, threads=threads)
    depths, rng = np.geomspace(16, 1024, 8).astype(int), np.random.default_rng(0)
    sessions, calls = [exe.session() for _ in depths], [(np.array([[7]]),)] * len(depths)
    exe.map([(rng.integers(0, 30000, (1, n)),) for n in depths], sessions=sessions)

    def step():
        for session, depth in zip(sessions, depths):
            session.truncate(depth)
        if engine == "loop":
            return [session(*call) for session, call in zip(sessions, calls)]
        return exe.map(calls, sessions=sessions)

    return step


def experts(engine, small, threads, tokens):
    """A layer of 32 experts, of which each token takes 4."""
    import torch
    from transformers import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

    width = 64 if small else 512
    config = Qwen3MoeConfig(
        hidden_size=width, moe_intermediate_size=width // 2, num_experts=32, num_experts_per_tok=4,
        experts_implementation="grouped_mm",
    )  # fmt: skip
    layer = Qwen3MoeSparseMoeBlock(config).eval().requires_grad_(False)
    for weight in layer.parameters():
        weight.normal_(std=width**-0.5)
    x = torch.randn(1, tokens, width)
    if engine == "eager":
        return lambda: layer(x).numpy()
    example, shapes = (torch.ones(1, 5, width),), ({1: torch.export.Dim.AUTO},)
    program = anyshape.load(torch.export.export(layer, example, dynamic_shapes=shapes))
    exe = anyshape.compile(program, threads=threads)
    return lambda: exe(x.numpy())[0]


ROWS = {
    "queries": (queries, ["loop", "map", "submit"], {}),
    "one-call": (queries, ["loop", "map"], {"count": 1}),
    "conversations": (conversations, ["loop", "map"], {}),
    "experts-1": (experts, ["eager", "anyshape"], {"tokens": 1}),
    "experts-256": (experts, ["eager", "anyshape"], {"tokens": 256}),
}
"""The first engine of each is the reference for results and for times."""


class Engine:
    def start(self, row, engine, small, threads):
        import torch

        torch.manual_seed(0)
        torch.set_num_threads(threads)
        make, _, options = ROWS[row]
        self.call = make(engine, small, threads, **options)
        return np.array(self.call())

    def seconds(self):
        count, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < 0.2:
            self.call()
            count += 1
        return spent / count


def race(row, args):
    workers = {engine: Worker(None, Engine) for engine in ROWS[row][1]}
    try:
        results = [
            worker.ask("start", row, engine, args.small, args.threads, patience=900)
            for engine, worker in workers.items()
        ]
        for found in results[1:]:
            np.testing.assert_allclose(found, results[0], 1e-3, 1e-3)
        rounds = [[x.ask("seconds") for x in workers.values()] for _ in range(args.rounds)]
    finally:
        for worker in workers.values():
            worker.process.kill()
    medians = list(map(statistics.median, zip(*rounds)))
    for engine, seconds in zip(workers, medians):
        print(f"| {row} | {engine} | {1e3 * seconds:.3g} | {medians[0] / seconds:.2f}x |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    print("| Work | Engine | ms | Speed-up |\n|---|---|---|---|")
    for row in args.rows:
        race(row, args)


if __name__ == "__main__":
    main()
