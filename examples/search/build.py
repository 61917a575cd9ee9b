"""Builds a web page that searches sentences with MiniLM: `python build.py FOLDER`.

Needs `pip install 'anyshape[onnx,wasm]' huggingface_hub`.
Serve it with `python -m http.server -d FOLDER`.
"""

import json
import shutil
import sys
from pathlib import Path

import anyshape
from huggingface_hub import hf_hub_download

MODEL = "Xenova/all-MiniLM-L6-v2"

site = Path(sys.argv[1])
encoder = anyshape.compile(anyshape.load(hf_hub_download(MODEL, "onnx/model.onnx")))
encoder.export(site / "net", "wasm")
tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text("utf-8"))
(site / "vocabulary.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
for name in ("index.html", "search.mjs"):
    shutil.copy(Path(__file__).with_name(name), site)
