"""`torch.compile(backend="anyshape")` behaves as eager PyTorch does."""

import gc
import warnings
import weakref

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(
        model, backend="anyshape", dynamic=True, options={"strict": True} | options
    )


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def check(function, *cases, **options):
    """Each case is a tuple of arguments. All go through the first one's compile."""
    fast = compiled(function, **options)
    for n, args in enumerate(cases):
        with torch.compiler.set_stance("fail_on_recompile" if n else "default"):
            assert_same(fast(*args), function(*args))
    return fast


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(16, 16)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(-1, (8, 4)).transpose(1, 2)
        q, k, v = heads.split([4, 2, 2], 1)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return x + F.gelu(self.out(y.transpose(1, 2).flatten(2)))


@torch.no_grad()
def test_one_compile_serves_every_size():
    check(Block(), *[(torch.randn(b, n, 16),) for b, n in [(2, 5), (3, 33), (7, 2)]])


def test_gradients():
    model = nn.Sequential(nn.Linear(6, 4), nn.Tanh())
    fast = compiled(model)
    for x in (torch.randn(batch, 6, requires_grad=True) for batch in (3, 9)):
        leaves = [x, *model.parameters()]
        assert_same(*(torch.autograd.grad(run(x).sum(), leaves) for run in (fast, model)))


@torch.no_grad()
def test_changed_weights_are_honoured(monkeypatch):
    from anyshape.driver import compiler

    rebind, packs = compiler.rebind, []
    monkeypatch.setattr(compiler, "rebind", lambda *args: packs.append(1) or rebind(*args))
    model, x = nn.Sequential(nn.Linear(200, 24), nn.BatchNorm1d(24)).eval(), torch.randn(3, 200)
    fast = check(model, (x,), (torch.randn(5, 200),))
    assert not packs
    changes = [
        lambda w: w[7, 11].add_(1),
        lambda w: w.data.mul_(2),
        lambda w: setattr(w, "data", torch.randn(24, 200) / 10),
        lambda w: model[0].bias.data[5].add_(1),
        lambda w: setattr(model[0], "weight", nn.Parameter(w + 1)),
        lambda w: model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()}),
        lambda w: model[1].running_var.mul_(3),
    ]
    for change in changes:
        before = fast(x)
        change(model[0].weight)
        assert not torch.allclose(before, model(x))
        assert_same(fast(x), model(x))


@torch.no_grad()
def test_unpacked_weights_see_every_write():
    model, x = nn.Linear(200, 24), torch.randn(3, 200)
    fast = check(model, (x,), pack_weights=False)
    model.weight.detach().numpy()[7, 11] += 1
    assert_same(fast(x), model(x))


@torch.no_grad()
def test_modules_share_code_and_keep_their_own_weights():
    layers, x = [nn.Linear(40, 24) for _ in range(3)], torch.randn(3, 40)
    check(lambda layer, x: layer(x), *[(layer, x) for layer in layers * 2])
    storage = weakref.ref(layers.pop().weight.untyped_storage())
    gc.collect()
    assert storage() is None


@torch.no_grad()
def test_a_changed_float_attribute_is_honoured():
    class Annealed(nn.Module):
        def forward(self, x):
            return x / self.temperature

    model, x = nn.Sequential(Annealed(), nn.LayerNorm(6, eps=1.0)), torch.randn(3, 6)
    fast = compiled(model)
    for step in range(4):
        model[0].temperature = 2.0 + step
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            assert_same(fast(x), model(x))
    model[1].eps = 0.5
    assert_same(fast(x), model(x))


def test_numbers_as_arguments_and_results():
    def function(x, count, factor):
        return x.repeat(count, 1) * factor + count, x.shape[0] * count

    check(function, (torch.randn(3, 4), 2, 0.5), (torch.randn(5, 6), 7, -3.0))


def test_layouts_and_aliases_are_those_of_eager():
    def function(x, y):
        doubled = x * 2
        return doubled, doubled[1:], x.mT, y + 1, y.clone(), y.clone()

    x, y = torch.randn(3, 4, 5).permute(2, 0, 1), torch.randn(6, 8).bfloat16()
    doubled, part, view, _, first, second = found = check(function, (x, y))(x, y)
    assert [z.stride() for z in found] == [z.stride() for z in function(x, y)]
    assert part.data_ptr() == doubled[1:].data_ptr()
    assert view.data_ptr() == x.data_ptr()
    assert len({y.data_ptr(), first.data_ptr(), second.data_ptr()}) == 3


def test_inputs_are_changed_in_place():
    def function(cache, x):
        cache[:, : x.shape[1]] += x
        return cache.sum(1)

    x, caches = torch.randn(3, 4), [torch.ones(3, 9), torch.ones(3, 9)]
    assert_same(compiled(function)(caches[0], x), function(caches[1], x))
    assert_same(*caches)


def with_unsupported_op(x):
    return torch.lgamma(torch.lgamma(x.exp()).T.abs() + 1).sum(0)


def test_an_unsupported_op_runs_in_eager_with_one_warning():
    with warnings.catch_warnings(record=True, action="always") as seen:
        check(with_unsupported_op, (torch.randn(3, 4),), (torch.randn(5, 9),), strict=False)
    ours = [str(x.message) for x in seen if "anyshape" in str(x.message)]
    assert ours == ["anyshape does not support aten.lgamma.default; left to eager PyTorch"]


def test_an_unsupported_op_is_an_error_in_strict_mode():
    with pytest.raises(Exception, match=r"UnsupportedError: .* aten\.lgamma"):
        compiled(with_unsupported_op)(torch.randn(3, 4))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="there is no option 'fast'"):
        compiled(lambda x: x + 1, fast=True)(torch.ones(2))


def test_sizes_from_data():
    def function(x):
        kept = x[x > 0]
        return kept * kept.sum().item(), torch.arange(kept.shape[0])

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        check(function, (torch.randn(7),), (torch.randn(30),), (-torch.ones(4),))
