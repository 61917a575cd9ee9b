// RUN: anyshape-opt %s -p to-primitives | filecheck %s --check-prefix WHOLE
// RUN: anyshape-opt %s -p to-primitives,cinn-data-parallel | filecheck %s

// WHOLE:     cinn_op.arg_sort
// WHOLE:     cinn_op.true_positions
// CHECK-NOT: cinn_op.arg_sort
// CHECK:     cinn_op.while
// CHECK:     cinn_op.scan
// CHECK:     cinn_op.scatter
// CHECK-NOT: cinn_op.true_positions
func.func @main(%x: !sym.tensor<[n], f32>) -> (!sym.tensor<[n], i64>, !sym.tensor<[?, 1], i64>) {
  %values, %order = pd_op.argsort %x : !sym.tensor<[n], f32>, !sym.tensor<[n], i64>
  %places = pd_op.nonzero %x : !sym.tensor<[?, 1], i64>
  func.return %order, %places : !sym.tensor<[n], i64>, !sym.tensor<[?, 1], i64>
}
