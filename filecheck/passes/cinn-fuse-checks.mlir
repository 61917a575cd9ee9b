// RUN: anyshape-opt %s -p pd-decompose,cinn-canonicalize,cinn-op-fusion,cinn-fuse-checks | filecheck %s

!table = !sym.tensor<[100, 256], f32>

// CHECK-LABEL: func.func @long_rows(
// CHECK:         %[[Y:[^ ]+]], %[[OK:[^ ]+]] = cinn_op.group {kind = "checked"
// CHECK:           cinn_op.gather
// CHECK:           cinn_op.reduce_min
// CHECK-NOT:     cinn_op.group
// CHECK:         cinn_op.assert %[[OK]]
// CHECK-NEXT:    func.return %[[Y]]
func.func @long_rows(%x: !table, %at: !sym.tensor<[100, c], i64>) -> !sym.tensor<[100, c], f32> {
  %0 = pd_op.take_along_axis %x, %at {axis = 1} : !sym.tensor<[100, c], f32>
  func.return %0 : !sym.tensor<[100, c], f32>
}

// CHECK-LABEL: func.func @short_rows(
// CHECK-NOT:     kind = "checked"
// CHECK:         cinn_op.assert
func.func @short_rows(%x: !table, %at: !sym.tensor<[100, 2], i64>) -> !sym.tensor<[100, 2], f32> {
  %0 = pd_op.take_along_axis %x, %at {axis = 1} : !sym.tensor<[100, 2], f32>
  func.return %0 : !sym.tensor<[100, 2], f32>
}

// CHECK-LABEL: func.func @fewer_indices_than_results(
// CHECK-NOT:     kind = "checked"
// CHECK:         cinn_op.assert
func.func @fewer_indices_than_results(%ids: !sym.tensor<[n], i64>, %x: !table) -> !sym.tensor<[n, 256], f32> {
  %0 = pd_op.embedding %ids, %x : !sym.tensor<[n, 256], f32>
  func.return %0 : !sym.tensor<[n, 256], f32>
}
