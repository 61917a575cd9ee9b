"""Each family of PyTorch ops matches eager at several sizes, from one compile."""

import math

import anyshape
import pytest
from anyshape.driver import pipeline

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

SIZES = [(6, 9), (5, 35), (17, 20)]
FAMILIES = {}


def family(function):
    """`function` takes two f32 matrices and one of digits, all of one shape."""
    FAMILIES[function.__name__] = function
    return function


def each(names, *args, home=torch):
    return [getattr(home, name)(*args) for name in names.split()]


@family
def functions(x, y, n):
    names = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor frac log"
    names += (
        " log10 log1p log2 neg reciprocal round rsqrt sign signbit sin sinh sqrt tan tanh trunc"
    )
    corners = torch.where(n < 2, x / n, torch.where(n == 2, x * 0, x * 10.0 ** (n - 6)))
    wide = each("asinh acosh sinh cosh isnan isinf isfinite nan_to_num", corners)
    return each(names, x), wide, each("sqrt sigmoid", n), each("atan2 fmax fmin", corners, y.log())


@family
def activations(x, y, n):
    names = (
        "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu"
    )
    names += " relu6 selu silu softplus softshrink softsign tanhshrink"
    return each(names, x * 3, home=F), F.gelu(x, approximate="tanh"), x.clamp(y, None)


@family
def arithmetic(x, y, n):
    names = "add sub mul div fmod remainder floor_divide maximum minimum eq ne lt le gt ge copysign"
    mixed = [each(names, *pair) for pair in [(x, y), (n - 4, n[:1] + 1), (x, n + 1)]]
    bits = each("bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor", n, n // 2)
    powers = x.abs() ** y, x**3, 2**x, n**2, x.div(y, rounding_mode="trunc"), x.add(y, alpha=2)
    return mixed, bits, powers, ~n, n << n, -n >> 2, x.view(torch.int32), x.masked_fill(n > 4, 7)


@family
def reductions(x, y, n):
    names = "sum mean prod amax amin argmax argmin var std logsumexp cumsum cumprod softmax"
    paired = [tuple(pair) for pair in each("max min cummax cummin", n, 1)]
    order = tuple(n.sort(dim=0, descending=True, stable=True)), tuple(x.topk(3))
    norms = x.norm(dim=1), x.norm(1), torch.cdist(x, y, 3), F.log_softmax(x, 0)
    return each(names, x, 1), each("sum max min any all argmax", n), paired, order, norms


@family
def movement(x, y, n):
    changed = x.clone()
    changed[1:, ::2], changed[0] = y[1:, ::2], 5
    changed.diagonal(1).zero_()
    padded = [F.pad(x[None], (2, 1, 1, 3), mode) for mode in ("reflect", "replicate", "circular")]
    views = (
        x.T,
        x[2:-1, ::3],
        x[:, -1],
        x.unfold(1, 3, 2),
        x.diagonal(-1),
        x[None].expand(2, -1, -1),
    )
    made = torch.arange(x.shape[1]), torch.eye(x.shape[0]), torch.linspace(0, 1, 7)
    joined = torch.cat([x, n], 1), torch.stack([x, y]), x.repeat(2, 1), x.flip(0), x.roll(2, 1)
    parts = x.split([1, x.shape[1] - 1], 1), (x + 1).as_strided((2, 3), (1, 2), 1) * 2
    return changed, padded, [v + 1 for v in views], made, joined, parts, x.tril(), x.triu(1)


@family
def indexing(x, y, n):
    rows, columns = n % x.shape[0], n % x.shape[1]
    cube, bags = x[:, None] * y.new_ones(3, 1), torch.arange(x.shape[0]) * 2
    read = x[rows], x[rows, columns], cube[rows[0], :, columns[0]], x.gather(1, columns)
    written = [x.scatter_reduce(1, columns, y, how) for how in ("sum", "prod", "mean", "amax")]
    written += x.index_put((rows, columns), y, True), x.index_add(0, rows[:, 0], y)
    written += x.masked_scatter(n > 4, y), x.scatter(1, columns, 2.0)
    pooled = [F.embedding_bag(rows.flatten(), x, bags, mode=how) for how in ("sum", "mean", "max")]
    sized = x[n > 4], n.nonzero(), x.masked_select(n < 3), x.repeat_interleave(n[:, 0], 0)
    return read, written, pooled, sized, F.embedding(rows, x), x.index_select(1, columns[0])


@family
def products(x, y, n):
    cube = torch.stack([x, y])
    whole = x @ y.T, cube @ y.T, cube @ cube.mT, x @ y[0], F.linear(cube, y, x[:, 0]), n @ n.T
    heads = torch.stack([cube, cube * 2]).flatten(0, 1)
    whole += tuple(torch.baddbmm(z, heads, heads.mT, beta=2) for z in (heads[..., :1], x[:, 0]))
    return whole, torch.addmm(x[:, 0], x, y.T, beta=2, alpha=3), torch.einsum("bij,kj->bk", cube, y)


@family
def attention(x, y, n):
    q = torch.stack([x, y, x - y, x * y])[None]
    seen = (n[:, :1] > n[:, 0]).contiguous()  # The row of the lowest digit sees nothing.
    masks = None, seen, torch.where(seen, y[:, 0], -math.inf)
    masked = [F.scaled_dot_product_attention(q, q.flip(1), q + 1, mask) for mask in masks]
    grouped = F.scaled_dot_product_attention(
        q, q[:, :2], q[:, 2:], seen, scale=0.3, enable_gqa=True
    )
    return masked, grouped, F.scaled_dot_product_attention(q[0], q[0], q[0], is_causal=True)


@family
def images(x, y, n):
    image = torch.stack([x, y, x - y, x * y])[None]
    weight = torch.arange(72.0).sin().reshape(4, 2, 3, 3)
    convolved = F.conv2d(image, weight, weight[:, 0, 0, 0], 2, 1, groups=2)
    convolved = convolved, F.conv_transpose2d(image, weight, stride=2, output_padding=1)
    pooled = F.max_pool2d(image, 3, 2, 1, return_indices=True), F.adaptive_avg_pool2d(image, 1)
    pooled += F.avg_pool2d(image, 3, 2, 1, count_include_pad=False), F.pixel_shuffle(image, 2)
    resized = [F.interpolate(image, None, 2, how) for how in ("nearest", "bilinear", "bicubic")]
    norms = F.group_norm(image, 2), F.instance_norm(image), F.normalize(image)
    last = image.permute(0, 2, 3, 1)
    return convolved, pooled, resized, norms, F.layer_norm(last, [4]), F.rms_norm(last, [4])


def operands(*shape):
    return torch.randn(shape), torch.randn(shape), torch.randint(0, 10, shape)


def assert_same(found, expected):
    found, expected = map(torch.utils._pytree.tree_leaves, (found, expected))
    found = list(map(torch.as_tensor, found))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.mark.parametrize("name", FAMILIES)
def test_compile(name):
    function = FAMILIES[name]
    options = {"backend": "anyshape", "dynamic": True, "fullgraph": True}
    compiled = torch.compile(function, options={"strict": True}, **options)
    for size in SIZES:
        with torch.compiler.set_stance("default" if size == SIZES[0] else "fail_on_recompile"):
            args = operands(*size)
            assert_same(compiled(*args), function(*args))


def exported(function, args, axes):
    module = type("Function", (nn.Module,), {"forward": staticmethod(function)})()
    free = [dict.fromkeys(axes, torch.export.Dim.AUTO)] * len(args)
    return anyshape.load(torch.export.export(module, args, dynamic_shapes=free))


@pytest.mark.parametrize("name", FAMILIES)
def test_export(name):
    executable = anyshape.compile(exported(FAMILIES[name], operands(*SIZES[0]), (0, 1)))
    for size in SIZES:
        args = operands(*size)
        assert_same(executable(*args), FAMILIES[name](*args))


def test_control_flow():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.exp, torch.abs, (x,))
        return torch.while_loop(lambda y: y.sum() < 100, lambda y: (y * 2,), (y,))

    executable = anyshape.compile(exported(function, (torch.ones(4),), [0]))
    for x in (torch.ones(3), -torch.ones(7), torch.full([1], 5.0)):
        assert_same(executable(x), function(x))


@pytest.mark.parametrize(
    ("whole", "pieces"),
    [
        (F.gelu, lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))),
        (
            lambda x: F.layer_norm(x, [16]),
            lambda x: (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt(),
        ),
        (
            lambda x: F.rms_norm(x, [16], eps=1e-5),
            lambda x: x * (x.pow(2).mean(-1, True) + 1e-5).rsqrt(),
        ),
        (
            lambda x: F.scaled_dot_product_attention(x, x, x),
            lambda x: (x @ x.mT / 4).softmax(-1) @ x,
        ),
    ],
    ids=["gelu", "layer norm", "rms norm", "attention"],
)
def test_pieces_make_one_kernel_as_the_whole_op_does(whole, pieces):
    x, passes = torch.randn(5, 2, 7, 16), [*pipeline.to_primitives(), *pipeline.cpu_optimisations()]
    for function in (whole, pieces):
        program = exported(lambda x: function(x), (x,), (0, 2))  # noqa: B023
        module = pipeline.run_passes(passes, program.module.clone())
        assert sum(op.name in ("cinn_op.group", "cinn_op.attention") for op in module.walk()) == 1
        assert_same(anyshape.compile(program)(x), whole(x))


def test_gradients_of_attention_and_norms():
    def function(x, scale, seen):
        heads = F.layer_norm(x, [16], scale).unflatten(-1, (4, 4)).transpose(1, 2)
        q, k, v = heads, heads[:, :2].cos(), F.gelu(heads[:, 2:])
        masked = F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)
        return F.scaled_dot_product_attention(masked, q, q, is_causal=True).square().sum()

    compiled = torch.compile(function, backend="anyshape", dynamic=True, options={"strict": True})
    for batch, length in [(2, 5), (3, 9)]:
        leaves = [torch.randn(shape, requires_grad=True) for shape in [(batch, length, 16), [16]]]
        seen = torch.ones(length, length, dtype=torch.bool).tril(-1)
        assert_same(*(torch.autograd.grad(f(*leaves, seen), leaves) for f in (compiled, function)))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@torch.no_grad()
def test_recurrent_layers(kind):
    model = kind(5, 7, num_layers=2, bidirectional=True, batch_first=True).eval()
    free = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)]
    traced = torch.export.export(model, (torch.randn(2, 3, 5),), dynamic_shapes=free)
    executable = anyshape.compile(anyshape.load(traced))
    for batch in (1, 2, 9):
        x = torch.randn(batch, 3, 5)
        assert_same(executable(x), model(x))


def test_training_a_network():
    def trained(prepare):
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
        model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
        run, optimizer = prepare(model), torch.optim.SGD(model.parameters(), 0.5)
        for batch in (2, 5, 3):
            optimizer.zero_grad()
            F.cross_entropy(run(torch.randn(batch, 3, 9, 12)), torch.arange(batch) % 3).backward()
            optimizer.step()
        return model.state_dict()

    settings = {"backend": "anyshape", "dynamic": True, "options": {"strict": True}}
    found = trained(lambda model: torch.compile(model, **settings))
    assert_same(found, trained(lambda model: model))


GRADIENTS = {
    "grouped convolution": lambda x, w: F.conv2d(x, w[:, :2], w[:, 0, 0, 0], 2, 1, 2, 2),
    "transposed convolution": lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1),
    "1-D convolution": lambda x, w: F.conv1d(x.flatten(2), w.flatten(2), padding=4),
    "pools": lambda x, w: F.avg_pool2d(F.max_pool2d(x * w.sum(), 3, 2, 1), 2, 1, 1, True, False),
    "adaptive pool": lambda x, w: F.adaptive_avg_pool2d(x * w.sum(), (3, 2)),
    "linear resize": lambda x, w: F.interpolate(x * w.sum(), scale_factor=2, mode="bilinear"),
    "nearest resize": lambda x, w: F.interpolate(x * w.sum(), scale_factor=3),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_of_layers(name):
    def function(x, w):
        return GRADIENTS[name](x, w).sin().sum()

    compiled = torch.compile(function, backend="anyshape", dynamic=True, options={"strict": True})
    for shape in [(2, 4, 7, 9), (3, 4, 12, 10)]:
        leaves = [torch.randn(x).div(3).requires_grad_() for x in (shape, (4, 4, 3, 3))]
        assert_same(*(torch.autograd.grad(f(*leaves), leaves) for f in (compiled, function)))
