"""Races anyshape inside other libraries against their own engines.

python frameworks.py train_cnn train_transformer generate rapidocr fastembed piper EXPORT_FOLDER...

A folder holds a Paddle export's `model.json` or `model.pdmodel`, its `model.pdiparams`, and inputs
`in_0`, `in_1`... in `io_0.npz`. Paddle 3.3.1's oneDNN fails on some, so put 3.2.2 on `PYTHONPATH`.
"""

import argparse
import importlib
import os
import statistics
import sys
from pathlib import Path

import numpy as np
from race import Engine, Worker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import onnxruntime_clients

NEW_TOKENS = 64
MAX_TIES = 0.002
"""The share of a result's elements that may differ, since an argmax meets near ties."""


def training(name, engine, args):
    """The rate is 0, so that every step has the same loss."""
    import paddle
    import paddle_training as models
    from anyshape.paddle import to_static

    paddle.seed(0)
    paddle.base.core.set_num_threads(args.threads)
    is_cnn = name == "train_cnn"
    model = models.Convolutional(64) if is_cnn else models.Transformer(256, 4)
    if engine == "anyshape":
        to_static(model, threads=args.threads)
    elif engine == "to_static":
        paddle.jit.to_static(model, full_graph=True)
    optimizer = paddle.optimizer.Momentum(0.0, parameters=model.parameters())
    batch = model.batch(np.random.default_rng(0), 16, 64)
    return lambda: [models.step(model, optimizer, *batch)]


def generation(name, engine, args):
    """All engines compute in f32. `session` is the same executable without `generate()`."""
    import torch
    from anyshape.transformers import from_pretrained
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(args.threads)
    prompt = torch.arange(100, 132)[None]
    if engine == "eager":
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    else:
        model = from_pretrained(args.model, dtype=torch.float32, threads=args.threads)
    if engine != "session":
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}
        return lambda: [model.generate(prompt, **options)[0, -NEW_TOKENS:]]
    session = model(prompt).cache.rows[0].session

    def decode():
        session.reset()
        ids, tokens = prompt.numpy(), []
        for _ in range(NEW_TOKENS):
            ids = session(ids, np.array([ids.shape[1] - 1]))[0].argmax(-1, keepdims=True)
            tokens.append(ids.item())
        return [tokens]

    return decode


def client(name, engine, args):
    """Both engines choose their own thread counts, as the library leaves that to them."""
    return onnxruntime_clients.start(name, engine)


def prediction(name, engine, args):
    package = "anyshape.paddle" if engine == "anyshape" else "paddle"
    inference = importlib.import_module(f"{package}.inference")
    program = next(x for x in Path(name).glob("model.*") if x.suffix in (".json", ".pdmodel"))
    config = inference.Config(str(program), f"{name}/model.pdiparams")
    config.disable_glog_info()
    if engine == "oneDNN":
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    config.set_cpu_math_library_num_threads(args.threads)
    predictor, arrays = inference.create_predictor(config), dict(np.load(f"{name}/io_0.npz"))

    def run():
        for n, key in enumerate(predictor.get_input_names()):
            predictor.get_input_handle(key).copy_from_cpu(arrays[f"in_{n}"])
        predictor.run()
        return [predictor.get_output_handle(x).copy_to_cpu() for x in predictor.get_output_names()]

    return run


ROWS = {
    "train_cnn": (training, ["eager", "to_static"]),
    "train_transformer": (training, ["eager", "to_static"]),
    "generate": (generation, ["eager", "session"]),
    **dict.fromkeys(onnxruntime_clients.CLIENTS, (client, ["onnxruntime"])),
}


class Host(Engine):
    def start(self, setup, *arguments):
        self.call = setup(*arguments)
        return list(map(np.asarray, self.call()))


def same(found, expected):
    """The rows of a matrix may be detections, whose order near ties decide."""
    if found.shape != expected.shape or found.dtype.kind not in "fi" or not found.size:
        return np.array_equal(found, expected)
    tolerance = 1e-3 * np.abs(expected).max() if found.dtype.kind == "f" else 0
    if np.mean(np.abs(found - expected) <= tolerance) >= 1 - MAX_TIES:
        return True
    if found.ndim != 2:
        return False
    is_close = np.abs(found[:, None] - expected).max(-1) <= tolerance
    return is_close.any(0).all() and is_close.any(1).all()


def agrees(found, expected):
    return len(found) == len(expected) and all(map(same, found, expected))


def race_row(name, args):
    setup, peers = ROWS.get(name, (prediction, ["plain", "oneDNN"]))
    workers, results = {engine: Worker(None, Host) for engine in ["anyshape", *peers]}, {}
    try:
        for engine, worker in workers.items():
            try:
                results[engine] = worker.ask("start", setup, name, engine, args, patience=900)
            except (RuntimeError, EOFError) as error:
                if engine == "anyshape":
                    raise
                print(
                    f"| {Path(name).name} | | {engine} | fails: {str(error).splitlines()[:1]} | |"
                )
        rounds = [{x: workers[x].ask("burst")[0] for x in results} for _ in range(args.rounds)]
    finally:
        for worker in workers.values():
            worker.process.kill()
    seconds = {x: statistics.median(found[x] for found in rounds) for x in results}
    ours = seconds.pop("anyshape")
    for peer, theirs in seconds.items():
        remark = "" if agrees(results["anyshape"], results[peer]) else " (results differ)"
        times = f"{1e3 * ours:.1f} ms | {peer} | {1e3 * theirs:.1f} ms"
        print(f"| {Path(name).name} | {times} | {theirs / ours:.2f}x{remark} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Work | anyshape | Peer | Its time | Ratio |\n|---|---|---|---|---|")
    for row in options.rows:
        race_row(row, options)
