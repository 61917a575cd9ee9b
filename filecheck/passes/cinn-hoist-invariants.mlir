// RUN: anyshape-opt %s -p pd-decompose,cinn-hoist-invariants | filecheck %s

!m = !sym.tensor<[n, n], f32>
!flag = !sym.tensor<[], bool>

// CHECK-LABEL: func.func @product(
// CHECK:         %[[FIXED:.*]] = cinn_op.contract
// CHECK-NEXT:    cinn_op.while
// CHECK:           cinn_op.contract %{{.*}}, %[[FIXED]]
// CHECK-NOT:       cinn_op.contract
// CHECK:           cinn_op.tanh
func.func @product(%go: !flag, %x: !m, %w: !m) -> !m {
  %0 = cinn_op.while %go, %x : !m {
  ^bb0(%y: !m):
    %1 = cinn_op.contract %w, %w {spec = "mk,kn->mn"} : !m
    %2 = cinn_op.contract %y, %1 {spec = "mk,kn->mn"} : !m
    %3 = cinn_op.tanh %w : !m
    %4 = cinn_op.add %2, %3 : !m
    cinn_op.yield %go, %4
  }
  func.return %0 : !m
}

// The loop may never run, and then its check must not fail, nor its product read too far.
// CHECK-LABEL: func.func @guarded(
// CHECK-NOT:     cinn_op.contract
// CHECK:         cinn_op.while
// CHECK:           cinn_op.require
// CHECK:           cinn_op.contract
func.func @guarded(%go: !flag, %x: !m, %w: !sym.tensor<[k, n], f32>) -> !m {
  %0 = cinn_op.while %go, %x : !m {
  ^bb0(%y: !m):
    %1 = cinn_op.slice %w {start = [0, 0], step = [1, 1]} : !m
    %2 = cinn_op.contract %1, %1 {spec = "mk,kn->mn"} : !m
    %3 = cinn_op.add %y, %2 : !m
    cinn_op.yield %go, %3
  }
  func.return %0 : !m
}

// Scores are quadratic in the tokens, and the loop's attention would never store them.
// CHECK-LABEL: func.func @large(
// CHECK-NOT:     cinn_op.contract
// CHECK:         cinn_op.while
// CHECK:           cinn_op.contract
// CHECK:           cinn_op.contract
!rows = !sym.tensor<[n, 16], f32>
func.func @large(%go: !flag, %q: !rows, %v: !rows) -> !rows {
  %0 = cinn_op.while %go, %v : !rows {
  ^bb0(%y: !rows):
    %1 = cinn_op.contract %q, %q {spec = "mk,nk->mn"} : !m
    %2 = cinn_op.contract %1, %y {spec = "mk,kn->mn"} : !rows
    cinn_op.yield %go, %2
  }
  func.return %0 : !rows
}
