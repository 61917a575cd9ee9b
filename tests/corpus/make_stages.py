"""Prints one program at every stage, as test data for later releases.

Run it with the release whose format is to be kept: `python make_stages.py format_1/stages.zip`.
It uses only what that release documents. The outputs are its interpreter's.
"""

import io
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import anyshape
import numpy as np
import safetensors.numpy
from anyshape import te

CPU = [
    ("primitives", "to-primitives"),
    ("groups", "cpu-optimise{cpu=sse2}"),
    ("kernels", "cinn-lower-groups,host-update-in-place"),
    ("planned", "host-plan-memory"),
    ("scheduled", "cpu-schedule{cpu=sse2}"),
    ("kernel_loops", "kernel-to-loops{cpu=sse2}"),
    ("loops", "host-to-loops"),
]
CUDA = [
    ("primitives", "to-primitives"),
    ("groups", "cuda-optimise"),
    ("planned", "cinn-lower-groups,host-update-in-place,host-plan-memory"),
    ("scheduled", "cuda-schedule"),
    ("loops", "cuda-to-loops"),
]
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def scheduled():
    A, B = te.placeholder(("m", "k"), name="A"), te.placeholder(("k", 8), name="B")
    k = te.reduce_axis("k")
    C = te.compute(A.shape, lambda i, j: te.maximum(A[i, j], 0) * 2, name="C")
    D = te.compute(("m", 8), lambda i, j: te.sum(C[i, k] * B[k, j], k), name="D")
    s = te.Schedule()
    s[D].parallel(outer := s[D].split(D.axes[0], 4)[0]).vectorize(D.axes[1])
    s[C].compute_at(D, outer)
    return te.lower("scheduled", [A, B, D], s)


def shifted(X):
    return te.compute(X.shape, lambda i, j: te.select(j > 0, X[i, j - 1], te.cast(i, "float32")))


def program():
    b = anyshape.NetBuilder()
    x, image = b.input("x", ["n", 16]), b.input("image", [1, 4, "h", 6])
    places, flag = b.input("places", ["p"], "int64"), b.input("flag", [], "bool")
    halves = b.cast(b.reshape(x, [1, -1, 16]), dtype="float16")
    scores = b.matmul(*[b.cast(halves, dtype="float32")] * 2, transpose_y=True)
    attended = b.softmax(scores * 0.25, axis=-1) @ b.cast(halves, dtype="float32")
    for _ in range(2):
        image = b.relu(b.conv2d(image, normal(4, 4, 3, 3), paddings=[1, 1]))
    normed = b.layer_norm(x @ normal(16, 16), None, normal(16))
    (chosen,) = b.cond(flag, lambda: b.concat([x, x], 0), lambda: b.sin(x))
    total, _ = b.while_loop(
        flag, [x, b.constant(0, "int64")], lambda y, n: [n < 1, b.concat([y, y], 0), n + 1]
    )
    scattered = b.scatter(b.exp(x), places, b.gather(x, places, 0), overwrite=False)
    return b.build(
        b.cast(attended, dtype="float16"),
        image,
        normed,
        b.sum(chosen, [0]),
        b.cumsum(total, 0),
        scattered,
        b.nonzero(x > 1),
        b.transpose(x, perm=[1, 0]),
        b.call(scheduled(), x, normal(16, 8)),
        b.call(shifted, x),
    )


def main(path):
    model = program()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("model.safetensors", safetensors.numpy.save(dict(model.weights)))
        for number, (n, h, flag) in enumerate([(1, 2, False), (21, 7, True)]):
            inputs = [normal(n, 16), normal(1, 4, h, 6), np.array([0, n - 1, 0]), np.array(flag)]
            arrays = {f"in_{k}": x for k, x in enumerate(inputs)}
            arrays |= {f"out_{k}": x for k, x in enumerate(anyshape.interpret(model, *inputs))}
            np.savez(data := io.BytesIO(), **arrays)
            archive.writestr(f"io_{number}.npz", data.getvalue())
        for target, stages in (("cpu", CPU), ("cuda", CUDA)):
            text = str(model)
            for stage, passes in [("imported", "pd-bind-io"), *stages]:
                command = [sys.executable, "-P", "-m", "anyshape.cli.opt", "-p", passes]
                for form, flags in (("generic", ["--print-op-generic"]), ("custom", [])):
                    printed = subprocess.check_output([*command, *flags], input=text, text=True)
                    archive.writestr(f"{target}-{stage}-{form}.mlir", printed)
                text = printed
        with tempfile.TemporaryDirectory() as folder:
            anyshape.compile(model).save(saved := Path(folder) / "model.anyshape")
            archive.write(saved, saved.name)


if __name__ == "__main__":
    main(sys.argv[1])
