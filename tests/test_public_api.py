"""What users may rely on. A name or parameter may be added here, but none taken away."""

import inspect

import anyshape
import pytest
from anyshape import shape_infer
from anyshape.cli.main import COMMANDS

ERRORS = ["Error", "ExecutionError", "InputError", "ModelError", "ShapeError", "UnsupportedError"]
SIGNATURES = {
    "compile": "(program, target='cpu', *, threads=None, passes=None, cpu='host', "
    "entry=None, precision=None, weights=None, state=None, ragged=False, seed=None, tune=None, "
    "tune_seconds=90.0, check=False)",
    "emit": "(program, form, target=None, *, passes=None, cpu='host', entry=None, "
    "precision=None, weights=None, state=None)",
    "grad": "(program, wrt=None, *, of=None)",
    "interpret": "(program, /, *args, **named)",
    "link": "(module, target='cpu', **options)",
    "load_executable": "(path, *, threads=None, mmap=False)",
    "load": "(path, shapes=None, *, entry=None, input_spec=None)",
    "parse": "(text, weights=None, *, entry=None)",
    "quantize": "(program, samples, max_error=None, *, metric=None, weights=None, cpu='host', "
    "threads=None)",
    "register_dialect": "(dialect)",
    "release_memory": "()",
    "replace_onnxruntime": "()",
    "run_passes": "(program, passes)",
}
MEMBERS = {
    "Executable": [
        "export",
        "inputs",
        "map",
        "outputs",
        "reseed",
        "save",
        "session",
        "submit",
        "threads",
    ],
    "Program": ["inputs", "outputs"],
}
LIKE_ONNX_RUNTIME = [
    "ExecutionMode", "GraphOptimizationLevel", "InferenceSession", "SessionOptions",
    "get_available_providers", "get_device",
]  # fmt: skip


def test_names():
    names = [*ERRORS, *SIGNATURES, *MEMBERS, *LIKE_ONNX_RUNTIME, "NetBuilder"]
    assert sorted(anyshape.__all__) == sorted(names)
    assert all(issubclass(getattr(anyshape, name), anyshape.Error) for name in ERRORS)
    assert all(getattr(anyshape, name).__doc__ for name in anyshape.__all__)
    assert sorted(shape_infer.__all__) == ["Dim", "DimExpr"]
    assert sorted(COMMANDS) == [
        "cache",
        "compile",
        "e2e",
        "explain",
        "export",
        "import",
        "quantize",
        "run",
        "shapes",
    ]


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters(name):
    parameters = inspect.signature(getattr(anyshape, name)).parameters.values()
    bare = inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
    assert str(bare) == SIGNATURES[name]


@pytest.mark.parametrize("name", MEMBERS)
def test_members(name):
    assert [x for x in dir(getattr(anyshape, name)) if x[0] != "_"] == MEMBERS[name]
