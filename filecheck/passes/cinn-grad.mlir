// RUN: anyshape-opt %s -p 'cinn-grad{wrt=w}' | filecheck %s

// Only what `w` needs is added: one product, with no gradient for `x`.
// CHECK-LABEL: func.func @main(
// CHECK-SAME:    %[[X:[a-z0-9_]+]]: !sym.tensor<[n, 8], f32>
// CHECK-SAME:    sym.outputs = {{.*}}"out_0", "w.grad"
// CHECK:         %[[Y:.*]] = cinn_op.maximum
// CHECK:         %[[LOSS:.*]] = cinn_op.reduce_sum %[[Y]]
// CHECK:         %[[MASKED:.*]] = cinn_op.select
// CHECK-NEXT:    %[[GRAD:.*]] = cinn_op.contract %[[X]], %[[MASKED]] {spec = "mk,mn->kn"}
// CHECK-NEXT:    return %[[LOSS]], %[[GRAD]]
func.func @main(%x: !sym.tensor<[n, 8], f32>, %w: !sym.tensor<[8, 4], f32>) -> !sym.tensor<[], f32> {
  %0 = pd_op.matmul %x, %w : !sym.tensor<[n, 4], f32>
  %1 = pd_op.relu %0 : !sym.tensor<[n, 4], f32>
  %2 = pd_op.sum %1 : !sym.tensor<[], f32>
  func.return %2 : !sym.tensor<[], f32>
}
