"""Answers a question with SmolLM2: `python generate_text.py MODEL.onnx [QUESTION]`.

Needs `pip install 'anyshape[onnx]' transformers`. `python tests/support/exports.py smollm2` writes
the model and prints its path; that also needs `torch` and `onnxscript`.
"""

import argparse

import anyshape
import numpy as np
from transformers import AutoTokenizer, TextStreamer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("question", nargs="?", default="What is the capital of France?")
parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
chat = [{"role": "user", "content": args.question}]
ids = np.array([tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]])

# One executable reads the whole prompt onto an empty cache, and then each new token.
step = anyshape.compile(anyshape.load(args.model))
cache = [np.zeros((1, x.shape[1], 0, x.shape[3]), x.dtype) for x in step.inputs[1:]]
printer = TextStreamer(tokenizer)
for _ in range(args.tokens):
    logits, *cache = step(ids, *cache)
    ids = logits.argmax(-1, keepdims=True)
    if ids.item() == tokenizer.eos_token_id:
        break
    printer.put(ids)
printer.end()
