"""`anyshape.load` takes what `torch.export` makes."""

import math
import re
import warnings

import anyshape
import numpy as np
import pytest
from anyshape.cli.main import main
from anyshape.frontend.weights import FileArray, unread
from harness import check
from pages import blocks, check_python

torch = pytest.importorskip("torch")
nn, Dim = torch.nn, torch.export.Dim


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export(model, example, **axes):
    model = model if isinstance(model, nn.Module) else Function(model)
    dims = {int(name[1:]): dim for name, dim in axes.items()}
    return torch.export.export(model.eval(), (example,), dynamic_shapes=(dims,))


def cases(model, *inputs):
    results = [torch.utils._pytree.tree_leaves(model(x)) for x in inputs]
    return [([x.numpy()], [y.numpy(force=True) for y in ys]) for x, ys in zip(inputs, results)]


def test_a_saved_network_runs_at_every_size(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 5))
    model[1].running_mean.normal_()
    exported = export(model, torch.randn(2, 3, 9, 12), _0=Dim.DYNAMIC, _3=Dim.DYNAMIC)
    torch.export.save(exported, path := tmp_path / "modèle 1.pt2")
    program = anyshape.load(path)
    assert [x.name for x in program.inputs] == ["input"]
    check(program, cases(model, *(torch.randn(b, 3, 9, w) for b, w in [(1, 1), (3, 20), (0, 4)])))


def test_sizes_that_take_another_branch_are_refused():
    def function(x):
        return x * 2 if x.shape[0] % 2 == 0 and x.shape[0] < max(x.shape[1], 5) else x

    program = anyshape.load(export(function, torch.ones(4, 9), _0=Dim.AUTO, _1=Dim.AUTO))
    assert anyshape.interpret(program, np.ones((6, 7), np.float32))[0].min() == 2
    for shape in [(3, 9), (8, 8)]:
        with pytest.raises(anyshape.ShapeError, match="traced for sizes where"):
            anyshape.interpret(program, np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "condition",
    [
        lambda n, k: math.ceil(n / 4) > 2,
        lambda n, k: n & 3 == 0 and n | 1 != k and n >> 1 > 3,
        lambda n, k: n / k > 1.5,
        lambda n, k: int(n * 0.5) == 6,
        lambda n, k: n**0.5 > 3 and 2**n > 9 * k and round(n / 5) > 1,
        lambda n, k: abs(n - 20) > 5 and (n / 4).is_integer(),
    ],
)
def test_every_guard_is_checked(tmp_path, condition):
    def function(x):
        return x + 1 if condition(*x.shape) else x - 1

    exported = export(function, torch.ones(12, 6), _0=Dim.AUTO, _1=Dim.AUTO)
    torch.export.save(exported, path := tmp_path / "m.pt2")
    for run in (anyshape.compile(anyshape.load(source)) for source in (exported, path)):
        for shape in [(n, k) for n in range(2, 33) for k in (2, 6, 13)]:
            if condition(*shape):
                assert run(np.ones(shape, np.float32))[0].min() == 2
                continue
            with pytest.raises(anyshape.ShapeError, match="for sizes"):
                run(np.ones(shape, np.float32))


def test_a_guard_on_an_integer_argument():
    model = type("M", (nn.Module,), {"forward": lambda _, x, n: x + n if n > 4 else x - n})()
    exported = torch.export.export(model, (torch.ones(2), 8), dynamic_shapes=[None, Dim.DYNAMIC])
    run, x = anyshape.compile(anyshape.load(exported)), np.ones(2, np.float32)
    assert run(x, 5)[0].tolist() == [6, 6]
    with pytest.raises(anyshape.ShapeError, match="traced for sizes where"):
        run(x, 4)


def test_a_guard_that_cannot_be_checked_is_refused():
    exported = export(
        lambda x: x + (1 if torch._sym_cos(x.shape[0]) > 0 else 2), torch.ones(6), _0=Dim.AUTO
    )
    with pytest.raises(anyshape.UnsupportedError, match=r"math\.cos.*cannot be checked"):
        anyshape.load(exported)


@pytest.mark.parametrize("axes", [(), (0,), ((0, 1),)])
def test_a_squeeze_that_a_size_of_one_would_change(axes):
    exported = export(lambda x: x.squeeze(*axes).softmax(0), torch.ones(8, 3), _0=Dim.DYNAMIC)
    run = anyshape.compile(anyshape.load(exported))
    assert run(np.ones((2, 3), np.float32))[0].tolist() == [[0.5] * 3] * 2
    with pytest.raises(anyshape.ShapeError, match=r"axis 0 of .* is not 1"):
        run(np.ones((1, 3), np.float32))


def test_a_derived_size_keeps_its_form():
    run = anyshape.compile(anyshape.load(export(lambda x: x + 1, torch.ones(6), _0=2 * Dim("n"))))
    assert run(np.ones(4, np.float32))[0].tolist() == [2] * 4
    with pytest.raises(anyshape.ShapeError, match="is 5"):
        run(np.ones(5, np.float32))


def test_the_page_on_pytorch():
    names = check_python("".join(blocks("docs/pytorch.md", "python")))
    np.testing.assert_array_equal(names["y"][0], names["model"].bias.detach())


def test_sizes_outside_the_exported_range_are_refused():
    exported = export(lambda x: x + 1, torch.ones(5), _0=Dim("n", min=4, max=8))
    executable = anyshape.compile(anyshape.load(exported))
    assert executable(np.ones(8, np.float32))[0].tolist() == [2] * 8
    for size, message in [(3, "from 4"), (9, "up to 8")]:
        with pytest.raises(anyshape.ShapeError, match=f"exported for sizes {message}"):
            executable(np.ones(size, np.float32))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.lgamma().exp().digamma(), "aten.digamma.default, aten.lgamma.default"),
        (lambda x: x.add_(1) * 2, "changes x in place"),
        (lambda x: x.to(torch.complex64), "element type torch.complex64"),
    ],
)
def test_what_is_not_supported_is_named(function, message):
    with pytest.raises(anyshape.UnsupportedError, match=re.escape(message)):
        anyshape.load(export(function, torch.ones(4)))


def test_other_things_are_refused(tmp_path):
    (tmp_path / "text.pt2").write_text("not a program")
    torch.save({"weight": torch.ones(2)}, tmp_path / "weights.pt2")
    for name in ("text.pt2", "weights.pt2", "missing.pt2"):
        with pytest.raises(anyshape.ModelError, match=name):
            anyshape.load(tmp_path / name)
    with pytest.raises(anyshape.ModelError, match="not Linear"):
        anyshape.load(nn.Linear(2, 2))


class StaticCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.arange(48.0).reshape(2, 8, 3))
        self.register_buffer("calls", torch.tensor(5))

    def forward(self, x, at):
        self.rows.index_copy_(1, at, x)
        self.calls += 1
        return self.rows.sum(1) * self.calls


def test_buffers_that_change_become_state(tmp_path):
    model, count = StaticCache(), Dim("count", max=8)
    example = torch.ones(2, 2, 3), torch.tensor([0, 1])
    exported = torch.export.export(StaticCache(), example, dynamic_shapes=({1: count}, {0: count}))
    torch.export.save(exported, tmp_path / "m.pt2")
    assert main(["import", str(tmp_path / "m.pt2"), "-o", str(tmp_path / "m.mlir")]) in (0, None)
    anyshape.compile(anyshape.load(tmp_path / "m.mlir")).save(tmp_path / "m.anyshape")
    exe = anyshape.load_executable(tmp_path / "m.anyshape")
    assert [x.mode for x in exe._image.state.states] == ["overwritten", "carried"]
    session = exe.session()
    for at in ([3], [7, 0, 2], [3, 4]):
        inputs = torch.randn(2, len(at), 3), torch.tensor(at)
        np.testing.assert_allclose(*session(*(x.numpy() for x in inputs)), model(*inputs), 1e-5)


class _Tied(torch.nn.Module):
    """Its weights are shared, in another order, or a part of another."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(300, 128), torch.nn.Linear(128, 300)
        self.head.weight = self.embedding.weight
        self.turned = torch.nn.Parameter(torch.randn(200, 128).T)
        self.part = torch.nn.Parameter(torch.randn(400, 128)[200:])
        self.register_buffer("halves", torch.randn(300, 128).bfloat16())

    def forward(self, ids):
        x = self.embedding(ids) + self.halves[ids]
        return self.head(x @ self.turned @ self.part / 200)


def test_a_large_file_keeps_its_weights_until_they_are_packed(tmp_path, monkeypatch):
    monkeypatch.setattr("anyshape.frontend.torch.exported.MIN_DEFERRED", 0)
    model, ids, path = _Tied().eval(), torch.tensor([0, 299, 7]), tmp_path / "modèle.pt2"
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(torch.export.export(model, (ids,)), path)
    program = anyshape.load(path)
    left = {k for k in program.weights if isinstance(unread(program.weights, k), FileArray)}
    assert "halves" in left and left & {"head.weight", "embedding.weight"} and "turned" not in left
    (found,) = anyshape.compile(program)(ids.numpy())
    np.testing.assert_allclose(found, model(ids).detach().numpy(), rtol=1e-4, atol=1e-3)
    path.write_bytes(b"")
    with pytest.raises(anyshape.ModelError, match="has changed since it was loaded"):
        anyshape.compile(program)
