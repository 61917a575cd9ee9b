// RUN: anyshape-opt %s -p pd-decompose,cinn-op-fusion | filecheck %s

!rows = !sym.tensor<[n, 256], f32>

// Both reductions of a softmax share its kernel, and so do those of a norm.
// CHECK-LABEL: func.func @softmax(
// CHECK:         cinn_op.group
// CHECK-NOT:     cinn_op.group
// CHECK:         func.return
func.func @softmax(%x: !sym.tensor<[n, m], f32>) -> !sym.tensor<[n, m], f32> {
  %0 = pd_op.softmax %x : !sym.tensor<[n, m], f32>
  func.return %0 : !sym.tensor<[n, m], f32>
}

// CHECK-LABEL: func.func @add_and_norm(
// CHECK:         cinn_op.group
// CHECK-NEXT:      cinn_op.add %x, %y
// CHECK-NOT:     cinn_op.group
// CHECK:         func.return
func.func @add_and_norm(%x: !rows, %y: !rows) -> !rows {
  %0 = pd_op.add %x, %y : !rows
  %1 = pd_op.layer_norm %0 : !rows
  func.return %1 : !rows
}

// What follows a matrix product joins it. What it reads does not.
// CHECK-LABEL: func.func @around_a_product(
// CHECK:         %[[EXP:.*]] = cinn_op.group {kind = "fused", why = "a matrix product reads its operands from memory"}
// CHECK-NEXT:      cinn_op.exp %x
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[PRODUCT:.*]] = cinn_op.contract %[[EXP]], %w
// CHECK-NEXT:      cinn_op.tanh %[[PRODUCT]]
func.func @around_a_product(%x: !rows, %w: !sym.tensor<[256, 256], f32>) -> !rows {
  %0 = pd_op.exp %x : !rows
  %1 = pd_op.matmul %0, %w : !rows
  %2 = pd_op.tanh %1 : !rows
  func.return %2 : !rows
}

// Fused, each exponential would be computed once for every row.
// CHECK-LABEL: func.func @no_repeated_work(
// CHECK:         %[[EXP:.*]] = cinn_op.group {kind = "fused", why = "it is broadcast along outer axes"} : !sym.tensor<[256], f32>
// CHECK:         cinn_op.group
// CHECK-NEXT:      cinn_op.broadcast %[[EXP]]
func.func @no_repeated_work(%x: !rows, %y: !sym.tensor<[256], f32>) -> !rows {
  %0 = pd_op.exp %y : !sym.tensor<[256], f32>
  %1 = pd_op.add %x, %0 : !rows
  func.return %1 : !rows
}

// A view costs nothing, so each kernel gets a copy.
// CHECK-LABEL: func.func @shared_view(
// CHECK:         cinn_op.group
// CHECK-NEXT:      cinn_op.slice %x
// CHECK:         cinn_op.group
// CHECK-NEXT:      cinn_op.slice %x
func.func @shared_view(%x: !rows) -> (!sym.tensor<[n], f32>, !sym.tensor<[128], f32>) {
  %0 = cinn_op.slice %x {start = [0, 1], step = [1, 2]} : !sym.tensor<[n, 128], f32>
  %1 = cinn_op.reduce_sum %0 {axes = [1]} : !sym.tensor<[n], f32>
  %2 = cinn_op.reduce_sum %0 {axes = [0]} : !sym.tensor<[128], f32>
  func.return %1, %2 : !sym.tensor<[n], f32>, !sym.tensor<[128], f32>
}

// A reshape of memory needs no kernel.
// CHECK-LABEL: func.func @lone_reshape(
// CHECK-NEXT:    cinn_op.reshape %x
// CHECK-NEXT:    func.return
func.func @lone_reshape(%x: !rows) -> !sym.tensor<[2*n, 128], f32> {
  %0 = cinn_op.reshape %x : !sym.tensor<[2*n, 128], f32>
  func.return %0 : !sym.tensor<[2*n, 128], f32>
}

// Nor is a fill stored to get past control flow.
// CHECK-LABEL: func.func @fill_around_branch(
// CHECK:         cinn_op.if
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ZERO:.*]] = cinn_op.fill
// CHECK-NEXT:      cinn_op.maximum %{{.*}}, %[[ZERO]]
func.func @fill_around_branch(%x: !rows, %flag: !sym.tensor<[], bool>) -> !rows {
  %zero = cinn_op.fill {value = 0.0} : !rows
  %0 = cinn_op.maximum %x, %zero : !rows
  %1 = cinn_op.if %flag : !rows {
    cinn_op.yield %x
  } {
    cinn_op.yield %0
  }
  %2 = cinn_op.maximum %1, %zero : !rows
  func.return %2 : !rows
}
