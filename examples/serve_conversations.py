"""Continues several texts at once: `python serve_conversations.py [TEXT...] --model MODEL`.

A new text joins in each step, so prompts and single tokens mix. Needs `torch` and `transformers`.
"""

import argparse

import anyshape
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

TEXTS = ["The capital of France is", "To bake bread, first", "One, two, three,"]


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


@torch.no_grad()
def compile_step(model, **options):
    _, *past = Step(model)(torch.ones(1, 7, dtype=torch.int64), [])
    example = torch.ones(1, 5, dtype=torch.int64), [x.clone() for x in past]
    free = torch.export.Dim.AUTO
    shapes = {1: free}, [{2: free}] * len(past)
    program = anyshape.load(torch.export.export(Step(model), example, dynamic_shapes=shapes))
    state = {old.name: new.name for old, new in zip(program.inputs[1:], program.outputs[1:])}
    return anyshape.compile(program, state=state, ragged=True, **options)


def serve(step, prompts, count, stop=None):
    """Gives each prompt with up to `count` more tokens, as soon as it is finished."""
    waiting, unread, texts, ends = list(prompts), {}, {}, {}
    while waiting or unread:
        if waiting:
            session, prompt = step.session(), waiting.pop(0)
            unread[session], texts[session], ends[session] = prompt, [*prompt], len(prompt) + count
        sessions = list(unread)
        calls = [(np.array([unread.pop(x)]),) for x in sessions]
        for session, (logits,) in zip(sessions, step.map(calls, sessions=sessions)):
            texts[session].append(token := int(logits.argmax()))
            if token == stop or len(texts[session]) >= ends[session]:
                del ends[session]
                yield texts.pop(session)
            else:
                unread[session] = [token]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32, help="the most to add to each text")
    parser.add_argument("--weights", choices=["bf16", "int8", "int4"])
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).eval()
    step, prompts = compile_step(model, weights=args.weights), tokenizer(args.texts)["input_ids"]
    for ids in serve(step, prompts, args.tokens, tokenizer.eos_token_id):
        print(tokenizer.decode(ids), end="\n\n")


if __name__ == "__main__":
    main()
