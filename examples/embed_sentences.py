"""Ranks sentences by their likeness to the first: `python embed_sentences.py [SENTENCE...]`.

Needs `pip install onnx huggingface_hub tokenizers`.
"""

import sys

import anyshape
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
encoder = anyshape.compile(anyshape.load(hf_hub_download(MODEL, "onnx/model.onnx")), ragged=True)


def embed(sentences):
    """A unit vector for each sentence. All run as one, each at its own length, with no padding."""
    batch = [np.array([x.ids]) for x in tokenizer.encode_batch(sentences)]
    calls = [
        {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}
        for x in batch
    ]
    total = np.concatenate([tokens.sum(1) for (tokens,) in encoder.map(calls)])
    return total / np.linalg.norm(total, axis=1, keepdims=True)


sentences = sys.argv[1:] or [
    "How do I bake bread?",
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "Sourdough needs a lively starter.",
]
vectors = embed(sentences)
for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences), reverse=True):
    print(f"{likeness:5.2f}  {sentence}")
