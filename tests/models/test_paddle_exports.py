"""Programs that Paddle exports here and now: its writes in place, and its sizes."""

import anyshape
import numpy as np
import pytest
from harness import check, normal

paddle = pytest.importorskip("paddle")
F = paddle.nn.functional


class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(4, 2)
        self.register_buffer("count", paddle.zeros([1]))


def export(folder, forward, shape):
    model = type("Exported", (Model,), {"forward": forward})()
    model.eval()
    paddle.jit.save(model, prefix := str(folder / "m"), [paddle.static.InputSpec(shape, name="x")])
    return prefix


def assert_as_paddle(prefix, *inputs, **options):
    loaded = paddle.jit.load(prefix)
    results = [paddle.utils.flatten(loaded(paddle.to_tensor(x))) for x in inputs]
    cases = [([x], [y.numpy() for y in ys]) for x, ys in zip(inputs, results)]
    check(anyshape.load(prefix, **options), cases, 1e-4, 1e-4)


def test_the_linear_op_of_the_gpu_build(tmp_path, monkeypatch):
    def forward(self, x):
        return self.linear(x)

    with monkeypatch.context() as patch:
        patch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
        prefix = export(tmp_path, forward, [-1, -1, 4])
    assert "linear_v2" in (tmp_path / "m.json").read_text()
    assert_as_paddle(prefix, normal(1, 1, 4), normal(3, 5, 4))


def test_assignments_through_masks(tmp_path):
    def forward(self, x):
        y, z = x * 2, x * 3
        y[y > 0] = 0
        z[x[:, 0] > 0] = x[0]
        return y, z

    assert_as_paddle(export(tmp_path, forward, [-1, 4]), normal(1, 4), normal(9, 4))


def test_a_transposed_convolution_in_three_dimensions(tmp_path):
    def forward(self, x):
        w = x[:, :, :2, :3, :3]
        return F.conv3d_transpose(x, w, stride=2), F.conv3d_transpose(
            x, w, stride=2, output_size=[5, 8, 9]
        )

    assert_as_paddle(export(tmp_path, forward, [1, 1, 2, 3, 4]), normal(1, 1, 2, 3, 4))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resized_lengths_are_products_in_f64(tmp_path, mode):
    def forward(self, x):
        factors = paddle.to_tensor([1.0, 1.05])
        return [F.interpolate(x, scale_factor=s, mode=mode) for s in (1.1, 0.7, 1.15, factors)]

    inputs = [normal(1, 1, 3, n) for n in (4, 20, 90, 100, 170)]
    assert_as_paddle(export(tmp_path, forward, [1, 1, -1, -1]), *inputs)


def test_stated_sizes_override_declared_ones(tmp_path):
    def forward(self, x):
        return self.linear(x)

    program = anyshape.load(export(tmp_path, forward, [1, 4]), shapes={"x": ["batch", "width"]})
    assert str(program.inputs[0]) == "x: f32[batch, 4]"


def test_a_buffer_that_is_written_becomes_state(tmp_path):
    def forward(self, x):
        self.count[0] = self.count[0] + 1
        return x + self.count

    exe = anyshape.compile(anyshape.load(export(tmp_path, forward, [-1])))
    session = exe.session()
    assert [session(np.zeros(n, "f"))[0].tolist() for n in (1, 2, 1)] == [[1], [2, 2], [3]]
    with pytest.raises(anyshape.InputError, match="session"):
        exe(np.zeros(1, "f"))


def test_a_write_that_another_tensor_would_see_is_refused(tmp_path):
    def forward(self, x):
        y = x * 2
        z = y.detach()
        z[0] = 5
        return y + 1, z

    with pytest.raises(anyshape.UnsupportedError, match="the same memory"):
        anyshape.load(export(tmp_path, forward, [-1]))


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_export(tmp_path, bits):
    from paddle.nn.quant.format import LinearDequanter, LinearQuanter

    class Quantised(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            largest, scales = 2 ** (bits - 1) - 1, np.linspace(0.5, 2, 20, dtype="f")
            codes = np.random.default_rng(0).integers(-largest, largest, (40, 20)).astype("f")
            self.weight = self.create_parameter([40, 20])
            self.weight.set_value(codes)
            self.quantise, self.back = (
                x([3.0], 0.0, bit_length=bits) for x in (LinearQuanter, LinearDequanter)
            )
            self.weights = LinearDequanter(scales, 0 * scales, quant_axis=1, bit_length=bits)

        def forward(self, x):
            codes = self.quantise(x)
            return codes, paddle.matmul(self.back(codes), self.weights(self.weight))

    (model := Quantised()).eval()
    paddle.jit.save(model, str(tmp_path / "m"), [paddle.static.InputSpec([9, 40], "float32")])
    program = anyshape.load(tmp_path / "m.json")
    assert "accumulator = i32" in str(anyshape.run_passes(program, "to-primitives,cpu-optimise"))
    inputs = [2 * normal(9, 40, seed=seed) for seed in range(3)]  # Paddle needs a fixed shape.
    check(
        program, [([x], [y.numpy() for y in model(paddle.to_tensor(x))]) for x in inputs], atol=1e-4
    )
