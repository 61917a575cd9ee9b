"""Trains a small tagger on batches of changing size and length, from one compile.

The task: say of each token whether it is larger than the one before it.
"""

import anyshape
import numpy as np

TOKENS, WIDTH, STEPS = 10, 32, 300
SHAPES = {"table": (TOKENS, WIDTH), "mix": (2 * WIDTH, WIDTH), "head": (WIDTH, 2)}

b = anyshape.NetBuilder()
ids, tags = (b.input(name, ["batch", "seq"], "int64") for name in ("ids", "tags"))
table, mix, head = (b.input(name, shape) for name, shape in SHAPES.items())
x = b.embedding(ids, table)
pairs = b.concat([x[:, :-1], x[:, 1:]], 2)
scores = b.log_softmax(b.relu(pairs @ mix) @ head, axis=-1)
loss = -b.mean(b.take_along_axis(scores, tags[:, 1:, None], axis=2))
step = anyshape.compile(anyshape.grad(b.build(loss), wrt=list(SHAPES)))

rng = np.random.default_rng(0)
weights = {name: rng.normal(0, 0.3, shape).astype("float32") for name, shape in SHAPES.items()}
for number in range(STEPS + 1):
    batch = rng.integers(0, TOKENS, (rng.integers(4, 17), rng.integers(2, 40)))
    answers = (batch > np.roll(batch, 1, axis=1)).astype("int64")
    value, *gradients = step(ids=batch, tags=answers, **weights)
    for weight, gradient in zip(weights.values(), gradients):
        weight -= 0.3 * gradient
    if number % 100 == 0:
        print(f"step {number}: batch {batch.shape}, loss {value:.4f}")
