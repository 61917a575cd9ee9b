// RUN: anyshape-opt %s -p pd-decompose,cinn-fold-constants --split-input-file | filecheck %s

// Arithmetic on weights becomes a new weight with a recipe. The broadcast to a dynamic size stays.
// CHECK-LABEL: func.func @on_weights(
// CHECK-NEXT:    %[[W:.*]] = cinn_op.parameter {name = "[[NAME:.*]]"} : !sym.tensor<[8], f32>
// CHECK-NEXT:    %[[ROWS:.*]] = cinn_op.broadcast %[[W]]
// CHECK-NEXT:    cinn_op.multiply %x, %[[ROWS]]
// CHECK:       cinn_op.derive {name = "[[NAME]]"}
// CHECK-NEXT:    %[[VARIANCE:.*]] = cinn_op.parameter {name = "variance"}
// CHECK-NEXT:    %[[ROOT:.*]] = cinn_op.sqrt %[[VARIANCE]]
// CHECK-NEXT:    cinn_op.yield %[[ROOT]]
func.func @on_weights(%x: !sym.tensor<[n, 8], f32>) -> !sym.tensor<[n, 8], f32> {
  %w = cinn_op.parameter {name = "variance"} : !sym.tensor<[8], f32>
  %0 = cinn_op.sqrt %w : !sym.tensor<[8], f32>
  %1 = cinn_op.broadcast %0 {axes = [1]} : !sym.tensor<[n, 8], f32>
  %2 = cinn_op.multiply %x, %1 : !sym.tensor<[n, 8], f32>
  func.return %2 : !sym.tensor<[n, 8], f32>
}

// -----

// CHECK-LABEL: func.func @views_of_a_fill(
// CHECK-NEXT:    %[[FILL:.*]] = cinn_op.fill {value = 2.5} : !sym.tensor<[4, 2*n], f32>
// CHECK-NEXT:    func.return %[[FILL]]
func.func @views_of_a_fill(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[4, 2*n], f32> {
  %0 = cinn_op.fill {value = 2.5} : !sym.tensor<[n, 8], f32>
  %1 = cinn_op.reshape %0 : !sym.tensor<[2*n, 4], f32>
  %2 = cinn_op.transpose %1 {perm = [1, 0]} : !sym.tensor<[4, 2*n], f32>
  func.return %2 : !sym.tensor<[4, 2*n], f32>
}

// -----

// A result far larger than the weights that it is made from is not stored.
// CHECK-LABEL: func.func @too_large(
// CHECK:         cinn_op.contract
// CHECK-NOT:   cinn_op.derive
func.func @too_large() -> !sym.tensor<[4096, 4096], f32> {
  %w = cinn_op.parameter {name = "w"} : !sym.tensor<[4096, 2], f32>
  %0 = cinn_op.contract %w, %w {spec = "mk,nk->mn"} : !sym.tensor<[4096, 4096], f32>
  func.return %0 : !sym.tensor<[4096, 4096], f32>
}
