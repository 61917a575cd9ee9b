"""Calls on real text and photographs, in two sets that share nothing: to calibrate, and unseen.

The text is Python's own documentation. The photographs are those that scikit-image comes with.
"""

import importlib
import re
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

_PHOTOS = (
    "astronaut.png", "coffee.png", "motorcycle_left.png", "hubble_deep_field.jpg", "camera.png",
    "grass.png", "coins.png", "retina.jpg",
)  # fmt: skip
_UNSEEN_PHOTOS = (
    "chelsea.png",
    "rocket.jpg",
    "ihc.png",
    "brick.png",
    "clock_motion.png",
    "moon.png",
)
_UNSEEN_MODULES = ("argparse", "pickletools", "difflib", "pdb", "doctest", "turtledemo", "heapq")


def tokens(model, count, length, unseen=False):
    """Each is `[1, length]`. They are the language reference, or else the docstrings of modules."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    modules = map(importlib.import_module, _UNSEEN_MODULES)
    parts = [x.__doc__ for x in modules] if unseen else topics.values()
    words = " ".join(parts).split()
    starts = np.linspace(0, len(words) - length, count).astype(int)
    return [np.array([tokenizer.encode(" ".join(words[n : n + length])).ids]) for n in starts]


def sentences(model, count):
    """Whole sentences of the language reference, each `[1, its length]`."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    found = re.findall(r"[A-Z][a-z]* [\w ,'-]+\.", " ".join(" ".join(topics.values()).split()))
    return [np.array([tokenizer.encode(x).ids]) for x in list(dict.fromkeys(found))[:count]]


def _crops(names, count):
    """Squares of `[1, 3, 224, 224]`, from 0 to 1."""
    from PIL import Image

    folder, rng = Path(find_spec("skimage").origin).parent / "data", np.random.default_rng(0)
    for n in range(count):
        picture = Image.open(folder / names[n % len(names)]).convert("RGB")
        side = min(picture.size) * rng.uniform(0.5, 1)
        left, top = rng.uniform(0, np.subtract(picture.size, side))
        crop = picture.resize((224, 224), box=(left, top, left + side, top + side))
        yield np.float32(crop).transpose(2, 0, 1)[None] / 255


def photographs(count, unseen=False):
    """Of 224 x 224, normalised as for ImageNet."""
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    crops = _crops(_UNSEEN_PHOTOS if unseen else _PHOTOS, count)
    return [np.ascontiguousarray((x - mean) / deviation) for x in crops]


def lines_of_print(count, unseen=False):
    """Of 48 x 320, from -1 to 1. The lines of one scanned page are shared out between the sets."""
    from PIL import Image

    page = Image.open(Path(find_spec("skimage").origin).parent / "data" / "page.png").convert("RGB")
    tops, rng = ((66, 102) if unseen else (11, 48, 84)), np.random.default_rng(0)
    boxes = [(rng.integers(page.width - 134), tops[n % len(tops)]) for n in range(count)]
    crops = (page.resize((320, 48), box=(x, y, x + 134, y + 20)) for x, y in boxes)
    return [np.ascontiguousarray(np.float32(x).transpose(2, 0, 1)[None] / 127.5 - 1) for x in crops]
