"""MLIR's and IREE's own tools, where they are installed."""

import shutil
import subprocess

import pytest

needs_mlir = pytest.mark.skipif(not shutil.which("mlir-opt"), reason="mlir-opt is not on the path")


def mlir_opt(text, *options):
    done = subprocess.run(["mlir-opt", *options], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def iree_function(text):
    """The `main` of a module of linalg, as a function from arrays to a list of arrays."""
    compiler, runtime = (pytest.importorskip(f"iree.{name}") for name in ("compiler", "runtime"))
    options = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    options += ["--iree-opt-const-eval=false"]
    code = compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=options)
    main = runtime.load_vm_flatbuffer(code, driver="local-sync").main

    def run(*inputs):
        found = main(*inputs)
        return [x.to_host() for x in (found if isinstance(found, tuple | list) else [found])]

    return run
