"""A `te` function as an op of a graph, fused with its neighbours: `python custom_op.py`."""

import anyshape
import numpy as np
from anyshape import te


def alibi():
    """Masks the future in attention scores, and lowers them with distance, by a slope per head."""
    scores = te.placeholder(("heads", "seq", "seq"), "float32", name="scores")
    slopes = te.placeholder(("heads",), "float32", name="slopes")
    biased = te.compute(
        scores.shape,
        lambda h, q, k: te.select(k <= q, scores[h, q, k] - slopes[h] * (q - k), -np.inf),
        name="biased",
    )
    return te.lower("alibi", [scores, slopes, biased])


def attention_weights():
    b = anyshape.NetBuilder("attention_weights")
    scores, slopes = b.input("scores", ["heads", "tokens", "tokens"]), b.input("slopes", ["heads"])
    return b.build(b.softmax(b.call(alibi(), scores * 0.125, slopes), axis=-1))


if __name__ == "__main__":
    run = anyshape.compile(attention_weights())  # The scale, the op and the softmax are one kernel.
    for tokens in (2, 4):
        (weights,) = run(np.zeros((1, tokens, tokens), np.float32), np.float32([np.log(2)]))
        print(weights[0].round(3))
