"""What `jax.export` gives, once with symbolic sizes, against JAX at several sizes."""

import anyshape
import numpy as np
import pytest
from harness import assert_close, check, normal
from pages import blocks, check_python

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

import jax_models  # noqa: E402
from jax_models import exported  # noqa: E402

SIZES = [(1, 1, 1), (3, 5, 2), (2, 12, 9)]


def cases_of(function, program, sizes=SIZES):
    names = sorted({x for spec in program.inputs for d in spec.shape for x in symbols(d)})
    for values in sizes:
        at = dict(zip(names, values))
        inputs = []
        for seed, spec in enumerate(program.inputs):
            shape = [d if isinstance(d, int) else d.evaluate(at) for d in spec.shape]
            scale = 1 if spec.dtype.kind == "f" else 4
            inputs.append(
                np.asarray(normal(*shape, seed=seed) * scale)
                .astype("i" if scale > 1 else "f")
                .astype(spec.dtype)
            )
        yield inputs, list(map(np.asarray, jax.tree.leaves(jax.jit(function)(*inputs))))


def symbols(dim):
    return () if isinstance(dim, int) else dim.symbols


MODELS = {
    "transformer": jax_models.transformer,
    "cnn": jax_models.cnn,
    "rnn": jax_models.rnn,
}


@pytest.mark.parametrize("differentiated", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_models(name, differentiated):
    model = jax_models.gradient(MODELS[name]()) if differentiated else MODELS[name]()
    program = anyshape.load(exported(*model))
    given = {x for dim in program.inputs[0].shape for x in symbols(dim)}
    assert all(set(symbols(dim)) <= given for dim in program.outputs[0].shape)
    check(program, cases_of(model[0], program), 1e-3, 2e-4)


def convolved(x, w, **options):
    return lax.conv_general_dilated(x, w, **{"window_strides": (1,), "padding": "SAME"} | options)


FLOATS, WITH_INTEGERS = ["float32"], ["float32", "int32"]
OPS = {
    "maths": (
        lambda x: [
            *(
                f(x)
                for f in (jnp.sin, jnp.tan, jnp.expm1, jnp.cbrt, jnp.sign, jnp.round, lax.round)
            ),
            *(f(x) for f in (lax.erf, lax.erfc, jnp.arcsinh, jnp.arctan, jnp.isfinite, jnp.square)),
            jnp.arctan2(x, 0.5),
            abs(x) ** x,
            x % 0.7,
            x // 0.3,
            jnp.clip(x, -0.5, 1),
            x.astype("i"),
        ],
        ["a, b"],
        FLOATS,
    ),
    "integers": (
        lambda i, j: [
            i // j,
            i % j,
            lax.div(i, j),
            lax.rem(i, j),
            i << j,
            i >> j,
            ~i ^ j,
            lax.clz(i),
            i**3,
            lax.shift_right_logical(i, j),
            lax.population_count(i),
            i.astype("uint8") // 3,
        ],
        ["a, b", "a, b"],
        ["int32"] * 2,
    ),
    "sizes": (
        lambda x: [
            x[:, ::2],
            x[:, 1:],
            x[::-1].T.reshape(-1),
            jnp.pad(x, 2),
            jnp.tile(x, (2, 1)),
            jnp.arange(x.shape[1] // 3 + x.shape[1] % 2 + 1),
            x / x.shape[0],
            lax.pad(x, x[0, 0], [(1, -1, 2), (0, 2, 1)]),
            jnp.concatenate([x, x], 1),
        ],
        ["a, b + 1"],
        FLOATS,
    ),
    "reducers": (
        lambda x: [
            x.argmax(1),
            x.argmin(0),
            x.prod(0),
            x.min(),
            (x > 0).any(1),
            (x > 0).all(0),
            jnp.cumsum(x, 1),
            lax.cummax(x, 0, reverse=True),
            lax.reduce(x, np.float32(0), lambda p, q: p + q + p * q, [1]),
        ],
        ["a, b"],
        FLOATS,
    ),
    "sorts": (
        lambda x, i: [
            jnp.sort(x),
            jnp.argsort(x, 0),
            lax.top_k(x, 2),
            lax.sort((i, x), num_keys=2),
        ],
        ["a, b + 2", "a, b + 2"],
        WITH_INTEGERS,
    ),
    "gathers": (
        lambda x, i: [
            x[i],
            x[:, i],
            jnp.take(x, i, 0, mode="fill", fill_value=7.0),
            jnp.take_along_axis(x, abs(x).astype("i") % x.shape[1], 1),
            lax.dynamic_slice(x, (i[0], i[-1]), (1, 2)),
        ],
        ["a, b + 2", "c"],
        WITH_INTEGERS,
    ),
    "scatters": (
        lambda x, i: [
            x.at[i].add(1.5),
            x.at[:, i].max(0.25),
            x.at[i].set(2.0),
            x.at[i, 0].mul(3.0),
            lax.dynamic_update_slice(x, x[:1, :2] * 2, (i[0], i[-1])),
        ],
        ["a, b + 2", "c"],
        WITH_INTEGERS,
    ),
    "control": (
        lambda x, i: [
            lax.switch(i[0], [jnp.sin, jnp.cos, jnp.exp], x),
            lax.cond(x.sum() > 0, lambda: x * 2, lambda: -x),
            lax.while_loop(lambda y: abs(y).sum() < 99, lambda y: y * 2, x),
            lax.fori_loop(0, x.shape[0], lambda n, y: y + x[n], x[0]),
        ],
        ["a, b", "c"],
        WITH_INTEGERS,
    ),
    "convolutions": (
        lambda x, w: [
            convolved(x, w[:, :2], feature_group_count=2, rhs_dilation=(2,)),
            convolved(x, w, padding=[(2, -1)], lhs_dilation=(3,)),
            jax.grad(lambda w: convolved(x, w, feature_group_count=4).sum())(w[:, :1]),
            jax.grad(lambda w: (convolved(x, w) ** 2).sum())(w),
        ],
        ["a, 4, b + 3", "4, 4, 3"],
        FLOATS * 2,
    ),
    "random": (
        lambda x: x + jax.random.uniform(jax.random.key(1), (5,)),
        ["a, 5"],
        FLOATS,
    ),
    "an unused input": (lambda x, y: y + 1, ["3", "4"], FLOATS * 2),
}


@pytest.mark.parametrize("name", OPS)
def test_ops(name):
    function, shapes, dtypes = OPS[name]
    program = anyshape.load(exported(function, shapes, dtypes))
    check(program, cases_of(function, program), 1e-4, 1e-5)


def test_constraints_are_requirements():
    model = exported(lambda x, y: x[:4] + y[:4], ["2 * n", "n"], constraints=["n >= 4"])
    program = anyshape.load(model)
    assert [(x.name, *map(str, x.shape)) for x in program.inputs] == [("x", "2*n"), ("y", "n")]
    run = anyshape.compile(program)
    assert run(np.ones(8, "f"), np.ones(4, "f"))[0].tolist() == [2] * 4
    with pytest.raises(anyshape.ShapeError, match="constraint n >= 4, but n - 4 = -1"):
        run(np.ones(6, "f"), np.ones(3, "f"))


@pytest.mark.parametrize("form", ["text", "generic", "bytecode", "windows"])
def test_files(form, tmp_path):
    from anyshape.driver.ir.stablehlo import _printed

    function, shapes = jax_models.cnn()
    model, path = exported(function, shapes), tmp_path / "modèle.mlir"
    path.write_bytes(
        {
            "text": lambda: model.mlir_module().encode(),
            "generic": lambda: _printed(model.mlir_module(), "", generic=True).encode(),
            "bytecode": lambda: model.mlir_module_serialized,
            "windows": lambda: model.mlir_module().replace("\n", "\r\n").encode("utf-8-sig"),
        }[form]()
    )
    run = anyshape.compile(anyshape.load(path))
    for shape in [(1, 8, 8, 3), (3, 20, 12, 3)]:
        assert_close(run(x := normal(*shape))[0], function(x), 1e-4, 1e-5)


def test_an_op_that_is_not_supported_is_named_with_its_line(tmp_path):
    text = exported(lambda x: lax.rng_uniform(x.min(), x.max() + 1, (3,)), ["n"]).mlir_module()
    (path := tmp_path / "m.mlir").write_text(text)
    line = next(n for n, x in enumerate(text.splitlines(), 1) if "hlo.rng" in x)
    with pytest.raises(anyshape.UnsupportedError, match=rf"m.mlir:{line}:.*rng is not"):
        anyshape.load(path)
    path.write_text(text.replace("stablehlo.add", "stablehlo.ad"))
    with pytest.raises(anyshape.ModelError, match=r"m.mlir: .*line \d+: .*stablehlo.ad"):
        anyshape.load(path)


def test_the_page():
    check_python("".join(blocks("docs/mlir.md", "python")))


ADD = """({^bb0(%x: tensor<i32>, %y: tensor<i32>): %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>})"""
CORNERS = {
    "dot": ("stablehlo.dot %a0, %a1", [np.float32([[1, 2]]), np.float32([3, 4])], np.float32([11])),
    "start past the end": (
        "stablehlo.dynamic_slice %a0, %a1, sizes=[2]",
        [np.float32([0, 1, 2, 3]), np.uint64(2**64 - 1)],
        np.float32([2, 3]),
    ),
    "narrower product": (
        "stablehlo.dot_general %a0, %a1, contracting_dims=[0]x[0]",
        [np.float32([131072, 2]), np.float32([2**-10, 1])],
        np.float16(130),
    ),
    "wider reducer": (
        f'"stablehlo.reduce"(%a0, %a1) {ADD} {{dimensions=array<i64: 0>}}',
        [np.int8([100] * 3), np.int8(0)],
        np.int32(300),
    ),
    "window past its axis": (
        f'"stablehlo.reduce_window"(%a0, %a1) {ADD} {{window_dimensions=array<i64: 5>}}',
        [np.int32([1, 2, 3]), np.int32(0)],
        np.int32([]),
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corners_of_the_specification(tmp_path, name):
    def kind(x):
        element = {"u": "ui"}.get(x.dtype.kind, x.dtype.kind) + str(8 * x.itemsize)
        return f"tensor<{'x'.join([*map(str, x.shape), element])}>"

    op, inputs, y = CORNERS[name]
    args = ", ".join(f"%a{n}: {kind(x)}" for n, x in enumerate(inputs))
    (tmp_path / "f.mlir").write_text(f"""func.func @main({args}) -> {kind(y)} {{
        %r = {op} : ({", ".join(map(kind, inputs))}) -> {kind(y)}
        return %r : {kind(y)} }}""")
    check(anyshape.load(tmp_path / "f.mlir"), [(inputs, [y])])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.gelu(x, approximate=False) + jnp.sinh(x),
        lambda x: lax.reduce_precision(x * 1e4, 5, 10) + lax.reduce_precision(x, 8, 23),
    ],
    ids=["chlo", "reduce_precision"],
)
def test_the_text_of_a_lowered_function(tmp_path, function):
    x = np.float32([-7, -2, 0, 1e-9, 0.3, 3])
    (tmp_path / "f.mlir").write_text(jax.jit(function).lower(x).as_text())
    check(
        anyshape.load(tmp_path / "f.mlir"), [([x], [np.asarray(jax.jit(function)(x))])], 1e-5, 1e-5
    )


def test_quantised_types_are_unsupported_and_not_malformed(tmp_path):
    codes = "tensor<4x!quant.uniform<i8:f32, 0.5:3>>"
    (tmp_path / "f.mlir").write_text(f"""func.func @main(%a: tensor<4xf32>) -> {codes} {{
        %0 = stablehlo.uniform_quantize %a : (tensor<4xf32>) -> {codes}
        return %0 : {codes} }}""")
    with pytest.raises(anyshape.UnsupportedError, match="quant"):
        anyshape.load(tmp_path / "f.mlir")
