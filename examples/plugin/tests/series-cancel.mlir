// RUN: anyshape-opt %s -p pd-decompose,series-cancel | filecheck %s

!counts = !sym.tensor<[n, m], i64>
!levels = !sym.tensor<[n], f64>

// The shape rule fills in the result's sizes, and the requirement outlives the op.
// CHECK-LABEL: func.func @cancels(
// CHECK-SAME:    -> !sym.tensor<[n, m - 1], i64>
// CHECK-NEXT:    cinn_op.require {lhs = <m>, relation = ">=", rhs = 1
// CHECK-NEXT:    %[[REST:.*]] = cinn_op.slice %x {start = [0, 1]
// CHECK-NEXT:    func.return %[[REST]]
func.func @cancels(%x: !counts) -> !sym.tensor<[?, ?], i64> {
  %0 = cinn_op.scan %x {kind = "sum", axis = 1} : !counts
  %1 = series.difference %0 {axis = 1} : !sym.tensor<[?, ?], i64>
  func.return %1 : !sym.tensor<[?, ?], i64>
}

// CHECK-LABEL: func.func @other_axis(
// CHECK:         cinn_op.scan
// CHECK:         series.difference
func.func @other_axis(%x: !counts) -> !sym.tensor<[?, ?], i64> {
  %0 = cinn_op.scan %x {kind = "sum", axis = 0} : !counts
  %1 = series.difference %0 {axis = 1} : !sym.tensor<[?, ?], i64>
  func.return %1 : !sym.tensor<[?, ?], i64>
}

// CHECK-LABEL: func.func @floats(
// CHECK:         cinn_op.scan
// CHECK:         series.difference
func.func @floats(%x: !levels) -> !sym.tensor<[?], f64> {
  %0 = cinn_op.scan %x {kind = "sum", axis = 0} : !levels
  %1 = series.difference %0 {axis = 0} : !sym.tensor<[?], f64>
  func.return %1 : !sym.tensor<[?], f64>
}
