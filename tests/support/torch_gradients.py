"""Holds `anyshape.grad` of exported programs against eager PyTorch, at exact points and ties.

    python tests/support/torch_gradients.py [--samples N] [OP...]

runs PyTorch's own op database, and prints each op whose gradient differs.
"""

import argparse
import logging
import random
import warnings

import anyshape
import gradient_sweep
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


class _Loss(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *xs):
        ys = [y for y in tree_leaves(self.function(*xs)) if is_float(y)]
        return sum((y * torch.tensor(gradient_sweep.weights_like(y.shape))).sum() for y in ys)


def is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def differences(function, *examples):
    loss = _Loss(function)

    def eager(*arrays):
        xs = [torch.tensor(x, requires_grad=True) for x in arrays]
        try:
            value = loss(*xs)
            gradients = torch.autograd.grad(value + 0 * sum(x.sum() for x in xs), xs)
        except (RuntimeError, ValueError):
            return None
        return [x.detach().numpy() for x in (value, *gradients)]

    program = anyshape.load(torch.export.export(loss, examples))
    return gradient_sweep.differences(program, eager, [x.detach().numpy() for x in examples])


def _sample_differences(op, sample):
    leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [n for n, x in enumerate(leaves) if is_float(x) and x.requires_grad]

    def function(*xs):
        given = dict(zip(places, xs))
        first, args, named = tree_unflatten([given.get(n, x) for n, x in enumerate(leaves)], tree)
        return op.op(first, *args, **named)

    return differences(function, *(leaves[n].detach().contiguous().clone() for n in places))


def main():
    from torch_op_database import OPS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(OPS))
    parser.add_argument("--samples", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for op in map(OPS.get, args.ops):
        if not op.supports_autograd or torch.float64 not in op.supported_dtypes("cpu"):
            continue
        samples = op.sample_inputs("cpu", torch.float64, requires_grad=True)
        samples = [
            x
            for x in samples
            if 1 < sum(y.numel() for y in filter(is_float, tree_leaves(x.input))) < 2000
        ]
        for sample in random.Random(0).sample(samples, min(args.samples, len(samples))):
            try:
                lines = _sample_differences(op, sample)
            except anyshape.Error as error:
                print(f"# {op.full_name} is refused: {error}"[:200], flush=True)
                break
            except Exception:
                break  # PyTorch cannot export it.
            if lines:
                print(f"{op.full_name} {sample.kwargs}: {lines[0]}"[:300], flush=True)


if __name__ == "__main__":
    main()
