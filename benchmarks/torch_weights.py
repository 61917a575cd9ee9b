"""Races the `torch.compile` backend with weights read in place against packed ones."""

import os
import sys
from dataclasses import replace
from functools import partial

from engines import ENGINES
from machine import Limits
from race import race
from workloads import WORKLOADS, exports, model, work_of

NEW_TOKENS = 16


def backend(workload, threads, packed):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module, options = workload.module(), {"pack_weights": packed}
    module.model.compile(backend="anyshape", dynamic=True, options=options)
    return lambda xs: partial(module, *map(torch.from_numpy, xs))


def _generate(model, ids, mask):
    counts = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return model.generate(ids, attention_mask=mask, do_sample=False, pad_token_id=0, **counts)


_text = WORKLOADS["distilgpt2"].inputs
model(
    "generate",
    [(1, 14)],
    _text,
    "AutoModelForCausalLM",
    exports.DISTILGPT2,
    _generate,
    "distilgpt2",
)
ROWS = {
    "minilm": [(1, 14), (1, 120), (10, 120)],
    "distilgpt2": [(1, 14), (1, 120)],
    "generate": [(1, 14)],
    "resnet50": [(1, 224), (4, 224)],
}
ENGINES.update(packed=partial(backend, packed=True), default=partial(backend, packed=False))
for _name, _rows in ROWS.items():
    _named = {" x ".join(map(str, sizes)): sizes for sizes in _rows}
    WORKLOADS[_name] = replace(WORKLOADS[_name], rows=_named)

if __name__ == "__main__":
    print("| Model | Sizes | Default | Share | Of packed | Of eager |\n|---|---|---|---|---|---|")
    threads = len(os.sched_getaffinity(0))
    for name in sys.argv[1:] or ROWS:
        found = race(name, ["eager", "packed", "default"], threads, 7, cold=False)
        limits = Limits.of(threads)
        for (row, result), (flops, read) in zip(found["rows"].items(), work_of(WORKLOADS[name])):
            default, packed, eager = (result["seconds"][x] for x in ("default", "packed", "eager"))
            share = limits.share(default, flops, read * (NEW_TOKENS if name == "generate" else 1))
            ratios = f"{packed / default:.2f}x | {eager / default:.2f}x"
            print(f"| {name} | {row} | {1e3 * default:.3g} ms | {share} | {ratios} |", flush=True)
