"""Races `anyshape.quantize` against f32 and against the quantisers of ONNX Runtime and NNCF.

Errors are on text and photographs that no quantiser saw. SmolLM2's rows compare 4-bit codes.
"""

import argparse
import itertools
import logging
import os
import statistics
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import engines
import numpy as np
from decoding import write_gguf
from large_model import measured
from race import Engine, Worker
from workloads import exports

# isort: split
import real_data

ERROR_MARGIN = 1.2
"""A program meets a budget if its error on unseen inputs is at most this many times that."""
UNSEEN, TEXT_LENGTH = 12, 128
LANGUAGE_MODELS = {
    "smollm2": exports.SMOLLM2,
    "smollm2_360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def _texts(model, inputs, count, unseen=False):
    ids = real_data.tokens(model, count, TEXT_LENGTH, unseen)
    return [(x, np.ones_like(x), np.zeros_like(x))[:inputs] for x in ids]


def _pictures(source, count, unseen=False):
    return [(x,) for x in source(count, unseen)]


MODELS = {
    "minilm": (exports.minilm, partial(_texts, exports.MINILM, 3)),
    "bert": (exports.bert, partial(_texts, exports.BERT, 2)),
    "vit": (exports.vit, partial(_pictures, real_data.photographs)),
    "resnet50": (exports.resnet50, partial(_pictures, real_data.photographs)),
    "mobilenet": (exports.mobilenet, partial(_pictures, real_data.photographs)),
    "ocr_recogniser": (exports.ocr_recogniser, partial(_pictures, real_data.lines_of_print)),
}


def _file(path):
    return SimpleNamespace(onnx=lambda: path, precision="f32")


def _anyshape(path, samples, threads, folder, budget):
    import anyshape

    program = anyshape.load(path)
    if budget:
        program = anyshape.quantize(program, samples, max_error=budget, threads=threads)
    exe = anyshape.compile(program, threads=threads)
    return lambda xs: partial(exe, *xs)


def _feeds(path, samples):
    import onnx

    names = [x.name for x in onnx.load(path, load_external_data=False).graph.input]
    return [dict(zip(names, xs)) for xs in samples]


def _onnxruntime(path, samples, threads, folder, static, seven_bits):
    import onnx.version_converter
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(_feeds(path, samples))

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    model, output = onnx.load(path), Path(folder) / f"{static}-{seven_bits}.onnx"
    del model.graph.value_info[:]
    options = {"per_channel": True, "reduce_range": seven_bits}
    if static:
        if next(x.version for x in model.opset_import if not x.domain) < 13:
            model = onnx.version_converter.convert_version(model, 13)  # For scales by channel.
        options["activation_type"] = quantization.QuantType.QUInt8
        options["op_types_to_quantize"] = ["Conv", "MatMul", "Gemm", "Add", "Relu", "Clip"]
        quantization.quantize_static(model, output, Reader(), **options)
    else:
        quantization.quantize_dynamic(model, output, ["MatMul"], **options)
    return engines.onnxruntime(_file(output), threads)


def _nncf(path, samples, threads, folder, transformer):
    import nncf
    import openvino

    nncf.set_log_level(logging.ERROR)
    options = {"model_type": nncf.ModelType.TRANSFORMER} if transformer else {}
    data, output = nncf.Dataset(_feeds(path, samples)), Path(folder) / f"{transformer}.xml"
    model = openvino.Core().read_model(path)
    model = nncf.quantize(model, data, preset=nncf.QuantizationPreset.MIXED, **options)
    openvino.save_model(model, output, compress_to_fp16=False)
    return engines.openvino(_file(output), threads)


PEERS = {
    "onnxruntime f32": lambda path, _, threads, folder: engines.onnxruntime(_file(path), threads),
    "onnxruntime dynamic": partial(_onnxruntime, static=False, seven_bits=False),
    "onnxruntime dynamic, 7 bits": partial(_onnxruntime, static=False, seven_bits=True),
    "onnxruntime static": partial(_onnxruntime, static=True, seven_bits=False),
    "onnxruntime static, 7 bits": partial(_onnxruntime, static=True, seven_bits=True),
    "openvino f32": lambda path, _, threads, folder: engines.openvino(_file(path), threads),
    "nncf": partial(_nncf, transformer=False),
    "nncf for transformers": partial(_nncf, transformer=True),
}
"""The first gives the exact results."""


class Contestant(Engine):
    def prepare(self, name, engine, count, threads, folder):
        """`engine` is a peer or a budget. Gives the seconds to get ready, and the outputs."""
        path, calls = MODELS[name]
        make = PEERS.get(engine) or partial(_anyshape, budget=engine)
        samples, unseen, start = calls(count), calls(UNSEEN, unseen=True), time.perf_counter()
        bind = make(path(), samples, threads, folder)
        seconds, self.call = time.perf_counter() - start, bind(unseen[0])
        return seconds, np.concatenate([np.array(bind(xs)()[0]) for xs in unseen])


def _race(name, entrants, args):
    """The seconds to get ready, the error and the seconds of a call, for each that works."""
    workers, ready, outputs = {}, {}, {}
    MODELS[name][0]()
    with tempfile.TemporaryDirectory() as folder:
        try:
            for engine in entrants:
                workers[engine] = Worker(f"{folder}/cache-{engine}", Contestant)
                request = "prepare", name, engine, args.samples, args.threads, folder
                try:
                    ready[engine], outputs[engine] = workers[engine].ask(*request, patience=1800)
                except (RuntimeError, EOFError) as error:
                    if engine not in PEERS or not outputs:
                        raise
                    print(f"| {name} | {engine} failed: {str(error).splitlines()[:1]} |")
            rounds = [{x: workers[x].ask("burst")[0] for x in ready} for _ in range(args.rounds)]
        finally:
            for worker in workers.values():
                worker.process.kill()
    exact = outputs[entrants[0]]
    errors = {x: np.linalg.norm(y - exact) / np.linalg.norm(exact) for x, y in outputs.items()}
    return ready, errors, {x: statistics.median(found[x] for found in rounds) for x in ready}


def budgets(names, args):
    print(
        "| Model | Budget | Error | Against f32 | Fastest peer within it | Ratio | To quantise, s |"
    )
    print("|---|---|---|---|---|---|---|")
    peers, ratios = list(PEERS)[: 1 if args.no_peers else None], {x: [] for x in args.budgets}
    for name in names:
        ready, errors, seconds = _race(name, [*peers, 0, *args.budgets], args)
        for x in (x for x in peers if x in ready):
            print(
                f"{name}, {x}: an error of {errors[x]:.2%}, {seconds[0] / seconds[x]:.2f}x f32",
                file=sys.stderr,
            )
        for budget in args.budgets:
            within = [x for x in peers if errors.get(x, np.inf) <= ERROR_MARGIN * budget]
            peer = min(within, key=seconds.get)
            gain, ratio = (seconds[x] / seconds[budget] for x in (0, peer))
            ratios[budget].append((gain, ratio))
            missed = " (over)" if errors[budget] > ERROR_MARGIN * budget else ""
            cells = f"{errors[budget]:.2%}{missed} | {gain:.2f}x | {peer} | {ratio:.2f}x"
            print(f"| {name} | {budget:.0%} | {cells} | {ready[budget]:.0f} |", flush=True)
    for budget, found in ratios.items():
        gain, ratio = map(statistics.geometric_mean, zip(*found))
        print(f"\nGeometric means at {budget:.0%}: {gain:.2f}x f32, {ratio:.2f}x the peers")


def _to_nearest(blocks):
    """llama.cpp's Q4_0: the weight of the largest magnitude gets the code 0."""
    from anyshape.runtime.dtypes import DType

    high, low = (blocks.reduce(kind, -1, keepdim=True) for kind in ("max", "min"))
    scale = (blocks.graph.where(high > -low, high, low) / -8).cast(DType.bf16)
    codes = ((blocks / scale.widened()).apply("round") + 8).minimum(15)
    return codes.cast(DType.u8), scale.squeeze(-1)


def _language_model(model):
    """From `[1, tokens]` to the logits at each position."""
    import anyshape
    import torch

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids):
            return self.model(ids, use_cache=False).logits.float()

    example, sizes = torch.ones(1, TEXT_LENGTH, dtype=torch.int64), [{1: torch.export.Dim.AUTO}]
    with torch.no_grad():
        return anyshape.load(torch.export.export(Logits(), (example,), dynamic_shapes=sizes))


def _importance(model, samples):
    """What `llama-imatrix` gathers: the mean square of each input channel of each layer."""
    import torch

    found, hooks = {}, []
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and "lm_head" not in name:
            total = found[f"{name}.weight"] = np.zeros(layer.in_features, np.float32)

            def add(_, inputs, total=total):
                total += inputs[0].square().mean((0, 1)).numpy() / len(samples)

            hooks.append(layer.register_forward_pre_hook(add))
    with torch.no_grad():
        for ids in samples:
            model.model(torch.from_numpy(ids))
    for hook in hooks:
        hook.remove()
    return found


def _llama_cpp(model, width, importance, unseen, path, threads):
    import llama_cpp

    write_gguf(model, width, path, importance)
    options = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    engine, logits = llama_cpp.Llama(str(path), logits_all=True, **options), []
    for (ids,) in unseen:
        engine.reset()
        engine.eval(ids.tolist())
        logits.append(engine.scores[None, : len(ids)].copy())
    return logits


def four_bits(name, args, folder):
    """The KL divergence from f32 of each next token in unseen text."""
    import anyshape
    from anyshape.transforms.precision.formats import WeightFormat

    model = exports.pretrained("AutoModelForCausalLM", LANGUAGE_MODELS[name])
    program, path = _language_model(model), folder / "model"
    samples = real_data.tokens(exports.SMOLLM2, args.samples, TEXT_LENGTH)
    unseen = real_data.tokens(exports.SMOLLM2, 6, TEXT_LENGTH, unseen=True)
    build = partial(anyshape.compile, threads=args.threads)

    def log_probabilities(logits):
        logits = np.concatenate(logits)
        logits -= logits.max(-1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True))

    def show(codes, logits, speed=""):
        divergence = (np.exp(exact) * (exact - log_probabilities(logits))).sum(-1).mean()
        size = path.stat().st_size / 1e6
        print(f"| {codes} | {divergence:.3f} | {size:.0f} | {speed} |", flush=True)

    whole = build(program)
    exact = log_probabilities([whole(x)[0] for x in unseen])
    del whole
    print("\n| Step | Time | Private memory |\n|---|---|---|")
    with measured(f"quantising {name}"):
        calibrated = anyshape.quantize(program, samples, weights="int4", threads=args.threads)
    nearest = WeightFormat("nearest", bits=4, block=32, quantize=_to_nearest, zero=8)
    executables = {
        "round to nearest": build(program, weights=nearest),
        "without samples": build(program, weights="int4"),
        "with samples": build(calibrated),
    }
    seconds = {codes: [] for codes in executables}
    for _, (codes, exe) in itertools.product(range(10 * args.rounds), executables.items()):
        seconds[codes].append(timeit.timeit(partial(exe, unseen[0][:, :1]), number=1))
    print("\n| Codes | KL | MB | Time of one token |\n|---|---|---|---|")
    for codes, exe in executables.items():
        exe.save(path)
        ratio = statistics.median(seconds[codes]) / statistics.median(seconds["round to nearest"])
        show(codes, [exe(x)[0] for x in unseen], f"{ratio:.2f}x")
    importance = {} if args.no_peers else _importance(model, samples)
    for width in () if args.no_peers else ("Q4_0", "IQ4_NL", "Q4_1"):
        logits = _llama_cpp(model, width, importance, unseen, path, args.threads)
        show(f"llama.cpp's {width}, with an importance matrix", logits)


def large(args):
    """From the checkpoint's bf16, which PyTorch holds. The KL divergence is from that."""
    import anyshape
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(LARGE_MODEL, dtype=torch.bfloat16)
    program = _language_model(model.eval())
    samples = real_data.tokens(exports.SMOLLM2, args.samples, TEXT_LENGTH)
    print("\n| Step | Time | Private memory |\n|---|---|---|")
    with measured("quantising SmolLM2-1.7B"):
        calibrated = anyshape.quantize(program, samples, weights="int4", threads=args.threads)
    unseen = real_data.tokens(exports.SMOLLM2, 6, TEXT_LENGTH, unseen=True)

    def log_probabilities(program, **options):
        exe = anyshape.compile(program, threads=args.threads, **options)
        return torch.cat([torch.from_numpy(exe(x)[0]).log_softmax(-1) for x in unseen])

    exact = log_probabilities(program)
    print("\n| Codes | KL |\n|---|---|")
    for codes, found in {
        "with samples": log_probabilities(calibrated),
        "without samples": log_probabilities(program, weights="int4"),
    }.items():
        print(f"| {codes} | {(exact.exp() * (exact - found)).sum(-1).mean():.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS | LANGUAGE_MODELS)}")
    parser.add_argument("--budgets", type=float, nargs="+", default=[0.01, 0.05])
    parser.add_argument("--samples", type=int, default=24)
    parser.add_argument("--no-peers", action="store_true", help="leave out the peers' quantisers")
    parser.add_argument("--large", action="store_true", help="only time SmolLM2-1.7B")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    if (args := parser.parse_args()).large:
        return large(args)
    if names := [x for x in args.models or MODELS if x not in LANGUAGE_MODELS]:
        budgets(names, args)
    for name in [x for x in args.models or ["smollm2"] if x in LANGUAGE_MODELS]:
        with tempfile.TemporaryDirectory() as folder:
            four_bits(name, args, Path(folder))


if __name__ == "__main__":
    main()
