// RUN: anyshape-opt %s -p pd-infer-shapes | filecheck %s

// Each `?` of an input is a size of its own, and a broadcast of two stays undecided.
// CHECK-LABEL: func.func @undecided(%x: !sym.tensor<[S0, 8], f32>, %y: !sym.tensor<[S1, 1], f32>)
// CHECK-SAME:    -> !sym.tensor<[broadcast(S0, S1), 8], f32>
func.func @undecided(%x: !sym.tensor<[?, 8], f32>, %y: !sym.tensor<[?, 1], f32>) -> !sym.tensor<[?, ?], f32> {
  %0 = pd_op.add %x, %y : !sym.tensor<[?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?], f32>
}

// A matrix product ties two input sizes together.
// CHECK-LABEL: func.func @tied(
// CHECK-SAME:    %x: !sym.tensor<[m, [[K:[a-z]]]], f32>, %y: !sym.tensor<{{\[}}[[K]], n], f32>)
// CHECK-SAME:    -> !sym.tensor<[m, n], f32>
// CHECK-SAME:    sym.ties = {{.*}}contracted sizes
func.func @tied(%x: !sym.tensor<[m, a], f32>, %y: !sym.tensor<[b, n], f32>) -> !sym.tensor<[?, ?], f32> {
  %0 = pd_op.matmul %x, %y : !sym.tensor<[?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?], f32>
}

// Sizes are followed through the contents of tensors: shape, slice, concat, reshape.
// CHECK-LABEL: func.func @through_data(
// CHECK:         pd_op.reshape {{.*}} : !sym.tensor<[b, 3*s, 2], f32>
func.func @through_data(%x: !sym.tensor<[b, s, 6], f32>) -> !sym.tensor<[?, ?, ?], f32> {
  %zero = pd_op.constant {values = [0]} : !sym.tensor<[1], i64>
  %one = pd_op.constant {values = [1]} : !sym.tensor<[1], i64>
  %rest = pd_op.constant {values = [-1, 2]} : !sym.tensor<[2], i64>
  %shape = pd_op.shape64 %x : !sym.tensor<[3], i64>
  %batch = pd_op.slice %shape, %zero, %one {axes = [0]} : !sym.tensor<[?], i64>
  %target = pd_op.concat [%batch, %rest] : !sym.tensor<[?], i64>
  %0 = pd_op.reshape %x, %target {zeros = "keep"} : !sym.tensor<[?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?], f32>
}

// CHECK-LABEL: func.func @strided(
// CHECK-SAME:    -> !sym.tensor<[n, 4, (h + 1) floordiv 2, (w + 1) floordiv 2], f32>
func.func @strided(%x: !sym.tensor<[n, 3, h, w], f32>) -> !sym.tensor<[?, ?, ?, ?], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[4, 3, 3, 3], f32>
  %0 = pd_op.conv2d %x, %w {strides = [2, 2], paddings = [1, 1]} : !sym.tensor<[?, ?, ?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?, ?, ?], f32>
}

// A size that the data decides gets a new name.
// CHECK-LABEL: func.func @from_data(
// CHECK-SAME:    -> !sym.tensor<[D0, 2], i64>
func.func @from_data(%x: !sym.tensor<[n, m], f32>) -> !sym.tensor<[?, ?], i64> {
  %0 = pd_op.nonzero %x : !sym.tensor<[?, ?], i64>
  func.return %0 : !sym.tensor<[?, ?], i64>
}
