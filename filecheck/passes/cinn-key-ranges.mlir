// RUN: anyshape-opt %s -p to-primitives,cinn-canonicalize,cinn-raise-attention,cinn-key-ranges,cinn-op-fusion,cinn-fuse-rows | filecheck %s

// The ranges are found once for all heads, and the mask itself is never stored.
// CHECK-LABEL: func.func @causal(
// CHECK-COUNT-2: cinn_op.group {{.*}} : !sym.tensor<[1, s, 1], i32>
// CHECK-NOT:     cinn_op.group
// CHECK:         cinn_op.attention
// CHECK:           cinn_op.less_equal
// CHECK:           %[[S:.*]] = cinn_op.key_range
// CHECK-NEXT:      cinn_op.softmax_contract %[[S]]
func.func @causal(%q: !sym.tensor<[4, s, 8], f32>, %k: !sym.tensor<[4, t, 8], f32>) -> !sym.tensor<[4, s, 8], f32> {
  %y = pd_op.scaled_dot_product_attention %q, %k, %k {causal = true} : !sym.tensor<[4, s, 8], f32>
  func.return %y : !sym.tensor<[4, s, 8], f32>
}
