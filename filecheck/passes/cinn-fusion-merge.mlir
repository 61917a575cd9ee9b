// RUN: anyshape-opt %s -p pd-decompose,cinn-op-fusion,cinn-fusion-merge | filecheck %s

!rows = !sym.tensor<[n, 256], f32>

// CHECK-LABEL: func.func @vertical(
// CHECK-NEXT:    %[[A:.*]], %[[B:.*]] = cinn_op.group
// CHECK-NEXT:      %[[EXP:.*]] = cinn_op.exp %x
// CHECK-NEXT:      %[[TANH:.*]] = cinn_op.tanh %[[EXP]]
// CHECK-NEXT:      cinn_op.yield %[[EXP]], %[[TANH]]
// CHECK:         func.return %[[B]], %[[A]]
func.func @vertical(%x: !rows) -> (!rows, !rows) {
  %0 = pd_op.exp %x : !rows
  %1 = pd_op.tanh %0 : !rows
  func.return %1, %0 : !rows, !rows
}

// CHECK-LABEL: func.func @horizontal(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      cinn_op.reduce_max %x
// CHECK-NEXT:      cinn_op.reduce_sum %x
func.func @horizontal(%x: !rows) -> (!sym.tensor<[n], f32>, !sym.tensor<[n], f32>) {
  %0 = cinn_op.reduce_max %x {axes = [1]} : !sym.tensor<[n], f32>
  %1 = cinn_op.reduce_sum %x {axes = [1]} : !sym.tensor<[n], f32>
  func.return %0, %1 : !sym.tensor<[n], f32>, !sym.tensor<[n], f32>
}

// CHECK-LABEL: func.func @nothing_shared(
// CHECK-COUNT-2: cinn_op.group
func.func @nothing_shared(%x: !rows, %y: !rows) -> (!rows, !rows) {
  %0 = pd_op.exp %x : !rows
  %1 = pd_op.tanh %y : !rows
  func.return %0, %1 : !rows, !rows
}

// Merging the first kernel with the last would make a cycle through the scan.
// CHECK-LABEL: func.func @no_cycle(
// CHECK-COUNT-3: cinn_op.group
func.func @no_cycle(%x: !rows) -> !rows {
  %0 = pd_op.exp %x : !rows
  %1 = cinn_op.scan %0 {kind = "sum", axis = 0} : !rows
  %2 = pd_op.add %0, %1 : !rows
  func.return %2 : !rows
}

// Once its two readers are one kernel, the product need not be stored.
// CHECK-LABEL: func.func @producer_of_merged(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      cinn_op.multiply %x, %y
// CHECK-NOT:     cinn_op.group
func.func @producer_of_merged(%x: !rows, %y: !rows) -> (!sym.tensor<[n], f32>, !sym.tensor<[n], f32>) {
  %0 = cinn_op.multiply %x, %y : !rows
  %1 = cinn_op.reduce_max %0 {axes = [1]} : !sym.tensor<[n], f32>
  %2 = cinn_op.reduce_min %0 {axes = [1]} : !sym.tensor<[n], f32>
  func.return %1, %2 : !sym.tensor<[n], f32>, !sym.tensor<[n], f32>
}
