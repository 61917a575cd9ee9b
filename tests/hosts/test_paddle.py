"""Paddle's layers, `to_static` and Paddle Inference, against Paddle itself."""

import copy
from types import SimpleNamespace

import anyshape
import numpy as np
import pytest
from pages import blocks, check_python

paddle = pytest.importorskip("paddle")
pytestmark = pytest.mark.filterwarnings("ignore:When training")

from anyshape.paddle import inference, to_static  # noqa: E402

nn, InputSpec = paddle.nn, paddle.static.InputSpec


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The programs that have been compiled."""
    paddle.seed(0)
    seen, real = [], anyshape.compile

    def counting(program, **options):
        seen.append(program)
        return real(program, **options)

    counting.__wrapped__ = real
    monkeypatch.setattr("anyshape.api.compile", counting)
    return seen


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.array(found), np.array(expected), tolerance, tolerance)


def variable(*shape):
    x = paddle.randn(shape)
    x.stop_gradient = False
    return x


class Heads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.used, self.spare, self.factor = nn.Linear(4, 3), nn.Linear(4, 3), 2.0
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x, shift=0):
        self.calls = self.calls + 1
        return {"z": self.used(x) * self.factor + shift, "a": (self.spare(x).log(), None, "text")}


def test_a_batch_norm_trains_at_changing_sizes_from_one_compile(compiles):
    eager = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1D(3, momentum=0.7), nn.Tanh())
    fast = to_static(copy.deepcopy(eager))
    for rows in (5, 2, 9):
        x, weights = paddle.randn([rows, 4]), paddle.randn([rows, 3])
        for model in (eager, fast):
            (model(x) * weights).sum().backward()
    for found, expected in zip(fast.parameters(), eager.parameters()):
        close(found, expected)
        assert (found.grad is None) == (expected.grad is None)
        if expected.grad is not None:
            close(found.grad, expected.grad, 1e-4)
    assert len(compiles) == 2  # Forward and backward.
    close(fast(x[:1]), eager(x[:1]))
    eager.eval(), fast.eval()
    close(fast(x), eager(x))


def test_structure_buffers_and_unused_outputs():
    eager, x = Heads(), variable(3, 4)
    fast = to_static(copy.deepcopy(eager))
    found, expected = fast(x, shift=1), eager(x, shift=1)
    assert list(found) == ["z", "a"] and found["a"][1:] == (None, "text")
    close(found["z"], expected["z"])
    close(*(paddle.grad(y["z"].sum(), x)[0] for y in (found, expected)))
    fast(x, shift=1)["z"].sum().backward()
    assert fast.spare.weight.grad is None and fast.calls.item() == 2


def test_every_change_of_a_layer_is_followed(compiles):
    fast, x = to_static(Heads()), paddle.randn([2, 4])

    def check():
        close(fast(x)["z"], fast.used(x) * fast.factor)

    with paddle.no_grad():
        check()
        fast.used.weight.set_value(paddle.randn([4, 3]))
        check()
        fast.used.bias = fast.create_parameter([3])
        check()
        assert len(compiles) == 1
        fast.factor = 3.0
        check()
        fast.used = nn.Linear(4, 3)
        check()
        other = copy.deepcopy(fast)
        other.used.weight.set_value(paddle.zeros([4, 3]))
        close(other(x)["z"], np.zeros((2, 3)))


SHIFT = 0.0


def shifted(x):
    return x + SHIFT


def test_globals_closures_and_fields_are_followed(compiles, monkeypatch):
    held, given = SimpleNamespace(factor=2.0, unread=0), SimpleNamespace(factor=1.0)
    power, table = 1, np.ones(4, np.float32)

    class Scaled(nn.Layer):
        offset = 0.0

        def __init__(self):
            super().__init__()
            self.settings = held

        def forward(self, x, more):
            y = shifted(x) ** power * self.settings.factor * more.factor
            return y * paddle.to_tensor(table) + self.offset

    monkeypatch.setitem(globals(), "factor", 0)
    eager, compiled, x = Scaled(), to_static(Scaled()), paddle.rand([3, 4])

    def compiles_so_far():
        for _ in range(2):
            close(compiled(x, given), eager(x, given))
        return len(compiles)

    assert compiles_so_far() == 1
    held.unread = globals()["factor"] = 1
    assert compiles_so_far() == 1
    power = 2
    assert compiles_so_far() == 2
    monkeypatch.setitem(globals(), "SHIFT", 3.0)
    assert compiles_so_far() == 3
    held.factor, given.factor = 5.0, 1.0
    assert compiles_so_far() == 4
    given.factor = -1.0
    assert compiles_so_far() == 5
    table[2] = 7
    assert compiles_so_far() == 6
    Scaled.offset = 1.0
    assert compiles_so_far() == 7


def test_a_weight_that_a_hook_computes(compiles):
    eager, compiled = (nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 3))) for _ in range(2))
    compiled.set_state_dict(eager.state_dict())
    to_static(compiled)
    for rows in (1, 5):
        x = paddle.randn([rows, 4])
        for model in (eager, compiled):
            model(x).square().sum().backward()
        for found, expected in zip(compiled.parameters(), eager.parameters()):
            close(found.grad, expected.grad)
    assert len(compiles) == 2


def test_dropout_follows_the_seed_and_keeps_its_mask_for_the_gradient():
    layer, x = nn.Dropout(0.5), paddle.ones([200])
    x.stop_gradient, fast = False, to_static(lambda x: layer(x))
    paddle.seed(3)
    first, second = fast(x), fast(x)
    paddle.seed(3)
    assert (fast(x) == first).all() and (second != first).any()
    close(paddle.grad(first.sum(), x)[0], first)
    layer.eval()
    close(fast(x), x)


@to_static
def branching(x):
    if x.sum() > 0:
        return x * x
    return -x


def test_control_flow_and_sizes_in_code_that_paddle_does_not_convert(compiles):
    for values, slopes in (([1.0, 2.0], [2, 4]), ([-1.0, 0.0, 1.0], [-1, -1, -1])):
        x = paddle.to_tensor(values, stop_gradient=False)
        close(paddle.grad(branching(x).sum(), x)[0], slopes)
    assert len(compiles) == 2
    mean = to_static(lambda x: x.sum() / x.shape[0])
    assert [mean(paddle.ones([n])).item() for n in (3, 7)] == [1, 1]


def test_a_write_to_an_argument_reaches_the_caller():
    @to_static
    def clear(x):
        x[0] = 0
        return x.sum()

    x = paddle.ones([3])
    assert clear(x).item() == 2 and x.tolist() == [0, 1, 1]


def test_bf16_and_strided_tensors():
    x = paddle.arange(6).reshape([2, 3]).astype("bfloat16").T[1:]
    y = to_static(lambda x: x + x)(x)
    assert y.dtype == paddle.bfloat16 and y.astype("float32").tolist() == [[2, 8], [4, 10]]
    total = to_static(lambda x: x.sum())(y.astype("bfloat16"))
    assert total.shape == [] and total.astype("float32").item() == 24


def test_refusals():
    square, x = to_static(lambda x: x * x), variable(3)
    with pytest.raises(Exception, match="create_graph=True is not supported"):
        paddle.grad(square(x).sum(), x, create_graph=True)
    total = square(x).sum()
    close(paddle.grad(total, x, retain_graph=True)[0], 2 * x)
    total.backward(retain_graph=True)
    with pytest.raises(Exception, match="only once"):
        total.backward()
    y = square(middle := x * 1)
    middle.scale_(2.0)
    with pytest.raises(Exception, match="changed in place"):
        y.sum().backward()
    with pytest.raises(anyshape.ModelError, match="Paddle cannot trace this"):
        to_static(lambda x: x.numpy())(x)
    with pytest.raises(anyshape.InputError, match="there is no option 'thread'"):
        to_static(nn.ReLU(), thread=1)
    with pytest.raises(anyshape.InputError, match="input_spec must be a list"):
        anyshape.load(nn.ReLU())
    assert paddle.in_dynamic_mode()


@pytest.mark.parametrize("wrap", [None, paddle.jit.to_static, to_static])
def test_load_takes_a_live_layer(wrap):
    layer, x, spec = nn.Linear(4, 3), paddle.randn([5, 4]), [InputSpec([None, 4])]
    layer.register_forward_post_hook(lambda layer, inputs, y: y + 1)
    expected = layer(x)
    program = anyshape.load(wrap(layer, spec)) if wrap else anyshape.load(layer, input_spec=spec)
    layer.weight.set_value(paddle.zeros([4, 3]))
    close(anyshape.interpret(program, input=x.numpy())[0], expected)


def predict(predictor, x):
    handle = predictor.get_input_handle(predictor.get_input_names()[0])
    handle.reshape(x.shape)
    handle.copy_from_cpu(x)
    predictor.run()
    return {k: predictor.get_output_handle(k).copy_to_cpu() for k in predictor.get_output_names()}


def test_inference_is_paddles(tmp_path):
    layer = to_static(nn.Linear(4, 3).eval())
    paddle.jit.save(layer, str(tmp_path / "é m"), [InputSpec([2, 4], name="x")])
    files = str(tmp_path / "é m.json"), str((tmp_path / "é m.pdiparams").rename(tmp_path / "w"))
    predictors = []
    for module in (paddle.inference, inference):
        config = module.Config(*files)
        config.disable_glog_info()
        config.disable_onednn()
        config.set_cpu_math_library_num_threads(1)
        predictors.append(module.create_predictor(config))
    theirs, ours = predictors
    for rows, predictor in ((2, ours), (7, ours.clone())):
        x = paddle.randn([rows, 4])
        found, expected = predict(predictor, x.numpy()), predict(theirs, x.numpy())
        assert list(found) == list(expected)
        close(*found.values(), *expected.values())
    assert ours.get_output_handle(*found).shape() == [2, 3]
    close(*ours.run([x]), *expected.values())
    with pytest.raises(anyshape.InputError, match='"x" has no value yet'):
        ours.clone().run()
    with pytest.raises(anyshape.UnsupportedError, match="enable_tensorrt_engine"):
        config.enable_tensorrt_engine()
    with pytest.raises(anyshape.ModelError, match="absent"):
        inference.create_predictor(inference.Config(files[0], tmp_path / "absent"))


def test_the_page():
    check_python("".join(blocks("docs/paddle.md", "python")))
