// RUN: anyshape-opt %s -p import-upstream --split-input-file --verify-diagnostics | filecheck %s

// A sum of products is a contraction, and an index of two loops is a window.
// CHECK-LABEL: func.func @correlate(
// CHECK:         %[[W:.*]] = cinn_op.window %x
// CHECK:         cinn_op.contract %[[W]], %taps {spec = "ab,b->a"}
// CHECK-NOT:     cinn_op.add
func.func @correlate(%x: tensor<11xf32>, %taps: tensor<3xf32>) -> tensor<5xf32> {
  %zeros = arith.constant dense<0.0> : tensor<5xf32>
  %0 = linalg.generic {
    indexing_maps = [affine_map<(i, k) -> (2 * i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
    iterator_types = ["parallel", "reduction"]
  } ins(%x, %taps : tensor<11xf32>, tensor<3xf32>) outs(%zeros : tensor<5xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<5xf32>
  return %0 : tensor<5xf32>
}

// -----

// CHECK-LABEL: func.func @tied(%a: !sym.tensor<[S0], f32>, %b: !sym.tensor<[S0], f32>)
func.func @tied(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.tanh ins(%a : tensor<?xf32>) outs(%b : tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// CHECK-LABEL: func.func @lanes(
// CHECK:         native.compare
// CHECK-NOT:     math.exp
func.func @lanes(%x: memref<?xf32>, %at: index) {
  %v = vector.load %x[%at] : memref<?xf32>, vector<8xf32>
  %w = math.exp %v : vector<8xf32>
  vector.store %w, %x[%at] : memref<?xf32>, vector<8xf32>
  return
}

// -----

func.func @refused(%a: tensor<?xi32>) -> tensor<?xi32> {
  // expected-error @below {{arith.addui_extended is not supported}}
  %0, %1 = arith.addui_extended %a, %a : tensor<?xi32>, tensor<?xi1>
  return %0 : tensor<?xi32>
}
