"""Functions of loops over memrefs, against NumPy; and our own loops, through `mlir-opt`."""

import json

import anyshape
import numpy as np
import paddle_corpus
import pytest
from anyshape.dialects.graph.program import print_module
from harness import assert_close, normal
from upstream_tools import mlir_opt, needs_mlir

MATMUL = """
func.func @matmul(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>, %scale: f32) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %m = memref.dim %c, %zero : memref<?x?xf32>
  %n = memref.dim %c, %one : memref<?x?xf32>
  %k = memref.dim %a, %one : memref<?x?xf32>
  scf.for %i = %zero to %m step %one {
    scf.for %j = %zero to %n step %one {
      %first = memref.load %c[%i, %j] : memref<?x?xf32>
      %sum = scf.for %l = %zero to %k step %one iter_args(%total = %first) -> f32 {
        %x = memref.load %a[%i, %l] : memref<?x?xf32>
        %y = memref.load %b[%l, %j] : memref<?x?xf32>
        %next = math.fma %x, %y, %total : f32
        scf.yield %next : f32
      }
      %scaled = arith.mulf %sum, %scale : f32
      %squashed = math.tanh %scaled : f32
      memref.store %squashed, %c[%i, %j] : memref<?x?xf32>
    }
  }
  return
}
"""
VECTORS = """
func.func private @positive(%x: vector<8xf32>) -> vector<8xf32> {
  %zeros = arith.constant dense<0.0> : vector<8xf32>
  %is_positive = arith.cmpf ogt, %x, %zeros : vector<8xf32>
  %y = arith.select %is_positive, %x, %zeros : vector<8xi1>, vector<8xf32>
  return %y : vector<8xf32>
}
func.func @main(%x: memref<?xf32>) -> (memref<?xf32>, f32, index) {
  %zero = arith.constant 0 : index
  %eight = arith.constant 8 : index
  %nothing = arith.constant 0.0 : f32
  %scales = arith.constant dense<[1, 2, 3, 4, 5, 6, 7, 8]> : vector<8xi32>
  %n = memref.dim %x, %zero : memref<?xf32>
  %y = memref.alloc(%n) : memref<?xf32>
  %sum = scf.for %i = %zero to %n step %eight iter_args(%total = %nothing) -> f32 {
    %v = vector.transfer_read %x[%i], %nothing : memref<?xf32>, vector<8xf32>
    %factors = arith.sitofp %scales : vector<8xi32> to vector<8xf32>
    %powers = math.exp %v : vector<8xf32>
    %w = arith.mulf %powers, %factors : vector<8xf32>
    vector.transfer_write %w, %y[%i] : vector<8xf32>, memref<?xf32>
    %kept = func.call @positive(%v) : (vector<8xf32>) -> vector<8xf32>
    %next = vector.reduction <add>, %kept, %total : vector<8xf32> into f32
    scf.yield %next : f32
  }
  %steps = arith.ceildivsi %n, %eight : index
  return %y, %sum, %steps : memref<?xf32>, f32, index
}
"""


def test_written_arguments_are_copied_and_returned():
    run = anyshape.compile(anyshape.parse(MATMUL))
    for m, k, n in [(0, 1, 2), (1, 1, 1), (7, 19, 5)]:
        a, b, c = normal(m, k), normal(k, n, seed=1), normal(m, n, seed=2)
        expected = np.tanh((c + a.astype("f8") @ b) / 4).astype("f")
        assert_close(run(a, b, c, np.float32(0.25))[0], expected, 1e-5, 1e-6)
        assert_close(c, normal(m, n, seed=2), 0, 0)
    with pytest.raises(
        anyshape.ExecutionError, match=r":13:\d+: memref.load: index 3 is out of range"
    ):
        run(normal(2, 4), normal(3, 5), normal(2, 5), np.float32(1))


def check_vectors(text):
    run = anyshape.compile(anyshape.parse(text))
    for n in (0, 5, 8, 27):
        y, total, steps = run(x := normal(n))
        assert_close(y, np.exp(x) * np.float32(np.arange(n) % 8 + 1))
        assert_close(total, x[x > 0].sum())
        assert steps == -(-n // 8)


def test_vectors():
    check_vectors(VECTORS)


@needs_mlir
def test_vectors_as_mlir_leaves_them():
    check_vectors(mlir_opt(VECTORS, "--inline", "--canonicalize", "--cse"))


@needs_mlir
def test_bufferized_linalg():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", 6])
    program = b.build(b.softmax(b.concat([x @ normal(6, 4), x[:, 1::2]], 1), axis=1))
    text = anyshape.emit(program, "linalg")
    layout = "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
    passes = f"--one-shot-bufferize={layout}", "--convert-linalg-to-loops", "--canonicalize"
    run = anyshape.compile(anyshape.parse(mlir_opt(text, *passes)))
    for n in (0, 1, 9):
        assert_close(run(normal(n, 6))[0], anyshape.interpret(program, normal(n, 6))[0])


def test_an_op_that_is_not_supported_is_named_with_its_line():
    with pytest.raises(anyshape.UnsupportedError, match=r"<text>:\d+:\d+: .*memref.rank is not"):
        anyshape.parse(
            MATMUL.replace("  return", '  "memref.rank"(%a) : (memref<?x?xf32>) -> index\n  return')
        )


OWN = ["layer_norm", "control_flow", "transformer_encoder", "vision_shufflenet", "ops_indexing"]


def generic_text(program):
    from io import StringIO

    from xdsl.printer import Printer

    Printer(text := StringIO(), print_generic_format=True).print_op(program.module)
    return text.getvalue()


@needs_mlir
@pytest.mark.parametrize("name", OWN)
def test_our_loops_lower_in_mlir(name):
    program = anyshape.load(paddle_corpus.CORPUS / name)
    loops = anyshape.run_passes(program, "cpu-pipeline,native-to-upstream")
    passes = "--convert-scf-to-cf --arith-expand --convert-vector-to-llvm --convert-to-llvm"
    text = mlir_opt(print_module(loops.module), *passes.split(), "--reconcile-unrealized-casts")
    assert "llvm.func @main" in text
    assert not [x for x in ("arith.", "memref.", " vector.", "unrealized") if x in text]


@needs_mlir
@pytest.mark.parametrize("name", OWN)
def test_our_loops_come_back_from_mlir(name):
    folder = paddle_corpus.CORPUS / name
    case, program = json.loads((folder / "case.json").read_text()), anyshape.load(folder)
    loops = generic_text(anyshape.run_passes(program, "cpu-pipeline"))
    text = mlir_opt(loops, "--allow-unregistered-dialect", "--canonicalize")
    run = anyshape.compile(anyshape.parse(text, program.weights))
    for inputs, outputs in paddle_corpus.runs(folder):
        for found, expected in zip(run(*inputs), outputs, strict=True):
            assert_close(found, expected, case["rtol"], case["atol"])
