// RUN: anyshape-opt %s -p to-primitives,cinn-group-experts | filecheck %s --check-prefix GROUP
// RUN: anyshape-opt %s -p to-primitives,cinn-group-experts,cinn-pack-weights,cinn-select-experts | filecheck %s

// No copy of a matrix is gathered. A step of the loop takes the tokens of one expert.
// GROUP-NOT:     !sym.tensor<[n, 32, 64], f32>
// GROUP:         cinn_op.arg_sort
// GROUP:         cinn_op.while
// GROUP:           %[[ALL:.*]] = cinn_op.contract {{.*}} : !sym.tensor<[8, members, 64], f32>
// GROUP-NEXT:      cinn_op.slice %[[ALL]] {start = [<expert>, 0, 0]
// GROUP:           cinn_op.scatter

// The experts are packed as one weight, and then one of them is multiplied.
// CHECK:         %[[PACKED:.*]] = cinn_op.panels
// CHECK:         %[[ONE:.*]] = cinn_op.slice %[[PACKED]] {start = [<expert>, 0, 0]
// CHECK-NEXT:    cinn_op.contract %{{.*}}, %[[ONE]] {{.*}} : !sym.tensor<[1, members, 64], f32>
func.func @main(%x: !sym.tensor<[n, 1, 32], f32>, %chosen: !sym.tensor<[n], i64>) -> !sym.tensor<[n, 1, 64], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[8, 32, 64], f32>
  %0 = pd_op.index_select %w, %chosen : !sym.tensor<[n, 32, 64], f32>
  %1 = pd_op.matmul %x, %0 : !sym.tensor<[n, 1, 64], f32>
  func.return %1 : !sym.tensor<[n, 1, 64], f32>
}
