// RUN: anyshape-opt %s -p pd-decompose,cinn-fold-constants,cinn-op-fusion,cinn-fusion-merge | filecheck %s

// From CINN: a shape op on a constant folds into the constant, which then fuses with its users.

!scalar = !sym.tensor<[1], f32>
!row = !sym.tensor<[32], f32>
!flat = !sym.tensor<[1024], f32>
!square = !sym.tensor<[32, 32], f32>
!cube = !sym.tensor<[32, 32, 32], f32>
!spaced = !sym.tensor<[32, 1, 32, 1], f32>

// CHECK-LABEL: func.func @broadcast_scalar(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
func.func @broadcast_scalar(%x: !square) -> !square {
  %one = cinn_op.fill {value = 1.0} : !scalar
  %shaped = cinn_op.broadcast %one {axes = [1]} : !square
  %0 = pd_op.add %x, %shaped : !square
  func.return %0 : !square
}

// CHECK-LABEL: func.func @broadcast_scalar_reused(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[1], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @broadcast_scalar_reused(%x: !square, %y: !scalar) -> (!square, !scalar) {
  %one = cinn_op.fill {value = 1.0} : !scalar
  %shaped = cinn_op.broadcast %one {axes = [1]} : !square
  %0 = pd_op.add %x, %shaped : !square
  %1 = pd_op.add %y, %one : !scalar
  func.return %0, %1 : !square, !scalar
}

// CHECK-LABEL: func.func @broadcast_scalar_twice(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32, 32], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @broadcast_scalar_twice(%x: !square, %y: !cube) -> (!square, !cube) {
  %one = cinn_op.fill {value = 1.0} : !scalar
  %shaped = cinn_op.broadcast %one {axes = [1]} : !square
  %0 = pd_op.add %x, %shaped : !square
  %deeper = cinn_op.broadcast %one {axes = [2]} : !cube
  %1 = pd_op.add %y, %deeper : !cube
  func.return %0, %1 : !square, !cube
}

// CHECK-LABEL: func.func @broadcast_fill(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
func.func @broadcast_fill(%x: !square) -> !square {
  %one = cinn_op.fill {value = 1.0} : !row
  %shaped = cinn_op.broadcast %one {axes = [1]} : !square
  %0 = pd_op.add %x, %shaped : !square
  func.return %0 : !square
}

// CHECK-LABEL: func.func @broadcast_fill_reused(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @broadcast_fill_reused(%x: !square, %y: !row) -> (!square, !row) {
  %one = cinn_op.fill {value = 1.0} : !row
  %shaped = cinn_op.broadcast %one {axes = [1]} : !square
  %0 = pd_op.add %x, %shaped : !square
  %1 = pd_op.add %y, %one : !row
  func.return %0, %1 : !square, !row
}

// CHECK-LABEL: func.func @reshape(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
func.func @reshape(%x: !square) -> !square {
  %one = cinn_op.fill {value = 1.0} : !flat
  %shaped = cinn_op.reshape %one : !square
  %0 = pd_op.add %x, %shaped : !square
  func.return %0 : !square
}

// CHECK-LABEL: func.func @reshape_reused(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[1024], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @reshape_reused(%x: !square, %y: !flat) -> (!square, !flat) {
  %one = cinn_op.fill {value = 1.0} : !flat
  %shaped = cinn_op.reshape %one : !square
  %0 = pd_op.add %x, %shaped : !square
  %1 = pd_op.add %y, %one : !flat
  func.return %0, %1 : !square, !flat
}

// CHECK-LABEL: func.func @squeeze(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
func.func @squeeze(%x: !square) -> !square {
  %one = cinn_op.fill {value = 1.0} : !spaced
  %axes = pd_op.constant {values = [1, 3]} : !sym.tensor<[2], i64>
  %shaped = pd_op.squeeze %one, %axes : !square
  %0 = pd_op.add %x, %shaped : !square
  func.return %0 : !square
}

// CHECK-LABEL: func.func @squeeze_reused(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 1, 32, 1], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @squeeze_reused(%x: !square, %y: !spaced) -> (!square, !spaced) {
  %one = cinn_op.fill {value = 1.0} : !spaced
  %axes = pd_op.constant {values = [1, 3]} : !sym.tensor<[2], i64>
  %shaped = pd_op.squeeze %one, %axes : !square
  %0 = pd_op.add %x, %shaped : !square
  %1 = pd_op.add %y, %one : !spaced
  func.return %0, %1 : !square, !spaced
}

// CHECK-LABEL: func.func @expand_dims(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 1, 32, 1], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
func.func @expand_dims(%x: !spaced) -> !spaced {
  %one = cinn_op.fill {value = 1.0} : !square
  %axes = pd_op.constant {values = [1, 3]} : !sym.tensor<[2], i64>
  %shaped = pd_op.unsqueeze %one, %axes : !spaced
  %0 = pd_op.add %x, %shaped : !spaced
  func.return %0 : !spaced
}

// CHECK-LABEL: func.func @expand_dims_reused(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 1, 32, 1], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @expand_dims_reused(%x: !spaced, %y: !square) -> (!spaced, !square) {
  %one = cinn_op.fill {value = 1.0} : !square
  %axes = pd_op.constant {values = [1, 3]} : !sym.tensor<[2], i64>
  %shaped = pd_op.unsqueeze %one, %axes : !spaced
  %0 = pd_op.add %x, %shaped : !spaced
  %1 = pd_op.add %y, %one : !square
  func.return %0, %1 : !spaced, !square
}

// CHECK-LABEL: func.func @expand_dims_negative_axis(
// CHECK-NEXT:    cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 1, 32, 1], f32>
// CHECK-NEXT:      cinn_op.add %x, %[[ONES]]
// CHECK:         cinn_op.group
// CHECK-NEXT:      %[[ONES:.*]] = cinn_op.fill {value = 1.0} : !sym.tensor<[32, 32], f32>
// CHECK-NEXT:      cinn_op.add %y, %[[ONES]]
func.func @expand_dims_negative_axis(%x: !spaced, %y: !square) -> (!spaced, !square) {
  %one = cinn_op.fill {value = 1.0} : !square
  %axes = pd_op.constant {values = [1, -1]} : !sym.tensor<[2], i64>
  %shaped = pd_op.unsqueeze %one, %axes : !spaced
  %0 = pd_op.add %x, %shaped : !spaced
  %1 = pd_op.add %y, %one : !square
  func.return %0, %1 : !spaced, !square
}
