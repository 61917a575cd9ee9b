// RUN: anyshape-opt %s -p pd-decompose | filecheck %s

// The callee's size `k` becomes the caller's, and the private callee goes.
// CHECK-NOT:   @counted
// CHECK-LABEL: func.func @main(%x: !sym.tensor<[S0], f32>)
// CHECK:         cinn_op.fill {value = <S0>} : !sym.tensor<[S0], f32>
// CHECK:         cinn_op.fill {value = -inf}
// CHECK-NOT:     func.call
func.func private @counted(%a: !sym.tensor<[k], f32>) -> !sym.tensor<[k], f32> {
  %0 = cinn_op.fill {value = <k>} : !sym.tensor<[k], f32>
  %1 = pd_op.add %a, %0 : !sym.tensor<[k], f32>
  func.return %1 : !sym.tensor<[k], f32>
}
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = func.call @counted(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = arith.constant dense<0xFF800000> : tensor<1xf32>
  %2 = pd_op.maximum %0, %1 : tensor<?xf32>
  func.return %2 : tensor<?xf32>
}
