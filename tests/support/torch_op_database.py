"""Runs PyTorch's own op database through the backend, with dynamic sizes, against eager.

    python tests/support/torch_op_database.py [--samples N] [--part K/N] [OP...]

prints each sample that is not as in eager, and then a count of each outcome.
"""

import argparse
import collections
import logging
import multiprocessing
import random
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

OPS = {op.full_name: op for op in op_db if not op.has_nondeterministic_output}
OPS = {name: op for name, op in OPS.items() if "empty" not in name and "resize" not in name}
DTYPES = torch.float32, torch.int64, torch.bool

SAME, SAME_ERROR = "as eager", "an error, as eager"
AS_TRACED = "not as eager, with PyTorch's own aot_eager backend too"
FAILS, WRONG = "an error where eager has none", "silently wrong"


def _copy(x):
    """Keeps the strides, and the storage around a view."""
    if x.layout is not torch.strided or x.is_conj():
        return x.clone()
    storage = x.untyped_storage().clone()
    return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())


def _outcome(op, sample, backend):
    def call(first, args, named):
        return op.op(first, *args, **named)

    torch.compiler.reset()
    torch.manual_seed(0)
    arguments = tree_map_only(torch.Tensor, _copy, (sample.input, sample.args, sample.kwargs))
    try:
        return (torch.compile(call, backend=backend, dynamic=True) if backend else call)(*arguments)
    except Exception as error:
        return error


def _difference(found, expected):
    if isinstance(found, Exception) or isinstance(expected, Exception):
        both = isinstance(found, Exception) and isinstance(expected, Exception)
        return None if both else repr(found if isinstance(found, Exception) else expected)
    try:
        torch.testing.assert_close(found, expected, rtol=2e-4, atol=2e-4, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return str(error)
    return None


def judge(op, sample):
    """One of the outcomes above, and what differs."""
    expected, found = _outcome(op, sample, None), _outcome(op, sample, "anyshape")
    if op.name == "topk" and not isinstance(expected, Exception):
        expected, found = expected[0], found[0]  # PyTorch leaves the order of equal values open.
    if (difference := _difference(found, expected)) is None:
        return SAME_ERROR if isinstance(found, Exception) else SAME, ""
    if _difference(_outcome(op, sample, "aot_eager"), expected) is not None:
        return AS_TRACED, difference
    return FAILS if isinstance(found, Exception) else WRONG, difference


def samples_of(op, most):
    """Up to `most` seeded samples in f32, half as many in each other type, and all error inputs."""
    for dtype in (x for x in DTYPES if x in op.supported_dtypes("cpu")):
        torch.manual_seed(0)
        samples = list(enumerate(op.sample_inputs("cpu", dtype)))
        count = min(most if dtype is torch.float32 else (most + 1) // 2, len(samples))
        for number, sample in random.Random(0).sample(samples, count):
            yield f"{dtype} sample {number}", sample
    for number, case in enumerate(op.error_inputs("cpu") if op.error_inputs_func else ()):
        yield f"error input {number}", case.sample_input


def run(name, most):
    """The label, outcome and difference of each sample of one op."""
    with warnings.catch_warnings(action="ignore"):
        op = OPS[name]
        return [(label, *judge(op, sample)) for label, sample in samples_of(op, most)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(OPS))
    parser.add_argument("--samples", type=int, default=6)
    parser.add_argument("--part", default="1/1")
    args = parser.parse_args()
    part, parts = map(int, args.part.split("/"))
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    run("exp", 1)  # The processes that follow start warm.
    counts = collections.Counter()
    for name in args.ops[part - 1 :: parts]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            try:
                results = process.submit(run, name, args.samples).result()
            except BrokenProcessPool:
                results = [("some sample", "a crash", "")]
        for label, outcome, difference in results:
            counts[outcome] += 1
            if outcome not in (SAME, SAME_ERROR):
                print(f"{name}, {label}: {outcome}: {' '.join(difference.split())[:300]}")
        print(f"# {name}: {len(results)} samples", flush=True)
    print(*(f"{count:6} {outcome}" for outcome, count in counts.most_common()), sep="\n")


if __name__ == "__main__":
    main()
