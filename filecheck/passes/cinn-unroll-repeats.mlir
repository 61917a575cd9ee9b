// RUN: anyshape-opt %s -p cinn-unroll-repeats | filecheck %s
// RUN: anyshape-opt %s -p cinn-fold-constants,cinn-unroll-repeats | filecheck %s
// RUN: anyshape-opt %s -p cinn-op-fusion,cinn-lower-groups | filecheck %s --check-prefix LOWERED

// A weight that differs between turns is no constant.
// CHECK-LABEL: func.func @turns(
// CHECK-NEXT:    %[[U:.*]] = cinn_op.parameter {name = "u"}
// CHECK-NEXT:    %[[E:.*]] = cinn_op.exp %[[U]]
// CHECK-NEXT:    %[[P:.*]] = cinn_op.contract %x, %[[E]]
// CHECK-NEXT:    %[[FIRST:.*]] = cinn_op.subtract %[[P]], %a
// CHECK-NEXT:    cinn_op.parameter {name = "v"}
// CHECK:         %[[Q:.*]] = cinn_op.contract %[[FIRST]]
// CHECK-NEXT:    %[[SECOND:.*]] = cinn_op.subtract %[[Q]], %b
// CHECK-NEXT:    return %[[SECOND]], %[[FIRST]]

// LOWERED-NOT:     cinn_op.repeat
// LOWERED-COUNT-4: host.launch
func.func @turns(%x: !sym.tensor<[n, 4], f32>, %a: !sym.tensor<[n, 4], f32>, %b: !sym.tensor<[n, 4], f32>) -> (!sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>) attributes {sym.checked = #sym.literal<true>} {
  %h, %own = cinn_op.repeat %x, %a, %b {count = 2, carried = 1} : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  %w = cinn_op.parameter {name = "u", later = ["v"]} : !sym.tensor<[4, 4], f32>
  %e = cinn_op.exp %w : !sym.tensor<[4, 4], f32>
  %p = cinn_op.contract %h, %e {spec = "mk,kn->mn"} : !sym.tensor<[n, 4], f32>
  %y = cinn_op.subtract %p, %own : !sym.tensor<[n, 4], f32>
  %first, %second = cinn_op.end_repeat %y : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
  func.return %second, %first : !sym.tensor<[n, 4], f32>, !sym.tensor<[n, 4], f32>
}
