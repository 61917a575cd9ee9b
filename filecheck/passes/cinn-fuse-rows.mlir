// RUN: anyshape-opt %s -p pd-decompose,cinn-canonicalize,cinn-raise-attention,cinn-op-fusion,cinn-fuse-rows | filecheck %s

!heads = !sym.tensor<[b, s, 64], f32>
!scores = !sym.tensor<[b, s, s], f32>

// Attention is one kernel, so its scores never reach memory.
// CHECK-LABEL: func.func @attention(
// CHECK:         cinn_op.attention
// CHECK-NOT:     cinn_op.group
// CHECK:           cinn_op.contract
// CHECK-NEXT:      cinn_op.softmax_contract
func.func @attention(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %0 = pd_op.matmul %q, %k {transpose_y = true} : !scores
  %1 = pd_op.softmax %0 {axis = 2} : !scores
  %2 = pd_op.matmul %1, %v : !heads
  func.return %2 : !heads
}

// Here each row needs all the others.
// CHECK-LABEL: func.func @across_rows(
// CHECK-NOT:     {{row_axes|cinn_op.attention}}
// CHECK:         func.return
func.func @across_rows(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %0 = pd_op.matmul %q, %k {transpose_y = true} : !scores
  %1 = pd_op.softmax %0 {axis = 1} : !scores
  %2 = pd_op.matmul %1, %v : !heads
  func.return %2 : !heads
}

// CHECK-LABEL: func.func @scores_are_wanted(
// CHECK-NOT:     {{row_axes|cinn_op.attention}}
// CHECK:         func.return
func.func @scores_are_wanted(%q: !heads, %k: !heads, %v: !heads) -> (!heads, !scores) {
  %0 = pd_op.matmul %q, %k {transpose_y = true} : !scores
  %1 = pd_op.softmax %0 {axis = 2} : !scores
  %2 = pd_op.matmul %1, %v : !heads
  func.return %2, %1 : !heads, !scores
}

// Each task would pack the whole of a large matrix that is an input.
// CHECK-LABEL: func.func @weight_is_an_input(
// CHECK-NOT:     {{row_axes|cinn_op.attention}}
// CHECK:         func.return
func.func @weight_is_an_input(%x: !sym.tensor<[s, 64], f32>, %w: !sym.tensor<[64, 4096], f32>) -> !sym.tensor<[s, 4096], f32> {
  %0 = pd_op.softmax %x {axis = 1} : !sym.tensor<[s, 64], f32>
  %1 = pd_op.matmul %0, %w : !sym.tensor<[s, 4096], f32>
  func.return %1 : !sym.tensor<[s, 4096], f32>
}
