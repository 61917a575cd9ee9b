"""Continues a text with a language model: `python generate_text.py [MODEL] [TEXT] --weights int4`.

MODEL is the name or the folder of a `transformers` model. Needs `torch` and `transformers`.
"""

import argparse

import numpy as np
from anyshape.transformers import from_pretrained
from transformers import AutoTokenizer, TextStreamer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("text", nargs="?", default="What is the capital of France?")
parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
parser.add_argument("--weights", choices=["bf16", "int8", "int4"])
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
if tokenizer.chat_template:
    chat = [{"role": "user", "content": args.text}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
else:
    prompt = tokenizer(args.text, return_tensors="pt")
model = from_pretrained(args.model, weights=args.weights)
stops = {tokenizer.eos_token_id, *np.ravel(model.generation_config.eos_token_id).tolist()} - {None}


class Printer(TextStreamer):
    """Leaves out the stop token, which the tokenizer may not know to be special."""

    def put(self, ids):
        if self.next_tokens_are_prompt or ids.item() not in stops:
            super().put(ids)


options = {"max_new_tokens": args.tokens, "do_sample": False, "eos_token_id": list(stops) or None}
model.generate(**prompt, **options, streamer=Printer(tokenizer, skip_prompt=True))
