"""From bf16 weights to a saved int4 executable, and from that file to a mapped start.

The model is a Llama with the sizes of SmolLM2-1.7B and random weights. Private memory is the
anonymous memory that a step adds at its peak, and so leaves out PyTorch's copy of the weights.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

IDS = np.arange(5, 13)[None]


def private_mib():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@contextmanager
def measured(step):
    samples, done, start = [private_mib()], threading.Event(), time.perf_counter()

    def sample():
        while not done.wait(0.02):
            samples.append(private_mib())

    (thread := threading.Thread(target=sample, daemon=True)).start()
    yield
    seconds = time.perf_counter() - start
    done.set()
    thread.join()
    added = max(*samples, private_mib()) - samples[0]
    print(f"| {step} | {seconds:.2f} s | {added:.0f} MiB |", flush=True)


def exported(layers, width):
    """The program, and PyTorch's logits for `IDS`."""
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=24 * width,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        tie_word_embeddings=True,
    )

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

        def forward(self, ids):
            return self.model(ids, use_cache=False).logits.float()

    torch.manual_seed(0)
    model, ids = Logits().eval(), torch.from_numpy(IDS)
    with torch.no_grad():
        program = torch.export.export(model, (ids,), dynamic_shapes=[{1: torch.export.Dim.AUTO}])
        return program, model(ids).numpy()


def start(folder):
    with measured("a mapped start, with imports"):
        import anyshape

        executable = anyshape.load_executable(f"{folder}/model.anyshape", mmap=True)
    with measured("its first call"):
        (found,) = executable(IDS)
    correlation = np.corrcoef(found.ravel(), np.load(f"{folder}/logits.npy").ravel())[0, 1]
    print(f"\nThe logits' correlation with PyTorch's: {correlation:.3f}")
    assert correlation > 0.5  # Random layers amplify the error of 4 bits; a wrong layout gives 0.


def first_result(layers, width=512):
    """Prints the seconds from an exported program to its first result, with anyshape's imports."""
    program, logits = exported(layers, width)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYSHAPE_CACHE_DIR"], began = folder, time.perf_counter()
        import anyshape

        (found,) = anyshape.compile(anyshape.load(program))(IDS)
        print(time.perf_counter() - began)
    assert np.corrcoef(found.ravel(), logits.ravel())[0, 1] > 0.99


def depths():
    command = [sys.executable, __file__, "--first-result"]
    few, many = (float(subprocess.check_output([*command, str(n)])) for n in (4, 32))
    print(f"\nTo a first result: {few:.1f} s for 4 layers, {many:.1f} s for 32, {many / few:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--start", metavar="FOLDER", help=argparse.SUPPRESS)
    parser.add_argument("--first-result", type=int, metavar="LAYERS", help=argparse.SUPPRESS)
    if (args := parser.parse_args()).start:
        return start(args.start)
    if args.first_result:
        return first_result(args.first_result)
    program, logits = exported(args.layers, args.width)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYSHAPE_CACHE_DIR"] = folder
        np.save(f"{folder}/logits.npy", logits)
        print("| Step | Time | Private memory |\n|---|---|---|")
        with measured("load, compile and save"):
            import anyshape

            anyshape.compile(anyshape.load(program), weights="int4").save(
                f"{folder}/model.anyshape"
            )
        subprocess.run([sys.executable, __file__, "--start", folder], check=True)
    depths()


if __name__ == "__main__":
    main()
