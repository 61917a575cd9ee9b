"""How compile time and memory grow with the length of a graph."""

import multiprocessing
import os
import re
import time
from pathlib import Path

import numpy as np


def _resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _compile(layers):
    """A residual network in which no two layers are equally wide, so that none share kernels."""
    os.environ["ANYSHAPE_CACHE_SIZE"] = "0"
    import anyshape

    def build(count):
        b = anyshape.NetBuilder("chain")
        x = b.input("x", ["rows", 32], "float32")
        for width in range(8, 8 + count):
            up, down = (b.constant(np.ones(n, np.float32)) for n in ((32, width), (width, 32)))
            x = b.layer_norm(x + b.gelu(x @ up) @ down)
        return b.build(x)

    anyshape.compile(build(1))
    before, start = _resident("VmRSS"), time.perf_counter()
    anyshape.compile(build(layers))
    return time.perf_counter() - start, _resident("VmHWM") - before


def growth(layers=24):
    """The ratios of seconds and of bytes between a graph and one ten times as long."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        short, long = pool.map(_compile, [layers, 10 * layers], chunksize=1)
    return {"seconds": long[0] / short[0], "memory": long[1] / short[1]}
