"""One-token slips in the IR of every stage: `python tests/fuzz/slips.py COUNT [FIRST]`.

Slip number `n` is always the same. It must give an error that says where it is, or a program that
still turns into valid LLVM IR. Each one that does not is printed, and so is a tally at the end.
"""

import collections
import json
import random
import re
import sys
import traceback
from functools import cache

import anyshape
import llvmlite.binding as llvm
import numpy as np
from anyshape import te
from anyshape.driver import compiler, pipeline
from anyshape.driver.targets import target_named

_TOKEN = re.compile(r'"[^"\n]*"|%[\w.]+|@?[\w.]+|\s+|.')
_TYPES = ["f32", "f64", "f16", "i64", "i32", "i8", "i1", "bool", "index"]
_LOCATED = re.compile(r"<text>:\d+:\d+: ")


def _rows():
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["n", "m"]), b.input("y", ["m"], "float16")
    return b.build(b.softmax(x + b.cast(y, dtype="float32")), b.concat([y, y], 0))


def _control():
    b = anyshape.NetBuilder()
    x, flag, places = b.input("x", ["n"]), b.input("flag", [], "bool"), b.input("at", [2], "int64")
    (y,) = b.cond(flag, lambda: b.concat([x, x], 0), lambda: b.scatter(-x, places, x[:2]))
    (z,) = b.while_loop(flag, [y], lambda z: [~flag, z[1:]])
    return b.build(z, b.nonzero(x > 0))


def _products():
    b = anyshape.NetBuilder()
    q = b.input("q", [2, "s", 16], "float16")
    return b.build(b.softmax(b.matmul(q, q, transpose_y=True)) @ q, q @ np.ones((16, 4), "f2"))


def _expressions():
    A, k = te.placeholder(("m", "n"), name="A"), te.reduce_axis("n")
    B = te.compute(A.shape, lambda i, j: te.select(j > 0, A[i, j - 1], 0.0), name="B")
    C = te.compute("m", lambda i: te.sum(B[i, k] * 2, k), name="C")
    schedule = te.Schedule()
    schedule[C].parallel(C.axes[0]).vectorize(schedule[C].split(k, 8)[1])
    return anyshape.run_passes(te.lower("sums", [A, C], schedule), [])


PROGRAMS = [_rows, _control, _products, _expressions]
TARGETS = ["cpu", "cpu", "cuda"]


@cache
def stages(make, target):
    """The distinct texts that the pipeline goes through."""
    chosen, program = target_named(target, "avx2"), make()
    texts = [str(program)]
    for passes in (pipeline.to_primitives(), chosen.optimisations(), *zip(chosen.lowering())):
        texts.append(str(program := anyshape.run_passes(program, passes)))
    return list(dict.fromkeys(texts))


def _category(token):
    if token[0] in '%"@':
        return token[0]
    return "type" if token in _TYPES else "number" if token[0].isdigit() else "." in token


def slip(rng, text):
    """Changes, drops or adds one name, type, kind, number or operand in a random line."""
    lines = text.split("\n")
    by_op = collections.defaultdict(list)
    for number, line in enumerate(lines):
        if found := re.search(r"[a-z_]+\.[a-z_]+", line):
            by_op[found[0]].append(number)
    number = rng.choice(by_op[rng.choice(sorted(by_op))])
    tokens = _TOKEN.findall(lines[number])
    near = _TOKEN.findall(" ".join(lines[max(number - 12, 0) : number + 12]))
    at = rng.choice([n for n, x in enumerate(tokens) if len(x.strip()) > 1 or x.isalnum()])
    old = tokens[at]
    alike = [x for x in near if x.strip() and _category(x) == _category(old) and len(x) > 1]
    match _category(old), rng.randrange(4):
        case "%", 0:
            tokens[at] = f"{old}, {rng.choice(alike)}"
        case "%", 1 if tokens[at + 1 : at + 2] == [","]:
            del tokens[at : at + 2]
        case "type", _:
            tokens[at] = rng.choice(_TYPES)
        case "number", _:
            tokens[at] = rng.choice(["0", "1", "2", "3", "7", "-1", "0.5", "100000"])
        case _, 2 if len(old) > 3:
            tokens[at] = old[:-2] + old[-1]
        case _:
            tokens[at] = rng.choice(alike or [old])
    lines[number] = "".join(tokens)
    return "\n".join(lines), lines[number]


def compile_text(text, target):
    chosen = target_named(target, "avx2")
    module = compiler.lower(anyshape.parse(text), chosen)
    for unit in (*chosen.host_units(module)[0], chosen.emit(module, "llvm")):
        llvm.parse_assembly(unit, llvm.create_context()).verify()


def fuzz(count, first=0):
    tally = collections.Counter()
    for n in range(first, first + count):
        rng = random.Random(n)
        target = rng.choice(TARGETS)
        text, line = slip(rng, rng.choice(stages(rng.choice(PROGRAMS), target)))
        try:
            compile_text(text, target)
            tally["programs"] += 1
        except Exception as error:
            is_located = isinstance(error, anyshape.Error) and _LOCATED.match(str(error))
            tally["errors" if is_located else "faults"] += 1
            if not is_located:
                print(
                    f"slip {n}: {line.strip():.200}\n{traceback.format_exc(-2)[-600:]}", flush=True
                )
    return tally


if __name__ == "__main__":
    print(json.dumps(tally := fuzz(*map(int, sys.argv[1:]))))
    sys.exit(tally["faults"] > 0)
