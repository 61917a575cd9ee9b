// RUN: anyshape-opt %s -p pd-decompose | filecheck %s

// CHECK-LABEL: func.func @softmax(
// CHECK-SAME:    sym.checked
// CHECK:         %[[MAX:.*]] = cinn_op.reduce_max %x {axes = [1]} : !sym.tensor<[n], f32>
// CHECK:         %[[SHIFTED:.*]] = cinn_op.subtract %x,
// CHECK:         %[[EXP:.*]] = cinn_op.exp %[[SHIFTED]]
// CHECK:         cinn_op.reduce_sum %[[EXP]] {axes = [1]}
func.func @softmax(%x: !sym.tensor<[n, m], f32>) -> !sym.tensor<[?, ?], f32> {
  %0 = pd_op.softmax %x {axis = -1} : !sym.tensor<[?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?], f32>
}

// What is not proved is checked when the program runs. Broadcasts become explicit.
// CHECK-LABEL: func.func @open(
// CHECK:         cinn_op.require {{.*}}pd-decompose.mlir:[[# @LINE + 5]]:8: pd_op.add
// CHECK:         %[[X:.*]] = cinn_op.broadcast %x {axes = [0]} : !sym.tensor<[broadcast(a, b)], f32>
// CHECK-NEXT:    %[[Y:.*]] = cinn_op.broadcast %y {axes = [0]}
// CHECK-NEXT:    cinn_op.add %[[X]], %[[Y]]
func.func @open(%x: !sym.tensor<[a], f32>, %y: !sym.tensor<[b], f32>) -> !sym.tensor<[?], f32> {
  %0 = pd_op.add %x, %y : !sym.tensor<[?], f32>
  func.return %0 : !sym.tensor<[?], f32>
}

// CHECK-LABEL: func.func @proved(
// CHECK-NOT:     cinn_op.require
// CHECK:         func.return
func.func @proved(%x: !sym.tensor<[n, 6], f32>) -> !sym.tensor<[?, ?], f32> {
  %target = pd_op.constant {values = [-1, 3]} : !sym.tensor<[2], i64>
  %0 = pd_op.reshape %x, %target : !sym.tensor<[?, ?], f32>
  func.return %0 : !sym.tensor<[?, ?], f32>
}

// A chain of arithmetic on a shape is one op, which does not read the tensor.
// CHECK-LABEL: func.func @shape_arithmetic(
// CHECK-NEXT:    %[[SIZES:.*]] = cinn_op.generate_shape {values = [<2*b>, <2*s>, 12]}
// CHECK-NEXT:    func.return %[[SIZES]]
func.func @shape_arithmetic(%x: !sym.tensor<[b, s, 6], f32>) -> !sym.tensor<[3], i64> {
  %shape = pd_op.shape64 %x : !sym.tensor<[3], i64>
  %0 = pd_op.add %shape, %shape : !sym.tensor<[3], i64>
  func.return %0 : !sym.tensor<[3], i64>
}

// Indices are checked before they are used.
// CHECK-LABEL: func.func @look_up(
// CHECK:         cinn_op.assert {{.*}}an index is out of range for size 100
// CHECK:         cinn_op.gather
func.func @look_up(%ids: !sym.tensor<[n], i64>) -> !sym.tensor<[n, 4], f32> {
  %table = pd_op.parameter {name = "table"} : !sym.tensor<[100, 4], f32>
  %0 = pd_op.embedding %ids, %table : !sym.tensor<[n, 4], f32>
  func.return %0 : !sym.tensor<[n, 4], f32>
}
