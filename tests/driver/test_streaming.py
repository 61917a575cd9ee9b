"""Weights that are derived in pieces equal those that are derived whole."""

import shutil
import tracemalloc

import anyshape
import ml_dtypes
import numpy as np
import pytest
from anyshape.dialects import cinn
from anyshape.driver.builds import codegen, pieces, streaming
from anyshape.driver.builds.weights import Recipe
from anyshape.driver.ir import files as ir_files
from anyshape.frontend.paddle import files as paddle_files
from anyshape.frontend.weights import DataFile, FileArray, unread
from anyshape.runtime.dtypes import DType
from anyshape.runtime.signature import TensorSpec
from command import CORPUS, cli
from harness import assert_close, normal
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region


class RandomRecipe:
    """Random primitives, each beside its result in NumPy. The numbers are whole, and so exact."""

    def __init__(self, seed):
        self.rng, self.block, self.given = np.random.default_rng(seed), Block(), {}
        self.value, self.array = self.weight(self.rng.choice([1, 4, 6, 9, 12], 3))
        for _ in range(self.rng.integers(1, 7)):
            self.value, self.array = self.rng.choice(self.STEPS)(self, self.value, self.array)

    def op(self, kind, *xs, **attrs):
        self.block.add_op(op := kind.make(xs, kind.infer_types(list(xs), attrs), attrs))
        return op.results[0]

    def weight(self, shape):
        array = self.given[name := f"w{len(self.given)}"] = self.rng.integers(-9, 9, shape) * 1.0
        return self.op(cinn.Parameter, name=name, shape=array.shape, dtype=DType.f64), array

    def numbers(self, low, high, count):
        return tuple(self.rng.integers(low, high, count).tolist())

    def transpose(self, x, a):
        perm = tuple(self.rng.permutation(a.ndim).tolist())
        return self.op(cinn.Transpose, x, perm=perm), a.transpose(perm)

    def reshape(self, x, a):
        shape = []
        for _ in range(self.rng.integers(1, 4)):
            left = a.size // int(np.prod(shape))
            shape.append(int(self.rng.choice([n for n in range(1, 13) if left % n == 0])))
        a = a.reshape(*shape, -1)
        return self.op(cinn.Reshape, x, shape=a.shape), a

    def pad(self, x, a):
        low, high = self.numbers(0, 4, a.ndim), self.numbers(0, 4, a.ndim)
        padded = np.pad(a, list(zip(low, high)), constant_values=7)
        return self.op(cinn.Pad, x, low=low, high=high, value=7.0), padded

    def slice(self, x, a):
        step = tuple(self.rng.choice([1, 1, 2, 3, -1], a.ndim).tolist())
        start = tuple(n // 3 if by > 0 else n - 1 for n, by in zip(a.shape, step))
        a = a[tuple(slice(first, None, by) for first, by in zip(start, step))]
        return self.op(cinn.Slice, x, start=start, step=step, shape=a.shape), a

    def concat(self, x, a):
        axis = int(self.rng.integers(a.ndim))
        y, b = self.weight([5 if n == axis else size for n, size in enumerate(a.shape)])
        return self.op(cinn.Concat, x, y, x, axis=axis), np.concatenate([a, b, a], axis)

    def centre(self, x, a):
        axis = int(self.rng.integers(a.ndim))
        kept = tuple(n for n in range(a.ndim) if n != axis)
        most = self.op(
            cinn.Broadcast, self.op(cinn.ReduceMax, x, axes=(axis,)), axes=kept, shape=a.shape
        )
        return self.op(cinn.Subtract, x, most), a - a.max(axis, keepdims=True)

    def scale(self, x, a):
        y, b = self.weight([size if self.rng.integers(2) else 1 for size in a.shape])
        y = self.op(cinn.Broadcast, y, axes=tuple(range(a.ndim)), shape=a.shape)
        return self.op(cinn.Multiply, x, y), a * b

    def contract(self, x, a):
        (y, b), outer = self.weight([a.shape[-1], 5]), "abcd"[: a.ndim - 1]
        return self.op(cinn.Contract, x, y, spec=f"{outer}k,kn->{outer}n"), a @ b

    STEPS = transpose, reshape, reshape, pad, slice, concat, centre, scale, contract

    def recipe(self):
        self.block.add_op(cinn.Yield.make([self.value]))
        derive = cinn.Derive.make(attrs={"name": "y"}, regions=[Region(self.block)])
        return Recipe([TensorSpec("y", self.array.dtype, self.array.shape)], ModuleOp([derive]))


@pytest.fixture
def cuts(monkeypatch):
    """How many pieces each recipe was cut into."""
    counts, real = [], pieces.cut
    monkeypatch.setattr(streaming, "MIN_STREAMED", 0)
    monkeypatch.setattr(pieces, "cut", lambda x: counts.append(len(cut := real(x))) or cut)
    return counts


def test_random_recipes(monkeypatch, cuts):
    for seed in range(150):
        case = RandomRecipe(seed)
        monkeypatch.setattr(pieces, "PIECE", case.array.size // (3 + seed % 5) + 1)
        (found,) = case.recipe().prepare(case.given)
        np.testing.assert_array_equal(found, case.array, f"seed {seed}", strict=True)
    assert sum(count > 1 for count in cuts) > 100


def linear(weight):
    b = anyshape.NetBuilder("net")
    x = b.input("x", ["n", weight.shape[1]], "float32")
    return b.build([x @ b.transpose(b.cast(b.constant(weight), "float32"), [1, 0])])


@pytest.mark.parametrize("form", ["int4", "int8"])
def test_compiled_pieces_give_the_same_bits(monkeypatch, request, form):
    weight = normal(200, 72, dtype=ml_dtypes.bfloat16)
    weight[0], weight[1, 3], weight[2, 40], weight[3] = 0, np.inf, -np.inf, 1e-39
    weight[4] = np.arange(72) % 17 / 2  # Ties.
    whole = anyshape.compile(program := linear(weight), weights=form)
    cuts, compiled, real = request.getfixturevalue("cuts"), [], codegen._compile_piece
    monkeypatch.setattr(pieces, "PIECE", 6000)
    monkeypatch.setattr(streaming, "MIN_COMPILED", 0)
    monkeypatch.setattr(codegen, "_compile_piece", lambda x: compiled.append(1) or real(x))
    recipe = codegen.compiled_recipe(whole._recipe.specs, whole._recipe.derived)
    found = recipe.prepare(program.weights)
    assert compiled and min(cuts) > 1
    assert [x.tobytes() for x in found] == [x.tobytes() for x in whole._weights]


def test_quantising_holds_neither_the_weight_nor_a_wider_copy(tmp_path, monkeypatch):
    weight = normal(4096, 1024, dtype=ml_dtypes.bfloat16)
    weight.tofile(path := tmp_path / "weight")
    monkeypatch.setattr(pieces, "PIECE", 1 << 18)
    program = linear(FileArray(DataFile(path), 0, weight.shape, weight.dtype))
    exe, x = anyshape.compile(program, weights="int4"), normal(2, 1024)
    exact = x @ weight.astype("f").T
    assert np.linalg.norm(exe(x)[0] - exact) < 0.12 * np.linalg.norm(exact)
    tracemalloc.start()
    try:
        exe._recipe.prepare(program.weights)
        assert tracemalloc.get_traced_memory()[1] < weight.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["model.json", "model.mlir"])
def test_large_files_of_parameters_are_read_when_needed(tmp_path, monkeypatch, name):
    shutil.copytree(CORPUS / "mlp", tmp_path, dirs_exist_ok=True)
    cli("import", tmp_path / "model.json", "-o", tmp_path / "model.mlir")
    eager = anyshape.load(tmp_path / name)
    for module in paddle_files, ir_files:
        monkeypatch.setattr(module, "MIN_DEFERRED", 0)
    lazy, case = anyshape.load(tmp_path / name), np.load(tmp_path / "io_1.npz")
    assert sum(isinstance(unread(lazy.weights, x), FileArray) for x in lazy.weights) >= 3
    monkeypatch.setattr(pieces, "PIECE", 100)
    assert_close(*anyshape.compile(lazy)(case["in_0"]), case["out_0"], atol=1e-4)
    for file in "model.pdiparams", "model.safetensors":
        (tmp_path / file).write_bytes(b"")
    with pytest.raises(anyshape.ModelError, match="has changed since it was loaded"):
        anyshape.compile(lazy)
    assert_close(*anyshape.compile(eager)(case["in_0"]), case["out_0"], atol=1e-4)
