// RUN: anyshape-opt %s -p to-primitives,cinn-canonicalize,cinn-raise-attention | filecheck %s

!heads = !sym.tensor<[b, s, 8], f32>
!scores = !sym.tensor<[b, s, s], f32>

// Whatever is done to each score stays outside the op.
// CHECK-LABEL: func.func @capped(
// CHECK:         %[[SCORES:.*]] = cinn_op.tanh
// CHECK-NEXT:    cinn_op.softmax_contract %[[SCORES]], %v {spec = "Amk,Akn->Amn", guard = "none"}
// CHECK-NEXT:    func.return
func.func @capped(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %0 = pd_op.matmul %q, %k {transpose_y = true} : !scores
  %1 = pd_op.tanh %0 : !scores
  %2 = pd_op.softmax %1 {axis = 2} : !scores
  %3 = pd_op.matmul %2, %v : !heads
  func.return %3 : !heads
}

// CHECK-LABEL: func.func @softmax_over_queries(
// CHECK-NOT:     cinn_op.softmax_contract
// CHECK:         func.return
func.func @softmax_over_queries(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %0 = pd_op.matmul %q, %k {transpose_y = true} : !scores
  %1 = pd_op.softmax %0 {axis = 1} : !scores
  %2 = pd_op.matmul %1, %v : !heads
  func.return %2 : !heads
}

// CHECK-LABEL: func.func @values_are_weights(
// CHECK-NOT:     cinn_op.softmax_contract
// CHECK:         func.return
func.func @values_are_weights(%q: !sym.tensor<[s, 8], f32>, %k: !sym.tensor<[8, 16], f32>) -> !sym.tensor<[s, 4], f32> {
  %w = cinn_op.parameter {name = "w"} : !sym.tensor<[16, 4], f32>
  %0 = pd_op.matmul %q, %k : !sym.tensor<[s, 16], f32>
  %1 = pd_op.softmax %0 {axis = 1} : !sym.tensor<[s, 16], f32>
  %2 = pd_op.matmul %1, %w : !sym.tensor<[s, 4], f32>
  func.return %2 : !sym.tensor<[s, 4], f32>
}
