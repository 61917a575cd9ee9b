"""Holds single ops of the `.pdmodel` format against Paddle's executor on the same file.

    python tests/support/old_paddle_ops.py [--all] [OP...]

Each op runs as written, without each attribute, and with each one changed. The ops are those of
`WRITTEN`, and with `--all` those that the cases of the other Paddle tests are made of. It prints
each difference, and fails if there is one. A refusal by name is none, and starts with `#`.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import CompletedProcess
from unittest import mock

os.environ |= {"FLAGS_enable_pir_api": "0", "GLOG_minloglevel": "3", "OMP_NUM_THREADS": "1"}
warnings.simplefilter("ignore")

import anyshape  # noqa: E402
import numpy as np  # noqa: E402
import paddle  # noqa: E402
from anyshape.frontend.paddle import translator  # noqa: E402

static, RNG = paddle.static, np.random.default_rng(0)
LABELS = ("op_", "with_quant_attr", "use_mkldnn", "use_onednn", "use_cudnn", "force_cpu")
RANDOM = ("random", "randint", "dropout", "bernoulli")
FIXED = [("dropout", "is_test"), ("prior_box", "variances"), ("fill_constant", "shape")]
"""Without these, the results are random, or the file contradicts itself."""
OTHER_VALUES = {
    "data_format": ["NHWC", "AnyLayout"],
    "data_layout": ["NHWC", "AnyLayout"],
    "padding_algorithm": ["SAME", "VALID"],
    "pooling_type": ["max", "avg"],
}


@dataclass
class Op:
    kind: str
    inputs: dict
    """The arrays in each slot."""
    outputs: dict
    """How many results each slot has. Only those of the first are compared."""
    attrs: dict
    absent: str = ""


def random(*shape):
    return RNG.normal(size=shape).astype("f")


def op(kind, outputs="Out", **named):
    """Arrays and tuples of them are operands, and the rest attributes."""
    inputs = {
        k: list(v) if isinstance(v, tuple) else [v]
        for k, v in named.items()
        if isinstance(v, np.ndarray | tuple)
    }
    attrs = {k: v for k, v in named.items() if k not in inputs}
    return Op(kind, inputs, dict.fromkeys(outputs.split(), 1), attrs)


CUBE, ROW, IMAGE = abs(random(3, 3, 3)) + 0.1, abs(random(3)) + 0.1, random(1, 3, 4, 5)
CORNERS = abs(random(1, 6, 2))
WRITTEN = [
    *(
        op(kind, X=x, Y=y, axis=1)
        for kind in ("elementwise_sub", "elementwise_pow", "less_than")
        for x, y in ((CUBE, ROW), (ROW, CUBE))
    ),
    op("elementwise_add", X=CUBE, Y=random(3, 1), axis=0),
    *(op(f"reduce_{kind}", X=CUBE, dim=[0]) for kind in ("mean", "sum", "max", "prod")),
    op("reduce_any", X=CUBE > 1.5, dim=[0]),
    op("logsumexp", X=CUBE, axis=[0]),
    *(
        op(f"{mode}_interp{version}", X=IMAGE, interp_method=mode, align_corners=corners, **size)
        for mode in ("nearest", "bilinear")
        for version, size, corners in (
            ("", {"scale": 1.7}, False),
            ("", {"out_h": 7, "out_w": 3}, True),
            ("_v2", {"scale": [1.7, 2.0]}, False),
        )
    ),
    op("flatten2", "Out XShape", X=IMAGE, axis=2),
    op("top_k", "Out Indices", X=IMAGE, k=2),
    op("expand", X=CUBE, expand_times=[2, 1, 3]),
    op(
        "multiclass_nms", BBoxes=np.concatenate([CORNERS, CORNERS + 1], -1), score_threshold=0.1,
        Scores=abs(random(1, 3, 6)), nms_top_k=5, keep_top_k=6,
    ),
    op("matmul", X=CUBE, Y=CUBE, alpha=0.5),
    op("mul", X=CUBE, Y=random(9, 2)),
    op("grid_sampler", "Output", X=IMAGE, Grid=random(1, 2, 2, 2)),
    op("yolo_box", "Boxes Scores", X=random(1, 6, 2, 2), ImgSize=np.int32([[64, 64]]),
       anchors=[10, 13], class_num=1),
    op("pool2d", X=IMAGE, pooling_type="avg", ksize=[3, 3], strides=[2, 2], paddings=[1, 1]),
    *(op(kind, X=IMAGE * 4) for kind in ("relu6", "swish", "hard_swish", "hard_sigmoid", "brelu")),
    op("leaky_relu", X=IMAGE),
    op("fill_constant", shape=[2], dtype=3, value=16777216.0, str_value="16777217"),
    op("fill_constant", shape=[2], dtype=5, value=0.0, str_value="-inf"),
    op("conv2d", "Output", Input=IMAGE, Filter=random(2, 3, 2, 2), strides=[2, 1], paddings=[1, 0]),
    op("conv2d_transpose", "Output", Input=IMAGE, Filter=random(3, 2, 2, 2), strides=[2, 1]),
    op("batch_norm", "Y MeanOut VarianceOut SavedMean SavedVariance", X=IMAGE, Scale=ROW,
       Bias=ROW, Mean=ROW, Variance=ROW, is_test=True),
    op("layer_norm", "Y Mean Variance", X=IMAGE),
    op("prelu", X=IMAGE, Alpha=ROW, mode="channel"),
    op("reshape2", "Out XShape", X=IMAGE, shape=[0, -1]),
    op("squeeze2", "Out XShape", X=IMAGE),
    op("slice", Input=IMAGE, axes=[1], starts=[1], ends=[2], decrease_axis=[1]),
    op("split", X=IMAGE, axis=1, num=1),
    op("gather", X=CUBE, Index=np.int64([2, 0])),
    op("cumsum", X=CUBE),
    op("tril_triu", X=CUBE, lower=True),
    op("pad2d", X=IMAGE, paddings=[1, 0, 2, 1]),
    op("lrn", "Out MidOut", X=IMAGE),
    op("one_hot_v2", X=np.int64([1, 0]), depth=3),
    op("roi_align", X=IMAGE, ROIs=np.float32([[0, 1, 3, 3]]), RoisNum=np.int32([1])),
    op("prior_box", "Boxes Variances", Input=IMAGE, Image=random(1, 3, 20, 20), min_sizes=[4.0],
       aspect_ratios=[2.0], variances=[0.1, 0.1, 0.2, 0.2]),
    op("dropout", "Out Mask", X=IMAGE, is_test=True, dropout_prob=0.25),
    op("lookup_table", W=random(4, 3), Ids=np.int64([[1], [3]])),
    op("arg_max", X=CUBE, axis=1),
    op("scale", X=CUBE, scale=2.0, bias=1.0),
    op("quantize_linear", "Y", X=IMAGE, Scale=np.float32([2]), ZeroPoint=np.float32([0]),
       quant_axis=-1, bit_length=4, qmin=-8, qmax=7),
]  # fmt: skip


def program_of(case):
    """The program, its feed, and the names of the results in each slot."""
    program, feed = static.Program(), {}
    with static.program_guard(program, static.Program()):
        block = program.global_block()
        for slot, arrays in case.inputs.items():
            feed |= {f"{slot}_{n}": x for n, x in enumerate(arrays)}
        data = {name: static.data(name, x.shape, x.dtype.name) for name, x in feed.items()}
        inputs = {k: [data[f"{k}_{n}"] for n in range(len(v))] for k, v in case.inputs.items()}
        outputs = {
            slot: [block.create_var(name=f"out_{slot}_{n}") for n in range(count)]
            for slot, count in case.outputs.items()
        }
        block.append_op(type=case.kind, inputs=inputs, outputs=outputs, attrs=dict(case.attrs))
    return program, feed, outputs


def execute(program, feed, fetches):
    executor = static.Executor(paddle.CPUPlace())
    return [np.array(x) for x in executor.run(program, feed, fetches, return_numpy=False)]


def translate_here(command, **_):
    translator.translate(*map(str, command[3:]))
    return CompletedProcess(command, 0)


def difference(case, path):
    try:
        program, feed, outputs = program_of(case)
        results, block = next(iter(outputs.values())), program.global_block()
        static.io.prepend_feed_ops(program, list(feed))
        static.io.append_fetch_ops(program, [x.name for x in results])
        block.ops[len(feed)].desc.remove_attr(case.absent)
        path.write_bytes(program.desc.serialize_to_string())
        expected = execute(static.Program.parse_from_string(path.read_bytes()), feed, results)
    except Exception:
        return None  # Paddle does not take it either.
    try:
        with mock.patch("subprocess.run", translate_here):
            found = anyshape.interpret(anyshape.load(path), *feed.values())
    except Exception as error:
        is_named = isinstance(error, anyshape.UnsupportedError)
        return f"{'#' * is_named}{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = 1e-4 * (theirs.dtype.kind == "f")
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, tolerance, tolerance, True):
            return f"{ours.shape} {ours.ravel()[:4]}, not {theirs.shape} {theirs.ravel()[:4]}"
    return None


def other_values(name, value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [value * 0.5 + 0.25]
    if isinstance(value, int) and "axis" in name:
        return [n for n in (-1, 0, 1) if n != value]
    if value in ("NCDHW", "NDHWC"):
        return ["NDHWC" if value == "NCDHW" else "NCDHW"]
    return [x for x in OTHER_VALUES.get(name, []) if x != value]


def variants(case):
    yield "as written", case
    attributes = {}
    with contextlib.suppress(ValueError):  # This Paddle no longer has the op.
        attributes = program_of(case)[0].global_block().ops[0].all_attrs()
    for name, value in attributes.items():
        if not name.startswith(LABELS) and (case.kind, name) not in FIXED:
            yield f"without {name}", replace(case, absent=name)
            for other in other_values(name, value):
                attrs = case.attrs | {name: other}
                # Paddle 3.3 pools such a maximum over the wrong windows.
                if not (attrs.get("adaptive") and attrs.get("pooling_type") == "max"):
                    yield f"{name}={other}", replace(case, attrs=attrs)


def run_apart(case, label, path):
    """In a process of its own, since Paddle may abort. Gives whether there is a difference."""
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        if line := difference(case, path):
            print(f"{'#' * line.startswith('#')}{case.kind}, {label}: {line}", flush=True)
        os._exit(bool(line) and not line.startswith("#"))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def ops_of(function, arrays):
    """Each op that `function` is made of, with the operands that it gets."""
    program, values = static.Program(), {f"in{n}": x for n, x in enumerate(arrays)}
    with static.program_guard(program, static.Program()), contextlib.suppress(Exception):
        function(*(static.data(k, x.shape, x.dtype.name) for k, x in values.items()))
    for x in program.all_parameters():
        values[x.name] = abs(random(*x.shape))
    for x in program.global_block().ops:
        if (
            x.type.endswith(RANDOM)
            or x.type in ("empty", "write_to_array")
            or x.has_attr("sub_block")
        ):
            continue
        with contextlib.suppress(Exception):
            inputs = {k: [values[name] for name in x.input(k)] for k in x.input_names if x.input(k)}
            slots = sorted(filter(x.output, x.output_names), key=lambda k: k not in ("Out", "Y"))
            attrs = {k: v for k, v in x.all_attrs().items() if not k.startswith("op_")}
            case = Op(x.type, inputs, {k: len(x.output(k)) for k in slots}, attrs)
            single, feed, outputs = program_of(case)
            values |= zip(x.output(slots[0]), execute(single, feed, outputs[slots[0]]))
            yield case


def harvested():
    sys.path += [str(Path(__file__).parents[1] / name) for name in ("corpus", "frontend", "models")]
    import make_paddle_ops
    import test_paddle_gradients
    import test_paddle_ops

    for spec in make_paddle_ops.corpus.CASES:
        arrays = [x.sample(RNG, spec.sizes[0]) for x in spec.inputs]
        yield from ops_of(lambda *xs, spec=spec: spec.build().forward(*xs), arrays)
    for function, shapes in (x.values for x in test_paddle_gradients.CASES):
        yield from ops_of(function, [abs(random(*shape)) % 1 for shape in shapes])
    for function, shapes in test_paddle_ops.CASES.values():
        sizes = [[int(test_paddle_ops.SIZES.get(n, [n])[0]) for n in shape] for shape in shapes]
        yield from ops_of(function, [random(*shape) for shape in sizes])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    paddle.enable_static()
    more = {(x.kind, *x.inputs): x for x in harvested()} if args.all else {}
    cases = [x for x in [*WRITTEN, *more.values()] if not args.ops or x.kind in args.ops]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "op.pdmodel")
        difference(WRITTEN[0], path)  # Everything is imported once, before the forks.
        wrong = [run_apart(x, label, path) for case in cases for label, x in variants(case)]
    print(f"{len(cases)} ops in {len(wrong)} forms, {sum(wrong)} of them wrong")
    sys.exit(any(wrong))


if __name__ == "__main__":
    main()
