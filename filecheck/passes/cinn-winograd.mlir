// RUN: anyshape-opt %s -p 'pd-decompose,cinn-canonicalize,cinn-winograd{channels=8}' --split-input-file | filecheck %s

// The input is cut into 4 x 4 tiles, for 16 products, some rows at a time.
// The filters are transformed once, and the plain sum reads their taps from that.
// CHECK-LABEL: func.func @three_by_three(
// CHECK:         cinn_op.parameter {name = "[[NAME:derived.*]]"} : !sym.tensor<[4, 4, 8, 12], f32>
// CHECK:         cinn_op.while
// CHECK:         cinn_op.window {{.*}}size = [4, 4], stride = [2, 2]
// CHECK:         cinn_op.contract {{.*}} : !sym.tensor<[4, 4, {{.*}}, (w + 1) floordiv 2, 12], f32>
// CHECK:         %[[TAPS:.*]] = cinn_op.winograd_taps {{.*}} : !sym.tensor<[3, 3, 8, 12], f32>
// CHECK:         cinn_op.finite_or_convolve {{.*}}, %[[TAPS]] {low = [1, 1]} : !sym.tensor<[n, h, w, 12], f32>
// CHECK:         func.return {{.*}} : !sym.tensor<[n, 12, h, w], f32>
// CHECK:       cinn_op.derive {name = "[[NAME]]"}
func.func @three_by_three(%x: !sym.tensor<[n, 8, h, w], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[12, 8, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w {paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}

// -----

// CHECK-LABEL: func.func @strided(
// CHECK:         cinn_op.window {{.*}}size = [3, 3]
func.func @strided(%x: !sym.tensor<[n, 8, h, w], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[12, 8, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w {strides = [2, 2], paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}

// CHECK-LABEL: func.func @few_channels(
// CHECK:         cinn_op.window {{.*}}size = [3, 3]
func.func @few_channels(%x: !sym.tensor<[n, 3, h, w], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[12, 3, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w {paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}
