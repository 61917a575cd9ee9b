// RUN: anyshape-opt %s -p to-primitives,cinn-canonicalize,cinn-fold-constants,cinn-pack-weights,cinn-op-fusion,cpu-fuse-transposed-results | filecheck %s

!x = !sym.tensor<[n, 4, h, w], f32>
!y = !sym.tensor<[?, ?, ?, ?], f32>

// CHECK-LABEL: func.func @joins(
// CHECK:         cinn_op.group {{.*}}kind = "pinned"
// CHECK-NOT:     cinn_op.group
// CHECK:           cinn_op.contract
// CHECK-NOT:     cinn_op.group
// CHECK:           cinn_op.transpose {{.*}} {perm = [0, 3, 1, 2]}
// CHECK-NOT:     cinn_op.group
// CHECK:         func.return
func.func @joins(%x: !x) -> !y {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[16, 4, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w : !y
  func.return %0 : !y
}

// Two filters would fill a small part of each square that is transposed.
// CHECK-LABEL: func.func @few_filters(
// CHECK-NOT:     pinned
// CHECK:         func.return
func.func @few_filters(%x: !x) -> !y {
  %w = pd_op.parameter {name = "v"} : !sym.tensor<[2, 4, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w : !y
  func.return %0 : !y
}
