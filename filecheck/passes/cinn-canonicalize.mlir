// RUN: anyshape-opt %s -p pd-decompose,cinn-canonicalize | filecheck %s

!v = !sym.tensor<[n], f32>

// These permutations do not commute.
// CHECK-LABEL: func.func @transposes(
// CHECK-NEXT:    %[[Y:.*]] = cinn_op.transpose %x {perm = [1, 2, 0]}
// CHECK-NEXT:    func.return %[[Y]]
func.func @transposes(%x: !sym.tensor<[b, s, 8], f32>) -> !sym.tensor<[s, 8, b], f32> {
  %0 = cinn_op.transpose %x {perm = [1, 0, 2]} : !sym.tensor<[s, b, 8], f32>
  %1 = cinn_op.transpose %0 {perm = [0, 2, 1]} : !sym.tensor<[s, 8, b], f32>
  func.return %1 : !sym.tensor<[s, 8, b], f32>
}

// CHECK-LABEL: func.func @transposes_cancel_across_ops(
// CHECK-NEXT:    %[[EXP:.*]] = cinn_op.exp %x
// CHECK-NEXT:    %[[SUM:.*]] = cinn_op.reduce_sum %[[EXP]] {axes = [1]}
// CHECK-NEXT:    func.return %[[SUM]]
func.func @transposes_cancel_across_ops(%x: !sym.tensor<[b, s, 8], f32>) -> !sym.tensor<[b, 8], f32> {
  %0 = cinn_op.transpose %x {perm = [1, 2, 0]} : !sym.tensor<[s, 8, b], f32>
  %1 = cinn_op.exp %0 : !sym.tensor<[s, 8, b], f32>
  %2 = cinn_op.reduce_sum %1 {axes = [0]} : !sym.tensor<[8, b], f32>
  %3 = cinn_op.transpose %2 {perm = [1, 0]} : !sym.tensor<[b, 8], f32>
  func.return %3 : !sym.tensor<[b, 8], f32>
}

// CHECK-LABEL: func.func @reshapes(
// CHECK-NEXT:    func.return %x
func.func @reshapes(%x: !sym.tensor<[n, 6], f32>) -> !sym.tensor<[n, 6], f32> {
  %0 = cinn_op.reshape %x : !sym.tensor<[2*n, 3], f32>
  %1 = cinn_op.reshape %0 : !sym.tensor<[n, 6], f32>
  func.return %1 : !sym.tensor<[n, 6], f32>
}

// Multiplying by 1 changes nothing, but adding 0 changes -0.
// CHECK-LABEL: func.func @identities(
// CHECK-NOT:     cinn_op.multiply
// CHECK:         cinn_op.add %x,
func.func @identities(%x: !v) -> !v {
  %one = cinn_op.fill {value = 1.0} : !v
  %zero = cinn_op.fill {value = 0.0} : !v
  %0 = cinn_op.multiply %x, %one : !v
  %1 = cinn_op.add %0, %zero : !v
  func.return %1 : !v
}

// Widening and narrowing again is exact. The other way round, it rounds.
// CHECK-LABEL: func.func @casts(
// CHECK-NEXT:    %[[NARROW:.*]] = cinn_op.cast %x
// CHECK-NEXT:    %[[ROUNDED:.*]] = cinn_op.cast %[[NARROW]]
// CHECK-NEXT:    func.return %[[ROUNDED]], %[[NARROW]]
func.func @casts(%x: !v) -> (!v, !sym.tensor<[n], f16>) {
  %0 = cinn_op.cast %x : !sym.tensor<[n], f16>
  %1 = cinn_op.cast %0 : !v
  %2 = cinn_op.cast %1 : !sym.tensor<[n], f16>
  func.return %1, %2 : !v, !sym.tensor<[n], f16>
}

// CHECK-LABEL: func.func @equal_and_dead_ops(
// CHECK-NEXT:    %[[EXP:.*]] = cinn_op.exp %x
// CHECK-NEXT:    %[[SUM:.*]] = cinn_op.add %[[EXP]], %[[EXP]]
// CHECK-NEXT:    func.return %[[SUM]]
func.func @equal_and_dead_ops(%x: !v) -> !v {
  %0 = cinn_op.exp %x : !v
  %1 = cinn_op.exp %x : !v
  %dead = cinn_op.tanh %1 : !v
  %2 = cinn_op.add %0, %1 : !v
  func.return %2 : !v
}

// CHECK-LABEL: func.func @one_plus_tanh(
// CHECK-NOT:     cinn_op.tanh
// CHECK:         %[[TWO:.*]] = cinn_op.fill {value = 2.0}
// CHECK:         %[[EXP:.*]] = cinn_op.exp
// CHECK-NEXT:    %[[SUM:.*]] = cinn_op.add %[[EXP]]
// CHECK-NEXT:    cinn_op.divide %[[TWO]], %[[SUM]]
func.func @one_plus_tanh(%x: !v) -> !v {
  %one = cinn_op.fill {value = 1.0} : !v
  %0 = cinn_op.tanh %x : !v
  %1 = cinn_op.add %one, %0 : !v
  func.return %1 : !v
}

// Pixels become tokens, and the first is dropped. Channels were last all along.
// CHECK-LABEL: func.func @transposes_cancel_across_views(
// CHECK-NEXT:    %[[TOKENS:.*]] = cinn_op.reshape %x : !sym.tensor<[b, 12, 8], f32>
// CHECK-NEXT:    %[[REST:.*]] = cinn_op.slice %[[TOKENS]] {start = [0, 1, 0]
// CHECK-NEXT:    func.return %[[REST]]
func.func @transposes_cancel_across_views(%x: !sym.tensor<[b, 3, 4, 8], f32>) -> !sym.tensor<[b, 11, 8], f32> {
  %0 = cinn_op.transpose %x {perm = [0, 3, 1, 2]} : !sym.tensor<[b, 8, 3, 4], f32>
  %1 = cinn_op.reshape %0 : !sym.tensor<[b, 8, 12], f32>
  %2 = cinn_op.slice %1 {start = [0, 0, 1], step = [1, 1, 1]} : !sym.tensor<[b, 8, 11], f32>
  %3 = cinn_op.transpose %2 {perm = [0, 2, 1]} : !sym.tensor<[b, 11, 8], f32>
  func.return %3 : !sym.tensor<[b, 11, 8], f32>
}

// These two axes were the other way round, so joining them first would give another order.
// CHECK-LABEL: func.func @reshape_joins_swapped_axes(
// CHECK-NEXT:    cinn_op.transpose %x
// CHECK-NEXT:    cinn_op.reshape
func.func @reshape_joins_swapped_axes(%x: !sym.tensor<[b, 3, 4], f32>) -> !sym.tensor<[b, 12], f32> {
  %0 = cinn_op.transpose %x {perm = [0, 2, 1]} : !sym.tensor<[b, 4, 3], f32>
  %1 = cinn_op.reshape %0 : !sym.tensor<[b, 12], f32>
  func.return %1 : !sym.tensor<[b, 12], f32>
}

// CHECK-LABEL: func.func @indices_are_expanded_last(
// CHECK:         %[[SUM:.*]] = cinn_op.add %i, %{{.*}} : !sym.tensor<[n], i64>
// CHECK-NEXT:    cinn_op.broadcast %[[SUM]] {axes = [1]}
func.func @indices_are_expanded_last(%i: !sym.tensor<[n], i64>) -> !sym.tensor<[8, n], i64> {
  %0 = cinn_op.broadcast %i {axes = [1]} : !sym.tensor<[8, n], i64>
  %1 = cinn_op.fill {value = 3} : !sym.tensor<[8, n], i64>
  %2 = cinn_op.add %0, %1 : !sym.tensor<[8, n], i64>
  func.return %2 : !sym.tensor<[8, n], i64>
}
