"""Continues a text with a language model: `python generate_text.py [MODEL] [TEXT] --weights int4`.

MODEL is the name or the folder of a `transformers` model. Needs `torch` and `transformers`.
"""

import argparse

import anyshape
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, TextStreamer


class Step(torch.nn.Module):
    """From new tokens and each layer's keys and values, to the last logits and the longer cache."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, past):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        logits = self.model(input_ids=ids, past_key_values=cache, logits_to_keep=1).logits
        return logits[:, -1], *(x for layer in cache.layers for x in (layer.keys, layer.values))


def compile_step(model, **options):
    """One executable reads a prompt of any length, and then each new token."""
    with torch.no_grad():
        _, *past = Step(model)(torch.ones(1, 7, dtype=torch.int64), [])
        example = torch.ones(1, 5, dtype=torch.int64), [x.clone() for x in past]
        free = torch.export.Dim.AUTO
        shapes = {1: free}, [{2: free}] * len(past)
        program = anyshape.load(torch.export.export(Step(model), example, dynamic_shapes=shapes))
    state = {old.name: new.name for old, new in zip(program.inputs[1:], program.outputs[1:])}
    return anyshape.compile(program, state=state, **options)


def greedy(session, ids, count):
    for _ in range(count):
        (logits,) = session(ids)
        ids = logits.argmax(-1, keepdims=True)
        yield ids


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("text", nargs="?", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--weights", choices=["bf16", "int8", "int4"])
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": args.text}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        prompt = tokenizer(args.text)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).eval()
    session, printer = compile_step(model, weights=args.weights).session(), TextStreamer(tokenizer)
    stops = [tokenizer.eos_token_id, *np.ravel(model.generation_config.eos_token_id)]
    for ids in greedy(session, np.array([prompt]), args.tokens):
        if ids.item() in stops:
            break
        printer.put(ids)
    printer.end()


if __name__ == "__main__":
    main()
