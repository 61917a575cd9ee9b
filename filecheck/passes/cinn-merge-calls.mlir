// RUN: anyshape-opt %s --split-input-file -p to-primitives,cinn-merge-calls | anyshape-opt --split-input-file | filecheck %s
// RUN: anyshape-opt %s --split-input-file -p to-primitives,cinn-merge-calls,cinn-op-fusion,cinn-lower-groups,host-plan-memory | anyshape-opt --split-input-file | filecheck %s --check-prefix HOST
// RUN: anyshape-opt %s --split-input-file -p to-primitives,cinn-merge-calls,cinn-op-fusion,cinn-lower-groups,host-plan-memory,host-to-loops | filecheck %s --check-prefix LOOPS

// A softmax along a row joins the products. One over the sequence parts them.
// CHECK-LABEL: func.func @layers(
// CHECK:         %[[FIRST:.*]] = cinn_op.merged %x {rows = <b*s>, total = <rows>} : !sym.tensor<[b, s, 4], f32> {
// CHECK-NEXT:    (%[[X:.*]]: !sym.tensor<[rows, 4], f32>):
// CHECK:           cinn_op.contract %[[X]], {{.*}} : !sym.tensor<[rows, 4], f32>
// CHECK:           cinn_op.reduce_max %{{.*}} {axes = [1]} : !sym.tensor<[rows], f32>
// CHECK:           cinn_op.contract
// CHECK-NEXT:      cinn_op.yield
// CHECK:         cinn_op.reduce_max %[[FIRST]] {axes = [1]} : !sym.tensor<[b, 4], f32>
// CHECK:         cinn_op.merged
// CHECK:           cinn_op.contract

// HOST:          host.merged %{{.*}} {rows = <b*s>, total = <rows>, reads = [16], writes = [16]}
// HOST:            host.alloc {bytes = <16*rows>}

// LOOPS:       func.func @layers(
// LOOPS-NOT:     scf.for
// LOOPS:       func.func @anyshape_ragged(
// LOOPS:         native.parallel
// LOOPS:           scf.for
// LOOPS:         callee = "anyshape_adopt"
// LOOPS:         native.parallel
// LOOPS:             callee = "memcpy"
func.func @layers(%x: !sym.tensor<[b, s, 4], f32>) -> !sym.tensor<[b, s, 4], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[4, 4], f32>
  %0 = pd_op.matmul %x, %w : !sym.tensor<[b, s, 4], f32>
  %1 = pd_op.softmax %0 {axis = 2} : !sym.tensor<[b, s, 4], f32>
  %2 = pd_op.matmul %1, %w : !sym.tensor<[b, s, 4], f32>
  %3 = pd_op.softmax %2 {axis = 1} : !sym.tensor<[b, s, 4], f32>
  %4 = pd_op.matmul %3, %w : !sym.tensor<[b, s, 4], f32>
  func.return %4 : !sym.tensor<[b, s, 4], f32>
}

// -----

// Sibling products share a region and its operand. What reads one of them waits until after it.
// CHECK-LABEL: func.func @siblings(
// CHECK:         %[[Q:.*]], %[[K:.*]] = cinn_op.merged %x {rows = <n>
// CHECK:           cinn_op.contract
// CHECK:           cinn_op.contract
// CHECK:           cinn_op.yield
// CHECK:         %[[T:.*]] = cinn_op.transpose %[[Q]]
// CHECK:         cinn_op.contract %[[K]], %[[T]] {{.*}} : !sym.tensor<[n, n], f32>
func.func @siblings(%x: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[n, n], f32> {
  %u = pd_op.parameter {name = "u"} : !sym.tensor<[4, 8], f32>
  %v = pd_op.parameter {name = "v"} : !sym.tensor<[4, 8], f32>
  %q = pd_op.matmul %x, %u : !sym.tensor<[n, 8], f32>
  %t = cinn_op.transpose %q {perm = [1, 0]} : !sym.tensor<[8, n], f32>
  %k = pd_op.matmul %x, %v : !sym.tensor<[n, 8], f32>
  %y = pd_op.matmul %k, %t : !sym.tensor<[n, n], f32>
  func.return %y : !sym.tensor<[n, n], f32>
}

// -----

// Positions start anew in each call, so they come in as an operand.
// CHECK-LABEL: func.func @positions(
// CHECK:         %[[AT:.*]] = cinn_op.iota
// CHECK:         cinn_op.merged %x, %[[AT]] {rows = <n>
// CHECK-NOT:       cinn_op.iota
func.func @positions(%x: !sym.tensor<[n, 4], f32>) -> !sym.tensor<[n, 4], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[4, 4], f32>
  %0 = pd_op.matmul %x, %w : !sym.tensor<[n, 4], f32>
  %at = cinn_op.iota {axis = 0} : !sym.tensor<[n, 4], f32>
  %1 = cinn_op.add %0, %at : !sym.tensor<[n, 4], f32>
  func.return %1 : !sym.tensor<[n, 4], f32>
}

// -----

// A tensor of a fixed shape is one row.
// CHECK-LABEL: func.func @fixed(
// CHECK:         cinn_op.merged %x {rows = 1, total = <rows>} : !sym.tensor<[3, 8], f32>
// CHECK:           cinn_op.contract {{.*}} : !sym.tensor<[rows, 3, 8], f32>
func.func @fixed(%x: !sym.tensor<[3, 4], f32>) -> !sym.tensor<[3, 8], f32> {
  %w = pd_op.parameter {name = "w"} : !sym.tensor<[4, 8], f32>
  %0 = pd_op.matmul %x, %w : !sym.tensor<[3, 8], f32>
  func.return %0 : !sym.tensor<[3, 8], f32>
}
