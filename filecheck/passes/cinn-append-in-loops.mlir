// RUN: anyshape-opt %s -p to-primitives,cinn-append-in-loops | filecheck %s

// The old rows are read from the grown tensor, which may have moved.
// CHECK:      ^{{.*}}(%[[ROWS:.*]]: !sym.tensor<[[[D:.*]], 4], f32>):
// CHECK-NEXT:   %[[GROWN:.*]] = cinn_op.grow %[[ROWS]] : !sym.tensor<[2*[[D]], 4], f32>
// CHECK-NEXT:   %[[OLD:.*]] = cinn_op.slice %[[GROWN]]
// CHECK-NEXT:   %[[NEW:.*]] = cinn_op.exp %[[OLD]]
// CHECK-NEXT:   cinn_op.update %[[GROWN]], %[[NEW]] {axis = 0, start = <[[D]]>}
func.func @main(%go: !sym.tensor<[], bool>, %x: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[?, 4], f32> {
  %y = "cinn_op.while"(%go, %x) ({
  ^body(%rows: !sym.tensor<[?, 4], f32>):
    %new = cinn_op.exp %rows : !sym.tensor<[?, 4], f32>
    %more = cinn_op.concat %rows, %new {axis = 0} : !sym.tensor<[?, 4], f32>
    cinn_op.yield %go, %more
  }) : (!sym.tensor<[], bool>, !sym.tensor<[n, 4], f32>) -> !sym.tensor<[?, 4], f32>
  func.return %y : !sym.tensor<[?, 4], f32>
}
