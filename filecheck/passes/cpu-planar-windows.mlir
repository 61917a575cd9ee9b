// RUN: anyshape-opt %s -p pd-decompose,cinn-canonicalize,cpu-planar-windows | filecheck %s

// CHECK-LABEL: func.func @depthwise(
// CHECK:         cinn_op.window {{.*}} {axes = [3, 4],
// CHECK:         cinn_op.contract {{.*}}->ngfhw"}
// CHECK-NOT:     cinn_op.transpose
// CHECK:         func.return
func.func @depthwise(%x: !sym.tensor<[n, 8, h, w], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[8, 1, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w {groups = 8, paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}

// Rows of 6 would leave most lanes empty.
// CHECK-LABEL: func.func @narrow(
// CHECK:         cinn_op.window {{.*}} {axes = [1, 2],
func.func @narrow(%x: !sym.tensor<[n, 8, 6, 6], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[8, 1, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w {groups = 8, paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}

// CHECK-LABEL: func.func @few_filters_of_one_tap(
// CHECK:         cinn_op.contract {{.*}} : !sym.tensor<[n, 4, h, w], f32>
func.func @few_filters_of_one_tap(%x: !sym.tensor<[n, 24, h, w], f32>, %w: !sym.tensor<[4, 24, 1, 1], f32>) -> !sym.tensor<[n, 4, h, w], f32> {
  %0 = pd_op.conv2d %x, %w : !sym.tensor<[n, 4, h, w], f32>
  func.return %0 : !sym.tensor<[n, 4, h, w], f32>
}

// CHECK-LABEL: func.func @two_filters(
// CHECK:         cinn_op.contract {{.*}} : !sym.tensor<[n, 2, h, w], f32>
func.func @two_filters(%x: !sym.tensor<[n, 3, h, w], f32>, %w: !sym.tensor<[2, 3, 3, 3], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %0 = pd_op.conv2d %x, %w {paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}
