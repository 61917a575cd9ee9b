"""`torch.compile(backend="anyshape")` behaves as eager PyTorch does."""

import gc
import warnings
import weakref

import anyshape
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


COUNTED_WRITES = [
    lambda model: model[0].weight[7, 11].add_(1),
    lambda model: setattr(model[0].weight, "data", torch.randn(64, 200) / 10),
    lambda model: setattr(model[0], "weight", nn.Parameter(model[0].weight + 1)),
    lambda model: model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()}),
    lambda model: model[1].running_var.mul_(3),
]
HIDDEN_WRITES = [
    lambda model: model[0].weight.data[7, 11].add_(1),
    lambda model: model[0].bias.data[5].add_(1),
    lambda model: model[0].weight.detach().numpy()[33, 100:101].fill(5),
    lambda model: model[1].running_mean.data[3].add_(1),
]


@pytest.mark.parametrize("options", [{}, {"pack_weights": True}])
@torch.no_grad()
def test_changed_weights_are_honoured(options):
    model, x = nn.Sequential(nn.Linear(200, 64), nn.BatchNorm1d(64)).eval(), torch.randn(5, 200)
    fast = check(model, (x,), (torch.randn(3, 200),), **options)
    for write in COUNTED_WRITES if options else HIDDEN_WRITES + COUNTED_WRITES:
        before = fast(x)
        write(model)
        assert not torch.allclose(before, model(x))
        assert_same(fast(x), model(x))


@pytest.mark.parametrize("packed", [False, True])
@torch.no_grad()
def test_weights_in_another_order_in_memory(packed):
    model = nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last)
    check(model, (torch.randn(2, 4, 5, 7),), (torch.randn(3, 4, 9, 6),), pack_weights=packed)


@pytest.mark.parametrize("packed", [False, True])
@torch.no_grad()
def test_modules_share_code_and_keep_their_own_weights(packed):
    layers, x = [nn.Linear(40, 24) for _ in range(3)], torch.randn(3, 40)
    check(lambda layer, x: layer(x), *[(layer, x) for layer in layers * 2], pack_weights=packed)
    storage = weakref.ref(layers.pop().weight.untyped_storage())
    gc.collect()
    assert storage() is None


@pytest.mark.parametrize("packed", [False, True])
@torch.no_grad()
def test_all_tensors_can_still_be_resized(packed):
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        results = compiled(lambda x: (layer(x), x[x > 0]), pack_weights=packed)(x)
    for tensor in (x, *results, *layer.parameters()):
        tensor.untyped_storage().resize_(4096)
        assert tensor.untyped_storage().nbytes() == 4096


def test_a_result_in_any_layout_can_be_changed_in_place():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).requires_grad_()
    compiled(lambda x: x * 2)(x).relu_().sum().backward()
    assert_same(x.grad, 2.0 * (x > 0))


def test_casts_are_those_of_eager():
    names = "uint8 int8 int16 int32 int64 uint16 uint64 bool float16 bfloat16"
    sizes = [0.9, 1, 127.5, 256, 300, 70000.5, 3e9, 1e19, 1e30, 1 + 2**-8 + 2**-30, float("inf")]
    x = torch.tensor([*sizes, *(-n for n in sizes), float("nan")], dtype=torch.float64)

    def function(*xs):
        return [x.to(getattr(torch, name)) for x in xs for name in names.split()]

    xs = x, x.float(), x.half()
    torch.testing.assert_close(
        compiled(function)(*xs), function(*xs), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: F.cross_entropy(x, n - 1),
        lambda x, n: x.gather(0, n[:, None] - 1),
        lambda x, n: x.index_select(0, n - 1),
        lambda x, n: x.scatter(0, n[:, None] - 1, 5.0),
        lambda x, n: x.index_add(0, n - 1, x),
        lambda x, n: x.index_copy(0, n - 1, x),
        lambda x, n: F.embedding(n - 1, x),
        lambda x, n: F.one_hot(n - 1, 3),
        lambda x, n: F.binary_cross_entropy(2 - n.float(), x[0].sigmoid()),
        lambda x, n: x[3 - n],
        lambda x, n: (7 // n, n),
        lambda x, n: (7 % n, n),
        lambda x, n: n.fmod(n),
        lambda x, n: n.div(n, rounding_mode="trunc"),
    ],
)
def test_the_errors_of_eager_are_raised(function):
    x, good, bad = torch.randn(3, 3), torch.tensor([1, 2, 2]), torch.tensor([1, 0, 2])
    fast = check(function, (x, good))
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x, bad)
    with pytest.raises(expected.type) as found:
        fast(x, bad)
    assert isinstance(found.value, anyshape.ExecutionError)


def test_a_variance_does_not_cancel():
    check(lambda x: x.var(1), (1e7 + torch.arange(8.0).view(2, 4),))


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


@pytest.mark.parametrize(
    ("options", "error"),
    [({"precision": "bf16"}, 0.01), ({"weights": "int8"}, 0.02), ({"weights": "int4"}, 0.2)],
)
def test_narrow_options(options, error):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(96, 128), torch.nn.GELU(), torch.nn.Linear(128, 70))
    compiled = torch.compile(
        model,
        backend="anyshape",
        dynamic=True,
        options=options | {"pack_weights": "precision" in options},
    )
    with torch.no_grad():
        for rows in (2, 9, 40):
            x = torch.randn(rows, 96)
            assert 1e-4 < (compiled(x) - model(x)).norm() / model(x).norm() < error
            model[0].weight.mul_(-1)


def test_random_ops_follow_torchs_seed():
    def draws(x):
        kept = torch.nn.functional.dropout(x + 1, 0.25)
        noise = (
            torch.randn_like(x),
            torch.rand(x.shape),
            torch.normal(x, 2.0),
            torch.bernoulli(x + 0.3),
        )
        return (
            kept,
            *noise,
            torch.randint(3, 9, x.shape),
            x.clone().uniform_(2, 4),
            x.clone().exponential_(),
        )

    compiled = torch.compile(draws, backend="anyshape", options={"strict": True})
    x, runs = torch.zeros(50_000), []
    for seed in 0, 1, 0:
        torch.manual_seed(seed)
        runs.append(compiled(x))
    for first, other, again, eager in zip(*runs, draws(x)):
        assert torch.equal(first, again) and not torch.equal(first, other)
        torch.testing.assert_close(
            *(torch.std_mean(y.float()) for y in (first, eager)), rtol=0, atol=0.05
        )
