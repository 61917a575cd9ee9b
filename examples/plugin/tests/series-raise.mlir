// RUN: anyshape-opt %s -p series-raise | filecheck %s
// RUN: anyshape-opt %s -p series-raise,to-primitives,cinn-canonicalize | filecheck %s --check-prefix FOLDED

!t = !sym.tensor<[n, m], f32>

// CHECK-LABEL:  func.func @twice(
// CHECK-NEXT:     series.reverse %x along 1
// CHECK-NEXT:     series.reverse %{{.*}} along 1
// FOLDED-LABEL: func.func @twice(
// FOLDED-NEXT:    func.return %x
func.func @twice(%x: !t) -> !t {
  %0 = pd_op.flip %x {axis = [-1]} : !t
  %1 = pd_op.flip %0 {axis = [1]} : !t
  func.return %1 : !t
}

// CHECK-LABEL:  func.func @two_axes(
// CHECK-NEXT:     pd_op.flip
func.func @two_axes(%x: !t) -> !t {
  %0 = pd_op.flip %x {axis = [0, 1]} : !t
  func.return %0 : !t
}
