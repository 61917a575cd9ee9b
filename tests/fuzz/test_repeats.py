"""Stacks of equal and almost equal layers give the same results outlined as flat."""

import random
from dataclasses import dataclass, field

import anyshape
import numpy as np
import pytest
from anyshape.driver import compiler
from anyshape.driver.builds import portable
from anyshape.driver.ir.files import parse_program
from anyshape.driver.targets import target_named
from anyshape.runtime import artifact
from anyshape.transforms.repeats.outlining import OutlineLayersPass
from anyshape.transforms.repeats.unrolling import UnrollRepeatsPass
from fuzzing import budget
from harness import CPUS, assert_close
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")

WIDTH = 16
CHANGES = [None, "number", "zero", "order", "mask", "tied", "output", "skip", "input", "extra"]
CHANGES.append("restart")


@dataclass
class Stack:
    """`odd` layers differ from the others by `change`."""

    change: str | None
    odd: set[int]
    b: anyshape.NetBuilder = field(default_factory=anyshape.NetBuilder)
    layer: int = 0
    streams: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)
    state: dict = field(default_factory=dict)
    weights: int = 0

    def differs(self, change):
        return self.change == change and self.layer in self.odd

    def weight(self, *shape):
        self.weights += 1
        values = np.random.default_rng(self.weights).standard_normal(shape, np.float32)
        return self.b.constant(values / np.float32(np.sqrt(np.prod(shape[:-1]))))

    def input(self, kind, shape, dtype="float32"):
        return self.b.input(f"{kind}{len(self.b._inputs)}", shape, dtype)

    def linear(self, x):
        w = self.weight(WIDTH, WIDTH)
        return x @ (self.tied if self.differs("tied") else w)


def feed_forward(s, x):
    y = s.b.tanh(s.linear(x) + s.weight(WIDTH)) * (0.25 if s.differs("number") else 0.5)
    y = s.linear(s.b.relu(y) if s.differs("extra") else y)
    residual = s.streams[-2] if s.differs("skip") else x
    return y - residual if s.differs("order") else residual - y


def normalise(s, x):
    return x / s.b.sqrt(s.b.mean(x * x, [1], keepdim=True) + 1) * s.weight(WIDTH)


def attend(s, x):
    scores = s.b.matmul(s.linear(x), s.linear(x), transpose_y=True)
    return x + s.b.softmax(scores + s.masks[s.differs("mask")], axis=-1) @ s.linear(x)


def attend_to_cache(s, x):
    past = s.input("past", ["past", WIDTH])
    keys, name = s.b.concat([past, s.linear(x)], axis=0), list(s.b._inputs)[-1]
    s.outputs[f"next_{name}"], s.state[name] = keys, f"next_{name}"
    return x + s.b.softmax(s.b.matmul(s.linear(x), keys, transpose_y=True), axis=-1) @ keys


def take_own_input(s, x):
    own = s.input("own", [WIDTH, WIDTH])
    return s.b.tanh(x @ (s.matrix if s.differs("input") else own))


def look_up(s, x):
    return s.linear(x + s.b.gather(s.weight(5, WIDTH), s.input("ids", ["n"], "int64"), axis=0))


def divide_by_zero(s, x):
    """Only the sign of a zero tells the layers apart."""
    zero = s.b.abs(x) * (-0.0 if s.differs("zero") else 0.0)
    return s.linear(x + s.b.tanh(1 / zero))


def branch(s, x):
    (y,) = s.b.cond(s.flag, lambda: s.linear(x), lambda: s.b.tanh(x + s.weight(WIDTH)))
    return y


def show(s, x):
    y = s.linear(x)
    if not s.differs("output"):
        s.outputs[f"seen{len(s.outputs)}"] = y
    return s.b.tanh(y)


BLOCKS = [normalise, attend, attend_to_cache, take_own_input, look_up, divide_by_zero, branch, show]
NEEDS = {"zero": divide_by_zero, "mask": attend, "output": show, "input": take_own_input}


def stack_of(blocks, count, change=None, odd=()):
    s = Stack(change, set(odd))
    x, bias = s.b.input("x", ["n", WIDTH]), s.b.input("bias", ["n", "n"])
    s.flag, s.matrix = s.b.input("flag", [], "bool"), s.b.input("matrix", [WIDTH, WIDTH])
    s.masks, s.tied, s.streams = [s.b.tanh(bias), s.b.relu(bias)], s.weight(WIDTH, WIDTH), [x, x]
    for s.layer in range(count):
        if s.differs("restart"):
            s.outputs[f"dropped{s.layer}"], x = x, s.streams[-2]
        with s.b.at(f"layer {s.layer}"):
            for block in blocks:
                x = block(s, x)
        s.streams.append(x)
    outputs = {"y": s.linear(x), **s.outputs}
    return s.b.build(list(outputs.values()), names=list(outputs)), s.state


def inputs_of(program, rows, seed=0):
    rng, sizes = np.random.default_rng(seed), {"n": rows, "past": 3}
    shapes = {x.name: [sizes.get(str(n), n) for n in x.shape] for x in program.inputs}
    return {
        x.name: rng.uniform(-1, 1, shapes[x.name]).astype(x.dtype)
        if x.dtype.kind == "f"
        else np.array(rng.integers(0, 2, shapes[x.name]), x.dtype)
        for x in program.inputs
    }


def optimisations(outlines, **options):
    passes = [x for x in target_named(**options).optimisations() if x != UnrollRepeatsPass()]
    place = passes.index(OutlineLayersPass())
    return [*passes[:place], *[OutlineLayersPass(min_ops=1)] * outlines, *passes[place + 1 :]]


def launches(program, outlines, **options):
    """Each launch with its kernel and its place in the model."""
    target = target_named(**options)
    steps = compiler.Steps.of(program, target, optimisations(outlines, **options))
    passes = [*steps.decomposition, *steps.optimisations, *target.lowering()[:2]]
    ops = anyshape.run_passes(program, passes).module.walk()
    return [(x.props.kernel, x.location) for x in ops if x.name == "host.launch"]


def compare(program, **options):
    """Gives the outlined executable."""
    flat, outlined = (
        anyshape.compile(program, passes=optimisations(x, **options), **options) for x in (0, 1)
    )
    runs = [x.session() if options.get("state") else x for x in (flat, outlined)]
    for seed, rows in enumerate([1, 9, 0, 4]):
        inputs = inputs_of(program, rows, seed)
        given = {name: x for name, x in inputs.items() if name not in options.get("state", ())}
        expected, found = (run(**given) for run in runs)
        for x, y in zip(found, expected, strict=True):
            assert_close(x, y, 1e-5, 1e-5)
        if not options.keys() & {"state", "weights"}:
            for x, y in zip(found, anyshape.interpret(program, **inputs), strict=True):
                assert_close(x, y, 1e-2, 1e-2)
    return outlined


@budget(3, per_graph=0.1)
@given(st.integers(0, 2**32))
def test_random_stacks(seed):
    rng = random.Random(seed)
    change, count = rng.choice(CHANGES), rng.randint(5, 12)
    blocks = [feed_forward, NEEDS.get(change, normalise), *rng.sample(BLOCKS, rng.randint(0, 2))]
    odd = rng.choice([[rng.randrange(count)], range(0, count, 2), range(count // 2, count)])
    program, state = stack_of(rng.sample(blocks, len(blocks)), count, change, odd)
    choices = [{}, {}, {"ragged": True}, {"weights": "int8"}, *[{"state": state}] * bool(state)]
    compare(program, **rng.choice(choices))


@pytest.mark.parametrize("change", CHANGES)
def test_an_odd_layer_survives_outlining(change):
    program, _ = stack_of([feed_forward, NEEDS.get(change, normalise)], 10, change, [6])
    outlined = anyshape.run_passes(program, ["to-primitives", *optimisations(True)])
    assert "cinn_op.repeat" in str(outlined)
    parsed, inputs = parse_program(str(outlined)), inputs_of(program, 5)
    parsed.weights = program.weights
    found, expected = (anyshape.interpret(x, **inputs) for x in (parsed, program))
    for x, y in zip(found, expected, strict=True):
        assert_close(x, y, 1e-3, 1e-3)


def test_almost_equal_ops_do_not_share_a_decomposition():
    b = anyshape.NetBuilder()
    x, y = (b.input(name, ["n"]) for name in "xy")
    results = [x - x, x - y, y - x, 1 / (x * 0.0), 1 / (x * -0.0), b.scale(x, 2), b.scale(x, 3)]
    u, v = np.float32([1, 2]), np.float32([5, 3])
    expected = [u - u, u - v, v - u, [np.inf] * 2, [-np.inf] * 2, 2 * u, 3 * u]
    assert np.array_equal(anyshape.interpret(b.build(results), u, v), expected)


@pytest.mark.parametrize("ragged", [False, True])
def test_a_decoder_keeps_its_kernels(ragged):
    program, state = stack_of([normalise, attend_to_cache, attend, feed_forward], 7)
    options = {"state": state, "ragged": ragged}
    assert "cinn_op.repeat" in str(
        anyshape.run_passes(program, ["to-primitives", *optimisations(True, **options)])
    )
    assert launches(program, True, **options) == launches(program, False, **options)


def test_a_saved_repeat_is_compiled_again_and_names_the_layer_that_fails(tmp_path):
    program, _ = stack_of([look_up, feed_forward], 8)
    executable, inputs = anyshape.compile(program), inputs_of(program, 3)
    assert "cinn_op.repeat" in executable._image.program
    executable.save(tmp_path / "stack.anyshape")
    with open(tmp_path / "stack.anyshape", "rb") as file:
        stored = portable.program_of(artifact.read(file, "stack"), "stack")
    again = anyshape.compile(stored, cpu=CPUS[-1])
    assert_close(again(**inputs)[0], anyshape.interpret(program, **inputs)[0], 1e-4, 1e-4)
    sixth = [name for name in inputs if name.startswith("ids")][5]
    for run in (executable, again):
        with pytest.raises(anyshape.Error, match=r"layer 5: an index is out of range"):
            run(**inputs | {sixth: np.array([0, 5, 0])})
