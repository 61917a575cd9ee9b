// RUN: anyshape-opt %s -p pd-decompose | filecheck %s --check-prefix KEPT
// RUN: anyshape-opt %s -p pd-decompose,cinn-drop-gradient-marks | filecheck %s

// KEPT:       cinn_op.stop_gradient
// CHECK:      func.func @main(%[[X:[a-z0-9_]+]]:
// CHECK-NEXT:   cinn_op.multiply %[[X]], %[[X]]
func.func @main(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[n], f32> {
  %0 = pd_op.stop_gradient %x : !sym.tensor<[n], f32>
  %1 = pd_op.multiply %x, %0 : !sym.tensor<[n], f32>
  func.return %1 : !sym.tensor<[n], f32>
}
