// RUN: anyshape-opt %s -p 'to-primitives,cinn-bind-state{inputs=past outputs=out_1}' | filecheck %s
// RUN: anyshape-opt %s -p 'to-primitives,cinn-merge-products' | filecheck %s --check-prefix MERGE

// The cache comes with spare capacity, and its length comes apart.
// CHECK-LABEL: func.func @step(
// CHECK-SAME:    %past: !sym.tensor<[2, capacity0, 8], f32>, %{{.*}}: !sym.tensor<[p, 0], bool>
// CHECK:         cinn_op.require {lhs = <capacity0>, relation = ">=", rhs = <n + p>
// CHECK:         %[[NEW:.*]] = cinn_op.update %past, %{{.*}} {axis = 1, start = <p>}
// CHECK-NEXT:    cinn_op.slice %[[NEW]] {{.*}} : !sym.tensor<[2, n + p, 8], f32>
// CHECK-NOT:     cinn_op.concat

// MERGE:         %[[W:.*]] = cinn_op.concat {{.*}} : !sym.tensor<[4, 11], f32>
// MERGE-NEXT:    %[[Y:.*]] = cinn_op.contract %x, %[[W]]
// MERGE-NEXT:    cinn_op.slice %[[Y]] {start = [0, 0, 0]
// MERGE-NEXT:    cinn_op.slice %[[Y]] {start = [0, 0, 8]
// MERGE-NOT:     cinn_op.contract
func.func @step(%x: !sym.tensor<[2, n, 4], f32>, %past: !sym.tensor<[2, p, 8], f32>)
    -> (!sym.tensor<[2, n, 3], f32>, !sym.tensor<[2, n + p, 8], f32>, !sym.tensor<[2, n + p, 8], f32>) {
  %u = pd_op.parameter {name = "u"} : !sym.tensor<[4, 8], f32>
  %v = pd_op.parameter {name = "v"} : !sym.tensor<[4, 3], f32>
  %k = pd_op.matmul %x, %u : !sym.tensor<[2, n, 8], f32>
  %q = pd_op.matmul %x, %v : !sym.tensor<[2, n, 3], f32>
  %present = cinn_op.concat %past, %k {axis = 1} : !sym.tensor<[2, n + p, 8], f32>
  %y = pd_op.exp %present : !sym.tensor<[2, n + p, 8], f32>
  func.return %q, %present, %y
    : !sym.tensor<[2, n, 3], f32>, !sym.tensor<[2, n + p, 8], f32>, !sym.tensor<[2, n + p, 8], f32>
}
