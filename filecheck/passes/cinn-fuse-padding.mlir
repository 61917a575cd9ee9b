// RUN: anyshape-opt %s -p pd-decompose,cinn-canonicalize,cpu-planar-windows,cinn-op-fusion,cinn-fuse-padding | filecheck %s

!x = !sym.tensor<[n, 32], f32>
!w = !sym.tensor<[32, 32], f32>
!padded = !sym.tensor<[n + 3, 32], f32>

// CHECK-LABEL: func.func @joins(
// CHECK:         cinn_op.group {{.*}}kind = "bordered"
// CHECK-NOT:     cinn_op.group
// CHECK:           cinn_op.contract
// CHECK-NOT:     cinn_op.group
// CHECK:           cinn_op.pad
func.func @joins(%x: !x, %w: !w) -> !padded {
  %0 = pd_op.matmul %x, %w : !x
  %1 = cinn_op.tanh %0 : !x
  %2 = cinn_op.pad %1 {low = [1, 0], high = [2, 0], value = 0.0} : !padded
  func.return %2 : !padded
}

// CHECK-LABEL: func.func @product_is_wanted_too(
// CHECK-NOT:     bordered
// CHECK:         func.return
func.func @product_is_wanted_too(%x: !x, %w: !w) -> (!x, !padded) {
  %0 = pd_op.matmul %x, %w : !x
  %1 = cinn_op.pad %0 {low = [1, 0], high = [2, 0], value = 0.0} : !padded
  func.return %0, %1 : !x, !padded
}

// CHECK-LABEL: func.func @planes(
// CHECK:         cinn_op.group {{.*}}kind = "rows"{{.*}}row_axes = 2
// CHECK-NEXT:      %[[PADDED:.*]] = cinn_op.pad
// CHECK:           cinn_op.reduce_max
// CHECK:           cinn_op.stage %[[PADDED]]
func.func @planes(%x: !sym.tensor<[n, 8, h, w], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %size = pd_op.full_int_array {value = [3, 3]} : !sym.tensor<[2], i64>
  %0 = pd_op.pool2d %x, %size {strides = [1, 1], paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}
