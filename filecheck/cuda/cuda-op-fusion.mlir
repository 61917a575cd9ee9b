// RUN: anyshape-opt %s -p to-primitives,cuda-op-fusion | filecheck %s

// The residual joins the norm's kernel, since cuBLAS could not apply it.
// CHECK:      cinn_op.group
// CHECK:        %[[PRODUCT:.*]] = cinn_op.contract
// CHECK-NEXT:   cinn_op.yield %[[PRODUCT]]
// CHECK:      cinn_op.group
// CHECK-NEXT:   cinn_op.add
// CHECK-NOT:  cinn_op.group
// CHECK:        cinn_op.reduce_sum
func.func @main(%x: !sym.tensor<[n, 64], f32>, %w: !sym.tensor<[64, 64], f32>) -> !sym.tensor<[n, 64], f32> {
  %0 = pd_op.matmul %x, %w : !sym.tensor<[n, 64], f32>
  %1 = pd_op.add %0, %x : !sym.tensor<[n, 64], f32>
  %2 = pd_op.layer_norm %1 : !sym.tensor<[n, 64], f32>
  func.return %2 : !sym.tensor<[n, 64], f32>
}
