"""Reads an image with `rapidocr`, on ONNX Runtime and then with only its session class swapped.

python examples/read_text.py [IMAGE]
"""

import sys
import time

import anyshape
import numpy as np
import rapidocr
from PIL import Image, ImageDraw, ImageFont
from rapidocr.inference_engine.onnxruntime import main as engine

LINES = ["Compile once, run at every size", "Invoice 2041: 17 items", "The quick brown fox jumps"]


def sample():
    draw = ImageDraw.Draw(image := Image.new("RGB", (800, 300), "white"))
    for n, line in enumerate(LINES):
        draw.text((30, 30 + 85 * n), line, "black", ImageFont.load_default(42))
    return np.array(image)


def read(name, image):
    reader, seconds = rapidocr.RapidOCR(params={"Global.log_level": "error"}), []
    for _ in range(4):
        start = time.perf_counter()
        lines = reader(image).txts
        seconds.append(time.perf_counter() - start)
    print(f"{name}: {1000 * min(seconds):.0f} ms: {' | '.join(lines or ())}")


picture = sys.argv[1] if sys.argv[1:] else sample()
read("ONNX Runtime", picture)
engine.InferenceSession = anyshape.InferenceSession
read("anyshape", picture)
