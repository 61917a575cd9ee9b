"""Compiles a transformer encoder that Paddle exported, once, and runs it at several sizes."""

import time
from pathlib import Path

import anyshape
import numpy as np

program = anyshape.load(Path(__file__).parent / "encoder")
print(program.inputs[0], "->", program.outputs[0])

start = time.perf_counter()
exe = anyshape.compile(program)
print(f"compiled in {time.perf_counter() - start:.1f} s")

for shape in [(1, 1), (1, 7), (3, 16), (8, 61)]:
    tokens = np.random.default_rng(0).integers(0, 50, shape)
    exe(tokens)
    start = time.perf_counter()
    result = exe(tokens)[0]
    seconds = time.perf_counter() - start
    error = np.abs(result - anyshape.interpret(program, tokens)[0]).max()
    print(f"{shape!s:8} -> {result.shape!s:12} {seconds * 1e6:5.0f} us, {error:.0e} from NumPy")
